//! Reads a stream back, to settle a claim or to follow it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};
use futures_util::stream::try_unfold;
use futures_util::{StreamExt, TryStreamExt};

use super::destinations::{Stream, nanoseconds};
use super::message;
use crate::clock::now_ms;
use crate::event::{KeySet, Position};
use crate::nats::{Client, Scan, messages};
use crate::sink::{Feed, History, Miss, Search};

/// The stream's duplicate window covers a copy that is still on its way after this.
const SETTLE_TIME: Duration = Duration::from_millis(250);

pub async fn search(client: &Client, from: &Position, keys: &KeySet) -> anyhow::Result<Search> {
    let mut search = Search::default();
    let Some(stream) = client.stream(&from.log).await? else { return Ok(search) };
    let stream::Info { config, state, .. } = stream.cached_info();
    if config.retention == RetentionPolicy::WorkQueue {
        return Ok(search);
    }
    let mut seen = 0;
    let scanned = async {
        let mut scan = Scan::open(&stream, from.offset, true).await?;
        while search.found.len() < keys.len()
            && let Some((offset, message)) = scan.next().await?
        {
            seen += 1;
            if let Some(key) = message::received(&message).key().filter(|key| keys.contains(key)) {
                search.found.insert(key, Position { offset, ..from.clone() });
            }
        }
        Ok(())
    };
    if let Err(error) = scanned.await {
        let error = client.explain(error);
        // Anything else may pass, and giving up would mark messages that the stream does hold.
        ensure!(may_not_read(&error), error);
        tracing::warn!(stream = &*from.log, cause = %error, "may not read the stream to settle claims");
        return Ok(search);
    }
    let without_gaps = from.offset + seen == state.last_sequence + 1
        && config.retention == RetentionPolicy::Limits;
    if without_gaps {
        search.miss = Miss::ConclusiveAfter(SETTLE_TIME);
    }
    Ok(search)
}

fn may_not_read(error: &anyhow::Error) -> bool {
    error.to_string().contains("Violation for Publish to \"$JS.API.CONSUMER")
}

pub async fn history(
    client: &Client,
    streams: &[Stream; 2],
    since_ms: u64,
) -> anyhow::Result<Option<History>> {
    let events = client.stream(&streams[0].name).await?.context("the stream is gone")?;
    if events.cached_info().config.retention != RetentionPolicy::Limits {
        return Ok(None);
    }
    let complete_since_ms = complete_since_ms(events.cached_info());
    let held = client.stream(&streams[1].name).await?;
    let first = match Scan::since(&events, since_ms).await.map_err(|error| client.explain(error)) {
        Err(error) if may_not_read(&error) => return Ok(None),
        scan => scan?,
    };
    let read = |scan: Scan, log: Arc<str>| {
        let next = async |mut scan: Scan| anyhow::Ok(scan.next().await?.map(|it| (it, scan)));
        try_unfold(scan, next).map_ok(move |(offset, message)| {
            (Position { log: log.clone(), partition: 0, offset }, message::received(&message))
        })
    };
    // It is opened only when its turn has come, since the server drops an idle consumer.
    let held = futures_util::stream::iter(held).then(move |stream| async move {
        let name = stream.cached_info().config.name.as_str().into();
        anyhow::Ok(read(Scan::since(&stream, since_ms).await?, name))
    });
    let messages = read(first, streams[0].name.clone()).chain(held.try_flatten()).boxed();
    Ok(Some(History { messages, complete_since_ms, settle_time: SETTLE_TIME }))
}

fn complete_since_ms(stream::Info { config, state, .. }: &stream::Info) -> u64 {
    if state.first_sequence <= 1 {
        return 0;
    }
    let oldest = if state.messages > 0 { &state.first_timestamp } else { &state.last_timestamp };
    let oldest_ms = nanoseconds(oldest) / 1_000_000;
    let drops_by_age_only = config.discard == DiscardPolicy::New && !config.max_age.is_zero();
    let aged_ms = now_ms().saturating_sub(config.max_age.as_millis() as u64);
    if drops_by_age_only { oldest_ms.min(aged_ms) } else { oldest_ms }
}

pub async fn follow(client: &Client, streams: &[Stream], from_start: bool) -> anyhow::Result<Feed> {
    let mut feeds = Vec::new();
    for Stream { name, .. } in streams {
        let stream =
            client.stream(name).await?.with_context(|| format!("there is no stream {name}"))?;
        let start = if from_start { 1 } else { stream.cached_info().state.last_sequence + 1 };
        let messages = messages(&stream, start, false)
            .await
            .with_context(|| format!("cannot watch stream {name}"))?;
        feeds.push(messages.map(|message| Ok(message::received(&message?.message))).boxed());
    }
    Ok(futures_util::stream::select_all(feeds).boxed())
}
