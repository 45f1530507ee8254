//! Decides where a body is hashed and scanned, and whose turn it is.

use tokio::task::{JoinError, spawn_blocking};

use super::FairLimit;
use crate::source::Source;

/// More than this much plain JSON would hold up a worker's other connections.
const INLINE_BYTES: usize = 256 << 10;

/// A scan takes up to this many times the body's size in memory.
const MEMORY_PER_BYTE: usize = 20;

/// For all scans together, apart from the one of a larger body.
const MEMORY_BYTES: usize = 160 << 20;
const ALONE_BYTES: usize = MEMORY_BYTES / 2 / MEMORY_PER_BYTE;

pub struct Scanner {
    memory: FairLimit,
    /// Each scan counts with at least this much, so that no more of them run than there are cores.
    least_bytes: usize,
    big: FairLimit,
}

impl Default for Scanner {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            memory: FairLimit::new(MEMORY_BYTES as u32),
            least_bytes: MEMORY_BYTES / cores.max(2),
            big: FairLimit::new(1),
        }
    }
}

impl Scanner {
    pub async fn run<T: Send + 'static>(
        &self,
        source: &Source,
        body_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        if body_bytes.saturating_mul(source.sender.cost_per_byte()) <= INLINE_BYTES {
            return Ok(work());
        }
        let share = match body_bytes > ALONE_BYTES {
            true => self.big.take(&source.name, 1),
            false => {
                self.memory.take(&source.name, self.least_bytes.max(body_bytes * MEMORY_PER_BYTE))
            }
        };
        // Boxed, so that requests that never wait here do not carry its state.
        let share = Box::pin(share).await;
        spawn_blocking(move || (work(), share).0).await
    }
}

pub(super) async fn off_the_workers<T: Send + 'static>(
    body_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    if body_bytes <= INLINE_BYTES { Ok(work()) } else { spawn_blocking(work).await }
}
