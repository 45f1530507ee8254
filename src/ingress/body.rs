//! Reads bodies within a memory budget.
//!
//! The budget is in parts, so that no kind of request can starve another. A body that is big, or
//! finds no room while it arrives, waits in an unlinked temporary file.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use super::LimitsConfig;
use super::connections::{Connection, Connections};
use crate::outcome::Rejection;
use crate::sender::Reply;

const SMALL_BYTES: usize = 1 << 20;

pub struct Bodies {
    arriving: Part,
    /// These three are for bodies in the pipeline.
    small: Part,
    small_from_disk: Part,
    big: Part,
    /// For those that found no room by their deadline, and are only on their way to the spool.
    overdue: Part,
    upload_bytes: Arc<AtomicU64>,
    max_upload_bytes: u64,
    connections: Arc<Connections>,
}

struct Part {
    free: Arc<Semaphore>,
    bytes: usize,
}

impl Part {
    fn new(limits: &LimitsConfig, twelfths: usize) -> Self {
        let bytes = (limits.memory.bytes() / 12 * twelfths).min(u32::MAX as usize);
        Self { free: Arc::new(Semaphore::new(bytes)), bytes }
    }

    /// A body that is larger than the part takes all of it.
    fn try_take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(bytes.min(self.bytes) as u32).ok()
    }

    async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().acquire_many_owned(bytes.min(self.bytes) as u32).await.ok()
    }
}

pub enum Unread {
    /// By another method than POST, so it has no body to read.
    Handshake(Reply),
    Rejected(Rejection),
    NoRoom(io::Error),
}

impl From<io::Error> for Unread {
    fn from(error: io::Error) -> Self {
        Self::NoRoom(error)
    }
}

/// A whole body that is not verified yet.
pub enum Upload {
    InMemory(Bytes),
    OnDisk(TemporaryFile),
}

pub struct TemporaryFile {
    file: tokio::fs::File,
    space: Space,
}

struct Space {
    bytes: u64,
    total: Arc<AtomicU64>,
}

impl Drop for Space {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

/// Gives its share of the budget back when the last reference to the bytes is gone.
struct Budgeted(
    Bytes,
    #[expect(dead_code, reason = "held for its drop")] Option<OwnedSemaphorePermit>,
);

impl AsRef<[u8]> for Budgeted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Bodies {
    pub fn new(limits: &LimitsConfig, connections: Arc<Connections>) -> Self {
        Self {
            arriving: Part::new(limits, 2),
            small: Part::new(limits, 3),
            small_from_disk: Part::new(limits, 1),
            big: Part::new(limits, 4),
            overdue: Part::new(limits, 2),
            upload_bytes: Arc::default(),
            max_upload_bytes: limits.uploads.0,
            connections,
        }
    }

    pub async fn read(
        &self,
        mut body: Incoming,
        limit: usize,
        connection: &Connection,
    ) -> Result<Upload, Unread> {
        connection.upload_bytes.store(0, Relaxed);
        let announced = body.size_hint().lower();
        if announced > limit as u64 {
            return Err(Unread::Rejected(Rejection::BodyTooLarge));
        }
        let (mut buffer, mut shares, mut on_disk, mut length) = (Vec::new(), Vec::new(), None, 0);
        while let Some(frame) = body.frame().await {
            let Ok(chunk) =
                frame.map_err(|_| Unread::Rejected(Rejection::IncompleteBody))?.into_data()
            else {
                continue;
            };
            length += chunk.len();
            if length > limit {
                return Err(Unread::Rejected(Rejection::BodyTooLarge));
            }
            if chunk.len() as u64 == announced {
                return Ok(Upload::InMemory(chunk));
            }
            if on_disk.is_none() && length > buffer.capacity() {
                let capacity =
                    if announced > 0 { announced as usize } else { length.next_power_of_two() };
                let share = (capacity <= SMALL_BYTES)
                    .then(|| self.arriving.try_take(capacity - buffer.capacity()));
                match share.flatten() {
                    Some(share) => {
                        shares.push(share);
                        buffer.reserve_exact(capacity - buffer.len());
                    }
                    None => {
                        let file = on_disk.insert(self.temporary_file().await?);
                        self.append(file, &std::mem::take(&mut buffer), connection).await?;
                        shares.clear();
                    }
                }
            }
            match &mut on_disk {
                Some(file) => self.append(file, &chunk, connection).await?,
                None => buffer.extend_from_slice(&chunk),
            }
        }
        let Some(mut on_disk) = on_disk else { return Ok(Upload::InMemory(buffer.into())) };
        on_disk.file.flush().await?;
        Ok(Upload::OnDisk(on_disk))
    }

    async fn temporary_file(&self) -> io::Result<TemporaryFile> {
        let file = spawn_blocking(tempfile::tempfile).await??.into();
        Ok(TemporaryFile { file, space: Space { bytes: 0, total: self.upload_bytes.clone() } })
    }

    /// Space is counted as it is used, since announcing a length costs a forger nothing.
    async fn append(
        &self,
        upload: &mut TemporaryFile,
        bytes: &[u8],
        connection: &Connection,
    ) -> io::Result<()> {
        upload.space.bytes += bytes.len() as u64;
        connection.upload_bytes.store(upload.space.bytes, Relaxed);
        if self.upload_bytes.fetch_add(bytes.len() as u64, Relaxed) > self.max_upload_bytes
            && !self.connections.close_slowest_upload()
        {
            return Err(io::Error::other("`limits.uploads` is used up"));
        }
        upload.file.write_all(bytes).await
    }

    /// Waits for room for `length` bytes beside the `held` ones of the same request, and gives what
    /// ties that room to them.
    pub async fn reserve(&self, length: usize, held: usize) -> impl FnOnce(Bytes) -> Bytes + use<> {
        let part = if length > SMALL_BYTES { &self.big } else { &self.small };
        let share = part.take(length.min(part.bytes.saturating_sub(held))).await;
        |bytes| Bytes::from_owner(Budgeted(bytes, share))
    }

    /// The body, and whether the budget has room for it to wait for the broker.
    pub async fn load(
        &self,
        upload: Upload,
        deadline: impl Future<Output = ()>,
    ) -> io::Result<(Bytes, bool)> {
        let (bytes, share, may_wait) = match upload {
            Upload::InMemory(bytes) => {
                let share = self.small.try_take(bytes.len());
                let may_wait = share.is_some();
                (bytes, share, may_wait)
            }
            Upload::OnDisk(TemporaryFile { file, space }) => {
                let length = space.bytes as usize;
                let part = if length > SMALL_BYTES { &self.big } else { &self.small_from_disk };
                let (share, may_wait) = tokio::select! {
                    biased;
                    share = part.take(length) => (share, true),
                    share = deadline.then(|()| self.overdue.take(length)) => (share, false),
                };
                let file = file.into_std().await;
                (
                    spawn_blocking(move || crate::disk::read_at(&file, 0, length)).await??,
                    share,
                    may_wait,
                )
            }
        };
        Ok((Bytes::from_owner(Budgeted(bytes, share)), may_wait))
    }
}
