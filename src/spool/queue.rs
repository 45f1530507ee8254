//! Which of a spool's records are due, and which are being handled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::event::Key;

/// Stands for one waiting record.
#[derive(Debug, Clone)]
pub struct Ticket {
    pub lane: Arc<str>,
    pub id: Key,
    /// Later records have higher numbers.
    pub number: u64,
    pub bytes: u64,
    pub stored_at_ms: u64,
    pub failures: u32,
}

#[derive(Default)]
pub struct Queue {
    lanes: Mutex<BTreeMap<Arc<str>, Lane>>,
    changed: Notify,
}

#[derive(Default)]
struct Lane {
    /// By number, each with the moment at which it is due. One that is being handled has none.
    tickets: BTreeMap<u64, (Ticket, Option<Instant>)>,
    due: BTreeSet<(Instant, u64)>,
    last_failure: Option<String>,
}

impl Lane {
    fn schedule(&mut self, ticket: Ticket, at: Instant) {
        self.due.insert((at, ticket.number));
        self.tickets.insert(ticket.number, (ticket, Some(at)));
    }
}

impl Queue {
    /// Does nothing if the queue has that record already.
    pub fn add(&self, ticket: Ticket) {
        let mut lanes = self.lanes.lock();
        let lane = lanes.entry(ticket.lane.clone()).or_default();
        if !lane.tickets.contains_key(&ticket.number) {
            lane.schedule(ticket, Instant::now());
        }
        self.changed.notify_one();
    }

    pub fn remove(&self, ticket: &Ticket) {
        let mut lanes = self.lanes.lock();
        let Some(lane) = lanes.get_mut(&ticket.lane) else { return };
        if let Some((_, Some(at))) = lane.tickets.remove(&ticket.number) {
            lane.due.remove(&(at, ticket.number));
        }
        if lane.tickets.is_empty() {
            lanes.remove(&ticket.lane);
        }
    }

    /// The lane's next record that is due. The caller removes it from the spool, or postpones it.
    pub fn take(&self, lane: &str) -> Option<Ticket> {
        let mut lanes = self.lanes.lock();
        let lane = lanes.get_mut(lane)?;
        lane.due.first().filter(|(at, _)| *at <= Instant::now())?;
        let (ticket, due) = lane.tickets.get_mut(&lane.due.pop_first()?.1)?;
        *due = None;
        Some(ticket.clone())
    }

    pub fn postpone(&self, ticket: Ticket, delay: Duration, cause: String) {
        let mut lanes = self.lanes.lock();
        // It may have been discarded meanwhile.
        let lane = lanes.get_mut(&ticket.lane).filter(|it| it.tickets.contains_key(&ticket.number));
        let Some(lane) = lane else { return };
        lane.last_failure = Some(cause);
        lane.schedule(Ticket { failures: ticket.failures + 1, ..ticket }, Instant::now() + delay);
    }

    /// Makes every postponed record due now.
    pub fn hurry(&self) {
        let now = Instant::now();
        for lane in self.lanes.lock().values_mut() {
            for (_, number) in lane.due.split_off(&(now, 0)) {
                lane.schedule(lane.tickets[&number].0.clone(), now);
            }
        }
        self.changed.notify_one();
    }

    /// Wakes the one task that waits here when a record has become due.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Whether any record is due or being handled, as opposed to postponed for long.
    pub fn has_work(&self) -> bool {
        let soon = (Instant::now() + Duration::from_secs(2), 0);
        self.lanes.lock().values().any(|lane| lane.tickets.len() > lane.due.range(soon..).count())
    }

    pub fn lanes(&self) -> Vec<Arc<str>> {
        self.lanes.lock().keys().cloned().collect()
    }

    pub fn len(&self, lane: &str) -> usize {
        self.lanes.lock().get(lane).map_or(0, |lane| lane.tickets.len())
    }

    pub fn list(&self, lane: &str, from_number: u64) -> Vec<Ticket> {
        let lanes = self.lanes.lock();
        let tickets = lanes.get(lane).into_iter().flat_map(|it| it.tickets.range(from_number..));
        tickets.map(|(_, (ticket, _))| ticket.clone()).take(super::LISTED_AT_ONCE).collect()
    }

    pub fn last_number(&self, lane: &str) -> Option<u64> {
        self.lanes.lock().get(lane)?.tickets.keys().next_back().copied()
    }

    pub fn last_failure(&self, lane: &str) -> Option<String> {
        self.lanes.lock().get(lane)?.last_failure.clone()
    }
}
