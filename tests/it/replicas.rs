//! Two replicas on one ledger.
#![cfg(all(feature = "redis", feature = "nats"))]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::harness::*;
use crate::recovery::{copies, crash_during};
use crate::servers::Valkey;

on_each!([nats, kafka, rabbitmq] [a_dead_replicas_claims_are_settled_without_a_retry, replacing_replicas_under_load_fails_no_delivery]);

/// The ledger that goes with a broker.
fn shared_ledger(kind: BusKind) -> (Option<Valkey>, String) {
    if kind == BusKind::Nats {
        return (None, "ledger.kind = 'nats'\n".into());
    }
    let (valkey, config) = redis_ledger();
    (Some(valkey), config)
}

fn redis_ledger() -> (Valkey, String) {
    let valkey = Valkey::with_args(&["--appendfsync", "always"]);
    let config = crate::ledger_outages::redis_ledger(&valkey);
    (valkey, config)
}

fn a_dead_replicas_claims_are_settled_without_a_retry(kind: BusKind) {
    let mut bus = Bus::start(kind);
    if kind == BusKind::Nats {
        // So short that only asking the stream can prevent a second message.
        bus.create("WEBHOOKS", r#"{"subjects": ["webhooks.>"], "duplicate_window": 100000000}"#);
    }
    let (_valkey, ledger) = shared_ledger(kind);
    let [mut doomed, survivor] =
        [(); 2].map(|()| bus.bridge(&format!("{ledger}ledger.lease = '4s'")));

    crash_during(&mut doomed, "confirmed", &github("landed"));
    survivor.await_log("settled abandoned claims");
    let answer = survivor.deliver(&github("landed"));
    crash_during(&mut doomed, "claimed", &github("unsent"));
    survivor.deliver(&github("unsent"));

    let events = bus.events(&survivor);
    let landed =
        if kind == BusKind::RabbitMq { ((1, 1), "published") } else { ((1, 0), "duplicate") };
    assert_eq!((copies(&events, "landed"), answer.outcome().1), landed);
    assert_eq!(
        copies(&events, "unsent"),
        (0, 1),
        "the survivor cannot know that the other is not just frozen"
    );
}

fn replacing_replicas_under_load_fails_no_delivery(kind: BusKind) {
    let mut bus = Bus::start(kind);
    bus.with_bodies = false;
    let (_valkey, ledger) = shared_ledger(kind);
    let mut replicas = [(); 2].map(|()| bus.bridge(&format!("{ledger}shutdown.grace = '2s'")));
    let ports = replicas.each_ref().map(|replica| (replica.port, replica.admin_port));
    let (ready, done, sent) =
        ([(); 2].map(|()| AtomicBool::new(true)), AtomicBool::new(false), AtomicUsize::new(0));

    // Like a load balancer: it goes by readiness, a little late, and keeps its connections.
    let probe = async {
        while !done.load(SeqCst) {
            for (ready, (_, admin_port)) in ready.iter().zip(ports) {
                ready.store(
                    Connection::once(admin_port, &Request::get("/readyz"))
                        .await
                        .is_ok_and(|response| response.status == 200),
                    SeqCst,
                );
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let sender = async |_| {
        let mut connections = [None, None];
        while !done.load(SeqCst) && sent.load(SeqCst) < 200_000 {
            let number = sent.fetch_add(1, SeqCst);
            let replica = (number..number + 2)
                .map(|turn| turn % 2)
                .find(|replica| ready[*replica].load(SeqCst))
                .unwrap();
            connections[1 - replica].take_if(|_| !ready[1 - replica].load(SeqCst));
            let mut connection = match connections[replica].take() {
                Some(connection) => connection,
                None => Connection::open(ports[replica].0).await.unwrap(),
            };
            let response = connection.send(&github(&format!("{number:06}"))).await.unwrap();
            assert_eq!(response.outcome(), (200, "published"));
            connections[replica] =
                (response.header("connection") != Some("close")).then_some(connection);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            block_on(futures_util::future::join(
                probe,
                futures_util::future::join_all((0..8).map(sender)),
            ))
        });
        let _stop_the_load = OnDrop(|| done.store(true, SeqCst));
        for replica in &mut replicas {
            std::thread::sleep(Duration::from_secs(1));
            replica.stop();
            replica.restart();
        }
        std::thread::sleep(Duration::from_secs(1));
    });
    assert!(sent.load(SeqCst) > 200);
    assert!(
        bus.ids(&replicas[0])
            == (0..sent.load(SeqCst)).map(|number| format!("{number:06}")).collect::<Vec<_>>()
    );
}

#[test]
fn a_ledger_outage_is_spooled_then_bypassed_with_a_mark_and_recorded_after() {
    let mut bus = Bus::start(BusKind::Nats);
    bus.create("WEBHOOKS", r#"{"subjects": ["webhooks.>"], "duplicate_window": 100000000}"#);
    let (valkey, ledger) = redis_ledger();
    let [mut bypassing, waiting] = ["5s", "never"].map(|after| {
        bus.bridge(&format!(
            "{ledger}ledger.bypass_after = '{after}'\nsources.code.deadline = '1s'"
        ))
    });
    bypassing.await_quiet();
    waiting.await_quiet();
    // It refuses writes and keeps running, since a restart would be a reason for marks by itself.
    valkey.ask("CONFIG SET min-replicas-to-write 1");
    bypassing.expect(&github("spooled"), 503, "spooled");
    waiting.expect(&github("waits"), 503, "spooled");
    assert_eq!(bus.ids(&waiting), [""; 0]);

    bypassing.await_metric("spool_deliveries", 0.0);
    bypassing.expect(&github("bypassed"), 200, "published");
    bypassing.expect(&github("bypassed"), 200, "duplicate");
    waiting.expect(&github("waits"), 503, "spooled");
    bypassing.restart();
    valkey.ask("CONFIG SET min-replicas-to-write 0");
    bypassing.await_quiet();
    waiting.await_quiet();
    waiting.expect(&github("spooled"), 200, "duplicate");
    waiting.expect(&github("bypassed"), 200, "duplicate");
    let events = bus.events(&waiting);
    assert_eq!(
        ["spooled", "bypassed", "waits"].map(|id| copies(&events, id)),
        [(0, 1), (0, 1), (1, 0)]
    );
}
