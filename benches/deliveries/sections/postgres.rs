//! What the PostgreSQL ledger costs, empty and full, near and far, and how fast a ledger is filled.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use crate::corpus::GITHUB;
use crate::distance::Distant;
use crate::harness::{Bridge, BusKind};
use crate::load::{Limit, Traffic};
use crate::plan::Plan;
use crate::program::time_until;
use crate::rounds::{in_turns, median, typical, warmed};
use crate::servers::{Postgres, Process, Valkey};
use crate::stage::Stage;
use crate::table::{Bound, Table, attempt, ratio, time};
use crate::usage::{Cpu, peak_mebibytes};

const ROUNDS: u64 = 5;
const ROUND_SECONDS: f64 = 4.0;
const ROUND_TRIP: Duration = Duration::from_millis(20);

/// The two settings that the manual asks for. The others are PostgreSQL's defaults.
const SETTINGS: &str = "shared_buffers = 1GB\nmax_wal_size = 8GB";

fn ledger(url: &str) -> String {
    format!("ledger = {{ kind = 'postgres', url = '{url}', password.env = 'PASSWORD' }}\n")
}

fn number(postgres: &Postgres, sql: &str) -> f64 {
    postgres.ask(sql).parse().unwrap()
}

pub fn run(plan: &Plan) {
    println!("To NATS, with GitHub's examples and schemas. PostgreSQL syncs each commit.\n");
    let mut targets = Table::of_targets();
    under_load(plan, &mut targets);
    far_away(plan, &mut targets);
    filling(plan, &mut targets);
}

/// Each delivery leaves two rows, which expire over a week. Their keys are evenly spread.
fn fill(postgres: &Postgres, deliveries: u64) {
    const AT_ONCE: u64 = 2_000_000;
    let rows = 2 * deliveries;
    for first in (1..=rows).step_by(AT_ONCE as usize) {
        let (last, step) = (rows.min(first + AT_ONCE - 1), u64::from(u32::MAX) / rows);
        postgres.ask(&format!(
            "INSERT INTO hookbus_webhooks_ledger
            SELECT (lpad(to_hex(n * {step}), 8, '0') || repeat('5', 24))::uuid,
                date_trunc('second', now() + interval '1 day' + n * interval '7 days' / {rows}), repeat('d', 50)::bytea
            FROM generate_series({first}::bigint, {last}) AS n"
        ));
    }
    postgres.ask("VACUUM ANALYZE; CHECKPOINT");
}

fn under_load(plan: &Plan, targets: &mut Table) {
    let (stage, traffic) = (Stage::start(BusKind::Nats), GITHUB.all.traffic());
    let stored = plan.sized(10_000, 10_000_000);
    let start = |deliveries| {
        let postgres = Postgres::with_settings(SETTINGS);
        let bridge = stage.bridge(&(GITHUB.config() + &ledger(&postgres.url()))).started();
        bridge.await_quiet();
        if deliveries > 0 {
            fill(&postgres, deliveries);
        }
        (bridge, postgres, RefCell::new(Vec::new()))
    };
    let started = [0, stored].map(|deliveries| attempt(|| start(deliveries)));
    let running =
        warmed(started, |(bridge, ..)| stage.measure(bridge, &traffic, plan.warm_up(10.0)));
    let results = in_turns(plan.rounds(ROUNDS), &running, |(bridge, postgres, server_cpu)| {
        let published = || bridge.metric(r#"deliveries_total{source="code",outcome="published"}"#);
        let (before, earlier) = (Cpu::of(postgres.pids()[0]), published());
        let figures = stage.measure(bridge, &traffic, plan.round(ROUND_SECONDS));
        let seconds = Cpu::of(postgres.pids()[0]).seconds_since(&before);
        server_cpu.borrow_mut().push(seconds / (published() - earlier));
        figures
    });

    let mut table =
        Table::new(&["Stored", "Deliveries/s", "hookbus's CPU", "PostgreSQL's CPU", "p99"]);
    for ((deliveries, entrant), result) in [0, stored].iter().zip(&running).zip(&results) {
        let row = entrant.as_ref().and_then(|(.., server_cpu)| {
            let figures = result.as_ref()?.typical();
            let times = [figures.cpu, median(server_cpu.borrow().clone()), figures.p99].map(time);
            Ok([format!("{:.0}", figures.per_second)].into_iter().chain(times).collect())
        });
        table.row(&[&deliveries.to_string()], row.map_err(Clone::clone));
    }
    let empty = running[0].as_ref().ok().filter(|_| results[0].is_ok());
    let bytes = "SELECT pg_total_relation_size('hookbus_webhooks_ledger') * 2 / count(*) FROM hookbus_webhooks_ledger";
    let bytes = empty.map(|(_, postgres, _)| number(postgres, bytes));
    targets.target(
        "Table and indexes for each delivery, not vacuumed by hand",
        Bound::AtMost(400.0),
        " B",
        bytes,
    );
    let cpu = empty.map(|(.., server_cpu)| median(server_cpu.borrow().clone()) * 1e6);
    targets.target("PostgreSQL's CPU for each delivery", Bound::AtMost(50.0), " µs", cpu);
    let per_second = |index: usize| typical(&results[index]).map(|figures| figures.per_second);
    let share = ratio(per_second(1), per_second(0)).map(|share| share * 100.0);
    targets.target(
        &format!("{stored} stored: throughput, against empty"),
        Bound::AtLeast(70.0),
        "%",
        share,
    );
}

fn far_away(plan: &Plan, targets: &mut Table) {
    let (stage, postgres, valkey) =
        (Stage::start(BusKind::Nats), Postgres::start(), Valkey::start());
    let [broker, postgres, valkey] =
        [&stage.url(), &postgres.url(), &valkey.url()].map(|url| Distant::new(url, ROUND_TRIP));
    for (title, config) in [
        ("PostgreSQL", ledger(&postgres.url)),
        ("Redis", format!("ledger = {{ kind = 'redis', url = '{}' }}", valkey.url)),
        ("NATS", "ledger.kind = 'nats'".into()),
    ] {
        let round_trips = attempt(|| {
            let mut bridge = stage.bridge(&config);
            bridge.configure(&format!("sink.url = '{}'", broker.url));
            let (bridge, traffic) =
                (bridge.started(), Traffic { per_second: Some(100.0), ..GITHUB.all.traffic() });
            bridge.await_metric("ledger_up", 1.0);
            stage.measure(&bridge, &traffic, plan.warm_up(1.0));
            stage.measure(&bridge, &traffic, plan.round(3.0)).p50 / ROUND_TRIP.as_secs_f64()
        });
        let what =
            format!("{title} ledger and broker {ROUND_TRIP:?} away, 100 a second: median latency");
        targets.target(&what, Bound::Under(2.5), " round trips", round_trips.ok());
    }
}

/// The seconds that a command takes, and its peak memory.
fn timed(bridge: &Bridge, arguments: &[&str]) -> (f64, f64) {
    let (started, mut peak) = (Instant::now(), 0.0_f64);
    let mut process = Process::spawn(bridge.command(arguments), &bridge.path("log"));
    let seconds = time_until("the command ends", started, || {
        peak = peak.max(peak_mebibytes(process.pid()));
        process
            .exit_status()
            .inspect(|status| assert!(status.success(), "{}", bridge.log()))
            .is_some()
    });
    (seconds, peak)
}

fn filling(plan: &Plan, targets: &mut Table) {
    let mut table = Table::new(&["Into PostgreSQL", "Entries", "Entries/s", "Peak memory"]);
    for deliveries in plan.sized([100, 1000], [10_000, 100_000]) {
        let (stage, postgres) = (Stage::start(BusKind::Nats), Postgres::with_settings(SETTINGS));
        let (mut old, mut new) =
            (stage.bridge("").started(), stage.bridge(&ledger(&postgres.url())));
        new.configure("ledger.lease = '4s'");
        GITHUB.all.traffic().send(old.port, Limit::Count(deliveries));
        old.stop();
        let old_config = old.path("hookbus.toml").display().to_string();
        for arguments in [&["ledger", "copy", "--from", &old_config][..], &["ledger", "rebuild"]] {
            let (seconds, peak) = timed(&new, arguments);
            if arguments[1] == "copy" {
                // The first rebuild after a move also waits for publishes that may be under way.
                new.run(&["ledger", "rebuild"]).expect(true, &[]);
            }
            // The ledger's own few entries live for years, and stay.
            let remove = "WITH gone AS (DELETE FROM hookbus_webhooks_ledger WHERE expires_at < now() + interval '1 year' RETURNING 1) SELECT count(*) FROM gone";
            let entries = number(&postgres, remove);
            postgres.ask("VACUUM");
            assert!(entries >= 2.0 * deliveries as f64, "{entries} entries");
            let cells = vec![
                entries.to_string(),
                format!("{:.0}", entries / seconds),
                format!("{peak:.0} MiB"),
            ];
            table.row(&[arguments[1]], Ok(cells));
            let what = format!("`ledger {}` of {deliveries} deliveries", arguments[1]);
            targets.target(&what, Bound::AtLeast(20_000.0), " entries/s", Some(entries / seconds));
        }
    }
}
