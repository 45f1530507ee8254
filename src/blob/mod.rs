//! Where bodies go that are too big for the broker. hookbus never deletes them.

mod object;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::event::Event;

pub use object::{BodiesConfig, BodiesSettings};

/// The store that the config names, if any. A reload may replace it.
pub type Bodies = ArcSwapOption<Arc<dyn BodyStore>>;

#[async_trait]
pub trait BodyStore: Send + Sync {
    /// Returns the `dataref`, once the body is safely stored.
    async fn put(&self, name: &str, body: Bytes, quarantine: bool) -> anyhow::Result<String>;

    /// `None` if the reference is not into this store. A message cannot make it read elsewhere.
    async fn get(&self, data_ref: &str) -> Option<anyhow::Result<Bytes>>;
}

/// Storing a delivery twice is harmless, and other content never replaces it.
pub fn name_of(event: &Event) -> String {
    format!("{}/{}-{}", event.source_name, event.key(), hex::encode(Sha256::digest(&event.body)))
}
