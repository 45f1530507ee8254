//! Chooses between the shared spool and the replica's own disk, which may vanish with its pod.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::{Record, SharedSpool, Spool, SpoolError, SpoolStatus, Ticket};

/// How long a push waits for the shared spool, whatever its deadline, before it takes the disk.
const SHORTEST_WAIT: Duration = Duration::from_millis(40);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

const MOVE_EVERY: Duration = Duration::from_millis(200);
const MOVED_AT_ONCE: usize = 64;
const SMALL_RECORD_BYTES: u64 = 256 << 10;

pub struct Spools {
    pub local: Arc<dyn Spool>,
    pub shared: Option<Arc<SharedSpool>>,
    /// Whether the shared spool's server answered when it was last asked.
    pub is_shared_reachable: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Spools {
    pub fn all(&self) -> impl Iterator<Item = Arc<dyn Spool>> + use<> {
        let shared = self.shared.clone().map(|shared| shared as Arc<dyn Spool>);
        std::iter::once(self.local.clone()).chain(shared)
    }

    fn reachable_shared(&self) -> Option<&SharedSpool> {
        self.shared.as_deref().filter(|_| (self.is_shared_reachable)())
    }

    /// When to stop waiting for the broker, so that the shared spool has time before `deadline`.
    pub fn last_call(&self, deadline: Instant) -> Instant {
        match self.shared {
            Some(_) => {
                deadline
                    - (deadline.saturating_duration_since(Instant::now()) / 4).min(LONGEST_WAIT)
            }
            None => deadline,
        }
    }

    /// Returns once the record would survive a crash. If the shared spool has not taken it by
    /// `deadline`, it goes to the disk.
    pub async fn push(
        &self,
        lane: &Arc<str>,
        record: Record,
        deadline: Option<Instant>,
    ) -> Result<(), SpoolError> {
        let left = deadline.map_or(LONGEST_WAIT, |at| at.saturating_duration_since(Instant::now()));
        if let Some(shared) = self.reachable_shared()
            && let Ok(pushed @ (Ok(()) | Err(SpoolError::Full))) =
                timeout(left.clamp(SHORTEST_WAIT, LONGEST_WAIT), shared.push(lane, record.clone()))
                    .await
        {
            return pushed;
        }
        self.local.push(lane, record).await
    }

    pub async fn hurry(&self) {
        self.local.hurry().await;
        if let Some(shared) = self.reachable_shared() {
            shared.hurry().await;
        }
    }

    /// The lanes of both spools, of which the shared one's are as of its last count.
    pub async fn last_status(&self) -> SpoolStatus {
        let local = self.local.status().await.unwrap_or_default();
        match &self.shared {
            Some(shared) => shared.last_status().merged_with(local),
            None => local,
        }
    }

    /// Empties the disk into the shared spool whenever that is there. It never ends.
    pub async fn move_to_shared(&self) {
        loop {
            for lane in self.local.queue().lanes() {
                // After a failure the records stay on the disk, and the next round tries again.
                let _ = self.move_lane(&lane).await;
            }
            sleep(MOVE_EVERY).await;
        }
    }

    async fn move_lane(&self, lane: &Arc<str>) -> anyhow::Result<()> {
        while let Some(shared) = self.reachable_shared()
            && let tickets = self.local.list(lane, 0).await?
            && !tickets.is_empty()
        {
            let are_small = tickets.iter().all(|ticket| ticket.bytes <= SMALL_RECORD_BYTES);
            let move_one = |ticket: Ticket| async move {
                if let Some(record) = self.local.read(&ticket).await? {
                    shared.push(lane, record).await?;
                }
                self.local.remove(&ticket).await
            };
            let at_once = if are_small { MOVED_AT_ONCE } else { 1 };
            stream::iter(tickets.into_iter().map(Ok))
                .try_for_each_concurrent(at_once, move_one)
                .await?;
        }
        Ok(())
    }
}
