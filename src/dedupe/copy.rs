//! Copies another ledger into this one, while either of them may be in use.
//!
//! From the first copy on, replicas on this ledger mark every delivery, since replicas on the other
//! may have published it. A copy that finds the other ledger out of use ends that.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep_until};

use super::identity::{HEARTBEAT_MS, Identity, MARGIN_MS};
use super::refill::RESTORED_AT_ONCE;
use super::rules::Input;
use super::{Dedupe, Record};
use crate::event::Key;
use crate::ledger::{Entry, Kind, Store, Stored};
use crate::sink::BusId;
use crate::source::Sources;

/// A ledger that is in use has had a heartbeat within this time.
const QUIET_TIME: Duration = Duration::from_millis(HEARTBEAT_MS + 3000);

/// After a longer pause, the other ledger is taken for a stale one, and not for the last in use.
const LONGEST_PAUSE_MS: u64 = 3_600_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Copied {
    /// Nothing uses the other ledger any more, and this one has all that it had.
    Completely,
    WhileInUse,
}

impl Dedupe {
    /// `is_locked` says that this process has `other` to itself, so no server is using it. `count_spooled`
    /// counts the deliveries that have yet to be published through `other`.
    pub async fn copy_from(
        &self,
        other: &dyn Store,
        is_locked: bool,
        sources: &Sources,
        count_spooled: impl Future<Output = anyhow::Result<usize>>,
        entries: &AtomicU64,
    ) -> anyhow::Result<Copied> {
        let read_other =
            async || anyhow::Ok(Identity::of(other.get(Identity::key()).await?.as_ref()));
        let (before, started) = (read_other().await?, Instant::now());
        ensure!(
            before.is_some() || is_locked,
            "the old ledger is empty, or only hookbus 0.1.0 has used it; check its config, or run this version on it first"
        );
        let own = &self.fresh_identity(sources).await?;
        let other_id = before.as_ref().map(|identity| identity.id);
        ensure!(other_id != Some(own.id), "both configs lead to the same ledger");
        self.edit_identity(own, |it| (it.copied_from, it.is_moving) = (other_id, true)).await?;

        let bus = self.bus.id().context("the broker is away")?;
        let first_bus = before.as_ref().map_or(bus, |identity| BusId(identity.first_bus));
        let copy = |(key, stored): (Key, Stored)| async move {
            tokio::task::coop::consume_budget().await;
            entries.fetch_add(1, Relaxed);
            self.copy_entry(key, stored.entry, first_bus, bus).await
        };
        // The last replica may write for a while after its last heartbeat, so the wait comes first.
        let silent_ms =
            before.as_ref().map_or(0, |it| self.clock.now_ms().saturating_sub(it.written_at_ms));
        if !is_locked && silent_ms < MARGIN_MS {
            sleep_until(started + QUIET_TIME).await;
        }
        other.entries().try_for_each_concurrent(RESTORED_AT_ONCE, copy).await?;
        self.ledger.store().maintain().await?;
        let spooled = count_spooled.await?;
        if read_other().await? != before {
            return Ok(Copied::WhileInUse);
        }
        ensure!(
            spooled == 0,
            "{spooled} deliveries wait in the old database; run `hookbus spool drain` with the old config first"
        );
        self.check_ledger(sources, true).await?;
        self.edit_identity(own, |identity| finish(identity, before.as_ref())).await?;
        Ok(Copied::Completely)
    }

    /// For when the other ledger is gone. What it alone knew is then lost.
    pub async fn abandon_move(&self, sources: &Sources) -> anyhow::Result<()> {
        let own = &self.fresh_identity(sources).await?;
        ensure!(own.is_moving, "this ledger is not being moved to");
        let everything = self.loss_since(0, true)?;
        let abandon = |identity: &mut Identity| {
            (identity.is_moving, identity.copied_from) = (false, None);
            identity.lose(everything);
        };
        self.edit_identity(own, abandon).await
    }

    async fn copy_entry(
        &self,
        key: Key,
        entry: Entry,
        first_bus: BusId,
        bus: BusId,
    ) -> anyhow::Result<()> {
        match entry.parts()?.0 {
            Kind::Open | Kind::Claimed | Kind::Done => {
                self.apply(key, None, Input::Restored(&Record::decode(&entry, first_bus)?), bus)
                    .await?;
            }
            Kind::Text if key != Identity::key() => {
                drop(self.ledger.insert_if_absent(key, entry).await?)
            }
            // A checkpoint lives for a fixed time, so the one that expires later was written later.
            Kind::Checkpoint => {
                let is_older = |own: &Entry| own.expires_at_ms() < entry.expires_at_ms();
                self.ledger.insert_or_replace(key, &entry, is_older).await?;
            }
            Kind::Text | Kind::Leader => {}
        }
        Ok(())
    }
}

/// What is still missing is what the other ledger lacked, and what came after its last use.
fn finish(identity: &mut Identity, other: Option<&Identity>) {
    let used_until_ms = other.map_or(0, |other| other.written_at_ms);
    identity.is_moving = false;
    identity.losses += 1;
    if let Some(other) = other.filter(|_| identity.forgotten_until_ms <= used_until_ms) {
        identity.forgotten_until_ms = other.forgotten_until_ms;
    }
    identity.loss.take_if(|loss| loss.until_ms <= used_until_ms);
    if let Some(loss) = &mut identity.loss {
        loss.from_ms = loss.from_ms.max(used_until_ms.saturating_sub(MARGIN_MS));
        loss.is_certain &= other.is_some() && loss.until_ms > used_until_ms + LONGEST_PAUSE_MS;
    }
    other.and_then(|other| other.loss).into_iter().for_each(|loss| identity.lose(loss));
}
