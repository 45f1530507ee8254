//! Everything behind the front: the pipeline and its background work.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::background::Background;
use crate::blob::BodyStore;
use crate::capture::Capture;
use crate::clock::Clock;
use crate::dedupe::{Dedupe, DedupeSettings, LocalState};
use crate::drain::Drain;
use crate::ledger::{Ledger, Store};
use crate::pipeline::{Bodies, Pipeline, Scanner, Shutdown};
use crate::pull;
use crate::quarantine::Releaser;
use crate::sink::{Bus, Sink};
use crate::source::Sources;
use crate::spool::Spool;
use crate::telemetry::metrics::Metrics;

/// The end of a shutdown's time is kept for the spool's sync and the last answers.
const SPOOLING_TIME: Duration = Duration::from_secs(3);
const ANSWERING_TIME: Duration = Duration::from_millis(100);

/// The storage and the clock that an engine works with. The simulation passes its own.
pub struct Parts {
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn Store>,
    pub spool: Arc<dyn Spool>,
    pub bodies: Option<Arc<dyn BodyStore>>,
    pub local: LocalState,
    pub clock: Clock,
    pub dedupe: DedupeSettings,
    pub sources: Sources,
    pub metrics: Arc<Metrics>,
}

/// What a reload brings. A sink or a store is given only if its settings have changed.
pub struct Change {
    pub sink: Option<Arc<dyn Sink>>,
    pub store: Option<Arc<dyn Store>>,
    pub bodies: Option<Arc<dyn BodyStore>>,
    pub sources: Sources,
}

/// Only the wiring in this module sees all of it. Every other module is given what it needs.
pub struct Engine {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) sources: Arc<ArcSwap<Sources>>,
    pub(super) bus: Arc<Bus>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) dedupe: Arc<Dedupe>,
    pub(super) spool: Arc<dyn Spool>,
    pub(super) scanner: Arc<Scanner>,
    pub(super) capture: Arc<Capture>,
    pub(super) shutdown: Arc<Shutdown>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) settings: DedupeSettings,
    pub(super) background: Arc<Background>,
    bodies: Arc<Bodies>,
    clock: Clock,
}

impl Engine {
    /// Nothing is connected, created or published until [`Self::start`].
    pub async fn new(parts: Parts) -> Self {
        let Parts { spool, clock, metrics, dedupe: settings, .. } = parts;
        let ledger = Arc::new(Ledger::new(parts.store, clock.clone(), &metrics));
        let bus = Arc::new(Bus::new(parts.sink, parts.sources.destinations(), metrics.clone()));
        let dedupe = Dedupe::new(
            settings,
            ledger.clone(),
            bus.clone(),
            parts.local,
            clock.clone(),
            metrics.clone(),
        );
        let dedupe = Arc::new(dedupe.await);
        let (bodies, shutdown) =
            (Arc::new(Bodies::from_pointee(parts.bodies)), Arc::<Shutdown>::default());
        spool.reserve_room_for(parts.sources.names());
        let pipeline = Pipeline::new(
            bus.clone(),
            dedupe.clone(),
            spool.clone(),
            bodies.clone(),
            metrics.clone(),
            shutdown.clone(),
        );
        Self {
            pipeline: Arc::new(pipeline),
            sources: Arc::new(ArcSwap::from_pointee(parts.sources)),
            scanner: Arc::default(),
            capture: Arc::default(),
            background: Arc::default(),
            bus,
            ledger,
            dedupe,
            spool,
            shutdown,
            metrics,
            settings,
            bodies,
            clock,
        }
    }

    /// Needs neither the broker nor the ledger to be there.
    pub fn start(&self) {
        let tasks = &self.background;
        tasks.spawn_with("the broker's connection", &self.bus, async |bus| bus.supervise().await);
        tasks.spawn_with("the ledger's connection", &self.ledger, async |it| it.supervise().await);
        tasks.spawn_with("the spool's writer", &self.spool, async |spool| spool.broken().await);
        tasks.spawn_with("the sweep for claims", &self.dedupe, async |it| it.sweep().await);
        tasks.spawn_with("the settling of claims", &self.dedupe, async |it| it.settle().await);
        tasks.spawn_with("the moving of notes", &self.dedupe, async |it| it.move_notes().await);
        let (dedupe, sources) = (self.dedupe.clone(), self.sources.clone());
        tasks.spawn("the ledger's upkeep", async move { dedupe.keep_up(&sources).await });
        let drain = Drain {
            spool: self.spool.clone(),
            pipeline: self.pipeline.clone(),
            bus: self.bus.clone(),
            sources: self.sources.clone(),
            scanner: self.scanner.clone(),
            clock: self.clock.clone(),
            drained: self.metrics.spool_drained.clone(),
        };
        tasks.spawn("the spool's drain", drain.run());
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    pub fn sources(&self) -> Arc<Sources> {
        self.sources.load_full()
    }

    pub fn spool(&self) -> &dyn Spool {
        &*self.spool
    }

    /// Ends when a background task has ended, after which the engine has to be stopped.
    pub async fn failed(&self) {
        self.background.failed().cancelled().await;
    }

    pub fn releaser(&self) -> Releaser {
        Releaser {
            pipeline: self.pipeline.clone(),
            dedupe: self.dedupe.clone(),
            bus: self.bus.clone(),
            bodies: self.bodies.clone(),
            sources: self.sources.clone(),
            scanner: self.scanner.clone(),
        }
    }

    pub fn pull_services(&self) -> Arc<pull::Services> {
        Arc::new(pull::Services {
            pipeline: self.pipeline.clone(),
            sources: self.sources.clone(),
            dedupe: self.dedupe.clone(),
            ledger: self.ledger.clone(),
            bus: self.bus.clone(),
            scanner: self.scanner.clone(),
            capture: self.capture.clone(),
            tasks: self.shutdown.tasks().clone(),
            replica: self.settings.replica,
            lease: self.settings.lease,
        })
    }

    /// Takes effect whole or not at all.
    pub async fn reload(&self, change: Change) -> anyhow::Result<()> {
        let Change { sink, store, bodies, sources } = change;
        if let Some(sink) = &sink {
            self.bus.try_sink(&**sink).await.context("the new sink settings do not work")?;
        }
        if let Some(store) = &store {
            let tried = self.ledger.try_replacement(&**store).await;
            tried.context("the new ledger settings do not work")?;
        }
        sink.into_iter().for_each(|sink| self.bus.use_sink(sink));
        store.into_iter().for_each(|store| self.ledger.use_store(store));
        // Before the sources, so that a new one's first delivery finds its topic.
        self.bus.set_destinations(&self.bus.destinations() | &sources.destinations()).await;
        self.bodies.store(bodies.map(Arc::new));
        self.spool.reserve_room_for(sources.names());
        let old = self.sources.swap(Arc::new(sources.clone()));
        // What is in flight to a destination that is gone is spooled, and then routed anew.
        self.bus.set_destinations(sources.destinations()).await;
        self.spool.queue().hurry();
        for gone in old.iter().filter(|source| sources.named(&source.name).is_none()) {
            self.metrics.forget_source(&gone.name);
        }
        Ok(())
    }

    /// Whether nothing is being published, and nothing waits that could be now.
    pub fn is_idle(&self) -> bool {
        let can_drain = self.spool.queue().has_work() && self.pipeline.can_publish();
        let can_move_notes = self.dedupe.note_count() > 0 && self.ledger.health().check().is_ok();
        self.shutdown.tasks().is_empty() && self.dedupe.is_idle() && !can_drain && !can_move_notes
    }

    async fn work_until(&self, deadline: Instant) {
        while !self.is_idle() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Finishes what is in flight and drains the spool, as far as `patience` and the broker allow.
    /// What is still unconfirmed near the end goes to the spool. Fails if a delivery could not.
    pub async fn stop(&self, patience: Duration) -> anyhow::Result<()> {
        let deadline = Instant::now() + patience;
        self.shutdown.begin();
        self.spool.queue().hurry();
        self.work_until(deadline - SPOOLING_TIME.min(patience / 4)).await;
        self.shutdown.cut_off();
        self.work_until(deadline).await;
        self.background.stop().await;
        let close = async {
            self.dedupe.save(&self.sources()).await;
            self.ledger.close().await;
        };
        let _ = timeout_at(deadline.max(Instant::now() + SPOOLING_TIME), close).await;
        // Keeping a delivery matters more than the time limit, which has room to spare in a pod.
        let _ = timeout(SPOOLING_TIME, self.shutdown.all_kept()).await;
        let _ = timeout(ANSWERING_TIME, self.shutdown.tasks().wait()).await;
        let (deliveries, notes) = (self.spool.status().await.records(), self.dedupe.note_count());
        if deliveries > 0 || notes > 0 {
            tracing::warn!(
                deliveries,
                notes,
                "the spool is not empty; keep this volume until the next start or `hookbus spool drain`"
            );
        }
        ensure!(
            !self.shutdown.has_lost_any(),
            "a delivery could be neither published nor spooled before the shutdown ended"
        );
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.background.abort();
    }
}
