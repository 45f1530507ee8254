//! Deliveries that wait for the broker or the ledger.
//!
//! Records queue in *lanes*, one for each source, so that one source's backlog neither delays
//! another's nor takes all of the room.

mod disk;
mod queue;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Key;
use crate::settings::Size;
pub use disk::DiskSpool;
pub use queue::{Queue, Ticket};

/// Where verified deliveries wait while the broker or the ledger is away.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SpoolConfig {
    /// The disk space it may take. Half of it is reserved for the sources in equal parts, and any
    /// source may use the rest. A source that has no room left is refused. Default: "1GiB".
    pub max_size: Size,
}

impl Default for SpoolConfig {
    fn default() -> Self {
        Self { max_size: Size::mebibytes(1024) }
    }
}

#[async_trait]
pub trait Spool: Send + Sync {
    /// Which records are due. A record is in the queue from its push until its removal.
    fn queue(&self) -> &Queue;

    /// Returns once the record would survive a crash.
    async fn push(&self, lane: &Arc<str>, record: Record) -> Result<(), SpoolError>;

    /// `None` if the record has been removed meanwhile, or is damaged and has been set aside.
    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<Record>>;

    async fn remove(&self, ticket: &Ticket);

    async fn status(&self) -> SpoolStatus;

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
    /// Why a record last had to stay.
    pub last_failure: Option<String>,
}

impl SpoolStatus {
    pub fn records(&self) -> usize {
        self.lanes.iter().map(|lane| lane.records).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.bytes).sum()
    }
}
