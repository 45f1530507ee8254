//! PostgreSQL as the ledger and the shared spool.
#![cfg(feature = "postgres")]

use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::*;
use crate::recovery::copies;
use crate::servers::{Certificates, PASSWORD, PgBouncer, Postgres, Proxy, tool};

pub fn postgres_ledger(url: &str) -> String {
    format!("ledger.kind = 'postgres'\nledger.url = '{url}'\nledger.password.env = 'PASSWORD'\n")
}

fn count(postgres: &Postgres, table: &str) -> usize {
    postgres.ask(&format!("SELECT count(*) FROM hookbus_webhooks_{table}")).parse().unwrap()
}

#[test]
fn replicas_that_start_at_once_make_the_tables_once_and_installations_stay_apart() {
    let postgres = Postgres::start();
    let config = postgres_ledger(&postgres.url());
    let prefixes = ["webhooks", "webhooks", "webhooks", "webhooks", "staging.eu-1"];
    let mut replicas =
        prefixes.map(|prefix| Bridge::new(&format!("{config}sink.prefix = '{prefix}'")));
    replicas.iter_mut().for_each(|replica| replica.spawn(None));
    replicas.iter_mut().for_each(Bridge::await_ready);
    replicas.iter().for_each(Bridge::await_quiet);
    for (replica, outcome) in
        replicas.iter().zip(["published", "duplicate", "duplicate", "duplicate", "published"])
    {
        replica.expect(&github("one"), 200, outcome);
        assert!(!replica.log().contains("ERROR"), "{}", replica.log());
    }
}

#[test]
fn an_administrator_can_make_the_tables_and_a_missing_grant_is_named() {
    let postgres = Postgres::start();
    postgres.ask(
        "ALTER DATABASE hookbus OWNER TO postgres; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
    );
    let bridge = Bridge::new(&postgres_ledger(&postgres.url()));
    bridge
        .run(&["check", "--connect"])
        .expect(false, &["the CREATE grant", "hookbus destinations"]);

    let mut shell = Command::new("sh");
    shell.args(["-ec", &bridge.run(&["destinations"]).expect(true, &[]).stdout]);
    shell.env("PATH", format!("{}:/usr/bin:/bin", tool("postgres").display()));
    shell.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGDATABASE", "hookbus")]);
    Output::of(shell.env("PGPORT", postgres.port.to_string())).expect(true, &[]);
    assert!(!bridge.run(&["check", "--connect"]).expect(true, &[]).text.contains("warning"));
    let bridge = bridge.started();
    bridge.expect(&github("one"), 200, "published");
    bridge.expect(&github("one"), 200, "duplicate");
    bridge.run(&["spool", "status"]).expect(true, &["The spool is empty"]);

    postgres.ask("REVOKE DELETE ON hookbus_webhooks_spool FROM hookbus");
    bridge
        .run(&["check", "--connect"])
        .expect(false, &[r#"the DELETE grant on "hookbus_webhooks_spool""#]);
}

#[test]
fn settings_that_lose_commits_are_reported() {
    let postgres = Postgres::with_settings("fsync = off");
    postgres.ask("ALTER USER hookbus SET synchronous_commit = off");
    Bridge::new(&postgres_ledger(&postgres.url()))
        .run(&["check", "--connect"])
        .expect(true, &["fsync = off", "synchronous_commit = off"]);
}

#[test]
fn a_faulty_url_is_explained_and_never_quoted() {
    for (url, cause) in [
        ("postgres://hookbus:hunter2@db/hookbus", "holds a password"),
        ("postgres://hookbus@db/hookbus?password=hunter2", "holds a password"),
        ("mysql://hookbus:hunter2@db/hookbus", "write it as postgres://"),
        ("postgres://hookbus:p@hunter2@db/hookbus", "as %40"),
        ("postgres://hookbus@db/hookbus?sslmode=verify-ca", "needs your own authority"),
        (
            "postgres://hookbus@db/hookbus?sslmode=require&sslrootcert=system",
            "needs your own authority",
        ),
        ("postgres://db/hookbus", "name a user"),
        ("postgres://hookbus@db/hookbus?sslmode=hunter2", "`sslmode` is one of"),
    ] {
        let output = Bridge::new(&postgres_ledger(url))
            .run(&["check"])
            .expect(false, &["ledger.url", cause]);
        assert!(!output.text.contains("hunter2"), "{}", output.text);
    }
}

#[test]
fn sslmode_works_as_in_libpq() {
    let (certificates, others) = (Certificates::generate(), Certificates::generate());
    let (secured, plain) = (Postgres::secured(&certificates), Postgres::start());
    let trusting = |it: &Certificates| format!("ledger.tls.ca = '{}'", it.ca.display());
    let (right, wrong) = (&*trusting(&certificates), &*trusting(&others));
    // The certificate does not have this name, and `hostaddr` says where it leads.
    let misnamed = secured.url().replace("127.0.0.1", "db.invalid") + "?hostaddr=127.0.0.1&";
    for (url, tls, works) in [
        (secured.url(), "", true),
        (secured.url(), right, true),
        (secured.url(), wrong, false),
        (secured.url() + "?sslmode=disable", "", false),
        (secured.url() + "?sslmode=require", "", true),
        (secured.url() + "?sslmode=require", wrong, false),
        (secured.url() + "?sslmode=verify-full", "", false),
        (
            format!(
                "{}?sslmode=verify-full&sslrootcert={}",
                secured.url(),
                certificates.ca.display()
            ),
            "",
            true,
        ),
        (misnamed.clone() + "sslmode=verify-ca", right, true),
        (misnamed + "sslmode=verify-full", right, false),
        (plain.url() + "?sslmode=require", "", false),
        (plain.url(), right, false),
    ] {
        let output = Bridge::new(&(postgres_ledger(&url) + tls)).run(&["check", "--connect"]);
        assert_eq!(output.succeeded, works, "{url} {tls}: {}", output.text);
    }
}

#[test]
fn a_rotated_password_is_taken_without_a_restart() {
    let postgres = Postgres::start();
    let bridge = Bridge::new("ledger.kind = 'postgres'\nledger.url.file = 'uri'");
    bridge.write("uri", postgres.url().replace('@', &format!(":{PASSWORD}@")) + "\r\n");
    let bridge = bridge.started();
    bridge.expect(&github("before"), 200, "published");
    postgres.ask("ALTER USER hookbus PASSWORD 'n3w/p@ss'");
    bridge.write("uri", postgres.url().replace('@', ":n3w%2Fp%40ss@"));
    bridge.await_metric("reloads_total", 1.0);
    postgres
        .ask("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'hookbus'");
    bridge.expect(&github("before"), 200, "duplicate");
    bridge.expect(&github("after"), 200, "published");
    bridge.run(&["spool", "status"]).expect(true, &["The spool is empty"]);
    assert_eq!(copies(&bridge.events(), "after"), (1, 0));
    assert!(!bridge.log().contains("n3w"));
}

#[test]
fn a_host_that_hangs_does_not_hide_the_next() {
    let (postgres, hung) = (Postgres::start(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let both = postgres.url().replace('@', &format!("@{},", hung.local_addr().unwrap()));
    Bridge::new(&postgres_ledger(&both)).run(&["check", "--connect"]).expect(true, &[]);
}

#[test]
fn a_failover_between_two_statements_is_noticed() {
    let mut primary = Postgres::start();
    let standby = primary.add_standby();
    primary.ask("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
    let both = primary.url().replace('@', &format!("@127.0.0.1:{},", standby.port));
    let bridge = Bridge::start(&(postgres_ledger(&both) + "ledger.lease = '4s'"));
    bridge.expect(&github("replicated"), 200, "published");
    std::thread::sleep(Duration::from_millis(500));
    standby.promote();
    bridge.expect(&github("lost"), 200, "published");
    std::thread::sleep(Duration::from_millis(100));
    primary.kill();
    bridge.deliver(&github("lost"));
    bridge.await_log("may have lost records");
    assert_eq!(copies(&bridge.events(), "lost").0, 1);
}

#[test]
fn expired_rows_are_removed() {
    let postgres = Postgres::start();
    let bridge =
        Bridge::start(&(postgres_ledger(&postgres.url()) + "sources.code.retention = '2s'"));
    (0..200).for_each(|number| drop(bridge.expect(&github(&number.to_string()), 200, "published")));
    postgres.ask(
        "INSERT INTO hookbus_webhooks_ledger
        SELECT gen_random_uuid(), now() - interval '1 day', 'an entry that has expired' FROM generate_series(1, 20000)",
    );
    eventually("only the ledger's own few rows are left", 60, || {
        (count(&postgres, "ledger") < 20).then_some(())
    });
}

#[test]
fn a_truncated_table_is_noticed_by_the_very_next_delivery() {
    let postgres = Postgres::start();
    let bridge = Bridge::start(&postgres_ledger(&postgres.url()));
    for (id, sql) in [("one", "TRUNCATE hookbus_webhooks_ledger"), ("two", "DROP OWNED BY hookbus")]
    {
        bridge.deliver(&github(id));
        postgres.ask(sql);
        bridge.deliver(&github(id));
        let (unmarked, _) = copies(&bridge.events(), id);
        assert!(unmarked <= 1);
        bridge.await_log("may have lost records");
    }
    assert_eq!(copies(&bridge.events(), "one").0, 1);
}

#[cfg(feature = "nats")]
mod shared_spool {
    use super::*;

    fn replicas<const N: usize>(bus: &Bus, url: &str, more: &str) -> [Bridge; N] {
        [(); N].map(|()| bus.bridge(&(postgres_ledger(url) + more))).map(|it| {
            it.await_quiet();
            it
        })
    }

    fn stop_broker(bus: &mut Bus, replicas: &[&Bridge]) {
        bus.broker().kill(0);
        replicas.iter().for_each(|replica| replica.await_metric("broker_up", 0.0));
        // Until then a delivery waits for the broker to come back.
        std::thread::sleep(Duration::from_secs(2));
    }

    #[test]
    fn any_replica_shows_discards_and_drains_what_another_has_spooled() {
        let (postgres, mut bus) = (Postgres::start(), Bus::start(BusKind::Nats));
        let pooler = PgBouncer::before(&postgres);
        let [mut gone, mut other] = replicas(&bus, &pooler.url(), "");
        stop_broker(&mut bus, &[&gone, &other]);
        let big = serde_json::json!({ "text": "\u{0} é".repeat(1 << 20) }).to_string();
        gone.expect(&github_body("push", "big", &*big), 503, "spooled");
        for number in (0..600).chain(0..10) {
            gone.expect(&github(&number.to_string()), 503, "spooled");
        }
        assert_eq!((gone.metric("spool_deliveries"), count(&postgres, "spool")), (0.0, 601));
        gone.kill_and_delete_data();

        other.await_metric("shared_spool_deliveries", 601.0);
        other.run(&["spool", "status"]).expect(true, &["code: 601 waiting", "NATS"]);
        other.run(&["spool", "discard", "--id", "1"]).expect(true, &["1 discarded"]);
        other.stop();
        other.run(&["spool", "discard", "--id", "599"]).expect(true, &["1 discarded"]);
        other.run(&["spool", "status"]).expect(true, &["code: 599 waiting"]);
        bus.broker().restart(0);
        other.run(&["spool", "drain"]).expect(true, &["The spool is empty"]);
        let events = bus.events(&other);
        assert_eq!((events.len(), count(&postgres, "spool")), (599, 0));
        assert!(events.iter().all(|seen| seen.get("indoubt").is_none()));
        other.restart();
        other.expect(&github_body("push", "big", &*big), 200, "duplicate");
    }

    #[test]
    fn the_limit_is_for_all_replicas_together() {
        let (postgres, mut bus) = (Postgres::start(), Bus::start(BusKind::Nats));
        let [first, second] = replicas(
            &bus,
            &postgres.url(),
            "spool.max_size = '1MiB'\nsources.code.max_body = '200KiB'",
        );
        stop_broker(&mut bus, &[&first, &second]);
        let request = |id: usize| {
            github_body("push", &id.to_string(), format!("[{id}{}]", " ".repeat(100_000)))
        };
        (0..10).for_each(|id| drop(first.expect(&request(id), 503, "spooled")));
        second.await_metric("shared_spool_deliveries", 10.0);
        second.expect(&request(10), 503, "unavailable");
        assert_eq!(second.metric("spool_deliveries"), 0.0);
    }

    #[test]
    fn the_disk_is_used_only_while_both_are_away() {
        let (mut postgres, mut bus) = (Postgres::start(), Bus::start(BusKind::Nats));
        let [mut bridge] = replicas(&bus, &postgres.url(), "shutdown.timeout = '2s'");
        // Only time in which the broker has been there counts towards a bypass.
        std::thread::sleep(Duration::from_secs(2));
        postgres.kill();
        bridge.expect(&github("bypassed"), 200, "published");
        stop_broker(&mut bus, &[&bridge]);
        bridge.expect(&github("on disk"), 503, "spooled");
        assert_eq!(bridge.metric("spool_deliveries"), 1.0);
        bridge
            .run(&["spool", "status"])
            .expect(false, &["code: 1 waiting", "the shared spool is unknown"]);
        bridge.signal("TERM");
        assert!(!bridge.await_exit().success() && bridge.log().contains("only in `data_dir`"));

        bridge.restart();
        postgres.restart();
        bridge.await_metric("spool_deliveries", 0.0);
        bridge.kill_and_delete_data();
        bus.broker().restart(0);
        bridge.restart();
        eventually("the spool is drained", 60, || (count(&postgres, "spool") == 0).then_some(()));
        let events = bus.events(&bridge);
        assert_eq!(["bypassed", "on disk"].map(|id| copies(&events, id)), [(0, 1), (1, 0)]);
    }

    #[test]
    fn a_silent_database_does_not_make_an_answer_late() {
        let (postgres, mut bus) = (Postgres::start(), Bus::start(BusKind::Nats));
        let proxy = Proxy::to(postgres.port);
        let url = postgres.url().replace(&postgres.port.to_string(), &proxy.port().to_string());
        let [bridge] = replicas(&bus, &url, "sources.code.deadline = '2s'");
        proxy.cut_replies(true);
        let started = Instant::now();
        bridge.expect(&github("one"), 503, "spooled");
        assert!(started.elapsed() < Duration::from_secs(2));
        // It is published without the ledger, and does not wait on the disk.
        bridge.await_metric("spool_deliveries", 0.0);
        proxy.cut_replies(false);
        eventually("both spools are drained", 90, || {
            (count(&postgres, "spool") == 0).then_some(())
        });
        assert!(matches!(copies(&bus.events(&bridge), "one"), (0..=1, 1)));
    }

    #[test]
    fn a_reload_does_not_leave_a_spool_behind_in_another_database() {
        let (old, new, mut bus) = (Postgres::start(), Postgres::start(), Bus::start(BusKind::Nats));
        let [mut bridge] = replicas(&bus, &old.url(), "");
        stop_broker(&mut bus, &[&bridge]);
        bridge.expect(&github("one"), 503, "spooled");
        bridge.await_metric("shared_spool_deliveries", 1.0);
        bridge.configure(&postgres_ledger(&new.url()));
        bridge.await_log("1 deliveries wait in the spool of this one");

        // Nor does a move, which stays unfinished until it is abandoned.
        bridge.kill();
        bus.broker().restart(0);
        let earlier = Bridge::new(&(bus.config() + &postgres_ledger(&old.url())));
        let from = earlier.path("hookbus.toml").display().to_string();
        bridge
            .run(&["ledger", "copy", "--from", &from])
            .expect(false, &["1 deliveries wait in the old database"]);
        bridge.configure("ledger.lease = '4s'");
        bridge.restart();
        bridge.await_log("the ledger is being moved");
        bridge.run(&["ledger", "abandon-move"]).expect(true, &[]);
        bridge.await_log("the ledger is refilled");
    }
}
