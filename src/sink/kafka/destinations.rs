//! Creates the topics, and inspects those that exist.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use rdkafka::Offset;
use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;

use super::client::{Admin, HEADER_ROOM_BYTES};
use super::message::partition_of;
use super::survey::{
    Offsets, Shape, Shapes, TopicConfig, describe, error_in, look_up, options, shapes_in,
};
use crate::event::{Destination, Position};
use crate::sink::{Destinations, SinkSettings};
use crate::telemetry::Finding;

const UNKNOWN: u64 = u64::MAX;

/// With more topics than this, one list of the whole cluster costs less than a request for each.
const ASKED_ONE_BY_ONE: usize = 32;

pub struct Topic {
    pub name: Arc<str>,
    pub max_message_bytes: usize,
    /// `min.insync.replicas`. It is unknown without the DescribeConfigs permission.
    pub min_in_sync: Option<usize>,
    /// `retention.ms`, if nothing but their age makes the topic drop records.
    pub retention_ms: Option<u64>,
    shape: Shape,
    /// For each partition, an offset that the log is known to have reached.
    reached: Vec<AtomicU64>,
}

impl Topic {
    fn new(name: Arc<str>, shape: Shape, config: &TopicConfig, ends: &Offsets) -> Self {
        let number = |name: &str| config.get(name).and_then(|value| value.parse::<usize>().ok());
        let end = |partition: usize| Some(ends.get(&name)?[partition].ok()?? as u64);
        let drops_by_size = number("retention.bytes").is_some();
        Self {
            max_message_bytes: number("max.message.bytes").unwrap_or(usize::MAX),
            min_in_sync: number("min.insync.replicas"),
            retention_ms: number("retention.ms").map(|ms| ms as u64).filter(|_| !drops_by_size),
            reached: (0..shape.partitions)
                .map(|it| AtomicU64::new(end(it).unwrap_or(UNKNOWN)))
                .collect(),
            name,
            shape,
        }
    }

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

    pub fn shape(&self) -> (Arc<str>, Shape) {
        (self.name.clone(), self.shape)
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
    let names: Vec<Arc<str>> =
        destinations.iter().map(|it| topic_name(settings, it).into()).collect();
    let listed = match names.len() > ASKED_ONE_BY_ONE {
        true => shapes_in(&admin.metadata(None).await?),
        false => Shapes::new(),
    };
    let each = destinations.iter().zip(&names).map(|(destination, name)| {
        find_or_create(
            admin,
            settings,
            name.clone(),
            destination.quarantine,
            listed.get(name).copied(),
        )
    });
    // A few at a time: each holds a blocking thread while the broker is slow.
    let found: Vec<_> =
        futures_util::stream::iter(each.collect::<Vec<_>>()).buffered(8).try_collect().await?;
    let existing =
        names.iter().zip(&found).filter_map(|(name, it)| Some((name.clone(), *it.as_ref().ok()?)));
    let existing: Shapes = existing.collect();
    let mut configs = describe(admin, &existing).await?;
    let ends = look_up(admin, &existing, Offset::End).await.unwrap_or_default();

    let (mut topics, mut all_findings) = (Topics::new(), Vec::new());
    for ((destination, name), found) in destinations.iter().zip(names).zip(found) {
        let config = configs.remove(&*name).unwrap_or_default();
        let (topic, findings) = match found {
            Ok(shape) => {
                let findings = inspect(&name, destination.quarantine, shape.replicas, &config);
                (Ok(Topic::new(name, shape, &config, &ends)), findings)
            }
            Err(finding) => (Err("the topic does not exist yet".into()), Vec::from_iter(finding)),
        };
        let blocking = findings.iter().find(|finding| finding.blocks);
        topics.insert(destination.clone(), blocking.map_or(topic, |it| Err(it.message.clone())));
        all_findings.extend(findings);
    }
    Ok((topics, all_findings))
}

/// The inner error is what to report of a topic that does not exist, or cannot be used.
async fn find_or_create(
    admin: &Arc<Admin>,
    settings: &SinkSettings,
    name: Arc<str>,
    quarantine: bool,
    listed: Option<Shape>,
) -> anyhow::Result<Result<Shape, Option<Finding>>> {
    if let Some(shape) = listed {
        return Ok(Ok(shape));
    }
    let blocked = |message: String| Ok(Err(Some(Finding::blocking(message))));
    let mut metadata = admin.metadata(Some(name.clone())).await?;
    if error_in(&metadata) == Some(RDKafkaErrorCode::UnknownTopicOrPartition) {
        if !settings.create {
            return Ok(Err(settings.missing(&format!("topic {name}"))));
        }
        match create(admin, settings, &name, wanted(settings, quarantine, metadata.brokers().len()))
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
            _ if settings.dry_run => return Ok(Err(None)),
            _ => metadata = await_leaders(admin, &name).await?,
        }
    }
    match (error_in(&metadata), shapes_in(&metadata).remove(&name)) {
        (Some(RDKafkaErrorCode::TopicAuthorizationFailed), _) => {
            blocked(format!("the Describe, Write and Read permissions on topic {name} are missing"))
        }
        (None, Some(shape)) => Ok(Ok(shape)),
        (code, _) => blocked(format!(
            "topic {name} cannot be used: {}",
            code.unwrap_or(RDKafkaErrorCode::LeaderNotAvailable)
        )),
    }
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

fn inspect(name: &str, quarantine: bool, replicas: usize, config: &TopicConfig) -> Vec<Finding> {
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
