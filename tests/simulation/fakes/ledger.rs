//! A ledger that expires its entries by its own clock, as Redis and NATS do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use hookbus::internals::{Entries, Entry, Finding, Key, Store, Stored, Swap, Usage};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Process, Reach};

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Data>>);

#[derive(Default)]
struct Data {
    entries: BTreeMap<Key, (Entry, Instant)>,
    /// Each wipe or failover ends every connection.
    losses: u64,
    failovers: u64,
    reach: Reach,
    is_full: bool,
}

impl Data {
    fn get(&self, key: Key) -> Option<Stored> {
        let (entry, expiry) = self.entries.get(&key)?;
        (*expiry > Instant::now()).then(|| Stored::new(entry.clone()))
    }

    fn all(&self) -> impl Iterator<Item = (Key, Stored)> {
        self.entries.keys().filter_map(|key| Some((*key, self.get(*key)?)))
    }

    fn claims(&self) -> Vec<(Key, Stored)> {
        let claims = self.entries.iter().filter(|(_, (entry, _))| entry.is_claim());
        claims.filter_map(|(key, _)| Some((*key, self.get(*key)?))).collect()
    }
}

impl Ledger {
    pub fn connect(&self, process: &Arc<Process>) -> Arc<dyn Store> {
        Arc::new(Client {
            ledger: self.clone(),
            process: process.clone(),
            losses_seen: AtomicU64::new(0),
            incarnation: AtomicU64::new(0),
        })
    }

    pub fn set_reach(&self, reach: Reach) {
        self.0.lock().reach = reach;
    }

    /// A full ledger still takes a write now and then, as entries expire.
    pub fn set_full(&self, is_full: bool) {
        self.0.lock().is_full = is_full;
    }

    pub fn wipe(&self) {
        let mut data = self.0.lock();
        data.entries.clear();
        data.losses += 1;
    }

    /// Fails over to a replica that is this far behind.
    pub async fn lose_writes_of(&self, time: Duration) {
        let (entries, losses) = {
            let data = self.0.lock();
            (data.entries.clone(), data.losses)
        };
        tokio::time::sleep(time).await;
        let mut data = self.0.lock();
        if data.losses == losses {
            (data.entries, data.losses, data.failovers) = (entries, losses + 1, data.failovers + 1);
        }
    }

    pub fn reach(&self) -> Reach {
        self.0.lock().reach
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().all().next().is_none()
    }

    pub fn has_claims(&self) -> bool {
        !self.0.lock().claims().is_empty()
    }
}

struct Client {
    ledger: Ledger,
    process: Arc<Process>,
    losses_seen: AtomicU64,
    incarnation: AtomicU64,
}

impl Client {
    async fn ask<T: Send>(
        &self,
        work: impl FnOnce(&mut Data) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let data = self.ledger.0.clone();
        Ok(self
            .process
            .request(|| self.ledger.0.lock().reach, move || work(&mut data.lock()))
            .await?)
    }
}

#[async_trait]
impl Store for Client {
    async fn prepare(&self) -> anyhow::Result<Vec<Finding>> {
        let (losses, failovers) = self.ask(|data| (data.losses, data.failovers)).await?;
        self.losses_seen.store(losses, Relaxed);
        self.incarnation.store(failovers, Relaxed);
        Ok(Vec::new())
    }

    fn incarnation(&self) -> u64 {
        self.incarnation.load(Relaxed)
    }

    async fn usage(&self) -> anyhow::Result<Usage> {
        let sizes = self.ask(|data| {
            data.all().map(|(_, it)| it.entry.bytes().len() as u64).collect::<Vec<_>>()
        });
        let sizes = sizes.await?;
        Ok(Usage { entries: sizes.len() as u64, bytes: sizes.iter().sum(), limit_bytes: None })
    }

    async fn get(&self, key: Key) -> anyhow::Result<Option<Stored>> {
        self.ask(move |data| data.get(key)).await
    }

    async fn swap(
        &self,
        key: Key,
        expected: Option<&Stored>,
        entry: Entry,
    ) -> anyhow::Result<Swap> {
        let lives_ms = entry.expires_at_ms().saturating_sub(self.process.clock.now_ms());
        let (expected, losses_seen) = (expected.cloned(), self.losses_seen.load(Relaxed));
        let finds_room = self.process.by_chance(0.3);
        let swap = move |data: &mut Data| {
            ensure!(data.losses == losses_seen, "the ledger has lost its data");
            let current = data.get(key);
            if current != expected {
                return Ok(Swap::Conflict(current));
            }
            ensure!(!data.is_full || finds_room, "the ledger is full");
            data.entries
                .insert(key, (entry.clone(), Instant::now() + Duration::from_millis(lives_ms)));
            Ok(Swap::Written(Stored::new(entry)))
        };
        self.ask(swap).await?
    }

    async fn pending(&self) -> anyhow::Result<Vec<(Key, Stored)>> {
        self.ask(|data| data.claims()).await
    }

    fn entries(&self) -> Entries<'_> {
        let all = self.ask(|data| stream::iter(data.all().map(Ok).collect::<Vec<_>>()));
        stream::once(all).try_flatten().boxed()
    }
}
