//! Entries that could not be written to the ledger, kept on this replica's disk until they can.
//!
//! They are in a store of the embedded kind, so a long outage takes disk space and little memory.
//! Losing a note costs at most a marked duplicate, because what is published without a claim is
//! marked, and a claim whose confirm was not recorded is settled against the bus.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::rules::{Action, Input};
use super::{Dedupe, Record};
use crate::event::Key;
use crate::ledger::{Entry, Kind, Store, Stored, Swap};
use crate::sink::BusId;

const MOVED_AT_ONCE: usize = 64;
const RETRY_EVERY: Duration = Duration::from_millis(500);

pub struct Notes {
    store: Arc<dyn Store>,
    /// Makes a write and its count one step, and lets only one task open the store.
    is_open: tokio::sync::Mutex<bool>,
    count: Gauge,
    written: Notify,
}

impl Notes {
    pub async fn open(store: Arc<dyn Store>, exists: bool, count: Gauge) -> Self {
        let notes = Self { store, is_open: false.into(), count, written: Notify::new() };
        if exists && let Err(error) = notes.lock().await {
            tracing::error!(cause = format!("{error:#}"), "cannot read the notes for the ledger");
        }
        notes
    }

    /// Opens the store if need be.
    async fn lock(&self) -> anyhow::Result<tokio::sync::MutexGuard<'_, bool>> {
        let mut is_open = self.is_open.lock().await;
        if !*is_open {
            self.store.prepare().await?;
            self.recount().await?;
            *is_open = true;
        }
        Ok(is_open)
    }

    async fn recount(&self) -> anyhow::Result<()> {
        let count = self.store.entries().try_fold(0, async |count, _| Ok(count + 1)).await?;
        self.count.set(count);
        Ok(())
    }

    pub async fn get(&self, key: Key) -> Option<Entry> {
        if self.count.get() == 0 {
            return None;
        }
        Some(self.store.get(key).await.ok()??.entry)
    }

    /// A note that says "done" stays, and so does the first ID under a fingerprint.
    async fn write(&self, key: Key, entry: Entry) -> anyhow::Result<()> {
        let mut is_open = self.lock().await?;
        let written = async {
            let current = self.store.get(key).await?;
            if current.is_none() || entry.kind() == Some(Kind::Done) {
                self.store.swap(key, current.as_ref(), entry).await?;
                self.count.inc_by(current.is_none().into());
            }
            Ok(())
        };
        self.written.notify_one();
        written.await.inspect_err(|_| *is_open = false)
    }

    /// A note that has changed since it was read stays, to be moved again.
    async fn remove(&self, key: Key, note: &Stored) -> anyhow::Result<()> {
        let _is_open = self.lock().await?;
        let expired = Entry::new(Kind::Open, 0, 0, |_| {});
        if let Swap::Written(_) = self.store.swap(key, Some(note), expired).await? {
            self.count.dec();
        }
        Ok(())
    }
}

impl Dedupe {
    pub(super) async fn noted(&self, key: Key, bus: BusId) -> Option<Record> {
        self.decode(&self.notes.get(key).await?, bus).ok()
    }

    pub(super) async fn note(&self, key: Key, entry: Entry) {
        if let Err(error) = self.add_note(key, entry).await {
            tracing::error!(
                cause = format!("{error:#}"),
                "a delivery is recorded neither in the ledger nor on disk, so a resend may be published again"
            );
        }
    }

    /// Takes over a note from elsewhere: from the spool of 0.1.0, or from another replica's volume.
    pub async fn add_note(&self, key: Key, entry: Entry) -> anyhow::Result<()> {
        self.notes.write(key, entry).await
    }

    /// How many notes have yet to reach the ledger.
    pub fn note_count(&self) -> u64 {
        self.notes.count.get() as u64
    }

    /// Moves notes to the ledger whenever it is there. It never ends.
    pub async fn move_notes(&self) {
        loop {
            if self.note_count() == 0 {
                self.notes.written.notified().await;
            }
            let moved = self.move_notes_once().await;
            // It also syncs the store, and keeps its log short.
            let maintained = self.notes.store.maintain().await;
            if moved.is_err() && self.ledger.health().check().is_ok() || maintained.is_err() {
                *self.notes.is_open.lock().await = false;
                let _ = timeout(RETRY_EVERY, self.notes.lock()).await;
            }
            sleep(RETRY_EVERY).await;
        }
    }

    async fn move_notes_once(&self) -> anyhow::Result<()> {
        let is_checked = self.identities.current(&self.ledger).is_some();
        let is_there = is_checked && self.ledger.health().check().is_ok();
        let Some(bus) = self.bus.id().filter(|_| is_there) else { return Ok(()) };
        let move_one = |(key, note): (Key, Stored)| async move {
            if self.move_note(key, &note.entry, bus).await? {
                self.notes.remove(key, &note).await?;
            }
            Ok(())
        };
        self.notes.store.entries().try_for_each_concurrent(MOVED_AT_ONCE, move_one).await?;
        // Notes also leave by expiring.
        let _is_open = self.notes.lock().await?;
        self.notes.recount().await
    }

    /// False if a claim is in the way.
    async fn move_note(&self, key: Key, entry: &Entry, bus: BusId) -> anyhow::Result<bool> {
        if entry.as_text().is_some() {
            self.ledger.insert_if_absent(key, entry.clone()).await?;
            return Ok(true);
        }
        let note = self.decode(entry, bus)?;
        Ok(self.apply(key, None, Input::Noted(&note), bus).await?.0 == Action::Proceed)
    }
}
