//! What replicas share: a compare-and-set map whose entries expire.
//!
//! A [`Store`] is plain storage. What an entry means is up to the module that writes it.

mod client;
mod config;
mod embedded;
mod entry;
mod leader;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::event::Key;
use crate::spool::SharedStorage;
use crate::telemetry::Finding;

pub use client::Ledger;
pub use config::{LedgerConfig, LedgerKind, LedgerSettings};
pub use embedded::Embedded;
pub use entry::{Entry, Kind, get_text, put_text};
pub use leader::leader_entry;

pub type Entries<'a> = BoxStream<'a, anyhow::Result<(Key, Stored)>>;

#[async_trait]
pub trait Store: Send + Sync {
    /// Connects or opens if need be, and inspects the store's durability.
    ///
    /// A store that notices that it has been emptied refuses writes until it is prepared again.
    async fn prepare(&self) -> anyhow::Result<Vec<Finding>>;

    /// As of the last [`Self::prepare`]. It changes when a part of the store has been emptied, and
    /// is constant for a store that can only be emptied whole.
    fn generation(&self) -> u64 {
        0
    }

    /// As of the last [`Self::prepare`]. It changes when the store may have lost its last writes,
    /// as in a failover or a power cut.
    fn incarnation(&self) -> u64 {
        0
    }

    async fn get(&self, key: Key) -> anyhow::Result<Option<Stored>>;

    /// Writes `entry` if the key still holds `expected`. After an error it may have been written.
    async fn swap(&self, key: Key, expected: Option<&Stored>, entry: Entry)
    -> anyhow::Result<Swap>;

    /// Claims: at least all that were made more than a lease ago, or by an earlier process of this
    /// replica.
    async fn pending(&self) -> anyhow::Result<Vec<(Key, Stored)>>;

    /// Every entry, in no order. One that changes meanwhile may come twice, or as it was before.
    fn entries(&self) -> Entries<'_>;

    /// It is cheap, and may be an estimate.
    async fn usage(&self) -> anyhow::Result<Usage>;

    /// Tries each right that hookbus needs, in ways that store nothing.
    async fn missing_permissions(&self) -> anyhow::Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Shell commands that create what [`Self::prepare`] would.
    fn creation_script(&self) -> String {
        String::new()
    }

    /// Called about once a second.
    async fn maintain(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Called before a clean exit.
    async fn close(&self) -> anyhow::Result<()> {
        self.maintain().await
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub entries: u64,
    pub bytes: u64,
    pub limit_bytes: Option<u64>,
}

/// An entry as it was read, with what a store needs to tell whether it has changed since.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub entry: Entry,
    /// Zero in a store that compares the entries themselves.
    pub revision: u64,
}

impl Stored {
    pub fn new(entry: Entry) -> Self {
        Self { entry, revision: 0 }
    }

    fn copy_of(bytes: &[u8]) -> Self {
        Self::new(Entry::from_bytes(Bytes::copy_from_slice(bytes)))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Swap {
    Written(Stored),
    /// What the key holds instead.
    Conflict(Option<Stored>),
}

impl LedgerSettings {
    /// Does not connect: hookbus starts while its ledger is down.
    #[cfg_attr(not(feature = "nats"), allow(unused_variables))]
    pub fn open(&self, replica: u64) -> Arc<dyn Store> {
        match self.kind {
            LedgerKind::Embedded => Arc::new(Embedded::new(self.data_dir.join("ledger"))),
            #[cfg(feature = "redis")]
            LedgerKind::Redis => Arc::new(redis::Redis::new(self)),
            #[cfg(feature = "postgres")]
            LedgerKind::Postgres => Arc::new(postgres::Postgres::new(self)),
            #[cfg(feature = "nats")]
            LedgerKind::Nats => Arc::new(nats::Bucket::new(self, replica)),
            #[allow(unreachable_patterns, reason = "reachable in builds that leave a ledger out")]
            _ => unreachable!("the config check refuses a ledger that is not built in"),
        }
    }

    /// The spool that replicas share, if this kind of ledger comes with one. Does not connect.
    pub fn open_spool(&self) -> Option<Arc<dyn SharedStorage>> {
        match self.kind {
            #[cfg(feature = "postgres")]
            LedgerKind::Postgres => {
                Some(Arc::new(crate::spool::PostgresSpool::new(&self.access, &self.namespace)))
            }
            _ => None,
        }
    }
}
