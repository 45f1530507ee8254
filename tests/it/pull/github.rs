//! A hook's deliveries.

use std::time::Duration;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::KeyPair as _;
use base64::Engine;
use serde_json::json;

use super::stand_ins::Api;
use super::stand_ins::github::{APP_ID, Attempt, GitHub, HOOK_ID};
use super::*;

pub const HOOK: &str = "hook = 'repos/acme/shop/hooks/123'\ntoken = { env = 'PASSWORD' }\n";

fn webhook(guid: &str) -> Request {
    github(guid).with("x-github-hook-id", HOOK_ID)
}

fn guid(n: usize) -> String {
    format!("guid-{n}")
}

/// A bridge whose first poll is over.
pub fn polling(api: &Api<GitHub>, more: &str) -> Bridge {
    let bridge = Bridge::new(&api.section("code", more)).only(&["code"]).started();
    api.await_calls(2);
    bridge
}

fn ids(bridge: &Bridge, count: usize) -> Vec<String> {
    let mut ids: Vec<_> =
        settled(count, || bridge.events()).iter().map(|seen| seen.id().to_owned()).collect();
    ids.sort();
    ids
}

#[test]
fn ten_thousand_events_end_on_the_bus_once() {
    let api = Api::start(GitHub::new());
    let bridge = polling(&api, HOOK);
    send_all(&[bridge.port], |n| webhook(&guid(n)), |n| api.state().sender.list(&guid(n), now()));
    let events = settled(EVENTS, || bridge.events());
    assert_each_once(&events, guid);
    for seen in &events {
        let way = way_of(seen.id()["guid-".len()..].parse().unwrap());
        assert!(way == Way::Both || seen.get("recovered").is_some() == (way == Way::NoWebhook));
        assert_eq!(
            (seen.get("source"), seen.get("type")),
            (Some("/code/123"), Some("github.push"))
        );
        assert_eq!(
            (seen.json(), seen.get("x-hub-signature-256")),
            (json!({ "after": seen.id() }), None)
        );
    }
    let recovered = events.iter().filter(|seen| seen.get("recovered").is_some()).count();
    assert_eq!(metric(&bridge, "recovered_total", "code"), recovered as f64);
    let fetches = api.state().calls.iter().filter(|call| call.query.is_empty()).count();
    assert!(fetches <= EVENTS * 4 / 10, "{fetches} fetches: what the ledger has needs none");
}

#[cfg(feature = "nats")]
#[test]
fn so_they_do_through_kills_late_rows_and_a_failing_api() {
    let api = Api::start(GitHub::new());
    let since = format!("since = '{}'", rfc3339(now() - 3600));
    let (mut bus, mut replicas) =
        replicas(&api.section("code", &(HOOK.to_owned() + &since)), "code");
    api.state().faults_every = Some(150);
    api.state().sender.has_empty_pages = true;
    let (ports, is_late) =
        (replicas.each_ref().map(|replica| replica.port), |n: &usize| n % 100 == 1);
    std::thread::scope(|scope| {
        scope.spawn(|| kill_each_poller(&mut replicas, "code"));
        let offer = |n| {
            // Some have been redelivered, and so are listed twice.
            for _ in 0..usize::from(!is_late(&n)) + usize::from(n % 50 == 0) {
                api.state().sender.list(&guid(n), now());
            }
        };
        send_all(&ports, |n| webhook(&guid(n)), offer);
    });
    settled(EVENTS - EVENTS / 100, || bus.read("WEBHOOKS"));
    (0..EVENTS).filter(is_late).for_each(|n| api.state().sender.list(&guid(n), now() - 600));
    assert_each_once(&settled(EVENTS, || bus.read("WEBHOOKS")), guid);
    let statuses: BTreeSet<_> = api.state().calls.iter().map(|call| call.status).collect();
    assert!(statuses.is_superset(&[403, 429, 500, 502].into()), "{statuses:?}");
}

#[test]
fn a_poll_with_nothing_new_is_one_conditional_request() {
    let api = Api::start(GitHub::new());
    (0..250).for_each(|n| api.state().sender.list(&guid(n), now() - 7200));
    let hooks = HOOK.replace(
        "'repos/acme/shop/hooks/123'",
        "['repos/acme/shop/hooks/123', 'orgs/acme/hooks/123']",
    );
    let bridge = polling(&api, &hooks);
    (250..340).for_each(|n| api.state().sender.list(&guid(n), now()));
    assert_eq!(ids(&bridge, 90).len(), 90, "history from before the source is left alone");
    api.await_calls(2);
    let calls = api.await_calls(4);
    assert!(calls.iter().all(|call| call.status == 304 && !call.query.contains_key("cursor")));
    assert_eq!(calls.iter().filter(|call| call.path.starts_with("/orgs")).count(), 2);
    assert!(calls[3].at - calls[0].at > Duration::from_secs(2));
}

#[test]
fn an_app_with_no_endpoint_gets_its_deliveries_under_their_hook() {
    let (api, key) = (Api::start(GitHub::new()), KeyPair::generate(KeySize::Rsa2048).unwrap());
    api.state().sender.app_public_key = Some(key.public_key().as_ref().into());
    let der = base64::prelude::BASE64_STANDARD.encode(key.as_der().unwrap().as_ref());
    let app = format!("app = {{ id = '{APP_ID}', key = {{ file = 'app.pem' }} }}");
    let mut bridge =
        Bridge::new(&format!("sources.code.secrets = []\n{}", api.section("code", &app)));
    bridge.write(
        "app.pem",
        format!("\u{feff}-----BEGIN PRIVATE KEY-----\r\n{der}\r\n-----END PRIVATE KEY-----\r\n"),
    );
    bridge.restart();
    api.await_calls(1);
    assert_eq!(bridge.post(&webhook("a")).status, 404);
    bridge.run(&["send", "code"]).expect(false, &["no endpoint"]);
    // Digits that a float would change.
    let payload = json!({ "action": "opened", "n": u64::MAX, "installation": { "id": 7 } });
    api.state().sender.attempts.push(Attempt {
        guid: "a".into(),
        at: now(),
        event: "issues",
        payload: payload.clone(),
    });
    let events = settled(1, || bridge.events());
    let attributes = ["source", "type", "tenant"].map(|name| events[0].get(name).unwrap());
    assert_eq!(
        (attributes, events[0].json()),
        (["/code/123", "github.issues.opened", "7"], payload)
    );

    bridge.configure("sources.code.secrets = [{ env = 'SECRET' }]");
    bridge.restart();
    bridge.expect(&webhook("a"), 200, "duplicate");
    bridge.expect(&webhook("b"), 200, "published");
    api.state().sender.list("b", now());
    assert_eq!(ids(&bridge, 2), ["a", "b"]);
}

#[test]
fn what_is_quarantined_or_ignored_is_not_fetched() {
    let api = Api::start(GitHub::new());
    let mut bridge =
        Bridge::new(&format!("sources.code.ignore = ['star.*']\n{}", api.section("code", HOOK)));
    bridge.write("schemas/code/push.json", r#"{ "required": ["ref"] }"#);
    bridge.restart();
    bridge.expect(&webhook("held"), 200, "quarantined");
    let star = Attempt {
        guid: "star".into(),
        at: now() + 1,
        event: "star",
        payload: json!({ "action": "created" }),
    };
    api.state().sender.attempts.push(star);
    ["held", "fetched"].iter().for_each(|guid| api.state().sender.list(guid, now() + 1));
    assert_eq!(settled(2, || bridge.quarantined()).len(), 2);
    assert_eq!(api.state().calls.iter().filter(|call| call.query.is_empty()).count(), 1);

    bridge.write("schemas/code/push.json", "{}");
    bridge.await_log("reloaded");
    bridge.run(&["quarantine", "release"]).expect(true, &["2 released"]);
    let marks: Vec<_> =
        bridge.events().iter().map(|seen| seen.get("recovered").is_some()).collect();
    assert_eq!(marks, [false, true]);
}

#[test]
fn the_checkpoint_waits_for_every_fetch_and_the_broker() {
    let api = Api::start(GitHub::new());
    let (mut bus, bridge) =
        (Bus::start(BusKind::File), polling(&api, &format!("{HOOK}overlap = '2s'")));
    api.state().sender.broken.extend((0..12).map(guid));
    for guid in ["before".into()].into_iter().chain((0..12).map(guid)).chain(["after".into()]) {
        api.state().sender.list(&guid, now());
    }
    assert_eq!(ids(&bridge, 2), ["after", "before"], "those that cannot be fetched hide no other");
    assert!(metric(&bridge, "api_consecutive_failures", "code") > 0.0);

    bus.stop(&bridge);
    bridge.await_metric("broker_up", 0.0);
    api.state().sender.broken.clear();
    api.state().sender.list("meanwhile", now());
    std::thread::sleep(Duration::from_secs(4));
    bus.resume(&bridge);
    assert_eq!(ids(&bridge, 15).len(), 15);
    await_metric(&bridge, "api_consecutive_failures", "code", 0.0);
}

#[test]
fn the_checkpoint_waits_for_an_event_that_is_only_spooled() {
    let api = Api::start(GitHub::new());
    let section = api.section("code", &format!("{HOOK}overlap = '1s'"));
    let bridge = Bridge::start(&format!("sink.max_message_size = '1KiB'\n{section}"));
    api.await_calls(1);
    let payload = json!({ "padding": "x".repeat(2000) });
    api.state().sender.attempts.push(Attempt {
        guid: "big".into(),
        at: now(),
        event: "push",
        payload,
    });
    // By then it has left the overlap, so only the checkpoint keeps it in view.
    await_metric(&bridge, "api_consecutive_failures", "code", 4.0);
    bridge.await_log("an event is not confirmed: too big for the broker");
}

#[test]
fn a_kill_in_mid_scan_leaves_the_checkpoint_behind() {
    let api = Api::start(GitHub::new());
    let mut bridge = Bridge::new(&api.section("code", &format!("{HOOK}overlap = '1s'")));
    bridge.spawn(Some("confirmed:120"));
    api.await_calls(1);
    {
        let mut state = api.state();
        (0..250).for_each(|n| state.sender.list(&guid(n), now()));
    }
    eventually("it dies", 60, || bridge.has_exited().then_some(()));
    std::thread::sleep(Duration::from_secs(3));
    bridge.restart();
    assert_eq!(ids(&bridge, 250).len(), 250);
}

#[cfg(feature = "redis")]
#[test]
fn a_ledger_that_is_emptied_is_a_gap_and_no_cause_to_publish_again() {
    let (api, valkey) = (Api::start(GitHub::new()), crate::servers::Valkey::start());
    let section = api.section("code", &format!("{HOOK}since = '{}'", rfc3339(now() - 3600)));
    let bridge = Bridge::start(&format!(
        "ledger = {{ kind = 'redis', url = '{}' }}\n{section}",
        valkey.url()
    ));
    api.state().sender.list("a", now());
    assert_eq!(ids(&bridge, 1), ["a"]);
    // Between two polls: one that is under way has its checkpoint in hand.
    api.await_calls(1);
    std::thread::sleep(Duration::from_millis(300));
    let mut connection = redis::Client::open(valkey.url()).unwrap().get_connection().unwrap();
    redis::cmd("FLUSHALL").exec(&mut connection).unwrap();
    bridge.await_log("the ledger has lost its checkpoints");
    api.state().sender.list("b", now());
    assert_eq!(ids(&bridge, 2), ["a", "b"]);
}

#[test]
fn a_restart_goes_on_from_the_checkpoint_and_since_adds_history() {
    let api = Api::start(GitHub::new());
    api.state().sender.list("ancient", now() - 7200);
    api.state().sender.list("history", now() - 60);
    let mut bridge = polling(&api, &format!("{HOOK}overlap = '1s'"));
    bridge.kill();
    api.state().sender.list("while-down", now());
    std::thread::sleep(Duration::from_secs(3));
    bridge.restart();
    assert_eq!(ids(&bridge, 1), ["while-down"]);
    bridge.configure(&format!("sources.code.reconcile.since = '{}'", rfc3339(now() - 3600)));
    assert_eq!(ids(&bridge, 2), ["history", "while-down"]);
    assert_eq!(metric(&bridge, "gap_timestamp_seconds", "code"), 0.0);
    bridge.stop();
}

#[test]
fn a_pause_longer_than_the_senders_window_is_reported() {
    use hookbus::internals::{Checkpoint, Key, now_ms};

    use crate::ledger_contract::{open, settings, write};

    let api = Api::start(GitHub::new());
    let mut bridge = Bridge::new(&api.section("code", HOOK));
    let long_ago = jiff::Timestamp::now() - Duration::from_secs(4 * 86_400);
    let store = open(&settings(&bridge), 0);
    let checkpoint = Checkpoint { floor: long_ago, reached: long_ago }.encode(now_ms() + 600_000);
    for list in ["", "repos/acme/shop/hooks/123/deliveries"] {
        write(
            &*store,
            Key::of(&[b"checkpoint", b"code", list.as_bytes()]),
            None,
            checkpoint.clone(),
        );
    }
    drop(store);
    api.state().sender.list("still-listed", now() - 2 * 86_400);
    bridge.restart();
    assert_eq!(ids(&bridge, 1), ["still-listed"]);
    assert!(metric(&bridge, "gap_timestamp_seconds", "code") > 0.0);
    assert_eq!(bridge.log().matches("no longer lists all events").count(), 1);
}

#[test]
fn github_is_asked_to_redeliver_until_the_webhook_comes() {
    let api = Api::start(GitHub::new());
    let bridge = polling(&api, &format!("{HOOK}redeliver = true\noverlap = '2s'"));
    ["a", "a", "b"].iter().for_each(|guid| api.state().sender.list(guid, now()));
    eventually("each is asked for three times", 60, || {
        (api.state().sender.redelivered.len() >= 6).then_some(())
    });
    let posts: Vec<_> =
        api.state().calls.iter().filter(|call| call.method == "POST").map(|call| call.at).collect();
    assert!(posts.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)));
    assert!(bridge.events().is_empty());
    bridge.await_log("was asked for again, and has not come");
    ["a", "b"].iter().for_each(|guid| drop(bridge.expect(&webhook(guid), 200, "published")));
    await_metric(&bridge, "api_consecutive_failures", "code", 0.0);
    assert!(api.await_calls(2).iter().all(|call| call.method == "GET"));
}

#[test]
fn a_delivery_whose_payload_github_did_not_keep_is_asked_for() {
    let api = Api::start(GitHub::new());
    let _bridge = polling(&api, HOOK);
    api.state().sender.attempts.push(Attempt {
        guid: "a".into(),
        at: now(),
        event: "push",
        payload: json!(null),
    });
    eventually("it is asked for", 60, || {
        api.state().sender.redelivered.contains(&"a".into()).then_some(())
    });
}

#[test]
fn the_command_works_through_the_server_and_alone() {
    let api = Api::start(GitHub::new());
    for (guid, hours) in [("a", 1), ("b", 5), ("c", 7), ("d", 9)] {
        api.state().sender.list(guid, now() - hours * 3600);
    }
    let mut bridge = Bridge::new(&api.section("code", HOOK));
    let run = |bridge: &Bridge, more: &[&str]| {
        bridge.run(&[&["reconcile", "code", "--since"], more].concat())
    };
    run(&bridge, &["6h"]).expect(false, &["holds no ledger"]);
    bridge.restart();
    bridge.expect(&webhook("a"), 200, "published");
    run(&bridge, &["6h", "--dry-run"]).expect(true, &["2 listed: 1 known, 1 missing", "b  push"]);
    assert_eq!(bridge.events().len(), 1);
    run(&bridge, &["6h"]).expect(true, &["1 published"]);
    bridge.stop();

    run(&bridge, &["8h", "--dry-run"]).expect(true, &["3 listed: 2 known, 1 missing"]);
    run(&bridge, &[&rfc3339(now() - 8 * 3600), "--json"]).expect(true, &[r#""published":1"#]);
    api.state().is_revoked = true;
    run(&bridge, &["30d"]).expect(false, &["only the last 3days", "refuses the token (401"]);
    assert_eq!(ids(&bridge, 3), ["a", "b", "c"]);
    bridge
        .run(&["reconcile", "chat", "--since", "1h"])
        .expect(false, &["[sources.chat.reconcile]"]);
    run(&bridge, &["yesterday"]).expect(false, &["such as 6h"]);
}
