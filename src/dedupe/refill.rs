//! Fills a ledger that has lost records from the bus, which is the truth.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use arc_swap::ArcSwap;
use futures_util::TryStreamExt;
use futures_util::future::try_join;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use super::identity::{Identity, MARGIN_MS};
use super::rules::Input;
use super::{Dedupe, Record, State, repeats};
use crate::blob::Bodies;
use crate::event::{Attribute, Event, Key, Position, Received};
use crate::ledger::Entry;
use crate::sink::{BusId, History, Reader};
use crate::source::{Source, Sources};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Enough to fill a shared ledger's statements, and few enough to leave deliveries their turn.
pub const RESTORED_AT_ONCE: usize = 512;

/// The second pass begins this long before the first did, since clocks may differ.
const OVERLAP_MS: u64 = 60_000;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Refilled {
    pub messages: u64,
    /// The bus has dropped messages from before this moment that may still be resent.
    pub forgotten_until_ms: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this bus keeps no history that hookbus may read, so the ledger cannot be refilled from it"
)]
struct NoHistory;

struct Pass<'a> {
    dedupe: &'a Dedupe,
    sources: &'a Sources,
    bus: BusId,
    reader: Reader,
    /// A body by reference may be large, so one is read at a time.
    big_body: Semaphore,
    messages: &'a AtomicU64,
}

impl Dedupe {
    /// Refills the ledger whenever it has lost records. One replica does it for all. It never ends.
    pub async fn refill_always(&self, sources: &ArcSwap<Sources>, bodies: &Bodies) {
        let (mut last_failure, mut given_up_on) = (None, None);
        loop {
            sleep(LOOK_EVERY).await;
            let Some(checked) = self.identities.current(&self.ledger) else { continue };
            let identity = &checked.identity;
            let Some(loss) = identity.loss.filter(|_| self.is_incomplete()) else { continue };
            let this_loss = Some((identity.id, identity.losses, self.bus.id()));
            if identity.is_moving || given_up_on == this_loss || !self.lead_refill().await {
                continue;
            }
            let (sources, messages) = (sources.load_full(), AtomicU64::new(0));
            let refilled = tokio::select! {
                biased;
                refilled = self.refill(identity, loss.from_ms, &sources, bodies, &messages) => refilled,
                never = self.keep_leading() => match never {},
            };
            let Err(error) = refilled else { continue };
            let cause = Some(format!("{error:#}"));
            if error.is::<NoHistory>() && !loss.is_certain {
                let _ = self.end_loss(identity, &sources, 0).await;
                continue;
            } else if error.is::<NoHistory>() {
                given_up_on = this_loss;
            }
            if cause != last_failure {
                tracing::error!(cause, "cannot refill the ledger");
                last_failure = cause;
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn lead_refill(&self) -> bool {
        let until_ms = self.clock.now_ms() + self.settings.lease.as_millis() as u64;
        let leads = self.ledger.lead_until(Key::of(&[b"refill"]), self.settings.replica, until_ms);
        leads.await.unwrap_or(false)
    }

    /// A refill goes on even if it loses its lease. Two at once are harmless, whereas busy replicas
    /// that each gave up and began again would never finish.
    async fn keep_leading(&self) -> Infallible {
        loop {
            sleep(self.settings.lease / 3).await;
            self.lead_refill().await;
        }
    }

    /// Reads all that senders may still resend, whether or not a loss is known.
    pub async fn rebuild(
        &self,
        sources: &Sources,
        bodies: &Bodies,
        messages: &AtomicU64,
    ) -> anyhow::Result<Refilled> {
        self.refill(&self.fresh_identity(sources).await?, 0, sources, bodies, messages).await
    }

    async fn refill(
        &self,
        seen: &Identity,
        from_ms: u64,
        sources: &Sources,
        bodies: &Bodies,
        messages: &AtomicU64,
    ) -> anyhow::Result<Refilled> {
        let (sink, started, started_ms) = (self.bus.sink(), Instant::now(), self.clock.now_ms());
        let (bus, connection) =
            (sink.bus_id().context("the broker is away")?, self.ledger.connection());
        ensure!(seen.loss.is_none_or(|loss| loss.bus == bus.0 || !loss.is_certain), NoHistory);
        let oldest_ms = started_ms.saturating_sub(sources.longest_retention().as_millis() as u64);
        let since_ms = from_ms.max(oldest_ms.saturating_sub(MARGIN_MS));
        let reader = Reader::of((*sink).clone(), bodies.load_full().map(|it| (*it).clone()));
        let pass =
            Pass { dedupe: self, sources, bus, reader, big_body: Semaphore::new(1), messages };

        let history = sink.history(since_ms).await?.ok_or(NoHistory)?;
        let History { complete_since_ms, settle_time, .. } = history;
        tracing::info!(since = %crate::clock::timestamp(since_ms), "refilling the ledger from the bus");
        pass.restore_all(history).await?;
        let forgotten_until_ms = Some(complete_since_ms).filter(|it| *it > from_ms.max(oldest_ms));
        let refilled = Refilled { messages: messages.load(Relaxed), forgotten_until_ms };
        if let Some(loss) = seen.loss {
            // A publish whose claim was lost may go on for half a lease, and its replica may die then.
            sleep_until(started + self.settings.lease / 2 + settle_time).await;
            let rest =
                sink.history(started_ms.saturating_sub(OVERLAP_MS)).await?.ok_or(NoHistory)?;
            pass.restore_all(rest).await?;
            self.ledger.store().maintain().await?;
            // What was restored over an earlier connection may have been lost in its turn.
            if self.ledger.connection() != connection {
                self.check_ledger(sources, true).await?;
            }
            self.end_loss(seen, sources, forgotten_until_ms.unwrap_or(0).min(loss.until_ms))
                .await?;
        }
        self.save(sources).await;
        tracing::info!(messages = refilled.messages, "the ledger is refilled");
        Ok(refilled)
    }

    async fn end_loss(
        &self,
        seen: &Identity,
        sources: &Sources,
        forgotten_until_ms: u64,
    ) -> anyhow::Result<()> {
        let end = |identity: &mut Identity| {
            if identity.losses == seen.losses {
                identity.loss = None;
                identity.forgotten_until_ms = identity.forgotten_until_ms.max(forgotten_until_ms);
            }
        };
        self.edit_identity(seen, end).await?;
        self.check_ledger(sources, true).await
    }
}

impl Pass<'_> {
    async fn restore_all(&self, history: History) -> anyhow::Result<()> {
        let restore = |(position, message)| self.restore(position, message);
        history.messages.try_for_each_concurrent(RESTORED_AT_ONCE, restore).await
    }

    async fn restore(&self, position: Position, message: Received) -> anyhow::Result<()> {
        // Even a ledger that never makes a task wait must not keep deliveries from the worker.
        tokio::task::coop::consume_budget().await;
        let Some(mut event) = message.to_event() else { return Ok(()) };
        self.messages.fetch_add(1, Relaxed);
        let source = self.sources.named_with_sender(&event.source_name, &event.sender);
        let retention = source.map_or(self.sources.longest_retention(), |source| source.retention);
        let expires_at_ms =
            event.received_at.as_millisecond() as u64 + retention.as_millis() as u64;
        if expires_at_ms <= self.dedupe.clock.now_ms() {
            return Ok(());
        }
        let record = match message.attribute(Attribute::QuarantineReason) {
            None => Record::new(State::Done(position), self.bus, expires_at_ms),
            // The log does not tell whether it is still held.
            Some(_) => {
                Record { was_discarded: true, ..Record::new(State::Open, self.bus, expires_at_ms) }
            }
        };
        let is_marked = message.attribute(Attribute::InDoubt).is_some();
        let fingerprint = match source.filter(|_| message.attribute(Attribute::RepeatOf).is_none())
        {
            Some(source) => self.fingerprint(source, &mut event, message).await,
            None => None,
        };
        let first =
            fingerprint.map(|key| (key, Entry::text(&repeats::name_of(&event), expires_at_ms)));
        let key = event.key();
        self.dedupe.scopes.note(&event);
        drop(event);
        let restore_first = async {
            let Some((key, entry)) = first else { return Ok(()) };
            // A replay that came while records were missing may have been recorded as the first.
            // An unmarked message on the bus is the true first, so it replaces that entry.
            let is_wrong = |stored: &Entry| !is_marked && stored.as_text() != entry.as_text();
            Ok(self.dedupe.ledger.insert_or_replace(key, &entry, is_wrong).await?)
        };
        try_join(self.dedupe.apply(key, None, Input::Restored(&record), self.bus), restore_first)
            .await?;
        Ok(())
    }

    /// `None` also if the body was in a store that no longer has it.
    async fn fingerprint(
        &self,
        source: &Source,
        event: &mut Event,
        mut message: Received,
    ) -> Option<Key> {
        let is_by_reference = message.attribute(Attribute::DataRef).is_some();
        let _turn = if is_by_reference { self.big_body.acquire().await.ok() } else { None };
        self.reader.fetch_body(&mut message).await.ok()?;
        event.body = message.body;
        source.fingerprint_of(event)
    }
}
