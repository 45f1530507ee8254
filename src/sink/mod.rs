//! The brokers, behind one contract.

mod bus;
mod config;
mod file;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod reader;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::blob::BodyStore;
use crate::event::{Destination, Key, KeyMap, KeySet, Message, Position, Received};
use crate::telemetry::Finding;

pub use bus::Bus;
pub use config::{SinkConfig, SinkKind, SinkSettings};
pub use file::line::encode_received as encode_line;
pub use reader::Reader;

pub type Destinations = BTreeSet<Destination>;
pub type Feed = BoxStream<'static, anyhow::Result<Received>>;

#[async_trait]
pub trait Sink: Send + Sync {
    /// Connects if need be, creates what is missing and inspects what exists. An error means that
    /// the broker is away; trouble with one destination is a finding.
    async fn prepare(&self, destinations: &Destinations) -> anyhow::Result<Vec<Finding>>;

    /// A cheap sign of life. After an error, [`Self::prepare`] is due.
    async fn ping(&self) -> anyhow::Result<()>;

    /// Which bus this is. `None` until it has been prepared.
    fn bus_id(&self) -> Option<BusId>;

    /// Whether events were published at or after this moment, by anyone. A broker that cannot tell
    /// says whether hookbus has used it before.
    async fn has_messages_since(&self, since_ms: u64) -> anyhow::Result<bool>;

    /// Whether this kind of broker keeps messages after they have been consumed.
    fn keeps_history(&self) -> bool {
        true
    }

    /// What was published from this moment until now, and maybe more. `None` if that cannot be read.
    async fn history(&self, _since_ms: u64) -> anyhow::Result<Option<History>> {
        Ok(None)
    }

    /// The largest body that fits in a message, as far as that is known by now.
    fn inline_limit_bytes(&self) -> usize;

    /// Where to start looking for this message, should its fate become unknown.
    fn place(&self, message: &Message<'_>) -> Result<Position, PublishError>;

    /// Returns once the broker has confirmed, or the client has let go of the message.
    async fn publish(
        &self,
        message: &Message<'_>,
        place: &Position,
    ) -> Result<Confirmed, PublishError>;

    /// Reads the broker's log from a place to its end. An error means "ask again".
    async fn search(&self, from: &Position, keys: &KeySet) -> anyhow::Result<Search>;

    /// Messages as they come, without taking them from any subscriber.
    async fn follow(&self, destinations: &Destinations, from_start: bool) -> anyhow::Result<Feed>;

    /// What is in quarantine now, oldest first. A sink may leave out all but one `source`.
    async fn quarantine(
        &self,
        destinations: &Destinations,
        source: Option<&str>,
    ) -> anyhow::Result<Box<dyn Quarantine>>;

    /// Tries each right that hookbus needs, in ways that store nothing.
    async fn missing_permissions(
        &self,
        _destinations: &Destinations,
    ) -> anyhow::Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Shell commands that create what [`Self::prepare`] would.
    fn creation_script(&self, destinations: &Destinations) -> String;

    /// The broker's own place for big bodies, if it has one.
    fn body_store(&self) -> Option<Arc<dyn BodyStore>> {
        None
    }
}

pub struct History {
    /// Events first, and then what is or was in quarantine.
    pub messages: BoxStream<'static, anyhow::Result<(Position, Received)>>,
    /// Messages from before this moment may have been dropped. Zero if none have.
    pub complete_since_ms: u64,
    /// A message may appear this long after it was sent.
    pub settle_time: Duration,
}

/// A RabbitMQ channel holds back a longer burst of acknowledgements, and drops them when it closes.
pub const READ_AT_ONCE: usize = 32;

/// One pass over the quarantine. What is not removed stays as it was.
#[async_trait]
pub trait Quarantine: Send {
    async fn next(&mut self) -> anyhow::Result<Option<(Position, Received)>>;

    /// Takes effect by the end of [`Self::close`] at the latest.
    async fn remove(&mut self, position: &Position) -> anyhow::Result<()>;

    /// Says that the messages read so far, apart from those removed, are to stay. Call it at
    /// least every [`READ_AT_ONCE`] messages.
    async fn keep_the_rest(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Tells one bus from another: by the kind of broker, the prefix and the cluster.
///
/// Stored ledgers depend on how it is derived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BusId(pub u64);

impl BusId {
    pub const UNKNOWN: Self = Self(0);
}

/// The broker's word that it holds a message.
#[derive(Debug, Clone, PartialEq)]
pub struct Confirmed {
    pub position: Position,
    /// The broker recognised an earlier copy.
    pub duplicate: bool,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PublishError {
    /// Certainly not written, and trying again at once will not help.
    #[error("{0}")]
    Refused(String),
    /// Certainly not written, for a reason that may pass in a moment.
    #[error("{0}")]
    Unavailable(String),
    /// Certainly not written.
    #[error("the message is larger than the broker takes")]
    TooLarge,
    /// It may have been written, or may yet be.
    #[error("no confirmation: {0}")]
    InDoubt(String),
    /// Some subscribers may have it, and another refused it.
    #[error("{0}")]
    PartlyRefused(String),
}

#[derive(Debug, Default)]
pub struct Search {
    pub found: KeyMap<Position>,
    pub miss: Miss,
}

/// What it means that a search has not found a key.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Miss {
    /// Nothing, ever: the log has gaps, or cannot be read.
    #[default]
    Inconclusive,
    /// Nothing for now: the log may hold messages that it does not show yet.
    NotYet,
    /// A key that is still missing after this long was never written.
    ConclusiveAfter(Duration),
}

impl SinkSettings {
    fn bus_id(&self, cluster: &[u8]) -> BusId {
        let key = Key::of(&[self.kind.name().as_bytes(), self.prefix.as_bytes(), cluster]);
        BusId((u128::from_be_bytes(key.0) >> 64) as u64)
    }

    /// Does not connect: hookbus starts while its broker is down.
    pub fn open(&self) -> Arc<dyn Sink> {
        match self.kind {
            SinkKind::File => Arc::new(file::FileSink::new(self)),
            #[cfg(feature = "nats")]
            SinkKind::Nats => Arc::new(nats::NatsSink::new(self)),
            #[cfg(feature = "kafka")]
            SinkKind::Kafka => Arc::new(kafka::KafkaSink::new(self)),
            #[cfg(feature = "rabbitmq")]
            SinkKind::Rabbitmq => Arc::new(rabbitmq::RabbitSink::new(self)),
            #[allow(unreachable_patterns, reason = "reachable in builds that leave a broker out")]
            _ => unreachable!("the config check refuses a sink that is not built in"),
        }
    }
}
