//! A spool that all replicas share, on the ledger's server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hookbus::internals::{Key, LaneStatus, SharedStorage, SpoolRecord, Ticket};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Ledger, Process};

#[derive(Clone, Default)]
pub struct SharedSpool(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    rows: BTreeMap<Key, Row>,
    arrivals: u64,
}

struct Row {
    ticket: Ticket,
    record: SpoolRecord,
    due_at: Instant,
    last_failure: Option<String>,
}

impl SharedSpool {
    pub fn connect(&self, server: &Ledger, process: &Arc<Process>) -> Arc<dyn SharedStorage> {
        Arc::new(Client { spool: self.clone(), server: server.clone(), process: process.clone() })
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().rows.is_empty()
    }
}

struct Client {
    spool: SharedSpool,
    server: Ledger,
    process: Arc<Process>,
}

impl Client {
    async fn ask<T: Send>(
        &self,
        work: impl FnOnce(&mut Table) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let table = self.spool.0.clone();
        Ok(self.process.request(|| self.server.reach(), move || work(&mut table.lock())).await?)
    }

    async fn make_due(
        &self,
        is_meant: impl Fn(&Ticket) -> bool + Send + 'static,
    ) -> anyhow::Result<()> {
        self.ask(move |table| {
            let meant = table.rows.values_mut().filter(|row| is_meant(&row.ticket));
            meant.for_each(|row| row.due_at = Instant::now());
        })
        .await
    }
}

#[async_trait]
impl SharedStorage for Client {
    async fn insert(&self, lane: &Arc<str>, record: SpoolRecord) -> anyhow::Result<()> {
        let (lane, stored_at_ms) = (lane.clone(), self.process.clock.now_ms());
        self.ask(move |table| {
            table.arrivals += 1;
            let (id, bytes) = (record.id, (record.description.len() + record.body.len()) as u64);
            let ticket =
                Ticket { lane, id, number: table.arrivals, bytes, stored_at_ms, failures: 0 };
            table.rows.entry(id).or_insert(Row {
                ticket,
                record,
                due_at: Instant::now(),
                last_failure: None,
            });
        })
        .await
    }

    async fn lease(&self, lane: &str, most: usize, lease: Duration) -> anyhow::Result<Vec<Ticket>> {
        let lane = Arc::from(lane);
        self.ask(move |table| {
            let due = table
                .rows
                .values_mut()
                .filter(|it| it.ticket.lane == lane && it.due_at <= Instant::now());
            let take = |row: &mut Row| {
                row.due_at = Instant::now() + lease;
                row.ticket.clone()
            };
            due.take(most).map(take).collect()
        })
        .await
    }

    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<SpoolRecord>> {
        let id = ticket.id;
        self.ask(move |table| Some(table.rows.get(&id)?.record.clone())).await
    }

    async fn remove(&self, ticket: &Ticket) -> anyhow::Result<()> {
        let id = ticket.id;
        self.ask(move |table| drop(table.rows.remove(&id))).await
    }

    async fn postpone(
        &self,
        ticket: &Ticket,
        delay: Duration,
        cause: String,
    ) -> anyhow::Result<()> {
        let id = ticket.id;
        self.ask(move |table| {
            let Some(row) = table.rows.get_mut(&id) else { return };
            (row.due_at, row.last_failure) = (Instant::now() + delay, Some(cause));
            row.ticket.failures += 1;
        })
        .await
    }

    async fn release(&self, tickets: &[Ticket]) -> anyhow::Result<()> {
        let ids: Vec<_> = tickets.iter().map(|ticket| ticket.id).collect();
        self.make_due(move |ticket| ids.contains(&ticket.id)).await
    }

    async fn hurry(&self) -> anyhow::Result<()> {
        self.make_due(|ticket| ticket.failures > 0).await
    }

    async fn list(&self, lane: &str, from_number: u64) -> anyhow::Result<Vec<Ticket>> {
        let mut all: Vec<_> =
            self.ask(|table| table.rows.values().map(|it| it.ticket.clone()).collect()).await?;
        all.retain(|ticket| *ticket.lane == *lane && ticket.number >= from_number);
        all.sort_by_key(|ticket| ticket.number);
        Ok(all)
    }

    async fn count(&self) -> anyhow::Result<Vec<LaneStatus>> {
        self.ask(|table| {
            let mut lanes = BTreeMap::new();
            for Row { ticket, last_failure, .. } in table.rows.values() {
                let lane = lanes.entry(ticket.lane.clone()).or_insert(LaneStatus {
                    lane: ticket.lane.to_string(),
                    records: 0,
                    bytes: 0,
                    oldest_ms: u64::MAX,
                    last_number: 0,
                    last_failure: None,
                });
                (lane.records, lane.bytes) = (lane.records + 1, lane.bytes + ticket.bytes);
                lane.oldest_ms = lane.oldest_ms.min(ticket.stored_at_ms);
                lane.last_number = lane.last_number.max(ticket.number);
                lane.last_failure = lane.last_failure.take().or(last_failure.clone());
            }
            lanes.into_values().collect()
        })
        .await
    }
}
