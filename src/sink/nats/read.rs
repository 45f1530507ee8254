//! Reads a stream back, to settle a claim or to follow it.

use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::jetstream::stream::{self, RetentionPolicy};
use futures_util::StreamExt;

use super::destinations::Stream;
use super::message;
use crate::event::{KeySet, Position};
use crate::nats::{Client, Scan, messages};
use crate::sink::{Feed, Miss, Search};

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
        ensure!(error.to_string().contains("Violation for Publish to \"$JS.API.CONSUMER"), error);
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
