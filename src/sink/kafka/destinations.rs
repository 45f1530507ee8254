//! Creates the topics, and inspects those that exist.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use rdkafka::admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::spawn_blocking;

use super::client::{API_TIMEOUT, Admin, HEADER_ROOM_BYTES};
use super::message::partition_of;
use crate::event::{Destination, Position};
use crate::sink::{Destinations, SinkSettings};
use crate::telemetry::Finding;

const UNKNOWN: u64 = u64::MAX;

pub struct Topic {
    pub name: Arc<str>,
    pub max_message_bytes: usize,
    /// `min.insync.replicas`. It is unknown without the DescribeConfigs permission.
    pub min_in_sync: Option<usize>,
    /// `retention.ms`, if nothing but their age makes the topic drop records.
    pub retention_ms: Option<u64>,
    /// For each partition, an offset that the log is known to have reached.
    reached: Vec<AtomicU64>,
}

impl Topic {
    /// The partition is chosen here, not by the client, so that the claim can record it.
    pub fn place(&self, record_key: &str) -> Position {
        let partition = partition_of(record_key.as_bytes(), self.reached.len() as u32);
        Position {
            log: self.name.clone(),
            partition,
            offset: self.reached[partition as usize].load(Ordering::Relaxed),
        }
    }

    /// For partitions that did not answer, as in an outage. Zero is a lower bound too, but a costly one.
    pub fn fill_gaps_from(&self, earlier: Option<&Self>) {
        for (partition, reached) in self.reached.iter().enumerate() {
            let known = earlier
                .and_then(|earlier| earlier.reached.get(partition))
                .map_or(0, |known| known.load(Ordering::Relaxed));
            let _ = reached.compare_exchange(UNKNOWN, known, Ordering::Relaxed, Ordering::Relaxed);
        }
    }

    pub async fn has_records_since(
        &self,
        admin: &Arc<Admin>,
        since_ms: u64,
    ) -> anyhow::Result<bool> {
        Ok(self.offsets_at(admin, since_ms).await?.iter().any(Option::is_some))
    }

    /// For each partition, its first record from this moment on, if it has one.
    pub async fn offsets_at(
        &self,
        admin: &Arc<Admin>,
        since_ms: u64,
    ) -> anyhow::Result<Vec<Option<i64>>> {
        let since = Offset::Offset(since_ms as i64);
        let answer = look_up(admin, self.name.clone(), self.reached.len(), since).await?;
        let mut offsets = vec![None; self.reached.len()];
        for partition in answer.elements() {
            partition.error()?;
            if let Offset::Offset(offset) = partition.offset() {
                offsets[partition.partition() as usize] = Some(offset);
            }
        }
        Ok(offsets)
    }

    pub fn note_confirmed(&self, position: &Position) {
        if let Some(reached) = self.reached.get(position.partition as usize) {
            reached.store(position.offset, Ordering::Relaxed);
        }
    }
}

pub fn topic_name(settings: &SinkSettings, destination: &Destination) -> String {
    format!("{}.{}", settings.prefix_of(destination.quarantine), destination.name)
}

pub fn topic_error(topic: &MetadataTopic) -> Option<RDKafkaErrorCode> {
    topic.error().map(RDKafkaErrorCode::from)
}

pub struct Wanted {
    pub partitions: u16,
    pub replicas: u8,
    pub config: [(&'static str, String); 5],
}

pub fn wanted(settings: &SinkSettings, quarantine: bool, brokers: usize) -> Wanted {
    let replicas = settings.replicas.unwrap_or(brokers.clamp(1, 3) as u8);
    let retention_ms =
        settings.retention.filter(|_| !quarantine).map_or(-1, |kept| kept.as_millis() as i64);
    let config = [
        ("cleanup.policy", "delete".into()),
        ("retention.ms", retention_ms.to_string()),
        ("retention.bytes", "-1".into()),
        ("min.insync.replicas", (replicas / 2 + replicas % 2).to_string()),
        ("max.message.bytes", (settings.max_body_bytes + HEADER_ROOM_BYTES).to_string()),
    ];
    Wanted { partitions: if quarantine { 1 } else { settings.partitions }, replicas, config }
}

type Topics = HashMap<Destination, Result<Topic, String>>;

pub async fn prepare(
    admin: &Arc<Admin>,
    settings: &SinkSettings,
    destinations: &Destinations,
) -> anyhow::Result<(Topics, Vec<Finding>)> {
    let each = destinations.iter().map(|destination| prepare_topic(admin, settings, destination));
    // A few at a time: each holds a blocking thread while the broker is slow.
    let prepared: Vec<_> =
        futures_util::stream::iter(each.collect::<Vec<_>>()).buffered(8).try_collect().await?;
    let (mut topics, mut all_findings) = (Topics::new(), Vec::new());
    for (destination, (topic, findings)) in destinations.iter().zip(prepared) {
        let topic = match findings.iter().find(|finding| finding.blocks) {
            Some(finding) => Err(finding.message.clone()),
            None => topic.ok_or_else(|| "the topic does not exist yet".into()),
        };
        topics.insert(destination.clone(), topic);
        all_findings.extend(findings);
    }
    Ok((topics, all_findings))
}

async fn prepare_topic(
    admin: &Arc<Admin>,
    settings: &SinkSettings,
    destination: &Destination,
) -> anyhow::Result<(Option<Topic>, Vec<Finding>)> {
    let name: Arc<str> = topic_name(settings, destination).into();
    let blocked = |message: String| Ok((None, vec![Finding::blocking(message)]));
    let mut metadata = admin.metadata(Some(name.clone())).await?;
    if error_in(&metadata) == Some(RDKafkaErrorCode::UnknownTopicOrPartition) {
        if !settings.create {
            return Ok((None, Vec::from_iter(settings.missing(&format!("topic {name}")))));
        }
        match create(
            admin,
            settings,
            &name,
            wanted(settings, destination.quarantine, metadata.brokers().len()),
        )
        .await?
        {
            Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                return blocked(format!(
                    "the Create permission on topic {name} is missing; grant it, or create the topic (`hookbus destinations` shows how)"
                ));
            }
            Some(code) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                return blocked(format!("cannot create topic {name}: {code}"));
            }
            _ if settings.dry_run => return Ok((None, Vec::new())),
            _ => metadata = await_leaders(admin, &name).await?,
        }
    }
    let shape = metadata.topics().first().and_then(|topic| {
        Some((topic.partitions().len(), topic.partitions().first()?.replicas().len()))
    });
    match (error_in(&metadata), shape) {
        (Some(RDKafkaErrorCode::TopicAuthorizationFailed), _) => {
            blocked(format!("the Describe, Write and Read permissions on topic {name} are missing"))
        }
        (None, Some((partitions, replicas))) => {
            let config = describe(admin, &name).await?;
            let findings = inspect(&name, destination.quarantine, replicas, &config);
            let number = |name: &str| config.get(name).and_then(|value| value.parse().ok());
            let topic = Topic {
                max_message_bytes: number("max.message.bytes").unwrap_or(usize::MAX),
                min_in_sync: number("min.insync.replicas"),
                retention_ms: number("retention.ms")
                    .map(|ms| ms as u64)
                    .filter(|_| number("retention.bytes").is_none()),
                reached: end_offsets(admin, name.clone(), partitions).await,
                name,
            };
            Ok((Some(topic), findings))
        }
        (code, _) => blocked(format!(
            "topic {name} cannot be used: {}",
            code.unwrap_or(RDKafkaErrorCode::LeaderNotAvailable)
        )),
    }
}

fn error_in(metadata: &Metadata) -> Option<RDKafkaErrorCode> {
    metadata.topics().first().and_then(topic_error)
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(Duration::from_secs(10)))
}

/// The broker's refusal, if any.
async fn create(
    admin: &Admin,
    settings: &SinkSettings,
    name: &str,
    wanted: Wanted,
) -> anyhow::Result<Option<RDKafkaErrorCode>> {
    let topic = NewTopic::new(
        name,
        wanted.partitions.into(),
        TopicReplication::Fixed(wanted.replicas.into()),
    );
    let topic = wanted.config.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
    let results =
        admin.client.create_topics([&topic], &options().validate_only(settings.dry_run)).await?;
    let refusal = results.into_iter().find_map(Result::err).map(|(_, code)| code);
    if refusal.is_none() && !settings.dry_run {
        tracing::info!(topic = name, "created");
    }
    Ok(refusal)
}

/// A new topic takes a moment to reach every broker.
async fn await_leaders(admin: &Arc<Admin>, name: &Arc<str>) -> anyhow::Result<Metadata> {
    for _ in 0..30 {
        if error_in(&admin.metadata(Some(name.clone())).await?).is_none() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    admin.metadata(Some(name.clone())).await
}

/// Empty without the DescribeConfigs permission.
async fn describe(admin: &Admin, name: &str) -> anyhow::Result<HashMap<String, String>> {
    let described =
        admin.client.describe_configs([&ResourceSpecifier::Topic(name)], &options()).await?;
    let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
    Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
}

/// For each partition its end, or its first offset from a moment on.
async fn look_up(
    admin: &Arc<Admin>,
    name: Arc<str>,
    partitions: usize,
    wanted: Offset,
) -> anyhow::Result<TopicPartitionList> {
    let admin = admin.clone();
    spawn_blocking(move || {
        let mut query = TopicPartitionList::new();
        for partition in 0..partitions as i32 {
            query.add_partition_offset(&name, partition, wanted)?;
        }
        Ok(admin.consumer.offsets_for_times(query, API_TIMEOUT)?)
    })
    .await?
}

async fn end_offsets(admin: &Arc<Admin>, name: Arc<str>, partitions: usize) -> Vec<AtomicU64> {
    let answer = look_up(admin, name.clone(), partitions, Offset::End).await.unwrap_or_default();
    let end = |partition| {
        let found =
            answer.find_partition(&name, partition).filter(|found| found.error().is_ok())?;
        found.offset().to_raw()?.try_into().ok()
    };
    (0..partitions as i32)
        .map(|partition| AtomicU64::new(end(partition).unwrap_or(UNKNOWN)))
        .collect()
}

fn inspect(
    name: &str,
    quarantine: bool,
    replicas: usize,
    config: &HashMap<String, String>,
) -> Vec<Finding> {
    let text = |key: &str| config.get(key).map_or("", String::as_str);
    let number = |key: &str| text(key).parse::<i64>().ok();
    let expires = number("retention.ms").is_some_and(|ms| ms >= 0)
        || number("retention.bytes").is_some_and(|bytes| bytes >= 0);
    type Grade = fn(String) -> Finding;
    let checks: [(bool, Grade, &str); 7] = [
        (
            text("cleanup.policy").contains("compact"),
            Finding::blocking,
            "is compacted, so an event is discarded for a later one with its key; set cleanup.policy=delete",
        ),
        (
            number("retention.ms") == Some(0) || number("retention.bytes") == Some(0),
            Finding::blocking,
            "keeps nothing; raise retention.ms and retention.bytes",
        ),
        (
            config.is_empty(),
            Finding::weakness,
            "could not be inspected; grant the DescribeConfigs permission",
        ),
        (
            replicas < 2,
            Finding::weakness,
            "has one replica, so losing its disk loses confirmed messages; use 3",
        ),
        (
            replicas > 1 && number("min.insync.replicas") == Some(1),
            Finding::weakness,
            "has min.insync.replicas=1, so a confirm may mean one copy; use 2",
        ),
        (
            text("unclean.leader.election.enable") == "true",
            Finding::weakness,
            "may elect a leader that lacks confirmed messages; set unclean.leader.election.enable=false",
        ),
        (
            quarantine && expires,
            Finding::weakness,
            "expires quarantined messages; set retention.ms=-1 and retention.bytes=-1",
        ),
    ];
    checks
        .into_iter()
        .filter(|(found, ..)| *found)
        .map(|(_, finding, problem)| finding(format!("topic {name} {problem}")))
        .collect()
}
