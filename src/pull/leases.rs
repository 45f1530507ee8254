//! Lets only so many replicas do a job, and another take over when one dies.

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Intake, Services};
use crate::clock::now_ms;
use crate::event::Key;
use crate::telemetry::Outage;

struct LeaderLeases<'a> {
    services: &'a Services,
    /// The one that this replica had last comes first.
    keys: Vec<Key>,
}

impl LeaderLeases<'_> {
    async fn take(&mut self) -> Result<bool, Outage> {
        let Services { ledger, replica, lease, .. } = self.services;
        for index in 0..self.keys.len() {
            let until_ms = now_ms() + lease.as_millis() as u64;
            if ledger.lead_until(self.keys[index], *replica, until_ms).await? {
                self.keys.swap(0, index);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Spares the next replica the wait for the lease to end.
    async fn give_up(&self) {
        let Services { ledger, replica, .. } = self.services;
        let _ = ledger.lead_until(self.keys[0], *replica, now_ms()).await;
    }

    /// Without a ledger, a replica that has not seen the leases taken goes ahead: one too many at
    /// work costs only requests, and none at all may cost events.
    async fn wait_for_one(&mut self, mut seen_taken: bool) {
        loop {
            match self.take().await {
                Ok(true) => return,
                Ok(false) => seen_taken = true,
                Err(outage) if !seen_taken && !outage.is_hiccup() => return,
                Err(_) => {}
            }
            sleep(self.services.lease / if seen_taken { 10 } else { 300 }).await;
        }
    }

    async fn keep(&mut self) {
        loop {
            sleep(self.services.lease / 3).await;
            if let Ok(false) = self.take().await {
                return;
            }
        }
    }
}

/// Runs `work` whenever this replica has one of `count` leases. `work` ends only after `stop`.
pub async fn lead<Work: Future<Output = ()>>(
    intake: &Intake,
    count: u8,
    stop: &CancellationToken,
    work: impl Fn() -> Work,
) {
    let source = intake.source();
    let key = |number| Key::of(&[b"seat", source.name.as_bytes(), &[number]]);
    let mut leases =
        LeaderLeases { services: &intake.services, keys: (0..count).map(key).collect() };
    let mut has_lost_one = false;
    while stop.run_until_cancelled(leases.wait_for_one(has_lost_one)).await.is_some() {
        tracing::info!(source = &*source.name, "this replica asks the sender for events");
        tokio::select! {
            () = work() => leases.give_up().await,
            () = leases.keep() => {
                has_lost_one = true;
                tracing::info!(source = &*source.name, "another replica has taken over");
            }
        }
        // Only a replica that is at work may raise an alert.
        source.metrics.api_works();
    }
}
