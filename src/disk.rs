//! What the ledger, the spool and the file sink share: their folder, reading big records,
//! and syncing in groups.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::UNIX_EPOCH;

use anyhow::Context;
use bytes::Bytes;

/// A data folder that this process alone uses.
pub struct DataDir {
    pub path: PathBuf,
    /// A random number that is stored in the folder, and so is copied with it.
    pub name: u64,
    /// Names the folder in a shared ledger's claims. Holding its lock proves that every earlier
    /// process with this name is dead, not merely frozen. A copy of the folder has a lock of its
    /// own, so this name also depends on the file and the host.
    pub name_of_this_copy: u64,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
#[error("another hookbus is using {}; stop it, or give this one its own `data_dir`", .0.display())]
pub struct InUse(PathBuf);

impl DataDir {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let advice =
            || format!("cannot write to {}; point `data_dir` at a writable folder", path.display());
        create_private_dir(path).with_context(advice)?;
        let mut file = private_file().read(true).open(path.join("replica")).with_context(advice)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(InUse(path.into()).into()),
            locked => locked.with_context(advice)?,
        }
        let mut text = String::new();
        file.read_to_string(&mut text).with_context(advice)?;
        let name = match u64::from_str_radix(text.trim(), 16) {
            Ok(name) => name,
            Err(_) => {
                let name = rand::random();
                file.set_len(0)
                    .and_then(|()| writeln!(file, "{name:016x}"))
                    .and_then(|()| file.sync_all())
                    .with_context(advice)?;
                name
            }
        };
        let (metadata, system) = (file.metadata().with_context(advice)?, rustix::system::uname());
        let born = metadata.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let copy = format!(
            "{name} {} {} {:?}",
            metadata.ino(),
            born.unwrap_or_default().as_nanos(),
            system.nodename()
        );
        let name_of_this_copy = xxhash_rust::xxh3::xxh3_64(copy.as_bytes());
        Ok(Self { path: path.into(), name, name_of_this_copy, _lock: file })
    }
}

pub fn is_in_use(data_dir: &Path) -> bool {
    File::open(data_dir.join("replica"))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Bodies and secrets are for the owner's eyes, and for the group that Kubernetes gives a volume.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).append(true).mode(0o640);
    options
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o750).create(path)?;
    sync_parent(path)
}

/// A crash leaves the old content or the new, whole.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let new = path.with_extension("new");
    let mut file = private_file().open(&new)?;
    file.set_len(0).and_then(|()| file.write_all(content)).and_then(|()| file.sync_all())?;
    std::fs::rename(new, path).and_then(|()| sync_parent(path))
}

/// A new file outlives a power cut only once its folder is synced too.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

/// A big buffer is mapped, so that the system has it back the moment it is dropped. The allocator
/// would keep it for a while, and a burst of them would count several times over.
pub fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Bytes> {
    if length <= 1 << 20 {
        let mut bytes = vec![0; length];
        return file.read_exact_at(&mut bytes, offset).map(|()| bytes.into());
    }
    let mut bytes = memmap2::MmapOptions::new().len(length).populate().map_anon()?;
    file.read_exact_at(&mut bytes, offset)?;
    Ok(Bytes::from_owner(bytes))
}

/// Starts a thread that hands `commit` all the jobs that queued up during its last call, so that
/// they share one sync. The thread ends with the last sender.
pub fn group_commit<Job: Send + 'static>(
    mut commit: impl FnMut(Vec<Job>) + Send + 'static,
) -> mpsc::Sender<Job> {
    let (sender, jobs) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(first) = jobs.recv() {
            commit(std::iter::once(first).chain(jobs.try_iter().take(4096)).collect());
        }
    });
    sender
}
