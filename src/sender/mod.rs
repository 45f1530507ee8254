//! The senders' protocols: how each one signs, and where its IDs and types are.
//!
//! A [`Description`] says it as data, and a [`Scheme`] acts on one. `catalogue/` holds the built-in
//! descriptions, and `code/` what a few of them cannot say.

pub mod catalogue;
mod code;
mod description;
pub mod fetch;
mod key;
pub mod manual;
mod parse;
mod public_key;
mod request;
mod scheme;
mod soundness;
mod template;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;

use crate::event::json::Json;
use crate::event::text::{MAX_ATTRIBUTE_BYTES, printable};
use crate::event::{Facts, Key};
use crate::outcome::Rejection;
use crate::secret::Secret;

pub use catalogue::find;
pub use description::Description;
pub use key::{Keys, SigningKey};
pub use request::{Draft, Head, Signed};
pub use scheme::Scheme;

/// An event of this type is verified and answered, and no subscriber gets it.
pub const TEST_TYPE: &str = "hookbus.test";

/// `Content-Encoding` is never signed, so the body itself tells. No JSON or form starts like this.
pub const GZIP: &[u8] = &[0x1f, 0x8b];

/// The largest unsigned probe that is read.
pub const MAX_PROBE_BYTES: usize = 4096;

/// A sender's defaults.
pub struct Profile {
    pub name: &'static str,
    /// How long the sender waits for an answer.
    pub deadline: Duration,
    /// Its longest resend, with a margin.
    pub retention: Duration,
    pub tolerance: Duration,
    pub holds_repeats: bool,
    /// The headers that are passed on. None may carry a credential.
    pub headers: &'static [&'static str],
    /// For the `Allow` header.
    pub methods: &'static str,
    pub success: Reply,
    /// The type that `send` uses when given none.
    pub usual_type: &'static str,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    pub status: StatusCode,
    pub content_type: Option<&'static str>,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Bytes,
}

impl Reply {
    pub const EMPTY: Self = Self {
        status: StatusCode::OK,
        content_type: None,
        headers: Vec::new(),
        body: Bytes::new(),
    };
}

/// A verified body, as the JSON to publish.
pub enum Content {
    One(Bytes),
    Batch(Vec<Bytes>),
    /// Why it cannot become JSON. The bytes that arrived go to quarantine.
    Unreadable(&'static str),
}

impl Content {
    fn of_form(body: &[u8]) -> Self {
        parse::form::to_json(body).map_or_else(Self::Unreadable, Self::One)
    }
}

#[derive(Debug, Default)]
pub struct Identity {
    /// `None` where nothing tells a resend from a new event. It then gets a random one.
    pub id: Option<String>,
    /// What the ID is unique within.
    pub scope: Option<String>,
    pub event_type: Option<String>,
    pub facts: Facts,
    /// A hash of the signed content, where the ID alone does not show a repeat.
    pub fingerprint: Option<u128>,
}

const FORM_COST_PER_BYTE: usize = 64;
const BATCH_COST_PER_BYTE: usize = 16;

/// Each method does what the description says, unless the sender has code for it.
pub trait Sender: Send + Sync {
    fn scheme(&self) -> &Scheme;

    /// How much more work a byte of its bodies may be than a byte of plain JSON.
    fn cost_per_byte(&self) -> usize {
        match self.scheme() {
            scheme if scheme.takes_fields() => FORM_COST_PER_BYTE,
            scheme if scheme.has_batches() => BATCH_COST_PER_BYTE,
            _ => 1,
        }
    }

    fn profile(&self) -> &Profile {
        &self.scheme().profile
    }

    fn usual_type(&self) -> &'static str {
        self.profile().usual_type
    }

    fn signs_url(&self) -> bool {
        self.scheme().signs_url()
    }

    /// Whether it signs values in the body rather than its bytes, so gzip is inflated first.
    fn signs_content(&self) -> bool {
        self.scheme().signs_values()
    }

    /// The error says what a secret should look like.
    fn key(&self, secret: &Secret) -> Result<SigningKey, &'static str> {
        self.scheme().read_key(secret)
    }

    /// Judges a request before its body is read. Gives the signed time in seconds, if there is one.
    fn screen(&self, head: &Head<'_>) -> Result<Option<i64>, Rejection> {
        self.scheme().screen_head(head)
    }

    /// Present if the sender publishes its keys, and its secrets name accounts.
    fn publisher(&self) -> Option<&dyn fetch::Publisher> {
        None
    }

    /// The place, in the source's list, of the secret that signed it.
    fn verify(&self, head: &Head<'_>, body: &[u8], keys: Keys<'_>) -> Result<usize, Rejection> {
        self.scheme().verify_request(head, body, keys)
    }

    /// A small request without a signature may be a probe, so its body has to be read.
    fn sends_unsigned_probes(&self) -> bool {
        self.scheme().description.probe.is_some()
    }

    /// Whether this is a probe that needs a 200 even though it is not signed.
    fn is_probe(&self, body: &[u8]) -> bool {
        self.scheme().has_probe_field(body)
    }

    /// The key that a probe brings. Anyone can post one, so it is shown and never adopted.
    fn offered_secret(&self, _probe: &[u8], _keys: Keys<'_>) -> Option<Secret> {
        None
    }

    fn content(&self, _head: &Head<'_>, body: Bytes) -> Content {
        self.scheme().split(body)
    }

    /// The answer to a challenge that `key` has verified, which is not an event.
    fn handshake(&self, head: &Head<'_>, json: Json<'_>, _key: &SigningKey) -> Option<Reply> {
        self.scheme().answer_post(head, json)
    }

    /// `json` is absent if `content` could not be read; the headers may still tell.
    fn identify(&self, head: &Head<'_>, content: &[u8], json: Json<'_>) -> Identity {
        self.scheme().identity(head, content, json)
    }

    /// A schema that demands only what every event of this sender has.
    fn envelope(&self) -> Value {
        self.scheme().envelope.clone()
    }

    /// A small body of that type, as this sender would post it.
    fn sample(&self, event_type: &str, id: &str) -> Vec<u8> {
        self.scheme().sample_body(event_type, id)
    }

    /// Signs as the sender does. The error says why this key cannot.
    fn sign(&self, draft: &Draft<'_>, key: &SigningKey) -> Result<Signed, &'static str> {
        self.scheme().sign_draft(draft, key)
    }

    /// A secret to start with, or `None` where only the sender's own will do.
    fn new_secret(&self) -> Option<String> {
        self.scheme().random_secret()
    }
}

/// An ID for an event that has none, where equal content must be the same event.
fn id_of_content(parts: &[&[u8]]) -> Option<String> {
    Some(Key::of(parts).to_string())
}

fn attribute(text: Option<impl AsRef<str>>) -> Option<String> {
    text.map(|text| printable(text.as_ref(), MAX_ATTRIBUTE_BYTES).into_owned())
}

/// The first of several places that holds text.
fn first_text(json: Json<'_>, pointers: &[&str]) -> Option<String> {
    attribute(pointers.iter().find_map(|pointer| json.at(pointer).text()))
}

pub fn with_action(event: &str, action: Option<&str>) -> String {
    action.map_or_else(|| event.into(), |action| [event, ".", action].concat())
}

/// RFC 3339, or seconds since the epoch.
fn moment(json: Json<'_>) -> Option<jiff::Timestamp> {
    let moment = match json.integer() {
        Some(seconds) => jiff::Timestamp::from_second(seconds).ok(),
        None => json.text()?.parse().ok(),
    };
    // RFC 3339 has no years before zero.
    moment.filter(|moment| moment.as_second() >= 0)
}

/// Fast rather than cryptographic: the content is signed, and a collision could only mark an event.
fn fingerprint(content: &[u8]) -> Option<u128> {
    Some(xxhash_rust::xxh3::xxh3_128(content))
}

fn object_with(required: &[&str], properties: Value) -> Value {
    let schema = schemars::json_schema!({ "type": "object", "required": required, "properties": properties });
    schema.to_value()
}
