//! Reads a stream without taking anything from it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::consumer::pull::{Ordered, OrderedConfig};
use async_nats::jetstream::stream;
use futures_util::StreamExt;
use tokio::time::timeout;

/// An ephemeral consumer that acknowledges nothing.
pub async fn messages(
    stream: &stream::Stream,
    start_sequence: u64,
    headers_only: bool,
) -> anyhow::Result<Ordered> {
    let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence };
    let config = OrderedConfig { deliver_policy, headers_only, ..OrderedConfig::default() };
    Ok(stream.create_consumer(config).await?.messages().await?)
}

/// The messages from a sequence to where the stream ended when it was looked up.
pub struct Scan {
    messages: Option<Ordered>,
    end: u64,
}

impl Scan {
    pub async fn open(
        stream: &stream::Stream,
        from: u64,
        headers_only: bool,
    ) -> anyhow::Result<Self> {
        let state = &stream.cached_info().state;
        let has_any = state.messages > 0 && from <= state.last_sequence;
        let messages =
            if has_any { Some(messages(stream, from.max(1), headers_only).await?) } else { None };
        Ok(Self { messages, end: state.last_sequence })
    }

    pub async fn since(stream: &stream::Stream, since_ms: u64) -> anyhow::Result<Self> {
        let state = &stream.cached_info().state;
        let since = SystemTime::UNIX_EPOCH + Duration::from_millis(since_ms);
        let has_any = state.messages > 0 && SystemTime::from(state.last_timestamp) >= since;
        let policy = DeliverPolicy::ByStartTime { start_time: since.into() };
        // If the latest messages were deleted, none may be left, and the consumer has to tell.
        let config = OrderedConfig { deliver_policy: policy, ..OrderedConfig::default() };
        let consumer = if has_any { Some(stream.create_consumer(config).await?) } else { None };
        let messages = match consumer.filter(|it| it.cached_info().num_pending > 0) {
            Some(consumer) => Some(consumer.messages().await?),
            None => None,
        };
        Ok(Self { messages, end: state.last_sequence })
    }

    /// A message and its sequence.
    pub async fn next(&mut self) -> anyhow::Result<Option<(u64, async_nats::Message)>> {
        let Some(messages) = &mut self.messages else { return Ok(None) };
        let message = timeout(Duration::from_secs(10), messages.next())
            .await
            .ok()
            .flatten()
            .context("the stream stopped delivering")??;
        let info = message.info().map_err(|error| anyhow!(error))?;
        let sequence = info.stream_sequence;
        if sequence >= self.end || info.pending == 0 {
            self.messages = None;
        }
        Ok(Some((sequence, message.message)))
    }
}
