//! Tests against the real binary, real brokers and other people's clients.

// A build that leaves a broker out leaves some fixtures unused.
#![cfg_attr(
    not(all(
        feature = "kafka",
        feature = "nats",
        feature = "rabbitmq",
        feature = "postgres",
        feature = "redis",
        feature = "cloud-storage"
    )),
    allow(unused)
)]

#[allow(dead_code, unused_imports, reason = "only the simulation uses all of it")]
#[path = "../simulation/fakes/mod.rs"]
mod fakes;
mod harness;
mod servers;

mod asyncapi;
mod big_bodies;
mod brokers;
mod campaign;
mod catalogue;
mod commands;
mod config;
mod destinations;
mod embedded_ledger;
mod front;
mod helm;
mod inspector;
mod ledger_contract;
mod ledger_moves;
mod ledger_outages;
mod logins;
mod moves;
mod neighbours;
mod postgres;
mod properties;
mod pull;
mod quarantine;
mod recovery;
mod reference;
mod reload;
mod replicas;
mod schema_tools;
mod schemas;
mod senders;
mod shutdown;
mod sink_contract;
mod spool;
mod subscribers;
mod traces;
mod upgrade;
