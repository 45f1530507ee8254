//! What a replica keeps in its data folder, and how another replica takes that over.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use futures_util::TryStreamExt;

use super::Engine;
use crate::dedupe::{Dedupe, LocalState, Memory, Record, State};
use crate::disk::{self, DataDir};
use crate::event::Key;
use crate::ledger::{Embedded, Entry, Store};
use crate::pipeline::spooled;
use crate::sink::BusId;
use crate::spool::{DiskSpool, Spool, SpoolConfig};

/// Where 0.1.0 kept its notes for the ledger. No source can have this name.
const NOTES_LANE_OF_0_1_0: &str = "_ledger";

const MOVED_AT_ONCE: usize = 64;

pub struct Volume {
    pub data_dir: DataDir,
    pub spool: Arc<DiskSpool>,
}

struct LedgerFile(PathBuf);

#[async_trait]
impl Memory for LedgerFile {
    fn load(&self) -> Option<String> {
        std::fs::read_to_string(&self.0).ok()
    }

    async fn save(&self, text: String) -> anyhow::Result<()> {
        let path = self.0.clone();
        Ok(tokio::task::spawn_blocking(move || disk::replace(&path, text.as_bytes())).await??)
    }
}

impl Volume {
    pub fn open(path: &Path, config: &SpoolConfig) -> anyhow::Result<Self> {
        let data_dir = DataDir::open(path)?;
        let spool = DiskSpool::open(path, config).context("cannot open the spool")?;
        Ok(Self { data_dir, spool: Arc::new(spool) })
    }

    pub fn local_state(&self) -> LocalState {
        let notes = self.data_dir.path.join("notes");
        LocalState {
            has_notes: notes.exists(),
            notes: Arc::new(Embedded::new(notes)),
            memory: Arc::new(LedgerFile(self.data_dir.path.join("last-ledger"))),
        }
    }

    /// The store in one of its folders, if there is such a folder.
    async fn store(&self, folder: &str) -> anyhow::Result<Option<Embedded>> {
        let folder = self.data_dir.path.join(folder);
        if !folder.exists() {
            return Ok(None);
        }
        let store = Embedded::new(folder);
        store.prepare().await.map(|_| Some(store))
    }
}

pub async fn take_notes_of_0_1_0(spool: &dyn Spool, dedupe: &Dedupe) -> anyhow::Result<()> {
    while let Some(ticket) = spool.queue().take(NOTES_LANE_OF_0_1_0) {
        if let Some(note) = spool.read(&ticket).await? {
            let key = Key(note.description[..].try_into()?);
            dedupe.add_note(key, Entry::from_bytes(note.body)).await?;
        }
        spool.remove(&ticket).await?;
    }
    Ok(())
}

impl Engine {
    /// Moves what waits on the volume of a replica that is gone into this engine's own spool.
    pub async fn take_over(&self, data_dir: &Path) -> anyhow::Result<()> {
        let volume = Volume::open(data_dir, &SpoolConfig::default())?;
        take_notes_of_0_1_0(&*volume.spool, &self.dedupe).await?;
        if let Some(notes) = volume.store("notes").await? {
            let take = async |(key, note): (Key, crate::ledger::Stored)| {
                self.dedupe.add_note(key, note.entry).await
            };
            notes.entries().try_for_each(take).await?;
        }
        let (queue, old_ledger) = (volume.spool.queue(), volume.store("ledger").await?);
        for lane in queue.lanes() {
            let tickets =
                futures_util::stream::iter(std::iter::from_fn(|| queue.take(&lane).map(Ok)));
            let (volume, old_ledger) = (&volume, old_ledger.as_ref());
            let move_one = async |ticket| {
                if let Some(record) = volume.spool.read(&ticket).await? {
                    self.spools
                        .push(&lane, marked_if_known(record, old_ledger).await?, None)
                        .await?;
                }
                volume.spool.remove(&ticket).await
            };
            tickets.try_for_each_concurrent(MOVED_AT_ONCE, move_one).await?;
        }
        Ok(())
    }
}

/// The volume's own ledger may know that a copy has landed, and the ledger in use does not.
async fn marked_if_known(
    record: crate::spool::Record,
    old_ledger: Option<&Embedded>,
) -> anyhow::Result<crate::spool::Record> {
    let Some((ledger, (event, _))) = old_ledger.zip(spooled::event_of(record.clone()).ok()) else {
        return Ok(record);
    };
    let may_have_landed = ledger.get(event.key()).await?.is_some_and(|stored| {
        let known = Record::decode(&stored.entry, BusId::UNKNOWN);
        !known.is_ok_and(|known| known.state == State::Open && !known.in_doubt)
    });
    Ok(if may_have_landed { spooled::doubtful_record_of(&event) } else { record })
}
