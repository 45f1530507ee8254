//! Leader leases, which leave a job to one replica at a time.

use bytes::{Buf, BufMut};

use super::{Entry, Kind, Ledger, Swap};
use crate::event::Key;
use crate::telemetry::Outage;

pub fn leader_entry(replica: u64, until_ms: u64) -> Entry {
    Entry::new(Kind::Leader, 0, until_ms, |bytes| bytes.put_u64(replica))
}

impl Ledger {
    /// Takes, renews or ends a leader lease. False if another replica has it.
    pub async fn lead_until(&self, key: Key, replica: u64, until_ms: u64) -> Result<bool, Outage> {
        let current = self.get(key).await?;
        let is_taken = |entry: &Entry| {
            let leader = entry.payload(Kind::Leader).and_then(|mut bytes| bytes.try_get_u64().ok());
            leader != Some(replica) && entry.expires_at_ms() > self.clock.now_ms()
        };
        if current.as_ref().is_some_and(|stored| is_taken(&stored.entry)) {
            return Ok(false);
        }
        let swap = self.swap(key, current.as_ref(), leader_entry(replica, until_ms)).await?;
        Ok(matches!(swap, Swap::Written(_)))
    }
}
