//! Tells a ledger that knows every delivery from one that is new, emptied, swapped or set back.
//!
//! A ledger holds its own identity, and each replica remembers on its disk which ledger it used
//! last. Where the two disagree, or the bus has messages from a time in which the ledger was not in
//! use, records have been lost. Deliveries are then marked until the ledger has been refilled, or
//! until no sender can resend one from before the loss.

use std::sync::Arc;

use anyhow::Context as _;
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Dedupe, Record};
use crate::event::Key;
use crate::ledger::{Entry, Ledger, Stored, Swap};
use crate::sink::BusId;
use crate::source::{Delivery, Sources};

const LIVES_MS: u64 = 50 * 365 * 86_400_000;

/// The identity is written again this often, which shows until when a ledger was in use.
pub const HEARTBEAT_MS: u64 = 5000;

/// A replica's note of the ledger in use is written this far ahead.
const REMEMBERED_AHEAD_MS: u64 = 60_000;

/// A ledger whose heartbeat has been missing for this long was not in use.
const SILENT_MS: u64 = 60_000;

/// Covers clocks that differ, and a server that loses writes from before its last heartbeat.
pub const MARGIN_MS: u64 = 10 * 60_000;

/// A few bytes on a replica's own disk.
#[async_trait]
pub trait Memory: Send + Sync {
    fn load(&self) -> Option<String>;

    async fn save(&self, text: String) -> anyhow::Result<()>;
}

/// The stored form is JSON, so a field may be added but never renamed or made required.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: u64,
    created_at_ms: u64,
    pub written_at_ms: u64,
    /// Entries that name no bus are about this one.
    pub first_bus: u64,
    /// What the store last said of itself. It changes when a part of the store has been emptied.
    generation: u64,
    /// Likewise. It changes when the store may have lost its last writes.
    incarnation: u64,
    pub loss: Option<Loss>,
    /// Counts losses, so that a refill knows whether another has happened meanwhile.
    pub losses: u64,
    /// Records up to this moment were lost, and the bus no longer had their messages. Zero if none.
    pub forgotten_until_ms: u64,
    /// The ID of the ledger that this one has been copied from.
    pub copied_from: Option<u64>,
    /// That ledger may still be in use.
    pub is_moving: bool,
}

/// A span of time from which records may be missing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub from_ms: u64,
    pub until_ms: u64,
    /// The bus in use at the time. Only that one can refill the ledger.
    pub bus: u64,
    /// A loss that is only possible is not worth marks for a whole retention, so it is dropped
    /// where the bus cannot be read.
    pub is_certain: bool,
}

impl Identity {
    pub fn key() -> Key {
        Key::of(&[b"identity"])
    }

    pub fn of(stored: Option<&Stored>) -> Option<Self> {
        serde_json::from_str(stored?.entry.as_text()?).ok()
    }

    pub fn lose(&mut self, loss: Loss) {
        self.losses += 1;
        self.loss = Some(self.loss.map_or(loss, |earlier| Loss {
            from_ms: earlier.from_ms.min(loss.from_ms),
            until_ms: earlier.until_ms.max(loss.until_ms),
            bus: earlier.bus,
            is_certain: earlier.is_certain || loss.is_certain,
        }));
    }

    /// Whether every delivery that was first sent after this moment has to be marked.
    fn is_incomplete_since(&self, since_ms: u64) -> bool {
        self.is_moving || self.loss.is_some_and(|loss| loss.until_ms > since_ms)
    }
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
    /// What the store said over that connection.
    incarnation: u64,
    pub identity: Identity,
}

impl Checked {
    pub fn is_current(&self, ledger: &Ledger) -> bool {
        self.connection == ledger.connection()
    }

    /// Whether the first copy of this delivery may have come before records were lost.
    pub fn may_have_lost(&self, delivery: &Delivery) -> bool {
        let retention_ms = delivery.retention().as_millis() as u64;
        let earliest_ms = delivery.received_at_ms().saturating_sub(retention_ms);
        // No copy of an event comes before it has occurred.
        let occurred_at = delivery.event().facts.occurred_at;
        let occurred_ms = occurred_at.map_or(0, |at| at.as_millisecond().max(0) as u64);
        self.identity.is_incomplete_since(earliest_ms)
            || self.identity.forgotten_until_ms
                > earliest_ms.max(occurred_ms.saturating_sub(MARGIN_MS))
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
        let incarnation = self.ledger.store().incarnation();
        let retention_ms = sources.longest_retention().as_millis() as u64;
        let (identity, now_ms) = loop {
            let (stored, now_ms) = (self.ledger.get(Identity::key()).await?, self.clock.now_ms());
            let found = Identity::of(stored.as_ref());
            let mut identity = match &found {
                Some(found) => found.clone(),
                None => self.new_identity(remembered.is_some(), retention_ms).await?,
            };
            // Only a new connection has asked the store, so an older one's answer may be outdated.
            if earlier.as_ref().is_none_or(|it| it.connection != connection) {
                self.compare_with_store(&mut identity, earlier.as_deref()).await?;
            }
            let is_other = |it: &Remembered| {
                it.ledger != identity.id && Some(it.ledger) != identity.copied_from
            };
            if let Some(other) = remembered.filter(is_other) {
                // A ledger that this process has used may have been in use until now.
                let until_ms =
                    if earlier.is_some() { now_ms } else { other.used_until_ms.min(now_ms) };
                identity.lose(Loss { until_ms, ..self.loss_since(identity.created_at_ms, true)? });
            }
            let is_fresh = now_ms.abs_diff(identity.written_at_ms) < HEARTBEAT_MS;
            if !may_write
                || (found.as_ref() == Some(&identity) && is_fresh)
                || self.write_identity(stored.as_ref(), &mut identity).await?
            {
                break (identity, now_ms);
            }
        };
        if may_write {
            self.remember(&mut remembered, identity.id, now_ms).await?;
        }
        let is_incomplete = identity.is_incomplete_since(now_ms.saturating_sub(retention_ms));
        match (self.metrics.ledger_incomplete.set(is_incomplete.into()) > 0, is_incomplete) {
            (false, true) if identity.is_moving => tracing::warn!(
                "the ledger is being moved, so deliveries are marked indoubt until the last `hookbus ledger copy`"
            ),
            (false, true) => tracing::error!(
                "the ledger is new or may have lost records, so deliveries are marked indoubt until it is refilled or their retention has passed"
            ),
            (true, false) => tracing::info!("the ledger is complete again"),
            _ => {}
        }
        self.identities.checked.store(Some(Arc::new(Checked {
            connection,
            incarnation,
            identity,
        })));
        Ok(())
    }

    /// The identity as it stands in the ledger now.
    pub(super) async fn fresh_identity(&self, sources: &Sources) -> anyhow::Result<Identity> {
        self.check_ledger(sources, true).await?;
        let checked = self.identities.current(&self.ledger).context("the ledger went away")?;
        Ok(checked.identity.clone())
    }

    pub(super) fn loss_since(&self, moment_ms: u64, is_certain: bool) -> anyhow::Result<Loss> {
        let bus = self.bus.id().context("the broker has not answered yet")?.0;
        let from_ms = moment_ms.saturating_sub(MARGIN_MS);
        Ok(Loss { from_ms, until_ms: self.clock.now_ms(), bus, is_certain })
    }

    async fn compare_with_store(
        &self,
        identity: &mut Identity,
        earlier: Option<&Checked>,
    ) -> anyhow::Result<()> {
        let (store, sink) = (self.ledger.store(), self.bus.sink());
        if identity.generation != store.generation() {
            identity.lose(self.loss_since(0, true)?);
        }
        // This replica may have gone on writing to a failed server after the others had left it.
        let own = earlier.filter(|it| it.identity.id == identity.id);
        let has_failed = identity.incarnation != store.incarnation()
            || own.is_some_and(|own| own.incarnation != store.incarnation());
        let intact_until_ms =
            own.map_or(u64::MAX, |it| it.identity.written_at_ms).min(identity.written_at_ms);
        let silent_from_ms = identity.written_at_ms + SILENT_MS;
        let was_silent = self.clock.now_ms() > silent_from_ms;
        if sink.keeps_history()
            && (has_failed || was_silent && sink.has_messages_since(silent_from_ms).await?)
        {
            identity.lose(self.loss_since(intact_until_ms, false)?);
        }
        (identity.generation, identity.incarnation) = (store.generation(), store.incarnation());
        Ok(())
    }

    /// False if another replica has written it first.
    async fn write_identity(
        &self,
        stored: Option<&Stored>,
        identity: &mut Identity,
    ) -> anyhow::Result<bool> {
        identity.written_at_ms = self.clock.now_ms();
        let entry =
            Entry::text(&serde_json::to_string(identity)?, identity.written_at_ms + LIVES_MS);
        Ok(matches!(self.ledger.swap(Identity::key(), stored, entry).await?, Swap::Written(_)))
    }

    /// Changes the identity, as long as the ledger is the one in which `seen` was read.
    pub(super) async fn edit_identity(
        &self,
        seen: &Identity,
        edit: impl Fn(&mut Identity),
    ) -> anyhow::Result<()> {
        loop {
            let stored = self.ledger.get(Identity::key()).await?;
            let identity = Identity::of(stored.as_ref()).filter(|identity| identity.id == seen.id);
            let mut identity = identity.context("the ledger has been replaced meanwhile")?;
            edit(&mut identity);
            if self.write_identity(stored.as_ref(), &mut identity).await? {
                return Ok(());
            }
        }
    }

    async fn remember(
        &self,
        remembered: &mut Option<Remembered>,
        ledger: u64,
        now_ms: u64,
    ) -> anyhow::Result<()> {
        match remembered.filter(|remembered| remembered.ledger == ledger) {
            Some(same) if same.used_until_ms > now_ms + REMEMBERED_AHEAD_MS => return Ok(()),
            Some(_) => {}
            // The identity has to be on disk first, or a crash would make the ledger look swapped.
            None => self.ledger.store().maintain().await?,
        }
        let used_until_ms = now_ms + 2 * REMEMBERED_AHEAD_MS;
        let text = serde_json::to_string(remembered.insert(Remembered { ledger, used_until_ms }))?;
        if let Err(error) = self.identities.memory.save(text).await {
            tracing::warn!(cause = format!("{error:#}"), "cannot note which ledger is in use");
        }
        Ok(())
    }

    async fn new_identity(
        &self,
        used_another: bool,
        retention_ms: u64,
    ) -> anyhow::Result<Identity> {
        let (now_ms, everything) = (self.clock.now_ms(), self.loss_since(0, true)?);
        let has_lost_records = used_another
            || (self.bus.sink().has_messages_since(now_ms.saturating_sub(retention_ms)).await?
                && !self.has_records_of_0_1_0().await?);
        let seed = [self.settings.replica, now_ms].map(u64::to_be_bytes).concat();
        Ok(Identity {
            id: xxhash_rust::xxh3::xxh3_64(&seed),
            created_at_ms: now_ms,
            written_at_ms: now_ms,
            first_bus: everything.bus,
            generation: self.ledger.store().generation(),
            incarnation: self.ledger.store().incarnation(),
            loss: has_lost_records.then_some(everything),
            losses: 0,
            forgotten_until_ms: 0,
            copied_from: None,
            is_moving: false,
        })
    }

    /// That release wrote no identity, so its ledgers are known by their records.
    async fn has_records_of_0_1_0(&self) -> anyhow::Result<bool> {
        let is_old = |record: Record| {
            record.bus == BusId::UNKNOWN && matches!(record.state, super::State::Done(_))
        };
        let store = self.ledger.store();
        let is_old_entry = async |(_, stored): (Key, Stored)| {
            Record::decode(&stored.entry, BusId::UNKNOWN).is_ok_and(is_old)
        };
        store.entries().try_any(is_old_entry).await
    }
}
