//! Publishes a captured delivery once more, as a new message that names the first.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{ConnectInfo, State};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{Answer, Named, Refusal, body, place, requests};
use crate::admin::Admin;
use crate::clock::now_ms;
use crate::event::{Event, Key};
use crate::outcome::Outcome;
use crate::pipeline::RunToEnd;
use crate::source::Verdict;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    /// The new ID is made from it, so a call that is repeated gives one message.
    key: String,
    #[serde(default)]
    delivery: usize,
}

pub async fn post(
    State(admin): State<Admin>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Named { record, .. }: Named,
    order: Result<Json<Order>, JsonRejection>,
) -> Answer {
    let (Json(order), pipeline) = (order?, admin.pipeline.clone());
    if record.deliveries.is_empty() {
        return Err(Refusal::conflict("only a verified delivery can be replayed"));
    }
    body::of(&admin, &record).map_err(Refusal::conflict)?;
    let source = requests::source_of(&admin.sources.load(), &record)?;
    let handled = body::delivery_at(&record, order.delivery)?;
    let original = &handled.event;

    // The first is still to come, and the replay would overtake it under another ID.
    let waits = match handled.report.outcome {
        Outcome::Quarantined => Some("it is in quarantine; release it, which keeps its ID"),
        Outcome::Spooled => Some("it waits in the spool, and will be published by itself"),
        Outcome::Unavailable => Some("it was answered 503, so its sender may deliver it again"),
        _ => None,
    };
    if let Some(advice) = waits
        && admin.dedupe.earlier_outcome(original.key(), false).await?.is_none()
    {
        return Err(Refusal::conflict(advice));
    }

    let mut event = Event {
        id: format!("replay-{}", Key::of(&[&original.key().0, order.key.as_bytes()])),
        received_at: Timestamp::from_millisecond(now_ms() as i64).unwrap_or(original.received_at),
        fingerprint: None,
        traceparent: None,
        recovered: false,
        ..original.clone()
    };
    event.headers.retain(|(name, _)| name != "traceparent");
    let (id, original_id) = (event.id.clone(), original.id.clone());
    let own = source.clone();
    let review = admin.scanner.run(&source, event.body.len(), move || own.review(event));
    let delivery = review.await.map_err(Refusal::unavailable)?;
    let delivery = delivery.released_as_repeat_of(Some(original_id.clone()));
    match delivery.verdict() {
        Verdict::Publish { .. } => {}
        Verdict::Ignore => return Err(Refusal::conflict("its type is ignored")),
        Verdict::Quarantine { reason } => {
            return Err(Refusal::conflict(format!("it fails its schema: {reason}")));
        }
    }
    // Not through the spool, which would lose its `repeatof`.
    let publish = async move {
        let report = pipeline.deliver(&delivery, Instant::now() + PATIENCE).await;
        tracing::info!(
            source = &*delivery.event().source_name,
            id = delivery.event().id,
            repeat_of = original_id,
            outcome = report.as_ref().ok().map(|report| report.outcome.name()),
            cause = report.as_ref().err().map(ToString::to_string),
            %peer,
            "replayed from the inspector"
        );
        report
    };
    let report = RunToEnd::new(&admin.tasks, publish).await;
    let report = report.map_err(Refusal::unavailable)?;
    let position = report.position.map(|position| place(&admin, &position));
    Ok(Json(json!({ "id": id, "outcome": report.outcome.name(), "position": position })))
}
