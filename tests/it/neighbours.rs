//! Input that is awkward or plentiful stays within its memory, and its work stays bounded.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

fn with_schema(schema: &Value) -> Bridge {
    let bridge = Bridge::new("").only(&["code"]);
    bridge.write("schemas/code/_default.json", schema.to_string());
    bridge.started()
}

fn reason_for(bridge: &Bridge, id: &str, body: String) -> String {
    bridge.expect(&github_body("push", id, body), 200, "quarantined");
    bridge.quarantined().pop().unwrap().get("quarantinereason").unwrap().into()
}

#[test]
fn a_failure_deep_in_nested_choices_is_explained_without_trying_every_path() {
    for (keyword, dialect) in [
        ("anyOf", "https://json-schema.org/draft/2020-12/schema"),
        ("oneOf", "http://json-schema.org/draft-07/schema#"),
        ("anyOf", "http://json-schema.org/draft-04/schema#"),
    ] {
        let node = |kind| json!({ "properties": { "content": { "items": { "$ref": "#" } }, "type": { "enum": [kind] } } });
        let bridge = with_schema(
            &json!({ "$schema": dialect, keyword: (0..10).map(node).collect::<Vec<_>>() }),
        );
        let nested = |depth, leaf| {
            (0..depth)
                .fold(json!({ "type": leaf }), |inner, _| json!({ "content": [inner], "type": 7 }))
                .to_string()
        };
        bridge.expect(&github_body("push", "passes", nested(30, 3)), 200, "published");
        // Without the bound, this depth takes hundreds of megabytes, and the next never ends.
        for depth in [5, 30] {
            let reason = reason_for(&bridge, &depth.to_string(), nested(depth, 99));
            assert!(reason.starts_with(&"/content/0".repeat(5)), "{reason}");
            assert!(depth > 5 || reason.ends_with("/0/type: fails enum"), "{reason}");
            assert!(bridge.peak_memory() < 100, "{} MiB", bridge.peak_memory());
        }
    }
}

#[test]
fn a_long_list_under_a_choice_is_explained_by_its_first_error() {
    let list = json!({ "anyOf": [{ "type": "null" }, { "type": "array", "items": { "type": "string" } }] });
    let bridge = with_schema(&json!({ "properties": { "list": list } }));
    let reason = reason_for(&bridge, "long", json!({ "list": vec![1234; 1_000_000] }).to_string());
    assert_eq!(reason, "/list/0: an integer is not a string (type)");
    assert!(bridge.peak_memory() < 200, "{} MiB", bridge.peak_memory());
}

#[test]
fn choices_pass_and_fail_as_the_standard_says() {
    let member =
        |name: &str| json!({ "properties": { name: { "type": "integer" } }, "required": [name] });
    let bridge = with_schema(
        &json!({ "oneOf": [member("a"), member("b")], "unevaluatedProperties": false }),
    );
    bridge.expect(&github_body("push", "one", r#"{"b": 1}"#), 200, "published");
    for (body, reason) in [
        (r#"{"a": 1, "b": 1}"#, "(root): fails oneOf"),
        (r#"{"b": "1"}"#, "/b: a string is not an integer (type)"),
        (r#"{"b": 1, "c": 1}"#, "/c: not allowed by unevaluatedProperties"),
    ] {
        assert_eq!(reason_for(&bridge, body, body.into()), reason);
    }
}

#[test]
fn scans_of_dense_bodies_take_turns() {
    let bridge = Bridge::start("sources.code.deadline = '60s'");
    let body = |id| format!(r#"{{"id": {id}, "list": [{}[]]}}"#, "[],".repeat(1_300_000));
    let requests: Vec<_> =
        (0..16).map(|id| github_body("push", &id.to_string(), body(id))).collect();
    let answers = block_on(join_all(requests.iter().map(|it| Connection::once(bridge.port, it))));
    assert!(answers.into_iter().all(|answer| answer.unwrap().status == 200));
    assert!(bridge.peak_memory() < 512, "{} MiB", bridge.peak_memory());
}

#[test]
fn a_release_reports_a_bounded_number_of_causes() {
    let bridge = with_schema(&json!({ "additionalProperties": { "type": "string" } }));
    for id in 0..300 {
        bridge.expect(
            &github_body("push", &id.to_string(), format!(r#"{{"user_{id}": 1}}"#)),
            200,
            "quarantined",
        );
    }
    let output = bridge.run(&["quarantine", "release", "--dry-run"]);
    assert!(output.stdout.lines().count() < 60, "{}", output.text);
    output.expect(true, &["300 still held", "250 × other causes"]);
}

#[cfg(feature = "kafka")]
#[test]
fn many_topics_are_inspected_and_listed_together() {
    let bus = Bus::start(BusKind::Kafka);
    let source = |number| {
        format!("sources.s{number} = {{ sender = 'github', secrets = [{{ env = 'SECRET' }}] }}\n")
    };
    let sources: String = (0..20).map(source).collect();
    bus.create("webhooks.s7", r#"{"config": {"cleanup.policy": "compact"}}"#);
    let mut bridge = Bridge::start(&(bus.config() + "sink.partitions = 1\n" + &sources));
    bridge.deliver(&github_body("push", "held", "not JSON"));
    bridge.restart();
    bridge.expect(&github("one"), 200, "published");
    assert_eq!(bridge.metric("blocked_destinations"), 1.0);
    bridge.run(&["check", "--connect"]).expect(false, &["webhooks.s7 is compacted"]);
    bridge.run(&["quarantine", "list"]).expect(true, &["first: held"]);
    bridge.run(&["quarantine", "list", "--source", "code"]).expect(true, &["first: held"]);
    bridge.run(&["quarantine", "list", "--source", "s1"]).expect(true, &["Nothing like that"]);
}
