//! Old content under a new ID: a replay, or an honest second event that looks the same.
//!
//! Under a delivery's fingerprint the ledger keeps the ID that this content first came with, and
//! that delivery's scope on a second line.

use std::borrow::Cow;

use super::{Blocked, Dedupe};
use crate::event::Event;
use crate::ledger::Entry;
use crate::source::Delivery;

#[derive(Debug, Clone, Default)]
pub struct Repeat {
    /// The ID of an earlier delivery with the same signed content.
    pub of: Option<String>,
    /// The ledger was bypassed, so it may be a repeat all the same, and has to be marked.
    pub is_unchecked: bool,
}

/// The scope is unsigned, so the same ID under another scope may be a replay too.
pub fn name_of(event: &Event) -> Cow<'_, str> {
    match event.source[1..].split_once('/') {
        Some((_, scope)) => [&event.id, "\n", scope].concat().into(),
        None => event.id.as_str().into(),
    }
}

impl Dedupe {
    pub async fn check_repeat(&self, delivery: &Delivery) -> Result<Repeat, Blocked> {
        let event = delivery.event();
        let Some(fingerprint) = event.fingerprint else { return Ok(Repeat::default()) };
        let own = &name_of(event);
        let expires_at_ms = self.clock.now_ms() + delivery.retention().as_millis() as u64;
        let noted = self.notes.get(fingerprint).await;
        let entry = noted.clone().unwrap_or_else(|| Entry::text(own, expires_at_ms));
        let (first, is_unchecked) =
            match self.ledger.insert_if_absent(fingerprint, entry.clone()).await {
                Ok(earlier) => (earlier.or(noted), false),
                // A source that holds repeats must not let one through unchecked, so it waits.
                Err(outage) if self.may_bypass(&outage) && !delivery.holds_repeats() => {
                    self.note(fingerprint, entry).await;
                    (noted, true)
                }
                Err(outage) => return Err(outage.into()),
            };
        let first = first.as_ref().and_then(Entry::as_text).filter(|first| first != own);
        let of = first.and_then(|first| first.split('\n').next()).map(String::from);
        Ok(Repeat { of, is_unchecked })
    }
}
