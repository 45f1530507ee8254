//! Decides where a body is hashed and scanned.

use tokio::sync::Mutex;
use tokio::task::{JoinError, spawn_blocking};

/// More than this would hold up a worker's other connections.
const INLINE_BYTES: usize = 256 << 10;

/// A scan takes several times the body in memory, so from here on they take turns.
const ALONE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Scanner {
    big: Mutex<()>,
}

impl Scanner {
    pub async fn run<T: Send + 'static>(
        &self,
        body_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let _alone = if body_bytes > ALONE_BYTES { Some(self.big.lock().await) } else { None };
        off_the_workers(body_bytes, work).await
    }
}

pub(super) async fn off_the_workers<T: Send + 'static>(
    body_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    if body_bytes <= INLINE_BYTES { Ok(work()) } else { spawn_blocking(work).await }
}
