//! The ledger of a single replica, on its own disk.
//!
//! A write goes to a log and a map in memory. A claim or an outcome reaches the operating system
//! before it returns, so it survives kill -9. Everything reaches the disk within about a second.
//! Now and then the map is sorted and added to an LSM tree as one table, which costs far less than
//! inserting each key.

mod boot;
mod log;
mod recent;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{Entries, Entry, Kind, Store, Stored, Swap, Usage};
use crate::clock::now_ms;
use crate::event::{Key, KeyMap};
use crate::telemetry::Finding;
use boot::Boot;
use log::Log;
use recent::Recent;
use tree::Tree;

const SHARDS: usize = 64;

/// About 100,000 entries. It bounds the map, and what a restart has to read.
const LOG_BYTES: u64 = 12 << 20;

const CLOSED: &str = "the ledger is closed after an error";

pub struct Embedded {
    folder: PathBuf,
    open: ArcSwapOption<Open>,
}

struct Open {
    /// In the order of their keys. A shard's lock makes a compare-and-set atomic, and keeps a
    /// key's records in order in the log.
    shards: [Mutex<Recent>; SHARDS],
    log: Log,
    boot: Boot,
    /// Locked during a move, and left set by one that broke off.
    is_moving: Mutex<bool>,
    /// Last, since it holds the folder's lock until it is dropped.
    tree: Tree,
}

impl Open {
    fn at(folder: &Path) -> anyhow::Result<Self> {
        crate::disk::create_private_dir(folder)?;
        let tree = Tree::open(folder)?;
        let mut shards: [Recent; SHARDS] = std::array::from_fn(|_| Recent::default());
        let log = Log::open(&folder.join("recent"), |key, stored| {
            shards[shard_of(key)].insert(key, stored);
        })?;
        for shard in &mut shards {
            shard.claims.retain(|_, claim| is_live(claim));
        }
        Ok(Self {
            shards: shards.map(Mutex::new),
            log,
            boot: Boot::open(folder)?,
            is_moving: Mutex::new(false),
            tree,
        })
    }

    fn current(&self, shard: &Recent, key: Key) -> anyhow::Result<Option<Stored>> {
        if let Some(claim) = shard.claims.get(&key) {
            return Ok(Some(claim.clone()));
        }
        let settled = match shard.settled(key) {
            None => self.tree.get(key)?,
            recent => recent,
        };
        Ok(settled.filter(is_live))
    }

    fn swap(&self, key: Key, expected: Option<&Stored>, entry: Entry) -> anyhow::Result<Swap> {
        let new = Stored::new(entry);
        let mut shard = self.shards[shard_of(key)].lock();
        let current = self.current(&shard, key)?;
        if current.as_ref() != expected {
            return Ok(Swap::Conflict(current));
        }
        // A fingerprint matters once its delivery is on the bus, so it can go out with the claim.
        let is_urgent = new.entry.kind() != Some(Kind::Text);
        self.log.append(key, new.entry.bytes(), is_urgent)?;
        shard.insert(key, new.clone());
        Ok(Swap::Written(new))
    }

    /// Visits every live entry until `visit` returns false. Writes go on meanwhile.
    fn visit_all(&self, mut visit: impl FnMut(Key, Stored) -> bool) -> anyhow::Result<()> {
        // These are read first, so that one which moves to the tree meanwhile is not missed.
        let recent: KeyMap<_> = self.shards.iter().flat_map(|shard| shard.lock().all()).collect();
        let in_tree = self
            .tree
            .all()
            .filter(|entry| !entry.as_ref().is_ok_and(|(key, _)| recent.contains_key(key)));
        for entry in recent.iter().map(|(key, stored)| Ok((*key, stored.clone()))).chain(in_tree) {
            let (key, stored) = entry?;
            if is_live(&stored) && !visit(key, stored) {
                break;
            }
        }
        Ok(())
    }

    /// Writes go on meanwhile. A crash at any point leaves each entry in a log or in the tree.
    fn move_to_tree(&self) -> anyhow::Result<()> {
        let mut is_moving = self.is_moving.lock();
        // Another would seal over what that one left, and then remove its log.
        ensure!(!std::mem::replace(&mut *is_moving, true), "an earlier move has failed");
        self.log.begin_another()?;
        let mut sealed = Vec::new();
        for shard in &self.shards {
            let mut shard = shard.lock();
            // Claims never enter the tree, so that a restart can list them without a scan of all.
            for (key, claim) in &shard.claims {
                self.log.append(*key, claim.entry.bytes(), false)?;
            }
            sealed.push(shard.seal());
        }
        self.tree.add_table(sealed.iter().flat_map(|batch| batch.sorted()))?;
        crate::crash_point::pass("ledger-moved");
        self.shards.iter().for_each(|shard| shard.lock().forget_sealed());
        self.log.sync()?;
        self.log.remove_earlier()?;
        *is_moving = false;
        Ok(())
    }
}

fn shard_of(key: Key) -> usize {
    usize::from(key.0[0]) * SHARDS / 256
}

fn is_live(stored: &Stored) -> bool {
    stored.entry.expires_at_ms() > now_ms()
}

impl Embedded {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: ArcSwapOption::empty() }
    }

    fn with<T>(&self, work: impl FnOnce(&Open) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let open = self.open.load();
        work(open.as_deref().context(CLOSED)?).inspect_err(|_| self.close_after_error())
    }

    async fn blocking(&self, work: fn(&Open) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let open = self.open.load_full().context(CLOSED)?;
        let done = spawn_blocking(move || work(&open)).await.map_err(anyhow::Error::from);
        done.flatten().inspect_err(|_| self.close_after_error())
    }

    /// What is on disk is then unknown, so [`Store::prepare`] has to read it anew.
    fn close_after_error(&self) {
        if let Some(open) = self.open.swap(None) {
            // Closing waits for the tree's own thread, so the last reference must not be a request's.
            std::thread::spawn(move || {
                while Arc::strong_count(&open) > 1 {
                    std::thread::sleep(Duration::from_millis(5));
                }
            });
        }
    }
}

#[async_trait]
impl Store for Embedded {
    async fn prepare(&self) -> anyhow::Result<Vec<Finding>> {
        if self.open.load().is_none() {
            let folder = self.folder.clone();
            let open = spawn_blocking(move || Open::at(&folder))
                .await?
                .with_context(|| format!("cannot open {}", self.folder.display()))?;
            self.open.store(Some(Arc::new(open)));
        }
        Ok(Vec::new())
    }

    fn incarnation(&self) -> u64 {
        self.open.load().as_ref().map_or(0, |open| open.boot.power_cuts)
    }

    async fn usage(&self) -> anyhow::Result<Usage> {
        let open = self.open.load_full().context(CLOSED)?;
        let recent: usize = open.shards.iter().map(|shard| shard.lock().len()).sum();
        let (entries, bytes) = open.tree.size();
        let (bytes, disk) = (bytes + open.log.bytes(), rustix::fs::statvfs(&self.folder)?);
        let limit_bytes = Some(bytes + disk.f_bavail * disk.f_frsize);
        Ok(Usage { entries: entries + recent as u64, bytes, limit_bytes })
    }

    async fn get(&self, key: Key) -> anyhow::Result<Option<Stored>> {
        self.with(|open| open.current(&open.shards[shard_of(key)].lock(), key))
    }

    async fn swap(
        &self,
        key: Key,
        expected: Option<&Stored>,
        entry: Entry,
    ) -> anyhow::Result<Swap> {
        self.with(|open| open.swap(key, expected, entry))
    }

    async fn pending(&self) -> anyhow::Result<Vec<(Key, Stored)>> {
        self.with(|open| {
            Ok(open.shards.iter().flat_map(|shard| shard.lock().claims.clone()).collect())
        })
    }

    fn entries(&self) -> Entries<'_> {
        let ((sender, mut entries), open) =
            (tokio::sync::mpsc::channel(1024), self.open.load_full());
        spawn_blocking(move || {
            let send = |key, stored| sender.blocking_send(Ok((key, stored))).is_ok();
            if let Err(error) = open.context(CLOSED).and_then(|open| open.visit_all(send)) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Box::pin(futures_util::stream::poll_fn(move |context| entries.poll_recv(context)))
    }

    async fn maintain(&self) -> anyhow::Result<()> {
        self.blocking(|open| {
            open.log.sync()?;
            if open.log.bytes() > LOG_BYTES { open.move_to_tree() } else { Ok(()) }
        })
        .await
    }

    /// The next start then has only the claims to read, and a rollback finds the rest in the tree.
    async fn close(&self) -> anyhow::Result<()> {
        self.blocking(|open| open.move_to_tree().and_then(|()| Ok(open.boot.close()?))).await
    }
}
