//! Everything behind the front: the pipeline and its background work.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::background::Background;
use crate::blob::{Bodies, BodyStore};
use crate::capture::Capture;
use crate::clock::Clock;
use crate::dedupe::{Dedupe, DedupeSettings, LocalState};
use crate::drain::Drain;
use crate::ledger::{Ledger, Store};
use crate::pipeline::{Pipeline, Scanner, Shutdown};
use crate::pull;
use crate::quarantine::Releaser;
use crate::sink::{Bus, Sink};
use crate::source::Sources;
use crate::spool::{SharedSpool, SharedStorage, Spool, Spools};
use crate::telemetry::metrics::Metrics;

/// The end of a shutdown's time is kept for the spool's sync and the last answers.
const SPOOLING_TIME: Duration = Duration::from_secs(3);
const ANSWERING_TIME: Duration = Duration::from_millis(100);

/// The storage and the clock that an engine works with. The simulation passes its own.
pub struct Parts {
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn Store>,
    pub spool: Arc<dyn Spool>,
    /// With the bytes that it may take.
    pub shared_spool: Option<(Arc<dyn SharedStorage>, u64)>,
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
    pub shared_spool: Option<Arc<dyn SharedStorage>>,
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
    pub(super) spools: Arc<Spools>,
    pub(super) scanner: Arc<Scanner>,
    pub(super) capture: Arc<Capture>,
    pub(super) shutdown: Arc<Shutdown>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) settings: DedupeSettings,
    pub(super) background: Arc<Background>,
    pub(super) bodies: Arc<Bodies>,
    clock: Clock,
}

impl Engine {
    /// Nothing is connected, created or published until [`Self::start`].
    pub async fn new(parts: Parts) -> Self {
        let Parts { clock, metrics, dedupe: settings, .. } = parts;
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
        let shared =
            |(storage, limit_bytes)| SharedSpool::new(storage, limit_bytes, settings.lease).into();
        let same_server = ledger.clone();
        let spools = Arc::new(Spools {
            local: parts.spool,
            shared: parts.shared_spool.map(shared),
            is_shared_reachable: Box::new(move || same_server.health().check().is_ok()),
        });
        spools.all().for_each(|spool| spool.reserve_room_for(parts.sources.names()));
        let pipeline = Pipeline::new(
            bus.clone(),
            dedupe.clone(),
            spools.clone(),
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
            spools,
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
        let metrics = self.metrics.clone();
        tasks.spawn_with("the ledger's size", &self.ledger, async move |it| {
            it.measure_always(&metrics).await
        });
        tasks.spawn_with("the spool's writer", &self.spools, async |it| it.local.broken().await);
        tasks.spawn_with("the sweep for claims", &self.dedupe, async |it| it.sweep().await);
        tasks.spawn_with("the settling of claims", &self.dedupe, async |it| it.settle().await);
        tasks.spawn_with("the moving of notes", &self.dedupe, async |it| it.move_notes().await);
        let (dedupe, sources) = (self.dedupe.clone(), self.sources.clone());
        tasks.spawn("the ledger's upkeep", async move { dedupe.keep_up(&sources).await });
        let (dedupe, sources, bodies) =
            (self.dedupe.clone(), self.sources.clone(), self.bodies.clone());
        tasks.spawn(
            "the ledger's refill",
            async move { dedupe.refill_always(&sources, &bodies).await },
        );
        for spool in self.spools.all() {
            let drain = Drain {
                spool,
                pipeline: self.pipeline.clone(),
                bus: self.bus.clone(),
                sources: self.sources.clone(),
                scanner: self.scanner.clone(),
                clock: self.clock.clone(),
                drained: self.metrics.spool_drained.clone(),
                last_causes: Default::default(),
            };
            tasks.spawn("the spool's drain", drain.run());
        }
        if let Some(shared) = &self.spools.shared {
            self.start_sharing(shared);
        }
    }

    fn start_sharing(&self, shared: &Arc<SharedSpool>) {
        let (tasks, spools) = (&self.background, self.spools.clone());
        tasks.spawn_with("the emptying of the disk", &spools, async |it| it.move_to_shared().await);
        tasks.spawn_with("the spool's count", shared, async move |shared| {
            shared.count_always(&spools.is_shared_reachable).await;
        });
        let (pipeline, ledger, shutdown) =
            (self.pipeline.clone(), self.ledger.clone(), self.shutdown.clone());
        // A replica that is leaving takes no more, since the others will.
        let can_publish = move || {
            pipeline.can_publish()
                && ledger.health().check().is_ok()
                && !shutdown.tasks().is_closed()
        };
        tasks.spawn_with("the spool's leases", shared, async |it| {
            it.lease_always(can_publish).await
        });
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    pub fn sources(&self) -> Arc<Sources> {
        self.sources.load_full()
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
        let Change { sink, store, shared_spool, bodies, sources } = change;
        if let Some(sink) = &sink {
            self.bus.try_sink(&**sink).await.context("the new sink settings do not work")?;
        }
        if let Some(store) = &store {
            let tried = self.ledger.try_replacement(&**store).await;
            tried.context("the new ledger settings do not work")?;
            let waiting = self.spools.shared.as_ref().map_or(0, |it| it.last_status().records());
            ensure!(
                waiting == 0 || store.generation() == self.ledger.store().generation(),
                "the new `ledger.url` leads to another database, and {waiting} deliveries wait in the spool of this one; run `hookbus spool drain` first"
            );
        }
        self.spools
            .shared
            .iter()
            .zip(shared_spool)
            .for_each(|(spool, storage)| spool.use_storage(storage));
        sink.into_iter().for_each(|sink| self.bus.use_sink(sink));
        store.into_iter().for_each(|store| self.ledger.use_store(store));
        // Before the sources, so that a new one's first delivery finds its topic.
        self.bus.set_destinations(&self.bus.destinations() | &sources.destinations()).await;
        self.bodies.store(bodies.map(Arc::new));
        self.spools.all().for_each(|spool| spool.reserve_room_for(sources.names()));
        let old = self.sources.swap(Arc::new(sources.clone()));
        // What is in flight to a destination that is gone is spooled, and then routed anew.
        self.bus.set_destinations(sources.destinations()).await;
        self.spools.hurry().await;
        for gone in old.iter().filter(|source| sources.named(&source.name).is_none()) {
            self.metrics.forget_source(&gone.name);
        }
        Ok(())
    }

    /// Whether nothing is being published, and nothing waits that could be now.
    pub fn is_idle(&self) -> bool {
        let has_work = self.spools.all().any(|spool| spool.queue().has_work());
        let can_drain = has_work && self.pipeline.can_publish();
        let can_move_notes = self.dedupe.note_count() > 0 && self.ledger.health().check().is_ok();
        self.shutdown.tasks().is_empty() && self.dedupe.is_idle() && !can_drain && !can_move_notes
    }

    /// With a shared spool, a replica is not expected to have a disk that outlives it.
    fn would_strand_deliveries(&self) -> bool {
        self.spools.shared.is_some() && !self.spools.local.queue().lanes().is_empty()
    }

    async fn work_until(&self, deadline: Instant) {
        while (!self.is_idle() || self.would_strand_deliveries()) && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Finishes what is in flight and drains the spool, as far as `patience` and the broker allow.
    /// What is still unconfirmed near the end goes to the spool. Fails if a delivery could not.
    pub async fn stop(&self, patience: Duration) -> anyhow::Result<()> {
        let deadline = Instant::now() + patience;
        self.shutdown.begin();
        self.spools.local.hurry().await;
        self.work_until(deadline - SPOOLING_TIME.min(patience / 4)).await;
        self.shutdown.cut_off();
        self.work_until(deadline).await;
        self.background.stop().await;
        let close = async {
            if let Some(shared) = &self.spools.shared {
                shared.give_back().await;
            }
            self.dedupe.save(&self.sources()).await;
            self.ledger.close().await;
        };
        let _ = timeout_at(deadline.max(Instant::now() + SPOOLING_TIME), close).await;
        // Keeping a delivery matters more than the time limit, which has room to spare in a pod.
        let _ = timeout(SPOOLING_TIME, self.shutdown.all_kept()).await;
        let _ = timeout(ANSWERING_TIME, self.shutdown.tasks().wait()).await;
        let (deliveries, notes) =
            (self.spools.local.status().await?.records(), self.dedupe.note_count());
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
        ensure!(
            !self.would_strand_deliveries(),
            "{deliveries} deliveries are only in `data_dir`, because neither the broker nor the shared spool has taken them"
        );
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.background.abort();
    }
}
