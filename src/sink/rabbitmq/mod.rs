//! RabbitMQ, over AMQP 0-9-1.

mod client;
mod destinations;
mod identity;
mod message;
mod permissions;
mod quarantine;
mod read;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use lapin::Confirmation;
use tokio::sync::Semaphore;

use super::{
    BusId, Confirmed, Destinations, Feed, PublishError, Quarantine, Search, Sink, SinkSettings,
};
use crate::event::{Destination, KeySet, Message, Position};
use crate::telemetry::Finding;
use client::Client;
use destinations::{Exchange, Names};
use identity::Identity;

/// The protocol does not tell the broker's `max_message_size`; this is its default.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A destination whose queue hangs must leave channels for the others.
const UNCONFIRMED_PER_DESTINATION: usize = 256;

pub struct RabbitSink {
    settings: SinkSettings,
    names: Names,
    connection_attempts: AtomicUsize,
    prepared: ArcSwapOption<Prepared>,
    /// Outlasts a connection, so that a resend is known for a duplicate during an outage too.
    identity: ArcSwapOption<Identity>,
}

struct Prepared {
    client: Arc<Client>,
    tap: Option<Arc<read::Tap>>,
    events: Exchange,
    unrouted: Exchange,
    quarantine: Exchange,
    turns: HashMap<Destination, Arc<Semaphore>>,
}

impl Prepared {
    fn exchange(&self, message: &Message<'_>) -> &Exchange {
        if message.destination.quarantine { &self.quarantine } else { &self.events }
    }
}

impl RabbitSink {
    pub fn new(settings: &SinkSettings) -> Self {
        Self {
            settings: settings.clone(),
            names: Names::new(settings),
            connection_attempts: AtomicUsize::new(0),
            prepared: ArcSwapOption::empty(),
            identity: ArcSwapOption::empty(),
        }
    }

    fn prepared(&self) -> Result<Arc<Prepared>, PublishError> {
        self.prepared
            .load_full()
            .ok_or_else(|| PublishError::Unavailable("not connected to RabbitMQ".into()))
    }

    async fn connect(&self) -> anyhow::Result<Arc<Client>> {
        let first_server = self.connection_attempts.fetch_add(1, Ordering::Relaxed);
        Client::connect(&self.settings, first_server).await.map(Arc::new)
    }

    async fn prepare_connection(
        &self,
        old: Option<&Prepared>,
        destinations: &Destinations,
    ) -> anyhow::Result<(Prepared, Vec<Finding>)> {
        let (client, tap) = match old {
            Some(old) => (old.client.clone(), old.tap.clone()),
            None => {
                let client = self.connect().await?;
                let identity = Identity::ask(&client, &self.settings, &self.names).await?;
                self.identity.store(Some(Arc::new(identity)));
                (client, None)
            }
        };
        let ([events, unrouted, quarantine], findings) =
            destinations::prepare(&client, &self.settings, &self.names).await?;
        let tap = match tap {
            None if !self.settings.dry_run => {
                read::Tap::start(&client, &self.settings, &self.names).await.ok()
            }
            tap => tap,
        };
        let turns = destinations.iter().map(|destination| {
            let known = old.and_then(|old| old.turns.get(destination).cloned());
            (
                destination.clone(),
                known.unwrap_or_else(|| Arc::new(Semaphore::new(UNCONFIRMED_PER_DESTINATION))),
            )
        });
        Ok((
            Prepared { client, tap, events, unrouted, quarantine, turns: turns.collect() },
            findings,
        ))
    }
}

#[async_trait]
impl Sink for RabbitSink {
    async fn prepare(&self, destinations: &Destinations) -> anyhow::Result<Vec<Finding>> {
        let old = self.prepared.load_full().filter(|old| old.client.is_connected());
        if let Some(old) = &old {
            // A blocked connection is kept: its publishes are confirmed when the alarm clears.
            old.client.check_unblocked()?;
        }
        match self.prepare_connection(old.as_deref(), destinations).await {
            Ok((prepared, findings)) => {
                self.prepared.store(Some(Arc::new(prepared)));
                Ok(findings)
            }
            Err(error) => {
                self.prepared.store(None);
                Err(error)
            }
        }
    }

    async fn ping(&self) -> anyhow::Result<()> {
        let prepared = self.prepared()?;
        prepared.client.check_unblocked()?;
        prepared.client.round_trip().await.context("no answer")
    }

    fn bus_id(&self) -> Option<BusId> {
        self.identity.load().as_ref().map(|identity| identity.bus)
    }

    async fn has_messages_since(&self, _: u64) -> anyhow::Result<bool> {
        Ok(self.identity.load().as_ref().context("not prepared")?.was_used_before())
    }

    fn keeps_history(&self) -> bool {
        false
    }

    fn inline_limit_bytes(&self) -> usize {
        let configured = Some(self.settings.max_message_bytes).filter(|limit| *limit != usize::MAX);
        configured.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES)
    }

    fn place(&self, message: &Message<'_>) -> Result<Position, PublishError> {
        let log = self.prepared()?.exchange(message).usable()?.clone();
        Ok(Position { log, partition: 0, offset: 0 })
    }

    async fn publish(
        &self,
        message: &Message<'_>,
        place: &Position,
    ) -> Result<Confirmed, PublishError> {
        let prepared = self.prepared()?;
        let payload = message.payload();
        if payload.len() > self.inline_limit_bytes() {
            return Err(PublishError::TooLarge);
        }
        let turns = prepared.turns.get(message.destination).ok_or_else(|| {
            PublishError::Unavailable("the destination is not prepared yet".into())
        })?;
        let turn = tokio::time::timeout(self.settings.publish_timeout / 2, turns.acquire()).await;
        let _turn = turn.map_err(|_| {
            PublishError::Refused(
                "too many messages for this destination wait for a confirm".into(),
            )
        })?;

        let routing_key = message::routing_key(message);
        let send = async |exchange: &Exchange| {
            prepared
                .client
                .publish(exchange.usable()?, &routing_key, &payload, message::properties(message))
                .await
        };
        let mut exchange = prepared.exchange(message);
        let mut confirmation = send(exchange).await?;
        // Done here and not by an alternate exchange, so that it also holds for an exchange that
        // someone else declared, and subscribers can declare ours without special arguments.
        if matches!(confirmation, Confirmation::Ack(Some(_))) && !message.destination.quarantine {
            exchange = &prepared.unrouted;
            confirmation = send(exchange).await?;
        }
        let name = exchange.usable()?;
        match confirmation {
            Confirmation::Ack(None) => {
                if let Some(tap) = &prepared.tap {
                    tap.copy(name, &routing_key, message).await;
                }
                Ok(Confirmed {
                    position: Position { log: name.clone(), ..place.clone() },
                    duplicate: false,
                })
            }
            Confirmation::Ack(Some(_)) => {
                Err(PublishError::Unavailable(format!("exchange {name} routes it to no queue")))
            }
            // Other queues behind this exchange may have taken it.
            _ if *name == self.names.events => Err(PublishError::PartlyRefused(format!(
                "a queue behind exchange {name} refused it; is one full?"
            ))),
            _ => Err(PublishError::Refused(format!("queue {name} refused it; is it full?"))),
        }
    }

    /// A queue cannot be asked what it has held.
    async fn search(&self, _: &Position, _: &KeySet) -> anyhow::Result<Search> {
        Ok(Search::default())
    }

    async fn quarantine(
        &self,
        _: &Destinations,
        _: Option<&str>,
    ) -> anyhow::Result<Box<dyn Quarantine>> {
        Ok(Box::new(
            quarantine::Queue::open(self.connect().await?, self.names.quarantine.clone()).await?,
        ))
    }

    async fn missing_permissions(&self, _: &Destinations) -> anyhow::Result<Vec<Finding>> {
        permissions::missing(&*self.connect().await?, &self.settings, &self.names).await
    }

    fn creation_script(&self, _: &Destinations) -> String {
        permissions::creation_script(&self.names)
    }

    async fn follow(&self, _: &Destinations, from_start: bool) -> anyhow::Result<Feed> {
        anyhow::ensure!(!from_start, "RabbitMQ keeps no history to read; leave out --from-start");
        read::follow(self.connect().await?, &self.settings, &self.names).await
    }
}
