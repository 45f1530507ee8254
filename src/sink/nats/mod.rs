//! NATS JetStream.

mod bodies;
mod destinations;
mod message;
mod permissions;
mod quarantine;
mod read;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_nats::jetstream::context::{PublishError as NatsError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, ErrorCode};
use async_trait::async_trait;

use super::{
    BusId, Confirmed, Destinations, Feed, History, PublishError, Quarantine, Search, Sink,
    SinkSettings,
};
use crate::blob::BodyStore;
use crate::event::{KeySet, Message, Position};
use crate::nats::{Client, server_error};
use crate::telemetry::Finding;
use destinations::Stream;

pub struct NatsSink {
    settings: SinkSettings,
    client: Arc<Client>,
    /// Events, then quarantine.
    streams: [Stream; 2],
    bodies: Arc<bodies::Buckets>,
}

impl NatsSink {
    pub fn new(settings: &SinkSettings) -> Self {
        let client = Arc::new(Client::new(settings.access.clone(), settings.publish_timeout));
        Self {
            settings: settings.clone(),
            bodies: Arc::new(bodies::Buckets::new(client.clone(), settings)),
            client,
            streams: [false, true].map(|quarantine| Stream::new(settings, quarantine)),
        }
    }

    fn stream(&self, message: &Message<'_>) -> &Stream {
        &self.streams[usize::from(message.destination.quarantine)]
    }
}

#[async_trait]
impl Sink for NatsSink {
    async fn prepare(&self, destinations: &Destinations) -> anyhow::Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for stream in &self.streams {
            findings.extend(stream.prepare(&self.client, &self.settings, destinations).await?);
        }
        Ok(findings)
    }

    async fn ping(&self) -> anyhow::Result<()> {
        self.streams[0].refresh(&self.client).await
    }

    /// NATS gives a cluster no ID, but a stream keeps the moment of its creation for life.
    fn bus_id(&self) -> Option<BusId> {
        let created = self.streams[0].created.load(Ordering::Relaxed);
        (created > 0).then(|| self.settings.bus_id(&created.to_be_bytes()))
    }

    async fn has_messages_since(&self, since_ms: u64) -> anyhow::Result<bool> {
        self.streams[0].has_messages_since(&self.client, since_ms).await
    }

    async fn history(&self, since_ms: u64) -> anyhow::Result<Option<History>> {
        read::history(&self.client, &self.streams, since_ms).await
    }

    fn inline_limit_bytes(&self) -> usize {
        self.settings.max_message_bytes
    }

    fn place(&self, message: &Message<'_>) -> Result<Position, PublishError> {
        self.stream(message).place(message.destination)
    }

    async fn publish(
        &self,
        message: &Message<'_>,
        place: &Position,
    ) -> Result<Confirmed, PublishError> {
        let stream = self.stream(message);
        let context = self
            .client
            .for_publishing()
            .map_err(|error| PublishError::Unavailable(error.to_string()))?;
        let payload = message.payload();
        if payload.len() > self.settings.max_message_bytes {
            return Err(PublishError::TooLarge);
        }
        let send = async |with_id| {
            let publish = PublishMessage::build()
                .headers(message::headers(message, &stream.name, with_id))
                .payload(payload.clone());
            // The first await only queues the message; the second is the server's word.
            let subject = message::subject(&stream.prefix, message);
            context.send_publish(subject, publish).await.map_err(classify)?.await.map_err(classify)
        };
        let mut ack = send(true).await?;
        // The stream remembers an ID even after its message has been discarded from quarantine.
        if ack.duplicate && message.destination.quarantine {
            ack = send(false).await?;
        }
        stream.last_sequence.store(ack.sequence, Ordering::Relaxed);
        Ok(Confirmed {
            position: Position { offset: ack.sequence, ..place.clone() },
            duplicate: ack.duplicate,
        })
    }

    async fn search(&self, from: &Position, keys: &KeySet) -> anyhow::Result<Search> {
        read::search(&self.client, from, keys).await
    }

    async fn follow(&self, destinations: &Destinations, from_start: bool) -> anyhow::Result<Feed> {
        // No bridge may have run yet.
        self.prepare(destinations).await?;
        read::follow(&self.client, &self.streams, from_start).await
    }

    async fn quarantine(
        &self,
        _: &Destinations,
        _: Option<&str>,
    ) -> anyhow::Result<Box<dyn Quarantine>> {
        Ok(Box::new(quarantine::Messages::open(&self.client, &self.streams[1].name).await?))
    }

    async fn missing_permissions(
        &self,
        destinations: &Destinations,
    ) -> anyhow::Result<Vec<Finding>> {
        permissions::missing(&self.client, &self.settings, &self.streams, destinations).await
    }

    fn creation_script(&self, _: &Destinations) -> String {
        permissions::creation_script(&self.settings, &self.streams)
    }

    fn body_store(&self) -> Option<Arc<dyn BodyStore>> {
        Some(self.bodies.clone())
    }
}

fn classify(error: NatsError) -> PublishError {
    let cause = error.to_string();
    match (error.kind(), server_error(&error).map(jetstream::Error::error_code)) {
        (PublishErrorKind::MaxPayloadExceeded, _)
        | (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)) => PublishError::TooLarge,
        // No stream listened, as during an election.
        (PublishErrorKind::StreamNotFound | PublishErrorKind::MaxAckPending, _) => {
            PublishError::Unavailable(cause)
        }
        (_, Some(ErrorCode::STREAM_TOO_MANY_REQUESTS)) => PublishError::Unavailable(cause),
        (
            _,
            Some(
                ErrorCode::STREAM_NOT_MATCH
                | ErrorCode::STREAM_SEALED
                | ErrorCode::STREAM_STORE_FAILED
                | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
                | ErrorCode::INSUFFICIENT_RESOURCES,
            ),
        ) => PublishError::Refused(cause),
        // Also "duplicate message id is in process": that first copy may yet be dropped.
        _ => PublishError::InDoubt(cause),
    }
}
