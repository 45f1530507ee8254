//! Reads the bus for a command, bodies by reference included.

use std::sync::Arc;

use anyhow::{Context, bail};

use super::{Destinations, Feed, Quarantine, Sink, SinkSettings};
use crate::blob::{BodiesSettings, BodyStore};
use crate::event::{Attribute, Received};

pub struct Reader {
    sink: Arc<dyn Sink>,
    stores: Vec<Arc<dyn BodyStore>>,
}

impl Reader {
    pub fn new(settings: &SinkSettings, bodies: Option<&BodiesSettings>) -> anyhow::Result<Self> {
        Ok(Self::of(settings.open(), bodies.map(BodiesSettings::open).transpose()?))
    }

    pub fn of(sink: Arc<dyn Sink>, bodies: Option<Arc<dyn BodyStore>>) -> Self {
        Self { stores: bodies.into_iter().chain(sink.body_store()).collect(), sink }
    }

    pub async fn follow(
        &self,
        destinations: &Destinations,
        from_start: bool,
    ) -> anyhow::Result<Feed> {
        self.sink.follow(destinations, from_start).await
    }

    pub async fn quarantine(
        &self,
        destinations: &Destinations,
        source: Option<&str>,
    ) -> anyhow::Result<Box<dyn Quarantine>> {
        self.sink.quarantine(destinations, source).await
    }

    /// Puts the body that a `dataref` names into the message.
    pub async fn fetch_body(&self, message: &mut Received) -> anyhow::Result<()> {
        let Some(data_ref) = message.attribute(Attribute::DataRef) else { return Ok(()) };
        for store in &self.stores {
            if let Some(body) = store.get(data_ref).await {
                message.body = body.with_context(|| format!("cannot read {data_ref}"))?;
                return Ok(());
            }
        }
        bail!("{data_ref} is not in a store of this config")
    }
}
