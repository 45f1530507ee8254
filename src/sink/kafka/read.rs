//! Reads topics back, to settle a claim or to follow them. Everything here blocks.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::client::{self, API_TIMEOUT, Clients, Context};
use super::message::received;
use super::survey::topic_error;
use crate::event::{KeySet, Position};
use crate::sink::{Feed, Miss, Search};

const POLL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("the Read permission on topic {0} is missing")]
pub struct MayNotRead(String);

/// Visits a partition's records in a range of offsets, until `visit` returns false.
pub fn scan(
    consumer: &BaseConsumer<Context>,
    topic: &str,
    partition: i32,
    offsets: Range<i64>,
    mut visit: impl FnMut(&BorrowedMessage<'_>) -> bool,
) -> anyhow::Result<()> {
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(topic, partition, Offset::Offset(offsets.start))?;
    consumer.assign(&assignment)?;
    let (mut next, mut progressed) = (offsets.start, Instant::now());
    while next < offsets.end {
        match consumer.poll(POLL) {
            Some(Ok(record)) if !visit(&record) => break,
            Some(Ok(record)) => (next, progressed) = (record.offset() + 1, Instant::now()),
            // The log ends in transaction markers, which are never delivered.
            Some(Err(KafkaError::PartitionEOF(_))) => {
                let position = consumer
                    .position()?
                    .find_partition(topic, partition)
                    .and_then(|reached| reached.offset().to_raw());
                // A new leader may show less of the log than the old one did.
                ensure!(
                    position.is_some_and(|position| position >= offsets.end),
                    "topic {topic} ends earlier than it did"
                );
                break;
            }
            Some(Err(error))
                if error.rdkafka_error_code()
                    == Some(RDKafkaErrorCode::TopicAuthorizationFailed) =>
            {
                bail!(MayNotRead(topic.into()))
            }
            _ => ensure!(
                progressed.elapsed() < Duration::from_secs(10),
                "topic {topic} stopped delivering"
            ),
        }
    }
    Ok(())
}

/// `miss` is what a miss means if the log still reaches back to `from`.
pub fn search(
    clients: &Clients,
    from: &Position,
    keys: &KeySet,
    miss: Miss,
) -> anyhow::Result<Search> {
    let mut search = Search::default();
    let consumer = clients.consumer()?;
    let (topic, partition, start) = (&*from.log, from.partition as i32, from.offset as i64);
    let metadata = client::metadata(&consumer, Some(topic))?;
    let described = metadata.topics().first().context("no metadata")?;
    if let Some(
        RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::TopicAuthorizationFailed,
    ) = topic_error(described)
    {
        return Ok(search);
    }
    ensure!(!described.partitions().is_empty(), "topic {topic} has no leader");
    if !described.partitions().iter().any(|described| described.id() == partition) {
        return Ok(search);
    }

    let (first, end) = consumer.fetch_watermarks(topic, partition, API_TIMEOUT)?;
    let scanned = scan(&consumer, topic, partition, start.max(first)..end, |record| {
        if let Some(key) = received(record, false).key().filter(|key| keys.contains(key)) {
            search.found.insert(key, Position { offset: record.offset() as u64, ..from.clone() });
        }
        search.found.len() < keys.len()
    });
    if scanned.as_ref().is_err_and(|error| error.is::<MayNotRead>()) {
        tracing::warn!(topic, "the Read permission is missing, so claims cannot be settled");
        return Ok(search);
    }
    scanned?;
    // While replicas are missing, the visible end may lie before a position that was confirmed.
    if start >= first && (start <= end || miss == Miss::NotYet) {
        search.miss = miss;
    }
    Ok(search)
}

pub fn follow(clients: &Clients, topics: &[String], from_start: bool) -> anyhow::Result<Feed> {
    let consumer = clients.consumer()?;
    let mut assignment = TopicPartitionList::new();
    for topic in topics {
        let metadata = client::metadata(&consumer, Some(topic))?;
        let described = metadata.topics().first().context("no metadata")?;
        if let Some(code) = topic_error(described) {
            bail!("cannot watch topic {topic}: {code}");
        }
        for partition in described.partitions() {
            // Fixed now, so that nothing published after this call is missed.
            let (first, end) = consumer.fetch_watermarks(topic, partition.id(), API_TIMEOUT)?;
            assignment.add_partition_offset(
                topic,
                partition.id(),
                Offset::Offset(if from_start { first } else { end }),
            )?;
        }
    }
    consumer.assign(&assignment)?;
    let (sender, mut messages) = mpsc::channel(16);
    std::thread::spawn(move || {
        while !sender.is_closed() {
            let message = match consumer.poll(POLL) {
                Some(Ok(record)) if super::quarantine::removal_in(&record).is_none() => {
                    Ok(received(&record, true))
                }
                Some(Err(error))
                    if error.rdkafka_error_code()
                        == Some(RDKafkaErrorCode::TopicAuthorizationFailed) =>
                {
                    Err(error.into())
                }
                // The client reconnects by itself.
                _ => continue,
            };
            let _ = sender.blocking_send(message);
        }
    });
    Ok(Box::pin(futures_util::stream::poll_fn(move |context| messages.poll_recv(context))))
}
