//! Seeded properties of the HTTP front, for every sender.

use futures_util::TryStreamExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::Value;

use crate::harness::*;

fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 50, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&strategy, |value| {
        property(value);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}

fn source() -> impl Strategy<Value = &'static str> {
    select(SOURCES.map(|(source, _)| source).to_vec())
}

/// The members and fields that senders read, so that odd values reach their code.
const NAMES: &[&str] = &[
    "id",
    "type",
    "action",
    "data",
    "object",
    "created",
    "livemode",
    "event",
    "event_id",
    "event_time",
    "command",
    "payload",
    "challenge",
    "trigger_id",
    "timestamp",
    "Timestamp",
    "MessageStatus",
    "MessageSid",
    "specversion",
    "time",
    "repository",
    "full_name",
    "installation",
];

const HEADERS: &[&str] = &[
    "x-github-event",
    "x-github-delivery",
    "x-github-hook-id",
    "x-hub-signature-256",
    "stripe-signature",
    "x-slack-signature",
    "x-slack-request-timestamp",
    "x-shopify-topic",
    "x-shopify-webhook-id",
    "x-shopify-triggered-at",
    "x-shopify-shop-domain",
    "shopify-hmac-sha256",
    "x-twilio-signature",
    "x-twilio-webhooks-signature-settings",
    "i-twilio-idempotency-token",
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
    "svix-signature",
    "content-type",
    "content-encoding",
    "x-forwarded-for",
];

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        any::<String>(),
        "[.*>#$/ \r\n\0%a]{0,8}",
        "é{120,400}",
        "-?[0-9]{1,25}",
        Just("event_callback".into()),
        Just("url_verification".into()),
        Just("-009999-01-03T00:00:00Z".into())
    ]
}

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 40, 8, |inner| prop_oneof![1 => vec(inner.clone(), 0..4).prop_map(Value::from), 4 => vec((select(NAMES), inner), 0..10).prop_map(Value::from_iter)])
}

fn body() -> impl Strategy<Value = Vec<u8>> {
    let form = vec((select(NAMES), text()), 0..6).prop_map(|fields| {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish().into_bytes()
    });
    prop_oneof![4 => json().prop_map(|json| json.to_string().into_bytes()), 2 => form, 1 => vec(any::<u8>(), 0..200), 1 => (1..400usize).prop_map(|depth| b"[".repeat(depth))]
}

fn header_value() -> impl Strategy<Value = Vec<u8>> {
    let signature_like = "((t|v1|v0|sha256|algorithm|v1a)[=,][-0-9a-f]{0,64}[, ]?){1,4}"
        .prop_map(String::into_bytes);
    prop_oneof![
        vec(0x20..=0xffu8, 0..300),
        signature_like,
        "-?[0-9]{1,25}".prop_map(String::into_bytes),
        "[.*>#$/%a]{0,300}".prop_map(String::into_bytes)
    ]
}

#[test]
fn no_header_or_body_gives_a_5xx_or_a_panic() {
    let mut bridge = Bridge::start("");
    let (published, case) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    check(
        3000,
        (source(), body(), vec((select(HEADERS), header_value()), 0..4)),
        |(source, body, headers)| {
            let id = format!("case-{}", case.replace(case.get() + 1));
            let request = headers
                .iter()
                .fold(signed(source, &id, Some(&body), now()), |request, (name, value)| {
                    request.with(name, value)
                });
            let response = bridge.post(&request);
            assert!([200, 400, 401].contains(&response.status), "{response:?}");
            published.set(published.get() + usize::from(response.outcome().1 == "published"));
        },
    );
    bridge.stop();
    assert!(published.get() > 500, "only {} cases got past the signature", published.get());
    assert!(bridge.events().len() >= published.get());
    assert!(!bridge.log().contains("panicked"));
    assert!(bridge.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    let values = [bridge.events(), bridge.quarantined()]
        .concat()
        .into_iter()
        .flat_map(|seen| seen.attributes.into_values());
    assert_eq!(values.filter(|value| value.contains(char::is_control)).count(), 0);
}

/// The headers that each source's signature covers, or consists of.
fn signed_headers(source: &str) -> &'static [&'static str] {
    match source {
        "code" => &["x-hub-signature-256"],
        "billing" => &["stripe-signature"],
        "chat" => &["x-slack-signature", "x-slack-request-timestamp"],
        "shop" => &["x-shopify-hmac-sha256"],
        "phone" => &["x-twilio-signature"],
        _ => &["webhook-id", "webhook-timestamp", "webhook-signature"],
    }
}

/// Changes one character of something signed to a digit, which no decoding takes for the same.
fn forge(source: &str, id: &str, (part, place, digit): (Index, Index, u8)) -> Request {
    let mut request = signed(source, id, None, now());
    let headers = signed_headers(source);
    let part = part.index(headers.len() + 2);
    if part == headers.len() + 1 && source == "phone" {
        return request.at(&format!("/hooks/phone?added={digit}"));
    }
    let bytes = match headers.get(part) {
        Some(name) => &mut request.headers.iter_mut().find(|(other, _)| other == name).unwrap().1,
        None => &mut request.body,
    };
    let place = place.index(bytes.len());
    bytes[place] = b'0' + if bytes[place] == b'0' + digit { (digit + 1) % 10 } else { digit };
    request
}

#[test]
fn a_change_to_any_signed_content_gives_401_and_leaves_no_trace() {
    let mut bridge = Bridge::start("");
    bridge.await_quiet();
    check(2000, (source(), (any::<Index>(), any::<Index>(), 0..10u8)), |(source, change)| {
        assert_eq!(bridge.expect(&forge(source, "wanted", change), 401, "rejected").body, "");
    });
    bridge.stop();
    let store = crate::ledger_contract::open(&crate::ledger_contract::settings(&bridge), 1);
    let mut entries: Vec<_> = block_on(async { store.entries().try_collect().await }).unwrap();
    // A probe of the ledger lives for seconds. The ledger's identity and the retentions are JSON.
    entries.retain(|(_, stored)| {
        let is_own = stored.entry.as_text().is_some_and(|text| text.starts_with('{'));
        !is_own && stored.entry.expires_at_ms() > hookbus::internals::now_ms() + 60_000
    });
    let spooled = std::fs::read_dir(bridge.data_dir().join("spool")).unwrap().count();
    assert_eq!(
        (entries.len(), spooled, bridge.events().len(), bridge.quarantined().len()),
        (0, 0, 0, 0)
    );
    drop(store);
    bridge.restart();
    for (source, _) in SOURCES {
        bridge.expect(&signed(source, "wanted", None, now()), 200, "published");
    }
    assert!(
        bridge.events().iter().all(|seen| seen.get("repeatof").or(seen.get("indoubt")).is_none())
    );
}
