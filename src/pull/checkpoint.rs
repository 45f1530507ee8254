//! How far the replicas have got in a sender's list of events.

use bytes::{Buf, BufMut};
use jiff::Timestamp;

use crate::clock::now_ms;
use crate::event::Key;
use crate::ledger::{Entry, Kind, Ledger};
use crate::telemetry::Outage;

/// Far longer than any sender lists, so that a long pause is known for a gap.
const CHECKPOINT_LIVES_MS: u64 = 400 * 86_400_000;

/// The broker has confirmed every event that the sender listed between these two moments.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Checkpoint {
    pub floor: Timestamp,
    pub reached: Timestamp,
}

impl Checkpoint {
    pub fn encode(self, expires_at_ms: u64) -> Entry {
        Entry::new(Kind::Checkpoint, 0, expires_at_ms, |bytes| {
            bytes.put_i64(self.floor.as_millisecond());
            bytes.put_i64(self.reached.as_millisecond());
        })
    }

    pub fn decode(entry: &Entry) -> Option<Self> {
        let mut bytes = entry.payload(Kind::Checkpoint)?;
        let mut moment = || Timestamp::from_millisecond(bytes.try_get_i64().ok()?).ok();
        Some(Self { floor: moment()?, reached: moment()? })
    }

    pub(super) async fn load(ledger: &Ledger, key: Key) -> Result<Option<Self>, Outage> {
        Ok(ledger.get(key).await?.and_then(|stored| Self::decode(&stored.entry)))
    }

    /// Of two that race either may stay, since each is true.
    pub(super) async fn save(self, ledger: &Ledger, key: Key) -> Result<(), Outage> {
        let entry = self.encode(now_ms() + CHECKPOINT_LIVES_MS);
        ledger.swap(key, ledger.get(key).await?.as_ref(), entry).await.map(drop)
    }
}
