//! The quarantine stream.

use std::sync::Arc;

use async_nats::jetstream::Context;
use async_nats::jetstream::response::Response;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::message;
use crate::event::{Position, Received};
use crate::nats::{Client, Scan};
use crate::sink::Quarantine;

pub struct Messages {
    name: Arc<str>,
    /// Absent if there is no such stream yet.
    source: Option<(Context, Scan)>,
}

impl Messages {
    pub async fn open(client: &Client, name: &Arc<str>) -> anyhow::Result<Self> {
        let Some(stream) = client.stream(name).await? else {
            return Ok(Self { name: name.clone(), source: None });
        };
        let scan = Scan::open(&stream, 1, false).await.map_err(|error| client.explain(error))?;
        Ok(Self { name: name.clone(), source: Some((client.api().await?.clone(), scan)) })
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
        // The library's call has the server rewrite the message's whole block, each time.
        let request = json!({ "seq": position.offset, "no_erase": true });
        let is_gone =
            |cause: &str| cause.contains("not found") || cause.contains("no message found");
        match api.request(format!("STREAM.MSG.DELETE.{}", self.name), &request).await? {
            // Unless another replica's release was first.
            Response::<Value>::Err { error } if !is_gone(&error.to_string()) => Err(error.into()),
            _ => Ok(()),
        }
    }
}
