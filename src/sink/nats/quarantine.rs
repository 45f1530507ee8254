//! The quarantine stream.

use std::sync::Arc;

use async_nats::jetstream::Context;
use async_nats::jetstream::response::Response;
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::message;
use crate::event::{Position, Received};
use crate::nats::{Client, Scan};
use crate::sink::Quarantine;

const REMOVALS_AT_ONCE: usize = 64;

pub struct Messages {
    name: Arc<str>,
    /// Absent if there is no such stream yet.
    source: Option<(Context, Scan)>,
    removals: JoinSet<anyhow::Result<()>>,
}

impl Messages {
    pub async fn open(client: &Client, name: &Arc<str>) -> anyhow::Result<Self> {
        let Some(stream) = client.stream(name).await? else {
            return Ok(Self { name: name.clone(), source: None, removals: JoinSet::new() });
        };
        let scan = Scan::open(&stream, 1, false).await.map_err(|error| client.explain(error))?;
        Ok(Self {
            name: name.clone(),
            source: Some((client.api().await?.clone(), scan)),
            removals: JoinSet::new(),
        })
    }

    async fn await_removals(&mut self, left: usize) -> anyhow::Result<()> {
        while self.removals.len() > left
            && let Some(removed) = self.removals.join_next().await
        {
            removed??;
        }
        Ok(())
    }
}

#[async_trait]
impl Quarantine for Messages {
    async fn next(&mut self) -> anyhow::Result<Option<(Position, Received)>> {
        let Some((_, scan)) = &mut self.source else { return Ok(None) };
        Ok(scan.next().await?.map(|(offset, message)| {
            (Position { log: self.name.clone(), partition: 0, offset }, message::received(&message))
        }))
    }

    async fn remove(&mut self, position: &Position) -> anyhow::Result<()> {
        let Some((api, _)) = &self.source else { return Ok(()) };
        let (api, name, offset) = (api.clone(), self.name.clone(), position.offset);
        self.removals.spawn(async move { remove(&api, &name, offset).await });
        self.await_removals(REMOVALS_AT_ONCE).await
    }

    async fn close(mut self: Box<Self>) -> anyhow::Result<()> {
        self.await_removals(0).await
    }
}

async fn remove(api: &Context, stream: &str, offset: u64) -> anyhow::Result<()> {
    // The library's call has the server rewrite the message's whole block, each time.
    let request = json!({ "seq": offset, "no_erase": true });
    let is_gone = |cause: &str| cause.contains("not found") || cause.contains("no message found");
    match api.request(format!("STREAM.MSG.DELETE.{stream}"), &request).await? {
        // Unless another replica's release was first.
        Response::<Value>::Err { error } if !is_gone(&error.to_string()) => Err(error.into()),
        _ => Ok(()),
    }
}
