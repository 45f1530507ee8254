//! Signed requests, for tests that are not about signatures.

use hmac::{Hmac, KeyInit, Mac};
use hookbus::internals::{Draft, Secret, find_sender};

use super::{PUBLIC_URL, Request};

pub const SECRET: &str = "whsec_a-secret-for-tests";
pub const STANDARD_SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRlc3RzIG9ubHkh";

/// The sources of every [`super::Bridge`], each with its sender.
pub const SOURCES: [(&str, &str); 6] = [
    ("code", "github"),
    ("billing", "stripe"),
    ("chat", "slack"),
    ("shop", "shopify"),
    ("phone", "twilio"),
    ("users", "standard-webhooks"),
];

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn rfc3339(second: i64) -> String {
    jiff::Timestamp::from_second(second).unwrap().to_string()
}

pub fn mac(secret: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}

pub fn github_body(event: &str, id: &str, body: impl Into<Vec<u8>>) -> Request {
    let request = Request::post("/hooks/code", body);
    let signature = format!("sha256={}", hex::encode(mac(SECRET, &[&request.body])));
    request
        .with("x-github-event", event)
        .with("x-github-delivery", id)
        .with("x-hub-signature-256", signature)
}

/// A push whose body is its own.
pub fn github(id: &str) -> Request {
    github_body("push", id, serde_json::json!({ "after": id }).to_string())
}

pub fn stripe(body: &serde_json::Value) -> Request {
    let (request, time) = (Request::post("/hooks/billing", body.to_string()), now().to_string());
    let signature = hex::encode(mac(SECRET, &[time.as_bytes(), b".", &request.body]));
    request.with("stripe-signature", format!("t={time},v1={signature}"))
}

/// Signed by hookbus's own signer, which other tests hold against the senders' SDKs.
pub fn signed(source: &str, id: &str, body: Option<&[u8]>, now_seconds: i64) -> Request {
    let name = SOURCES.iter().find(|(known, _)| *known == source).unwrap().1;
    let sender = find_sender(name).unwrap();
    let key =
        sender.key(&Secret::new(if source == "users" { STANDARD_SECRET } else { SECRET })).unwrap();
    let body = body.map_or_else(|| sender.sample(sender.usual_type(), id), <[u8]>::to_vec);
    let url = &format!("{PUBLIC_URL}/hooks/{source}");
    let signed = sender
        .sign(&Draft { url, event_type: sender.usual_type(), id, body: &body, now_seconds }, &key)
        .unwrap();
    let request = Request::post(&format!("/hooks/{source}{}", signed.query), body);
    signed.headers.iter().fold(request, |request, (name, value)| request.with(name, value))
}
