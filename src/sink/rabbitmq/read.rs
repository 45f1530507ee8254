//! How `tail` watches RabbitMQ.
//!
//! A queue bound to the events exchange would make every message count as routed, and keep it out
//! of the unrouted queue. So a watcher announces itself on an exchange of its own, and while it
//! does, each bridge sends it a copy of what the broker has confirmed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_util::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Consumer, ExchangeKind};
use tokio_util::task::AbortOnDropHandle;

use super::client::Client;
use super::destinations::{self, Names};
use super::message;
use crate::clock::now_ms;
use crate::event::Message;
use crate::sink::{Feed, SinkSettings};

const ANNOUNCEMENTS: &str = "watching";
const COPIES: &str = "copy";
const ANNOUNCE_EVERY: Duration = Duration::from_millis(250);
const ANNOUNCEMENT_LASTS_MS: u64 = 1500;

/// Consumes what is sent under `key` to the watchers' exchange, through a queue that ends with
/// the connection.
async fn listen(
    client: &Client,
    settings: &SinkSettings,
    names: &Names,
    key: &str,
) -> anyhow::Result<(Channel, Consumer)> {
    if let Some(finding) =
        destinations::exchange(client, settings, &names.tail, ExchangeKind::Direct).await?
    {
        bail!(finding.message);
    }
    let channel = client.channel().await?;
    let subscribe = async {
        let name = format!("{}.{:016x}", names.tail, rand::random::<u64>());
        let options = QueueDeclareOptions {
            exclusive: true,
            auto_delete: true,
            ..QueueDeclareOptions::default()
        };
        let mut arguments = FieldTable::default();
        arguments.insert("x-max-length-bytes".into(), AMQPValue::LongInt(64 << 20));
        let queue =
            channel.queue_declare(name.as_str().into(), options, arguments).await?.name().clone();
        channel
            .queue_bind(
                queue.clone(),
                (*names.tail).into(),
                key.into(),
                QueueBindOptions::default(),
                FieldTable::default(),
            )
            .await?;
        let options = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
        channel.basic_consume(queue, "".into(), options, FieldTable::default()).await
    };
    let consumer = client.within_time(subscribe).await??;
    Ok((channel, consumer))
}

/// The bridge's side.
pub struct Tap {
    channel: Channel,
    exchange: Arc<str>,
    watched_until_ms: Arc<AtomicU64>,
    _listener: AbortOnDropHandle<()>,
}

impl Tap {
    pub async fn start(
        client: &Client,
        settings: &SinkSettings,
        names: &Names,
    ) -> anyhow::Result<Arc<Self>> {
        let (channel, mut announcements) = listen(client, settings, names, ANNOUNCEMENTS).await?;
        // Someone may be watching already.
        let watched_until_ms = Arc::new(AtomicU64::new(now_ms() + ANNOUNCEMENT_LASTS_MS));
        let until = watched_until_ms.clone();
        let listener = tokio::spawn(async move {
            while let Some(Ok(_)) = announcements.next().await {
                until.store(now_ms() + ANNOUNCEMENT_LASTS_MS, Ordering::Relaxed);
            }
        });
        Ok(Arc::new(Self {
            channel,
            exchange: names.tail.clone(),
            watched_until_ms,
            _listener: AbortOnDropHandle::new(listener),
        }))
    }

    /// Best effort: the message itself is safe by now.
    pub async fn copy(&self, exchange: &str, routing_key: &str, message: &Message<'_>) {
        if now_ms() > self.watched_until_ms.load(Ordering::Relaxed) {
            return;
        }
        let properties = message::properties(message)
            .with_reply_to(exchange.into())
            .with_type(routing_key.into());
        let payload = message.payload();
        let sent = self.channel.basic_publish(
            (*self.exchange).into(),
            COPIES.into(),
            BasicPublishOptions::default(),
            &payload,
            properties,
        );
        let _ = tokio::time::timeout(Duration::from_millis(100), sent).await;
    }
}

pub async fn follow(
    client: Arc<Client>,
    settings: &SinkSettings,
    names: &Names,
) -> anyhow::Result<Feed> {
    let (channel, copies) = listen(&client, settings, names, COPIES).await?;
    let exchange = names.tail.clone();
    let announcer = AbortOnDropHandle::new(tokio::spawn(async move {
        let announce = || {
            channel.basic_publish(
                (*exchange).into(),
                ANNOUNCEMENTS.into(),
                BasicPublishOptions::default(),
                b"",
                BasicProperties::default(),
            )
        };
        while client.is_connected() && announce().await.is_ok() {
            tokio::time::sleep(ANNOUNCE_EVERY).await;
        }
    }));
    // Lets the first announcement reach the bridges.
    tokio::time::sleep(ANNOUNCE_EVERY).await;
    let messages = copies.map(move |copy| {
        let _keep_announcing = &announcer;
        let copy = copy.map_err(|error| anyhow!("the connection to RabbitMQ broke: {error}"))?;
        let [exchange, routing_key] = [copy.properties.reply_to(), copy.properties.kind()]
            .map(|text| text.as_ref().map_or("", |text| text.as_str()));
        Ok(message::received(format!("{exchange}/{routing_key}"), &copy.properties, copy.data))
    });
    Ok(messages.boxed())
}
