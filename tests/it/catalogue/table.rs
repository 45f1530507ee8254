//! What holds for every built-in sender, a row each.

use hookbus::internals::{Evidence, catalogue};
use serde_json::{Map, Value, json};

use super::signer::{Signer, edited};
use crate::harness::*;
use crate::servers::sdk;

/// A change to the body is noticed.
const BODY: u8 = 1;
/// An old request is refused.
const TIME: u8 = 2;
/// A resend is a duplicate.
const ID: u8 = 4;
const ALL: u8 = BODY | TIME | ID;

/// Each sender, what it offers, and the SDK that checks it.
const SENDERS: &[(&str, u8, &str)] = &[
    ("adyen", BODY | ID, "adyen"),
    ("alertmanager", 0, ""),
    ("amazon-eventbridge", ID, ""),
    ("amazon-sns", ALL, "sns"),
    ("azure-event-grid", ID, ""),
    ("basic-auth", ID, ""),
    ("bearer-token", ID, ""),
    ("bitbucket", BODY | ID, ""),
    ("buildkite", BODY | TIME, "go/buildkite"),
    ("circleci", BODY | ID, ""),
    ("clerk", ALL, "clerk"),
    ("discord", ALL, "discord"),
    ("discord-interactions", ALL, "discord"),
    ("docusign", BODY | ID, ""),
    ("dropbox", BODY, ""),
    ("forgejo", BODY | ID, ""),
    ("gitea", BODY | ID, "go/gitea"),
    ("github", BODY | ID, "octokit"),
    ("gitlab", ID, "go/gitlab"),
    ("gitlab-signed", ALL, "standardwebhooks"),
    ("google-pubsub", TIME | ID, "google"),
    ("grafana", BODY, ""),
    ("header-token", ID, ""),
    ("hubspot", ALL, "hubspot"),
    ("intercom", BODY | ID, ""),
    ("jira", BODY | ID, ""),
    ("linear", ALL, "linear"),
    ("mailgun", ALL, "go/mailgun"),
    ("meta", BODY | ID, ""),
    ("notion", BODY | ID, "notion"),
    ("okta", ID, ""),
    ("openai", ALL, "openai"),
    ("paddle", ALL, "paddle"),
    ("pagerduty", BODY | ID, "go/pagerduty"),
    ("paypal", ALL, "paypal"),
    ("resend", ALL, "resend"),
    ("rfc9421", ALL, ""),
    ("sendgrid", ALL, "sendgrid"),
    ("sentry", BODY | ID, ""),
    ("shopify", BODY | ID, "shopify"),
    ("slack", ALL, "slack"),
    ("square", BODY | ID, "square"),
    ("standard-webhooks", ALL, "standardwebhooks"),
    ("stripe", ALL, "stripe"),
    ("telegram", ID, ""),
    ("terraform-cloud", BODY | ID, ""),
    ("twilio", BODY | ID, "twilio"),
    ("twitch", ALL, ""),
    ("typeform", BODY | ID, ""),
    ("vercel", BODY | ID, ""),
    ("whatsapp", BODY | ID, ""),
    ("woocommerce", BODY, ""),
    ("xero", BODY | ID, ""),
    ("zendesk", ALL, ""),
    ("zoom", ALL, "zoom"),
];

fn success(name: &str) -> (u16, &str) {
    match name {
        "adyen" => (200, "[accepted]"),
        "discord" => (204, ""),
        "discord-interactions" => (200, r#"{"type":5}"#),
        "twilio" => (200, "<Response/>"),
        _ => (200, ""),
    }
}

#[test]
fn each_sender_is_accepted_altered_stale_rotated_resent_and_answered() {
    assert!(
        SENDERS
            .iter()
            .map(|(name, ..)| *name)
            .eq(catalogue().iter().map(|entry| entry.sender.profile().name))
    );
    for &(name, offers, _) in SENDERS {
        let (old, (status, reply)) = (Signer::new(name), success(name));
        let (new, host) = (old.rotated(), old.host());
        let bridge = old.bridge(&host, &[&new], "");
        let first = old.sample("first", now());

        bridge.expect(&new.rotated().sample("forged", now()), 401, "rejected");
        bridge.expect(&Request::post(&old.path(), "{}"), 401, "rejected");
        bridge.expect(&Request { method: "PUT", ..first.clone() }, 405, "rejected");
        bridge.expect(&Request::get(&first.path), 405, "rejected");
        if offers & BODY != 0 {
            let word = match name {
                "github" => "example",
                "shopify" | "standard-webhooks" | "clerk" | "resend" | "openai"
                | "gitlab-signed" => "sample",
                "twilio" => "delivered",
                _ => "first",
            };
            bridge.expect(&edited(&first, word, "other"), 401, "rejected");
        }
        if offers & TIME != 0 {
            bridge.expect(&old.sample("stale", now() - 5 * 86_400), 401, "rejected");
        }
        assert_eq!(bridge.events().len(), 0, "{name}");

        assert_eq!(bridge.expect(&first, status, "published").body, reply, "{name}");
        bridge.expect(&new.sample("second", now()), status, "published");
        let again = if offers & ID != 0 { "duplicate" } else { "published" };
        assert_eq!(bridge.expect(&first, status, again).body, reply, "{name}");

        let events = bridge.events();
        assert_eq!(events.len(), if offers & ID != 0 { 2 } else { 3 }, "{name}");
        assert_eq!(events[0].get("type"), Some(&*format!("{name}.{}", old.sender().usual_type())));
        let stored = std::fs::read_to_string(bridge.data_dir().join("webhooks.jsonl")).unwrap();
        assert!(
            old.certificate.is_some() || !(stored + &bridge.log()).contains(&old.secret),
            "{name}"
        );
    }
}

/// The signer reads the same description as the verifier, so an SDK that agrees confirms both.
#[test]
fn each_sdk_accepts_what_hookbus_accepts_and_only_under_its_key() {
    let mut jobs = Vec::new();
    for &(name, _, library) in SENDERS {
        assert_eq!(
            catalogue()
                .iter()
                .find(|entry| entry.sender.profile().name == name)
                .unwrap()
                .about
                .evidence
                == Evidence::Sdk,
            !library.is_empty(),
            "{name}"
        );
    }
    let checked: Vec<_> = SENDERS.iter().filter(|(.., library)| !library.is_empty()).collect();
    let signers: Vec<_> =
        checked.iter().map(|(name, ..)| [Signer::new(name), Signer::new(name)]).collect();
    for ((name, _, library), signers) in checked.iter().zip(&signers) {
        // Paddle's SDK allows a request 5 seconds of age and Linear's 60, however slow this machine.
        let ahead = match *name {
            "paddle" => 280,
            "linear" => 50,
            _ => 0,
        };
        let request = signers[0].sample("first", now() + ahead);
        let headers =
            request.headers.iter().map(|(name, _)| (name.clone(), request.header(name).into()));
        let (headers, body): (Map<_, _>, _) =
            (headers.collect(), str::from_utf8(&request.body).unwrap());
        for signer in signers {
            let secret = signer.certificate.as_ref().unwrap_or(&signer.secret);
            let url = format!("{PUBLIC_URL}{}", request.path);
            jobs.push(json!({ "verify": library, "secret": secret, "account": signers[0].secret, "body": body, "headers": headers, "url": url }));
        }
    }
    for (verdicts, (name, ..)) in sdk(&jobs).chunks(2).zip(checked) {
        let valid: Vec<&Value> = verdicts.iter().map(|verdict| &verdict["valid"]).collect();
        assert_eq!(valid, [true, false], "{name}");
    }
}

#[test]
fn senders_lists_each_and_shows_a_config_that_passes() {
    let bridge = Bridge::new("");
    let list = bridge.run(&["senders"]).expect(true, &[]).stdout;
    assert!(
        list.lines()
            .map(|line| line.split(' ').next().unwrap())
            .eq(catalogue().iter().map(|entry| entry.sender.profile().name))
    );
    bridge
        .run(&["senders", "meta"])
        .expect(true, &["[sources.meta]", "verify_token = ", "- Set-up: "]);
    bridge.run(&["senders", "metta"]).expect(false, &["no sender `metta`"]);
    Bridge::new("sources.code.sender = 'meta'")
        .run(&["check"])
        .expect(true, &["warning", "verify_token"]);
    for entry in catalogue() {
        bridge.write("hookbus.toml", entry.config());
        bridge.run(&["check", "--no-secrets"]).expect(true, &[]);
    }
}

#[test]
fn no_mangled_request_gives_a_5xx() {
    for &(name, ..) in SENDERS {
        let signer = Signer::new(name);
        let (host, good) = (signer.host(), signer.sample("first", now()));
        let bridge = signer.bridge(&host, &[], "");
        let mut requests = Vec::new();
        for (header, value) in &good.headers {
            let values: [&[u8]; 5] = [
                b"",
                b"\xff",
                b"99999999999999999999",
                b"9223372036854775807",
                &value[..value.len() / 2],
            ];
            requests.extend(values.map(|value| good.clone().with(header, value)));
        }
        let bodies: [&[u8]; 6] = [
            b"",
            b"null",
            b"[[]]",
            b"\x1f\x8b",
            &b"[".repeat(5000),
            &good.body[..good.body.len() / 2],
        ];
        requests.extend(bodies.map(|body| Request { body: body.into(), ..good.clone() }));
        for request in requests {
            let status = bridge.post(&request).status;
            assert!([200, 204, 401].contains(&status), "{status} for {request:?}");
        }
        assert!(!bridge.log().contains("panicked"), "{name}");
    }
}
