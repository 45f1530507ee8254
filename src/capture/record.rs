//! What is kept of one request.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use jiff::Timestamp;
use tokio::time::Instant;

use super::FlatHead;
use crate::event::Event;
use crate::outcome::{Outcome, Rejection, Report};
use crate::sender::Sender;
use crate::source::{Delivery, Source, Verdict};

/// A header's place in its list, and its allocation's overhead.
const BYTES_PER_HEADER: usize = 64;

pub struct Record {
    /// Not the source itself, which would keep its schemas in memory after a reload.
    pub source: Arc<str>,
    pub sender: &'static dyn Sender,
    pub head: FlatHead,
    /// Absent, like `status`, for an event that hookbus asked for.
    pub peer: Option<IpAddr>,
    pub received_at: Timestamp,
    pub started: Instant,
    pub times: Times,
    pub ended: Instant,
    pub status: Option<StatusCode>,
    pub outcome: Outcome,
    pub rejection: Option<Rejection>,
    pub cause: Option<String>,
    /// Absent if the request was answered on its head alone.
    pub body_bytes: Option<usize>,
    pub body: Option<Bytes>,
    pub is_too_big: bool,
    /// Empty unless it is verified. Their bodies are empty unless `body` is there.
    pub deliveries: Vec<Handled>,
    /// More than are listed, for a big batch.
    pub delivery_count: usize,
}

/// When each of the front's steps ended.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub read: Option<Instant>,
    pub verified: Option<Instant>,
    pub validated: Option<Instant>,
}

pub struct Handled {
    pub event: Event,
    pub verdict: Verdict,
    pub report: Report,
}

impl Handled {
    pub fn of(delivery: Arc<Delivery>, report: Report) -> Self {
        let (event, verdict) = delivery.into_parts();
        Self { event, verdict, report }
    }
}

/// Where `part` is in `whole`, if it is a slice of that very buffer.
fn offset_in(whole: &Bytes, part: &Bytes) -> Option<usize> {
    let offset = part.as_ptr().addr().checked_sub(whole.as_ptr().addr())?;
    (offset + part.len() <= whole.len()).then_some(offset)
}

impl Record {
    pub(super) fn of_pulled(
        source: &Source,
        delivery: Arc<Delivery>,
        report: Report,
        started: Instant,
    ) -> Self {
        let event = delivery.event();
        Self {
            source: source.name.clone(),
            sender: source.sender,
            head: FlatHead::default(),
            peer: None,
            received_at: event.received_at,
            started,
            times: Times::default(),
            ended: Instant::now(),
            status: None,
            outcome: report.outcome,
            rejection: None,
            cause: None,
            body_bytes: Some(event.body.len()),
            body: Some(event.body.clone()),
            is_too_big: false,
            deliveries: vec![Handled::of(delivery, report)],
            delivery_count: 1,
        }
    }

    pub(super) fn has(&self, outcome: Outcome) -> bool {
        self.outcome == outcome || self.deliveries.iter().any(|it| it.report.outcome == outcome)
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.deliveries.iter().map(|handled| &handled.event)
    }

    /// The body, and what was decoded from it.
    pub(super) fn payload_bytes(&self) -> usize {
        let Some(body) = &self.body else { return 0 };
        let decoded = self.events().filter(|event| offset_in(body, &event.body).is_none());
        body.len() + decoded.map(|event| event.body.len()).sum::<usize>()
    }

    /// All the memory that it keeps alive, at most.
    pub(super) fn bytes(&self) -> usize {
        let text = |text: &Option<String>| text.as_ref().map_or(0, String::capacity);
        let mut bytes = size_of::<Self>() + self.head.bytes() + self.payload_bytes();
        bytes += text(&self.cause) + self.deliveries.capacity() * size_of::<Handled>();
        for Handled { event, verdict, report } in &self.deliveries {
            bytes += event.source.capacity() + event.id.capacity() + event.event_type.capacity();
            bytes += text(&event.facts.subject) + text(&event.facts.tenant);
            bytes += text(&event.facts.api_version) + text(&event.traceparent);
            bytes += event.headers.iter().map(|(_, v)| BYTES_PER_HEADER + v.len()).sum::<usize>();
            bytes += text(&report.cause);
            bytes += match verdict {
                Verdict::Ignore => 0,
                Verdict::Publish { record_key, .. } => text(record_key),
                Verdict::Quarantine { reason } => reason.capacity(),
            };
        }
        bytes
    }

    pub(super) fn drop_bodies(&mut self) {
        self.body = None;
        self.deliveries.iter_mut().for_each(|handled| handled.event.body = Bytes::new());
    }

    /// The originals hold a share of the front's memory budget, and their connection's buffer.
    pub(super) fn copy_bodies(&mut self) {
        let Some(original) = self.body.take() else { return };
        let copy = Bytes::copy_from_slice(&original);
        for Handled { event, .. } in &mut self.deliveries {
            event.body = match offset_in(&original, &event.body) {
                Some(offset) => copy.slice(offset..offset + event.body.len()),
                None => Bytes::copy_from_slice(&event.body),
            };
        }
        self.body = Some(copy);
    }
}
