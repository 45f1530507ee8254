//! The fault campaign: seeded faults under load, then the broker is read back and counted.
//!
//! `HOOKBUS_TEST_SEED` picks another order of faults and mix of senders.
#![cfg(all(
    feature = "kafka",
    feature = "nats",
    feature = "rabbitmq",
    feature = "postgres",
    feature = "redis"
))]

mod faults;
mod load;

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::harness::*;
use crate::servers::{Broker, Postgres, SmallDisk, Valkey};
use faults::Fault;
use load::Load;

#[derive(Debug, Clone, Copy, PartialEq)]
enum LedgerKind {
    Embedded,
    Postgres,
    Redis,
    Nats,
}

struct Site {
    replicas: Vec<Bridge>,
    bus: Bus,
    ledger: LedgerKind,
    valkey: Option<Valkey>,
    /// The primary, and then its synchronous standby until that is promoted.
    postgres: Vec<Postgres>,
    /// The first replica's.
    disk: SmallDisk,
    _bodies: tempfile::TempDir,
}

#[derive(Debug, Default)]
struct Count {
    deliveries: usize,
    faults: usize,
    touched: usize,
    missing: usize,
    unmarked_duplicates: usize,
    duplicates: usize,
    marks: usize,
    /// Those on deliveries that no fault has touched.
    needless_marks: usize,
    by_reference: usize,
}

impl Site {
    fn start(
        kind: BusKind,
        ledger: LedgerKind,
        start: fn(crate::servers::BrokerKind) -> Broker,
        replicas: usize,
    ) -> Self {
        let mut bus = Bus::start_with(kind, start);
        bus.with_bodies = false;
        if kind == BusKind::Nats && bus.broker().nodes() == 1 {
            // Far shorter than the usual two minutes, or it would hide mistakes in recovery.
            bus.create(
                "WEBHOOKS",
                r#"{"subjects": ["webhooks.>"], "duplicate_window": 2000000000}"#,
            );
        }
        let valkey =
            (ledger == LedgerKind::Redis).then(|| Valkey::with_args(&["--appendfsync", "always"]));
        let disk = SmallDisk::new(512);
        let mut config = bus.config()
            + "ledger.lease = '6s'\nsources.code.deadline = '2s'\nsources.billing.deadline = '2s'\nsink.partitions = 3\n";
        config += &format!("ledger.kind = '{}'\n", format!("{ledger:?}").to_lowercase());
        config.extend(valkey.as_ref().map(|valkey| format!("ledger.url = '{}'\n", valkey.url())));
        let mut postgres = Vec::new();
        if ledger == LedgerKind::Postgres {
            let mut primary = Postgres::start();
            let standby = primary.add_standby();
            let both = primary.url().replace('@', &format!("@127.0.0.1:{},", standby.port));
            config += &format!("ledger.url = '{both}'\nledger.password.env = 'PASSWORD'\n");
            postgres = vec![primary, standby];
        }
        let bodies = tempfile::tempdir().unwrap();
        config += &format!(
            "bodies.url = '{}'\nsink.max_message_size = '{}B'\n",
            bodies.path().display(),
            load::BIG_BYTES / 2
        );
        let mut configs = vec![format!("{config}data_dir = '{}/data'", disk.path().display())];
        configs.resize(if ledger == LedgerKind::Embedded { 1 } else { replicas }, config);
        let replicas = configs.iter().map(|config| {
            let replica = Bridge::new(config).only(&["code", "billing"]);
            write_schemas(&replica, false);
            replica.started()
        });
        Self { replicas: replicas.collect(), bus, ledger, valkey, postgres, disk, _bodies: bodies }
    }

    fn release(&self, replica: usize) {
        let replica = &self.replicas[replica];
        write_schemas(replica, true);
        // The first may be answered by a reload that began before the files were written.
        (0..2).for_each(|_| replica.reload());
        eventually("a release goes through", 120, || {
            replica.run(&["quarantine", "release"]).succeeded.then_some(())
        });
        write_schemas(replica, false);
        replica.reload();
    }

    fn await_quiet(&self) {
        eventually("the shared spool is empty", 180, || {
            let rows = |it: &Postgres| it.ask("SELECT count(*) FROM hookbus_webhooks_spool");
            self.replicas.iter().for_each(|replica| replica.await_metric("ledger_up", 1.0));
            self.postgres.first().is_none_or(|primary| rows(primary) == "0").then_some(())
        });
        // Twice, since one replica's work may be what the other was waiting for.
        self.replicas.iter().chain(&self.replicas).for_each(Bridge::await_quiet);
    }

    /// Runs `faults` in a seeded order under load, and counts what reached the bus.
    fn stage(&mut self, name: &str, mut faults: Vec<Fault>, deliveries: usize) -> Count {
        let seed = std::env::var("HOOKBUS_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut random = StdRng::seed_from_u64(
            seed ^ xxhash_rust::xxh3::xxh3_64(
                format!("{name}{:?}{:?}", self.bus.kind, self.ledger).as_bytes(),
            ),
        );
        faults.retain(|fault| fault.fits(self));
        faults.shuffle(&mut random);
        faults.truncate(sized(if name == "pods" { 4 } else { 3 }, usize::MAX));
        self.await_quiet();

        let expected_time: Duration = faults.iter().map(|fault| fault.usual_time() + CALM).sum();
        let ports = self.replicas.iter().map(|replica| replica.port).collect();
        let load = Load::start(name, ports, deliveries, expected_time, &mut random);
        let mut windows = Vec::new();
        for fault in &faults {
            std::thread::sleep(CALM);
            let started = Instant::now();
            fault.inject(self, &mut random);
            if fault.justifies_marks() {
                for (replica, series) in
                    self.replicas.iter().flat_map(|it| [(it, "broker_up"), (it, "ledger_up")])
                {
                    replica.await_metric(series, 1.0);
                }
                // A replica that has reconnected marks deliveries until the last minutes are reread.
                if matches!(fault, Fault::RestartLedger | Fault::PromoteStandby) {
                    std::thread::sleep(Duration::from_secs(1));
                    self.replicas.iter().for_each(|it| it.await_metric("ledger_incomplete", 0.0));
                }
                windows.push(started - RECORDING_TIME..Instant::now());
            }
        }
        let sent = load.finish();
        self.await_quiet();
        self.release(0);
        self.replicas[0].run(&["quarantine", "list"]).expect(true, &["Nothing is in quarantine"]);

        let mut copies: HashMap<String, (usize, usize)> = HashMap::new();
        let mut events = self.bus.events(&self.replicas[0]);
        if self.bus.kind == BusKind::Kafka {
            events.extend(self.bus.read("webhooks.billing"));
        }
        for seen in events.iter().filter(|seen| seen.id().starts_with(name)) {
            let (all, marked) = copies.entry(seen.id().into()).or_default();
            (*all, *marked) = (*all + 1, *marked + usize::from(seen.get("indoubt").is_some()));
        }
        let mut count = Count { deliveries: sent.len(), faults: faults.len(), ..Count::default() };
        count.by_reference = events
            .iter()
            .filter(|it| it.id().starts_with(name) && it.get("dataref").is_some())
            .count();
        for delivery in &sent {
            let (all, marked) = copies.get(&delivery.id).copied().unwrap_or_default();
            let overlaps = |window: &Range<Instant>| {
                delivery.requests.iter().any(|it| it.start < window.end && window.start < it.end)
            };
            let is_touched =
                !windows.is_empty() && (delivery.had_trouble || windows.iter().any(overlaps));
            count.touched += usize::from(is_touched);
            count.needless_marks += if is_touched { 0 } else { marked };
            count.missing += usize::from(delivery.promised && all == 0);
            count.unmarked_duplicates += (all - marked).saturating_sub(1);
            count.duplicates += all.saturating_sub(1);
            count.marks += marked;
        }
        let Count {
            deliveries,
            faults: injected,
            touched,
            missing,
            unmarked_duplicates,
            duplicates,
            marks,
            ..
        } = count;
        println!(
            "{:?} with {:?}, {name}: {deliveries} deliveries, {injected} faults, {touched} touched, {missing} missing, \
             {unmarked_duplicates} unmarked duplicates, {duplicates} duplicates, {marks} marks\n  {faults:?}",
            self.bus.kind, self.ledger
        );
        assert!(
            sent.iter().filter(|delivery| delivery.promised).count() > sent.len() / 2,
            "most deliveries should get through"
        );
        assert_eq!(
            (count.missing, count.unmarked_duplicates),
            (0, 0),
            "missing, and unmarked duplicates"
        );
        assert_eq!(count.needless_marks, 0, "marks on deliveries that no fault has touched");
        assert!(
            count.touched < count.deliveries && count.by_reference > 0,
            "the load should try every check"
        );
        count
    }

    /// Faults after which a log can always tell what landed.
    fn kills(&mut self, faults: Vec<Fault>, deliveries: usize) {
        let count = self.stage("kills", faults, deliveries);
        assert!(
            count.duplicates == 0 || self.bus.kind == BusKind::RabbitMq,
            "{} duplicates after kills alone",
            count.duplicates
        );
    }
}

fn write_schemas(replica: &Bridge, is_mended: bool) {
    let types = if is_mended { r#"["integer", "null"]"# } else { r#""integer""# };
    for sender in ["github", "stripe"] {
        replica.write(
            &format!("schemas/{sender}/_default.json"),
            format!(r#"{{"properties": {{"size": {{"type": {types}}}}}}}"#),
        );
    }
}

/// A confirm is recorded just after its answer, so a fault also touches what was answered then.
const RECORDING_TIME: Duration = Duration::from_millis(250);

/// Between two faults.
const CALM: Duration = Duration::from_secs(1);

fn on_one_node(kind: BusKind, ledger: LedgerKind) {
    let mut site = Site::start(kind, ledger, Broker::proxied, 2);
    let routine = [Fault::Terminate, Fault::Reload, Fault::Release].repeat(sized(1, 4));
    let count = site.stage("routine", routine, sized(1000, 20_000));
    assert_eq!((count.marks, count.duplicates), (0, 0), "marks and duplicates without a fault");

    let steps = ["verified", "claimed", "confirmed", "recorded", "settling", "spooled", "drained"]
        .map(Fault::CrashAt);
    site.kills(
        [&steps[..], &[Fault::KillReplica; 5], &[Fault::KillBroker; 3]].concat(),
        sized(2000, 65_000),
    );

    for replica in &mut site.replicas {
        replica.configure("ledger.bypass_after = '3s'");
        replica.restart();
    }
    let stalls = [
        Fault::FreezeReplica,
        Fault::CutReplies,
        Fault::DropConnections,
        Fault::RestartLedger,
        Fault::FillDisk,
        Fault::KillReplica,
        Fault::Terminate,
        Fault::Release,
    ];
    site.stage("stalls", stalls.repeat(2), sized(2000, 55_000));
}

/// Replicas that have no volume, on a database that fails.
fn on_pods(kind: BusKind, ledger: LedgerKind) {
    let mut site = Site::start(kind, ledger, Broker::proxied, 4);
    let repeated = [Fault::DeletePod, Fault::ScaleDownInOutage, Fault::RestartLedger];
    let faults = [&repeated.repeat(sized(1, 3))[..], &[Fault::PromoteStandby]].concat();
    site.stage("pods", faults, sized(3000, 40_000));
}

fn on_three_nodes(kind: BusKind, ledger: LedgerKind) {
    let faults =
        sized(vec![Fault::KillLeader], [[Fault::KillLeader; 4], [Fault::KillReplica; 4]].concat());
    Site::start(kind, ledger, Broker::cluster, 2).kills(faults, sized(2000, 30_000));
}

macro_rules! campaigns {
    ($($name:ident: $run:ident($bus:ident, $ledger:ident);)+) => {
        $(#[test] fn $name() { $run(BusKind::$bus, LedgerKind::$ledger) })+
    };
}

campaigns! {
    file_embedded: on_one_node(File, Embedded);
    nats_embedded: on_one_node(Nats, Embedded);
    nats_redis: on_one_node(Nats, Redis);
    nats_nats: on_one_node(Nats, Nats);
    kafka_embedded: on_one_node(Kafka, Embedded);
    kafka_redis: on_one_node(Kafka, Redis);
    rabbitmq_embedded: on_one_node(RabbitMq, Embedded);
    rabbitmq_redis: on_one_node(RabbitMq, Redis);
    nats_postgres: on_one_node(Nats, Postgres);
    kafka_postgres: on_one_node(Kafka, Postgres);
    rabbitmq_postgres: on_one_node(RabbitMq, Postgres);
    nats_pods: on_pods(Nats, Postgres);
    kafka_pods: on_pods(Kafka, Postgres);
    rabbitmq_pods: on_pods(RabbitMq, Postgres);
    nats_cluster: on_three_nodes(Nats, Nats);
    kafka_cluster: on_three_nodes(Kafka, Redis);
    rabbitmq_cluster: on_three_nodes(RabbitMq, Redis);
}
