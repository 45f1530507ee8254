//! Big bodies in the NATS object store: `nats://<bucket>/<object>`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use async_nats::HeaderMap;
use async_nats::jetstream::object_store;
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use bytes::Bytes;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

use super::destinations::stream_name;
use crate::blob::BodyStore;
use crate::nats::Client;
use crate::sink::SinkSettings;

/// What NATS's own clients use.
const CHUNK_BYTES: usize = 128 << 10;

/// A body is stored before its message, so it must be kept for longer.
const MARGIN: Duration = Duration::from_secs(86_400);

pub struct Buckets {
    client: Arc<Client>,
    settings: SinkSettings,
    /// Uploads that broke off or were replaced, and whose chunks have yet to be purged.
    broken: Mutex<Vec<Upload>>,
}

#[derive(Clone)]
struct Upload {
    bucket: String,
    name: String,
    /// Names the subject of its chunks.
    nuid: String,
}

impl Upload {
    fn chunk_subject(&self) -> String {
        format!("$O.{}.C.{}", self.bucket, self.nuid)
    }
}

/// Lists an upload as broken if it fails or is cancelled.
struct Unfinished<'a>(Option<Upload>, &'a Mutex<Vec<Upload>>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.1.lock().extend(self.0.take());
    }
}

pub fn bucket_name(settings: &SinkSettings, quarantine: bool) -> String {
    format!("{}-bodies", settings.prefix_of(quarantine).replace('.', "_"))
}

/// Zero is for ever.
pub fn bucket_max_age(stream_max_age: Duration) -> Duration {
    if stream_max_age.is_zero() { Duration::ZERO } else { stream_max_age + MARGIN }
}

fn outlasts_a_new_message(object: &object_store::ObjectInfo) -> bool {
    let age = object.modified.and_then(|stored_at| SystemTime::from(stored_at).elapsed().ok());
    age.is_some_and(|age| age < MARGIN / 2)
}

impl Buckets {
    pub fn new(client: Arc<Client>, settings: &SinkSettings) -> Self {
        Self { client, settings: settings.clone(), broken: Mutex::default() }
    }

    /// The library's own call does not tell where it has left the chunks of a failed upload.
    async fn upload(&self, upload: &Upload, body: Bytes) -> anyhow::Result<()> {
        let mut unfinished = Unfinished(Some(upload.clone()), &self.broken);
        let (api, mut digest) = (self.client.api().await?, Sha256::new());
        for chunk in body.chunks(CHUNK_BYTES) {
            digest.update(chunk);
            api.publish(upload.chunk_subject(), body.slice_ref(chunk)).await?.await?;
        }
        let description = serde_json::json!({
            "name": upload.name,
            "bucket": upload.bucket,
            "nuid": upload.nuid,
            "size": body.len(),
            "chunks": body.len().div_ceil(CHUNK_BYTES),
            "digest": format!("SHA-256={}", BASE64_URL_SAFE.encode(digest.finalize())),
            "options": { "max_chunk_size": CHUNK_BYTES },
            "mtime": jiff::Timestamp::now(),
        });
        let subject = format!("$O.{}.M.{}", upload.bucket, BASE64_URL_SAFE.encode(&upload.name));
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Rollup", "sub");
        api.publish_with_headers(subject, headers, description.to_string().into()).await?.await?;
        unfinished.0 = None;
        Ok(())
    }

    /// What cannot be purged now stays on the list.
    async fn purge_broken(&self) -> anyhow::Result<()> {
        while let Some(upload) = { self.broken.lock().pop() } {
            let mut unfinished = Unfinished(Some(upload.clone()), &self.broken);
            let api = self.client.api().await?;
            // Only the answer to its last step may have been lost, and then the object is whole.
            let is_whole =
                match api.get_object_store(&upload.bucket).await?.info(&upload.name).await {
                    Err(error) if error.kind() == object_store::InfoErrorKind::NotFound => false,
                    info => info?.nuid == upload.nuid,
                };
            if !is_whole {
                let stream = api.get_stream_no_info(format!("OBJ_{}", upload.bucket)).await?;
                stream.purge().filter(upload.chunk_subject()).await?;
            }
            unfinished.0 = None;
        }
        Ok(())
    }

    async fn open_or_create(
        &self,
        bucket: &str,
        quarantine: bool,
    ) -> anyhow::Result<object_store::ObjectStore> {
        let api = self.client.api().await?;
        let name = stream_name(&self.settings.prefix_of(quarantine));
        let stream = self
            .client
            .stream(&name)
            .await?
            .with_context(|| format!("there is no stream {name}"))?;
        let messages = &stream.cached_info().config;
        if let Some(existing) = self.client.stream(&format!("OBJ_{bucket}")).await? {
            let kept = existing.cached_info().config.max_age;
            let outlasts =
                kept.is_zero() || (!messages.max_age.is_zero() && kept > messages.max_age);
            ensure!(
                outlasts,
                "object store {bucket} expires bodies before stream {name} expires their messages; raise its TTL"
            );
            return Ok(api.get_object_store(bucket).await?);
        }
        ensure!(
            self.settings.create,
            "object store {bucket} does not exist; create it (`hookbus destinations` shows how)"
        );
        let config = object_store::Config {
            bucket: bucket.into(),
            max_age: bucket_max_age(messages.max_age),
            num_replicas: messages.num_replicas,
            ..object_store::Config::default()
        };
        Ok(api.create_object_store(config).await?)
    }
}

#[async_trait]
impl BodyStore for Buckets {
    async fn put(&self, name: &str, body: Bytes, quarantine: bool) -> anyhow::Result<String> {
        let bucket = bucket_name(&self.settings, quarantine);
        let data_ref = format!("nats://{bucket}/{name}");
        // The name holds a hash of the content, so an object of this name is this body.
        let existing = self.open_or_create(&bucket, quarantine).await?.info(name).await;
        if existing.as_ref().is_ok_and(|info| !info.deleted && outlasts_a_new_message(info)) {
            return Ok(data_ref);
        }
        let upload =
            Upload { bucket, name: name.into(), nuid: format!("{:032x}", rand::random::<u128>()) };
        let uploaded = self.upload(&upload, body).await;
        self.broken
            .lock()
            .extend(existing.map(|replaced| Upload { nuid: replaced.nuid, ..upload }));
        if let Err(error) = self.purge_broken().await {
            tracing::warn!(cause = format!("{error:#}"), "cannot purge a broken upload yet");
        }
        uploaded.map(|()| data_ref)
    }

    async fn get(&self, data_ref: &str) -> Option<anyhow::Result<Bytes>> {
        let (bucket, name) = data_ref.strip_prefix("nats://")?.split_once('/')?;
        [false, true]
            .into_iter()
            .find(|quarantine| bucket == bucket_name(&self.settings, *quarantine))?;
        let read = async {
            let mut object =
                self.client.api().await?.get_object_store(bucket).await?.get(name).await?;
            let mut body = Vec::new();
            object.read_to_end(&mut body).await?;
            Ok(body.into())
        };
        Some(read.await)
    }
}
