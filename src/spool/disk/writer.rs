//! Appends records to their lanes, with one sync for each group.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::DropGuard;

use super::index::{self, Index, Place};
use super::segment::{self, Header, MAGIC};
use super::{Record, SpoolError};
use crate::clock::now_ms;
use crate::disk;

/// Space comes back a file at a time, so one record that stays pins at most this much.
const SEGMENT_BYTES: u64 = 4 << 20;

pub struct Job {
    pub lane: Arc<str>,
    pub header: Header,
    pub record: Record,
    pub reply: oneshot::Sender<Result<(), SpoolError>>,
    pub _room: OwnedSemaphorePermit,
}

/// The file that a lane is appending to. After a restart or a failed write a new one is begun, so
/// nothing is ever written behind a torn record.
struct OpenSegment {
    path: Arc<Path>,
    file: Option<File>,
    bytes: u64,
}

struct Writer {
    folder: PathBuf,
    index: Arc<Mutex<Index>>,
    open: HashMap<Arc<str>, OpenSegment>,
    _running: DropGuard,
}

/// `running` is dropped when the writer's thread ends.
pub fn start(folder: PathBuf, index: Arc<Mutex<Index>>, running: DropGuard) -> mpsc::Sender<Job> {
    let mut writer = Writer { folder, index, open: HashMap::new(), _running: running };
    disk::group_commit(move |mut jobs: Vec<Job>| {
        jobs.sort_by(|a, b| a.lane.cmp(&b.lane));
        let mut jobs = jobs.into_iter().peekable();
        while let Some(first) = jobs.next() {
            let mut bytes = first.header.record_bytes();
            let mut group = vec![first];
            while let Some(job) = jobs.next_if(|job| {
                job.lane == group[0].lane && bytes + job.header.record_bytes() <= SEGMENT_BYTES
            }) {
                bytes += job.header.record_bytes();
                group.push(job);
            }
            writer.commit(group);
        }
    })
}

impl Writer {
    /// `jobs` are of one lane.
    fn commit(&mut self, jobs: Vec<Job>) {
        let lane = jobs[0].lane.clone();
        let mut index = self.index.lock();
        let mut accepted = Vec::new();
        let (mut bytes, room) = (0, index.room_for(&lane));
        for job in jobs {
            if index.holds(job.header.id) {
                let _ = job.reply.send(Ok(()));
            } else if bytes + job.header.record_bytes() > room {
                let _ = job.reply.send(Err(SpoolError::Full));
            } else {
                bytes += job.header.record_bytes();
                accepted.push(job);
            }
        }
        let Some(oldest) = accepted.first() else { return };
        let mut segment = match self.open.remove(&lane) {
            Some(open) if index.knows(&lane, &open.path) && open.bytes + bytes <= SEGMENT_BYTES => {
                open
            }
            _ => {
                let name = format!(
                    "{:013}-{:08x}{}.{}",
                    now_ms(),
                    rand::random::<u32>(),
                    segment::NAME_END,
                    index::EXTENSION
                );
                OpenSegment {
                    path: self.folder.join(&*lane).join(name).into(),
                    file: None,
                    bytes: MAGIC.len() as u64,
                }
            }
        };
        index.reserve(&lane, &segment.path, accepted.len(), bytes, oldest.header.stored_at_ms);
        drop(index);

        if let Err(error) = segment.append(&accepted) {
            if self.index.lock().release(&lane, &segment.path, accepted.len()) {
                index::delete(&segment.path);
            }
            for job in accepted {
                let _ = job.reply.send(Err(SpoolError::Storage(error.to_string())));
            }
            return;
        }
        let mut index = self.index.lock();
        for Job { header, reply, .. } in accepted {
            index.add(&lane, Place { file: segment.path.clone(), offset: segment.bytes, header });
            segment.bytes += header.record_bytes();
            let _ = reply.send(Ok(()));
        }
        self.open.insert(lane, segment);
    }
}

impl OpenSegment {
    fn append(&mut self, jobs: &[Job]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(create(&self.path)?),
        };
        let mut output = BufWriter::with_capacity(256 << 10, &*file);
        for job in jobs {
            segment::append(&mut output, &job.header, &job.record)?;
        }
        output.flush()?;
        file.sync_data()
    }
}

fn create(path: &Path) -> io::Result<File> {
    if let Some(lane) = path.parent().filter(|lane| !lane.exists()) {
        disk::create_private_dir(lane)?;
    }
    let mut file = disk::private_file().open(path)?;
    file.write_all(MAGIC)?;
    disk::sync_parent(path)?;
    Ok(file)
}
