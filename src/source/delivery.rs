//! A verified event, with the verdict of its source's schemas and routes.

use std::sync::Arc;
use std::time::Duration;

use jsonschema::json::{JsonTextDocument, JsonTextNode};

use super::{Repeats, Source};
use crate::event::json::Json;
use crate::event::{Destination, Event, Key, Message};
use crate::route::matches_any;

/// Its fields are private, so holding one proves that a source has verified the event.
pub struct Delivery {
    event: Event,
    key: Key,
    verdict: Verdict,
    origin: Origin,
    quarantine: Destination,
    retention: Duration,
    repeats: Repeats,
    /// For a release, the `repeatof` that it had in quarantine. For a replay, the original's ID.
    released_repeat_of: Option<String>,
}

/// Where a delivery has come from, which tells what the ledger should know of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    /// At once, or by way of the spool.
    Sender,
    Quarantine,
    /// It was marked in quarantine, or comes from a replica whose own ledger has seen it.
    InDoubt,
}

/// For a delivery whose source is gone. It is as long as any built-in sender's.
const ORPHAN_RETENTION: Duration = Duration::from_secs(35 * 86_400);

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Ignore,
    Publish {
        destination: Destination,
        record_key: Option<String>,
        /// Absent if it failed a schema that only observes.
        schema: Option<Arc<str>>,
    },
    Quarantine {
        reason: String,
    },
}

impl Delivery {
    pub(super) fn of_scanned(
        source: &Arc<Source>,
        event: Event,
        document: &Result<JsonTextDocument<'_>, serde_json::Error>,
    ) -> Self {
        let body = document.as_ref().map(JsonTextDocument::root).map_err(|error| {
            match event.body.starts_with("\u{feff}".as_bytes()) {
                true => "not JSON: it starts with a byte order mark".into(),
                false => format!("not JSON: {error}"),
            }
        });
        Self::judge(source, event, body)
    }

    pub(super) fn judge(
        source: &Arc<Source>,
        event: Event,
        body: Result<JsonTextNode<'_>, String>,
    ) -> Self {
        let verdict = if source.routes.ignores(&event.event_type) {
            Verdict::Ignore
        } else {
            body.and_then(|body| route(source, &event, body))
                .unwrap_or_else(|reason| Verdict::Quarantine { reason })
        };
        Self {
            key: event.key(),
            event,
            verdict,
            origin: Origin::Sender,
            quarantine: source.routes.quarantine.clone(),
            retention: source.retention,
            repeats: source.repeats,
            released_repeat_of: None,
        }
    }

    /// For an event that was verified by a source that the config no longer has. Without that
    /// source's schemas it cannot be validated, so it goes to quarantine.
    pub fn without_source(event: Event, origin: Origin) -> Self {
        Self {
            key: event.key(),
            verdict: Verdict::Quarantine { reason: "its source is not in the config".into() },
            origin,
            quarantine: Destination { quarantine: true, name: event.source_name.clone() },
            retention: ORPHAN_RETENTION,
            repeats: Repeats::Quarantine,
            released_repeat_of: None,
            event,
        }
    }

    pub(super) fn coming_from(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// It keeps its mark, and is not held back for it again.
    pub fn released_as_repeat_of(self, released_repeat_of: Option<String>) -> Self {
        Self { released_repeat_of, ..self }
    }

    /// Copies them only if a publish that has outlasted its answer still holds it.
    pub fn into_parts(self: Arc<Self>) -> (Event, Verdict) {
        match Arc::try_unwrap(self) {
            Ok(own) => (own.event, own.verdict),
            Err(shared) => (shared.event.clone(), shared.verdict.clone()),
        }
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn retention(&self) -> Duration {
        self.retention
    }

    /// Whether it has to be checked for being a repeat before it may be published.
    pub fn holds_repeats(&self) -> bool {
        self.repeats == Repeats::Quarantine && self.event.fingerprint.is_some()
    }

    pub fn received_at_ms(&self) -> u64 {
        self.event.received_at.as_millisecond() as u64
    }

    pub fn event(&self) -> &Event {
        &self.event
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// The message for it, given the ID of an earlier delivery that looks the same.
    pub fn message<'a>(&'a self, repeat_of: Option<&'a str>) -> Message<'a> {
        let held = Message {
            repeat_of: repeat_of.or(self.released_repeat_of.as_deref()),
            ..Message::new(&self.event, &self.quarantine)
        };
        match &self.verdict {
            Verdict::Quarantine { reason } => Message { quarantine_reason: Some(reason), ..held },
            Verdict::Ignore => Message { quarantine_reason: Some("its type is ignored"), ..held },
            Verdict::Publish { .. } if repeat_of.is_some() && self.holds_repeats() => {
                Message { quarantine_reason: Some("a repeat of an earlier delivery"), ..held }
            }
            Verdict::Publish { destination, record_key, schema } => Message {
                destination,
                record_key: record_key.as_deref().unwrap_or(&self.event.id),
                schema: schema.as_deref(),
                ..held
            },
        }
    }
}

fn route(source: &Source, event: &Event, body: JsonTextNode<'_>) -> Result<Verdict, String> {
    let schema = match source.schemas.find(&event.event_type) {
        None if source.require_schema => {
            Err("no schema covers this event type (require_schema)".into())
        }
        found => {
            let schema = found.unwrap_or(&source.schemas.envelope);
            schema.validate(body).map(|()| schema.uri.clone())
        }
    };
    let schema = match schema {
        Err(reason) if matches_any(&source.observe, &event.event_type) => {
            source.metrics.observed_schema_failures.inc();
            tracing::warn!(
                source = &*source.name,
                id = event.id,
                r#type = event.event_type,
                cause = reason,
                "failed a schema that only observes"
            );
            None
        }
        schema => Some(schema?),
    };
    let route = source.routes.find(&event.event_type);
    Ok(Verdict::Publish {
        destination: route.destination.clone(),
        record_key: route.record_key(event, Json(Some(body))),
        schema,
    })
}
