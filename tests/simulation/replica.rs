//! A replica: a volume and a clock, and a process that is started again whenever it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hookbus::internals::{
    Action, Change, Clock, DedupeSettings, Engine, Filter, Metrics, Order, Parts,
};
use parking_lot::Mutex;
use rand::RngExt;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::configs::{Config, LEASE};
use crate::fakes::{BrokerKind, Disk, Process};
use crate::faults::Fault;
use crate::world::World;

const EPOCH_MS: i64 = 1_800_000_000_000;
const SHUTDOWN_TIME: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Setup {
    pub config: Config,
    pub bus: usize,
    pub ledger: usize,
}

pub struct Replica {
    pub number: u64,
    pub disk: Disk,
    pub clock_error_ms: Arc<AtomicI64>,
    disks_lost: AtomicUsize,
    wanted: Mutex<Setup>,
    reconfigured: Notify,
    process: Mutex<Option<Arc<Process>>>,
    running: Mutex<Option<Arc<Running>>>,
}

pub struct Running {
    pub process: Arc<Process>,
    pub engine: Engine,
    pub terminate: CancellationToken,
    pub requests: AtomicUsize,
    /// The set-ups that it has had, the current one last. One is added as its reload begins.
    pub setups: Mutex<Vec<Setup>>,
    loaded: Mutex<Setup>,
    metrics: Arc<Metrics>,
}

impl Replica {
    pub fn new(number: u64, setup: Setup) -> Self {
        Self {
            number,
            disk: Disk::default(),
            clock_error_ms: Arc::default(),
            disks_lost: AtomicUsize::new(0),
            wanted: Mutex::new(setup),
            reconfigured: Notify::new(),
            process: Mutex::default(),
            running: Mutex::default(),
        }
    }

    /// Its process, if that takes requests.
    pub fn running(&self) -> Option<Arc<Running>> {
        let running = self.running.lock().clone()?;
        (!running.terminate.is_cancelled() && !running.process.death.is_cancelled())
            .then_some(running)
    }

    pub fn configure(&self, setup: Setup) {
        *self.wanted.lock() = setup;
        self.reconfigured.notify_one();
    }

    /// What keeps it from being calm.
    pub fn what_is_left(&self, world: &World, setup: Setup) -> Option<String> {
        let can_refill = world.kind != BrokerKind::Queue
            && !world.history.lock().faults.contains(&Fault::OtherBus);
        let left = match self.running() {
            None => "is not running",
            Some(it) if *it.loaded.lock() != setup => "has not reloaded",
            Some(it) if !it.engine.pipeline().can_publish() => "cannot publish",
            Some(_) if !self.disk.is_drained() => "has records or notes on its disk",
            Some(it) if !it.engine.is_idle() => "stays busy",
            Some(it) if can_refill && it.metrics.ledger_incomplete.get() > 0 => "goes on marking",
            Some(_) => return None,
        };
        Some(format!("replica {} {left}", self.number))
    }

    /// Its next process has an empty disk, and so another name.
    pub fn lose_disk(&self, world: &World) {
        self.process.lock().iter().for_each(|process| process.kill());
        self.disks_lost.fetch_add(1, Relaxed);
        for record in self.disk.erase() {
            world.excuse_the_loss_of(&record);
        }
    }

    pub async fn run(&self, world: &World) {
        loop {
            let (started, error_ms) = (world.started, self.clock_error_ms.clone());
            let clock = Clock::new(move || {
                (EPOCH_MS + started.elapsed().as_millis() as i64 + error_ms.load(Relaxed)) as u64
            });
            let process = Process::new(world.random(|random| random.random()), clock);
            *self.process.lock() = Some(process.clone());
            tokio::select! {
                biased;
                () = process.death.cancelled() => world.tell(format!("replica {} has crashed", self.number)),
                () = self.serve(world, &process) => world.tell(format!("replica {} has stopped", self.number)),
            }
            process.kill();
            *self.running.lock() = None;
            sleep(world.time_up_to(LEASE * 2)).await;
        }
    }

    async fn serve(&self, world: &World, process: &Arc<Process>) {
        let (setup, (spool, local)) = (*self.wanted.lock(), self.disk.open(process));
        let (metrics, shared_spool) =
            (Arc::<Metrics>::default(), world.connect_spool(setup, process));
        let parts = Parts {
            sink: world.brokers[setup.bus].connect(process),
            store: world.ledgers[setup.ledger].connect(process),
            spool,
            shared_spool: shared_spool.map(|storage| (storage, 1 << 30)),
            bodies: None,
            local,
            clock: process.clock.clone(),
            dedupe: DedupeSettings {
                replica: self.number + 10 * self.disks_lost.load(Relaxed) as u64,
                lease: LEASE,
                bypass_after: world.bypass_after,
            },
            sources: setup.config.sources(),
            metrics: metrics.clone(),
        };
        let running = Arc::new(Running {
            engine: Engine::new(parts).await,
            process: process.clone(),
            terminate: CancellationToken::new(),
            requests: AtomicUsize::new(0),
            setups: Mutex::new(vec![setup]),
            loaded: Mutex::new(setup),
            metrics,
        });
        running.engine.start();
        *self.running.lock() = Some(running.clone());
        world.tell(format!("replica {} has started", self.number));
        tokio::select! {
            biased;
            () = running.terminate.cancelled() => {}
            () = running.engine.failed() => panic!("a background task has ended"),
            () = self.reload_always(world, &running) => {}
        }
        let began = Instant::now();
        match running.engine.stop(SHUTDOWN_TIME).await {
            Ok(()) => assert_eq!(
                running.requests.load(Relaxed),
                0,
                "a clean exit left requests unanswered"
            ),
            Err(error) => {
                let has_excuse = world.history.lock().faults.contains(&Fault::DiskFull)
                    || (error.to_string().contains("only in `data_dir`")
                        && world.may_have_used_a_disk());
                assert!(has_excuse || process.was_frozen_since(began), "{error}");
            }
        }
    }

    async fn reload_always(&self, world: &World, running: &Running) {
        loop {
            let (old, new) = (*running.loaded.lock(), *self.wanted.lock());
            if old == new {
                self.reconfigured.notified().await;
                continue;
            }
            running.setups.lock().push(new);
            let change = Change {
                sink: (old.bus != new.bus)
                    .then(|| world.brokers[new.bus].connect(&running.process)),
                store: (old.ledger != new.ledger)
                    .then(|| world.ledgers[new.ledger].connect(&running.process)),
                shared_spool: world
                    .connect_spool(new, &running.process)
                    .filter(|_| old.ledger != new.ledger),
                bodies: None,
                sources: new.config.sources(),
            };
            if running.engine.reload(change).await.is_ok() {
                world.tell(format!("replica {} has loaded {new:?}", self.number));
                *running.loaded.lock() = new;
            } else {
                running.setups.lock().push(old);
                let _ = timeout(Duration::from_secs(1), self.reconfigured.notified()).await;
            }
        }
    }

    /// Releases or discards, as `hookbus quarantine` does through a server.
    pub async fn order(&self, world: &World, action: Action, filter: Filter) {
        let Some(running) = self.running() else { return };
        world.tell(format!("replica {} begins to {action:?}", self.number));
        let (releaser, order) =
            (running.engine.releaser(), Order { action, filter, dry_run: false });
        let pass = releaser.carry_out(&order, |progress| {
            world.tell(format!("replica {}: {progress:?}", self.number));
            true
        });
        running.process.death.run_until_cancelled(pass).await;
    }
}
