//! Whether the record of a delivery that has waited for long may have expired.
//!
//! A record expires by the retention under which it was written, so today's config cannot tell.
//! For each source the ledger therefore lists every retention and when it was last in use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::event::Key;
use crate::ledger::{Entry, Ledger, Stored, Swap};
use crate::source::{Delivery, Sources};
use crate::telemetry::Outage;

const STILL_IN_USE: u64 = u64::MAX;

/// The other replicas go on with the old retention until the change has reached them too.
const ROLLOUT_MS: u64 = 10 * 60_000;

const LIVES_MS: u64 = 50 * 365 * 86_400_000;

/// This is half of the shortest retention that a config can have.
const SURELY_REMEMBERED_MS: u64 = 500;

const CACHED_FOR: Duration = Duration::from_secs(1);

/// From a retention to the moment until which it was in use, both in milliseconds.
type History = BTreeMap<u64, u64>;

#[derive(Default)]
pub struct Retentions {
    /// For each source, the ledger connection and the retention that were last saved.
    saved: Mutex<HashMap<Arc<str>, (u64, Duration)>>,
    cached: Mutex<HashMap<Arc<str>, (Instant, History)>>,
}

fn key(source: &str) -> Key {
    Key::of(&[b"retention", source.as_bytes()])
}

fn parse(stored: Option<&Stored>) -> History {
    let text = stored.and_then(|stored| stored.entry.as_text());
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Retentions {
    pub async fn save(
        &self,
        ledger: &Ledger,
        sources: &Sources,
        now_ms: u64,
    ) -> Result<(), Outage> {
        for source in sources.iter() {
            self.save_one(ledger, &source.name, source.retention, now_ms).await?;
        }
        Ok(())
    }

    /// This has to come before any record is written under that retention.
    pub async fn save_one(
        &self,
        ledger: &Ledger,
        source: &Arc<str>,
        retention: Duration,
        now_ms: u64,
    ) -> Result<(), Outage> {
        let current = (ledger.connection(), retention);
        while self.saved.lock().get(source) != Some(&current) {
            let stored = ledger.get(key(source)).await?;
            let old = parse(stored.as_ref());
            let mut new = old.clone();
            for until_ms in new.values_mut().filter(|until_ms| **until_ms == STILL_IN_USE) {
                *until_ms = now_ms + ROLLOUT_MS;
            }
            new.insert(retention.as_millis() as u64, STILL_IN_USE);
            let entry = Entry::text(&serde_json::json!(new).to_string(), now_ms + LIVES_MS);
            if new == old
                || matches!(
                    ledger.swap(key(source), stored.as_ref(), entry).await?,
                    Swap::Written(_)
                )
            {
                self.saved.lock().insert(source.clone(), current);
            }
        }
        Ok(())
    }

    pub async fn may_have_expired(
        &self,
        ledger: &Ledger,
        delivery: &Delivery,
        now_ms: u64,
    ) -> Result<bool, Outage> {
        let (event, received_at_ms) = (delivery.event(), delivery.received_at_ms());
        // Reconciliation fetches old events, whose webhooks came when they occurred.
        let occurred_at = event.facts.occurred_at.filter(|_| event.recovered);
        if occurred_at.is_none() && now_ms <= received_at_ms + SURELY_REMEMBERED_MS {
            return Ok(false);
        }
        let mut history = self.history(ledger, &event.source_name).await?;
        history.insert(delivery.retention().as_millis() as u64, STILL_IN_USE);
        Ok(history.into_iter().any(|(retention_ms, until_ms)| {
            let has_passed =
                |from_ms: u64, span_ms| from_ms <= until_ms && from_ms + span_ms < now_ms;
            // It may itself be a resend, whose record had used up part of its time when it came.
            has_passed(received_at_ms, retention_ms / 2)
                || occurred_at
                    .is_some_and(|at| has_passed(at.as_millisecond() as u64, retention_ms))
        }))
    }

    async fn history(&self, ledger: &Ledger, source: &Arc<str>) -> Result<History, Outage> {
        let cached = self.cached.lock().get(source).cloned();
        if let Some((_, history)) = cached.filter(|(read_at, _)| read_at.elapsed() < CACHED_FOR) {
            return Ok(history);
        }
        let asked_at = Instant::now();
        let history = parse(ledger.get(key(source)).await?.as_ref());
        self.cached.lock().insert(source.clone(), (asked_at, history.clone()));
        Ok(history)
    }
}
