//! The latest requests, in memory, for the inspector.

mod head;
mod record;
mod ring;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::time::Instant;

use crate::outcome::{Outcome, Report};
use crate::source::{Delivery, Source};
pub use head::FlatHead;
pub use record::{Handled, Record, Times};
use ring::Ring;

/// Of a bigger batch, those with the worst outcomes are kept.
const DELIVERIES_KEPT: usize = 100;

/// Copying more than this would hold up a worker's other connections.
const INLINE_BYTES: usize = 256 << 10;

/// Each kind of request has a buffer of its own, so that a flood of one pushes out no other.
#[derive(Clone, Copy)]
enum Buffer {
    Routine,
    /// Verified, and quarantined, spooled or not kept.
    Troubled,
    /// Whatever anyone can cause: rejections, probes, and failures before verification.
    Unverified,
}

const BUFFERS: usize = 3;

impl Buffer {
    const ALL: [Self; BUFFERS] = [Self::Routine, Self::Troubled, Self::Unverified];

    /// A troubled batch may have elements of any outcome that follows verification.
    fn may_hold(self, outcome: Outcome) -> bool {
        use Outcome::*;
        match self {
            Self::Routine => matches!(outcome, Ignored | Duplicate | Published),
            Self::Troubled => !matches!(outcome, Handshake | Rejected),
            Self::Unverified => matches!(outcome, Handshake | Rejected | Unavailable),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CaptureSettings {
    /// Zero captures nothing.
    pub memory_bytes: usize,
    pub bodies: bool,
}

/// A record, under a name that no other process gives to another.
#[derive(Clone)]
pub struct Captured {
    pub reference: String,
    pub record: Arc<Record>,
}

pub struct Page {
    /// Newest first.
    pub records: Vec<Captured>,
    pub cursor: String,
    /// Those since the last cursor that did not fit the page, or were gone before it was made.
    pub skipped: u64,
}

pub struct Capture {
    run: u32,
    buffer_bytes: AtomicUsize,
    bodies: AtomicBool,
    buffers: [Ring<Record>; BUFFERS],
    /// What a page has listed can still be opened after a busy buffer has moved on.
    listed: Ring<Captured>,
}

impl Default for Capture {
    fn default() -> Self {
        Self {
            run: rand::random(),
            buffer_bytes: AtomicUsize::new(0),
            bodies: AtomicBool::new(false),
            buffers: Default::default(),
            listed: Ring::default(),
        }
    }
}

impl Capture {
    pub fn configure(&self, settings: CaptureSettings) {
        let buffer_bytes = settings.memory_bytes / (BUFFERS + 1);
        let bodies = settings.bodies && buffer_bytes > 0;
        self.buffer_bytes.store(buffer_bytes, Relaxed);
        // Whoever switches bodies off wants them gone.
        let had_bodies = self.bodies.swap(bodies, Relaxed);
        let left = if had_bodies && !bodies { 0 } else { buffer_bytes };
        self.buffers.iter().for_each(|buffer| buffer.shrink_to(left));
        self.listed.shrink_to(left);
    }

    pub fn is_on(&self) -> bool {
        self.buffer_bytes.load(Relaxed) > 0
    }

    pub fn keeps_bodies(&self) -> bool {
        self.bodies.load(Relaxed)
    }

    pub fn keep(self: &Arc<Self>, mut record: Record) {
        if record.deliveries.len() > DELIVERIES_KEPT {
            record.deliveries.sort_by_key(|handled| std::cmp::Reverse(handled.report.outcome));
            record.deliveries.truncate(DELIVERIES_KEPT);
            record.deliveries.shrink_to_fit();
        }
        if !self.keeps_bodies() {
            record.drop_bodies();
            return self.push(record);
        }
        record.is_too_big = record.bytes() > self.buffer_bytes.load(Relaxed);
        // A handshake may bring a secret.
        if record.body.is_none() || record.is_too_big || record.outcome == Outcome::Handshake {
            record.drop_bodies();
        }
        let (is_big, own) = (record.payload_bytes() > INLINE_BYTES, self.clone());
        let copy = move || {
            record.copy_bodies();
            // They may have been switched off meanwhile.
            if !own.keeps_bodies() {
                record.drop_bodies();
            }
            own.push(record);
        };
        if is_big { drop(tokio::task::spawn_blocking(copy)) } else { copy() }
    }

    /// For an event from a sender's API or socket, once it has its outcome.
    pub fn keep_pulled(
        self: &Arc<Self>,
        source: &Source,
        delivery: &Arc<Delivery>,
        report: &Report,
        started: Instant,
    ) {
        if self.is_on() {
            self.keep(Record::of_pulled(source, delivery.clone(), report.clone(), started));
        }
    }

    fn push(&self, record: Record) {
        let buffer = match record.outcome {
            _ if record.deliveries.is_empty() => Buffer::Unverified,
            outcome if Buffer::Routine.may_hold(outcome) => Buffer::Routine,
            _ => Buffer::Troubled,
        };
        let (bytes, max_bytes) = (record.bytes(), self.buffer_bytes.load(Relaxed));
        self.buffers[buffer as usize].push(Arc::new(record), bytes, max_bytes);
    }

    fn name(&self, numbers: &[u64]) -> String {
        numbers.iter().fold(format!("{:08x}", self.run), |name, number| format!("{name}-{number}"))
    }

    /// `None` for a name from another process.
    fn numbers<const N: usize>(&self, name: &str) -> Option<[u64; N]> {
        let numbers = name.strip_prefix(&self.name(&[]))?.strip_prefix('-')?.split('-');
        numbers.map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    pub fn get(&self, reference: &str) -> Option<Arc<Record>> {
        let [buffer, place] = self.numbers(reference)?;
        self.buffers.get(buffer as usize)?.get(place).or_else(|| {
            let (listed, _) = self.listed.since(0);
            let (_, found) = listed.into_iter().find(|(_, one)| one.reference == reference)?;
            Some(found.record.clone())
        })
    }

    /// The newest wanted records that came after a cursor. The buffers share the page fairly.
    pub fn page(
        &self,
        after: &str,
        limit: usize,
        outcome: Option<Outcome>,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Page {
        let from = self.numbers::<BUFFERS>(after);
        let (mut cursor, mut skipped) = (from.unwrap_or_default(), 0);
        let mut found = Vec::new();
        for (buffer, place) in Buffer::ALL.into_iter().zip(&mut cursor) {
            let (mut records, next) = self.buffers[buffer as usize].since(*place);
            if from.is_some() && outcome.is_none_or(|outcome| buffer.may_hold(outcome)) {
                skipped += next.saturating_sub(*place).saturating_sub(records.len() as u64);
            }
            *place = next;
            records.retain(|(_, it)| outcome.is_none_or(|one| it.has(one)) && is_wanted(it));
            skipped += records.len() as u64;
            found.push(records);
        }
        let mut records = Vec::new();
        for buffer in (0..BUFFERS).cycle().take(BUFFERS * limit) {
            if records.len() < limit
                && let Some((place, record)) = found[buffer].pop()
            {
                records.push(Captured { reference: self.name(&[buffer as u64, place]), record });
            }
        }
        records.sort_by_key(|captured| std::cmp::Reverse(captured.record.ended));
        self.hold(&records);
        Page { skipped: skipped - records.len() as u64, cursor: self.name(&cursor), records }
    }

    fn hold(&self, records: &[Captured]) {
        if records.is_empty() {
            return;
        }
        let (listed, _) = self.listed.since(0);
        let known: HashSet<_> = listed.iter().map(|(_, one)| &one.reference).collect();
        let max_bytes = self.buffer_bytes.load(Relaxed);
        for captured in records.iter().rev().filter(|one| !known.contains(&one.reference)) {
            self.listed.push(Arc::new(captured.clone()), captured.record.bytes(), max_bytes);
        }
    }
}
