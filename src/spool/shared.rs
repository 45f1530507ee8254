//! A spool that all replicas share.
//!
//! A replica *leases* a few due records at a time, by making them due later. If it dies, they fall
//! due again. Two replicas may then handle one record, which the ledger's claims make harmless.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::room::Room;
use super::{LaneStatus, Queue, Record, Spool, SpoolError, SpoolStatus, Ticket};

const LEASED_PER_LANE: usize = 256;
const LOOK_EVERY: Duration = Duration::from_millis(250);
const COUNT_EVERY: Duration = Duration::from_secs(1);

/// Counting reads every record, so a long backlog is counted less often.
const PAUSE_PER_COUNTING_TIME: u32 = 20;

#[async_trait]
pub trait SharedStorage: Send + Sync {
    /// A record whose ID is there already is not stored again.
    async fn insert(&self, lane: &Arc<str>, record: Record) -> anyhow::Result<()>;

    /// Gives records that are due, and makes them due again after `lease`.
    async fn lease(&self, lane: &str, most: usize, lease: Duration) -> anyhow::Result<Vec<Ticket>>;

    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<Record>>;

    async fn remove(&self, ticket: &Ticket) -> anyhow::Result<()>;

    /// Also counts a failure, and keeps its cause.
    async fn postpone(&self, ticket: &Ticket, delay: Duration, cause: String)
    -> anyhow::Result<()>;

    /// Makes these records due now.
    async fn release(&self, tickets: &[Ticket]) -> anyhow::Result<()>;

    /// Makes the records that have failed before due now.
    async fn hurry(&self) -> anyhow::Result<()>;

    async fn list(&self, lane: &str, from_number: u64) -> anyhow::Result<Vec<Ticket>>;

    async fn count(&self) -> anyhow::Result<Vec<LaneStatus>>;
}

pub struct SharedSpool {
    storage: ArcSwap<Arc<dyn SharedStorage>>,
    /// The records that this process has leased.
    queue: Queue,
    lease: Duration,
    tally: Mutex<Tally>,
    /// Two counts at once would each replace the other's share of the tally.
    counting: tokio::sync::Mutex<()>,
    wants_more: Notify,
}

#[derive(Default)]
struct Tally {
    room: Room,
    counted: Vec<LaneStatus>,
    /// For each lane, the bytes at the last count and what this process has added since.
    bytes: BTreeMap<Arc<str>, u64>,
}

impl SharedSpool {
    pub fn new(storage: Arc<dyn SharedStorage>, limit_bytes: u64, lease: Duration) -> Self {
        let tally = Tally { room: Room { limit_bytes, ..Room::default() }, ..Tally::default() };
        Self {
            storage: ArcSwap::from_pointee(storage),
            queue: Queue::default(),
            lease,
            tally: Mutex::new(tally),
            counting: tokio::sync::Mutex::default(),
            wants_more: Notify::new(),
        }
    }

    fn storage(&self) -> Arc<Arc<dyn SharedStorage>> {
        self.storage.load_full()
    }

    pub fn use_storage(&self, storage: Arc<dyn SharedStorage>) {
        self.storage.store(Arc::new(storage));
    }

    /// As of the last count, which costs nothing.
    pub fn last_status(&self) -> SpoolStatus {
        let tally = self.tally.lock();
        tally.room.status(tally.counted.clone())
    }

    /// Learns what the other replicas have stored. It never ends.
    pub async fn count_always(&self, is_reachable: impl Fn() -> bool) {
        loop {
            let (started, mut pause) = (Instant::now(), LOOK_EVERY);
            if is_reachable() && self.status().await.is_ok() {
                self.wants_more.notify_one();
                pause =
                    (started.elapsed() * PAUSE_PER_COUNTING_TIME).clamp(COUNT_EVERY, self.lease);
            }
            sleep(pause).await;
        }
    }

    /// Keeps the queue filled while its records could be published. It never ends.
    pub async fn lease_always(&self, can_publish: impl Fn() -> bool) {
        loop {
            let lanes: Vec<_> = self.tally.lock().bytes.keys().cloned().collect();
            for lane in &lanes {
                let room = LEASED_PER_LANE.saturating_sub(self.queue.len(lane));
                if room >= LEASED_PER_LANE / 4 && can_publish() {
                    // After a failure, the next round asks again.
                    let leased = self.storage().lease(lane, room, self.lease).await;
                    leased.into_iter().flatten().for_each(|ticket| self.queue.add(ticket));
                }
            }
            if !can_publish() {
                self.give_back().await;
            }
            let _ = timeout(LOOK_EVERY, self.wants_more.notified()).await;
        }
    }

    /// Spares the other replicas the wait for the lease of records that nobody is handling.
    pub async fn give_back(&self) {
        let waiting = |lane: Arc<str>| std::iter::from_fn(move || self.queue.take(&lane));
        let tickets: Vec<_> = self.queue.lanes().into_iter().flat_map(waiting).collect();
        tickets.iter().for_each(|ticket| self.queue.remove(ticket));
        if !tickets.is_empty() {
            let _ = self.storage().release(&tickets).await;
        }
    }

    fn let_go(&self, ticket: &Ticket) {
        self.queue.remove(ticket);
        if self.queue.len(&ticket.lane) == LEASED_PER_LANE / 2 {
            self.wants_more.notify_one();
        }
    }
}

#[async_trait]
impl Spool for SharedSpool {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn push(&self, lane: &Arc<str>, record: Record) -> Result<(), SpoolError> {
        {
            let Tally { room, bytes, .. } = &mut *self.tally.lock();
            let used_by = |name: &str| bytes.get(name).copied().unwrap_or(0);
            if record.bytes() > room.left_for(lane, bytes.values().sum(), used_by) {
                return Err(SpoolError::Full);
            }
            *bytes.entry(lane.clone()).or_default() += record.bytes();
        }
        let inserted = self.storage().insert(lane, record).await;
        inserted.map_err(|error| SpoolError::Storage(format!("{error:#}")))
    }

    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<Record>> {
        self.storage().read(ticket).await
    }

    async fn remove(&self, ticket: &Ticket) -> anyhow::Result<()> {
        let removed = self.storage().remove(ticket).await;
        self.let_go(ticket);
        removed
    }

    async fn postpone(&self, ticket: Ticket, delay: Duration, cause: String) {
        // If this fails, the record falls due when its lease ends.
        let _ = self.storage().postpone(&ticket, delay, cause).await;
        self.let_go(&ticket);
    }

    async fn hurry(&self) {
        // If this fails, the records fall due as they would have.
        let _ = self.storage().hurry().await;
        self.wants_more.notify_one();
    }

    async fn list(&self, lane: &str, from_number: u64) -> anyhow::Result<Vec<Ticket>> {
        self.storage().list(lane, from_number).await
    }

    async fn status(&self) -> anyhow::Result<SpoolStatus> {
        let _turn = self.counting.lock().await;
        let before = self.tally.lock().bytes.clone();
        let counted = self.storage().count().await?;
        let mut tally = self.tally.lock();
        // What was pushed during the count may not be in it.
        tally.bytes.retain(|lane, bytes| {
            *bytes = bytes.saturating_sub(before.get(lane).copied().unwrap_or(0));
            *bytes > 0
        });
        for lane in &counted {
            *tally.bytes.entry(lane.lane.as_str().into()).or_default() += lane.bytes;
        }
        tally.counted = counted.clone();
        Ok(tally.room.status(counted))
    }

    fn reserve_room_for(&self, lanes: Vec<Arc<str>>) {
        self.tally.lock().room.reserved_for = lanes;
    }
}
