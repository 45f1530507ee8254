//! Apache Kafka.

mod client;
mod destinations;
mod history;
mod message;
mod permissions;
mod producer;
mod quarantine;
mod read;
mod replication;
mod survey;
mod token;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use rdkafka::Offset;
use rdkafka::producer::FutureRecord;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::{
    BusId, Confirmed, Destinations, Feed, History, Miss, PublishError, Quarantine, Search, Sink,
    SinkSettings,
};
use crate::event::text::is_token;
use crate::event::{Destination, KeySet, Message, Position};
use crate::telemetry::Finding;
pub use client::check_config;
use client::{Admin, Clients};
use destinations::Topic;
use producer::Producer;
pub use token::msk_token;

/// librdkafka's default, which fits a topic with Kafka's.
const BATCH_BYTES: usize = 1_000_000;

pub struct KafkaSink {
    settings: Arc<SinkSettings>,
    clients: Clients,
    admin: OnceCell<Arc<Admin>>,
    prepared: ArcSwapOption<Prepared>,
}

struct Prepared {
    bus: BusId,
    producer: Arc<Producer>,
    /// For each destination its topic, or why it has none that can be used.
    topics: HashMap<Destination, Result<Topic, String>>,
}

impl Prepared {
    fn topic(&self, message: &Message<'_>) -> Result<&Topic, PublishError> {
        match self.topics.get(message.destination) {
            Some(topic) => topic.as_ref().map_err(|cause| PublishError::Refused(cause.clone())),
            None => Err(not_prepared()),
        }
    }
}

fn not_prepared() -> PublishError {
    PublishError::Unavailable("the topic has not been inspected yet".into())
}

impl KafkaSink {
    pub fn new(settings: &SinkSettings) -> Self {
        let settings = Arc::new(settings.clone());
        Self {
            clients: Clients::new(settings.clone()),
            settings,
            admin: OnceCell::new(),
            prepared: ArcSwapOption::empty(),
        }
    }

    async fn admin(&self) -> anyhow::Result<&Arc<Admin>> {
        let admin =
            self.admin.get_or_try_init(|| async { self.clients.admin().map(Arc::new) }).await?;
        admin.log_in().await?;
        Ok(admin)
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn prepare(&self, destinations: &Destinations) -> anyhow::Result<Vec<Finding>> {
        let (topics, findings) =
            destinations::prepare(self.admin().await?, &self.settings, destinations).await?;
        let bus = self.settings.bus_id(self.admin().await?.cluster_id().await?.as_bytes());
        let old = self.prepared.load_full().filter(|old| old.bus == bus);
        for (destination, topic) in &topics {
            let earlier = old.as_ref().and_then(|old| old.topics.get(destination)?.as_ref().ok());
            topic.iter().for_each(|topic| topic.fill_gaps_from(earlier));
        }
        // A batch over the topic's limit fails whole, small messages and all.
        let batch_bytes = topics
            .values()
            .flatten()
            .map(|topic| topic.max_message_bytes)
            .fold(BATCH_BYTES, usize::min);
        let producer = match old.as_ref().map(|old| &old.producer) {
            Some(producer) if producer.batch_bytes <= batch_bytes => producer.clone(),
            _ => Arc::new(Producer::new(
                self.clients.clone(),
                batch_bytes,
                self.settings.publish_timeout,
            )),
        };
        producer.current()?;
        self.prepared.store(Some(Arc::new(Prepared { bus, producer, topics })));
        Ok(findings)
    }

    async fn ping(&self) -> anyhow::Result<()> {
        let prepared = self.prepared.load_full().context("not prepared")?;
        let any_topic = prepared.topics.values().flatten().next().map(|topic| topic.name.clone());
        self.admin().await?.metadata(any_topic).await.map(drop)
    }

    fn bus_id(&self) -> Option<BusId> {
        self.prepared.load().as_ref().map(|prepared| prepared.bus)
    }

    async fn has_messages_since(&self, since_ms: u64) -> anyhow::Result<bool> {
        let prepared = self.prepared.load_full().context("not prepared")?;
        let events = prepared.topics.iter().filter(|(destination, _)| !destination.quarantine);
        let topics = events.flat_map(|(_, topic)| topic).map(Topic::shape).collect();
        let offsets =
            survey::look_up(self.admin().await?, &topics, Offset::Offset(since_ms as i64)).await?;
        let offsets: Result<Vec<_>, _> = offsets.into_values().flatten().collect();
        Ok(offsets?.iter().any(Option::is_some))
    }

    async fn history(&self, since_ms: u64) -> anyhow::Result<Option<History>> {
        let prepared = self.prepared.load_full().context("not prepared")?;
        let mut topics: Vec<_> = prepared.topics.iter().collect();
        topics.sort_by_key(|(destination, _)| *destination);
        let mut usable = Vec::new();
        for (_, topic) in topics {
            usable.push(topic.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?);
        }
        history::open(&self.clients, self.admin().await?, &usable, since_ms).await
    }

    fn inline_limit_bytes(&self) -> usize {
        let prepared = self.prepared.load();
        let topics = prepared.iter().flat_map(|prepared| prepared.topics.values().flatten());
        topics
            .map(|topic| topic.max_message_bytes)
            .fold(self.settings.max_message_bytes, usize::min)
    }

    fn place(&self, message: &Message<'_>) -> Result<Position, PublishError> {
        self.prepared
            .load()
            .as_ref()
            .ok_or_else(not_prepared)?
            .topic(message)
            .map(|topic| topic.place(message.record_key))
    }

    async fn publish(
        &self,
        message: &Message<'_>,
        place: &Position,
    ) -> Result<Confirmed, PublishError> {
        let prepared = self.prepared.load_full().ok_or_else(not_prepared)?;
        let topic = prepared.topic(message)?;
        let payload = message.payload();
        let (headers, overhead_bytes) = message::headers(message);
        if payload.len() + overhead_bytes > topic.max_message_bytes
            || payload.len() > self.settings.max_message_bytes
        {
            return Err(PublishError::TooLarge);
        }
        let record = FutureRecord::to(&topic.name)
            .partition(place.partition as i32)
            .key(message.record_key)
            .payload(&payload[..])
            .headers(headers);
        let offset = prepared.producer.send(record).await?;
        // A retry that the broker recognised comes back without an offset.
        let position =
            Position { offset: u64::try_from(offset).unwrap_or(place.offset), ..place.clone() };
        topic.note_confirmed(&position);
        Ok(Confirmed { position, duplicate: false })
    }

    async fn search(&self, from: &Position, keys: &KeySet) -> anyhow::Result<Search> {
        let prepared = self.prepared.load_full().context("not prepared")?;
        let topic = prepared.topics.values().flatten().find(|topic| topic.name == from.log);
        // This comes before the search, so that all that was replicated by then is seen in it.
        let miss = match topic {
            Some(topic) => replication::meaning_of_a_miss(self.admin().await?, topic, from).await?,
            // A topic that is no longer in use, or is blocked, may have been compacted.
            None => Miss::Inconclusive,
        };
        let (clients, from, keys) = (self.clients.clone(), from.clone(), keys.clone());
        spawn_blocking(move || read::search(&clients, &from, &keys, miss)).await?
    }

    async fn follow(&self, destinations: &Destinations, from_start: bool) -> anyhow::Result<Feed> {
        // No bridge may have run yet.
        self.prepare(destinations).await?;
        let topics: Vec<_> = destinations
            .iter()
            .map(|destination| destinations::topic_name(&self.settings, destination))
            .collect();
        let clients = self.clients.clone();
        spawn_blocking(move || read::follow(&clients, &topics, from_start)).await?
    }

    async fn quarantine(
        &self,
        destinations: &Destinations,
        source: Option<&str>,
    ) -> anyhow::Result<Box<dyn Quarantine>> {
        let held = destinations.iter().filter(|destination| destination.quarantine);
        let configured =
            held.map(|destination| destinations::topic_name(&self.settings, destination));
        let prefix = self.settings.quarantine_prefix() + ".";
        let is_meant = |topic: &str| {
            topic
                .strip_prefix(&prefix)
                .is_some_and(|name| is_token(name) && source.is_none_or(|it| it == name))
        };
        let partitions =
            quarantine::partitions(self.admin().await?, configured.collect(), is_meant).await?;
        Ok(Box::new(quarantine::Records::open(self.clients.clone(), partitions)))
    }

    async fn missing_permissions(
        &self,
        destinations: &Destinations,
    ) -> anyhow::Result<Vec<Finding>> {
        let prepared = self.prepared.load_full().context("not prepared")?;
        let topics = destinations
            .iter()
            .filter_map(|destination| prepared.topics.get(destination)?.as_ref().ok());
        permissions::missing(&self.clients, topics.map(|topic| topic.name.clone()).collect()).await
    }

    fn creation_script(&self, destinations: &Destinations) -> String {
        permissions::creation_script(&self.settings, destinations)
    }
}
