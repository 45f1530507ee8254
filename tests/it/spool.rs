//! What waits in the spool, and `hookbus spool`.

use std::time::Duration;

use crate::harness::*;
use crate::recovery::copies;

on_each!([file, kafka][the_deliveries_of_a_removed_source_go_to_quarantine]);

fn spool(bridge: &Bridge, arguments: &str) -> Output {
    bridge.run(&["spool"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

/// A bridge whose file sink is broken, with `count` deliveries in its spool.
fn with_spooled(config: &str, count: usize) -> (Bus, Bridge) {
    let mut bus = Bus::start(BusKind::File);
    let bridge = bus.bridge(&format!("sources.code.deadline = '1s'\n{config}"));
    bus.stop(&bridge);
    for number in 0..count {
        bridge.expect(&github(&number.to_string()), 503, "spooled");
    }
    (bus, bridge)
}

#[test]
fn a_full_spool_refuses_the_new_loudly_and_keeps_the_old() {
    let (mut bus, bridge) = with_spooled("spool.max_size = '1500B'", 3);
    let refused = bridge.expect(
        &github_body("push", "big", format!("{{{}}}", " ".repeat(600))),
        503,
        "unavailable",
    );
    assert!(refused.header("retry-after").is_some());
    assert_eq!(bridge.await_log("the spool is full")["level"], "ERROR");
    bus.resume(&bridge);
    bridge.await_quiet();
    assert_eq!(bus.ids(&bridge), ["0", "1", "2"]);
}

#[test]
fn the_volume_of_a_replica_that_is_gone_is_drained_to_where_the_config_says() {
    for through_a_server in [false, true] {
        let (mut bus, mut gone) = with_spooled("", 3);
        let mut operator = Bridge::new("").only(&["code"]);
        if through_a_server {
            operator.restart();
        }
        let on_volume = format!("--data-dir {}", gone.data_dir().display());
        spool(&operator, &format!("drain {on_volume}"))
            .expect(false, &["a server is using", "code: 3 waiting"]);
        gone.kill();
        bus.resume(&gone);
        spool(&operator, &format!("status {on_volume}")).expect(true, &["code: 3 waiting"]);
        spool(&operator, &format!("drain {on_volume}")).expect(true, &["The spool is empty"]);
        spool(&operator, &format!("status {on_volume}")).expect(true, &["The spool is empty"]);
        assert_eq!(bus.ids(&operator), ["0", "1", "2"]);
        assert_eq!(bus.ids(&gone), [""; 0]);
        assert!(operator.events().iter().all(|seen| seen.get("indoubt").is_none()));
    }
}

#[test]
fn what_a_dead_volumes_own_ledger_has_seen_is_marked() {
    let (mut bus, mut gone) = with_spooled("", 1);
    gone.kill();
    bus.resume(&gone);
    gone.spawn(Some("drained:1"));
    gone.await_exit();
    let operator = Bridge::new("");
    spool(&operator, &format!("drain --data-dir {}", gone.data_dir().display())).expect(true, &[]);
    assert_eq!((copies(&gone.events(), "0"), copies(&operator.events(), "0")), ((1, 0), (0, 1)));
}

#[test]
fn drain_says_why_nothing_leaves() {
    let (mut bus, mut bridge) = with_spooled("", 1);
    spool(&bridge, "drain --patience 1s")
        .expect(false, &["not draining", "code: 1 waiting", "cannot open"]);
    bridge.kill();
    bridge.configure("sources.code.secrets = [{ file = 'not needed' }]");
    spool(&bridge, "drain --patience 1s").expect(false, &["not draining", "cannot open"]);
    bus.resume(&bridge);
    spool(&bridge, "drain").expect(true, &["The spool is empty"]);
    assert_eq!(bus.ids(&bridge), ["0"]);
}

fn the_deliveries_of_a_removed_source_go_to_quarantine(kind: BusKind) {
    let mut bus = Bus::start(kind);
    let mut bridge = bus.bridge("sources.code.deadline = '1s'");
    bus.stop(&bridge);
    bridge.await_metric("broker_up", 0.0);
    bridge.expect(&github("orphan"), 503, "spooled");
    let config = std::fs::read_to_string(bridge.path("hookbus.toml")).unwrap();
    bridge.write("hookbus.toml", config.replace("sources.code", "sources.renamed"));
    bridge.restart();
    bus.resume(&bridge);
    spool(&bridge, "drain").expect(true, &["The spool is empty"]);
    let list = ["quarantine", "list", "--source", "code"];
    bridge.run(&list).expect(true, &["1 × its source is not in the config"]);

    bridge.write("hookbus.toml", config);
    bridge.reload();
    bridge.run(&["quarantine", "release"]).expect(true, &["1 released"]);
    assert_eq!(copies(&bus.events(&bridge), "orphan"), (1, 0));
}

#[test]
fn what_can_never_be_published_leaves_room_for_others_and_can_be_discarded() {
    let mut bus = Bus::start(BusKind::File);
    let config =
        "spool.max_size = '40KB'\nsink.max_message_size = '2KB'\nsources.billing.deadline = '1s'";
    let mut bridge = Bridge::new(config).only(&["code", "billing"]).started();
    bridge
        .run(&["check"])
        .expect(true, &["a larger one would stay in the spool; set `bodies.url`"]);
    let padded = |bytes| format!("{{{}}}", " ".repeat(bytes));
    let mut answers =
        (0..100).map(|it| bridge.post(&github_body("push", &format!("big-{it}"), padded(3000))));
    let kept = answers.position(|answer| answer.outcome() == (503, "unavailable")).unwrap();
    bus.stop(&bridge);
    let invoice = serde_json::json!({ "id": "evt_1", "type": "invoice.paid", "data": { "object": {} }, "text": padded(1500) });
    for id in ["evt_1", "evt_2", "evt_3"] {
        let mut invoice = invoice.clone();
        invoice["id"] = id.into();
        bridge.expect(&stripe(&invoice), 503, "spooled");
    }

    spool(&bridge, "discard").expect(false, &["cannot be undone"]);
    spool(&bridge, "discard --older-than 1h").expect(true, &["0 discarded"]);
    spool(&bridge, "discard --larger-than 2KB --dry-run")
        .expect(true, &[&format!("{kept} would be discarded"), "code  push"]);
    spool(&bridge, "discard --id big-0 --id evt_2").expect(true, &["2 discarded"]);
    bridge.kill();
    spool(&bridge, "discard --source code --type pu*")
        .expect(true, &[&format!("{} discarded", kept - 1)]);
    bus.resume(&bridge);
    bridge.restart();
    bridge.await_quiet();
    assert_eq!(bus.ids(&bridge), ["evt_1", "evt_3"]);
}

#[test]
fn a_damaged_last_record_is_kept_logged_and_counted() {
    let (_bus, mut bridge) = with_spooled("", 1);
    bridge.kill();
    let file = std::fs::read_dir(bridge.data_dir().join("spool/code"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&file, &bytes).unwrap();
    bridge.restart();
    assert_eq!(std::fs::read(file.with_extension("damaged")).unwrap(), bytes);
    assert_eq!(bridge.await_log("a spool record is damaged")["level"], "ERROR");
    assert_eq!(bridge.metric("spool_damaged_files"), 1.0);
    spool(&bridge, "status").expect(true, &["files kept as *.damaged: 1"]);
}

#[test]
fn a_copy_older_than_the_ledgers_memory_is_marked() {
    let (mut bus, bridge) = with_spooled("sources.code.retention = '1s'", 1);
    std::thread::sleep(Duration::from_millis(1100));
    bus.resume(&bridge);
    bridge.await_quiet();
    assert_eq!(copies(&bridge.events(), "0"), (0, 1));
}

#[test]
fn raising_the_retention_does_not_bring_an_expired_record_back() {
    let (mut bus, mut bridge) = with_spooled("sources.code.retention = '1s'", 1);
    // By now the ledger has been told of this retention, and a record would have expired.
    std::thread::sleep(Duration::from_millis(1500));
    bridge.stop();
    bridge.configure("sources.code.retention = '7d'");
    bus.resume(&bridge);
    bridge.restart();
    bridge.await_quiet();
    assert_eq!(copies(&bridge.events(), "0"), (0, 1));
}
