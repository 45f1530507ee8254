//! One attempt: claim, publish, record.
//!
//! The answer waits for two round trips: one to the ledger, and one to the broker.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use tokio::time::Instant;

use super::{Pipeline, RunToEnd, Stall, scanner};
use crate::dedupe::{ClaimResult, Permit, Repeat, Turn};
use crate::event::{Message, Position};
use crate::outcome::{Outcome, Report};
use crate::sink::{BusId, Confirmed, PublishError, Sink};
use crate::source::Delivery;
use crate::{blob, crash_point};

/// The storage client's own retries run for minutes.
const STORE_TIMEOUT: Duration = Duration::from_secs(60);

/// What the attempts at one delivery share.
pub struct Attempt<'a> {
    pipeline: &'a Pipeline,
    delivery: &'a Delivery,
    /// It is handed on to whatever records the confirm.
    turn: Option<Turn>,
    repeat: Repeat,
    data_ref: Option<String>,
}

impl<'a> Attempt<'a> {
    pub fn new(pipeline: &'a Pipeline, delivery: &'a Delivery, turn: Turn) -> Self {
        Self { pipeline, delivery, turn: Some(turn), repeat: Repeat::default(), data_ref: None }
    }

    pub fn is_by_reference(&self) -> bool {
        self.data_ref.is_some()
    }

    fn message(&self) -> Message<'_> {
        let data_ref = self.data_ref.as_deref();
        Message { data_ref, ..self.delivery.message(self.repeat.of.as_deref()) }
    }

    fn is_for_quarantine(&self) -> bool {
        self.message().destination.quarantine
    }

    pub async fn run(&mut self) -> Result<Report, Stall> {
        let Pipeline { bus, dedupe, .. } = self.pipeline;
        let sink = bus.sink();
        let permit = match self.claim(&**sink).await? {
            ClaimResult::Settled(outcome) => return Ok(outcome.into()),
            ClaimResult::Won(permit) => permit,
        };
        crash_point::pass("claimed");
        let claimed_at = Instant::now();
        let in_doubt = permit.in_doubt() || self.repeat.is_unchecked;
        let message = Message { in_doubt, ..self.message() };

        let confirmed = match bus.publish(&**sink, &message, permit.place()).await {
            Ok(confirmed) => confirmed,
            Err(error @ (PublishError::InDoubt(_) | PublishError::PartlyRefused(_))) => {
                dedupe.abandon(permit);
                return Err(error.into());
            }
            Err(error) => {
                dedupe.release(permit).await;
                return Err(error.into());
            }
        };
        crash_point::pass("confirmed");
        let report = self.report(&message, &confirmed, claimed_at);
        self.record(permit, confirmed.position);
        Ok(report)
    }

    /// The check for a repeat goes to the ledger together with the claim, which takes its result
    /// for granted. Where that turns out wrong and changes the destination, it claims again.
    async fn claim(&mut self, sink: &dyn Sink) -> Result<ClaimResult, Stall> {
        let (dedupe, delivery) = (&self.pipeline.dedupe, self.delivery);
        loop {
            let to_quarantine = self.is_for_quarantine();
            let (bus, place) = match self.place(sink) {
                Ok(place) => place,
                Err(stall) => return self.earlier_outcome().await.ok_or(stall),
            };
            let claim = dedupe.claim(delivery, bus, place, to_quarantine);
            let (repeat, claim) = join(dedupe.check_repeat(delivery), claim).await;
            let permit = match claim? {
                ClaimResult::Won(permit) => permit,
                settled => return Ok(settled),
            };
            let checked = repeat.map(|repeat| self.repeat = repeat);
            if checked.is_ok() && self.is_for_quarantine() == to_quarantine {
                return Ok(ClaimResult::Won(permit));
            }
            dedupe.release(permit).await;
            checked?;
        }
    }

    /// While the broker is away, its confirm of an earlier copy is as good as a new one.
    async fn earlier_outcome(&mut self) -> Option<ClaimResult> {
        let dedupe = &self.pipeline.dedupe;
        // This also lets the first of two equal deliveries stay the first while both are spooled.
        if let Ok(repeat) = dedupe.check_repeat(self.delivery).await {
            self.repeat = repeat;
        }
        let earlier = dedupe.earlier_outcome(self.delivery.key(), self.is_for_quarantine()).await;
        earlier.ok().flatten().map(ClaimResult::Settled)
    }

    fn place(&self, sink: &dyn Sink) -> Result<(BusId, Position), Stall> {
        self.pipeline.bus.health().check().map_err(Stall::Broker)?;
        let place = sink.place(&self.message())?;
        let unknown = || PublishError::Unavailable("the bus has not been inspected yet".into());
        Ok((sink.bus_id().ok_or_else(unknown)?, place))
    }

    /// The answer does not wait for a ledger's reply, because the claim covers the delivery until
    /// then. The embedded ledger has no reply to wait for, so with it this ends before the answer.
    fn record(&mut self, permit: Permit, position: Position) {
        let (dedupe, turn) = (self.pipeline.dedupe.clone(), self.turn.take());
        let record = async move {
            dedupe.confirm(permit, &position).await;
            crash_point::pass("recorded");
            drop(turn);
        };
        RunToEnd::new(self.pipeline.tasks(), record).now_or_never();
    }

    fn report(&self, message: &Message<'_>, confirmed: &Confirmed, claimed_at: Instant) -> Report {
        let metrics = &self.pipeline.metrics;
        let marks = [
            (message.in_doubt, &metrics.published_in_doubt),
            (message.repeat_of.is_some(), &metrics.published_repeats),
            (message.data_ref.is_some(), &metrics.published_by_reference),
        ];
        for (_, counter) in marks.into_iter().filter(|(marked, _)| *marked && !confirmed.duplicate)
        {
            counter.inc();
        }
        let outcome = match (message.destination.quarantine, confirmed.duplicate) {
            (true, _) => Outcome::Quarantined,
            (false, true) => Outcome::Duplicate,
            (false, false) => Outcome::Published,
        };
        let cause = message.quarantine_reason.or(message.in_doubt.then_some("marked indoubt"));
        Report {
            outcome,
            cause: cause.map(String::from),
            position: Some(confirmed.position.clone()),
            claimed_at: Some(claimed_at),
            confirmed_at: Some(Instant::now()),
        }
    }

    /// Stores the body, so that the next attempt only points at it.
    pub async fn store_body(&mut self) -> Result<(), Stall> {
        let configured = self.pipeline.bodies.load_full().map(|store| (*store).clone());
        let store = configured
            .or_else(|| self.pipeline.bus.sink().body_store())
            .ok_or_else(|| Stall::NoRoom("there is no store for it; set `bodies.url`".into()))?;
        let (event, to_quarantine) = (self.delivery.event(), self.is_for_quarantine());
        let put = async {
            let own = event.clone();
            let name =
                scanner::off_the_workers(event.body.len(), move || blob::name_of(&own)).await?;
            let put = store.put(&name, event.body.clone(), to_quarantine);
            tokio::time::timeout(STORE_TIMEOUT, put).await?
        };
        let stored: anyhow::Result<_> = put.await;
        self.data_ref =
            Some(stored.map_err(|error| Stall::NoRoom(format!("it cannot be stored: {error}")))?);
        Ok(())
    }
}
