//! Keeps a store connected, and knows whether it is there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Entry, Kind, Store, Stored, Swap};
use crate::clock::Clock;
use crate::event::Key;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::{Finding, Health, Outage};

const PROBE_EVERY: Duration = Duration::from_millis(200);
const MAINTAIN_EVERY: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_secs(10);
const PROBE_LIVES_MS: u64 = 5000;

pub struct Ledger {
    store: ArcSwap<Arc<dyn Store>>,
    health: Health,
    pub(super) clock: Clock,
    connection: AtomicU64,
    reconnected: Notify,
    failed: Notify,
    /// The first byte of the key that failed last. It picks the shard that the probe writes to.
    troubled_shard: AtomicU8,
}

impl Ledger {
    pub fn new(store: Arc<dyn Store>, clock: Clock, metrics: &Metrics) -> Self {
        Self {
            store: ArcSwap::from_pointee(store),
            health: Health::new("ledger", metrics.ledger_up.clone()),
            clock,
            connection: AtomicU64::new(0),
            reconnected: Notify::new(),
            failed: Notify::new(),
            troubled_shard: AtomicU8::new(0),
        }
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    /// For calls whose failure is no outage, because deliveries may well be getting through.
    pub fn store(&self) -> Arc<Arc<dyn Store>> {
        self.store.load_full()
    }

    /// A number that changes before and after each new connection. Two calls between which it has
    /// not changed have reached the same data.
    pub fn connection(&self) -> u64 {
        self.connection.load(Ordering::SeqCst)
    }

    /// Wakes the one task that waits here after each new connection.
    pub async fn reconnected(&self) {
        self.reconnected.notified().await;
    }

    /// Fails at once during an outage, which only [`Self::probe`] ends.
    async fn call<T>(
        &self,
        key: Key,
        call: impl Future<Output = anyhow::Result<T>>,
    ) -> Result<T, Outage> {
        self.health.check()?;
        call.await.map_err(|error| {
            self.troubled_shard.store(key.0[0], Ordering::Relaxed);
            self.failed.notify_one();
            self.health.set_down(&format!("{error:#}"))
        })
    }

    pub async fn swap(
        &self,
        key: Key,
        expected: Option<&Stored>,
        entry: Entry,
    ) -> Result<Swap, Outage> {
        self.call(key, self.store().swap(key, expected, entry)).await
    }

    pub async fn get(&self, key: Key) -> Result<Option<Stored>, Outage> {
        self.call(key, self.store().get(key)).await
    }

    /// Gives the entry that was there already, if there was one.
    pub async fn insert_if_absent(&self, key: Key, entry: Entry) -> Result<Option<Entry>, Outage> {
        Ok(match self.swap(key, None, entry).await? {
            Swap::Conflict(Some(earlier)) => Some(earlier.entry),
            _ => None,
        })
    }

    /// Writes `entry`, unless the key holds one that `may_replace` refuses.
    pub async fn insert_or_replace(
        &self,
        key: Key,
        entry: &Entry,
        may_replace: impl Fn(&Entry) -> bool,
    ) -> Result<(), Outage> {
        let mut expected = None;
        while let Swap::Conflict(current) = self.swap(key, expected.as_ref(), entry.clone()).await?
            && current.as_ref().is_none_or(|stored| may_replace(&stored.entry))
        {
            expected = current;
        }
        Ok(())
    }

    /// It writes, because a store that is full or read-only still answers reads.
    async fn try_store(&self, store: &dyn Store) -> anyhow::Result<Vec<Finding>> {
        let (findings, now_ms) = (store.prepare().await?, self.clock.now_ms());
        let mut key = Key::of(&[b"probe", &now_ms.to_be_bytes()]);
        key.0[0] = self.troubled_shard.load(Ordering::Relaxed);
        store.swap(key, None, Entry::new(Kind::Open, 0, now_ms + PROBE_LIVES_MS, |_| {})).await?;
        Ok(findings)
    }

    pub async fn probe(&self) -> Result<Vec<Finding>, Outage> {
        self.connection.fetch_add(1, Ordering::SeqCst);
        let tried = self.try_store(&**self.store()).await;
        self.connection.fetch_add(1, Ordering::SeqCst);
        let findings = tried.map_err(|error| self.health.set_down(&format!("{error:#}")))?;
        self.health.set_up();
        self.reconnected.notify_one();
        Ok(findings)
    }

    /// Prepares a store with other settings. Fails if it does not work while ours does.
    pub async fn try_replacement(&self, store: &dyn Store) -> anyhow::Result<()> {
        let tried = self.try_store(store).await.map(drop);
        if self.health.check().is_ok() { tried } else { Ok(()) }
    }

    pub fn use_store(&self, store: Arc<dyn Store>) {
        self.connection.fetch_add(1, Ordering::SeqCst);
        self.store.store(Arc::new(store));
        self.connection.fetch_add(1, Ordering::SeqCst);
        self.reconnected.notify_one();
    }

    pub async fn close(&self) {
        let _ = self.call(Key([0; 16]), self.store().close()).await;
    }

    /// Keeps the metrics of its size up to date. It never ends.
    pub async fn measure_always(&self, metrics: &Metrics) {
        loop {
            let usage = match self.health.check() {
                Ok(()) => self.store().usage().await.ok(),
                Err(_) => None,
            };
            if let Some(usage) = usage {
                metrics.ledger_entries.set(usage.entries as i64);
                metrics.ledger_bytes.set(usage.bytes as i64);
                metrics.ledger_limit_bytes.set(usage.limit_bytes.unwrap_or(0) as i64);
            }
            sleep(if usage.is_some() { MEASURE_EVERY } else { MAINTAIN_EVERY }).await;
        }
    }

    /// Maintains the store while it is there, and probes it while it is not. It never ends.
    pub async fn supervise(&self) {
        let mut reported = Vec::new();
        loop {
            if self.health.check().is_ok() {
                if timeout(MAINTAIN_EVERY, self.failed.notified()).await.is_err() {
                    let _ = self.call(Key([0; 16]), self.store().maintain()).await;
                }
                continue;
            }
            if let Ok(findings) = self.probe().await {
                findings.iter().filter(|it| !reported.contains(*it)).for_each(Finding::log);
                reported = findings;
            }
            sleep(PROBE_EVERY).await;
        }
    }
}
