//! The dedupe rules as a pure function. The module above has them as a table.

use super::record::{Lease, Record, State};
use crate::event::Position;
use crate::sink::BusId;

/// Who is asking, and when.
#[derive(Debug, Clone, Copy)]
pub struct Context {
    pub now_ms: u64,
    pub replica: u64,
    pub bus: BusId,
    pub lease_ms: u64,
    /// After a broker outage the owner of a claim gets a head start, because only the owner can
    /// settle it without a mark.
    pub broker_just_returned: bool,
}

/// What has happened to a delivery.
#[derive(Debug, Clone, Copy)]
pub enum Input<'a> {
    /// A copy has arrived and asks for this lease.
    Arrived { lease: &'a Lease, expires_at_ms: u64, doubt: Doubt },
    /// The broker has confirmed the message of this claim to its owner.
    Confirmed { claim: &'a Record, position: &'a Position },
    /// A search of the bus has found a message for this abandoned claim.
    Found { claim: &'a Record, position: &'a Position },
    /// This claim has ended without a confirm.
    Failed { claim: &'a Record, may_have_landed: bool },
    /// A replica recorded this on its own disk while the ledger was away.
    Noted(&'a Record),
    /// This was read from another ledger, or made of a message on the bus.
    Restored(&'a Record),
    /// An operator is about to remove the copy in quarantine.
    Discarding { expires_at_ms: u64 },
}

/// Whether an earlier copy may be on the bus without the ledger knowing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doubt {
    None,
    /// The delivery was claimed on its way into quarantine, so a missing record has expired.
    IfUnknown,
    /// Its record may have expired or been lost, or a copy was published without the ledger.
    Always,
}

/// What to do once the new record is stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    /// Go ahead. After [`Input::Arrived`], that means to publish.
    Proceed,
    Duplicate,
    AlreadyHeld,
    /// Ask again when the live claim has ended.
    Wait,
    /// Settle the abandoned claim against the bus, and then ask again.
    Settle,
}

/// Gives the record to store in place of `stored`, if it changes, and what to do then.
pub fn decide(
    stored: Option<&Record>,
    input: Input<'_>,
    context: &Context,
) -> (Option<Record>, Action) {
    let is_current = |claim| stored == Some(claim);
    let new = match input {
        Input::Arrived { lease, expires_at_ms, doubt } => {
            let answer =
                stored.and_then(|it| earlier_outcome(it, lease.to_quarantine, context.bus));
            if let Some(action) = answer.or_else(|| obstacle(stored, context)) {
                return (None, action);
            }
            Some(claim(stored, lease, expires_at_ms, doubt, context.bus))
        }
        Input::Confirmed { claim, position } | Input::Found { claim, position }
            if !is_for_quarantine(claim) =>
        {
            done(stored, Record { state: State::Done(position.clone()), ..claim.clone() }, context)
        }
        // The search may have found a discarded copy, since Kafka cannot delete one. A ledger that
        // has lost records does not know of the discard, and then the claim is in doubt.
        Input::Found { claim, .. } if claim.was_discarded || claim.in_doubt => {
            is_current(claim).then(|| reopened(claim, true))
        }
        // If the claim is no longer there, the copy may have been discarded in the meantime.
        Input::Confirmed { claim, .. } | Input::Found { claim, .. } => {
            is_current(claim).then(|| Record { is_held: true, ..reopened(claim, false) })
        }
        Input::Failed { claim, may_have_landed } => {
            is_current(claim).then(|| reopened(claim, may_have_landed))
        }
        Input::Noted(note) => match (&note.state, stored.map(|record| (&record.state, record))) {
            (State::Done(_), _) => done(stored, note.clone(), context),
            (_, Some((State::Done(_), _))) => None,
            (_, Some((State::Claimed(_), _))) => return (None, Action::Wait),
            (_, Some((State::Open, record))) => Some(reopened(record, true)),
            (_, None) => Some(Record { is_held: false, ..reopened(note, true) }),
        },
        Input::Restored(other) => match (&other.state, stored) {
            (State::Done(_), _) => done(stored, other.clone(), context),
            (State::Open, None) => Some(other.clone()),
            (State::Claimed(_), None) => Some(reopened(other, true)),
            (_, Some(own)) if own.state == State::Open => {
                Some(merged(own, other)).filter(|new| new != own)
            }
            _ => None,
        },
        Input::Discarding { expires_at_ms } => {
            // The end of a claim could set `is_held` again, so the discard has to come after it.
            if let Some(action) = obstacle(stored, context) {
                return (None, action);
            }
            // A held copy had a record, so a missing one has expired or was lost.
            let unknown =
                Record { in_doubt: true, ..Record::new(State::Open, context.bus, expires_at_ms) };
            Some(Record {
                is_held: false,
                was_discarded: true,
                ..stored.unwrap_or(&unknown).clone()
            })
        }
    };
    (new, Action::Proceed)
}

/// The answer for a new copy, if the bus is known to have an earlier one.
pub fn earlier_outcome(record: &Record, to_quarantine: bool, bus: BusId) -> Option<Action> {
    match record.state {
        _ if record.bus != bus => None,
        State::Done(_) => Some(Action::Duplicate),
        _ => (to_quarantine && record.is_held).then_some(Action::AlreadyHeld),
    }
}

/// Whether nobody is working on a claim any more. The caller makes sure that no other task of its
/// own replica has this delivery in hand.
pub fn is_abandoned(lease: &Lease, context: &Context) -> bool {
    // A lease that ends too far ahead was written before a clock was set back.
    let is_running =
        (context.now_ms..=context.now_ms + 2 * context.lease_ms).contains(&lease.until_ms);
    lease.replica == context.replica || !(is_running || context.broker_just_returned)
}

fn obstacle(stored: Option<&Record>, context: &Context) -> Option<Action> {
    let lease = stored?.lease()?;
    Some(if is_abandoned(lease, context) { Action::Settle } else { Action::Wait })
}

fn is_for_quarantine(claim: &Record) -> bool {
    claim.lease().is_some_and(|lease| lease.to_quarantine)
}

/// A claim is kept as long as any record. If it expired with its lease, the next copy would look new.
fn claim(
    stored: Option<&Record>,
    lease: &Lease,
    expires_at_ms: u64,
    doubt: Doubt,
    bus: BusId,
) -> Record {
    let new = Record::new(State::Claimed(lease.clone()), bus, expires_at_ms);
    match stored {
        None => Record { in_doubt: doubt != Doubt::None, ..new },
        Some(other) if other.bus != bus => Record { in_doubt: true, ..new },
        Some(earlier) => Record {
            in_doubt: earlier.in_doubt || doubt == Doubt::Always,
            is_held: earlier.is_held,
            was_discarded: earlier.was_discarded,
            ..new
        },
    }
}

/// A confirm is a fact, so it replaces any claim. It replaces an earlier confirm only if that was
/// on a bus that is no longer in use.
fn done(stored: Option<&Record>, done: Record, context: &Context) -> Option<Record> {
    let stays = |earlier: &Record| {
        matches!(earlier.state, State::Done(_))
            && (earlier.bus == context.bus || done.bus != context.bus)
    };
    (!stored.is_some_and(stays)).then_some(Record { is_held: false, ..done })
}

/// It is not known which of the two is the later, so each flag takes its safer value.
fn merged(own: &Record, other: &Record) -> Record {
    Record {
        in_doubt: own.in_doubt || other.in_doubt || other.lease().is_some() || other.bus != own.bus,
        is_held: own.is_held && other.is_held,
        was_discarded: own.was_discarded || other.was_discarded,
        ..own.clone()
    }
}

fn reopened(record: &Record, may_have_landed: bool) -> Record {
    Record { state: State::Open, in_doubt: record.in_doubt || may_have_landed, ..record.clone() }
}
