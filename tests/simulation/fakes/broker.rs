//! A broker with the traits of Kafka, of NATS or of RabbitMQ.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hookbus::internals::{
    BodyStore, BusId, Confirmed, Destinations, Feed, Finding, History, Key, KeySet, Message, Miss,
    Position, PublishError, Quarantine, Received, Search, Sink,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::process::Failure;
use super::{Process, Reach};

/// The names of its two logs: events, then quarantine.
const LOGS: [&str; 2] = ["events", "quarantine"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BrokerKind {
    /// As Kafka: it can be searched, a search also finds what was removed, and it may be short of
    /// replicas.
    Log,
    /// As NATS: it can be searched, and recognises an ID within this window.
    Stream(Duration),
    /// As RabbitMQ: it can do neither.
    Queue,
}

#[derive(Debug, Clone)]
pub struct Stored {
    pub message: Received,
    pub key: Key,
    pub stored_at: Instant,
    pub removed_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Broker {
    id: BusId,
    kind: BrokerKind,
    max_body_bytes: usize,
    data: Arc<Mutex<Data>>,
}

#[derive(Default)]
struct Data {
    logs: [Vec<Stored>; 2],
    /// While it is short of replicas: how much of each log can be seen.
    visible: Option<[usize; 2]>,
    bodies: BTreeMap<String, Bytes>,
    reach: Reach,
}

impl Data {
    fn visible(&self, log: usize) -> &[Stored] {
        &self.logs[log][..self.visible.map_or(self.logs[log].len(), |visible| visible[log])]
    }
}

impl Broker {
    /// A request that is late by more than this may end in an unmarked duplicate.
    pub const SETTLE_TIME: Duration = Duration::from_secs(1);

    pub fn new(id: u64, kind: BrokerKind, max_body_bytes: usize) -> Self {
        Self { id: BusId(id), kind, max_body_bytes, data: Arc::default() }
    }

    pub fn connect(&self, process: &Arc<Process>) -> Arc<dyn Sink> {
        Arc::new(Client {
            broker: self.clone(),
            process: process.clone(),
            prepared: Arc::default(),
        })
    }

    pub fn set_reach(&self, reach: Reach) {
        self.data.lock().reach = reach;
    }

    /// What is written meanwhile is neither confirmed nor visible, and appears afterwards.
    pub fn set_short_of_replicas(&self, is_short: bool) {
        let mut data = self.data.lock();
        let visible = data.visible.unwrap_or(data.logs.each_ref().map(Vec::len));
        data.visible = (is_short && self.kind == BrokerKind::Log).then_some(visible);
    }

    /// Removed messages included.
    pub fn messages(&self, quarantine: bool, wanted: impl Fn(&Stored) -> bool) -> Vec<Stored> {
        self.data
            .lock()
            .visible(quarantine.into())
            .iter()
            .filter(|it| wanted(it))
            .cloned()
            .collect()
    }
}

#[derive(Clone)]
struct Client {
    broker: Broker,
    process: Arc<Process>,
    prepared: Arc<Mutex<Option<Prepared>>>,
}

struct Prepared {
    destinations: Destinations,
    /// For each log, an offset that it is known to have reached.
    reached: [u64; 2],
}

impl Client {
    async fn ask<T: Send>(
        &self,
        work: impl FnOnce(&mut Data) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let data = self.broker.data.clone();
        self.process.request(|| self.broker.data.lock().reach, move || work(&mut data.lock())).await
    }
}

fn position(log: usize, offset: usize) -> Position {
    Position { log: LOGS[log].into(), partition: 0, offset: offset as u64 }
}

fn received(message: &Message<'_>) -> Received {
    let (destination, body) = (message.destination.name.to_string(), message.payload());
    let mut received = Received { destination, body, ..Received::default() };
    received.attributes.insert("datacontenttype".into(), message.content_type().into());
    message.for_each_attribute(|attribute, value| {
        received.attributes.insert(attribute.name().into(), value.into());
    });
    received
        .headers
        .extend(message.event.headers.iter().map(|(name, it)| (name.to_string(), it.clone())));
    received
}

#[async_trait]
impl Sink for Client {
    async fn prepare(&self, destinations: &Destinations) -> anyhow::Result<Vec<Finding>> {
        let reached = self.ask(|data| [0, 1].map(|log| data.visible(log).len() as u64)).await?;
        *self.prepared.lock() = Some(Prepared { destinations: destinations.clone(), reached });
        Ok(Vec::new())
    }

    async fn ping(&self) -> anyhow::Result<()> {
        Ok(self.ask(|_| ()).await?)
    }

    fn bus_id(&self) -> Option<BusId> {
        self.prepared.lock().as_ref().map(|_| self.broker.id)
    }

    async fn has_messages_since(&self, _: u64) -> anyhow::Result<bool> {
        let has_any = self.ask(|data| !data.visible(0).is_empty()).await?;
        Ok(has_any && self.broker.kind != BrokerKind::Queue)
    }

    fn keeps_history(&self) -> bool {
        self.broker.kind != BrokerKind::Queue
    }

    async fn history(&self, since_ms: u64) -> anyhow::Result<Option<History>> {
        let (kind, age) = (
            self.broker.kind,
            Duration::from_millis(self.process.clock.now_ms().saturating_sub(since_ms)),
        );
        let read = move |data: &mut Data| {
            anyhow::ensure!(data.visible.is_none(), "too few replicas");
            let mut messages = Vec::new();
            for (log, stored) in data.logs.iter().enumerate() {
                let is_there = |it: &Stored| kind == BrokerKind::Log || it.removed_at.is_none();
                let wanted = stored
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| is_there(it) && it.stored_at.elapsed() <= age);
                messages.extend(
                    wanted.map(|(offset, it)| Ok((position(log, offset), it.message.clone()))),
                );
            }
            Ok(stream::iter(messages).boxed())
        };
        let messages = self.ask(read).await??;
        let history = History { messages, complete_since_ms: 0, settle_time: Broker::SETTLE_TIME };
        Ok(self.keeps_history().then_some(history))
    }

    fn inline_limit_bytes(&self) -> usize {
        self.broker.max_body_bytes
    }

    fn place(&self, message: &Message<'_>) -> Result<Position, PublishError> {
        let (prepared, log) = (self.prepared.lock(), usize::from(message.destination.quarantine));
        let prepared = prepared.as_ref().filter(|it| it.destinations.contains(message.destination));
        let prepared = prepared.ok_or_else(|| PublishError::Unavailable("not prepared".into()))?;
        Ok(position(log, prepared.reached[log] as usize))
    }

    async fn publish(
        &self,
        message: &Message<'_>,
        _: &Position,
    ) -> Result<Confirmed, PublishError> {
        if message.payload().len() > self.broker.max_body_bytes {
            return Err(PublishError::TooLarge);
        }
        let (log, kind) = (usize::from(message.destination.quarantine), self.broker.kind);
        let (key, message) = (message.event.key(), received(message));
        let append = move |data: &mut Data| {
            if let (BrokerKind::Stream(window), 0) = (kind, log)
                && let Some(offset) = data.logs[log].iter().rposition(|it| it.key == key)
                && data.logs[log][offset].stored_at.elapsed() < window
            {
                return Some(Confirmed { position: position(log, offset), duplicate: true });
            }
            let confirmed =
                Confirmed { position: position(log, data.logs[log].len()), duplicate: false };
            data.logs[log].push(Stored {
                message,
                key,
                stored_at: Instant::now(),
                removed_at: None,
            });
            data.visible.is_none().then_some(confirmed)
        };
        match self.ask(append).await {
            Ok(Some(confirmed)) => {
                // As on Kafka, the next search starts at this message, not after it.
                self.prepared
                    .lock()
                    .iter_mut()
                    .for_each(|it| it.reached[log] = confirmed.position.offset);
                Ok(confirmed)
            }
            Ok(None) => {
                sleep(Duration::from_secs(2)).await;
                Err(PublishError::InDoubt("too few replicas".into()))
            }
            Err(Failure::Refused) => Err(PublishError::Unavailable("not connected".into())),
            Err(Failure::NoReply) => Err(PublishError::InDoubt("no reply".into())),
        }
    }

    async fn search(&self, from: &Position, keys: &KeySet) -> anyhow::Result<Search> {
        let (kind, keys, start) = (self.broker.kind, keys.clone(), from.offset as usize);
        let log = LOGS.iter().position(|name| *name == &*from.log).unwrap();
        let search = move |data: &mut Data| {
            let mut search = Search::default();
            let Some(messages) =
                data.visible(log).get(start..).filter(|_| kind != BrokerKind::Queue)
            else {
                return search;
            };
            let is_gone = |stored: &Stored| kind != BrokerKind::Log && stored.removed_at.is_some();
            for (offset, stored) in (start..).zip(messages) {
                if keys.contains(&stored.key) && !is_gone(stored) {
                    search.found.insert(stored.key, position(log, offset));
                }
            }
            search.miss = match data.visible {
                _ if messages.iter().any(is_gone) => Miss::Inconclusive,
                Some(_) => Miss::NotYet,
                None => Miss::ConclusiveAfter(Broker::SETTLE_TIME),
            };
            search
        };
        Ok(self.ask(search).await?)
    }

    async fn follow(&self, _: &Destinations, _: bool) -> anyhow::Result<Feed> {
        anyhow::bail!("nothing in the simulation watches the bus")
    }

    async fn quarantine(
        &self,
        _: &Destinations,
        _: Option<&str>,
    ) -> anyhow::Result<Box<dyn Quarantine>> {
        let end = self.ask(|data| data.visible(1).len()).await?;
        Ok(Box::new(Pass { client: self.clone(), unread: 0..end }))
    }

    fn creation_script(&self, _: &Destinations) -> String {
        String::new()
    }

    fn body_store(&self) -> Option<Arc<dyn BodyStore>> {
        Some(Arc::new(self.clone()))
    }
}

struct Pass {
    client: Client,
    unread: std::ops::Range<usize>,
}

#[async_trait]
impl Quarantine for Pass {
    async fn next(&mut self) -> anyhow::Result<Option<(Position, Received)>> {
        let mut unread = self.unread.clone();
        let next = move |data: &mut Data| {
            let offset = unread.find(|offset| data.logs[1][*offset].removed_at.is_none())?;
            Some((offset, data.logs[1][offset].message.clone()))
        };
        let Some((offset, message)) = self.client.ask(next).await? else { return Ok(None) };
        self.unread.start = offset + 1;
        Ok(Some((position(1, offset), message)))
    }

    async fn remove(&mut self, position: &Position) -> anyhow::Result<()> {
        let offset = position.offset as usize;
        let remove = move |data: &mut Data| {
            data.logs[1][offset].removed_at.get_or_insert(Instant::now());
        };
        Ok(self.client.ask(remove).await?)
    }
}

#[async_trait]
impl BodyStore for Client {
    async fn put(&self, name: &str, body: Bytes, _: bool) -> anyhow::Result<String> {
        let own = name.to_owned();
        self.ask(move |data| data.bodies.insert(own, body)).await?;
        Ok(name.into())
    }

    async fn get(&self, data_ref: &str) -> Option<anyhow::Result<Bytes>> {
        let name = data_ref.to_owned();
        self.ask(move |data| data.bodies.get(&name).cloned()).await.map_err(Into::into).transpose()
    }
}
