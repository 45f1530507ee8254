//! Settles abandoned claims by asking the broker whether their messages landed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::rules::{self, Input};
use super::{Dedupe, Versioned};
use crate::crash_point;
use crate::event::{Key, Position};
use crate::sink::{BusId, Miss, Search};

/// A search may open a connection of its own.
const SEARCHES_AT_ONCE: usize = 4;
const LEDGER_CALLS_AT_ONCE: usize = 128;
const LOOK_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The bus, the log and the partition that a claim points into.
type Partition = (BusId, Arc<str>, u32);

/// The claims that nobody is working on.
#[derive(Default)]
pub struct Abandoned {
    claims: Mutex<BTreeMap<Key, Waiting>>,
    added: Notify,
}

#[derive(Clone)]
struct Waiting {
    claim: Versioned,
    place: Position,
    owner: u64,
    /// Until then its publish may simply be slow, so a miss means nothing.
    given_up_at: Instant,
    due_at: Instant,
    /// A search has missed its message, so the next miss means that it was never written.
    was_missed: bool,
}

impl Waiting {
    fn partition(&self) -> Partition {
        (self.claim.record.bus, self.place.log.clone(), self.place.partition)
    }
}

impl Abandoned {
    pub(super) fn add(&self, key: Key, claim: Versioned, given_up_at: Instant) {
        let mut claims = self.claims.lock();
        let is_known = claims.get(&key).is_some_and(|known| known.claim.record == claim.record);
        let Some(lease) = claim.record.lease().filter(|_| !is_known) else { return };
        let (place, owner) = (lease.place.clone(), lease.replica);
        claims.insert(
            key,
            Waiting { claim, place, owner, given_up_at, due_at: Instant::now(), was_missed: false },
        );
        self.added.notify_one();
    }

    /// The claims that are due, for one partition that is not being searched.
    fn next_due(&self, busy: &BTreeSet<Partition>) -> Option<(Partition, Vec<(Key, Waiting)>)> {
        let (claims, now) = (self.claims.lock(), Instant::now());
        let due = claims.iter().filter(|(_, waiting)| waiting.due_at <= now);
        // The one that has been due for longest goes first, so that no partition starves.
        let free = due.clone().filter(|(_, waiting)| !busy.contains(&waiting.partition()));
        let partition = free.min_by_key(|(_, waiting)| waiting.due_at)?.1.partition();
        let own = due.filter(|(_, waiting)| waiting.partition() == partition);
        Some((partition.clone(), own.map(|(key, waiting)| (*key, waiting.clone())).collect()))
    }

    /// Sets when to search again, or forgets the claim. A later claim for the key is left alone.
    fn update(&self, key: Key, old: &Waiting, again: Option<(Duration, bool)>) {
        let mut claims = self.claims.lock();
        let Some(waiting) = claims.get_mut(&key).filter(|it| it.claim.record == old.claim.record)
        else {
            return;
        };
        match again {
            Some((delay, was_missed)) => {
                (waiting.due_at, waiting.was_missed) = (Instant::now() + delay, was_missed);
            }
            None => drop(claims.remove(&key)),
        }
    }
}

/// Gives their results in order, without a round trip to the ledger for each.
async fn side_by_side<T>(
    calls: Vec<impl Future<Output = anyhow::Result<T>>>,
) -> anyhow::Result<Vec<T>> {
    futures_util::stream::iter(calls).buffered(LEDGER_CALLS_AT_ONCE).try_collect().await
}

impl Dedupe {
    /// The bus, while it and a checked ledger are both there.
    pub fn connected_bus(&self) -> Option<BusId> {
        self.bus.health().check().and(self.ledger.health().check()).ok()?;
        self.identities.current(&self.ledger).and(self.bus.id())
    }

    /// Looks for claims that no resend has met, while their place is still near the end of the log.
    pub async fn sweep(&self) {
        loop {
            let Some(bus) = self.connected_bus() else {
                sleep(LOOK_EVERY * 2).await;
                continue;
            };
            if let Err(error) = self.sweep_once(bus).await {
                tracing::warn!(cause = format!("{error:#}"), "cannot list the open claims");
            }
            sleep(self.settings.lease / 6).await;
        }
    }

    async fn sweep_once(&self, bus: BusId) -> anyhow::Result<()> {
        let mut checks = Vec::new();
        for (key, stored) in self.ledger.store().pending().await? {
            let Ok(Some(claim)) = self.versioned(Some(stored), bus) else { continue };
            let is_abandoned = claim.record.lease().is_some_and(|lease| {
                let is_in_hand = lease.replica == self.settings.replica && self.in_flight.has(key);
                !is_in_hand && rules::is_abandoned(lease, &self.context(bus))
            });
            checks.extend(is_abandoned.then_some(async move {
                // Under load most claims have simply ended since they were listed.
                if self.still_stands(key, &claim).await? {
                    self.abandoned.add(key, claim, self.predecessor_silent_at);
                }
                Ok(())
            }));
        }
        side_by_side(checks).await.map(drop)
    }

    async fn still_stands(&self, key: Key, claim: &Versioned) -> anyhow::Result<bool> {
        Ok(self.ledger.get(key).await?.is_some_and(|stored| stored.entry == claim.stored.entry))
    }

    /// One search serves all the claims that wait for a partition. A search for each would slow the
    /// broker down, which abandons more claims still.
    pub async fn settle(&self) {
        let (mut busy, mut searches) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            while searches.len() < SEARCHES_AT_ONCE
                && let Some(bus) = self.connected_bus()
                && let Some((partition, claims)) = self.abandoned.next_due(&busy)
            {
                busy.insert(partition.clone());
                searches.push(async move {
                    if let Err(error) = self.settle_partition(bus, &claims).await {
                        let cause = format!("{error:#}");
                        tracing::warn!(claims = claims.len(), cause, "cannot settle claims yet");
                        for (key, waiting) in &claims {
                            self.abandoned.update(*key, waiting, Some((RETRY_AFTER, false)));
                        }
                    }
                    partition
                });
            }
            let waiting = self.abandoned.claims.lock().len();
            self.metrics.claims_in_doubt.set(waiting as i64);
            tokio::select! {
                biased;
                Some(partition) = searches.next() => drop(busy.remove(&partition)),
                () = sleep(LOOK_EVERY), if waiting > 0 => {}
                () = self.abandoned.added.notified(), if waiting == 0 => {}
            }
        }
    }

    async fn settle_partition(&self, bus: BusId, due: &[(Key, Waiting)]) -> anyhow::Result<()> {
        let checks: Vec<_> =
            due.iter().map(|(key, it)| self.still_stands(*key, &it.claim)).collect();
        let mut claims = Vec::new();
        for ((key, waiting), stands) in due.iter().zip(side_by_side(checks).await?) {
            // One that someone else has settled would only make the search longer.
            if stands {
                claims.push((*key, waiting));
            } else {
                self.abandoned.update(*key, waiting, None);
            }
        }
        let Some((_, first)) = claims.iter().min_by_key(|(_, waiting)| waiting.place.offset) else {
            return Ok(());
        };
        let (sink, answered_for) = (self.bus.sink(), self.bus.health().up_for());
        let asked_at = Instant::now();
        // A bus that is no longer in use cannot be asked.
        let search = if sink.bus_id() == Some(first.claim.record.bus) {
            sink.search(&first.place, &claims.iter().map(|(key, _)| *key).collect()).await?
        } else {
            Search::default()
        };
        crash_point::pass("settling");

        let (mut found, mut absent, mut unknown) = (0, 0, 0);
        let mut writes = Vec::new();
        for (key, waiting) in claims {
            let claim = &waiting.claim.record;
            let input = match (search.found.get(&key), search.miss) {
                (Some(position), _) => {
                    found += 1;
                    Input::Found { claim, position }
                }
                (None, Miss::NotYet) => {
                    self.abandoned.update(key, waiting, Some((RETRY_AFTER, false)));
                    continue;
                }
                (None, Miss::ConclusiveAfter(time))
                    if !time.is_zero() && asked_at < waiting.given_up_at =>
                {
                    self.abandoned.update(key, waiting, Some((RETRY_AFTER, false)));
                    continue;
                }
                (None, Miss::ConclusiveAfter(time))
                    if !waiting.was_missed || answered_for < time =>
                {
                    self.abandoned.update(key, waiting, Some((time, true)));
                    continue;
                }
                // Another replica may only be frozen, and send its message when it wakes.
                (None, Miss::ConclusiveAfter(_)) if waiting.owner == self.settings.replica => {
                    absent += 1;
                    Input::Failed { claim, may_have_landed: false }
                }
                (None, _) => {
                    unknown += 1;
                    Input::Failed { claim, may_have_landed: true }
                }
            };
            writes.push(async move {
                self.apply(key, Some(waiting.claim.clone()), input, bus).await?;
                self.abandoned.update(key, waiting, None);
                Ok(())
            });
        }
        side_by_side(writes).await?;
        if found + absent + unknown > 0 {
            tracing::info!(found, absent, unknown, "settled abandoned claims");
        }
        Ok(())
    }
}
