//! Lets one task at a time work on a delivery ID in this process.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::event::{Key, KeyMap};

const SHARDS: usize = 32;

/// For each key that is being worked on, those who wait for it.
type Shard = Arc<Mutex<KeyMap<Vec<oneshot::Sender<()>>>>>;

#[derive(Default)]
pub struct InFlight([Shard; SHARDS]);

pub struct Turn {
    shard: Shard,
    key: Key,
}

impl InFlight {
    fn shard(&self, key: Key) -> &Shard {
        &self.0[usize::from(key.0[0]) % SHARDS]
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|shard| shard.lock().is_empty())
    }

    pub fn has(&self, key: Key) -> bool {
        self.shard(key).lock().contains_key(&key)
    }

    /// `None` if another task still has the key at `deadline`.
    pub async fn enter(&self, key: Key, deadline: Instant) -> Option<Turn> {
        loop {
            let freed = match self.shard(key).lock().entry(key) {
                Entry::Vacant(free) => {
                    free.insert(Vec::new());
                    return Some(Turn { shard: self.shard(key).clone(), key });
                }
                Entry::Occupied(mut waiting) => {
                    let (wake, freed) = oneshot::channel();
                    waiting.get_mut().retain(|wake| !wake.is_closed());
                    waiting.get_mut().push(wake);
                    freed
                }
            };
            let _ = timeout_at(deadline, freed).await.ok()?;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Dropping their senders wakes those who wait.
        self.shard.lock().remove(&self.key);
    }
}
