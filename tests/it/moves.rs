//! Another bus, another ledger, or a copy of a data folder.

use crate::harness::*;
use crate::recovery::{copies, crash_during};

on_each!([nats, kafka, rabbitmq][a_resend_to_another_cluster_is_published_with_a_mark]);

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
            bridge.await_log("may have lost records");
        }
    }

    #[test]
    fn a_wrong_ledger_url_and_the_way_back_are_both_noticed() {
        let (right, wrong) = (Valkey::start(), Valkey::start());
        let mut bridge = Bridge::start(&(redis_ledger(&right) + "ledger.lease = '4s'"));
        bridge.expect(&github("before"), 200, "published");
        bridge.configure(&redis_ledger(&wrong));
        bridge.reload();
        bridge.deliver(&github("before"));
        bridge.await_log("may have lost records");
        bridge.await_metric("ledger_incomplete", 0.0);
        bridge.expect(&github("meanwhile"), 200, "published");
        bridge.configure(&redis_ledger(&right));
        bridge.restart();
        bridge.expect(&github("before"), 200, "duplicate");
        bridge.deliver(&github("meanwhile"));
        assert_eq!(["before", "meanwhile"].map(|id| copies(&bridge.events(), id).0), [1, 1]);
    }

    #[test]
    fn a_copy_of_a_data_folder_is_another_replica() {
        let (valkey, mut bus) = (Valkey::start(), Bus::start(BusKind::Nats));
        let config = bus.config() + &redis_ledger(&valkey) + "ledger.lease = '4s'";
        let (mut original, copy) = (Bridge::new(&config), Bridge::new(&config));
        crash_during(&mut original, "claimed", &github("unsent"));
        let mut cp = std::process::Command::new("cp");
        Output::of(cp.arg("-a").arg(original.data_dir()).arg(copy.data_dir())).expect(true, &[]);
        let copy = copy.started();
        copy.deliver(&github("unsent"));
        assert_eq!(copies(&bus.events(&copy), "unsent"), (0, 1), "the original may only be frozen");
    }
}
