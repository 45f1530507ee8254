//! The quarantine queue.
//!
//! A queue can only be read by taking from it, and a quorum queue drops a message that is put back
//! more often than its delivery limit, which any policy can set. So a message that stays is never
//! put back: a fresh copy goes to the end of the queue, and then the original is acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use lapin::options::{BasicAckOptions, BasicGetOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation};

use super::client::Client;
use super::{destinations, message};
use crate::event::{Position, Received};
use crate::sink::{PublishError, Quarantine};

pub struct Queue {
    name: Arc<str>,
    /// Absent if there is no such queue yet.
    channel: Option<Channel>,
    /// Counted down, or a pass would never end, since what stays comes round again.
    left: Option<u32>,
    /// What has been fetched and neither removed nor copied, by delivery tag.
    fetched: BTreeMap<u64, (BasicProperties, Bytes)>,
    /// The delivery tags of those that have been removed or copied.
    finished: Vec<u64>,
    /// The exchange that copies go through.
    way_back: Arc<str>,
    client: Arc<Client>,
}

impl Queue {
    pub async fn open(client: Arc<Client>, name: Arc<str>) -> anyhow::Result<Self> {
        let channel =
            match destinations::declare_queue(&client, &name, true, FieldTable::default()).await? {
                Err((AMQPSoftError::NOTFOUND, _)) => None,
                _ => Some(client.channel().await?),
            };
        // The default exchange spares other queues that are bound to ours, but may be forbidden.
        let nowhere = format!("{name}.no-such-queue");
        let way_back = match client.publish("", &nowhere, b"", BasicProperties::default()).await {
            Err(PublishError::Refused(_)) => {
                let may_write = super::permissions::may_write(&client, &name).await?;
                ensure!(may_write, "reading needs the write permission on exchange {name}");
                name.clone()
            }
            probed => probed.map(|_| "".into())?,
        };
        Ok(Self {
            name,
            channel,
            left: None,
            fetched: BTreeMap::new(),
            finished: Vec::new(),
            way_back,
            client,
        })
    }

    fn channel(&self) -> anyhow::Result<&Channel> {
        self.channel.as_ref().context("there is no quarantine queue")
    }

    /// Gives the delivery tag, and whether the message had been put back before.
    async fn fetch(&mut self) -> anyhow::Result<Option<(u64, bool)>> {
        let get = self.channel()?.basic_get((*self.name).into(), BasicGetOptions { no_ack: false });
        let Some(got) = self.client.within_time(get).await?? else { return Ok(None) };
        self.left = Some(self.left.map_or(got.message_count, |left| left.saturating_sub(1)));
        let delivery = got.delivery;
        self.fetched.insert(delivery.delivery_tag, (delivery.properties, delivery.data.into()));
        Ok(Some((delivery.delivery_tag, delivery.redelivered)))
    }

    /// False if the queue is full. The original then stays fetched, and is tried again later.
    async fn copy(&self, tag: u64) -> anyhow::Result<bool> {
        let (properties, body) = &self.fetched[&tag];
        let mut headers = properties.headers().clone().unwrap_or_default().inner().clone();
        headers.retain(|name, _| !matches!(name.as_str(), "x-delivery-count" | "x-acquired-count"));
        let properties = properties.clone().with_headers(headers.into());
        let confirmation =
            self.client.publish(&self.way_back, &self.name, body, properties).await?;
        Ok(matches!(confirmation, Confirmation::Ack(None)))
    }

    fn finish(&mut self, tag: u64) {
        self.finished.extend(self.fetched.remove(&tag).map(|_| tag));
    }

    async fn acknowledge(&mut self) -> anyhow::Result<()> {
        for tag in std::mem::take(&mut self.finished) {
            self.channel()?.basic_ack(tag, BasicAckOptions::default()).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Quarantine for Queue {
    async fn next(&mut self) -> anyhow::Result<Option<(Position, Received)>> {
        while self.channel.is_some() && self.left != Some(0) {
            let Some((tag, was_put_back)) = self.fetch().await? else { break };
            // An earlier reader was killed. Its count is reset at once, in case this one is too.
            if was_put_back && self.copy(tag).await? {
                self.left = self.left.map(|left| left + 1);
                self.finish(tag);
                self.acknowledge().await?;
                continue;
            }
            let (properties, body) = &self.fetched[&tag];
            let position = Position { log: self.name.clone(), partition: 0, offset: tag };
            return Ok(Some((
                position,
                message::received(self.name.to_string(), properties, body.clone()),
            )));
        }
        Ok(None)
    }

    async fn remove(&mut self, position: &Position) -> anyhow::Result<()> {
        self.finish(position.offset);
        Ok(())
    }

    async fn keep_the_rest(&mut self) -> anyhow::Result<()> {
        let tags: Vec<_> = self.fetched.keys().copied().collect();
        let copies = join_all(tags.iter().map(|tag| self.copy(*tag))).await;
        let mut outcome = Ok(());
        for (tag, is_stored) in tags.into_iter().zip(copies) {
            match is_stored {
                Ok(true) => self.finish(tag),
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome.and(self.acknowledge().await)
    }

    async fn close(mut self: Box<Self>) -> anyhow::Result<()> {
        if self.channel.is_none() {
            return Ok(());
        }
        self.keep_the_rest().await?;
        self.client.within_time(self.channel()?.close(200, "done".into())).await??;
        ensure!(
            self.fetched.is_empty(),
            "queue {} is full, so {} messages were put back, which counts towards its delivery limit; raise its length limit",
            self.name,
            self.fetched.len()
        );
        Ok(())
    }
}
