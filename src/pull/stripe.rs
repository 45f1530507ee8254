//! Stripe's lists: each account's snapshot events and thin events.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

use super::api::{Manners, Reply};
use super::pages::{Pages, next_page};
use super::poller::{List, Poller, Row, Scan};
use crate::event::text::is_token;
use crate::route::matches_any;
use crate::source::{Fetched, Lists, Payload};

/// A sandbox allows 25 reads a second, and the account's own services need some.
pub const MANNERS: Manners =
    Manners { between_requests: Duration::from_millis(50), after_limit: Duration::from_secs(1) };

/// Only the second API demands one. It does not change the events.
const API_VERSION: &str = "2026-12-16.endive";
const MOST_TYPES_IN_A_FILTER: usize = 20;

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    data: Vec<&'a RawValue>,
    #[serde(default)]
    has_more: bool,
    next_page_url: Option<String>,
}

#[derive(Deserialize)]
struct Object {
    id: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    created: Option<Created>,
    #[serde(skip)]
    bytes: Bytes,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Created {
    Seconds(i64),
    Text(Timestamp),
}

/// Gives a page's objects, and turns to the next.
fn read(reply: &Reply, url: &Url, pages: &mut Pages) -> anyhow::Result<Vec<Object>> {
    let page: Page<'_> = reply.json()?;
    let object = |raw: &&RawValue| {
        let object: Object = serde_json::from_str(raw.get()).ok().context("an object has no ID")?;
        anyhow::Ok(Object { bytes: reply.body.slice_ref(raw.get().as_bytes()), ..object })
    };
    let objects: Vec<_> = page.data.iter().map(object).collect::<Result<_, _>>()?;
    let link = match (page.has_more, objects.last()) {
        (false, _) => page.next_page_url,
        (true, None) => anyhow::bail!("an empty page says that more follow, and not where"),
        (true, Some(last)) => {
            let mut query = form_urlencoded::Serializer::for_suffix(String::from("?"), 1);
            query.extend_pairs(url.query_pairs().filter(|(name, _)| name != "starting_after"));
            Some(query.append_pair("starting_after", &last.id).finish())
        }
    };
    pages.turn(objects.is_empty(), link.map(|link| next_page(url, &link)).transpose()?)?;
    Ok(objects)
}

pub async fn lists(
    poller: &mut Poller,
    accounts: &[String],
    payloads: &[Payload],
) -> (Vec<List>, Option<anyhow::Error>) {
    let (mut found, mut trouble) = (BTreeSet::new(), None);
    for account in accounts {
        match &**account {
            "own" => drop(found.insert(None)),
            "connected" => match connected_accounts(poller).await {
                Ok(ids) => found.extend(ids.into_iter().map(Some)),
                Err(error) => trouble = Some(error.context("v1/accounts")),
            },
            id => drop(found.insert(Some(id.to_owned()))),
        }
    }
    let lists_of = |account: Option<String>| {
        payloads.iter().map(move |&payload| List::Stripe { account: account.clone(), payload })
    };
    (found.into_iter().flat_map(lists_of).collect(), trouble)
}

async fn connected_accounts(poller: &mut Poller) -> anyhow::Result<Vec<String>> {
    let mut pages = Pages::from(poller.api.url("v1/accounts", &[("limit", "100")]));
    let mut ids = Vec::new();
    while let Some(url) = pages.next() {
        poller.wait_for_budget().await;
        let accounts = read(&poller.api.call(Method::GET, &url, &[]).await?, &url, &mut pages)?;
        ids.extend(accounts.into_iter().map(|account| account.id));
    }
    ensure!(ids.iter().all(|id| is_token(id)), "an account's ID is no single word");
    Ok(ids)
}

pub async fn scan(
    poller: &mut Poller,
    account: Option<&str>,
    payload: Payload,
    scan: &mut Scan,
) -> anyhow::Result<()> {
    let Lists::Stripe { types, .. } = &poller.settings.lists else { return Ok(()) };
    let (path, from, account_header, mut headers) = match payload {
        Payload::Snapshot => {
            ("v1/events", scan.from.as_second().to_string(), "stripe-account", vec![])
        }
        Payload::Thin => {
            let headers = vec![("stripe-version", API_VERSION)];
            ("v2/core/events", scan.from.to_string(), "stripe-context", headers)
        }
    };
    headers.extend(account.map(|id| (account_header, id)));
    let mut first = poller.api.url(path, &[("limit", "100"), ("created[gte]", &from)]);
    for (index, name) in filter(types, payload).into_iter().enumerate() {
        first.query_pairs_mut().append_pair(&format!("types[{index}]"), name);
    }

    let mut pages = Pages::from(first);
    while let Some(url) = pages.next() {
        let events = read(&poller.api.call(Method::GET, &url, &headers).await?, &url, &mut pages)?;
        let row = |event: Object| Row {
            id: event.id,
            event_type: event.kind.unwrap_or_default(),
            at: match event.created {
                Some(Created::Seconds(second)) => {
                    Timestamp::from_second(second).unwrap_or(scan.from)
                }
                Some(Created::Text(at)) => at,
                None => scan.from,
            },
            rest: event.bytes,
        };
        let rows = events.into_iter().map(row).filter(|row| matches_any(types, &row.event_type));
        let missing = poller.missing(rows.collect(), None, scan).await?;
        let fetched = missing.into_iter().rev().map(|row| Fetched {
            body: row.rest,
            recovered: true,
            // A listed event need not name its account, as a delivered one does.
            tenant: account.map(String::from),
            ..Fetched::default()
        });
        poller.publish(fetched.collect(), scan).await?;
    }
    Ok(())
}

/// The types to ask for by name. With none, Stripe lists all and they are picked out here.
fn filter(types: &[String], payload: Payload) -> Vec<&str> {
    let is_thin = |name: &str| name.starts_with("v1.") || name.starts_with("v2.");
    let names = types.iter().map(String::as_str);
    let names: Vec<_> = names.filter(|name| is_thin(name) == (payload == Payload::Thin)).collect();
    let is_exact = !types.iter().any(|name| name.contains('*'));
    if is_exact && names.len() <= MOST_TYPES_IN_A_FILTER { names } else { Vec::new() }
}
