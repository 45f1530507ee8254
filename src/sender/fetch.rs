//! Fetches the keys that a sender publishes, and confirms its subscriptions.

mod cache;
mod ration;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use url::Url;

use super::key::Algorithm;
use super::public_key::{PublicKey, key_of_certificate};
use super::{Head, Keys};
use crate::event::json::Json;
use crate::http_client::{self, Answered};
use crate::outcome::Rejection;
use cache::{Attempts, Document, FRESH_FOR, Proven, USABLE_FOR};

const TIME_LIMIT: Duration = Duration::from_secs(3);
const MAX_DOCUMENT_BYTES: usize = 64 << 10;

/// A sender that signs for all its customers with keys that it publishes.
pub trait Publisher: Sync {
    /// Refuses another's account, and a URL that is not the sender's own, before any fetch.
    fn locate(&self, head: &Head<'_>, body: &[u8], keys: Keys<'_>) -> Result<Location, Rejection>;

    /// The URL to visit, if this verified body asks for that.
    fn confirmation(&self, _json: Json<'_>) -> Option<Url> {
        None
    }
}

pub struct Location {
    pub url: Url,
    /// Which key, where the document is a JSON object of certificates. Otherwise empty.
    pub name: String,
    claim: Arc<Claim>,
}

impl Location {
    pub(super) fn new(url: Url, claim: Claim) -> Self {
        Self { url, name: String::new(), claim: Arc::new(claim) }
    }

    pub(super) fn named(self, name: String) -> Self {
        Self { name, ..self }
    }
}

/// What a request says that the key has signed. A key is kept only once such a claim was true.
pub(super) struct Claim {
    pub algorithm: Algorithm,
    pub signature: Vec<u8>,
    /// Any one of these.
    pub texts: Vec<String>,
}

impl Claim {
    pub fn is_by(&self, key: &[u8]) -> bool {
        PublicKey::new(self.algorithm, key.into()).is_ok_and(|key| {
            self.texts.iter().any(|text| key.verifies(text.as_bytes(), &self.signature))
        })
    }
}

/// An HTTPS URL with nothing but a host, a path and perhaps a query.
pub(super) fn plain_https(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        url.scheme() == "https"
            && url.port().is_none()
            && url.username().is_empty()
            && url.password().is_none()
            && url.fragment().is_none()
    })
}

pub struct Fetcher {
    /// Stands in for the sender's hosts.
    via: Option<Url>,
    client: OnceCell<reqwest::Client>,
    proven: &'static Proven,
    attempts: Mutex<Attempts>,
}

impl Fetcher {
    pub fn new(via: Option<Url>) -> Self {
        // One for the process, since a reload makes every source anew.
        static PROVEN: LazyLock<Proven> = LazyLock::new(Proven::default);
        Self { via, client: OnceCell::new(), proven: &PROVEN, attempts: Mutex::default() }
    }

    /// `None` if the sender publishes no key of that name. An error says nothing about the request.
    pub async fn key(&self, location: &Location) -> anyhow::Result<Option<Arc<[u8]>>> {
        let key = self.key_at(location, Instant::now()).await;
        key.with_context(|| format!("cannot fetch {}", location.url))
    }

    async fn key_at(&self, location: &Location, now: Instant) -> anyhow::Result<Option<Arc<[u8]>>> {
        let url = self.address(&location.url)?;
        let proven = self.proven.get(&url);
        let known = |within: Duration| {
            let document = proven.as_ref().filter(|document| now - document.fetched_at < within)?;
            document.keys.get(&location.name).cloned()
        };
        if let Some(key) = known(FRESH_FOR) {
            return Ok(Some(key));
        }
        let attempt = self.attempts.lock().join(&url, proven.is_some(), now)?;
        let document = match attempt.get_or_init(|| self.document(&url, now)).await {
            Ok(document) => document,
            Err(error) => return known(USABLE_FOR).map(Some).ok_or_else(|| anyhow!("{error:#}")),
        };
        let key = document.keys.get(&location.name).cloned();
        let (claim, own) = (location.claim.clone(), key.clone());
        let is_true = move || own.is_some_and(|key| claim.is_by(&key));
        if proven.is_some() || spawn_blocking(is_true).await? {
            self.proven.keep(url, document.clone());
        }
        Ok(key)
    }

    pub async fn confirm(&self, url: &Url) -> anyhow::Result<()> {
        let visit = in_time(self.get(self.address(url)?)).await;
        visit.map(drop).context("cannot confirm the subscription")
    }

    fn address(&self, url: &Url) -> anyhow::Result<Url> {
        let Some(via) = &self.via else { return Ok(url.clone()) };
        let (base, host) = (via.as_str().trim_end_matches('/'), url.host_str().unwrap_or_default());
        Ok(format!("{base}/{host}{}", &url[url::Position::BeforePath..]).parse()?)
    }

    async fn document(&self, address: &Url, now: Instant) -> anyhow::Result<Arc<Document>> {
        let bytes = in_time(self.get(address.clone())).await?;
        let keys = read(&bytes).context("it holds no certificate")?;
        Ok(Arc::new(Document { fetched_at: now, keys }))
    }

    async fn get(&self, address: Url) -> anyhow::Result<Vec<u8>> {
        let build = || async {
            let client = http_client::builder();
            if self.via.is_some() { client.no_proxy() } else { client }.build()
        };
        let request = self.client.get_or_try_init(build).await?.get(address);
        // A confirmation's URL holds a token, which must stay out of the log.
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), Answered(response.status()));
        let body = http_client::read_body(&mut response, MAX_DOCUMENT_BYTES).await;
        body.map_err(reqwest::Error::without_url)?.context("the answer is too long")
    }
}

async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(TIME_LIMIT, work).await.context("no answer in time")?
}

fn read(bytes: &[u8]) -> Option<BTreeMap<String, Arc<[u8]>>> {
    let named: BTreeMap<String, String> = serde_json::from_slice(bytes)
        .unwrap_or_else(|_| [(String::new(), String::from_utf8_lossy(bytes).into())].into());
    let key = |(name, pem): (_, String)| Some((name, key_of_certificate(pem.as_bytes())?.into()));
    Some(named.into_iter().filter_map(key).collect::<BTreeMap<_, _>>())
        .filter(|keys| !keys.is_empty())
}
