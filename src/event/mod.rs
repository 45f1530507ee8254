//! A verified delivery, as every later step sees it.

pub mod json;
mod key;
mod message;
pub mod text;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use key::{Key, KeyMap, KeySet};
pub use message::{Attribute, Destination, Message, Position, Received};

/// The spool stores this as JSON, so a field may be added but never renamed or made required.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub source_name: Arc<str>,
    /// The CloudEvents `source`: `/<source name>`, then `/<scope>` where IDs need one.
    pub source: String,
    pub id: String,
    pub sender: Cow<'static, str>,
    /// What the sender calls the event, without the sender's name.
    pub event_type: String,
    pub received_at: Timestamp,
    #[serde(flatten)]
    pub facts: Facts,
    /// The sender's own headers that are passed on.
    pub headers: Vec<(Cow<'static, str>, String)>,
    /// Equal for deliveries whose signed content is equal; absent where the ID is signed.
    pub fingerprint: Option<Key>,
    /// W3C trace context, if this delivery is traced.
    pub traceparent: Option<String>,
    /// It was fetched by reconciliation, not delivered.
    #[serde(default)]
    pub recovered: bool,
    pub is_json: bool,
    #[serde(skip)]
    pub body: Bytes,
}

/// What a sender may tell about an event besides its ID and type.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub subject: Option<String>,
    pub tenant: Option<String>,
    pub livemode: Option<bool>,
    pub api_version: Option<String>,
    pub occurred_at: Option<Timestamp>,
}

impl Event {
    pub fn key(&self) -> Key {
        Key::of_delivery(&self.source, &self.id)
    }
}
