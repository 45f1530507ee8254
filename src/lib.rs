//! hookbus takes webhooks from the internet and puts each one on a message bus: once, verified and
//! validated.
//!
//! A module imports only from those below it in this list.
//!
//! | Module | Its job |
//! |---|---|
//! | `cli` | A file for each command |
//! | `server` | Wiring, reload, shutdown |
//! | `config` | The config file as a whole |
//! | `admin` | Health, metrics, the admin API and the inspector |
//! | `ingress` | The public HTTP front |
//! | `pull` | Events that are asked for: reconciliation, polling and sockets |
//! | `quarantine`, `drain` | What is held, and what waits in the spool |
//! | `pipeline` | Claim, publish, record, or spool |
//! | `dedupe` | The rules that allow one message for each delivery ID |
//! | `capture`, `diagnosis` | The latest requests, and why one was rejected |
//! | `source` | From a request to verified, validated deliveries |
//! | `sender`, `schema`, `route` | What a source is made of |
//! | `ledger` | Storage that replicas share |
//! | `sink` | The brokers |
//! | `spool`, `blob` | Storage for waiting deliveries and big bodies |
//! | `nats`, `postgres` | Connection code that a ledger shares with a sink or a spool |
//! | `telemetry` | Logs, metrics, traces and outages |
//! | `settings`, `json_text` | Checking a config section; JSON as it is written |
//! | `outcome`, `event`, `clock`, `secret`, `disk`, `http_client`, `crash_point` | What everything shares |
//!
//! The modules are private, so that the compiler reports code that nothing uses.

mod admin;
mod blob;
mod capture;
mod cli;
mod clock;
mod config;
mod crash_point;
mod dedupe;
mod diagnosis;
mod disk;
mod drain;
mod event;
mod http_client;
mod ingress;
mod json_text;
mod ledger;
#[cfg(feature = "nats")]
mod nats;
mod outcome;
mod pipeline;
#[cfg(feature = "postgres")]
mod postgres;
mod pull;
mod quarantine;
mod route;
mod schema;
mod secret;
mod sender;
mod server;
mod settings;
mod sink;
mod source;
mod spool;
mod telemetry;

pub use cli::main;

/// What the tests, the simulation and the benchmark use. It is not a stable API.
#[doc(hidden)]
pub mod internals {
    pub use crate::blob::BodyStore;
    pub use crate::capture::{Capture, CaptureSettings};
    pub use crate::clock::{Clock, now_ms, timestamp};
    pub use crate::config::{Config, Loader};
    pub use crate::dedupe::{DedupeSettings, Lease, LocalState, Memory, Record, State};
    pub use crate::event::{Destination, Event, Facts, Key, KeySet, Message, Position, Received};
    pub use crate::ledger::{
        Entries, Entry, Kind, LedgerSettings, Store, Stored, Swap, Usage, leader_entry,
    };
    pub use crate::outcome::Outcome;
    pub use crate::pull::Checkpoint;
    pub use crate::quarantine::{Action, Filter, Order};
    pub use crate::secret::Secret;
    pub use crate::sender::catalogue::{Evidence, entries as catalogue};
    pub use crate::sender::{Draft, Sender, SigningKey, find as find_sender};
    pub use crate::server::{Change, Engine, Parts};
    pub use crate::settings::{Secrets, crypto};
    #[cfg(feature = "kafka")]
    pub use crate::sink::kafka::msk_token;
    pub use crate::sink::{
        BusId, Confirmed, Destinations, Feed, History, Miss, PublishError, Quarantine, Search, Sink,
    };
    pub use crate::source::{Fetched, Sources};
    pub use crate::spool::{
        LaneStatus, Queue, Record as SpoolRecord, SharedStorage, Spool, SpoolError, SpoolStatus,
        Ticket,
    };
    pub use crate::telemetry::Finding;
    pub use crate::telemetry::metrics::Metrics;
}
