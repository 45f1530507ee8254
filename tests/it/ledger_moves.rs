//! Refilling a ledger from the bus, copying one into another, and watching its size.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::harness::*;
use crate::recovery::copies;

const SHORT_LEASE: &str = "ledger.lease = '4s'\n";

on_each!([file, nats, kafka][a_lost_ledger_is_refilled_from_the_bus]);

/// On NATS, the stream's own memory of IDs would hide the ledger's mistakes.
fn forgetful_bus(kind: BusKind, more: &str) -> Bus {
    let bus = Bus::start(kind);
    if kind == BusKind::Nats {
        bus.create(
            "WEBHOOKS",
            &format!(r#"{{"subjects": ["webhooks.>"], "duplicate_window": 100000000{more}}}"#),
        );
    }
    bus
}

fn lose_ledger(bridge: &mut Bridge) {
    bridge.stop();
    for name in ["ledger", "last-ledger", "replica"] {
        let path = bridge.data_dir().join(name);
        let _ = std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path));
    }
    std::thread::sleep(Duration::from_millis(200));
}

fn a_lost_ledger_is_refilled_from_the_bus(kind: BusKind) {
    let mut bus = forgetful_bus(kind, "");
    let mut bridge =
        bus.bridge("ledger.lease = '10s'\nbodies.url = 'bodies'\nsink.max_message_size = '10KiB'");
    let (small, big) = (r#"{"after": 1}"#.to_owned(), format!("{{{}}}", " ".repeat(20_000)));
    for (id, body) in [("small", &*small), ("big", &*big)] {
        bridge.expect(&github_body("push", id, body), 200, "published");
    }
    bridge.expect(&github_body("push", "held", "not JSON"), 200, "quarantined");
    assert_eq!(bridge.metric("ledger_incomplete"), 0.0);
    lose_ledger(&mut bridge);

    bridge.restart();
    bridge.deliver(&github("meanwhile"));
    assert_eq!(bridge.await_log("the ledger is new or may have lost records")["level"], "ERROR");
    bridge.await_log("the ledger is refilled");
    assert_eq!(bridge.metric("ledger_incomplete"), 0.0);
    for (id, body) in [("small", &*small), ("big", &*big)] {
        bridge.expect(&github_body("push", id, body), 200, "duplicate");
        bridge.expect(&github_body("push", &format!("{id} again"), body), 200, "published");
    }
    bridge.expect(&github_body("push", "held", "{}"), 200, "published");
    bridge.expect(&github("later"), 200, "published");
    let events = bus.events(&bridge);
    assert_eq!(
        ["meanwhile", "later", "held"].map(|id| copies(&events, id)),
        [(0, 1), (1, 0), (1, 0)]
    );
    let mut repeats: Vec<_> = events.iter().filter_map(|seen| seen.get("repeatof")).collect();
    repeats.sort_unstable();
    assert_eq!(repeats, ["big", "small"]);

    bridge.run(&["ledger", "rebuild"]).expect(true, &["refilled from 8 messages"]);
    lose_ledger(&mut bridge);
    bridge.configure(SHORT_LEASE);
    bridge.run(&["ledger", "rebuild"]).expect(true, &["refilled from 8 messages"]);
    bridge.restart();
    bridge.expect(&github("later"), 200, "duplicate");
    assert_eq!(bridge.metric("ledger_incomplete"), 0.0);
}

#[cfg(feature = "nats")]
#[test]
fn what_the_bus_has_dropped_stays_in_doubt() {
    let mut bus = forgetful_bus(BusKind::Nats, r#", "max_msgs": 4"#);
    let mut bridge = Bridge::new(&(bus.config() + SHORT_LEASE)).started();
    (0..5).for_each(|id| drop(bridge.expect(&github(&id.to_string()), 200, "published")));
    lose_ledger(&mut bridge);
    bridge.run(&["ledger", "rebuild"]).expect(true, &["no longer has the messages from before"]);
    bridge.restart();
    bridge.expect(&github("4"), 200, "duplicate");
    bridge.expect(&github("0"), 200, "published");
    // Stripe says when an event occurred, so a later one cannot be among those that were dropped.
    for (id, created) in [("evt_old", now() - 3600), ("evt_new", now() + 700)] {
        bridge.expect(
            &stripe(&serde_json::json!({ "id": id, "type": "invoice.paid", "created": created })),
            200,
            "published",
        );
    }
    let events = bus.events(&bridge);
    assert_eq!(["0", "evt_old", "evt_new"].map(|id| copies(&events, id)), [(0, 1), (0, 1), (1, 0)]);
}

#[cfg(feature = "rabbitmq")]
#[test]
fn on_rabbitmq_marks_end_when_no_resend_from_before_the_loss_can_come() {
    let mut bus = Bus::start(BusKind::RabbitMq);
    let mut bridge = bus.bridge("sources.code.retention = '10s'");
    bridge.expect(&github("first"), 200, "published");
    bridge.stop();
    std::fs::remove_dir_all(bridge.data_dir().join("ledger")).unwrap();
    bridge.restart();
    bridge.expect(&github("first"), 200, "published");
    bridge.run(&["ledger", "rebuild"]).expect(false, &["keeps no history"]);
    bridge.await_metric("ledger_incomplete", 0.0);
    bridge.expect(&github("later"), 200, "published");
    let events = bus.events(&bridge);
    assert_eq!(["first", "later"].map(|id| copies(&events, id)), [(1, 1), (1, 0)]);
}

#[test]
fn what_a_power_cut_took_from_the_embedded_ledger_is_read_again() {
    let mut bridge = Bridge::start(SHORT_LEASE);
    bridge.expect(&github("synced"), 200, "published");
    bridge.stop();
    let (ledger, earlier) = (bridge.data_dir().join("ledger"), bridge.path("earlier"));
    Output::of(std::process::Command::new("cp").arg("-a").arg(&ledger).arg(&earlier))
        .expect(true, &[]);
    bridge.restart();
    bridge.expect(&github("unsynced"), 200, "published");
    assert_eq!(bridge.metric("ledger_incomplete"), 0.0);
    bridge.kill();
    std::fs::remove_dir_all(&ledger).and_then(|()| std::fs::rename(&earlier, &ledger)).unwrap();
    std::fs::write(ledger.join("boot"), "0 the ID of an earlier boot").unwrap();
    bridge.restart();
    bridge.await_log("the ledger is refilled");
    bridge.expect(&github("unsynced"), 200, "duplicate");
}

#[test]
fn status_works_beside_a_server_and_without_one() {
    let mut bridge = Bridge::start("");
    let stop = AtomicBool::new(false);
    let status = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..100_000).take_while(|_| !stop.load(SeqCst)) {
                bridge.post(&github(&number.to_string()));
            }
        });
        let _stop = OnDrop(|| stop.store(true, SeqCst));
        bridge.run(&["ledger", "status", "--over", "1s"])
    });
    status.expect(true, &["embedded: about", "is full in"]);
    eventually("its size is a metric", 30, || {
        (bridge.metric("ledger_entries") > 10.0).then_some(())
    });
    assert!(bridge.metric("ledger_limit_bytes") > bridge.metric("ledger_bytes"));
    bridge.stop();
    let status = bridge.run(&["ledger", "status", "--json"]).expect(true, &[]).stdout;
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    assert!(status["entries"].as_u64().unwrap() >= 2 * bridge.events().len() as u64, "{status}");
}

#[cfg(all(feature = "postgres", feature = "redis", feature = "nats", feature = "rabbitmq"))]
mod shared {
    use hookbus::internals::{Checkpoint, now_ms, timestamp};

    use super::*;
    use crate::ledger_contract::{key, open, settings, write};
    use crate::ledger_outages::redis_ledger;
    use crate::postgres::postgres_ledger;
    use crate::servers::{Postgres, Valkey};

    fn copy(from: &Bridge, to: &Bridge) -> Output {
        to.run(&["ledger", "copy", "--from", from.path("hookbus.toml").to_str().unwrap()])
    }

    #[test]
    fn what_redis_lost_in_a_restart_is_read_again() {
        let mut valkey = Valkey::with_args(&["--appendonly", "no", "--maxmemory", "64mb"]);
        let bridge = Bridge::start(&(redis_ledger(&valkey) + SHORT_LEASE));
        bridge.expect(&github("saved"), 200, "published");
        bridge.run(&["ledger", "status", "--over", "1s"]).expect(true, &["limit: 64.0 MiB"]);
        valkey.ask("SAVE");
        bridge.expect(&github("unsaved"), 200, "published");
        valkey.restart();
        bridge.await_log("the ledger is refilled");
        bridge.expect(&github("unsaved"), 200, "duplicate");
    }

    /// The steps are those of the manual. RabbitMQ keeps no history that could make up for them.
    #[test]
    fn a_live_installation_moves_without_an_unmarked_duplicate() {
        let (valkey, postgres, mut bus) =
            (Valkey::start(), Postgres::start(), Bus::start(BusKind::RabbitMq));
        let [mut old, mut new] = [redis_ledger(&valkey), postgres_ledger(&postgres.url())]
            .map(|ledger| [(); 2].map(|()| Bridge::new(&(bus.config() + &ledger)).only(&["code"])));
        let ports: Vec<_> = old.iter().chain(&new).map(|replica| replica.port).collect();
        old.iter_mut().for_each(Bridge::restart);
        let (stop, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
        let send = |number: usize| {
            let answer = || {
                let port = ports[rand::random_range(0..ports.len())];
                block_on(Connection::once(port, &github(&number.to_string())))
                    .ok()
                    .filter(|it| it.status == 200)
            };
            eventually("a replica takes it", 60, || (0..20).find_map(|_| answer()));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in (0..100_000).take_while(|_| !stop.load(SeqCst)) {
                    [number, number, number / 2].into_iter().for_each(send);
                    sent.store(number + 1, SeqCst);
                    std::thread::sleep(Duration::from_millis(5));
                }
            });
            let _stop = OnDrop(|| stop.store(true, SeqCst));
            copy(&old[0], &new[0]).expect(true, &["still in use"]);
            for (old, new) in old.iter_mut().zip(&mut new) {
                new.restart();
                std::thread::sleep(Duration::from_secs(1));
                old.stop();
            }
            assert_eq!(new[0].metric("ledger_incomplete"), 1.0);
            copy(&old[0], &new[0]).expect(true, &["The move is complete"]);
            new.iter().for_each(|replica| replica.await_metric("ledger_incomplete", 0.0));
        });
        (0..sent.load(SeqCst))
            .for_each(|id| drop(new[0].expect(&github(&id.to_string()), 200, "duplicate")));
        new[1].expect(&github("after"), 200, "published");
        let events = bus.events(&new[0]);
        assert_eq!(copies(&events, "after"), (1, 0));
        let mut unmarked: Vec<_> =
            events.iter().filter(|it| it.get("indoubt").is_none()).map(Seen::id).collect();
        unmarked.sort_unstable();
        assert!(unmarked.len() > 50 && unmarked.windows(2).all(|pair| pair[0] != pair[1]));
    }

    #[test]
    fn each_kind_can_be_copied_into_another_and_no_newer_entry_is_replaced() {
        let (valkey, postgres, bus) =
            (Valkey::start(), Postgres::start(), forgetful_bus(BusKind::Nats, ""));
        let ledgers = [
            String::new(),
            postgres_ledger(&postgres.url()),
            "ledger.kind = 'nats'\n".into(),
            redis_ledger(&valkey),
            String::new(),
        ];
        let mut bridges =
            ledgers.map(|ledger| Bridge::new(&(bus.config() + &ledger + SHORT_LEASE)));
        let checkpoint =
            |ms| Checkpoint { floor: timestamp(0), reached: timestamp(ms) }.encode(ms + 600_000);
        let (older, newer) = (checkpoint(now_ms()), checkpoint(now_ms() + 1000));
        bridges[0].restart();
        bridges[0].expect(&github("done"), 200, "published");
        bridges[0].expect(&github_body("push", "held", "not JSON"), 200, "quarantined");
        copy(&bridges[0], &bridges[1]).expect(false, &["stop the server"]);
        bridges[0].stop();
        for (bridge, name, entry) in
            [(0, "copied", &older), (0, "newer", &older), (1, "newer", &newer)]
        {
            let store = open(&settings(&bridges[bridge]), 1);
            write(&*store, key(name), None, entry.clone());
            block_on(async move { store.close().await }).unwrap();
        }
        for [from, to] in
            [&bridges[..2]].into_iter().chain(bridges.windows(2)).map(|pair| [&pair[0], &pair[1]])
        {
            copy(from, to).expect(true, &["The move is complete"]);
        }
        copy(&bridges[1], &bridges[1]).expect(false, &["the same ledger"]);

        let last = &mut bridges[4];
        let store = open(&settings(last), 1);
        let stored =
            ["copied", "newer"].map(|name| block_on(store.get(key(name))).unwrap().unwrap().entry);
        assert_eq!(stored, [older, newer]);
        assert!(["done", "held"].iter().all(|id| block_on(store.get(key(id))).unwrap().is_some()));
        drop(store);
        last.restart();
        last.expect(&github("done"), 200, "duplicate");
    }
}
