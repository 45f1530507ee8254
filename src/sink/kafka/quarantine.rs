//! The quarantine topics. Kafka cannot delete one record, so a later record says that it is gone.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use async_trait::async_trait;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::{Message, Offset};
use tokio::sync::mpsc;

use super::client::{Admin, Clients, Context};
use super::message::received;
use super::read::scan;
use super::survey::{Offsets, error_in, look_up, shapes_in};
use crate::event::{Position, Received};
use crate::sink::Quarantine;

/// Holds the offset, in the same partition, of the record that has left quarantine.
const REMOVES: &str = "hookbus-removes";

type Found = anyhow::Result<(Position, Received)>;

/// A topic, a partition and its offsets.
type Partition = (Arc<str>, i32, Range<i64>);

pub struct Records {
    found: mpsc::Receiver<Found>,
    clients: Clients,
    producer: Option<FutureProducer<Context>>,
    unconfirmed: Vec<DeliveryFuture>,
}

pub fn removal_in(record: &BorrowedMessage<'_>) -> Option<i64> {
    let header = record.headers()?.iter().find(|header| header.key == REMOVES)?;
    str::from_utf8(header.value?).ok()?.parse().ok()
}

impl Records {
    pub fn open(clients: Clients, partitions: Vec<Partition>) -> Self {
        let (sender, found) = mpsc::channel(4);
        let own = clients.clone();
        std::thread::spawn(move || {
            if let Err(error) = read(&own, partitions, &sender) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Self { found, clients, producer: None, unconfirmed: Vec::new() }
    }

    async fn await_confirms(&mut self) -> anyhow::Result<()> {
        for confirm in self.unconfirmed.drain(..) {
            confirm
                .await?
                .map_err(|(error, _)| error)
                .context("cannot mark a record as removed")?;
        }
        Ok(())
    }
}

/// The partitions that hold records, in the quarantine topics that are meant. That includes the
/// topics of sources that have been removed from the config.
pub async fn partitions(
    admin: &Arc<Admin>,
    configured: Vec<String>,
    is_meant: impl Fn(&str) -> bool,
) -> anyhow::Result<Vec<Partition>> {
    let mut topics = shapes_in(&admin.metadata(None).await?);
    topics.retain(|name, _| is_meant(name));
    // The list leaves out a topic that may not be described, which must not look like an empty one.
    for name in
        configured.into_iter().filter(|name| is_meant(name) && !topics.contains_key(&**name))
    {
        match error_in(&admin.metadata(Some(name.as_str().into())).await?) {
            None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
            Some(code) => bail!("cannot read topic {name}: {code}"),
        }
    }
    let (firsts, ends) = (
        look_up(admin, &topics, Offset::Beginning).await?,
        look_up(admin, &topics, Offset::End).await?,
    );
    let mut partitions = Vec::new();
    for (topic, shape) in &topics {
        for partition in 0..shape.partitions {
            let offset = |all: &Offsets| {
                all[topic][partition]
                    .ok()
                    .flatten()
                    .with_context(|| format!("cannot read topic {topic}"))
            };
            let offsets = offset(&firsts)?..offset(&ends)?;
            partitions
                .extend((!offsets.is_empty()).then(|| (topic.clone(), partition as i32, offsets)));
        }
    }
    Ok(partitions)
}

fn read(
    clients: &Clients,
    partitions: Vec<Partition>,
    sender: &mpsc::Sender<Found>,
) -> anyhow::Result<()> {
    let consumer = clients.consumer()?;
    for (topic, partition, Range { start: first, end }) in partitions {
        let topic = &*topic;
        let mut gone = HashSet::new();
        scan(&consumer, topic, partition, first..end, |record| {
            gone.extend(
                removal_in(record).into_iter().flat_map(|removed| [removed, record.offset()]),
            );
            true
        })?;
        let start = (first..end).find(|offset| !gone.contains(offset)).unwrap_or(end);
        // Only up to the end that the first pass has seen.
        scan(&consumer, topic, partition, start..end, |record| {
            let position = Position {
                log: topic.into(),
                partition: partition as u32,
                offset: record.offset() as u64,
            };
            gone.contains(&record.offset())
                || sender.blocking_send(Ok((position, received(record, true)))).is_ok()
        })?;
    }
    Ok(())
}

#[async_trait]
impl Quarantine for Records {
    async fn next(&mut self) -> anyhow::Result<Option<(Position, Received)>> {
        self.found.recv().await.transpose()
    }

    async fn remove(&mut self, position: &Position) -> anyhow::Result<()> {
        let producer = match &self.producer {
            Some(producer) => producer,
            None => self.producer.insert(self.clients.producer(super::BATCH_BYTES, &[])?),
        };
        let headers = OwnedHeaders::new()
            .insert(Header { key: REMOVES, value: Some(&position.offset.to_string()) });
        let record = FutureRecord::<(), ()>::to(&position.log)
            .partition(position.partition as i32)
            .headers(headers);
        self.unconfirmed.push(producer.send_result(record).map_err(|(error, _)| error)?);
        if self.unconfirmed.len() >= 256 { self.await_confirms().await } else { Ok(()) }
    }

    async fn close(mut self: Box<Self>) -> anyhow::Result<()> {
        self.await_confirms().await
    }
}
