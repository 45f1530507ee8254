//! Did a delivery come, and where is it?

use axum::Json;
use axum::extract::State;
use futures_util::future::try_join_all;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Query, Refusal, place, requests};
use crate::admin::Admin;
use crate::capture::Record;
use crate::dedupe::{self, Blocked};
use crate::event::text::usable_id;
use crate::source::Source;

const REQUESTS_LISTED: usize = 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    id: String,
    /// A CloudEvents `source` to try besides the known ones.
    #[serde(default)]
    source: String,
}

pub async fn get(State(admin): State<Admin>, Query(wanted): Query<Wanted>) -> Answer {
    let id = usable_id(wanted.id.trim().as_bytes());
    if id.is_empty() {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "give a delivery ID as `id`"));
    }
    let sources = admin.sources.load_full();
    let searches = sources.iter().map(|source| search(&admin, source, &id, &wanted.source));
    let found = try_join_all(searches.collect::<Vec<_>>()).await;
    let spooled = admin.spools.last_status().await.records();
    let has_id = |record: &Record| record.deliveries.iter().any(|handled| handled.event.id == id);
    let page = admin.inspector.capture.page("", REQUESTS_LISTED, None, has_id);
    let captured = page.records.iter().map(|it| requests::summary(&it.reference, &it.record));
    Ok(Json(json!({
        "id": id,
        "ledger_outage": found.as_ref().err().map(Blocked::to_string),
        "entries": found.unwrap_or_default().concat(),
        "requests": captured.collect::<Vec<_>>(),
        "spooled": spooled,
    })))
}

async fn search(
    admin: &Admin,
    source: &Source,
    id: &str,
    also: &str,
) -> Result<Vec<Value>, Blocked> {
    let also = Some(also).filter(|also| also.split('/').nth(1) == Some(&source.name));
    let found = admin.dedupe.find(source, id, also).await?;
    Ok(found.iter().map(|(scope, record)| describe(admin, scope, record)).collect())
}

fn describe(admin: &Admin, scope: &str, entry: &dedupe::Record) -> Value {
    let is_on_another_bus = admin.bus.id().is_some_and(|bus| bus != entry.bus);
    let (state, position) = match &entry.state {
        dedupe::State::Claimed(_) => ("publishing", None),
        _ if is_on_another_bus => ("unpublished", None),
        dedupe::State::Done(position) => ("published", Some(place(admin, position))),
        _ if entry.is_held => ("quarantined", None),
        _ => ("unpublished", None),
    };
    json!({
        "source": scope,
        "state": state,
        "position": position,
        "in_doubt": entry.in_doubt || is_on_another_bus,
        "remembered_until": Timestamp::from_millisecond(entry.expires_at_ms as i64).ok(),
    })
}
