//! `hookbus quarantine`, from the command line.

use futures_util::StreamExt;
use serde_json::json;

use crate::harness::*;

on_each!([file, nats, kafka, rabbitmq] [
    a_thousand_are_held_for_one_cause_and_released_once,
    an_interrupted_release_is_finished_by_the_next,
    filters_choose_what_is_shown_released_and_discarded,
]);

const STRICT: &str =
    r#"{"properties": {"commits": {"items": {"properties": {"size": {"type": "integer"}}}}}}"#;

fn drifted(number: usize) -> Request {
    let mut commits = vec![json!({ "size": 1 }); number % 3];
    commits.push(json!({ "size": null }));
    let body = json!({ "after": number, "commits": commits, "installation": { "id": 7 } });
    github_body("push", &format!("{number:04}"), format!("{body:#}")).with("x-github-hook-id", "5")
}

fn post_all(bridge: &Bridge, count: usize, expected: &[&str]) {
    let post = async |number| {
        let response = Connection::once(bridge.port, &drifted(number)).await.unwrap();
        assert!(expected.contains(&response.outcome().1), "{response:?}");
    };
    block_on(futures_util::stream::iter(0..count).for_each_concurrent(16, post));
}

fn holding(kind: BusKind, config: &str, count: usize) -> (Bus, Bridge) {
    let bus = Bus::start(kind);
    let bridge = Bridge::new(&(bus.config() + config)).only(&["code"]);
    bridge.write("schemas/github/push.json", STRICT);
    let bridge = bridge.started();
    post_all(&bridge, count, &["quarantined"]);
    (bus, bridge)
}

fn fix_schema(bridge: &Bridge) {
    bridge.write(
        "schemas/github/push.json",
        STRICT.replace(r#""integer""#, r#"["integer", "null"]"#),
    );
    bridge.await_metric("reloads_total", 1.0);
}

fn quarantine(bridge: &Bridge, arguments: &str) -> Output {
    bridge.run(&["quarantine"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:04}")).collect()
}

fn a_thousand_are_held_for_one_cause_and_released_once(kind: BusKind) {
    let (mut bus, bridge) = holding(kind, "", 1000);
    let list = quarantine(&bridge, "list")
        .expect(true, &["code  push\n    1000 × /commits/*/size: null is not an integer"]);
    assert_eq!(list.stdout.lines().count(), 2);
    let held =
        Seen::from_line(&quarantine(&bridge, "show 0999 --json").expect(true, &[]).stdout, "");
    quarantine(&bridge, "release")
        .expect(true, &["0 released, 0 published before, 1000 still held"]);

    fix_schema(&bridge);
    quarantine(&bridge, "release --dry-run").expect(true, &["1000 would be released"]);
    assert_eq!(bus.ids(&bridge), [""; 0]);
    std::thread::scope(|scope| {
        scope.spawn(|| post_all(&bridge, 300, &["published", "duplicate"]));
        scope.spawn(|| quarantine(&bridge, "release").expect(true, &["0 still held"]));
        quarantine(&bridge, "release").expect(true, &["0 still held"]);
    });
    quarantine(&bridge, "list").expect(true, &["Nothing is in quarantine"]);

    assert!(bus.ids(&bridge) == numbered(1000));
    let released = bus.events(&bridge).into_iter().find(|seen| seen.id() == "0999").unwrap();
    assert_eq!(released.body, drifted(999).body);
    for attribute in ["time", "source", "type", "tenant", "x-github-hook-id"] {
        assert_eq!(
            (released.get(attribute), attribute),
            (Some(held.get(attribute).unwrap()), attribute)
        );
    }
    assert_eq!(
        (released.get("quarantinereason"), released.get("indoubt"), released.get("dataschema")),
        (None, None, Some("hookbus://schemas/github/push.json"))
    );
}

fn an_interrupted_release_is_finished_by_the_next(kind: BusKind) {
    let (mut bus, mut bridge) = holding(kind, "", 150);
    fix_schema(&bridge);
    bridge.spawn(Some("released:100"));
    bridge.await_ready();
    quarantine(&bridge, "release").expect(false, &["safe to run again"]);
    // With no server, the command does the work itself.
    bridge.kill();
    quarantine(&bridge, "release").expect(true, &["22 released", "0 still held"]);
    quarantine(&bridge, "list").expect(true, &["Nothing is in quarantine"]);
    assert!(bus.ids(&bridge) == numbered(150));
    bridge.restart();
    post_all(&bridge, 150, &["duplicate"]);
}

fn filters_choose_what_is_shown_released_and_discarded(kind: BusKind) {
    let (mut bus, bridge) = holding(
        kind,
        "sources.code.repeats = 'quarantine'\nsink.max_message_size = '1KiB'\nbodies.url = 'bodies'",
        2,
    );
    let big = github_body(
        "push",
        "big",
        json!({ "commits": [{ "size": null }], "text": "long ".repeat(500) }).to_string(),
    );
    bridge.expect(&big, 200, "quarantined");
    bridge.expect(&github_body("issues", "junk", "not \x1b[2J JSON"), 200, "quarantined");
    bridge.expect(&github("first"), 200, "published");
    bridge.expect(&github("first").with("x-github-delivery", "replay"), 200, "quarantined");
    fix_schema(&bridge);

    quarantine(&bridge, "show junk").expect(true, &["quarantinereason: not JSON", "not ?[2J JSON"]);
    quarantine(&bridge, "show nobody").expect(false, &["nothing like that"]);
    quarantine(&bridge, "list --source cod").expect(false, &["no source `cod`"]);
    quarantine(&bridge, "discard").expect(false, &["cannot be undone"]);
    quarantine(&bridge, "discard --type iss* --dry-run").expect(true, &["1 would be discarded"]);
    quarantine(&bridge, "discard --cause JSON").expect(true, &["1 discarded"]);
    bridge.expect(&github_body("issues", "junk", "still not JSON"), 200, "quarantined");
    quarantine(&bridge, "discard --id junk").expect(true, &["1 discarded"]);
    quarantine(&bridge, "release --id 0001")
        .expect(true, &["1 released, 0 published before, 0 still held"]);
    quarantine(&bridge, "release").expect(true, &["2 released", "1 still held", "add --repeats"]);
    quarantine(&bridge, "release --repeats").expect(true, &["1 released"]);
    assert_eq!(quarantine(&bridge, "list --json").expect(true, &[]).stdout, "");

    assert_eq!(bus.ids(&bridge), ["0000", "0001", "big", "first", "replay"]);
    let events = bus.events(&bridge);
    let attribute =
        |id, name| events.iter().find(|seen| seen.id() == id).unwrap().get(name).unwrap();
    assert_eq!(attribute("replay", "repeatof"), "first");
    assert_eq!(
        std::fs::read(attribute("big", "dataref").strip_prefix("file://").unwrap()).unwrap(),
        big.body
    );
}

#[cfg(feature = "rabbitmq")]
#[test]
fn reading_does_not_count_towards_rabbitmqs_delivery_limit() {
    let (mut bus, bridge) = holding(BusKind::RabbitMq, "", 150);
    bus.broker().limit_deliveries(2);
    for _ in 0..5 {
        quarantine(&bridge, "list").expect(true, &["150 ×"]);
        quarantine(&bridge, "show").expect(true, &[]);
        quarantine(&bridge, "release").expect(true, &["150 still held"]);
    }
    let mut ids: Vec<_> =
        bus.quarantined(&bridge).iter().map(|seen| seen.id().to_owned()).collect();
    ids.sort();
    assert!(ids == numbered(150));
}

#[cfg(feature = "rabbitmq")]
#[test]
fn nor_does_a_pass_that_is_killed_again_and_again() {
    let (mut bus, mut bridge) = holding(BusKind::RabbitMq, "", 10);
    bus.broker().limit_deliveries(2);
    for _ in 0..5 {
        bridge.spawn(Some("released:1"));
        bridge.await_ready();
        quarantine(&bridge, "discard --id 0009").expect(false, &["safe to run again"]);
    }
    quarantine(&bridge, "list").expect(true, &["10 ×"]);
}

#[test]
fn a_release_after_the_record_has_expired_is_marked_whatever_the_retention_is_now() {
    let (_bus, mut bridge) = holding(BusKind::File, "sources.code.retention = '1s'", 1);
    fix_schema(&bridge);
    bridge.expect(&drifted(0), 200, "published");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    bridge.configure("sources.code.retention = '7d'");
    bridge.reload();
    quarantine(&bridge, "release").expect(true, &["1 released"]);
    assert_eq!(crate::recovery::copies(&bridge.events(), "0000").0, 1);
}

#[test]
fn a_batch_is_released_as_its_elements_or_not_at_all() {
    let mut bridge = Bridge::start(
        "sources.code.sender = 'acme'\n[senders.acme]\nalgorithm = 'hmac-sha256'\nsigned = '{body}'\n\
         signature = { header = 'x-hub-signature-256', prefix = 'sha256=' }\nid = '{/id}'\ntype = '{/type}'",
    );
    bridge.write("schemas/acme/_default.json", r#"{"required": ["id", "size"]}"#);
    bridge.reload();
    let events = json!([{ "id": "a", "type": "t", "size": 1 }, { "id": "b", "type": "t" }]);
    bridge.expect(
        &github_body("", "", json!({ "events": events }).to_string()),
        200,
        "quarantined",
    );
    bridge.configure("senders.acme.batch = '/events'");
    bridge.reload();
    let too_many = json!({ "id": "c", "size": 1, "events": vec![0; 20_001] });
    bridge.expect(&github_body("", "", too_many.to_string()), 200, "quarantined");

    quarantine(&bridge, "release").expect(true, &["1 released", "more than 20,000 elements"]);
    assert_eq!(bridge.events().iter().map(Seen::json).collect::<Vec<_>>(), [events[0].clone()]);
    assert_eq!(bridge.quarantined().pop().unwrap().id(), "b");
}
