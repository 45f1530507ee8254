//! The writes since the last move to the tree, in numbered files.
//!
//! A record is a CRC-32 of the rest, the entry's length, the key and the entry. The two numbers
//! take four bytes each, big-endian.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{create_private_dir, private_file, sync_parent};
use crate::event::Key;
use crate::ledger::Stored;

const CHECKSUM_BYTES: usize = 4;

pub struct Log {
    folder: PathBuf,
    writer: Mutex<Writer>,
}

struct Writer {
    number: u64,
    file: Arc<File>,
    unwritten: Vec<u8>,
    /// Since the last move, in earlier runs too.
    bytes: u64,
    /// A part may have been written, so what the file holds is unknown.
    has_failed: bool,
}

impl Writer {
    fn flush(&mut self) -> io::Result<()> {
        if self.has_failed {
            return Err(io::Error::other("an earlier write has failed"));
        }
        (&*self.file).write_all(&self.unwritten).inspect_err(|_| self.has_failed = true)?;
        self.unwritten.clear();
        Ok(())
    }
}

fn path_of(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:010}.log"))
}

/// Oldest first.
fn numbers_in(folder: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        numbers
            .extend(name.to_str().and_then(|name| name.strip_suffix(".log")?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn create(folder: &Path, number: u64) -> io::Result<Arc<File>> {
    let path = path_of(folder, number);
    let file = private_file().open(&path)?;
    sync_parent(&path).map(|()| Arc::new(file))
}

/// The first record's key and entry, and what follows it. `None` unless it is whole.
fn split_record(bytes: &[u8]) -> Option<(Key, &[u8], &[u8])> {
    let (checksum, covered) = bytes.split_first_chunk::<CHECKSUM_BYTES>()?;
    let (length, rest) = covered.split_first_chunk()?;
    let (key, rest) = rest.split_first_chunk()?;
    let (entry, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    let is_whole =
        crc32fast::hash(&covered[..covered.len() - rest.len()]).to_be_bytes() == *checksum;
    is_whole.then_some((Key(*key), entry, rest))
}

impl Log {
    /// Replays what is there, in order. Writing goes on in a new file, never behind a torn record.
    pub fn open(folder: &Path, mut replay: impl FnMut(Key, Stored)) -> anyhow::Result<Self> {
        create_private_dir(folder)?;
        let (mut last, mut bytes) = (0, 0);
        for number in numbers_in(folder)? {
            let path = path_of(folder, number);
            let (content, mut skipped) = (fs::read(&path)?, 0);
            let mut rest = &content[..];
            while !rest.is_empty() {
                if let Some((key, entry, after)) = split_record(rest) {
                    replay(key, Stored::copy_of(entry));
                    rest = after;
                } else {
                    // Damage in one record must not cost those behind it.
                    (rest, skipped) = (&rest[1..], skipped + 1);
                }
            }
            if skipped > 0 {
                tracing::warn!(file = %path.display(), skipped, "the ledger's log has unreadable bytes, as after a power cut or a full disk");
            }
            if skipped == content.len() {
                fs::remove_file(path)?;
            } else {
                // Its writer may have been killed before its last sync.
                File::open(path)?.sync_data()?;
            }
            (last, bytes) = (number, bytes + content.len() as u64);
        }
        let (number, file) = (last + 1, create(folder, last + 1)?);
        let writer = Writer { number, file, unwritten: Vec::new(), bytes, has_failed: false };
        Ok(Self { folder: folder.into(), writer: Mutex::new(writer) })
    }

    /// Unless it `is_urgent`, it reaches the operating system only with a later call.
    pub fn append(&self, key: Key, entry: &[u8], is_urgent: bool) -> io::Result<()> {
        let writer = &mut *self.writer.lock();
        let start = writer.unwritten.len();
        for part in [&[0; CHECKSUM_BYTES][..], &(entry.len() as u32).to_be_bytes(), &key.0, entry] {
            writer.unwritten.extend_from_slice(part);
        }
        let (checksum, covered) = writer.unwritten[start..].split_at_mut(CHECKSUM_BYTES);
        checksum.copy_from_slice(&crc32fast::hash(covered).to_be_bytes());
        writer.bytes += (CHECKSUM_BYTES + covered.len()) as u64;
        if is_urgent { writer.flush() } else { Ok(()) }
    }

    pub fn bytes(&self) -> u64 {
        self.writer.lock().bytes
    }

    /// Outside the lock, so that writes go on.
    pub fn sync(&self) -> io::Result<()> {
        let mut writer = self.writer.lock();
        let file = writer.flush().map(|()| writer.file.clone())?;
        drop(writer);
        file.sync_data()
    }

    pub fn begin_another(&self) -> io::Result<()> {
        let number = self.writer.lock().number + 1;
        let file = create(&self.folder, number)?;
        let mut writer = self.writer.lock();
        writer.flush()?;
        (writer.number, writer.bytes) = (number, 0);
        let earlier = std::mem::replace(&mut writer.file, file);
        drop(writer);
        earlier.sync_data()
    }

    /// Oldest first, and each for good: one that came back would hide the tree's newer entries.
    pub fn remove_earlier(&self) -> io::Result<()> {
        let current = self.writer.lock().number;
        for number in numbers_in(&self.folder)?.into_iter().filter(|number| *number < current) {
            let path = path_of(&self.folder, number);
            fs::remove_file(&path).and_then(|()| sync_parent(&path))?;
        }
        Ok(())
    }
}
