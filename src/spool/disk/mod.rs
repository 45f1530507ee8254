//! The spool on a replica's own disk: a folder for each lane, with files of records.

mod index;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{LaneStatus, Queue, Record, Spool, SpoolConfig, SpoolError, SpoolStatus, Ticket};
use crate::clock::now_ms;
use crate::disk;
use index::Index;
use segment::Header;

/// What may wait for a slow disk. Each record counts with a kibibyte for its bookkeeping, and with
/// at most a mebibyte, because bigger bodies are bounded by `limits.memory`.
const UNWRITTEN_BYTES: usize = 128 << 20;

pub struct DiskSpool {
    folder: PathBuf,
    index: Arc<Mutex<Index>>,
    queue: Arc<Queue>,
    jobs: mpsc::Sender<writer::Job>,
    unwritten: Arc<Semaphore>,
    writer_stopped: CancellationToken,
}

impl DiskSpool {
    /// The caller holds the data folder's lock.
    pub fn open(data_dir: &Path, config: &SpoolConfig) -> io::Result<Self> {
        let folder = data_dir.join("spool");
        disk::create_private_dir(&folder)?;
        let mut index = Index::load(&folder, config.max_size.0)?;
        index.tidy();
        let (queue, writer_stopped) = (index.queue.clone(), CancellationToken::new());
        let index = Arc::new(Mutex::new(index));
        let jobs =
            writer::start(folder.clone(), index.clone(), writer_stopped.clone().drop_guard());
        let unwritten = Arc::new(Semaphore::new(UNWRITTEN_BYTES));
        Ok(Self { folder, index, queue, jobs, unwritten, writer_stopped })
    }

    /// Reads a spool without changing it, whether or not a server is using it.
    pub fn inspect(data_dir: &Path) -> io::Result<SpoolStatus> {
        let folder = data_dir.join("spool");
        if !folder.try_exists()? {
            return Ok(SpoolStatus::default());
        }
        let status = Index::load(&folder, 0)?.status();
        Ok(SpoolStatus { damaged_files: index::count_damaged(&folder), ..status })
    }
}

#[async_trait]
impl Spool for DiskSpool {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn push(&self, lane: &Arc<str>, record: Record) -> Result<(), SpoolError> {
        let header = Header::of(&record, now_ms());
        let cost = header.record_bytes().min(1 << 20) as u32 + 1024;
        let Ok(room) = self.unwritten.clone().try_acquire_many_owned(cost) else {
            return Err(SpoolError::Storage("its disk does not keep up".into()));
        };
        let (reply, stored) = oneshot::channel();
        let stopped = || SpoolError::Storage("its writer has stopped".into());
        let job = writer::Job { lane: lane.clone(), header, record, reply, _room: room };
        self.jobs.send(job).map_err(|_| stopped())?;
        stored.await.map_err(|_| stopped())?
    }

    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<Record>> {
        let Some(place) = self.index.lock().place_of(ticket) else { return Ok(None) };
        let read = spawn_blocking(move || {
            let record = segment::read(&place.file, place.offset, &place.header)?;
            if record.is_none() {
                index::set_aside(&place.file)?;
            }
            io::Result::Ok(record)
        });
        match read.await? {
            Err(_) if self.index.lock().place_of(ticket).is_none() => Ok(None),
            record => Ok(record?),
        }
    }

    async fn remove(&self, ticket: &Ticket) -> anyhow::Result<()> {
        let (index, ticket) = (self.index.clone(), ticket.clone());
        let remove = move || {
            let Some(place) = index.lock().place_of(&ticket) else { return };
            if let Err(error) = segment::mark_gone(&place.file, place.offset) {
                tracing::warn!(%error, "cannot mark a spool record as gone");
            }
            let emptied = index.lock().remove(&ticket);
            if emptied {
                index::delete(&place.file);
            }
        };
        Ok(spawn_blocking(remove).await?)
    }

    async fn status(&self) -> anyhow::Result<SpoolStatus> {
        let folder = self.folder.clone();
        let damaged_files =
            spawn_blocking(move || index::count_damaged(&folder)).await.unwrap_or(0);
        Ok(SpoolStatus { damaged_files, ..self.index.lock().status() })
    }

    fn reserve_room_for(&self, lanes: Vec<Arc<str>>) {
        self.index.lock().room.reserved_for = lanes;
    }

    async fn broken(&self) {
        self.writer_stopped.cancelled().await;
    }
}
