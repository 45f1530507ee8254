//! The steps from a verified delivery to its outcome. HTTP, pollers, sockets, the spool and the
//! release from quarantine all feed it.

mod attempt;
mod fair_limit;
mod run_to_end;
mod scanner;
mod shutdown;
pub mod spooled;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use crate::blob::Bodies;
use crate::crash_point;
use crate::dedupe::{Blocked, Dedupe};
use crate::outcome::{Outcome, Report};
use crate::sink::{Bus, PublishError};
use crate::source::{Delivery, Verdict};
use crate::spool::Spools;
use crate::telemetry::Outage;
use crate::telemetry::metrics::Metrics;

pub use fair_limit::FairLimit;
pub use run_to_end::RunToEnd;
pub use scanner::Scanner;
pub use shutdown::Shutdown;

pub struct Pipeline {
    bus: Arc<Bus>,
    dedupe: Arc<Dedupe>,
    spools: Arc<Spools>,
    bodies: Arc<Bodies>,
    metrics: Arc<Metrics>,
    shutdown: Arc<Shutdown>,
}

/// Why a delivery is not on the bus yet.
#[derive(Debug, thiserror::Error)]
pub enum Stall {
    #[error("the broker is away: {0}")]
    Broker(Outage),
    #[error(transparent)]
    Dedupe(#[from] Blocked),
    #[error(transparent)]
    Publish(#[from] PublishError),
    #[error("too big for the broker, and {0}")]
    NoRoom(String),
    #[error("no confirmation in time")]
    Late,
}

impl Stall {
    /// As opposed to needing the operator.
    pub fn mends_itself(&self) -> bool {
        !matches!(self, Self::Publish(_) | Self::NoRoom(_) | Self::Dedupe(Blocked::Unreadable(_)))
    }
}

impl Pipeline {
    pub fn new(
        bus: Arc<Bus>,
        dedupe: Arc<Dedupe>,
        spools: Arc<Spools>,
        bodies: Arc<Bodies>,
        metrics: Arc<Metrics>,
        shutdown: Arc<Shutdown>,
    ) -> Self {
        Self { bus, dedupe, spools, bodies, metrics, shutdown }
    }

    /// Whether a delivery could be published now, with the ledger or past it.
    pub fn can_publish(&self) -> bool {
        self.bus.health().check().is_ok() && self.dedupe.is_passable()
    }

    /// Publishes a delivery, or keeps it in the spool if that is not confirmed by `deadline`.
    pub async fn submit(self: &Arc<Self>, delivery: &Arc<Delivery>, deadline: Instant) -> Report {
        let _unkept = self.shutdown.until_kept();
        crash_point::pass("verified");
        let (pipeline, own) = (self.clone(), delivery.clone());
        let last_call = self.spools.last_call(deadline);
        // It goes on past the deadline, because the broker's client may hold the message.
        let delivering =
            RunToEnd::new(self.tasks(), async move { pipeline.deliver(&own, last_call).await });
        let delivered = tokio::select! {
            biased;
            delivered = delivering => delivered,
            () = self.shutdown.time_is_up(last_call) => Err(Stall::Late),
        };
        match delivered {
            Ok(report) => report,
            Err(stall) => self.keep(delivery, &stall.to_string(), Some(deadline)).await,
        }
    }

    /// Tries until the broker has confirmed this copy or an earlier one. No new attempt starts
    /// after `deadline`.
    pub async fn deliver(&self, delivery: &Delivery, deadline: Instant) -> Result<Report, Stall> {
        if *delivery.verdict() == Verdict::Ignore {
            return Ok(Outcome::Ignored.into());
        }
        // A copy that comes while the first is unconfirmed waits here for that outcome.
        let turn = self.dedupe.enter(delivery.key(), deadline).await.ok_or(Blocked::Unsettled)?;
        let mut attempt = attempt::Attempt::new(self, delivery, turn);
        let mut pause = Duration::from_millis(5);
        let mut doubted = false;
        loop {
            let stall = match attempt.run().await {
                Ok(report) => return Ok(report),
                Err(stall) => stall,
            };
            let may_pass = match &stall {
                Stall::Publish(PublishError::TooLarge) if !attempt.is_by_reference() => {
                    attempt.store_body().await?;
                    continue;
                }
                Stall::Broker(outage) | Stall::Dedupe(Blocked::Ledger(outage)) => {
                    outage.is_hiccup()
                }
                // Once only, since on RabbitMQ each of these may have left a copy.
                Stall::Publish(PublishError::InDoubt(_)) => !std::mem::replace(&mut doubted, true),
                Stall::Publish(PublishError::Unavailable(_)) => true,
                other => other.mends_itself(),
            };
            if !may_pass || Instant::now() + pause >= deadline {
                return Err(stall);
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    /// Puts a delivery in the spool without trying the broker.
    pub async fn keep(
        &self,
        delivery: &Delivery,
        cause: &str,
        deadline: Option<Instant>,
    ) -> Report {
        let event = delivery.event();
        let (outcome, cause) =
            match self.spools.push(&event.source_name, spooled::record_of(event), deadline).await {
                Ok(()) => (Outcome::Spooled, cause.into()),
                Err(error) => {
                    self.shutdown.count_unkept();
                    (Outcome::Unavailable, format!("{cause}, and {error}"))
                }
            };
        crash_point::pass("spooled");
        Report { cause: Some(cause), ..outcome.into() }
    }

    fn tasks(&self) -> &TaskTracker {
        self.shutdown.tasks()
    }
}
