//! The diagnosis for senders whose keys are fetched: SNS, PayPal and Pub/Sub.

use serde_json::json;

use super::BODIES;
use super::diagnosis::live;
use crate::catalogue::signer::Signer;
use crate::harness::*;

/// `explain` fetches no key, so it must not claim that no secret matches.
#[track_caller]
fn expect(bridge: &Bridge, request: &Request, cause: &str) {
    let diagnosis = live(bridge, request, 401);
    assert_eq!(diagnosis["cause"], cause, "{diagnosis}");
    bridge.write("saved.http", request.bytes());
    bridge.run(&["explain", "saved.http"]).expect(false, &["is not at hand"]);
}

#[test]
fn the_account_is_another_sources_or_has_expired_or_the_signature_is_forged() {
    for name in ["amazon-sns", "google-pubsub", "paypal"] {
        let signer = Signer::new(name);
        let (host, other) = (signer.host(), signer.rotated());
        let expired = other.rotated();
        let mut bridge = signer.bridge(&host, &[], BODIES);
        bridge.kill();
        bridge.write("other", &other.secret);
        bridge.write("expired", &expired.secret);
        bridge.configure(&format!(
            "sources.{name}.secrets = [{{ file = 'secret0' }}, {{ file = 'expired', until = 2020-03-01T00:00:00Z }}]\n\
             sources.other = {{ sender = '{name}', secrets = [{{ file = 'other' }}], fetch_via = '{}' }}",
            host.url
        ));
        bridge.restart();
        let mut forger = Signer::new(name);
        forger.secret.clone_from(&signer.secret);
        expect(&bridge, &forger.sample("1", now()), "no_secret_matches");
        expect(&bridge, &other.sample("2", now()), "other_source");
        expect(&bridge, &expired.sample("3", now()), "expired_secret");
    }
}

#[test]
fn a_pubsub_token_is_for_another_url_or_has_run_out() {
    let signer = Signer::new("google-pubsub");
    let host = signer.host();
    let bridge = signer.bridge(&host, &[], BODIES);
    let with_claims = |claims| signer.pubsub("{}".into(), claims);
    let audience = format!("https://edge.example.com{}", signer.path());
    let forwarded =
        with_claims(json!({ "aud": audience })).with("x-forwarded-host", "edge.example.com");
    expect(&bridge, &forwarded, "public_url");
    expect(&bridge, &with_claims(json!({ "exp": now() - 3600 })), "clock");
}
