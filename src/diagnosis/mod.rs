//! Says why a request was rejected, by trying what it might have been meant for.
//!
//! It only ever asks a sender whether a signature is right, so it holds no correct one to show.

mod encodings;
mod head;
mod signature;
pub mod specimen;

use std::net::IpAddr;
use std::sync::Arc;

use http::Method;
use http::request::Parts;
use jiff::Timestamp;
use serde::Serialize;
use tokio::runtime::Handle;

use crate::outcome::Rejection;
use crate::sender::Head;
use crate::source::{Source, Sources};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Verifies,
    Clock,
    ExpiredSecret,
    OtherSource,
    OtherSender,
    PublicUrl,
    Reencoded,
    MissingHeader,
    MalformedSignature,
    NoSecretMatches,
    /// The body or the sender's key is not at hand.
    Undecided,
    Address,
    Method,
    Handshake,
    IncompleteBody,
    BodyTooLarge,
}

#[derive(Debug, Clone, Serialize)]
pub struct Diagnosis {
    pub cause: Cause,
    pub sentence: String,
    pub advice: String,
}

impl Cause {
    fn told(self, sentence: impl Into<String>, advice: impl Into<String>) -> Diagnosis {
        Diagnosis { cause: self, sentence: sentence.into(), advice: advice.into() }
    }
}

/// A request to a source, and all that is known of it.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub sources: &'a Sources,
    pub source: &'a Source,
    pub request: &'a Parts,
    /// The error says how to get it.
    pub body: Result<&'a [u8], &'a str>,
    pub received_at: Timestamp,
    /// What the front said, if it saw the request.
    pub rejection: Option<Rejection>,
    pub address: Option<IpAddr>,
    /// For a sender that publishes its keys.
    pub fetched_key: Option<&'a [u8]>,
}

impl<'a> Case<'a> {
    fn head(&self) -> Head<'a> {
        self.source.head(self.request)
    }

    fn sender_title(&self) -> &'static str {
        specimen::title(self.source.sender)
    }

    /// Asks the sender's own hosts, as the front does. Blocks.
    pub fn fetch_key(&self) -> Option<Arc<[u8]>> {
        let location = self.key_location(self.body.ok()?)?;
        Handle::current().block_on(self.source.fetcher.key(&location)).ok()?
    }

    /// Blocks: it reads files, and hashes the body many times.
    pub fn diagnose(&self) -> Diagnosis {
        if let Some(diagnosis) = self.before_signature() {
            return diagnosis;
        }
        let signed_at = match self.source.sender.screen(&self.head()) {
            Ok(signed_at) => signed_at,
            Err(rejection) => return self.explain_head(rejection),
        };
        let sender = self.source.sender;
        let needs_body = !sender.scheme().is_plain_token() || specimen::signs_in_body(sender);
        let body = match self.body {
            Ok(body) => body,
            Err(_) if !needs_body => &[],
            Err(advice) => {
                return self.clock(signed_at).unwrap_or_else(|| self.headers_alone(advice));
            }
        };
        let inflated = encodings::inflated(body);
        let content = inflated.as_deref().unwrap_or(body);
        if let Some(diagnosis) =
            self.explain_signature(if sender.signs_content() { content } else { body })
        {
            return diagnosis;
        }
        match sender.scheme().time_in_body(&self.head(), content) {
            Ok(in_body) => self.clock(signed_at.or(in_body)).unwrap_or_else(|| self.verifies()),
            Err(rejection) => self.explain_head(rejection),
        }
    }

    fn before_signature(&self) -> Option<Diagnosis> {
        let (name, method) = (&self.source.name, &self.request.method);
        let is_too_large = self.body.is_ok_and(|body| body.len() > self.source.max_body_bytes);
        Some(match self.rejection.or(is_too_large.then_some(Rejection::BodyTooLarge)) {
            Some(Rejection::AddressNotAllowed) => Cause::Address.told(
                format!(
                    "It came from {}, which the `allow` list of source `{name}` does not cover.",
                    self.address.map_or("an unreadable address".into(), |ip| ip.to_string())
                ),
                "If that is your proxy, add it to `trusted_proxies`. If it is the sender, add it to `allow`.",
            ),
            Some(Rejection::IncompleteBody) => Cause::IncompleteBody.told(
                "The body broke off, or did not arrive within `limits.body_timeout`.",
                "Look at the timeouts of the proxies on the way.",
            ),
            Some(Rejection::BodyTooLarge) => Cause::BodyTooLarge.told(
                format!(
                    "The body is larger than the {} that source `{name}` takes.",
                    bytesize::ByteSize(self.source.max_body_bytes as u64)
                ),
                "Raise `max_body` on the source.",
            ),
            _ if method == Method::POST => return None,
            _ => match self.source.greet(method.as_str(), &self.head()) {
                Ok(_) => self.verifies(),
                Err(Rejection::MethodNotAllowed) => Cause::Method.told(
                    format!("It came by {method:.20}, and deliveries come by POST.", method = method.as_str()),
                    "A browser does that, and so does a sender that follows a redirect. Give the sender the final URL, with https://.",
                ),
                Err(_) => Cause::Handshake.told(
                    format!("It is a handshake without the token that source `{name}` expects."),
                    "Give the sender the source's `verify_token`, or its secret if it has none.",
                ),
            },
        })
    }

    fn clock(&self, signed_at: Option<i64>) -> Option<Diagnosis> {
        self.source.if_fresh(signed_at, self.received_at).err()?;
        let (signed_at, now) = (signed_at?, self.received_at.as_second());
        let (gap, allowed) = (span(signed_at.abs_diff(now)), span(self.source.tolerance.as_secs()));
        let (when, or_else) = match signed_at < now {
            true => ("before", " If both are right, it is an old request that was sent again."),
            false => ("after", ""),
        };
        let caveat = if self.body.is_ok() { "" } else { " Its signature was not checked." };
        Some(Cause::Clock.told(
            format!(
                "The clock is {gap} off: it was signed that long {when} it arrived, and the tolerance is {allowed}."
            ),
            format!("Check the time on this host and on the sender's.{or_else}{caveat}"),
        ))
    }

    fn verifies(&self) -> Diagnosis {
        let name = &self.source.name;
        match self.rejection {
            Some(_) => Cause::Verifies.told(
                format!("It verifies for source `{name}` with the config as it is now."),
                "Have the sender send it again.",
            ),
            None => Cause::Verifies.told(
                format!("It verifies for source `{name}`."),
                "If the server rejects it, the server has other secrets than this config, or the request changes on its way there.",
            ),
        }
    }
}

/// In the largest unit that still tells enough.
fn span(seconds: u64) -> String {
    let units = [(365 * 86_400, "year"), (86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "second"));
    let count = seconds.saturating_add(size / 2) / size;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}
