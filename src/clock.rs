//! The time of day. The dedupe rules get it as an argument, so that a simulation can set it.

use std::sync::Arc;

use jiff::Timestamp;

/// Milliseconds since the epoch: how the ledger and the spool store a moment.
pub fn now_ms() -> u64 {
    u64::try_from(Timestamp::now().as_millisecond()).unwrap_or(0)
}

pub fn timestamp(ms: u64) -> Timestamp {
    Timestamp::from_millisecond(ms as i64).unwrap_or(Timestamp::MAX)
}

#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> u64 + Send + Sync>);

impl Clock {
    pub fn new(now_ms: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(now_ms))
    }

    pub fn system() -> Self {
        Self::new(now_ms)
    }

    pub fn now_ms(&self) -> u64 {
        self.0()
    }
}
