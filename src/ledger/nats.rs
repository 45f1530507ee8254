//! The ledger in a JetStream key-value bucket.
//!
//! A bucket cannot list keys by their value. So each replica keeps a *bookmark*: a revision before
//! which it has no open claim. Whoever finds a bookmark that has stopped moving reads the bucket
//! from there, which is a few seconds' worth of entries.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use async_nats::HeaderMap;
use async_nats::header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_TTL};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{self, DiscardPolicy, LastRawMessageErrorKind, StorageType};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::try_unfold};
use parking_lot::Mutex;

use super::{Entries, Entry, LedgerSettings, Store, Stored, Swap, Usage};
use crate::clock::now_ms;
use crate::event::{Key, KeyMap};
use crate::nats::{Client, Scan, creation_command, missing_stream_permissions, server_error};
use crate::telemetry::Finding;

const TIMEOUT: Duration = Duration::from_secs(2);
const READ_AT_ONCE: usize = 64;

/// The server's second way of saying that a compare-and-set lost, while the winner is in flight.
const CONCURRENT_WRITE: ErrorCode = ErrorCode(10164);

pub struct Bucket {
    settings: LedgerSettings,
    client: Client,
    name: String,
    replica: u64,
    /// This process's bookmark. It is new each time, so that its predecessor's is left to be read.
    bookmark: String,
    /// Claims that this process has written, tried to, or taken over, each with a revision up to its own.
    open: Mutex<KeyMap<u64>>,
    latest_revision: AtomicU64,
    /// The bucket has been deleted and created again since it was prepared.
    was_replaced: AtomicBool,
}

/// `None` for the marker that an expiry or `nats kv del` leaves, which has no payload.
fn stored(payload: Bytes, revision: u64) -> Option<Stored> {
    (!payload.is_empty()).then(|| Stored { entry: Entry::from_bytes(payload), revision })
}

fn bucket_name(namespace: &str) -> String {
    format!("{}-ledger", namespace.replace('.', "_"))
}

fn stream_config(bucket: &str) -> stream::Config {
    stream::Config {
        name: format!("KV_{bucket}"),
        subjects: vec![format!("$KV.{bucket}.>")],
        max_messages_per_subject: 1,
        storage: StorageType::File,
        discard: DiscardPolicy::New,
        allow_rollup: true,
        deny_delete: true,
        allow_direct: true,
        // Each entry expires with its own source's retention.
        allow_message_ttl: true,
        ..stream::Config::default()
    }
}

impl Bucket {
    pub fn new(settings: &LedgerSettings, replica: u64) -> Self {
        let name = bucket_name(&settings.namespace);
        Self {
            settings: settings.clone(),
            client: Client::new(settings.access.clone(), TIMEOUT),
            bookmark: format!("$KV.{name}.bookmark.{replica:016x}.{:08x}", rand::random::<u32>()),
            name,
            replica,
            open: Mutex::default(),
            latest_revision: AtomicU64::new(0),
            was_replaced: AtomicBool::new(false),
        }
    }

    async fn stream(&self) -> anyhow::Result<Option<stream::Stream>> {
        self.client.stream(&format!("KV_{}", self.name)).await
    }

    fn subject(&self, key: Key) -> String {
        format!("$KV.{}.{key}", self.name)
    }

    /// From the leader: a direct get may be served by a replica that lags.
    async fn last(&self, subject: &str) -> anyhow::Result<Option<StreamMessage>> {
        let stream =
            self.client.api().await?.get_stream_no_info(format!("KV_{}", self.name)).await?;
        match stream.get_last_raw_message_by_subject(subject).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(self.client.explain(error.into())),
        }
    }

    /// The new revision, or `None` if the subject is no longer at `expected`.
    async fn write(
        &self,
        subject: String,
        value: Bytes,
        expected: Option<u64>,
        time_to_live: Duration,
    ) -> anyhow::Result<Option<u64>> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_TTL, (time_to_live.as_secs() + 1).to_string());
        if let Some(revision) = expected {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
        }
        let (context, earlier) =
            (self.client.for_publishing()?, self.latest_revision.load(Ordering::SeqCst));
        match async { context.publish_with_headers(subject, headers, value).await?.await }.await {
            Ok(ack) => {
                // Revisions only ever rise within one bucket.
                if ack.sequence <= earlier {
                    self.was_replaced.store(true, Ordering::SeqCst);
                }
                ensure!(
                    !self.was_replaced.load(Ordering::SeqCst),
                    "bucket {} was replaced",
                    self.name
                );
                self.latest_revision.fetch_max(ack.sequence, Ordering::SeqCst);
                Ok(Some(ack.sequence))
            }
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
            Err(error)
                if server_error(&error)
                    .is_some_and(|error| error.error_code() == CONCURRENT_WRITE) =>
            {
                Ok(None)
            }
            Err(error) => {
                Err(self.client.explain(anyhow!("cannot write to bucket {}: {error}", self.name)))
            }
        }
    }

    /// The entries from a revision on.
    fn entries_since(&self, revision: u64) -> Entries<'_> {
        let open = async move {
            let stream = self.stream().await?.context("the bucket is gone")?;
            let next = async |mut scan: Scan| Ok(scan.next().await?.map(|message| (message, scan)));
            anyhow::Ok(try_unfold(Scan::open(&stream, revision, false).await?, next))
        };
        let entry = async |(revision, message): (u64, async_nats::Message)| {
            let key = message.subject.rsplit('.').next().and_then(Key::from_hex);
            Ok(key.zip(stored(message.payload, revision)))
        };
        futures_util::stream::once(open).try_flatten().try_filter_map(entry).boxed()
    }

    /// Takes over the open claims of the process behind a bookmark, if that has stopped.
    async fn follow_bookmark(&self, subject: String) -> anyhow::Result<()> {
        let Some(bookmark) = self.last(&subject).await? else { return Ok(()) };
        let Ok((replica, revision, written_at_ms)) =
            serde_json::from_slice::<(u64, u64, u64)>(&bookmark.payload)
        else {
            return Ok(());
        };
        let silent_ms = now_ms().saturating_sub(written_at_ms);
        if replica != self.replica && silent_ms < self.settings.lease.as_millis() as u64 {
            return Ok(());
        }
        // Those of any replica, since it may have taken some over itself.
        let mut entries = self.entries_since(revision);
        while let Some((key, stored)) = entries.try_next().await? {
            if stored.entry.is_claim() {
                self.open.lock().entry(key).or_insert(stored.revision);
            }
        }
        // Save our own bookmark before deleting the old one, so that no claim is left without one.
        self.maintain().await?;
        self.write(subject, Bytes::new(), Some(bookmark.sequence), Duration::ZERO).await.map(drop)
    }
}

#[async_trait]
impl Store for Bucket {
    async fn prepare(&self) -> anyhow::Result<Vec<Finding>> {
        let name = &self.name;
        let stream = match self.stream().await? {
            Some(stream) => stream,
            None if !self.settings.create => bail!(
                "bucket {name} does not exist; create it (`hookbus destinations` shows how), or set `sink.create = true`"
            ),
            None if self.settings.dry_run => return Ok(Vec::new()),
            None => self.client.create_stream(stream_config(name), self.settings.replicas).await?,
        };
        let stream::Info { config, state, .. } = stream.cached_info();
        ensure!(
            config.allow_message_ttl,
            "bucket {name} does not allow a TTL per key, which needs nats-server 2.11; `hookbus destinations` shows how to create it"
        );
        self.latest_revision.store(state.last_sequence, Ordering::SeqCst);
        self.was_replaced.store(false, Ordering::SeqCst);
        if !self.settings.dry_run {
            self.maintain().await?;
        }
        let weak = [
            (config.num_replicas < 2, "has one replica; use 3"),
            (config.storage == StorageType::Memory, "is kept in memory; use file storage"),
            (!config.max_age.is_zero(), "has a TTL of its own; remove it"),
        ];
        let say = |(_, problem): (bool, &str)| {
            Finding::weakness(format!(
                "bucket {name} may forget an ID, which is then published twice: it {problem}"
            ))
        };
        Ok(weak.into_iter().filter(|(found, _)| *found).map(say).collect())
    }

    async fn get(&self, key: Key) -> anyhow::Result<Option<Stored>> {
        let last = self.last(&self.subject(key)).await?;
        Ok(last.and_then(|message| stored(message.payload, message.sequence)))
    }

    async fn swap(
        &self,
        key: Key,
        expected: Option<&Stored>,
        entry: Entry,
    ) -> anyhow::Result<Swap> {
        // Noted first, since a write that fails may still have happened.
        if entry.is_claim() {
            self.open.lock().entry(key).or_insert(self.latest_revision.load(Ordering::SeqCst));
        }
        let time_to_live = Duration::from_millis(entry.expires_at_ms().saturating_sub(now_ms()));
        let mut revision = expected.map_or(0, |stored| stored.revision);
        let swap = loop {
            let value = entry.bytes().clone();
            if let Some(revision) =
                self.write(self.subject(key), value, Some(revision), time_to_live).await?
            {
                break Swap::Written(Stored { entry, revision });
            }
            match self.last(&self.subject(key)).await? {
                // A marker means that the key is absent, but the write has to name its revision.
                Some(marker) if marker.payload.is_empty() && expected.is_none() => {
                    revision = marker.sequence;
                }
                last => break Swap::Conflict(last.and_then(|it| stored(it.payload, it.sequence))),
            }
        };
        let (Swap::Written(current) | Swap::Conflict(Some(current))) = &swap else {
            return Ok(swap);
        };
        if !current.entry.is_claim() {
            self.open.lock().remove(&key);
        }
        Ok(swap)
    }

    async fn pending(&self) -> anyhow::Result<Vec<(Key, Stored)>> {
        let stream = self.stream().await?.context("the bucket is gone")?;
        let bookmarks: Vec<_> = stream
            .info_with_subjects(format!("$KV.{}.bookmark.>", self.name))
            .await?
            .try_collect()
            .await?;
        for (subject, _) in bookmarks.into_iter().filter(|(subject, _)| *subject != self.bookmark) {
            self.follow_bookmark(subject).await?;
        }
        let mut pending = Vec::new();
        let open = self.open.lock().clone();
        let read =
            |(key, revision)| async move { anyhow::Ok((key, revision, self.get(key).await?)) };
        let mut entries = futures_util::stream::iter(open).map(read).buffer_unordered(READ_AT_ONCE);
        while let Some((key, revision, stored)) = entries.try_next().await? {
            match stored.filter(|stored| stored.entry.is_claim()) {
                Some(stored) => pending.push((key, stored)),
                None => {
                    let mut open = self.open.lock();
                    if open.get(&key) == Some(&revision) {
                        open.remove(&key);
                    }
                }
            }
        }
        Ok(pending)
    }

    fn entries(&self) -> Entries<'_> {
        self.entries_since(1)
    }

    async fn usage(&self) -> anyhow::Result<Usage> {
        let stream = self.stream().await?.context("the bucket is gone")?;
        let stream::Info { config, state, .. } = stream.cached_info();
        let limit_bytes = u64::try_from(config.max_bytes).ok().filter(|limit| *limit > 0);
        Ok(Usage { entries: state.messages, bytes: state.bytes, limit_bytes })
    }

    async fn missing_permissions(&self) -> anyhow::Result<Vec<Finding>> {
        let stream = format!("KV_{}", self.name);
        let subjects =
            [format!("$KV.{}.probe", self.name), format!("$JS.API.STREAM.MSG.GET.{stream}")];
        missing_stream_permissions(&self.client, &stream, self.settings.create, subjects.into())
            .await
    }

    fn creation_script(&self) -> String {
        creation_command(stream_config(&self.name), self.settings.replicas)
    }

    async fn maintain(&self) -> anyhow::Result<()> {
        let latest = self.latest_revision.load(Ordering::SeqCst);
        let revision = self.open.lock().values().copied().fold(latest, u64::min);
        let bookmark = serde_json::to_vec(&(self.replica, revision, now_ms()))?;
        self.write(self.bookmark.clone(), bookmark.into(), None, Duration::from_secs(35 * 86_400))
            .await
            .map(drop)
    }
}
