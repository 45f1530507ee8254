//! Another bus, another ledger, or a copy of a data folder.

use crate::harness::*;
use crate::recovery::{copies, crash_during};

on_each!([nats, kafka, rabbitmq][a_resend_to_another_cluster_is_published_with_a_mark]);

mod lost_ledger {
    use super::*;
    on_each!([file, nats, kafka][a_ledger_that_is_younger_than_its_bus_is_not_trusted]);
}

fn a_resend_to_another_cluster_is_published_with_a_mark(kind: BusKind) {
    let (old, mut new) = (Bus::start(kind), Bus::start(kind));
    let mut bridge = old.bridge("");
    bridge.expect(&github("done"), 200, "published");
    bridge.expect(&github_body("push", "held", "not JSON"), 200, "quarantined");
    // Another address of the same cluster is no move.
    bridge.configure(&old.config().replace("127.0.0.1", "localhost"));
    bridge.reload();
    bridge.deliver(&github("warm"));
    bridge.expect(&github("done"), 200, "duplicate");

    bridge.configure(&new.config());
    bridge.reload();
    for outcome in ["published", "duplicate"] {
        assert_eq!(bridge.deliver(&github("done")).outcome().1, outcome);
    }
    bridge.expect(&github("new"), 200, "published");
    bridge.expect(&github_body("push", "held", "not JSON"), 200, "quarantined");
    let events = new.events(&bridge);
    assert_eq!(["done", "new"].map(|id| copies(&events, id)), [(0, 1), (1, 0)]);
    assert_eq!(new.quarantined(&bridge).len(), 1);
}

#[cfg(feature = "nats")]
#[test]
fn after_a_change_of_kind_or_prefix_resends_are_marked_and_open_claims_settle() {
    let mut bus = Bus::start(BusKind::Nats);
    let mut bridge = Bridge::new("").only(&["code"]).started();
    bridge.expect(&github("done"), 200, "published");
    crash_during(&mut bridge, "confirmed", &github("open"));
    for (config, stream) in [(bus.config(), "WEBHOOKS"), ("sink.prefix = 'moved'".into(), "MOVED")]
    {
        bridge.configure(&config);
        bridge.restart();
        for id in ["done", "open"] {
            assert_eq!(bridge.deliver(&github(id)).outcome().1, "published");
            assert_eq!(copies(&bus.read(stream), id), (0, 1));
        }
        bridge.await_quiet();
    }
}

#[cfg(feature = "nats")]
#[test]
fn a_stream_stays_the_same_bus_through_restarts_and_edits() {
    let mut bus = Bus::start(BusKind::Nats);
    let mut bridge = bus.bridge("");
    bridge.expect(&github("done"), 200, "published");
    bus.broker().restart(0);
    bus.broker().admin(&["update", "WEBHOOKS", r#"{"duplicate_window": 100000000}"#]);
    bus.broker().restart(0);
    bridge.restart();
    bridge.expect(&github("done"), 200, "duplicate");
}

fn a_ledger_that_is_younger_than_its_bus_is_not_trusted(kind: BusKind) {
    let mut bus = Bus::start(kind);
    if kind == BusKind::Nats {
        bus.create("WEBHOOKS", r#"{"subjects": ["webhooks.>"], "duplicate_window": 100000000}"#);
    }
    let mut bridge = bus.bridge("");
    bridge.expect(&github("first"), 200, "published");
    assert_eq!(bridge.metric("ledger_incomplete"), 0.0);
    bridge.stop();
    for name in ["ledger", "last-ledger", "replica"] {
        let path = bridge.data_dir().join(name);
        let _ = std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path));
    }
    std::thread::sleep(std::time::Duration::from_millis(200));
    bridge.restart();
    bridge.expect(&github("first"), 200, "published");
    bridge.expect(&github("first"), 200, "duplicate");
    assert_eq!(copies(&bus.events(&bridge), "first"), (1, 1));
    assert_eq!(bridge.metric("ledger_incomplete"), 1.0);
    assert_eq!(bridge.await_log("the ledger is new or has lost records")["level"], "ERROR");
}

#[test]
fn marks_end_when_no_resend_from_before_the_loss_can_come() {
    let mut bridge = Bridge::new("sources.code.retention = '2s'").only(&["code"]).started();
    bridge.expect(&github("first"), 200, "published");
    bridge.stop();
    std::fs::remove_dir_all(bridge.data_dir().join("ledger")).unwrap();
    bridge.restart();
    bridge.await_log("the ledger is new or has lost records");
    bridge.await_metric("ledger_incomplete", 0.0);
    bridge.expect(&github("later"), 200, "published");
    assert_eq!(copies(&bridge.events(), "later"), (1, 0));
}

#[cfg(all(feature = "redis", feature = "nats"))]
mod redis {
    use super::*;
    use crate::ledger_outages::redis_ledger;
    use crate::servers::Valkey;

    #[test]
    fn a_flush_is_noticed_by_the_very_next_delivery() {
        for (valkey, more) in [(Valkey::start(), ""), (Valkey::cluster(), "ledger.cluster = true")]
        {
            let bridge = Bridge::start(&(redis_ledger(&valkey) + more));
            let ids: Vec<_> = (0..30).map(|number| number.to_string()).collect();
            ids.iter().for_each(|id| drop(bridge.expect(&github(id), 200, "published")));
            // In the Cluster this empties one node of three.
            assert!(valkey.ask("FLUSHALL").starts_with("+OK"));
            ids.iter().for_each(|id| drop(bridge.deliver(&github(id))));
            let events = bridge.events();
            assert!(ids.iter().all(|id| copies(&events, id).0 == 1));
            assert!(events.len() > ids.len());
        }
    }

    #[test]
    fn a_wrong_ledger_url_and_the_way_back_are_both_noticed() {
        let (right, wrong) = (Valkey::start(), Valkey::start());
        let mut bridge = Bridge::start(&redis_ledger(&right));
        bridge.expect(&github("before"), 200, "published");
        bridge.configure(&redis_ledger(&wrong));
        bridge.reload();
        for id in ["before", "meanwhile"] {
            bridge.expect(&github(id), 200, "published");
        }
        bridge.configure(&redis_ledger(&right));
        bridge.restart();
        bridge.expect(&github("before"), 200, "duplicate");
        bridge.expect(&github("meanwhile"), 200, "published");
        assert_eq!(
            ["before", "meanwhile"].map(|id| copies(&bridge.events(), id)),
            [(1, 1), (0, 2)]
        );
    }

    #[test]
    fn a_copy_of_a_data_folder_is_another_replica() {
        let valkey = Valkey::start();
        let config = redis_ledger(&valkey) + "ledger.lease = '4s'";
        let (mut original, copy) = (Bridge::new(&config), Bridge::new(&config));
        crash_during(&mut original, "claimed", &github("unsent"));
        let mut cp = std::process::Command::new("cp");
        Output::of(cp.arg("-a").arg(original.data_dir()).arg(copy.data_dir())).expect(true, &[]);
        let copy = copy.started();
        copy.deliver(&github("unsent"));
        assert_eq!(copies(&copy.events(), "unsent"), (0, 1), "the original may only be frozen");
    }
}
