//! Notices that the machine went down while the ledger was open, which loses its unsynced writes.
//!
//! The file holds a count of such power cuts and, while the ledger is open, the kernel's boot ID.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk;

pub struct Boot {
    path: PathBuf,
    pub power_cuts: u64,
}

impl Boot {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join("boot");
        let now = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let stored = std::fs::read_to_string(&path).unwrap_or_default();
        let (count, then) = stored.split_once(' ').unwrap_or_default();
        let power_cuts = count.parse().unwrap_or(0) + u64::from(!then.is_empty() && then != now);
        let text = format!("{power_cuts} {now}");
        if text != stored {
            disk::replace(&path, text.as_bytes())?;
        }
        Ok(Self { path, power_cuts })
    }

    /// Everything has to be synced first.
    pub fn close(&self) -> io::Result<()> {
        disk::replace(&self.path, format!("{} ", self.power_cuts).as_bytes())
    }
}
