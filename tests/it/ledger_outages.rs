//! A shared ledger that is away, full, failing over, or edited by hand.
#![cfg(all(feature = "redis", feature = "nats"))]

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use serde_json::json;

use crate::catalogue::signer::{Signer, edited};
use crate::harness::*;
use crate::recovery::copies;
use crate::servers::{Broker, BrokerKind, SENTINEL_MASTER, Valkey};

pub fn redis_ledger(valkey: &Valkey) -> String {
    format!("ledger.kind = 'redis'\nledger.url = '{}'\n", valkey.url())
}

#[test]
fn a_planned_failover_forgets_nothing() {
    let mut valkey = Valkey::sentinel();
    let mut bridge = Bridge::start(&format!(
        "{}ledger.sentinel_master = '{SENTINEL_MASTER}'",
        redis_ledger(&valkey)
    ));
    bridge.await_quiet();
    bridge.expect(&github("before"), 200, "published");
    valkey.fail_over();
    for number in 0..150 {
        bridge.deliver(&github(&number.to_string()));
        std::thread::sleep(Duration::from_millis(20));
    }
    bridge.await_quiet();
    // A new connection goes to the new primary, whatever the old one did.
    bridge.stop();
    bridge.restart();
    (0..150).for_each(|number| drop(bridge.deliver(&github(&number.to_string()))));
    assert_eq!(bridge.events().len(), 151);
    bridge.await_metric("ledger_incomplete", 0.0);
}

#[test]
fn a_source_that_holds_repeats_waits_for_the_ledger() {
    let (mut valkey, mailgun) =
        (Valkey::with_args(&["--appendfsync", "always"]), Signer::new("mailgun"));
    let config = format!(
        "{}ledger.bypass_after = '1s'\nsources.mailgun.deadline = '1s'\nsources.code = {{ sender = 'github', secrets = [{{ env = 'SECRET' }}] }}",
        redis_ledger(&valkey)
    );
    let bridge = mailgun.bridge(&mailgun.host(), &[], &config);
    let honest = mailgun.post(&json!({ "event-data": { "id": "1", "event": "delivered" } }));
    bridge.expect(&honest, 200, "published");
    valkey.kill();
    bridge.deliver(&github("bypasses"));
    bridge.expect(&edited(&honest, "delivered", "failed"), 503, "spooled");
    valkey.restart();
    bridge.await_quiet();
    assert_eq!((bridge.events().len(), bridge.quarantined().len()), (2, 1));
}

#[test]
fn a_full_redis_is_one_outage_and_is_bypassed() {
    let valkey = Valkey::with_args(&["--maxmemory", "3mb"]);
    let bridge = Bridge::start(&format!(
        "{}ledger.bypass_after = '3s'\nsources.code.deadline = '1s'",
        redis_ledger(&valkey)
    ));
    let (started, port) = (Instant::now(), bridge.port);
    let sender = async |lane| {
        let mut connection = Connection::open(port).await.unwrap();
        for number in (0..20_000).take_while(|_| started.elapsed() < Duration::from_secs(120)) {
            connection.send(&github(&format!("{lane}-{number}"))).await.unwrap();
            if number % 50 == 0 && bridge.log().contains("marked indoubt") {
                return;
            }
        }
        panic!("the bypass has not begun");
    };
    block_on(futures_util::stream::iter(0..8).for_each_concurrent(None, sender));
    bridge.await_metric("spool_deliveries", 0.0);
    assert!(bridge.log().matches(r#""message":"connected","service":"ledger""#).count() <= 2);
    assert!(valkey.ask("CONFIG SET maxmemory 64mb").starts_with("+OK"));
    bridge.await_quiet();
    let events = bridge.events();
    bridge.expect(&github(events.last().unwrap().id()), 200, "duplicate");
}

#[test]
fn notes_take_disk_space_and_not_memory() {
    let (mut valkey, count) = (Valkey::start(), sized(4000, 400_000));
    let bridge = Bridge::start(&format!("{}ledger.bypass_after = '1s'", redis_ledger(&valkey)));
    bridge.await_quiet();
    valkey.kill();
    bridge.deliver(&github("first"));
    let post = |numbers: std::ops::Range<u32>| {
        let sender = async |first| {
            let mut connection = Connection::open(bridge.port).await.unwrap();
            for number in numbers.clone().skip(first).step_by(16) {
                assert_eq!(
                    connection.send(&github(&number.to_string())).await.unwrap().status,
                    200
                );
            }
        };
        block_on(futures_util::stream::iter(0..16).for_each_concurrent(None, sender));
        bridge.peak_memory()
    };
    let (half_way, at_the_end) = (post(0..count / 2), post(count / 2..count));
    println!("{half_way} MiB after {} deliveries, and {at_the_end} MiB after {count}", count / 2);
    assert!(at_the_end < half_way + 24);
    assert_eq!(bridge.metric("spool_bytes"), 0.0);
    // Each delivery leaves a note for its ID and one for its content.
    assert_eq!(bridge.metric("ledger_notes"), f64::from(2 * (count + 1)));
    valkey.restart();
    bridge.await_quiet();
    bridge.expect(&github("0"), 200, "duplicate");
    bridge.expect(&github("0").with("x-github-delivery", "replay"), 200, "published");
    assert_eq!(bridge.events().pop().unwrap().get("repeatof"), Some("0"));
}

#[test]
fn a_marker_in_the_nats_bucket_means_absent() {
    let broker = Broker::start(BrokerKind::Nats);
    let config = format!(
        "ledger.kind = 'nats'\nledger.url = '{}'\nsources.code.retention = '1s'",
        broker.url()
    );
    let bridge = Bridge::start(&config);
    bridge.await_quiet();
    let markers = r#"{"subject_delete_marker_ttl": 3600000000000, "deny_purge": false}"#;
    broker.admin(&["update", "KV_webhooks-ledger", markers]);
    let invoice =
        stripe(&json!({ "id": "deleted", "type": "invoice.paid", "data": { "object": {} } }));
    for request in [&invoice, &github("expired")] {
        bridge.expect(request, 200, "published");
    }
    std::thread::sleep(Duration::from_secs(4));
    block_on(async {
        let jetstream =
            async_nats::jetstream::new(async_nats::connect(broker.url()).await.unwrap());
        let key = hookbus::internals::Key::of_delivery("/billing", "deleted").to_string();
        jetstream.get_key_value("webhooks-ledger").await.unwrap().delete(key).await.unwrap();
    });
    for request in [&invoice, &github("expired")] {
        bridge.expect(request, 200, "published");
    }
    bridge.expect(&invoice, 200, "duplicate");
    assert!(!bridge.log().contains("unreachable"));
}

#[test]
fn a_nats_bucket_that_is_deleted_is_noticed() {
    let broker = Broker::start(BrokerKind::Nats);
    let bridge = Bridge::start(&format!("ledger.kind = 'nats'\nledger.url = '{}'", broker.url()));
    bridge.expect(&github("before"), 200, "published");
    broker.admin(&["delete", "KV_webhooks-ledger"]);
    bridge.deliver(&github("before"));
    assert_eq!(copies(&bridge.events(), "before"), (1, 1));
}
