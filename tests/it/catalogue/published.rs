//! Senders whose keys are fetched: SNS, PayPal and Pub/Sub.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use http::{StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::signer::{SNS_CERTIFICATE, Signer, edited, sns_text};
use crate::harness::*;
use crate::servers::sdk;

fn paths(host: &StandIn) -> Vec<String> {
    host.requests.lock().iter().map(|(path, ..)| path.clone()).collect()
}

#[test]
fn a_failed_fetch_is_a_503_and_a_good_one_is_kept() {
    for name in ["amazon-sns", "google-pubsub", "paypal"] {
        let signer = Signer::new(name);
        let answers = [
            (StatusCode::BAD_GATEWAY, signer.document()),
            (StatusCode::OK, "no certificate".into()),
            (StatusCode::OK, signer.document() + &" ".repeat(70_000)),
            (StatusCode::OK, signer.document()),
        ];
        let asked = Arc::new(AtomicUsize::new(0));
        let host = StandIn::start(move |_| answers[asked.fetch_add(1, Relaxed)].clone());
        let (bridge, request) = (signer.bridge(&host, &[], ""), signer.sample("1", now()));
        for _ in 0..3 {
            bridge.expect(&request, 503, "unavailable");
        }
        bridge.expect(&request, 200, "published");
        let forger = Signer { secret: signer.secret.clone(), ..Signer::new(name) };
        bridge.expect(&forger.sample("2", now()), 401, "rejected");
        assert_eq!(paths(&host).len(), 4);
    }
}

#[test]
fn a_real_delivery_gets_through_a_flood_of_made_up_certificate_names() {
    for name in ["amazon-sns", "paypal"] {
        let signer = Signer::new(name);
        let (sample, started) = (signer.sample("forged", now()), Instant::now());
        let forged = |number: usize| match name {
            "paypal" => {
                let url = format!("{}-made-up-{number}", sample.header("paypal-cert-url"));
                sample.clone().with("paypal-cert-url", url)
            }
            _ => edited(&sample, ".pem", &format!("-made-up-{number}.pem")),
        };
        // A made-up name is never answered, so it holds whatever a fetch takes for the longest.
        let (document, asked) = (signer.document(), Arc::new(Mutex::new(Vec::new())));
        let seen = asked.clone();
        let router = axum::Router::new().fallback(async move |uri: Uri| {
            let is_made_up = uri.path().contains("made-up");
            seen.lock().push(is_made_up);
            if is_made_up { std::future::pending().await } else { document }
        });
        let (url, _host) = serve_on_loopback(router);
        let via = format!("sources.{name}.fetch_via = '{url}'");
        let bridge = signer.bridge(&signer.host(), &[], &via);

        let (port, mut answers) = (bridge.port, Vec::new());
        let mut flood = || {
            let before = answers.len();
            answers.extend((before..before + 100).map(forged).map(|request| {
                runtime()
                    .spawn(async move { Connection::once(port, &request).await.unwrap().status })
            }));
            let is_refusing = || answers[before..].iter().any(|answer| answer.is_finished());
            eventually("a forgery is answered", 30, || is_refusing().then_some(()));
        };
        let first = signer.sample("first", now());
        flood();
        if bridge.post(&first).status != 200 {
            flood();
            bridge.expect(&first, 200, "published");
        }
        for id in ["second", "third"] {
            flood();
            bridge.expect(&signer.sample(id, now()), 200, "published");
        }
        assert!(answers.into_iter().all(|answer| block_on(answer).unwrap() == 503));
        assert_eq!(bridge.events().len(), 3);
        let (made_up, real): (Vec<bool>, Vec<bool>) = asked.lock().iter().partition(|one| **one);
        assert_eq!(real.len(), 1);
        assert!(
            made_up.len() as u128 <= 5 + started.elapsed().as_millis() / 100,
            "{}",
            made_up.len()
        );
    }
}

#[test]
fn a_proven_key_outlasts_a_reload() {
    let signer = Signer::new("paypal");
    let host = signer.host();
    let bridge = signer.bridge(&host, &[], "");
    bridge.expect(&signer.sample("1", now()), 200, "published");
    let next = signer.rotated();
    bridge.write("secret0", &next.secret);
    let request = next.sample("2", now());
    eventually("the new secret works", 30, || (bridge.post(&request).status == 200).then_some(()));
    assert_eq!(paths(&host).len(), 1);
}

#[test]
fn a_host_that_never_answers_is_given_up() {
    let (signer, silent) =
        (Signer::new("paypal"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let via = format!("sources.paypal.fetch_via = 'http://{}'", silent.local_addr().unwrap());
    let bridge = signer.bridge(&signer.host(), &[], &via);
    bridge.expect(&signer.sample("1", now()), 503, "unavailable");
    bridge.await_log("no answer in time");
}

#[test]
fn nothing_is_fetched_for_another_host_or_account() {
    let [sns, paypal, pubsub] = ["amazon-sns", "paypal", "google-pubsub"].map(Signer::new);
    let sns_urls = [
        ("https:", "http:"),
        (".com/", ".com.example.com/"),
        (".com/", ".com@example.com/"),
        (".com/", ".com:8443/"),
        ("us-east-1", "s3-us-west-2"),
        (".pem", ".pem?again"),
        ("SimpleNotificationService", "other"),
    ];
    let sns_fields =
        sns_urls.map(|(from, to)| json!({ "SigningCertURL": SNS_CERTIFICATE.replace(from, to) }));
    let paypal_urls = [
        "https://api.paypal.com.example.com/v1/notifications/certs/C",
        "https://api.paypal.com/v1/notifications/certs/../C",
    ];
    let claims = [
        json!({ "aud": "https://example.com" }),
        json!({ "iss": "example.com" }),
        json!({ "email": "other@example.com" }),
        json!({ "email_verified": false }),
    ];
    for (signer, requests) in [
        (
            &sns,
            sns_fields
                .into_iter()
                .chain([json!({ "TopicArn": "arn:aws:sns:us-east-1:1:other" })])
                .map(|fields| sns.sns(fields))
                .collect(),
        ),
        (
            &paypal,
            paypal_urls.map(|url| paypal.sample("1", now()).with("paypal-cert-url", url)).to_vec(),
        ),
        (&pubsub, claims.map(|claims| pubsub.pubsub("{}".into(), claims)).to_vec()),
    ] {
        let host = signer.host();
        let bridge = signer.bridge(&host, &[], "");
        for request in requests {
            bridge.expect(&request, 401, "rejected");
        }
        assert_eq!(paths(&host), [""; 0]);
    }
}

#[test]
fn sns_is_confirmed_only_when_verified_and_takes_both_signature_versions() {
    let signer = Signer::new("amazon-sns");
    let host = signer.host();
    let bridge = signer.bridge(&host, &[], "");
    let url = "https://sns.us-east-1.amazonaws.com/?Action=ConfirmSubscription&Token=private";
    let confirmation = signer.sns(
        json!({ "Type": "SubscriptionConfirmation", "SubscribeURL": url, "Token": "private" }),
    );
    bridge.expect(&edited(&confirmation, "private", "another"), 401, "rejected");
    bridge.expect(&confirmation, 200, "handshake");
    let certificate = SNS_CERTIFICATE.trim_start_matches("https:/");
    assert_eq!(paths(&host), [certificate, "/sns.us-east-1.amazonaws.com/"]);

    let fields = json!({ "SignatureVersion": "1", "Subject": null, "Message": r#"{"detail-type":"invoice.paid"}"# });
    let mut body: Value = serde_json::from_slice(&signer.sns(fields).body).unwrap();
    let job = json!({ "sdk": "rsa-sha1", "secret": signer.private, "body": sns_text(&body) });
    body["Signature"] = sdk(&[job])[0]["headers"]["signature"].clone();
    let request = Request::post(&signer.path(), body.to_string());
    bridge.expect(
        &edited(&request, r#"{"Type""#, r#"{"Message":"forged","Type""#),
        401,
        "rejected",
    );
    bridge.expect(&request, 200, "published");
    let events = bridge.events();
    assert_eq!((events.len(), events[0].get("type")), (1, Some("amazon-sns.invoice.paid")));
    assert!(!bridge.log().contains("private"));
}

#[test]
fn lines_of_another_customers_sns_message_cannot_pass_for_our_topic() {
    let signer = Signer::new("amazon-sns");
    let host = signer.host();
    let bridge = signer.bridge(&host, &[], "");
    // The same signed text as a message that ends in these fields, sent to the topic `other`.
    let tail = "Notification\nMessageId\n2\nTopicArn\nother\nType\nNotification";
    bridge.expect(&signer.sns(json!({ "Type": tail })), 401, "rejected");
}
