//! Finds a verified body's events, and the ID, type and attributes of each.

use std::borrow::Cow;

use bytes::Bytes;

use super::Scheme;
use crate::event::json::Json;
use crate::event::text::usable_id;
use crate::event::{Facts, Key};
use crate::json_text::looks_like_json;
use crate::sender::description::Form;
use crate::sender::parse::{batch, form};
use crate::sender::template::{Choices, Part, Template};
use crate::sender::{Content, Head, Identity, attribute, fingerprint, moment};

/// What templates are filled from.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub scheme: &'a Scheme,
    pub head: &'a Head<'a>,
    pub json: Json<'a>,
}

impl<'a> Values<'a> {
    pub fn text(self, part: &'a Part) -> Option<Cow<'a, str>> {
        match part {
            Part::Literal(text) => Some(text.into()),
            Part::Header(name) => {
                self.head.text(self.scheme.header_name(self.head, name)).map(Cow::from)
            }
            Part::Query(name) => self.head.query_field(name),
            Part::Pointer(pointer) => self.json.at(pointer).text(),
            Part::Has(pointer) => self.json.at(pointer).exists().then(Cow::default),
            _ => None,
        }
    }

    pub fn fill(self, template: &'a Template) -> Option<Cow<'a, str>> {
        template.fill(|part| self.text(part))
    }

    fn first(self, choices: &'a Choices) -> Option<Cow<'a, str>> {
        choices.0.iter().find_map(|template| self.fill(template))
    }

    /// One value is the ID as it is. Several are hashed, since joining them could merge two IDs.
    fn id(self, template: &'a Template, content: &'a [u8]) -> Option<String> {
        let bytes = |part: &'a Part| match part {
            Part::Header(name) => {
                let value = self.head.headers.get(self.scheme.header_name(self.head, name))?;
                (!value.is_empty()).then(|| Cow::Borrowed(value.as_bytes()))
            }
            Part::Body => Some(self.scheme.steady(content)),
            _ => self.text(part).map(|text| match text {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            }),
        };
        let is_condition = |part: &&Part| matches!(part, Part::Has(_));
        template
            .parts
            .iter()
            .filter(is_condition)
            .try_for_each(|part| self.text(part).map(drop))?;
        let mut parts = template.parts.iter().filter(|part| !is_condition(part));
        match (parts.clone().count(), parts.clone().next()?) {
            (1, only) if *only != Part::Body => bytes(only).map(|id| usable_id(&id)),
            _ => {
                let parts = parts.by_ref().map(bytes).collect::<Option<Vec<_>>>()?;
                Some(Key::of(&parts.iter().map(|part| &**part).collect::<Vec<_>>()).to_string())
            }
        }
    }

    fn moment(self, template: &'a Template) -> Option<jiff::Timestamp> {
        match &template.parts[..] {
            [Part::Pointer(pointer)] => moment(self.json.at(pointer)),
            _ => self.fill(template)?.parse().ok(),
        }
    }
}

impl Scheme {
    pub(in crate::sender) fn has_probe_field(&self, body: &[u8]) -> bool {
        let Some(probe) = self.description.probe.as_ref().map(String::as_bytes) else {
            return false;
        };
        let matches =
            |field: &[u8]| field == probe || probe.ends_with(b"=") && field.starts_with(probe);
        !looks_like_json(body) && body.split(|byte| *byte == b'&').any(matches)
    }

    pub fn takes_fields(&self) -> bool {
        self.description.form == Some(Form::Fields)
    }

    pub fn split(&self, body: Bytes) -> Content {
        let body = match self.description.form.filter(|_| !looks_like_json(&body)) {
            None => body,
            Some(kind) => match form::payload(&body) {
                Some(payload) => payload,
                None if kind == Form::Fields && body.contains(&b'=') => {
                    return Content::of_form(&body);
                }
                None => body,
            },
        };
        let Some(pointer) = &self.description.batch else { return Content::One(body) };
        batch::elements(&body, pointer).map_or_else(Content::Unreadable, |elements| {
            Content::Batch(elements.into_iter().map(|element| body.slice_ref(element)).collect())
        })
    }

    pub(in crate::sender) fn identity(
        &self,
        head: &Head<'_>,
        content: &[u8],
        json: Json<'_>,
    ) -> Identity {
        let (description, values) = (self.description, Values { scheme: self, head, json });
        let id = |choices: &'static Choices| {
            choices.0.iter().find_map(|template| values.id(template, content))
        };
        Identity {
            id: id(&description.id),
            scope: id(&description.scope),
            event_type: values.first(&description.event_type).map(Cow::into_owned),
            facts: Facts {
                subject: attribute(values.first(&description.subject)),
                tenant: attribute(values.first(&description.tenant)),
                livemode: description
                    .livemode
                    .as_ref()
                    .and_then(|pointer| json.at(pointer).boolean()),
                api_version: attribute(values.first(&description.api_version)),
                occurred_at: description
                    .occurred_at
                    .0
                    .iter()
                    .find_map(|template| values.moment(template)),
            },
            fingerprint: self.needs_fingerprint.then(|| self.fingerprint(head, content)).flatten(),
        }
    }

    /// Of signed content only, or a replay could pass for a first copy by changing the rest.
    fn fingerprint(&self, head: &Head<'_>, content: &[u8]) -> Option<u128> {
        match self.signs_values() && !self.description.signs_body() {
            true => fingerprint(&self.signed_parts(head, content, content).ok()?.concat()),
            false => fingerprint(content),
        }
    }

    /// Equal for every attempt at one event.
    pub fn hash_content(&self, content: &[u8]) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&self.steady(content))
    }

    pub fn has_batches(&self) -> bool {
        self.description.batch.is_some()
    }

    /// The content without the members that change between attempts.
    fn steady<'a>(&self, content: &'a [u8]) -> Cow<'a, [u8]> {
        let (volatile, mut kept) = (&self.description.volatile, String::new());
        let is_read = !volatile.is_empty()
            && batch::walk(content, |name, value| {
                if !volatile.iter().any(|volatile| Some(&**volatile) == name) {
                    let name = name.unwrap_or_default();
                    kept += &format!("{} {name}{value},", name.len());
                }
                true
            });
        if is_read { kept.into_bytes().into() } else { content.into() }
    }
}
