//! Asks about many topics in one request, so that the round trips do not grow with the sources.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::{AdminOptions, OwnedResourceSpecifier, ResourceSpecifier};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::spawn_blocking;

use super::client::{API_TIMEOUT, Admin};

#[derive(Clone, Copy)]
pub struct Shape {
    pub partitions: usize,
    pub replicas: usize,
}

pub type Shapes = BTreeMap<Arc<str>, Shape>;

/// For each partition of each topic: an offset, that it has no such offset, or why it has not said.
pub type Offsets = HashMap<Arc<str>, Vec<Result<Option<i64>, RDKafkaErrorCode>>>;

pub type TopicConfig = HashMap<String, String>;

pub fn topic_error(topic: &MetadataTopic) -> Option<RDKafkaErrorCode> {
    topic.error().map(RDKafkaErrorCode::from)
}

pub fn error_in(metadata: &Metadata) -> Option<RDKafkaErrorCode> {
    metadata.topics().first().and_then(topic_error)
}

pub fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(Duration::from_secs(10)))
}

/// Of the topics that have no error.
pub fn shapes_in(metadata: &Metadata) -> Shapes {
    let shape = |topic: &MetadataTopic| {
        let replicas = topic.partitions().first()?.replicas().len();
        Some((topic.name().into(), Shape { partitions: topic.partitions().len(), replicas }))
    };
    metadata.topics().iter().filter(|topic| topic.error().is_none()).filter_map(shape).collect()
}

/// A topic's config is absent or empty without the DescribeConfigs permission.
pub async fn describe(
    admin: &Admin,
    topics: &Shapes,
) -> anyhow::Result<HashMap<String, TopicConfig>> {
    let (mut configs, wanted) =
        (HashMap::new(), topics.keys().map(|name| ResourceSpecifier::Topic(name)));
    if topics.is_empty() {
        return Ok(configs);
    }
    let wanted: Vec<_> = wanted.collect();
    for resource in admin.client.describe_configs(&wanted, &options()).await?.into_iter().flatten()
    {
        if let OwnedResourceSpecifier::Topic(name) = resource.specifier {
            let entries = resource.entries.into_iter();
            configs.insert(name, entries.filter_map(|it| Some((it.name, it.value?))).collect());
        }
    }
    Ok(configs)
}

/// `wanted` is the beginning, the end, or a moment given as an offset.
pub async fn look_up(
    admin: &Arc<Admin>,
    topics: &Shapes,
    wanted: Offset,
) -> anyhow::Result<Offsets> {
    let (admin, topics) = (admin.clone(), topics.clone());
    spawn_blocking(move || {
        let (mut query, mut offsets) = (TopicPartitionList::new(), Offsets::new());
        for (name, shape) in topics {
            for partition in 0..shape.partitions as i32 {
                query.add_partition(&name, partition).set_offset(wanted)?;
            }
            offsets.insert(name, vec![Err(RDKafkaErrorCode::LeaderNotAvailable); shape.partitions]);
        }
        if offsets.is_empty() {
            return Ok(offsets);
        }
        for answer in admin.consumer.offsets_for_times(query, API_TIMEOUT)?.elements() {
            let offset = answer.offset().to_raw().filter(|offset| *offset >= 0);
            let error = answer.error().err().and_then(|error| error.rdkafka_error_code());
            if let Some(topic) = offsets.get_mut(answer.topic()) {
                topic[answer.partition() as usize] = error.map_or(Ok(offset), Err);
            }
        }
        Ok(offsets)
    })
    .await?
}
