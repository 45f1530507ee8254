//! Feeds the spool back into the pipeline, or empties it at an operator's word.

pub mod discard;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::clock::Clock;
use crate::crash_point;
use crate::event::Event;
use crate::pipeline::{Pipeline, Scanner, Stall, spooled};
use crate::sink::{Bus, PublishError};
use crate::source::{Delivery, Origin, Sources};
use crate::spool::{Spool, Ticket};

const AT_ONCE_PER_LANE: usize = 128;
/// Each lane has this much memory for small records, and all share more for the big ones. So a
/// body store that hangs holds up only those that need it.
const SMALL_BYTES_PER_LANE: usize = 4 << 20;
const BIG_BYTES: u32 = 48 << 20;
const SMALL_RECORD_BYTES: u64 = 512 << 10;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_COSTLY_DELAY: Duration = Duration::from_secs(3600);

/// Keeps a backlog that cannot be published from taking a whole core.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub struct Drain {
    pub spool: Arc<dyn Spool>,
    pub pipeline: Arc<Pipeline>,
    pub bus: Arc<Bus>,
    pub sources: Arc<ArcSwap<Sources>>,
    pub scanner: Arc<Scanner>,
    pub clock: Clock,
    pub drained: Counter,
    /// For each lane, so that a cause is logged once and not for each record.
    pub last_causes: Mutex<BTreeMap<Arc<str>, String>>,
}

struct Lane {
    under_way: usize,
    small_bytes: Arc<Semaphore>,
}

impl Drain {
    /// It never ends.
    pub async fn run(self) {
        let (drain, big_bytes) = (Arc::new(self), Arc::new(Semaphore::new(BIG_BYTES as usize)));
        let (mut lanes, mut tasks) = (BTreeMap::<Arc<str>, Lane>::new(), JoinSet::new());
        let queue = drain.spool.queue();
        loop {
            let waiting = queue.lanes();
            for name in waiting.iter().filter(|_| drain.pipeline.can_publish()) {
                let lane = lanes.entry(name.clone()).or_insert_with(|| Lane {
                    under_way: 0,
                    small_bytes: Arc::new(Semaphore::new(SMALL_BYTES_PER_LANE)),
                });
                while lane.under_way < AT_ONCE_PER_LANE
                    && let Some(ticket) = queue.take(name)
                {
                    let is_small = ticket.bytes <= SMALL_RECORD_BYTES;
                    let memory = if is_small { &lane.small_bytes } else { &big_bytes };
                    tasks.spawn(drain.clone().handle(ticket, memory.clone()));
                    lane.under_way += 1;
                }
            }
            tokio::select! {
                biased;
                Some(name) = tasks.join_next() => {
                    let name = name.unwrap_or_else(|error| panic!("a drain task failed: {error}"));
                    lanes.entry(name).and_modify(|lane| lane.under_way -= 1);
                }
                () = queue.changed() => {}
                () = sleep(LOOK_EVERY), if !waiting.is_empty() => {}
            }
        }
    }

    /// Gives the name of the ticket's lane.
    async fn handle(self: Arc<Self>, ticket: Ticket, memory: Arc<Semaphore>) -> Arc<str> {
        let lane = ticket.lane.clone();
        // One record that makes a library panic must not stop all the others.
        let published = AssertUnwindSafe(self.publish(&ticket, &memory)).catch_unwind().await;
        match published.unwrap_or_else(|_| Err(anyhow!("handling it panicked"))) {
            Ok(()) => {
                crash_point::pass("drained");
                // If this fails, the record comes again, and the ledger knows it for a duplicate.
                let _ = self.spool.remove(&ticket).await;
                if self.spool.queue().len(&lane) == 0 {
                    self.last_causes.lock().remove(&lane);
                }
            }
            Err(error) => {
                self.postpone(ticket, &error).await;
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        lane
    }

    async fn postpone(&self, ticket: Ticket, error: &anyhow::Error) {
        let cause = error.to_string();
        let logged = self.last_causes.lock().insert(ticket.lane.clone(), cause.clone());
        let is_news = logged.as_ref() != Some(&cause);
        let stall = error.downcast_ref::<Stall>();
        if (is_news || ticket.failures % 60 == 59) && !stall.is_some_and(Stall::mends_itself) {
            tracing::error!(source = &*ticket.lane, cause, "a delivery has to stay in the spool");
        }
        let delay = match stall {
            // Each try gives the other queues another copy. Waiting its age doubles the pauses.
            Some(Stall::Publish(PublishError::PartlyRefused(_))) => {
                let age =
                    Duration::from_millis(self.clock.now_ms().saturating_sub(ticket.stored_at_ms));
                age.clamp(Duration::from_secs(1), LONGEST_COSTLY_DELAY)
            }
            _ => Duration::from_millis(250 << ticket.failures.min(8)).min(LONGEST_DELAY),
        };
        self.spool.postpone(ticket, delay, cause).await;
    }

    async fn publish(&self, ticket: &Ticket, memory: &Semaphore) -> anyhow::Result<()> {
        let memory = memory.acquire_many(ticket.bytes.min(BIG_BYTES.into()) as u32);
        let _memory = timeout(LONGEST_DELAY, memory).await.map_err(|_| Stall::Late)??;
        let Some(record) = self.spool.read(ticket).await? else { return Ok(()) };
        let (event, origin) = spooled::event_of(record)?;
        for delivery in self.review(event, origin).await? {
            let report = self.pipeline.deliver(&delivery, Instant::now()).await?;
            self.drained.inc();
            let event = delivery.event();
            tracing::info!(
                source = &*ticket.lane,
                id = event.id,
                r#type = event.event_type,
                outcome = report.outcome.name(),
                cause = report.cause,
                "left the spool"
            );
        }
        Ok(())
    }

    async fn review(&self, event: Event, origin: Origin) -> anyhow::Result<Vec<Delivery>> {
        let sources = self.sources.load_full();
        let Some(source) = sources.named_with_sender(&event.source_name, &event.sender).cloned()
        else {
            let orphan = Delivery::without_source(event, origin);
            self.bus.add_destination(orphan.message(None).destination).await;
            return Ok(vec![orphan]);
        };
        let own = source.clone();
        Ok(self
            .scanner
            .run(&source, event.body.len(), move || own.review_whole(event, origin))
            .await?)
    }
}
