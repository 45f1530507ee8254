//! What hookbus creates, what it refuses to publish to, and routes.

use serde_json::{Value, json};

use crate::harness::*;
use crate::servers::Broker;

on_each!([nats, kafka, rabbitmq] [without_create_it_waits_for_its_destinations, routes_choose_the_destination]);

fn describe(bus: &mut Bus, name: &str) -> Value {
    serde_json::from_slice(&bus.broker().admin(&["describe", name])).unwrap()
}

fn without_create_it_waits_for_its_destinations(kind: BusKind) {
    let mut bus = Bus::start(kind);
    let name = bus.name_for("code");
    let creator = Bridge::new(&bus.config()).only(&["code"]);
    creator.run(&["check", "--connect"]).expect(true, &["is ok"]);
    let waiting = bus.bridge("sink.create = false");
    waiting.run(&["check", "--connect"]).expect(false, &["does not exist", "hookbus destinations"]);
    waiting.expect(&github_body("push", "held", "[]"), 503, "spooled");
    assert!(kind == BusKind::RabbitMq || describe(&mut bus, &name).is_null());

    let _creator = creator.started();
    waiting.await_quiet();
    assert_eq!(bus.quarantined(&waiting).len(), 1);
    waiting.run(&["check", "--connect"]).expect(
        true,
        if kind == BusKind::RabbitMq { &[] } else { &["warning", "has one replica"] },
    );
}

fn routes_choose_the_destination(kind: BusKind) {
    let mut bus = Bus::start(kind);
    let routes = "[{ types = ['issues.*', 'issue_comment.*'], to = 'tickets', key = '/issue/id' }, { types = ['issues.closed'], to = 'never' }, { key = 'subject' }]";
    let bridge = bus.bridge(&format!("sources.code.routes = {routes}"));
    let send = |id, event, body: Value| {
        bridge.expect(&github_body(event, id, body.to_string()), 200, "published")
    };
    send("1", "issues", json!({ "action": "closed", "issue": { "id": 9007199254740993u64 } }));
    send("2", "issue_comment", json!({ "action": "created" }));
    send("3", "push", json!({ "repository": { "full_name": "acme/shop" } }));

    let mut events = bus.events(&bridge);
    if kind == BusKind::Kafka {
        events.extend(bus.read("webhooks.tickets"));
    }
    events.sort_by_key(|seen| seen.id().to_owned());
    let (destinations, keys): (Vec<_>, Vec<_>) =
        events.iter().map(|seen| (&*seen.destination, seen.key.as_deref().unwrap())).unzip();
    match kind {
        BusKind::Kafka => {
            assert_eq!(destinations, ["webhooks.tickets", "webhooks.tickets", "webhooks.code"]);
            assert_eq!(keys, ["9007199254740993", "2", "acme/shop"]);
        }
        BusKind::Nats => assert_eq!(
            destinations,
            [
                "webhooks.tickets.issues.closed",
                "webhooks.tickets.issue_comment.created",
                "webhooks.code.push"
            ]
        ),
        _ => assert_eq!(
            destinations,
            ["tickets.issues.closed", "tickets.issue_comment.created", "code.push"]
        ),
    }
}

#[cfg(feature = "nats")]
#[test]
fn nats_streams_that_discard_are_not_published_to() {
    let mut bus = Bus::start(BusKind::Nats);
    let bridge = Bridge::new(&bus.config()).only(&["code"]);
    let cases = [
        (json!({ "subjects": ["webhooks.other.>"] }), "does not listen to all"),
        (
            json!({ "subjects": ["webhooks.>"], "max_msgs_per_subject": 1 }),
            "remove max_msgs_per_subject",
        ),
        (json!({ "subjects": ["webhooks.>"], "persist_mode": "async" }), "persist_mode"),
    ];
    for (config, remedy) in cases {
        bus.create("WEBHOOKS", &config.to_string());
        bridge.run(&["check", "--connect"]).expect(false, &[remedy]);
        bus.broker().admin(&["delete", "WEBHOOKS"]);
    }
    bus.create("WEBHOOKS", r#"{"subjects": ["webhooks.>"], "retention": "interest"}"#);
    let bridge = bridge.started();
    bridge.expect(&github("kept"), 503, "spooled");
    assert!(
        bridge.await_log("a destination cannot be used")["cause"]
            .as_str()
            .unwrap()
            .contains("use limits retention")
    );
    assert_eq!(
        describe(&mut bus, "WEBHOOKS")["retention"],
        "interest",
        "what exists is never altered"
    );

    bus.broker().admin(&["delete", "WEBHOOKS"]);
    bridge.await_quiet();
    assert_eq!(bus.ids(&bridge), ["kept"]);
    let quarantine = describe(&mut bus, "WEBHOOKS-QUARANTINE");
    assert_eq!(
        (
            quarantine["max_age"].as_f64().unwrap_or(0.0),
            &quarantine["discard"],
            &quarantine["storage"]
        ),
        (0.0, &json!("new"), &json!("file"))
    );
}

#[cfg(feature = "kafka")]
#[test]
fn a_compacted_topic_stops_its_own_source_and_no_other() {
    let mut bus = Bus::start(BusKind::Kafka);
    bus.create("webhooks.code", r#"{"partitions": 1, "config": {"cleanup.policy": "compact"}}"#);
    let bridge = Bridge::new(&bus.config()).only(&["code", "shop"]).started();
    bridge
        .run(&["check", "--connect"])
        .expect(false, &["topic webhooks.code is compacted", "cleanup.policy=delete"]);
    bridge.expect(&github("kept"), 503, "spooled");
    bridge.expect(&signed("shop", "order", None, now()), 200, "published");
    assert_eq!(bus.ids(&bridge), [""; 0]);
    assert_eq!(describe(&mut bus, "webhooks-quarantine.code")["config"]["retention.ms"], "-1");

    bus.broker().admin(&["delete", "webhooks.code"]);
    bridge.await_quiet();
    assert_eq!(bus.ids(&bridge), ["kept"]);
}

#[cfg(feature = "kafka")]
#[test]
fn a_key_goes_to_the_partition_that_java_picks() {
    use std::process::Command;

    use crate::servers::tool;

    let mut bus = Bus::start(BusKind::Kafka);
    let bridge = bus.bridge("sink.partitions = 7\nsources.code.routes = [{ key = '/key' }]");
    let keys: Vec<_> = (1..60)
        .map(|length| {
            "cus_0123456789".chars().cycle().skip(length).take(length).collect::<String>()
        })
        .collect();
    for key in &keys {
        bridge.expect(
            &github_body("push", key, json!({ "key": key }).to_string()),
            200,
            "published",
        );
    }
    let mut java = Command::new(tool("java"));
    java.arg("-cp")
        .arg(tool("kafka-jars").join("*"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/Partitions.java"))
        .arg("7")
        .args(&keys);
    let expected = Output::of(&mut java).expect(true, &[]).stdout;
    let events = bus.events(&bridge);
    let partition_of = |key: &String| {
        events
            .iter()
            .find(|seen| seen.key.as_ref() == Some(key))
            .unwrap()
            .partition
            .unwrap()
            .to_string()
    };
    assert_eq!(
        keys.iter().map(partition_of).collect::<Vec<_>>(),
        expected.lines().collect::<Vec<_>>()
    );
}

#[cfg(feature = "kafka")]
#[test]
fn on_a_kafka_cluster_topics_are_replicated_and_a_weak_one_is_reported() {
    let mut bus = Bus::start_with(BusKind::Kafka, Broker::cluster);
    bus.create("webhooks.shop", r#"{"partitions": 1, "config": {"min.insync.replicas": "1"}}"#);
    let bridge = Bridge::new(&bus.config()).only(&["code", "shop"]).started();
    bridge.deliver(&github("1"));
    let topic = describe(&mut bus, "webhooks.code");
    assert_eq!(
        (&topic["replicas"], &topic["config"]["min.insync.replicas"]),
        (&json!(3), &json!("2"))
    );
    let output = bridge
        .run(&["check", "--connect"])
        .expect(true, &["warning: topic webhooks.shop has min.insync.replicas=1"]);
    assert_eq!(output.text.matches("warning: topic").count(), 1, "{}", output.text);
    assert!(output.text.contains("but the broker takes 1.0 MiB"), "{}", output.text);
}

#[cfg(feature = "rabbitmq")]
#[test]
fn on_rabbitmq_nothing_is_confirmed_that_reached_no_queue() {
    use futures_util::future::join_all;

    use crate::servers::Process;

    let mut bus = Bus::start(BusKind::RabbitMq);
    bus.broker().admin(&["delete", "subscriber"]);
    bus.create(
        "pushes",
        r#"{"arguments": {"x-queue-type": "quorum"}, "bind": [["webhooks", "code.push"]]}"#,
    );
    let bridge = bus.bridge("");
    let _tail = Process::spawn(bridge.command(&["tail"]), &bridge.path("tail"));
    eventually("tail is watching", 30, || {
        std::fs::read_to_string(bridge.path("tail")).unwrap().contains("Watching").then_some(())
    });

    let requests: Vec<_> = (0..200)
        .map(|id| {
            github_body(["push", "fork"][id % 2], &id.to_string(), json!({ "id": id }).to_string())
        })
        .collect();
    let answers =
        block_on(join_all(requests.iter().map(|request| Connection::once(bridge.port, request))));
    assert!(answers.iter().all(|answer| answer.as_ref().unwrap().outcome() == (200, "published")));
    for (queue, routing_key) in [("pushes", "code.push"), ("webhooks.unrouted", "code.fork")] {
        assert_eq!(
            bus.read(queue).iter().map(|seen| &*seen.destination).collect::<Vec<_>>(),
            [routing_key; 100]
        );
    }

    // Once the queue is gone, the answer waits until it has been made again.
    bus.broker().admin(&["delete", "webhooks.unrouted"]);
    bridge.deliver(&github_body("fork", "again", "{}"));
    assert_eq!(bus.read("webhooks.unrouted").pop().unwrap().id(), "again");
}

#[cfg(feature = "rabbitmq")]
#[test]
fn a_rabbitmq_queue_that_expires_or_refuses_loses_nothing() {
    let mut bus = Bus::start(BusKind::RabbitMq);
    bus.create(
        "webhooks-quarantine",
        r#"{"arguments": {"x-queue-type": "quorum", "x-message-ttl": 1000}}"#,
    );
    bus.create("full", r#"{"arguments": {"x-max-length": 0, "x-overflow": "reject-publish"}, "bind": [["webhooks", "code.fork"]]}"#);
    let bridge = bus.bridge("");
    bridge
        .run(&["check", "--connect"])
        .expect(false, &["queue webhooks-quarantine", "x-message-ttl"]);
    bridge.expect(&github_body("push", "held", "[]"), 503, "spooled");
    bridge.expect(&github_body("fork", "refused", "{}"), 503, "spooled");
    bridge.expect(&github("fine"), 200, "published");

    for queue in ["webhooks-quarantine", "full"] {
        bus.broker().admin(&["delete", queue]);
    }
    bridge.await_quiet();
    assert_eq!(bus.quarantined(&bridge).len(), 1);
    assert_eq!(
        crate::recovery::copies(&bus.events(&bridge), "refused").0,
        1,
        "every further copy in the other queue is marked"
    );
}

#[cfg(feature = "nats")]
#[test]
fn a_subject_that_the_stream_lacks_stops_its_own_source_and_no_other() {
    let bus = Bus::start(BusKind::Nats);
    bus.create("WEBHOOKS", r#"{"subjects": ["webhooks.code.>"]}"#);
    let bridge = Bridge::new(&bus.config()).only(&["code", "shop"]).started();
    bridge.expect(&signed("shop", "order", None, now()), 503, "spooled");
    bridge.expect(&github("fine"), 200, "published");
    assert_eq!(bridge.metric("blocked_destinations"), 1.0);
    bridge.only(&["code"]).await_metric("blocked_destinations", 0.0);
}
