//! Each cause, provoked on a running server and explained there and by `hookbus explain`.

use super::{BODIES, github_signed_with};
use crate::harness::*;

#[track_caller]
pub(super) fn live(bridge: &Bridge, request: &Request, status: u16) -> serde_json::Value {
    bridge.api(&format!("{}/diagnosis", bridge.capture(request, status)))
}

/// Gives the advice.
#[track_caller]
fn expect(bridge: &Bridge, request: &Request, cause: &str, sentence: &str) -> String {
    let arrived = jiff::Timestamp::now().to_string();
    let response = bridge.expect(request, 401, "rejected");
    assert_eq!(response.body, "", "the sender learns nothing");
    let diagnosis = live(bridge, request, 401);
    assert_eq!(
        (diagnosis["cause"].as_str(), diagnosis["sentence"].as_str()),
        (Some(cause), Some(sentence))
    );
    bridge.write("saved.http", request.bytes());
    let offline =
        bridge.run(&["explain", "saved.http", "--at", &arrived]).expect(false, &[sentence]);
    // Any sender's signature, in hex or Base64, has a longer run than any word.
    let is_opaque = |word: &str| word.len() >= 20;
    for shown in [diagnosis.to_string(), offline.text] {
        let mut words = shown.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
        assert!(!shown.contains(SECRET) && !words.any(is_opaque), "{shown}");
    }
    diagnosis["advice"].as_str().unwrap().into()
}

#[test]
fn the_clock_is_off() {
    let bridge = Bridge::start(BODIES);
    for (source, seconds, when) in [("billing", -410, "before"), ("chat", 440, "after")] {
        let sentence = format!(
            "The clock is 7 minutes off: it was signed that long {when} it arrived, and the tolerance is 5 minutes."
        );
        expect(&bridge, &signed(source, "evt_1", None, now() + seconds), "clock", &sentence);
    }
}

#[test]
fn it_was_signed_with_the_expired_secret() {
    let secrets = "[{ env = 'SECRET' }, { file = 'old', until = 2020-03-01T00:00:00Z }]";
    let bridge = Bridge::start(&format!("{BODIES}sources.code.secrets = {secrets}"));
    let request = github_signed_with("the-old-secret", "{}");
    let unmatched = "No secret matches: none of source `code`, nor of any other.";
    let advice = expect(&bridge, &request, "no_secret_matches", unmatched);
    assert!(advice.contains("The expired secret in `old` is gone"), "{advice}");

    bridge.write("old", "\u{feff}the-old-secret\r\n");
    let sentence = "It was signed with the expired secret in `old`, which was valid until 2020-03-01T00:00:00Z.";
    assert!(!expect(&bridge, &request, "expired_secret", sentence).contains("the-old-secret"));
}

#[test]
fn it_was_signed_with_the_secret_of_another_source() {
    let bridge = Bridge::new(&format!(
        "{BODIES}sources.billing.secrets = [{{ file = 'live' }}]\nsources.billing-test = {{ sender = 'stripe', secrets = [{{ env = 'SECRET' }}] }}"
    ));
    bridge.write("live", "whsec_live");
    let bridge = bridge.only(&["billing", "billing-test"]).started();
    let sentence = "It was signed with the secret of source `billing-test`.";
    expect(&bridge, &signed("billing", "evt_1", None, now()), "other_source", sentence);
}

#[test]
fn these_are_another_senders_headers() {
    let bridge = Bridge::new("").only(&["billing", "shop", "code"]).started();
    for (from, to, sentence, advice) in [
        ("shop", "billing", "These are Shopify's headers at a Stripe source.", "/hooks/shop"),
        ("code", "billing", "These are GitHub's headers at a Stripe source.", "/hooks/code"),
        ("phone", "code", "These are Twilio's headers at a GitHub source.", "sender = \"twilio\""),
    ] {
        let request = signed(from, "id-1", None, now()).at(&format!("/hooks/{to}"));
        assert!(expect(&bridge, &request, "other_sender", sentence).contains(advice));
    }
}

#[test]
fn public_url_is_wrong() {
    let request = signed("phone", "id-1", None, now());
    let sentence = format!("It verifies for `{PUBLIC_URL}`, so `public_url` is wrong.");
    let bridge = Bridge::start(&format!("{BODIES}public_url = 'http://hooks.example.com'"));
    expect(&bridge, &request, "public_url", &sentence);

    let bridge = Bridge::start(&format!("{BODIES}public_url = 'https://internal.example.com/in'"));
    let forwarded = request.clone().with("x-forwarded-host", "hooks.example.com");
    expect(&bridge, &forwarded, "public_url", &sentence);
    assert_eq!(live(&bridge, &request, 401)["cause"], "no_secret_matches");

    let signature = {
        use base64::Engine;
        use hmac::{KeyInit, Mac};
        let mac = hmac::Hmac::<sha1::Sha1>::new_from_slice(SECRET.as_bytes()).unwrap();
        let mac = mac.chain_update("http://internal.example.com/in/hooks/phoneDigits1");
        base64::prelude::BASE64_STANDARD.encode(mac.finalize().into_bytes())
    };
    let plain = Request::post("/hooks/phone", "Digits=1").with("x-twilio-signature", signature);
    let sentence = "It verifies for `http://internal.example.com/in`, so `public_url` is wrong.";
    expect(&bridge, &plain, "public_url", sentence);
}

#[test]
fn a_proxy_reencoded_the_json() {
    let bridge = Bridge::start(BODIES);
    let sentence =
        "A proxy re-encoded the JSON after it was signed: it verifies once that is undone.";
    for (sent, arrived) in [
        ("{\n  \"a\": [\n    1.10\n  ]\n}", r#"{"a":[1.10]}"#),
        (r#"{"a":"é/<","b":{}}"#, r#"{"a": "\u00e9/<", "b": {}}"#),
        (r#"{"url":"https:\/\/example.com"}"#, r#"{"url":"https://example.com"}"#),
    ] {
        let request = Request { body: arrived.into(), ..github_body("push", "d-1", sent) };
        expect(&bridge, &request, "reencoded", sentence);
    }
    let request = Request { body: "{}\n".into(), ..github_body("push", "d-1", "{}") };
    let sentence = "A proxy added a line break to the body after it was signed: it verifies once that is undone.";
    expect(&bridge, &request, "reencoded", sentence);
}

#[test]
fn a_proxy_dropped_or_mangled_the_header() {
    let bridge = Bridge::start("");
    // What is left is also how Intercom signs.
    let sha1 = format!("sha1={}", "0".repeat(40));
    let request = github("d-1").without("x-hub-signature-256").with("x-hub-signature", sha1);
    let sentence = "The `x-hub-signature-256` header is missing from a request that looks like GitHub's: a proxy dropped it, or the webhook has no secret there.";
    expect(&bridge, &request, "missing_header", sentence);

    let request = signed("chat", "id-1", None, now()).without("x-slack-request-timestamp");
    let sentence = "The `x-slack-request-timestamp` header is missing: a proxy dropped it, or the request is not from Slack.";
    expect(&bridge, &request, "missing_header", sentence);

    let sentence =
        "The `x-hub-signature-256` header or its time is not written as GitHub writes it.";
    let request = github("d-1").with("x-hub-signature-256", "sha256=abc");
    expect(&bridge, &request, "malformed_signature", sentence);
}

#[test]
fn no_secret_matches_and_without_bodies_the_headers_say_what_they_can() {
    let (mut bridge, request) = (Bridge::start(""), github_signed_with("a guess", "{}"));
    let diagnosis = live(&bridge, &request, 401);
    assert_eq!(
        diagnosis["sentence"],
        "The headers are in order for GitHub, but the signature does not match. Only the body can tell why."
    );
    assert!(diagnosis["advice"].as_str().unwrap().contains("`bodies = true` under `[inspector]`"));

    bridge.reloading(|bridge| bridge.configure(BODIES));
    let sentence = "No secret matches: none of source `code`, nor of any other.";
    expect(&bridge, &request, "no_secret_matches", sentence);
}

#[test]
fn refusals_that_are_not_about_the_signature_are_named_too() {
    let bridge =
        Bridge::start("sources.code.max_body = '1KiB'\nsources.shop.allow = ['192.0.2.0/24']");
    for (request, status, phrase) in [
        (Request::get("/hooks/code"), 405, "It came by GET"),
        (github_body("push", "d-1", " ".repeat(1025)), 413, "larger than the 1.0 KiB"),
        (signed("shop", "id-1", None, now()), 403, "It came from 127.0.0.1, which the `allow`"),
    ] {
        let diagnosis = live(&bridge, &request, status);
        assert!(diagnosis["sentence"].as_str().unwrap().contains(phrase), "{diagnosis}");
    }
}
