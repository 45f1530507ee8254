//! Reconciliation that an operator asks for. It leaves the checkpoints as they are.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::poller::{Poller, Scan, Tally};
use super::{Intake, Services};

const REPORT_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub source: String,
    pub since: Timestamp,
    pub dry_run: bool,
}

/// Reports now and then, and once at the end. It stops early if `report` gives false.
pub async fn carry_out(services: &Arc<Services>, order: &Order, report: impl Fn(&Tally) -> bool) {
    let found = services.sources.load().named(&order.source).and_then(|source| {
        Some(Poller::new(&Intake::new(services, source), source.reconcile.as_ref()?))
    });
    let tally = found.as_ref().map(|poller| poller.tally.clone()).unwrap_or_default();
    let work = async {
        scan_all(found.context("the server has no such source with `reconcile`")?, order).await
    };
    let reporting = async {
        while report(&tally.lock().clone()) {
            tokio::time::sleep(REPORT_EVERY).await;
        }
    };
    tokio::select! {
        outcome = work => {
            let error = outcome.err().map(|error| format!("{error:#}"));
            report(&Tally { finished: true, error, ..tally.lock().clone() });
        }
        () = reporting => {}
    }
}

async fn scan_all(mut poller: Poller, order: &Order) -> anyhow::Result<()> {
    // Further back, the ledger may have forgotten what was published.
    let from = order.since.max(Timestamp::now() - poller.settings.window);
    let (lists, trouble) = poller.lists().await;
    let mut outcome = trouble.map_or(Ok(()), Err);
    for list in lists {
        poller.wait_for_budget().await;
        let mut scan = Scan::new(from, Timestamp::MAX, order.dry_run);
        outcome = outcome.and(poller.scan(&list, &mut scan).await);
    }
    outcome
}
