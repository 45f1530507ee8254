//! Events that hookbus asks for, by polling or over a socket. They feed the same pipeline and
//! ledger as webhooks, so one that comes both ways is published once.

mod api;
mod back_off;
mod checkpoint;
mod github;
mod leases;
mod on_demand;
mod pages;
mod poller;
mod schedule;
mod slack;
mod stripe;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::capture::Capture;
use crate::dedupe::Dedupe;
use crate::ledger::Ledger;
use crate::outcome::{Outcome, Report};
use crate::pipeline::{Pipeline, Scanner};
use crate::sink::Bus;
use crate::source::{Endpoint, Fetched, Reconcile, Source, Sources};

pub use checkpoint::Checkpoint;
pub use on_demand::{Order, carry_out};
pub use poller::Tally;

const LOOK_FOR_CHANGES_EVERY: Duration = Duration::from_millis(500);

/// What pollers and sockets need from the rest of hookbus.
pub struct Services {
    pub pipeline: Arc<Pipeline>,
    pub sources: Arc<ArcSwap<Sources>>,
    pub dedupe: Arc<Dedupe>,
    pub ledger: Arc<Ledger>,
    pub bus: Arc<Bus>,
    pub scanner: Arc<Scanner>,
    pub capture: Arc<Capture>,
    /// A shutdown waits for these.
    pub tasks: TaskTracker,
    pub replica: u64,
    /// How long a leader may be silent before another replica takes over.
    pub lease: Duration,
}

#[derive(Clone, PartialEq)]
enum Job {
    Reconcile(Reconcile),
    Socket(Endpoint),
}

impl Job {
    fn of(source: &Source) -> Option<Self> {
        source.reconcile.clone().map(Self::Reconcile).or(source.socket.clone().map(Self::Socket))
    }

    async fn run(self, intake: Intake, stop: CancellationToken) {
        match self {
            Self::Reconcile(settings) => schedule::run(&intake, &settings, &stop).await,
            Self::Socket(endpoint) => slack::run(&intake, &endpoint, &stop).await,
        }
    }
}

/// Keeps each source's poller or socket running, through reloads, until `stop`. One that ends
/// or panics is started again. This function itself never returns.
pub async fn run(services: Arc<Services>, stop: CancellationToken) {
    let mut running: HashMap<Arc<str>, (Job, CancellationToken, JoinHandle<()>)> = HashMap::new();
    loop {
        let current = services.sources.load_full();
        let is_outdated = |name: &Arc<str>, (job, _, task): &mut (Job, _, JoinHandle<()>)| {
            task.is_finished()
                || current.named(name).and_then(|source| Job::of(source)).as_ref() != Some(job)
        };
        for (_, (_, stop, task)) in running.extract_if(is_outdated).collect::<Vec<_>>() {
            stop.cancel();
            // It gives up its lease as it ends, which must not be its successor's by then.
            let _ = task.await;
        }
        for source in current.iter() {
            let Some(job) = Job::of(source) else { continue };
            running.entry(source.name.clone()).or_insert_with(|| {
                let (intake, stop) = (Intake::new(&services, source), stop.child_token());
                let task = services.tasks.spawn(job.clone().run(intake, stop.clone()));
                (job, stop, task)
            });
        }
        if timeout(LOOK_FOR_CHANGES_EVERY, stop.cancelled()).await.is_ok() {
            return std::future::pending().await;
        }
    }
}

/// One source's way into the pipeline.
#[derive(Clone)]
struct Intake {
    services: Arc<Services>,
    first: Arc<Source>,
}

impl Intake {
    fn new(services: &Arc<Services>, source: &Arc<Source>) -> Self {
        Self { services: services.clone(), first: source.clone() }
    }

    /// With the schemas and routes of the latest reload.
    fn source(&self) -> Arc<Source> {
        let (sources, first) = (self.services.sources.load(), &self.first);
        sources.named_with_sender(&first.name, first.sender.profile().name).unwrap_or(first).clone()
    }

    async fn submit(&self, fetched: Fetched) -> Report {
        let (source, started) = (self.source(), Instant::now());
        let own = source.clone();
        let adopted =
            self.services.scanner.run(&source, fetched.body.len(), move || own.adopt(fetched));
        let delivery = match adopted.await {
            Ok(delivery) => Arc::new(delivery),
            Err(error) => {
                return Report { cause: Some(error.to_string()), ..Outcome::Unavailable.into() };
            }
        };
        let report = self.services.pipeline.submit(&delivery, started + source.deadline).await;
        let event = delivery.event();
        source.metrics.pulled(report.outcome, event.recovered, event.received_at.as_second());
        crate::telemetry::log::of_outcome!(
            report.outcome,
            source = &*source.name,
            id = event.id,
            r#type = event.event_type,
            outcome = report.outcome.name(),
            recovered = event.recovered,
            cause = report.cause,
            "delivery"
        );
        self.services.capture.keep_pulled(&source, &delivery, &report, started);
        report
    }
}
