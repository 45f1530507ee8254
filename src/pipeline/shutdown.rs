//! What a shutdown waits for, and how it makes the last deliveries go to the spool in time.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

#[derive(Default)]
pub struct Shutdown {
    tasks: TaskTracker,
    /// A token for each delivery that is neither confirmed nor in the spool.
    unkept: TaskTracker,
    cutoff: CancellationToken,
    /// Deliveries that the spool has refused since the shutdown began.
    refused: AtomicUsize,
}

impl Shutdown {
    /// Connections, and work that goes on after its answer. A shutdown waits for them if it can.
    pub fn tasks(&self) -> &TaskTracker {
        &self.tasks
    }

    /// Hold this from when a delivery has arrived until it is confirmed or in the spool.
    pub fn until_kept(&self) -> TaskTrackerToken {
        self.unkept.token()
    }

    /// Ends at a delivery's deadline, or earlier if the process is about to exit.
    pub async fn time_is_up(&self, deadline: Instant) {
        tokio::select! {
            biased;
            () = sleep_until(deadline) => {}
            () = self.cutoff.cancelled() => {}
        }
    }

    pub(super) fn count_unkept(&self) {
        if self.tasks.is_closed() {
            self.refused.fetch_add(1, Relaxed);
        }
    }

    pub fn begin(&self) {
        self.tasks.close();
        self.unkept.close();
    }

    /// Sends every delivery that still waits for the broker to the spool.
    pub fn cut_off(&self) {
        self.cutoff.cancel();
    }

    pub async fn all_kept(&self) {
        self.unkept.wait().await;
    }

    /// Whether a delivery would be lost if the process ended now, or has been since the shutdown began.
    pub fn has_lost_any(&self) -> bool {
        !self.unkept.is_empty() || self.refused.load(Relaxed) > 0
    }
}
