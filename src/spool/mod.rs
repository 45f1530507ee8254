//! Deliveries that wait for the broker or the ledger.
//!
//! Records queue in *lanes*, one for each source, so that one source's backlog neither delays
//! another's nor takes all of the room.

mod disk;
#[cfg(feature = "postgres")]
mod postgres;
mod queue;
mod room;
mod shared;
mod tiers;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Key;
use crate::settings::Size;
pub use disk::DiskSpool;
#[cfg(feature = "postgres")]
pub use postgres::PostgresSpool;
pub use queue::{Queue, Ticket};
pub use shared::{SharedSpool, SharedStorage};
pub use tiers::Spools;

/// Where verified deliveries wait while the broker or the ledger is away.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SpoolConfig {
    /// The space it may take: on each replica's disk, and in PostgreSQL for all together. Half of it is reserved for the sources in equal parts, and any
    /// source may use the rest. A source that has no room left is refused. Default: "1GiB".
    pub max_size: Size,
}

impl Default for SpoolConfig {
    fn default() -> Self {
        Self { max_size: Size::mebibytes(1024) }
    }
}

const LISTED_AT_ONCE: usize = 256;

#[async_trait]
pub trait Spool: Send + Sync {
    /// The records that are left to this process, and when each is due.
    fn queue(&self) -> &Queue;

    /// Returns once the record would survive a crash.
    async fn push(&self, lane: &Arc<str>, record: Record) -> Result<(), SpoolError>;

    /// `None` if the record has been removed meanwhile, or is damaged and has been set aside.
    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<Record>>;

    async fn remove(&self, ticket: &Ticket) -> anyhow::Result<()>;

    /// For a record that was taken from the queue, and has to stay.
    async fn postpone(&self, ticket: Ticket, delay: Duration, cause: String) {
        self.queue().postpone(ticket, delay, cause);
    }

    /// Makes every postponed record due now.
    async fn hurry(&self) {
        self.queue().hurry();
    }

    /// A lane's next few records from this number on, whether they are due or not.
    async fn list(&self, lane: &str, from_number: u64) -> anyhow::Result<Vec<Ticket>> {
        Ok(self.queue().list(lane, from_number))
    }

    async fn status(&self) -> anyhow::Result<SpoolStatus>;

    /// Names the lanes for which room is reserved.
    fn reserve_room_for(&self, _lanes: Vec<Arc<str>>) {}

    /// Ends only if the spool can no longer be written to, whatever the state of its storage.
    async fn broken(&self) {
        std::future::pending().await
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// A record whose ID already waits is not stored again.
    pub id: Key,
    pub description: Bytes,
    pub body: Bytes,
}

impl Record {
    fn bytes(&self) -> u64 {
        (self.description.len() + self.body.len()) as u64
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum SpoolError {
    #[error(
        "the spool is full for this source; bring the broker back, raise `spool.max_size`, or see `hookbus spool status`"
    )]
    Full,
    #[error("the spool cannot be written: {0}")]
    Storage(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SpoolStatus {
    pub lanes: Vec<LaneStatus>,
    #[serde(default)]
    pub limit_bytes: u64,
    /// What the source that has taken the most may still add.
    #[serde(default)]
    pub room_bytes: u64,
    #[serde(default)]
    pub damaged_files: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaneStatus {
    pub lane: String,
    pub records: usize,
    pub bytes: u64,
    pub oldest_ms: u64,
    /// The number of its latest record.
    #[serde(default)]
    pub last_number: u64,
    /// Why a record last had to stay.
    pub last_failure: Option<String>,
}

impl SpoolStatus {
    /// It keeps its own limit.
    pub fn merged_with(mut self, other: Self) -> Self {
        for lane in other.lanes {
            let Some(own) = self.lanes.iter_mut().find(|own| own.lane == lane.lane) else {
                self.lanes.push(lane);
                continue;
            };
            own.records += lane.records;
            own.bytes += lane.bytes;
            own.oldest_ms = own.oldest_ms.min(lane.oldest_ms);
            own.last_failure = own.last_failure.take().or(lane.last_failure);
        }
        Self { damaged_files: self.damaged_files + other.damaged_files, ..self }
    }

    pub fn records(&self) -> usize {
        self.lanes.iter().map(|lane| lane.records).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.bytes).sum()
    }
}
