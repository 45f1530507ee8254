//! Where the waiting records are, and how much room each lane takes.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::segment::{self, Header};
use super::{LaneStatus, Queue, SpoolStatus, Ticket};
use crate::event::{Key, KeyMap};
use crate::spool::room::Room;

pub const EXTENSION: &str = "spool";
const DAMAGED: &str = "damaged";

#[derive(Clone)]
pub struct Place {
    pub file: Arc<Path>,
    pub offset: u64,
    pub header: Header,
}

#[derive(Default)]
struct Lane {
    files: HashMap<Arc<Path>, SegmentUse>,
    bytes: u64,
}

struct SegmentUse {
    bytes: u64,
    /// Records that wait, or that the writer is about to add.
    records: usize,
    oldest_ms: u64,
}

#[derive(Default)]
pub struct Index {
    pub queue: Arc<Queue>,
    pub room: Room,
    lanes: BTreeMap<Arc<str>, Lane>,
    /// By ticket number.
    places: HashMap<u64, Place>,
    copies: KeyMap<u32>,
    arrivals: u64,
    found_empty: Vec<Arc<Path>>,
    found_damaged: Vec<Arc<Path>>,
}

impl Index {
    pub fn load(folder: &Path, limit_bytes: u64) -> io::Result<Self> {
        let mut index = Self { room: Room { limit_bytes, ..Room::default() }, ..Self::default() };
        for entry in walkdir::WalkDir::new(folder).min_depth(2).max_depth(2).sort_by_file_name() {
            let file: Arc<Path> = entry?.into_path().into();
            let lane = file.parent().and_then(Path::file_name).and_then(|name| name.to_str());
            let Some(lane) = lane.filter(|_| file.extension() == Some(EXTENSION.as_ref())) else {
                continue;
            };
            let scan = match segment::scan(&file) {
                // A running server has drained it meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                scan => scan?,
            };
            if scan.damaged {
                index.found_damaged.push(file.clone());
            }
            let Some((_, oldest)) = scan.waiting.first() else {
                index.found_empty.push(file);
                continue;
            };
            let lane = Arc::from(lane);
            index.reserve(&lane, &file, scan.waiting.len(), scan.bytes, oldest.stored_at_ms);
            for (offset, header) in scan.waiting {
                index.add(&lane, Place { file: file.clone(), offset, header });
            }
        }
        Ok(index)
    }

    /// Does the clearing up that [`Self::load`] may not do, since it also serves readers.
    pub fn tidy(&mut self) {
        for file in self.found_damaged.drain(..) {
            if let Err(error) = set_aside(&file) {
                tracing::error!(%error, "cannot set a damaged spool file aside");
                self.found_empty.retain(|empty| *empty != file);
            }
        }
        self.found_empty.drain(..).for_each(|file| delete(&file));
    }

    pub fn room_for(&self, lane: &str) -> u64 {
        let used_by = |name: &str| self.lanes.get(name).map_or(0, |lane| lane.bytes);
        self.room.left_for(lane, self.lanes.values().map(|lane| lane.bytes).sum(), used_by)
    }

    pub fn holds(&self, id: Key) -> bool {
        self.copies.contains_key(&id)
    }

    pub fn place_of(&self, ticket: &Ticket) -> Option<Place> {
        self.places.get(&ticket.number).cloned()
    }

    pub fn knows(&self, lane: &str, file: &Path) -> bool {
        self.lanes.get(lane).is_some_and(|lane| lane.files.contains_key(file))
    }

    /// Counts records before they are written, which keeps their file from being deleted.
    pub fn reserve(
        &mut self,
        lane: &Arc<str>,
        file: &Arc<Path>,
        records: usize,
        bytes: u64,
        oldest_ms: u64,
    ) {
        let lane = self.lanes.entry(lane.clone()).or_default();
        let used = lane.files.entry(file.clone()).or_insert(SegmentUse {
            bytes: 0,
            records: 0,
            oldest_ms,
        });
        used.records += records;
        used.bytes += bytes;
        lane.bytes += bytes;
    }

    /// Whether that leaves the file without records, for the caller to delete.
    pub fn release(&mut self, lane_name: &str, file: &Path, records: usize) -> bool {
        let Some(lane) = self.lanes.get_mut(lane_name) else { return false };
        let Some(used) = lane.files.get_mut(file) else { return false };
        used.records -= records;
        if used.records > 0 {
            return false;
        }
        lane.bytes -= used.bytes;
        lane.files.remove(file);
        if lane.files.is_empty() {
            self.lanes.remove(lane_name);
        }
        true
    }

    pub fn add(&mut self, lane: &Arc<str>, place: Place) {
        self.arrivals += 1;
        *self.copies.entry(place.header.id).or_default() += 1;
        self.queue.add(Ticket {
            lane: lane.clone(),
            id: place.header.id,
            number: self.arrivals,
            bytes: place.header.record_bytes(),
            stored_at_ms: place.header.stored_at_ms,
            failures: 0,
        });
        self.places.insert(self.arrivals, place);
    }

    /// Whether that leaves its file without records, for the caller to delete.
    pub fn remove(&mut self, ticket: &Ticket) -> bool {
        let Some(Place { file, header, .. }) = self.places.remove(&ticket.number) else {
            return false;
        };
        self.queue.remove(ticket);
        if let Some(copies) = self.copies.remove(&header.id).filter(|copies| *copies > 1) {
            self.copies.insert(header.id, copies - 1);
        }
        self.release(&ticket.lane, &file, 1)
    }

    pub fn status(&self) -> SpoolStatus {
        let status = |(name, lane): (&Arc<str>, &Lane)| LaneStatus {
            lane: name.to_string(),
            records: lane.files.values().map(|used| used.records).sum(),
            bytes: lane.bytes,
            oldest_ms: lane.files.values().map(|used| used.oldest_ms).min().unwrap_or_default(),
            last_number: self.queue.last_number(name).unwrap_or_default(),
            last_failure: self.queue.last_failure(name),
        };
        self.room.status(self.lanes.iter().map(status).collect())
    }
}

pub fn count_damaged(folder: &Path) -> usize {
    let files = walkdir::WalkDir::new(folder).min_depth(2).max_depth(2).into_iter().flatten();
    files.filter(|file| file.path().extension() == Some(DAMAGED.as_ref())).count()
}

/// A second name for the file, which outlives the first and takes no further space until then.
pub fn set_aside(file: &Path) -> io::Result<()> {
    let aside = file.with_extension(DAMAGED);
    tracing::error!(file = %aside.display(), "a spool record is damaged and cannot be published; its file is kept");
    match std::fs::hard_link(file, aside) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

pub fn delete(file: &Path) {
    match std::fs::remove_file(file) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, file = %file.display(), "cannot delete a drained spool file");
        }
        _ => {}
    }
}
