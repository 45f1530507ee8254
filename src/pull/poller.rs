//! What every sender's lists have in common: find what the ledger lacks, publish it, keep count.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::api::Api;
use super::{Intake, github, stripe};
use crate::event::text::{MAX_ATTRIBUTE_BYTES, printable};
use crate::outcome::Outcome;
use crate::source::{Fetched, Lists, Payload, Reconcile};

const EXAMPLES_KEPT: usize = 20;

/// One list at the sender, with a checkpoint of its own.
#[derive(Debug, Clone)]
pub enum List {
    Hook {
        path: String,
        redeliver: bool,
    },
    Activity {
        path: String,
    },
    /// Without an account, the key's own.
    Stripe {
        account: Option<String>,
        payload: Payload,
    },
}

/// Stored checkpoints depend on these names.
impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hook { path, .. } => write!(f, "{path}/deliveries"),
            Self::Activity { path } => write!(f, "{path}/events"),
            Self::Stripe { account, payload } => {
                let path = if *payload == Payload::Thin { "v2/core/events" } else { "v1/events" };
                write!(f, "{path} of {}", account.as_deref().unwrap_or("the own account"))
            }
        }
    }
}

/// What has been found so far.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub lists: usize,
    pub lists_done: usize,
    /// Published or quarantined before.
    pub known: usize,
    pub missing: usize,
    /// The first IDs and types of those.
    pub examples: Vec<(String, String)>,
    pub published: usize,
    pub quarantined: usize,
    /// GitHub was asked to deliver them again.
    pub asked_for: usize,
    pub finished: bool,
    pub error: Option<String>,
}

/// One reading of one list.
pub struct Scan {
    pub from: Timestamp,
    /// Later events are left to their webhook, and to the next scan.
    pub until: Timestamp,
    pub dry_run: bool,
    /// The first reason why an event is not on the bus yet. The others are tried all the same.
    pub trouble: Option<anyhow::Error>,
    /// GitHub is to deliver some again, which holds the checkpoint back.
    pub awaits_webhooks: bool,
    pub last_read: Timestamp,
    /// The list no longer reaches back to the last scan.
    pub overflowed: bool,
}

impl Scan {
    pub fn new(from: Timestamp, until: Timestamp, dry_run: bool) -> Self {
        // Senders list whole seconds.
        let from = Timestamp::from_second(from.as_second()).unwrap_or(from);
        Self {
            from,
            until,
            dry_run,
            trouble: None,
            awaits_webhooks: false,
            last_read: from,
            overflowed: false,
        }
    }
}

/// An event as a list names it.
pub struct Row<T> {
    pub id: String,
    pub event_type: String,
    pub at: Timestamp,
    pub rest: T,
}

pub struct Poller {
    pub intake: Intake,
    pub settings: Reconcile,
    pub api: Api,
    /// By list.
    pub github: HashMap<String, github::Memory>,
    pub tally: Arc<Mutex<Tally>>,
    next_in_budget: Instant,
}

impl Poller {
    pub fn new(intake: &Intake, settings: &Reconcile) -> Self {
        let is_stripe = matches!(settings.lists, Lists::Stripe { .. });
        let manners = if is_stripe { stripe::MANNERS } else { github::MANNERS };
        Self {
            api: Api::new(&settings.api, manners, &intake.source()),
            intake: intake.clone(),
            settings: settings.clone(),
            github: HashMap::new(),
            tally: Arc::default(),
            next_in_budget: Instant::now(),
        }
    }

    pub async fn wait_for_budget(&mut self) {
        sleep_until(self.next_in_budget).await;
        self.next_in_budget = Instant::now() + self.settings.spacing;
    }

    /// The source's lists as they are now, and why some may be missing.
    pub async fn lists(&mut self) -> (Vec<List>, Option<anyhow::Error>) {
        let (lists, trouble): (Vec<_>, _) = match self.settings.lists.clone() {
            Lists::Hooks { paths, redeliver } => {
                (paths.into_iter().map(|path| List::Hook { path, redeliver }).collect(), None)
            }
            Lists::Activity { paths } => {
                (paths.into_iter().map(|path| List::Activity { path }).collect(), None)
            }
            Lists::Stripe { accounts, payloads, .. } => {
                stripe::lists(self, &accounts, &payloads).await
            }
        };
        *self.tally.lock() = Tally { lists: lists.len(), ..Tally::default() };
        (lists, trouble)
    }

    /// Succeeds only if the broker has confirmed every event in the span, bar those that are awaited.
    pub async fn scan(&mut self, list: &List, scan: &mut Scan) -> anyhow::Result<()> {
        let read = match list {
            List::Hook { .. } | List::Activity { .. } => github::scan(self, list, scan).await,
            List::Stripe { account, payload } => {
                stripe::scan(self, account.as_deref(), *payload, scan).await
            }
        };
        self.tally.lock().lists_done += 1;
        read.and_then(|()| scan.trouble.take().map_or(Ok(()), Err))
            .with_context(|| list.to_string())
    }

    /// The rows to fetch or publish: in the span, of a type that the source takes, and neither
    /// published nor quarantined.
    pub async fn missing<T>(
        &self,
        mut rows: Vec<Row<T>>,
        scope: Option<&str>,
        scan: &Scan,
    ) -> anyhow::Result<Vec<Row<T>>> {
        let (source, dedupe) = (self.intake.source(), &self.intake.services.dedupe);
        rows.retain(|row| {
            (scan.from..=scan.until).contains(&row.at) && !source.routes.ignores(&row.event_type)
        });
        // Otherwise everything would look missing.
        ensure!(self.intake.services.bus.id().is_some(), "the broker is away");
        let keys: Vec<_> = rows.iter().map(|row| source.key_of(scope, &row.id)).collect();
        let entries =
            try_join_all(keys.into_iter().map(|key| dedupe.earlier_outcome(key, true))).await;
        let (mut tally, mut missing) = (self.tally.lock(), Vec::new());
        for (row, entry) in rows.into_iter().zip(entries?) {
            if entry.is_some() {
                tally.known += 1;
                continue;
            }
            tally.missing += 1;
            if tally.examples.len() < EXAMPLES_KEPT {
                let text = |text| printable(text, MAX_ATTRIBUTE_BYTES).into_owned();
                tally.examples.push((text(&row.id), text(&row.event_type)));
            }
            missing.extend((!scan.dry_run).then_some(row));
        }
        Ok(missing)
    }

    pub async fn publish(&self, events: Vec<Fetched>, scan: &mut Scan) -> anyhow::Result<()> {
        for report in join_all(events.into_iter().map(|event| self.intake.submit(event))).await {
            let mut tally = self.tally.lock();
            match report.outcome {
                Outcome::Published => tally.published += 1,
                Outcome::Quarantined => tally.quarantined += 1,
                Outcome::Spooled | Outcome::Unavailable => {
                    let cause = report.cause.unwrap_or_default();
                    scan.trouble.get_or_insert(anyhow!("an event is not confirmed: {cause}"));
                }
                // Its webhook came first after all.
                _ => (tally.missing, tally.known) = (tally.missing - 1, tally.known + 1),
            }
        }
        // The sender keeps the rest for us, so they need not fill the spool.
        ensure!(self.intake.services.bus.health().check().is_ok(), "the broker is away");
        Ok(())
    }
}
