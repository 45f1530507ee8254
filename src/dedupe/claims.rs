//! The life of a claim: taken before the publish, and then confirmed or given up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::rules::{self, Action, Doubt, Input};
use super::{Blocked, Dedupe, Lease, Record, State, Versioned};
use crate::event::{Key, Position};
use crate::ledger::Stored;
use crate::outcome::Outcome;
use crate::sink::BusId;
use crate::source::{Delivery, Origin};

pub enum ClaimResult {
    Won(Permit),
    /// The broker has confirmed an earlier copy.
    Settled(Outcome),
}

/// The right to publish once.
pub struct Permit {
    key: Key,
    claim: Record,
    /// Absent while the ledger is bypassed.
    stored: Option<Stored>,
}

impl Permit {
    /// Whether the message has to be marked `indoubt`.
    pub fn in_doubt(&self) -> bool {
        self.claim.in_doubt
    }

    pub fn place(&self) -> &Position {
        &self.claim.lease().expect("a permit holds a claim").place
    }

    fn in_ledger(&self) -> Option<Versioned> {
        Some(Versioned { record: self.claim.clone(), stored: self.stored.clone()? })
    }
}

pub(super) fn outcome_of(action: Action) -> Outcome {
    if action == Action::AlreadyHeld { Outcome::Quarantined } else { Outcome::Duplicate }
}

impl Dedupe {
    /// The caller holds this delivery's turn, and publishes at or after `place` on `bus`.
    pub async fn claim(
        &self,
        delivery: &Delivery,
        bus: BusId,
        place: Position,
        to_quarantine: bool,
    ) -> Result<ClaimResult, Blocked> {
        self.scopes.note(delivery.event());
        let noted = self.noted(delivery.key(), bus).await;
        if let Some(action) =
            noted.as_ref().and_then(|note| rules::earlier_outcome(note, to_quarantine, bus))
        {
            return Ok(ClaimResult::Settled(outcome_of(action)));
        }
        let now_ms = self.clock.now_ms();
        let lease = Lease {
            replica: self.settings.replica,
            nonce: self.nonces.fetch_add(1, Relaxed),
            until_ms: now_ms + self.settings.lease.as_millis() as u64,
            place,
            to_quarantine,
        };
        let expires_at_ms = now_ms + delivery.retention().as_millis() as u64;
        match self.claim_in_ledger(delivery, bus, &lease, expires_at_ms, noted.is_some()).await {
            Err(Blocked::Ledger(outage))
                if self.may_bypass(&outage) && !delivery.holds_repeats() =>
            {
                let (key, claim) =
                    (delivery.key(), Record::new(State::Claimed(lease), bus, expires_at_ms));
                let claim = Record { in_doubt: true, ..claim };
                self.note(key, Record { state: State::Open, ..claim.clone() }.encode()).await;
                Ok(ClaimResult::Won(Permit { key, claim, stored: None }))
            }
            result => result,
        }
    }

    async fn claim_in_ledger(
        &self,
        delivery: &Delivery,
        bus: BusId,
        lease: &Lease,
        expires_at_ms: u64,
        was_tried: bool,
    ) -> Result<ClaimResult, Blocked> {
        self.ledger.health().check()?;
        let (key, started) = (delivery.key(), Instant::now());
        let identity = self.identities.current(&self.ledger).ok_or(Blocked::Unchecked)?;
        let (source, now_ms) = (&delivery.event().source_name, self.clock.now_ms());
        self.retentions.save_one(&self.ledger, source, delivery.retention(), now_ms).await?;
        let doubt = if was_tried || identity.may_have_lost(delivery) {
            Doubt::Always
        } else {
            self.doubt_from_origin(delivery).await?
        };
        let input = Input::Arrived { lease, expires_at_ms, doubt };
        let Versioned { record, stored } = match self.apply(key, None, input, bus).await? {
            (Action::Proceed, Some(claim)) => claim,
            (action @ (Action::Duplicate | Action::AlreadyHeld), _) => {
                return Ok(ClaimResult::Settled(outcome_of(action)));
            }
            _ => return Err(Blocked::Unsettled),
        };
        let permit = Permit { key, claim: record, stored: Some(stored) };
        // If this process was frozen, a publish could now outlive the lease. If the ledger was
        // reconnected meanwhile, the claim may have gone to one that has lost its records.
        if started.elapsed() > self.settings.lease / 2 || !identity.is_current(&self.ledger) {
            self.release(permit).await;
            return Err(Blocked::Unsettled);
        }
        Ok(ClaimResult::Won(permit))
    }

    async fn doubt_from_origin(&self, delivery: &Delivery) -> Result<Doubt, Blocked> {
        Ok(match delivery.origin() {
            Origin::Quarantine => Doubt::IfUnknown,
            Origin::InDoubt => Doubt::Always,
            Origin::Sender => {
                let now_ms = self.clock.now_ms();
                let is_old =
                    self.retentions.may_have_expired(&self.ledger, delivery, now_ms).await?;
                if is_old { Doubt::Always } else { Doubt::None }
            }
        })
    }

    /// Records the broker's confirm. If that fails, settling finds the claim that is left.
    pub async fn confirm(&self, permit: Permit, position: &Position) {
        let (key, claim) = (permit.key, &permit.claim);
        let input = Input::Confirmed { claim, position };
        if self.apply(key, permit.in_ledger(), input, claim.bus).await.is_err()
            && let (Some(done), _) = rules::decide(None, input, &self.context(claim.bus))
        {
            self.note(key, done.encode()).await;
        }
    }

    /// Ends a claim whose message was certainly not written.
    pub async fn release(&self, permit: Permit) {
        let input = Input::Failed { claim: &permit.claim, may_have_landed: false };
        // If this fails, settling finds the claim that is left.
        let _ = self.apply(permit.key, permit.in_ledger(), input, permit.claim.bus).await;
    }

    /// Leaves a claim whose message may have been written to be settled against the bus.
    pub fn abandon(&self, permit: Permit) {
        if let Some(claim) = permit.in_ledger() {
            self.abandoned.add(permit.key, claim, Instant::now());
        }
    }

    /// Lets a resend be held again. The copy in quarantine may be removed only after this.
    pub async fn prepare_discard(
        &self,
        key: Key,
        retention: Duration,
        deadline: Instant,
    ) -> Result<(), Blocked> {
        let _turn = self.enter(key, deadline).await.ok_or(Blocked::Unsettled)?;
        let bus = self.bus.id().ok_or(Blocked::Unchecked)?;
        let expires_at_ms = self.clock.now_ms() + retention.as_millis() as u64;
        loop {
            let current = self.read(key, bus).await?;
            match self.apply(key, current, Input::Discarding { expires_at_ms }, bus).await? {
                (Action::Proceed, _) => return Ok(()),
                _ if Instant::now() >= deadline => return Err(Blocked::Unsettled),
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}
