//! A delivery as a record of the spool.

use serde::{Deserialize, Serialize};

use crate::event::{Event, Key};
use crate::source::Origin;
use crate::spool::Record;

/// The stored form is JSON, so a field may be added but never renamed or made required.
#[derive(Serialize, Deserialize)]
struct Description<E> {
    #[serde(flatten)]
    event: E,
    /// It comes from a replica whose own ledger may have seen it published.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_doubt: bool,
}

pub fn record_of(event: &Event) -> Record {
    encode(event, false)
}

/// For a delivery that has to be marked unless the ledger knows it for published.
pub fn doubtful_record_of(event: &Event) -> Record {
    encode(event, true)
}

fn encode(event: &Event, in_doubt: bool) -> Record {
    // A resend is stored once, but a resend with another body may be the one that passes.
    let body_hash = xxhash_rust::xxh3::xxh3_128(&event.body);
    let description = serde_json::to_vec(&Description { event, in_doubt });
    Record {
        id: Key::of(&[&event.key().0, &body_hash.to_be_bytes()]),
        description: description.expect("an event has only string keys").into(),
        body: event.body.clone(),
    }
}

pub fn event_of(record: Record) -> serde_json::Result<(Event, Origin)> {
    let Description::<Event> { event, in_doubt } = serde_json::from_slice(&record.description)?;
    let origin = if in_doubt { Origin::InDoubt } else { Origin::Sender };
    Ok((Event { body: record.body, ..event }, origin))
}
