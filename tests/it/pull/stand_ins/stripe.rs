//! Stripe's lists of events and of connected accounts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Answer, Call, Sender};
use crate::harness::rfc3339;

/// The key's own account.
pub const OWN: &str = "";

#[derive(Default)]
pub struct Stripe {
    /// Each account's events with their time, in any order.
    pub accounts: BTreeMap<String, Vec<(i64, Value)>>,
    pub has_empty_pages: bool,
    pub hides_accounts: bool,
}

pub fn snapshot(id: &str, event_type: &str, created: i64) -> Value {
    json!({
        "id": id, "object": "event", "type": event_type, "created": created, "livemode": true,
        "api_version": "2026-12-16.endive", "pending_webhooks": 1, "request": null,
        "data": { "object": { "id": format!("in_{id}"), "object": "invoice" } },
    })
}

pub fn thin(id: &str, created: i64) -> Value {
    json!({
        "id": id, "object": "v2.core.event", "type": "v2.core.account.updated",
        "created": rfc3339(created), "livemode": true,
        "related_object": { "id": "acct_1", "type": "v2.core.account", "url": "/v2/core/accounts/acct_1" },
    })
}

impl Stripe {
    pub fn add(&mut self, account: &str, event: Value) {
        let at = event["created"]
            .as_i64()
            .unwrap_or_else(|| seconds(event["created"].as_str().unwrap()));
        self.accounts.entry(account.into()).or_default().push((at, event));
    }

    /// Newest first.
    fn events(&self, call: &Call, account: &str, object: &str, from: i64) -> Vec<&Value> {
        let types = call.query.iter().filter(|(name, _)| name.starts_with("types["));
        let types: Vec<_> = types.map(|(_, value)| value.as_str()).collect();
        assert!(types.len() <= 20);
        let is_wanted = |(at, event): &&(i64, Value)| {
            *at >= from
                && event["object"] == object
                && (types.is_empty() || types.contains(&event["type"].as_str().unwrap()))
        };
        let events = self.accounts.get(account).into_iter().flatten();
        let mut events: Vec<_> = events.filter(is_wanted).collect();
        events.sort_by_key(|(at, _)| *at);
        events.into_iter().rev().map(|(_, event)| event).collect()
    }
}

fn seconds(rfc3339: &str) -> i64 {
    rfc3339.parse::<jiff::Timestamp>().unwrap().as_second()
}

/// Those after the one with this ID, and whether more follow.
fn page<'a>(call: &Call, all: &'a [&'a Value], after: Option<&str>) -> (&'a [&'a Value], bool) {
    let limit = call.query.get("limit").map_or(10, |limit| limit.parse().unwrap());
    assert!(limit <= 100);
    let start = after.map_or(0, |id| all.iter().position(|one| one["id"] == id).unwrap() + 1);
    (&all[start..all.len().min(start + limit)], all.len() > start + limit)
}

impl Sender for Stripe {
    fn answer(&mut self, call: &Call) -> Answer {
        let field = |name: &str| call.query.get(name).map(String::as_str);
        let account =
            call.header("stripe-account").or(call.header("stripe-context")).unwrap_or(OWN);
        if account != OWN && !self.accounts.contains_key(account) {
            return Answer::error(403, "The provided key does not have access to that account");
        }
        let list = |all: &[&Value]| {
            let (data, has_more) = page(call, all, field("starting_after"));
            Answer::json(
                &json!({ "object": "list", "url": call.path, "has_more": has_more, "data": data }),
            )
        };
        match &*call.path {
            "/v1/accounts" if self.hides_accounts => {
                Answer::error(403, "The key lacks a permission")
            }
            "/v1/accounts" => {
                let ids = self.accounts.keys().filter(|id| *id != OWN);
                let accounts: Vec<_> = ids
                    .map(|id| json!({ "id": id, "object": "account", "type": "express" }))
                    .collect();
                list(&accounts.iter().collect::<Vec<_>>())
            }
            "/v1/events" => {
                let from = field("created[gte]").map_or(0, |from| from.parse().unwrap());
                list(&self.events(call, account, "event", from))
            }
            "/v2/core/events" if call.header("stripe-version").is_some() => {
                let link = |token: String| {
                    let mut query = form_urlencoded::Serializer::new(String::new());
                    query.extend_pairs(call.query.iter().filter(|(name, _)| *name != "page"));
                    format!("{}?{}", call.path, query.append_pair("page", &token).finish())
                };
                if let Some(real) = field("page").and_then(|token| token.strip_prefix("empty_")) {
                    return Answer::json(
                        &json!({ "data": [], "next_page_url": link(real.into()) }),
                    );
                }
                let all = self.events(
                    call,
                    account,
                    "v2.core.event",
                    field("created[gte]").map_or(0, seconds),
                );
                let (data, has_more) = page(call, &all, field("page"));
                let empty = if self.has_empty_pages { "empty_" } else { "" };
                let next = data
                    .last()
                    .filter(|_| has_more)
                    .map(|last| link(format!("{empty}{}", last["id"].as_str().unwrap())));
                Answer::json(
                    &json!({ "data": data, "next_page_url": next, "previous_page_url": null }),
                )
            }
            _ => Answer::error(400, "Invalid request"),
        }
    }
}
