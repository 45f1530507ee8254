//! Checks a request's signature as its description says.

use std::borrow::Cow;

use super::Scheme;
use crate::json_text::looks_like_json;
use crate::outcome::Rejection::{self, MalformedSignature, MissingSignature};
use crate::sender::description::{Encoding, Place, Unit};
use crate::sender::parse::header::{Decoded, integer, items};
use crate::sender::parse::{batch, form};
use crate::sender::template::Part;
use crate::sender::{Head, Keys};

/// As seconds this is the year 5138, and as milliseconds 1973.
const LEAST_MILLISECONDS: i64 = 100_000_000_000;

/// The characters whose escapes HubSpot undoes before it signs a URL.
const DECODED: &str = ":/?@!$'()*,;";

impl Scheme {
    pub(in crate::sender) fn screen_head(&self, head: &Head<'_>) -> Result<Option<i64>, Rejection> {
        let place = self.description.signature.as_ref().ok_or(MissingSignature)?;
        if place.pointer.is_none() {
            let text = self.text_at(place, head, &[])?;
            self.signatures(place, head, &text).next().ok_or(MalformedSignature)?;
        }
        self.time_in_head(head)
    }

    pub(in crate::sender) fn time_in_head(
        &self,
        head: &Head<'_>,
    ) -> Result<Option<i64>, Rejection> {
        let place = self.description.timestamp.as_ref().filter(|place| place.pointer.is_none());
        place.map(|_| self.seconds(&self.time_text(head, &[])?)).transpose()
    }

    /// The signed time in seconds, for a sender that puts it in the body.
    pub fn time_in_body(&self, head: &Head<'_>, body: &[u8]) -> Result<Option<i64>, Rejection> {
        let place = self.description.timestamp.as_ref().filter(|place| place.pointer.is_some());
        place.map(|_| self.seconds(&self.time_text(head, body)?)).transpose()
    }

    pub(in crate::sender) fn verify_request(
        &self,
        head: &Head<'_>,
        body: &[u8],
        keys: Keys<'_>,
    ) -> Result<usize, Rejection> {
        let place = self.description.signature.as_ref().ok_or(MissingSignature)?;
        let verify = |element: &[u8]| {
            let text = self.text_at(place, head, element)?;
            let parts = self.signed_parts(head, body, element)?;
            keys.find(|key| {
                key.made(self.signatures(place, head, &text), self.description.algorithm, &parts)
            })
        };
        match (&place.pointer, &self.description.batch) {
            // Each element has its own signature, and one forged element condemns the request.
            (Some(_), Some(pointer)) => {
                let elements = batch::elements(body, pointer).or(Err(MalformedSignature))?;
                elements
                    .into_iter()
                    .try_fold(None, |_, element| verify(element).map(Some))?
                    .ok_or(MissingSignature)
            }
            _ => verify(body),
        }
    }

    /// The signed bytes, in pieces so that the body is not copied.
    pub(in crate::sender) fn signed_parts<'a>(
        &self,
        head: &Head<'a>,
        body: &'a [u8],
        element: &'a [u8],
    ) -> Result<Vec<Cow<'a, [u8]>>, Rejection> {
        let bytes = |text: Cow<'a, str>| match text {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into()),
        };
        let template: &'static [Part] = self.description.signed_parts();
        let mut parts = Vec::with_capacity(template.len());
        for part in template {
            parts.push(match part {
                Part::Literal(text) => text.as_bytes().into(),
                Part::Body => body.into(),
                Part::Payload => {
                    let payload = if looks_like_json(body) { None } else { form::payload(body) };
                    payload.map_or(body.into(), |payload| Vec::from(payload).into())
                }
                Part::Timestamp => bytes(self.time_text(head, body)?),
                Part::Header(name) => {
                    head.required(self.header_name(head, name))?.as_bytes().into()
                }
                Part::Query(name) => bytes(head.query_field(name).ok_or(MissingSignature)?),
                Part::Pointer(pointer) => bytes(
                    batch::text(element, pointer).or(Err(MalformedSignature))?.unwrap_or_default(),
                ),
                Part::Has(_) => continue,
                Part::Url => bytes(head.url().into()),
                Part::DecodedUrl => {
                    let decode = |url: String, c: char| {
                        url.replace(&format!("%{:02X}", c as u8), &c.to_string())
                    };
                    bytes(DECODED.chars().fold(head.url(), decode).into())
                }
            });
        }
        Ok(parts)
    }

    fn text_at<'a>(
        &self,
        place: &Place,
        head: &Head<'a>,
        json: &'a [u8],
    ) -> Result<Cow<'a, str>, Rejection> {
        match place {
            Place { header: Some(name), .. } => {
                head.required(self.header_name(head, name)).map(Cow::from)
            }
            Place { pointer: Some(pointer), .. } => {
                batch::text(json, pointer).or(Err(MalformedSignature))?.ok_or(MissingSignature)
            }
            Place { query, .. } => {
                query.as_ref().and_then(|name| head.query_field(name)).ok_or(MissingSignature)
            }
        }
    }

    fn signatures<'a>(
        &self,
        place: &'static Place,
        head: &'a Head<'_>,
        text: &'a str,
    ) -> impl Iterator<Item = Decoded> {
        let (encoding, length) =
            (self.description.signature_encoding(), self.description.algorithm.mac_bytes());
        let texts = [text].into_iter().chain(place.also.iter().filter_map(|name| head.text(name)));
        texts.flat_map(|text| items(text, place.separator, &place.prefix)).filter_map(move |item| {
            match encoding {
                Encoding::Hex => {
                    Decoded::hex(item).filter(|mac| length.is_none_or(|length| mac.len() == length))
                }
                Encoding::Base64 => Decoded::base64(item),
                Encoding::Plain => Decoded::plain(item),
            }
        })
    }

    fn time_text<'a>(&self, head: &Head<'a>, body: &'a [u8]) -> Result<Cow<'a, str>, Rejection> {
        let place = self.description.timestamp.as_ref().ok_or(MissingSignature)?;
        let first = |text| items(text, place.separator, &place.prefix).next();
        match self.text_at(place, head, body)? {
            Cow::Borrowed(text) => first(text).map(Cow::from),
            Cow::Owned(text) => items(&text, place.separator, &place.prefix)
                .next()
                .map(|time| time.to_owned().into()),
        }
        .ok_or(MalformedSignature)
    }

    fn seconds(&self, text: &str) -> Result<i64, Rejection> {
        match self.description.unit {
            Unit::Seconds => integer(text),
            Unit::Milliseconds => integer(text).map(|time| time / 1000),
            Unit::SecondsOrMilliseconds => {
                integer(text).map(|time| if time < LEAST_MILLISECONDS { time } else { time / 1000 })
            }
            Unit::Rfc3339 => text.parse().ok().map(jiff::Timestamp::as_second),
        }
        .ok_or(MalformedSignature)
    }
}
