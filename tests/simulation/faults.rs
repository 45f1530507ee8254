//! What goes wrong, and what an operator does meanwhile. Each fault ends by itself.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hookbus::internals::{Action, Filter};
use rand::RngExt;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep};

use crate::configs::{LEASE, SHORT_RETENTION};
use crate::fakes::{Broker, BrokerKind, Reach, Stroke};
use crate::world::{BUSY_TIME, World};

/// It is more than the lease, and small beside the shortest retention.
const LARGEST_CLOCK_ERROR_MS: i64 = 8000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Crash,
    Freeze,
    Terminate,
    ClockStep,
    DiskFull,
    /// kill -9 of a pod that has no volume.
    DiskLost,
    BrokerDown,
    /// Requests or replies are lost or late.
    BrokerFlaky,
    BrokerShortOfReplicas,
    LedgerDown,
    LedgerFlaky,
    LedgerFull,
    LedgerWiped,
    /// A failover that loses the last writes.
    LedgerSetBack,
    OtherLedger,
    OtherBus,
    OtherRetention,
    OtherRoutes,
    SourceRemoved,
    /// The schema is mended, and what is held is released.
    Release,
    /// The same, once the shortest retention has passed and been raised.
    LateRelease,
    Discard,
}

use Fault::*;

#[rustfmt::skip]
const ALL: [Fault; 25] = [
    Crash, Crash, Crash, Freeze, Terminate, ClockStep, DiskFull, BrokerDown, BrokerFlaky, BrokerFlaky,
    BrokerShortOfReplicas, LedgerDown, LedgerFlaky, LedgerFull, LedgerWiped, OtherLedger, OtherBus,
    OtherRetention, OtherRoutes, SourceRemoved, Release, LateRelease, Discard, DiskLost, LedgerSetBack,
];

impl Fault {
    /// A run has a few kinds of fault, some of them several times. With every kind in every run,
    /// one fault's marks would hide the others' mistakes.
    pub fn choose(world: &World) -> Vec<Self> {
        world.random(|random| {
            let kinds: Vec<_> =
                (0..random.random_range(1..=5)).map(|_| *ALL.choose(random).unwrap()).collect();
            (0..random.random_range(0..=8)).map(|_| *kinds.choose(random).unwrap()).collect()
        })
    }

    /// Whether a message may be marked `indoubt` because of it.
    fn justifies_marks(self, world: &World) -> bool {
        let history = world.history.lock();
        // Only a lone replica on a bus that can be searched always learns what became of a claim.
        let can_settle = world.replicas.len() == 1
            && world.kind != BrokerKind::Queue
            && !history.faults.iter().any(|fault| matches!(fault, Discard | Release | LateRelease));
        match self {
            OtherRoutes | OtherRetention | SourceRemoved | DiskFull => false,
            Release | Discard | BrokerDown => false,
            LateRelease => history.had_short_retention,
            Crash | Terminate | BrokerFlaky | BrokerShortOfReplicas | ClockStep | Freeze => {
                !can_settle
            }
            LedgerDown | LedgerFlaky | LedgerFull => !can_settle || world.bypass_after.is_some(),
            LedgerWiped | LedgerSetBack | OtherLedger | OtherBus | DiskLost => true,
        }
    }

    pub async fn inject(self, world: &World) {
        sleep(BUSY_TIME.mul_f64(world.random(|random| random.random()))).await;
        let (replica, setup) = (world.any_replica(), world.history.lock().setup);
        // Now and then an outage outlasts what the ledger remembers.
        let is_long = setup.config.has_short_retention && world.random(|it| it.random_bool(0.2));
        let time = world.time_up_to(LEASE * 3) + SHORT_RETENTION * u32::from(is_long);
        if !self.is_detectable(world) {
            return;
        }
        world.tell(format!("{self:?} for {time:?}, at replica {} if at any", replica.number));
        world.history.lock().faults.insert(self);
        let faults = world.history.lock().faults.clone();
        if is_long || faults.iter().any(|fault| fault.justifies_marks(world)) {
            world.history.lock().marks_allowed_from.get_or_insert(Instant::now());
        }

        let (broker, ledger) = (&world.brokers[setup.bus], &world.ledgers[setup.ledger]);
        let flaky = |most| {
            world.random(|it| {
                *[Reach::Silent, Reach::LosingReplies, Reach::Late(most)].choose(it).unwrap()
            })
        };
        let for_a_time = async |switch: &dyn Fn(bool)| {
            switch(true);
            sleep(time).await;
            switch(false);
        };
        match self {
            Crash | Freeze => {
                let Some(running) = replica.running() else { return };
                let stroke = if self == Crash { Stroke::Crash } else { Stroke::Freeze(time) };
                running.process.plan(Some((world.random(|it| it.random_range(0..60)), stroke)));
                sleep(Duration::from_secs(5)).await;
                running.process.plan(None);
                while running.process.was_frozen_since(Instant::now()) {
                    sleep(Duration::from_secs(1)).await;
                }
            }
            Terminate => replica.running().iter().for_each(|running| running.terminate.cancel()),
            ClockStep => {
                let most = LARGEST_CLOCK_ERROR_MS;
                replica
                    .clock_error_ms
                    .store(world.random(|it| it.random_range(-most..=most)), Relaxed);
            }
            DiskFull => for_a_time(&|on| replica.disk.set_full(on)).await,
            BrokerDown | BrokerFlaky => {
                let reach =
                    if self == BrokerDown { Reach::Down } else { flaky(Broker::SETTLE_TIME / 2) };
                for_a_time(&|on| broker.set_reach(if on { reach } else { Reach::Up })).await;
            }
            BrokerShortOfReplicas => for_a_time(&|on| broker.set_short_of_replicas(on)).await,
            LedgerDown | LedgerFlaky => {
                let reach = if self == LedgerDown { Reach::Down } else { flaky(LEASE) };
                for_a_time(&|on| ledger.set_reach(if on { reach } else { Reach::Up })).await;
            }
            LedgerFull => for_a_time(&|on| ledger.set_full(on)).await,
            DiskLost => replica.lose_disk(world),
            LedgerWiped => ledger.wipe(),
            LedgerSetBack => ledger.lose_writes_of(time).await,
            OtherLedger => {
                world.history.lock().first_ledger = replica.disk.last_ledger();
                world.change(|setup| setup.ledger ^= 1).await;
            }
            OtherBus => {
                world.history.lock().has_returned_to_a_bus |= setup.bus == 1;
                world.change(|setup| setup.bus ^= 1).await;
            }
            OtherRetention => world.change(|setup| setup.config.has_short_retention ^= true).await,
            OtherRoutes => world.change(|setup| setup.config.is_rerouted ^= true).await,
            SourceRemoved => world.change(|setup| setup.config.has_optional_source ^= true).await,
            Release | LateRelease => {
                world.change(|setup| setup.config.is_mended = true).await;
                if self == LateRelease && world.history.lock().had_short_retention {
                    world.history.lock().marks_allowed_from.get_or_insert(Instant::now());
                    sleep(SHORT_RETENTION + BUSY_TIME * 2).await;
                    world.change(|setup| setup.config.has_short_retention = false).await;
                }
                replica.order(world, Action::Release { repeats: false }, Filter::default()).await;
            }
            Discard => {
                let unwanted = world.deliveries.iter().filter(|delivery| delivery.is_unwanted);
                let ids =
                    unwanted.map(|delivery| delivery.id.clone()).chain(["none".into()]).collect();
                replica.order(world, Action::Discard, Filter { ids, ..Filter::default() }).await;
            }
        }
    }

    /// A replica that has never used a ledger cannot tell that it was swapped, unless the bus can.
    /// Nor can one tell that it was swapped and swapped back while it did not look.
    fn is_detectable(self, world: &World) -> bool {
        let history = world.history.lock();
        let mut remembered = world.replicas.iter().map(|replica| replica.disk.last_ledger());
        let had = |faults: &[Fault]| faults.iter().any(|fault| history.faults.contains(fault));
        match self {
            DiskLost => world.shared_spool.is_some() && !had(&[LedgerWiped, OtherLedger]),
            LedgerWiped | OtherLedger if had(&[DiskLost]) => false,
            // Only the bus can tell what the last writes were.
            LedgerSetBack if world.kind == BrokerKind::Queue => false,
            OtherLedger if history.faults.contains(&OtherLedger) => {
                let is_first_change_back =
                    history.setup.ledger == 1 && !history.faults.contains(&LedgerWiped);
                is_first_change_back
                    && remembered.all(|id| id.is_some() && id != history.first_ledger)
            }
            LedgerWiped | LedgerSetBack | OtherLedger => remembered.all(|id| id.is_some()),
            _ => true,
        }
    }
}
