//! A source turns a request into deliveries: verified, identified, validated and routed.

mod config;
mod delivery;
mod pull_config;
mod review;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::Instant;

use crate::event::json::{self, Json};
use crate::event::text::{MAX_ATTRIBUTE_BYTES, printable, usable_id};
use crate::event::{Event, Key};
use crate::outcome::Rejection;
use crate::route::Routes;
use crate::schema::Schemas;
use crate::secret::Secret;
use crate::sender::fetch::Fetcher;
use crate::sender::{Content, Head, Keys, MAX_PROBE_BYTES, Reply, Sender, SigningKey, TEST_TYPE};
use crate::sink::Destinations;
use crate::telemetry::metrics::SourceMetrics;
use crate::telemetry::traces;

pub use config::{Network, Repeats, SecretConfig, SourceConfig, Surroundings};
pub use delivery::{Delivery, Origin, Verdict};
pub use pull_config::{Endpoint, GITHUB_ACTIVITY, Lists, Login, Payload, Reconcile};

const SCOPE_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

const OFFERS_KEPT: usize = 10;

pub struct Source {
    pub name: Arc<str>,
    /// Without a final slash.
    pub path: String,
    pub sender: &'static dyn Sender,
    keys: Vec<Option<(SigningKey, Timestamp)>>,
    /// Where each of `keys` comes from.
    pub secrets: Vec<SecretConfig>,
    verify_token: Option<Secret>,
    pub fetcher: Fetcher,
    pub public_url: String,
    pub tolerance: Duration,
    pub deadline: Duration,
    pub retention: Duration,
    pub max_body_bytes: usize,
    pub allow: Option<Vec<Network>>,
    pub reconcile: Option<Reconcile>,
    pub socket: Option<Endpoint>,
    pub routes: Routes,
    pub schemas: Schemas,
    require_schema: bool,
    observe: Vec<String>,
    pub repeats: Repeats,
    trace_ratio: Option<f64>,
    /// Newest first. They are kept here because the log must not hold a secret.
    pub offered_secrets: parking_lot::Mutex<Vec<crate::secret::Secret>>,
    pub metrics: SourceMetrics,
}

/// A body that is not verified yet, with what [`Source::admit`] cannot wait for.
#[derive(Clone)]
pub struct Arrival {
    pub signed: Bytes,
    /// What `signed` inflates to, if it is gzip.
    pub inflated: Option<Bytes>,
    pub fetched_key: Option<Arc<[u8]>>,
}

/// An event from the sender's own API or socket, where TLS and the token stand for a signature.
#[derive(Default)]
pub struct Fetched {
    /// Those that its webhook would have had.
    pub headers: HeaderMap,
    pub body: Bytes,
    pub recovered: bool,
    /// For a body that names none.
    pub tenant: Option<String>,
}

pub enum Admitted {
    Handshake(Reply),
    /// A handshake that is completed by a visit to this URL.
    Confirm(url::Url),
    Deliveries {
        deliveries: Vec<Delivery>,
        verified_at: Instant,
    },
}

impl Source {
    pub fn takes_webhooks(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn keys(&self, now: Timestamp) -> Keys<'_> {
        Keys { all: &self.keys, now, fetched: None }
    }

    /// Reads, where they are still there, the secrets that were not loaded, such as expired ones.
    /// Only for a diagnosis: they have no end date.
    pub fn read_unloaded_keys(&self) -> Vec<Option<(SigningKey, Timestamp)>> {
        let read = |(loaded, secret): (&Option<_>, &SecretConfig)| {
            let secret = loaded.is_none().then(|| secret.read_now())??;
            Some((self.sender.key(&secret).ok()?, Timestamp::MAX))
        };
        self.keys.iter().zip(&self.secrets).map(read).collect()
    }

    /// The URL to give its sender.
    pub fn url(&self, local_url: &str) -> String {
        [if self.public_url.is_empty() { local_url } else { &self.public_url }, &self.path].concat()
    }

    pub fn head<'a>(&'a self, request: &'a Parts) -> Head<'a> {
        let path_and_query = request.uri.path_and_query().map_or("/", |target| target.as_str());
        Head { headers: &request.headers, public_url: &self.public_url, path_and_query }
    }

    /// Judges a request before its body is read. Gives the signed time, if there is one.
    pub fn screen(&self, head: &Head<'_>, now: Timestamp) -> Result<Option<i64>, Rejection> {
        self.if_fresh(self.sender.screen(head)?, now)
    }

    pub fn if_fresh(
        &self,
        signed_at: Option<i64>,
        now: Timestamp,
    ) -> Result<Option<i64>, Rejection> {
        match signed_at {
            Some(signed_at) if signed_at.abs_diff(now.as_second()) > self.tolerance.as_secs() => {
                Err(Rejection::StaleTimestamp)
            }
            signed_at => Ok(signed_at),
        }
    }

    /// The answer to a request by another method than POST.
    pub fn greet(&self, method: &str, head: &Head<'_>) -> Result<Reply, Rejection> {
        let reply = self.sender.scheme().answer_other(method, head, self.verify_token.as_ref())?;
        // This asks leave to post. With a wrong token every event would then be refused for good.
        if method == "OPTIONS" && self.sender.scheme().is_plain_token() {
            self.sender.verify(head, b"", self.keys(Timestamp::now()))?;
        }
        Ok(reply)
    }

    /// Gives the place of the secret that signed it.
    pub fn verify(
        &self,
        head: &Head<'_>,
        arrival: &Arrival,
        now: Timestamp,
    ) -> Result<usize, Rejection> {
        let keys = Keys { fetched: arrival.fetched_key.as_deref(), ..self.keys(now) };
        self.sender.verify(head, &arrival.signed, keys)
    }

    /// The only way from a request to a [`Delivery`]. `now` is when its head arrived.
    pub fn admit(
        self: &Arc<Self>,
        head: &Head<'_>,
        arrival: Arrival,
        now: Timestamp,
    ) -> Result<Admitted, Rejection> {
        if self.sender.is_probe(&arrival.signed) {
            if let Some(secret) = self.sender.offered_secret(&arrival.signed, self.keys(now)) {
                let mut offers = self.offered_secrets.lock();
                offers.insert(0, secret);
                offers.truncate(OFFERS_KEPT);
                tracing::warn!(
                    source = &*self.name,
                    "a secret was offered; `hookbus senders --offered` shows it"
                );
            }
            return Ok(Admitted::Handshake(Reply::EMPTY));
        }
        let signed_at = self.screen(head, now)?;
        let secret = self.verify(head, &arrival, now)?;
        let (key, _) = self.keys[secret].as_ref().ok_or(Rejection::WrongSignature)?;
        let body = arrival.inflated.unwrap_or(arrival.signed);
        let in_body = self.if_fresh(self.sender.scheme().time_in_body(head, &body)?, now)?;
        self.metrics.verified(secret, now.as_second(), signed_at.or(in_body));
        let verified_at = Instant::now();

        let contents = match self.sender.content(head, body.clone()) {
            Content::One(content) => vec![content],
            Content::Batch(contents) if contents.is_empty() => {
                return Ok(Admitted::Handshake(self.sender.profile().success.clone()));
            }
            Content::Batch(contents) => contents,
            Content::Unreadable(cause) => {
                let event = self.identify(head, body, Json::default(), now);
                let deliveries = vec![Delivery::judge(self, event, Err(cause.into()))];
                return Ok(Admitted::Deliveries { deliveries, verified_at });
            }
        };
        // One element must not answer for its batch, or the others would be lost.
        let is_alone = contents.len() == 1;
        let mut deliveries = Vec::with_capacity(contents.len());
        for content in contents {
            let document = json::scan(&content);
            let json = Json(document.as_ref().ok().map(|document| document.root()));
            if is_alone && let Some(reply) = self.sender.handshake(head, json, key) {
                return Ok(Admitted::Handshake(reply));
            }
            if let Some(url) = self.sender.publisher().and_then(|sender| sender.confirmation(json))
            {
                return Ok(Admitted::Confirm(url));
            }
            let event = self.identify(head, content.clone(), json, now);
            if event.event_type == TEST_TYPE && is_alone && event.body.len() <= MAX_PROBE_BYTES {
                return Ok(Admitted::Handshake(self.sender.profile().success.clone()));
            }
            deliveries.push(Delivery::of_scanned(self, event, &document));
        }
        Ok(Admitted::Deliveries { deliveries, verified_at })
    }

    pub fn adopt(self: &Arc<Self>, fetched: Fetched) -> Delivery {
        let Fetched { headers, body, recovered, tenant } = fetched;
        let head = Head { headers: &headers, public_url: "", path_and_query: "" };
        let document = json::scan(&body);
        let json = Json(document.as_ref().ok().map(|document| document.root()));
        let mut event =
            Event { recovered, ..self.identify(&head, body.clone(), json, Timestamp::now()) };
        event.facts.tenant = event.facts.tenant.or(tenant);
        Delivery::of_scanned(self, event, &document)
    }

    /// The ledger's key for one of its deliveries.
    pub fn key_of(&self, scope: Option<&str>, id: &str) -> Key {
        Key::of_delivery(&self.scoped_name(scope), &usable_id(id.as_bytes()))
    }

    /// The CloudEvents `source`.
    fn scoped_name(&self, scope: Option<&str>) -> String {
        let mut name = ["/", &self.name].concat();
        if let Some(scope) = scope {
            name.push('/');
            name.extend(utf8_percent_encode(scope, SCOPE_ESCAPED));
        }
        name
    }

    fn identify(&self, head: &Head<'_>, body: Bytes, json: Json<'_>, now: Timestamp) -> Event {
        self.identify_or(head, body, json, now, || Key(rand::random()))
    }

    fn identify_or(
        &self,
        head: &Head<'_>,
        body: Bytes,
        json: Json<'_>,
        now: Timestamp,
        made_up_id: impl FnOnce() -> Key,
    ) -> Event {
        let profile = self.sender.profile();
        let identity = self.sender.identify(head, &body, json);
        let passed_on = profile.headers.iter().filter_map(|name| {
            Some(((*name).into(), printable(head.text(name)?, MAX_ATTRIBUTE_BYTES).into()))
        });
        // Without the scope, which is unsigned and would let a replay pass for a first copy.
        // Without an ID, only its content can show that it is a resend.
        let of_content = || identity.id.is_none().then(|| self.sender.scheme().hash_content(&body));
        let fingerprint = identity
            .fingerprint
            .or_else(of_content)
            .map(|hash| Key::of(&[b"fingerprint", self.name.as_bytes(), &hash.to_be_bytes()]));
        // As an attribute for CloudEvents SDKs, and as a plain header for OpenTelemetry's.
        let traceparent = self.trace_ratio.and_then(traces::start);
        Event {
            source_name: self.name.clone(),
            source: self.scoped_name(identity.scope.as_deref()),
            id: identity.id.unwrap_or_else(|| made_up_id().to_string()),
            sender: profile.name.into(),
            event_type: printable(
                identity.event_type.as_deref().unwrap_or("unknown"),
                MAX_ATTRIBUTE_BYTES,
            )
            .replace('/', "."),
            received_at: Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now),
            facts: identity.facts,
            headers: passed_on
                .chain(traceparent.clone().map(|context| ("traceparent".into(), context)))
                .collect(),
            traceparent,
            fingerprint,
            recovered: false,
            is_json: json.exists(),
            body,
        }
    }
}

/// The sources of one config.
#[derive(Clone, Default)]
pub struct Sources {
    by_name: BTreeMap<Arc<str>, Arc<Source>>,
    by_path: HashMap<String, Arc<Source>>,
}

impl Sources {
    /// Gives the source that had this one's path already.
    pub fn insert(&mut self, source: Source) -> Option<Arc<Source>> {
        let source = Arc::new(source);
        self.by_name.insert(source.name.clone(), source.clone());
        source.takes_webhooks().then(|| self.by_path.insert(source.path.clone(), source))?
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Source>> {
        self.by_name.get(name)
    }

    /// What one sender's scheme has verified must not pass for another's after a reload.
    pub fn named_with_sender(&self, name: &str, sender: &str) -> Option<&Arc<Source>> {
        self.named(name).filter(|source| source.sender.profile().name == sender)
    }

    pub fn at(&self, path: &str) -> Option<&Arc<Source>> {
        self.by_path.get(path.strip_suffix('/').unwrap_or(path))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.by_name.values()
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        self.by_name.keys().cloned().collect()
    }

    pub fn longest_retention(&self) -> Duration {
        self.iter().map(|source| source.retention).max().unwrap_or_default()
    }

    pub fn destinations(&self) -> Destinations {
        self.iter().flat_map(|source| source.routes.destinations()).collect()
    }
}
