//! One run: a set-up, deliveries and faults from a seed, then a calm in which all must come right.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use hookbus::internals::{Action, Filter, SharedStorage};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use crate::configs::Config;
use crate::fakes::{Broker, BrokerKind, Ledger, Process, SharedSpool};
use crate::faults::Fault;
use crate::replica::{Replica, Setup};
use crate::senders::{Delivery, MAX_BODY_BYTES};

/// First deliveries and faults all begin within this time.
pub const BUSY_TIME: Duration = Duration::from_secs(10);

const LONGEST_CALM: Duration = Duration::from_secs(60);

pub struct World {
    pub kind: BrokerKind,
    pub bypass_after: Option<Duration>,
    pub brokers: [Broker; 2],
    pub ledgers: [Ledger; 2],
    pub shared_spool: Option<SharedSpool>,
    pub replicas: Vec<Replica>,
    pub deliveries: Vec<Delivery>,
    pub started: Instant,
    pub history: Mutex<History>,
    random: Mutex<StdRng>,
    prints: bool,
}

/// What has happened so far, as far as the checks need to know.
pub struct History {
    /// What the operator has last asked for.
    pub setup: Setup,
    pub faults: BTreeSet<Fault>,
    pub had_short_retention: bool,
    pub has_returned_to_a_bus: bool,
    pub mended_at: Option<Instant>,
    /// From this moment a mark has a cause.
    pub marks_allowed_from: Option<Instant>,
    /// The identity of the first ledger, once the operator has moved away from it.
    pub first_ledger: Option<u64>,
    lines: Vec<String>,
}

impl World {
    pub async fn run(seed: u64, prints: bool) -> Vec<String> {
        let world = Arc::new(Self::new(seed, prints));
        let (kind, replicas, bypass_after) = (world.kind, world.replicas.len(), world.bypass_after);
        let setup = world.history.lock().setup;
        world.tell(format!(
            "{kind:?}, {replicas} replicas, bypass after {bypass_after:?}, shared spool {}, {setup:?}",
            world.shared_spool.is_some()
        ));
        let running = join_all(world.replicas.iter().map(|replica| replica.run(&world)));
        tokio::select! {
            biased;
            _ = running => unreachable!("replicas are always restarted"),
            () = world.play() => {}
        }
        world.check();
        std::mem::take(&mut world.history.lock().lines)
    }

    fn new(seed: u64, prints: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let windows =
            [Duration::from_millis(500), Duration::from_secs(120)].map(BrokerKind::Stream);
        let kinds = [BrokerKind::Log, BrokerKind::Log, windows[0], windows[1], BrokerKind::Queue];
        let kind = *kinds.choose(&mut random).unwrap();
        let config = Config {
            has_short_retention: random.random_bool(0.15),
            is_mended: false,
            is_rerouted: false,
            has_optional_source: true,
        };
        let setup = Setup { config, bus: 0, ledger: 0 };
        let history = History {
            setup,
            faults: BTreeSet::new(),
            had_short_retention: config.has_short_retention,
            has_returned_to_a_bus: false,
            mended_at: None,
            marks_allowed_from: None,
            first_ledger: None,
            lines: Vec::new(),
        };
        Self {
            kind,
            bypass_after: random.random_bool(0.6).then_some(Duration::from_secs(2)),
            brokers: [1, 2].map(|id| Broker::new(id, kind, MAX_BODY_BYTES)),
            ledgers: Default::default(),
            shared_spool: random.random_bool(0.5).then(SharedSpool::default),
            replicas: (0..random.random_range(1..=3))
                .map(|number| Replica::new(number, setup))
                .collect(),
            deliveries: Delivery::make_up(&mut random),
            started: Instant::now(),
            history: Mutex::new(history),
            random: Mutex::new(random),
            prints,
        }
    }

    async fn play(&self) {
        let sending = join_all(self.deliveries.iter().map(|delivery| delivery.send(self)));
        let faults = join_all(Fault::choose(self).into_iter().map(|fault| fault.inject(self)));
        join(sending, faults).await;

        self.tell("the faults are over".into());
        self.change(|setup| {
            (setup.config.is_mended, setup.config.has_optional_source) = (true, true)
        })
        .await;
        self.await_calm().await;
        self.replicas[0].order(self, Action::Release { repeats: false }, Filter::default()).await;
        self.await_calm().await;
    }

    /// All queues have to end empty.
    async fn await_calm(&self) {
        let deadline = Instant::now() + LONGEST_CALM;
        loop {
            let setup = self.history.lock().setup;
            let left = [
                self.ledgers[setup.ledger].has_claims().then(|| "a claim stays open".into()),
                self.shared_spool
                    .iter()
                    .any(|it| !it.is_empty())
                    .then(|| "the shared spool is not empty".into()),
            ];
            let busy = self.replicas.iter().map(|replica| replica.what_is_left(self, setup));
            let Some(left) = busy.chain(left).flatten().next() else { return };
            assert!(Instant::now() < deadline, "{left}");
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Edits the config, which reaches one replica after the other.
    pub async fn change(&self, edit: impl FnOnce(&mut Setup)) {
        {
            let mut history = self.history.lock();
            edit(&mut history.setup);
            history.had_short_retention |= history.setup.config.has_short_retention;
            if history.setup.config.is_mended {
                history.mended_at.get_or_insert(Instant::now());
            }
        }
        for replica in &self.replicas {
            replica.configure(self.history.lock().setup);
            sleep(self.time_up_to(Duration::from_secs(1))).await;
        }
    }

    pub fn connect_spool(
        &self,
        setup: Setup,
        process: &Arc<Process>,
    ) -> Option<Arc<dyn SharedStorage>> {
        Some(self.shared_spool.as_ref()?.connect(&self.ledgers[setup.ledger], process))
    }

    pub fn random<T>(&self, draw: impl FnOnce(&mut StdRng) -> T) -> T {
        draw(&mut self.random.lock())
    }

    /// Short times are the likelier, since most races are close ones.
    pub fn time_up_to(&self, most: Duration) -> Duration {
        most.mul_f64(self.random(|random| random.random::<f64>()).powi(3))
    }

    pub fn any_replica(&self) -> &Replica {
        self.random(|random| self.replicas.choose(random).unwrap())
    }

    pub fn tell(&self, what: String) {
        let line = format!("{:>7} ms  {what}", self.started.elapsed().as_millis());
        if self.prints {
            println!("{line}");
        }
        self.history.lock().lines.push(line);
    }
}
