//! Reads the topics from a moment to their end, to refill a ledger.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use futures_util::{StreamExt, stream};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::client::{API_TIMEOUT, Admin, Clients, Context};
use super::destinations::Topic;
use super::message::received;
use super::read::{MayNotRead, scan};
use super::replication::meaning_of_a_miss;
use super::survey::look_up;
use crate::clock::now_ms;
use crate::event::{Position, Received};
use crate::sink::{History, Miss};

/// Records are handed over in chunks, because waking a task for each would cost more than reading it.
const CHUNK_RECORDS: usize = 256;
const CHUNK_BYTES: usize = 1 << 20;

type Chunk = Vec<anyhow::Result<(Position, Received)>>;

struct Partition {
    place: Position,
    /// Its first record that is wanted, if it has any.
    start: Option<i64>,
    retention_ms: Option<u64>,
}

pub async fn open(
    clients: &Clients,
    admin: &Arc<Admin>,
    topics: &[&Topic],
    since_ms: u64,
) -> anyhow::Result<Option<History>> {
    let (mut partitions, mut settle_time) = (Vec::new(), Duration::ZERO);
    let shapes = topics.iter().map(|topic| topic.shape()).collect();
    let starts = look_up(admin, &shapes, Offset::Offset(since_ms as i64)).await?;
    for topic in topics {
        for (partition, start) in (0..).zip(&starts[&topic.name]) {
            let place = Position { log: topic.name.clone(), partition, offset: 0 };
            match meaning_of_a_miss(admin, topic, &place).await? {
                Miss::ConclusiveAfter(time) => settle_time = settle_time.max(time),
                _ => bail!("topic {} is short of replicas, so it may hide records", topic.name),
            }
            partitions.push(Partition {
                place,
                start: (*start)?,
                retention_ms: topic.retention_ms,
            });
        }
    }
    let consumer = clients.consumer()?;
    spawn_blocking(move || {
        let (mut ranges, mut complete_since_ms) = (Vec::new(), 0);
        for partition in partitions {
            let (offsets, since_ms) = match partition.inspect(&consumer) {
                Err(error) if error.is::<MayNotRead>() => return Ok(None),
                inspected => inspected?,
            };
            complete_since_ms = complete_since_ms.max(since_ms);
            ranges.extend(offsets.map(|offsets| (partition.place, offsets)));
        }
        let (sender, mut chunks) = mpsc::channel(2);
        std::thread::spawn(move || {
            let mut ranges = ranges.into_iter().take_while(|_| !sender.is_closed());
            if let Err(error) =
                ranges.try_for_each(|(at, offsets)| read(&consumer, &at, offsets, &sender))
            {
                let _ = sender.blocking_send(vec![Err(error)]);
            }
        });
        let messages =
            stream::poll_fn(move |context| chunks.poll_recv(context)).flat_map(stream::iter);
        Ok(Some(History { messages: messages.boxed(), complete_since_ms, settle_time }))
    })
    .await?
}

impl Partition {
    /// The offsets to read, and the moment from which no record has been dropped.
    fn inspect(
        &self,
        consumer: &BaseConsumer<Context>,
    ) -> anyhow::Result<(Option<Range<i64>>, u64)> {
        let (topic, partition) = (&*self.place.log, self.place.partition as i32);
        let (first, end) = consumer.fetch_watermarks(topic, partition, API_TIMEOUT)?;
        let mut oldest_ms = now_ms();
        scan(consumer, topic, partition, first..end, |record| {
            oldest_ms = record.timestamp().to_millis().map_or(oldest_ms, |ms| ms as u64);
            false
        })?;
        let aged_ms = self.retention_ms.map_or(u64::MAX, |ms| now_ms().saturating_sub(ms));
        let complete_since_ms = if first == 0 { 0 } else { oldest_ms.min(aged_ms) };
        Ok((self.start.map(|start| start.max(first)..end), complete_since_ms))
    }
}

fn read(
    consumer: &BaseConsumer<Context>,
    place: &Position,
    offsets: Range<i64>,
    sender: &mpsc::Sender<Chunk>,
) -> anyhow::Result<()> {
    let (mut chunk, mut bytes) = (Chunk::new(), 0);
    scan(consumer, &place.log, place.partition as i32, offsets, |record| {
        let position = Position { offset: record.offset() as u64, ..place.clone() };
        chunk.push(Ok((position, received(record, true))));
        bytes += record.payload_len();
        if chunk.len() < CHUNK_RECORDS && bytes < CHUNK_BYTES {
            return true;
        }
        bytes = 0;
        sender.blocking_send(std::mem::take(&mut chunk)).is_ok()
    })?;
    let _ = sender.blocking_send(chunk);
    Ok(())
}
