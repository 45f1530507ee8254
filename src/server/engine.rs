//! Everything behind the front: the pipeline and its background work.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::TaskTracker;

use crate::config::Settings;
use crate::disk::DataDir;
use crate::ledger::{Ledger, LedgerKind};
use crate::pipeline::{Pipeline, Records, Scanner};
use crate::recovery;
use crate::sink::Bus;
use crate::source::Sources;
use crate::spool::Spool;
use crate::telemetry::metrics::Metrics;

const SAVE_SCOPES_EVERY: Duration = Duration::from_secs(1);

pub struct Engine {
    pub pipeline: Arc<Pipeline>,
    pub sources: Arc<ArcSwap<Sources>>,
    background: JoinSet<()>,
    _data_dir: DataDir,
}

impl Engine {
    /// Needs neither the broker nor a shared ledger to be there.
    pub async fn start(settings: &Settings, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let mut engine = Self::open(settings, metrics).await?;
        let (pipeline, own) = (&engine.pipeline, engine.pipeline.clone());
        engine.background.spawn(async move {
            tokio::join!(
                own.bus.supervise(),
                own.records.ledger.supervise(),
                recovery::claims::sweep(&own)
            );
        });
        engine.background.spawn(recovery::claims::settle_abandoned(pipeline.clone()));
        engine.background.spawn(recovery::drain::run(pipeline.clone(), engine.sources.clone()));
        let (own, sources) = (pipeline.clone(), engine.sources.clone());
        engine.background.spawn(async move {
            loop {
                sleep(SAVE_SCOPES_EVERY).await;
                own.scopes.save(&own.records.ledger, &sources.load_full()).await;
            }
        });
        Ok(engine)
    }

    /// For a command that works while no server runs. It has reached the ledger, and unless this is
    /// a dry run it has tried the broker.
    pub async fn for_command(settings: &Settings, dry_run: bool) -> anyhow::Result<Self> {
        let metrics = Arc::default();
        let engine = if dry_run {
            Self::open(settings, metrics).await?
        } else {
            let engine = Self::start(settings, metrics).await?;
            engine.pipeline.bus.prepare().await;
            engine
        };
        engine.pipeline.records.ledger.probe().await?;
        Ok(engine)
    }

    /// Without the background work, so nothing is created or published.
    pub async fn open(settings: &Settings, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let data_dir = DataDir::open(&settings.data_dir)?;
        let spool = Arc::new(
            Spool::open(&data_dir.path, &settings.config.spool).context("cannot open the spool")?,
        );
        let ledger = Ledger::new(
            settings.ledger.open(data_dir.replica),
            data_dir.replica,
            settings.ledger.lease,
            &metrics,
        );
        if settings.ledger.kind == LedgerKind::Embedded {
            // A failure is logged, and is tried again like any outage: a full disk may clear.
            let _ = ledger.probe().await;
        }
        let bus = Arc::new(Bus::new(
            settings.sink.open(),
            settings.sources.destinations(),
            metrics.clone(),
        ));
        let pipeline = Arc::new(Pipeline {
            records: Records::new(ledger, settings.ledger.bypass_after, bus.clone(), spool.clone()),
            bodies: ArcSwapOption::from_pointee(
                settings.bodies.as_ref().map(|bodies| bodies.open()).transpose()?,
            ),
            unfinished: TaskTracker::new(),
            scanner: Scanner::default(),
            scopes: Default::default(),
            capture: Arc::default(),
            bus,
            spool,
            metrics,
        });
        let sources = Arc::new(ArcSwap::from_pointee(settings.sources.clone()));
        Ok(Self { pipeline, sources, background: JoinSet::new(), _data_dir: data_dir })
    }

    /// Finishes what is in flight and drains the spool, as far as `patience` and the broker allow.
    pub async fn stop(mut self, patience: Duration) {
        let (pipeline, deadline) = (&self.pipeline, Instant::now() + patience);
        pipeline.unfinished.close();
        let _ = timeout_at(deadline, pipeline.unfinished.wait()).await;
        pipeline.spool.hurry();
        let can_drain = || pipeline.bus.health.check().is_ok() && pipeline.records.is_passable();
        while (pipeline.spool.has_work() && can_drain() || !pipeline.records.in_flight.is_empty())
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(20)).await;
        }
        self.background.shutdown().await;
        pipeline.scopes.save(&pipeline.records.ledger, &self.sources.load_full()).await;
        pipeline.records.ledger.close().await;
        let left: usize = pipeline.spool.status().iter().map(|lane| lane.records).sum();
        if left > 0 {
            tracing::warn!(
                records = left,
                "the spool is not empty; keep this volume until the next start or `hookbus spool drain`"
            );
        }
    }
}
