//! The latest requests: a page of them, one in full, and its diagnosis.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use http::request::Parts;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::mask::Mask;
use super::{Answer, Named, Query, Refusal, body, place};
use crate::admin::Admin;
use crate::capture::{Handled, Record};
use crate::diagnosis::Case;
use crate::outcome::{Outcome, Rejection};
use crate::source::{Source, Sources, Verdict};

const PAGE_RECORDS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    after: String,
    source: String,
    outcome: String,
    /// Part of an ID, type or subject.
    text: String,
}

impl Listing {
    fn wants(&self, record: &Record) -> bool {
        let holds_text = |Handled { event, .. }: &Handled| {
            let texts = [Some(&event.id), Some(&event.event_type), event.facts.subject.as_ref()];
            texts.into_iter().flatten().any(|text| text.contains(&self.text))
        };
        (self.source.is_empty() || *record.source == self.source)
            && (self.text.is_empty() || record.deliveries.iter().any(holds_text))
    }
}

pub async fn list(State(admin): State<Admin>, Query(listing): Query<Listing>) -> Answer {
    let outcome = Outcome::ALL.into_iter().find(|outcome| outcome.name() == listing.outcome);
    if outcome.is_none() && !listing.outcome.is_empty() {
        let message = format!("`outcome` is one of {}", Outcome::ALL.map(Outcome::name).join(", "));
        return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
    }
    let page =
        admin.inspector.capture.page(&listing.after, PAGE_RECORDS, outcome, |it| listing.wants(it));
    let requests: Vec<_> =
        page.records.iter().map(|it| summary(&it.reference, &it.record)).collect();
    Ok(Json(json!({ "requests": requests, "cursor": page.cursor, "skipped": page.skipped })))
}

fn milliseconds(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_micros() as f64 / 1000.0
}

/// A batch goes by the delivery that gave it its outcome.
pub fn summary(reference: &str, record: &Record) -> Value {
    let telling = record.deliveries.iter().find(|it| it.report.outcome == record.outcome);
    let cause = telling.map_or(&record.cause, |handled| &handled.report.cause);
    json!({
        "ref": reference,
        "received_at": record.received_at,
        "source": record.source,
        "status": record.status.map(|status| status.as_u16()),
        "outcome": record.outcome.name(),
        "cause": record.rejection.map(Rejection::name).or(cause.as_deref()),
        "id": telling.map(|handled| &handled.event.id),
        "type": telling.map(|handled| &handled.event.event_type),
        "delivery_count": record.delivery_count,
        "body_bytes": record.body_bytes,
        "ms": milliseconds(record.started, record.ended),
    })
}

/// The steps that it went through, each with its time.
fn steps(record: &Record, handled: Option<&Handled>) -> Vec<Value> {
    let (times, report) = (record.times, handled.map(|handled| &handled.report));
    let last = match report {
        None if times.read.is_none() => "read",
        None => "verify",
        Some(report) if report.confirmed_at.is_some() => "record",
        Some(report) => match report.outcome {
            Outcome::Spooled | Outcome::Unavailable => "spool",
            Outcome::Ignored => "ignore",
            _ => "claim",
        },
    };
    let ends = [
        ("read", times.read),
        ("verify", times.verified),
        ("validate", times.validated),
        ("claim", report.and_then(|report| report.claimed_at)),
        ("publish", report.and_then(|report| report.confirmed_at)),
        (last, Some(record.ended)),
    ];
    let mut start = record.started;
    let step = |(name, end): (_, Option<Instant>)| {
        let ms = milliseconds(std::mem::replace(&mut start, end?), end?);
        Some(json!({ "step": name, "ms": ms }))
    };
    ends.into_iter().filter_map(step).collect()
}

fn delivery(admin: &Admin, record: &Record, handled: &Handled) -> Value {
    let Handled { event, verdict, report } = handled;
    let (schema, key) = match verdict {
        Verdict::Publish { schema, record_key, .. } => (schema.as_deref(), record_key.as_deref()),
        _ => (None, None),
    };
    let facts = json!(event.facts).as_object().cloned().unwrap_or_default();
    json!({
        "id": event.id,
        "source": event.source,
        "type": event.event_type,
        "outcome": report.outcome.name(),
        "cause": report.cause,
        "schema_error": body::schema_error(handled),
        "schema": schema,
        "key": key,
        "facts": facts.into_iter().filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>(),
        "position": report.position.as_ref().map(|position| place(admin, position)),
        "steps": steps(record, Some(handled)),
    })
}

fn address(admin: &Admin, record: &Record, head: &Parts) -> Option<IpAddr> {
    admin.front.client_address(record.peer?, &head.headers)
}

pub async fn one(State(admin): State<Admin>, Named { reference, record }: Named) -> Json<Value> {
    let mask = Mask::new(&admin.sources.load(), record.sender);
    let deliveries: Vec<_> =
        record.deliveries.iter().map(|it| delivery(&admin, &record, it)).collect();
    let head = record.head.parts();
    let mut detail = summary(&reference, &record);
    for (name, value) in [
        ("method", json!(head.method.as_str())),
        ("target", json!(mask.target(&head.uri))),
        ("address", json!(address(&admin, &record, &head))),
        ("headers", json!(mask.headers(&head.headers))),
        ("no_body_because", json!(body::of(&admin, &record).err())),
        ("steps", json!(steps(&record, record.deliveries.first()))),
        ("deliveries", json!(deliveries)),
    ] {
        detail[name] = value;
    }
    Json(detail)
}

/// The source as it is configured now.
pub fn source_of(sources: &Sources, record: &Record) -> Result<Arc<Source>, Refusal> {
    let same = sources.named_with_sender(&record.source, record.sender.profile().name);
    same.cloned().ok_or(Refusal::conflict("its source has left the config, or has another sender"))
}

pub async fn diagnosis(State(admin): State<Admin>, Named { record, .. }: Named) -> Answer {
    if record.rejection.is_none() {
        return Err(Refusal::conflict("this request was not rejected"));
    }
    let sources = admin.sources.load_full();
    let (source, body) = (source_of(&sources, &record)?, body::of(&admin, &record));
    let head = record.head.parts();
    let address = address(&admin, &record, &head);
    let diagnose = move || {
        let case = Case {
            sources: &sources,
            source: &source,
            request: &head,
            body: body.as_deref().map_err(|why| *why),
            received_at: record.received_at,
            rejection: record.rejection,
            address,
            fetched_key: None,
        };
        Case { fetched_key: case.fetch_key().as_deref(), ..case }.diagnose()
    };
    Ok(Json(json!(admin.inspector.work(diagnose).await?)))
}
