//! A limit on work that no single source can use up.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each source first waits for room in its own half of the limit, and only then joins the common
/// queue. So however much one source has waiting, another waits for one turn of it at most.
pub struct FairLimit {
    all: Arc<Semaphore>,
    half: u32,
    by_source: Mutex<HashMap<Arc<str>, Weak<Semaphore>>>,
}

pub struct Share(#[expect(dead_code, reason = "held for its drop")] [OwnedSemaphorePermit; 2]);

impl FairLimit {
    pub fn new(limit: u32) -> Self {
        let all = Arc::new(Semaphore::new(limit as usize));
        Self { all, half: limit.div_ceil(2), by_source: Mutex::default() }
    }

    /// More than half of the limit counts as half.
    pub async fn take(&self, source: &Arc<str>, amount: usize) -> Share {
        let amount = amount.min(self.half as usize) as u32;
        let take = async |room: Arc<Semaphore>| {
            room.acquire_many_owned(amount).await.expect("it is never closed")
        };
        Share([take(self.room_of(source)).await, take(self.all.clone()).await])
    }

    fn room_of(&self, source: &Arc<str>) -> Arc<Semaphore> {
        let mut by_source = self.by_source.lock();
        let known = by_source.entry(source.clone()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let room = Arc::new(Semaphore::new(self.half as usize));
            *known = Arc::downgrade(&room);
            room
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::{join, join_all};
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_backlog_of_other_sources_costs_one_turn_of_each() {
        let (limit, started) = (FairLimit::new(100), Instant::now());
        let work = async |source: &str| {
            let _share = limit.take(&source.into(), 1000).await;
            sleep(Duration::from_secs(1)).await;
            started.elapsed().as_secs()
        };
        let backlog = join_all(["a", "b"].repeat(10).into_iter().map(&work));
        let (backlog, late_comer) = join(backlog, work("c")).await;
        assert_eq!((backlog.into_iter().max(), late_comer), (Some(11), 2));
    }
}
