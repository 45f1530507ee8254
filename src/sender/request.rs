//! A request as a sender's code reads it, and as `send` writes it.

use std::borrow::Cow;

use http::HeaderMap;

use crate::outcome::Rejection;

pub const JSON: &str = "application/json";
pub const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub headers: &'a HeaderMap,
    /// From the config, without a final slash. The request's own `Host` is never believed.
    pub public_url: &'a str,
    pub path_and_query: &'a str,
}

impl<'a> Head<'a> {
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.headers.get(name)?.to_str().ok().filter(|text| !text.is_empty())
    }

    /// A header without which there is no signature to check.
    pub(super) fn required(&self, name: &str) -> Result<&'a str, Rejection> {
        self.headers
            .get(name)
            .ok_or(Rejection::MissingSignature)?
            .to_str()
            .map_err(|_| Rejection::MalformedSignature)
    }

    pub(super) fn url(&self) -> String {
        [self.public_url, self.path_and_query].concat()
    }

    pub(super) fn query_field(&self, wanted: &str) -> Option<Cow<'a, str>> {
        let mut fields = form_urlencoded::parse(self.query().as_bytes());
        fields.find(|(name, value)| name == wanted && !value.is_empty()).map(|(_, value)| value)
    }

    pub(super) fn query(&self) -> &'a str {
        self.path_and_query.split_once('?').map_or("", |(_, query)| query)
    }
}

/// A delivery to be signed.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    /// The source's public URL.
    pub url: &'a str,
    pub event_type: &'a str,
    pub id: &'a str,
    pub body: &'a [u8],
    pub now_seconds: i64,
}

#[derive(Debug, Clone, Default)]
pub struct Signed {
    pub headers: Vec<(&'static str, String)>,
    /// To be added to the URL, with its `?`.
    pub query: String,
    /// To be posted instead of the draft's, where the signature or its time is in the body.
    pub body: Option<Vec<u8>>,
}

impl Signed {
    pub(super) fn new(
        content_type: &str,
        headers: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Self {
        Self {
            headers: std::iter::once(("content-type", content_type.into()))
                .chain(headers)
                .collect(),
            query: String::new(),
            body: None,
        }
    }
}
