//! The settled entries, in an LSM tree that only ever takes whole tables.

use std::path::Path;
use std::sync::Arc;

use fjall::compaction::filter::{
    CompactionFilter, CompactionFilterResult, Context, Factory, ItemAccessor, Verdict,
};
use fjall::config::PinningPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use crate::clock::now_ms;
use crate::event::Key;
use crate::ledger::Stored;
use crate::ledger::entry::expiry_of;

pub struct Tree {
    entries: Keyspace,
    database: Database,
}

impl Tree {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        // The cache has four shards for each core, and each must have room for a new table's filter.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let database = Database::builder(folder)
            .cache_size((cores.next_power_of_two() as u64 * 2).clamp(16, 128) << 20)
            // With more, the first spins while the others compact.
            .worker_threads(1)
            .with_compaction_filter_factories(Arc::new(|name| {
                (name == "entries").then(|| Arc::new(Expiry { now_ms: 0 }) as _)
            }))
            .open()?;
        // Nearly every look-up is for a new key, which the filters answer from memory.
        let options = || {
            KeyspaceCreateOptions::default().filter_block_pinning_policy(PinningPolicy::all(true))
        };
        Ok(Self { entries: database.keyspace("entries", options)?, database })
    }

    pub fn all(&self) -> impl Iterator<Item = anyhow::Result<(Key, Stored)>> {
        self.entries.iter().map(|entry| {
            let (key, value) = entry.into_inner()?;
            Ok((Key((*key).try_into()?), Stored::copy_of(&value)))
        })
    }

    /// Entries and bytes. Those that have expired count until a compaction passes them.
    pub fn size(&self) -> (u64, u64) {
        (self.entries.approximate_len() as u64, self.entries.disk_space())
    }

    pub fn get(&self, key: Key) -> anyhow::Result<Option<Stored>> {
        let value = self.entries.get(key.0)?;
        Ok(value.map(|value| Stored::copy_of(&value)))
    }

    /// The entries come in the order of their keys, and are on disk when this returns.
    pub fn add_table<'a>(
        &self,
        entries: impl Iterator<Item = (Key, &'a [u8])>,
    ) -> anyhow::Result<()> {
        // It fails once a compaction has, after which none runs until the tree is opened anew.
        self.database.persist(PersistMode::Buffer)?;
        let mut entries = entries.peekable();
        if entries.peek().is_none() {
            return Ok(());
        }
        let mut table = self.entries.start_ingestion()?;
        for (key, entry) in entries {
            table.write(key.0, entry)?;
        }
        Ok(table.finish()?)
    }
}

/// Drops expired entries as compaction passes them.
struct Expiry {
    now_ms: u64,
}

impl Factory for Expiry {
    fn name(&self) -> &str {
        "expiry"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Self { now_ms: now_ms() })
    }
}

impl CompactionFilter for Expiry {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> CompactionFilterResult {
        let expired = expiry_of(&item.value()?) <= self.now_ms;
        Ok(if expired { Verdict::Remove } else { Verdict::Keep })
    }
}
