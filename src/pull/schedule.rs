//! Reconciliation in the background: a round of all lists, each from its checkpoint.

use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::api::Refused;
use super::back_off::BackOff;
use super::poller::{List, Poller, Scan};
use super::{Checkpoint, Intake, leases};
use crate::event::Key;
use crate::source::Reconcile;
use crate::telemetry::Outage;

/// Stripe lists an event before it delivers it, and the delivered copy is the one to prefer: it
/// has the endpoint's API version.
const LONGEST_HEAD_START: Duration = Duration::from_secs(60);
const BACK_OFF: BackOff =
    BackOff { next: Duration::from_secs(1), longest: Duration::from_secs(300) };
const PAUSE: Duration = Duration::from_millis(250);
/// A thousand accounts may all fail for one cause.
const MOST_ERRORS_LOGGED: usize = 10;

pub async fn run(intake: &Intake, settings: &Reconcile, stop: &CancellationToken) {
    // Now, and not when this replica's first round begins: that may be much later.
    let started = Timestamp::now();
    let noting = async {
        while Checkpoints(intake).get_or_begin(SOURCE, started).await.is_err() {
            sleep(PAUSE).await;
        }
    };
    stop.run_until_cancelled(noting).await;
    let work = || async move {
        stop.run_until_cancelled(Rounds { poller: Poller::new(intake, settings) }.repeat()).await;
    };
    leases::lead(intake, 1, stop, work).await;
}

/// Under this name: from when the source publishes, and up to when each of its lists has a
/// checkpoint.
const SOURCE: &str = "";

/// A source's checkpoints, by the name of their list.
struct Checkpoints<'a>(&'a Intake);

impl Checkpoints<'_> {
    fn key(&self, list: &str) -> Key {
        Key::of(&[b"checkpoint", self.0.first.name.as_bytes(), list.as_bytes()])
    }

    async fn get(&self, list: &str) -> Result<Option<Checkpoint>, Outage> {
        Checkpoint::load(&self.0.services.ledger, self.key(list)).await
    }

    async fn set(&self, list: &str, checkpoint: Checkpoint) -> Result<Checkpoint, Outage> {
        checkpoint.save(&self.0.services.ledger, self.key(list)).await.map(|()| checkpoint)
    }

    async fn get_or_begin(&self, list: &str, floor: Timestamp) -> Result<Checkpoint, Outage> {
        match self.get(list).await? {
            Some(stored) => Ok(stored),
            None => {
                if list == SOURCE {
                    let source = &*self.0.first.name;
                    tracing::info!(
                        source,
                        "no checkpoint in the ledger, so reconciliation begins now"
                    );
                }
                self.set(list, Checkpoint { floor, reached: floor }).await
            }
        }
    }
}

struct Rounds {
    poller: Poller,
}

impl Rounds {
    async fn repeat(mut self) {
        let (source, services) = (self.poller.intake.source(), self.poller.intake.services.clone());
        let mut back_off = BACK_OFF;
        loop {
            while services.dedupe.connected_bus().is_none() {
                sleep(PAUSE).await;
            }
            let began = Instant::now();
            let outcomes = self.round().await.unwrap_or_else(|error| vec![Err(error)]);
            let errors: Vec<_> =
                outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
            for error in errors.iter().take(MOST_ERRORS_LOGGED) {
                let cause = format!("{error:#}");
                tracing::error!(source = &*source.name, cause, "reconciliation is incomplete");
            }
            if errors.is_empty() {
                source.metrics.api_works();
            } else {
                source.metrics.api_failed(errors.iter().any(|error| error.is::<Refused>()));
            }
            // One account that fails must not slow the others.
            if errors.is_empty() || errors.len() < outcomes.len() {
                back_off = BACK_OFF;
            } else {
                back_off.wait().await;
            }
            sleep_until(began + self.poller.settings.every.max(self.poller.api.poll_interval))
                .await;
        }
    }

    /// How each list went.
    async fn round(&mut self) -> anyhow::Result<Vec<anyhow::Result<()>>> {
        let now = Timestamp::now();
        let (lists, trouble) = self.poller.lists().await;
        let mut lists = self.with_checkpoints(lists, trouble.is_none(), now).await?;
        // Those that have waited longest go first, or restarts could starve the last ones.
        lists.sort_by_key(|(_, checkpoint)| checkpoint.reached);
        let mut outcomes = Vec::from_iter(trouble.map(Err));
        for (list, checkpoint) in lists {
            self.poller.wait_for_budget().await;
            // A round may be long. With an emptied ledger, all that is listed would look missing.
            if Checkpoints(&self.poller.intake).get(&list.to_string()).await?.is_none() {
                bail!("the ledger has no checkpoint for {list} any more");
            }
            outcomes.push(self.advance(&list, checkpoint).await);
            self.poller.intake.services.bus.health().check()?;
        }
        Ok(outcomes)
    }

    /// Unless these `are_all` of the source's lists, one that is new has yet to be begun.
    async fn with_checkpoints(
        &mut self,
        lists: Vec<List>,
        are_all: bool,
        now: Timestamp,
    ) -> anyhow::Result<Vec<(List, Checkpoint)>> {
        let intake = self.poller.intake.clone();
        let checkpoints = Checkpoints(&intake);
        let Reconcile { overlap, window, .. } = self.poller.settings;
        let of_source = checkpoints.get(SOURCE).await?.unwrap_or_else(|| {
            // Whatever was listed before now would look missing, and be published twice.
            self.poller.settings.since = None;
            self.report_gap("all", "the ledger has lost its checkpoints");
            Checkpoint { floor: now, reached: now }
        });
        // A list that is new, such as an account's that was just connected, begins with this round.
        let floor = of_source.floor.max(of_source.reached - overlap);
        let since = self.poller.settings.since.filter(|since| are_all && *since < of_source.floor);
        let mut found = Vec::new();
        for list in lists {
            let mut checkpoint = checkpoints.get_or_begin(&list.to_string(), floor).await?;
            // A scan that was under way as the ledger was emptied has written its old floor back.
            checkpoint.floor = checkpoint.floor.max(of_source.floor);
            if let Some(floor) = since {
                // History that the sender no longer has is not a gap.
                let reached = floor.max(now - window + overlap).min(checkpoint.reached);
                checkpoint =
                    checkpoints.set(&list.to_string(), Checkpoint { floor, reached }).await?;
            }
            found.push((list, checkpoint));
        }
        let advanced = Checkpoint { floor: since.unwrap_or(of_source.floor), reached: now };
        checkpoints.set(SOURCE, if are_all { advanced } else { of_source }).await?;
        Ok(found)
    }

    async fn advance(&mut self, list: &List, checkpoint: Checkpoint) -> anyhow::Result<()> {
        let Reconcile { every, overlap, window, .. } = self.poller.settings;
        let (intake, now) = (self.poller.intake.clone(), Timestamp::now());
        let (from, until) = match list {
            // Its events are listed up to hours late, and all of them are read anyway.
            List::Activity { .. } => (checkpoint.floor, Timestamp::MAX),
            List::Stripe { .. } if intake.source().takes_webhooks() => {
                (checkpoint.reached - overlap, now - every.min(LONGEST_HEAD_START))
            }
            _ => (checkpoint.reached - overlap, Timestamp::MAX),
        };
        let from = from.max(checkpoint.floor).max(now - window);
        let mut scan = Scan { last_read: checkpoint.reached, ..Scan::new(from, until, false) };
        let scanned = self.poller.scan(list, &mut scan).await;
        if checkpoint.reached < now - window || scan.overflowed {
            let cause =
                format!("the sender no longer lists all events since {}", checkpoint.reached);
            self.report_gap(&list.to_string(), &cause);
        }
        scanned?;
        if !scan.awaits_webhooks {
            // By the slower of the two clocks, so that a fast one here passes nothing over.
            let reached = until.min(now).min(now + self.poller.api.clock_lead);
            let checkpoint = Checkpoint { reached: reached.max(checkpoint.reached), ..checkpoint };
            Checkpoints(&intake).set(&list.to_string(), checkpoint).await?;
        }
        Ok(())
    }

    fn report_gap(&self, list: &str, cause: &str) {
        let source = self.poller.intake.source();
        source.metrics.gap_found.set(Timestamp::now().as_second());
        tracing::error!(source = &*source.name, list, cause, "events may have been missed");
    }
}
