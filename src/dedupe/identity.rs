//! Tells a ledger that knows every delivery from one that is new, emptied or swapped.
//!
//! A ledger holds its own identity, and each replica remembers on its disk which ledger it used
//! last. Where the two disagree, or a ledger without an identity stands beside a bus with recent
//! messages, records have been lost. Every delivery is then marked for as long as its sender may
//! resend one from before the loss.

use std::sync::Arc;

use anyhow::Context as _;
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Dedupe, Record};
use crate::event::Key;
use crate::ledger::{Entry, Ledger, Swap};
use crate::sink::BusId;
use crate::source::{Delivery, Sources};

const LIVES_MS: u64 = 50 * 365 * 86_400_000;

/// The identity is written again this often, because a NATS bucket may have an expiry of its own.
const REWRITE_EVERY_MS: u64 = 60_000;

/// A few bytes on a replica's own disk.
#[async_trait]
pub trait Memory: Send + Sync {
    fn load(&self) -> Option<String>;

    async fn save(&self, text: String) -> anyhow::Result<()>;
}

/// The stored form is JSON, so a field may be added but never renamed or made required.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    id: u64,
    created_at_ms: u64,
    written_at_ms: u64,
    /// Entries that name no bus are about this one.
    first_bus: u64,
    /// What the store last said of itself. It changes when a part of the store has been emptied.
    generation: u64,
    /// Deliveries up to this moment may be missing from the ledger. Zero if none are.
    lost_until_ms: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Remembered {
    ledger: u64,
    /// It is written ahead of time, so it is never earlier than the last real use.
    used_until_ms: u64,
}

/// An identity, as read over one connection to the ledger.
pub struct Checked {
    connection: u64,
    identity: Identity,
}

impl Checked {
    pub fn is_current(&self, ledger: &Ledger) -> bool {
        self.connection == ledger.connection()
    }

    /// Whether the first copy of this delivery may have come before records were lost.
    pub fn may_have_lost(&self, delivery: &Delivery) -> bool {
        let retention_ms = delivery.retention().as_millis() as u64;
        self.identity.lost_until_ms > delivery.received_at_ms().saturating_sub(retention_ms)
    }
}

pub struct Identities {
    checked: ArcSwapOption<Checked>,
    memory: Arc<dyn Memory>,
    /// Locked for the whole of a check, so that only one runs at a time.
    remembered: tokio::sync::Mutex<Option<Remembered>>,
}

impl Identities {
    pub fn new(memory: Arc<dyn Memory>) -> Self {
        let remembered = memory.load().and_then(|text| serde_json::from_str(&text).ok());
        Self { checked: ArcSwapOption::empty(), memory, remembered: remembered.into() }
    }

    /// `None` until the ledger has been checked since it was last connected.
    pub fn current(&self, ledger: &Ledger) -> Option<Arc<Checked>> {
        self.checked.load_full().filter(|checked| checked.is_current(ledger))
    }

    pub fn first_bus(&self) -> Option<BusId> {
        self.checked.load().as_ref().map(|checked| BusId(checked.identity.first_bus))
    }
}

impl Dedupe {
    pub(super) async fn refresh_identity(
        &self,
        sources: &Sources,
        may_write: bool,
    ) -> anyhow::Result<()> {
        let mut remembered = self.identities.remembered.lock().await;
        let (connection, earlier) = (self.ledger.connection(), self.identities.checked.load_full());
        let is_new_connection = earlier.as_ref().is_none_or(|it| it.connection != connection);
        let retention_ms = sources.longest_retention().as_millis() as u64;
        let key = Key::of(&[b"identity"]);
        let (identity, now_ms) = loop {
            let (stored, now_ms) = (self.ledger.get(key).await?, self.clock.now_ms());
            let text = stored.as_ref().and_then(|stored| stored.entry.as_text());
            let found: Option<Identity> = text.and_then(|text| serde_json::from_str(text).ok());
            let mut identity = match &found {
                Some(found) => found.clone(),
                None => self.new_identity(remembered.is_some(), retention_ms).await?,
            };
            // Only a new connection has asked the store, so an older one's answer may be outdated.
            if is_new_connection && identity.generation != self.ledger.generation() {
                (identity.generation, identity.lost_until_ms) = (self.ledger.generation(), now_ms);
            }
            if let Some(other) = remembered.filter(|other| other.ledger != identity.id) {
                // A ledger that this process has used may have been in use until now.
                let until_ms = if earlier.is_some() { now_ms } else { other.used_until_ms };
                identity.lost_until_ms = identity.lost_until_ms.max(until_ms.min(now_ms));
            }
            let is_fresh = now_ms.abs_diff(identity.written_at_ms) < REWRITE_EVERY_MS;
            if !may_write || (found.as_ref() == Some(&identity) && is_fresh) {
                break (identity, now_ms);
            }
            identity.written_at_ms = now_ms;
            let entry = Entry::text(&serde_json::to_string(&identity)?, now_ms + LIVES_MS);
            if let Swap::Written(_) = self.ledger.swap(key, stored.as_ref(), entry).await? {
                break (identity, now_ms);
            }
        };

        let is_remembered = remembered.is_some_and(|remembered| {
            remembered.ledger == identity.id && remembered.used_until_ms > now_ms + REWRITE_EVERY_MS
        });
        if may_write && !is_remembered {
            // The identity has to be on disk first, or a crash would make the ledger look swapped.
            if remembered.is_none_or(|remembered| remembered.ledger != identity.id) {
                self.ledger.store().maintain().await?;
            }
            let used_until_ms = now_ms + 2 * REWRITE_EVERY_MS;
            let text = serde_json::to_string(
                remembered.insert(Remembered { ledger: identity.id, used_until_ms }),
            )?;
            if let Err(error) = self.identities.memory.save(text).await {
                tracing::warn!(cause = format!("{error:#}"), "cannot note which ledger is in use");
            }
        }
        let is_incomplete = identity.lost_until_ms > now_ms.saturating_sub(retention_ms);
        self.metrics.ledger_incomplete.set(is_incomplete.into());
        let is_news = earlier.is_none_or(|it| it.identity.lost_until_ms != identity.lost_until_ms);
        if is_incomplete && is_news {
            tracing::error!(
                lost_until = %crate::clock::timestamp(identity.lost_until_ms),
                "the ledger is new or has lost records, so deliveries are marked indoubt until their retention has passed; check `ledger.url`"
            );
        }
        self.identities.checked.store(Some(Arc::new(Checked { connection, identity })));
        Ok(())
    }

    async fn new_identity(
        &self,
        used_another: bool,
        retention_ms: u64,
    ) -> anyhow::Result<Identity> {
        let (now_ms, sink) = (self.clock.now_ms(), self.bus.sink());
        let bus = sink.bus_id().context("the broker has not answered yet")?;
        let has_lost_records = used_another
            || (sink.has_messages_since(now_ms.saturating_sub(retention_ms)).await?
                && !self.has_records_of_0_1_0().await?);
        let seed = [self.settings.replica, now_ms].map(u64::to_be_bytes).concat();
        Ok(Identity {
            id: xxhash_rust::xxh3::xxh3_64(&seed),
            created_at_ms: now_ms,
            written_at_ms: now_ms,
            first_bus: bus.0,
            generation: self.ledger.generation(),
            lost_until_ms: if has_lost_records { now_ms } else { 0 },
        })
    }

    /// That release wrote no identity, so its ledgers are known by their records.
    async fn has_records_of_0_1_0(&self) -> anyhow::Result<bool> {
        let is_old = |record: Record| {
            record.bus == BusId::UNKNOWN && matches!(record.state, super::State::Done(_))
        };
        let store = self.ledger.store();
        let is_old_entry = async |(_, stored): (Key, crate::ledger::Stored)| {
            Record::decode(&stored.entry, BusId::UNKNOWN).is_ok_and(is_old)
        };
        store.entries().try_any(is_old_entry).await
    }
}
