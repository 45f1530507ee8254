//! CloudEvents' NATS binding, binary mode.

use std::borrow::Cow;
use std::sync::LazyLock;

use async_nats::header::{NATS_EXPECTED_STREAM, NATS_MESSAGE_ID};
use async_nats::{HeaderMap, HeaderName};
use percent_encoding::percent_decode_str;

use crate::event::text::{header_escaped, push_tokens};
use crate::event::{Attribute, Message, Received};

const PREFIX: &str = "ce-";

static NAMES: LazyLock<Vec<HeaderName>> = LazyLock::new(|| {
    Attribute::header_names(PREFIX)
        .into_iter()
        .map(|name| HeaderName::from_static(name.leak()))
        .collect()
});

pub fn subject(prefix: &str, message: &Message<'_>) -> String {
    let mut subject = String::with_capacity(96);
    subject.extend([prefix, ".", &message.destination.name]);
    if !message.destination.quarantine {
        push_tokens(&mut subject, &message.event.event_type);
    }
    subject
}

pub fn headers(message: &Message<'_>, stream: &str, with_id: bool) -> HeaderMap {
    let event = message.event;
    let mut headers = HeaderMap::new();
    if with_id {
        // A source holds no colon, so two deliveries never share this.
        headers.insert(NATS_MESSAGE_ID, [&event.source, ":", &header_escaped(&event.id)].concat());
    }
    headers.insert(NATS_EXPECTED_STREAM, stream);
    headers.insert(HeaderName::from_static("ce-datacontenttype"), message.content_type());
    message.for_each_attribute(|attribute, value| {
        headers.insert(NAMES[attribute as usize].clone(), header_escaped(value))
    });
    for (name, value) in &event.headers {
        let name = match name {
            Cow::Borrowed(name) => Ok(HeaderName::from_static(name)),
            Cow::Owned(name) => name.parse(),
        };
        if let Ok(name) = name {
            headers.insert(name, value.as_str());
        }
    }
    headers
}

pub fn received(message: &async_nats::Message) -> Received {
    let mut received = Received {
        destination: message.subject.to_string(),
        body: message.payload.clone(),
        ..Received::default()
    };
    for (name, values) in message.headers.iter().flat_map(HeaderMap::iter) {
        let (name, value): (&str, _) =
            (name.as_ref(), values.first().map_or("", |value| value.as_str()));
        if name.starts_with(PREFIX) {
            received.add_header(PREFIX, name, percent_decode_str(value).decode_utf8_lossy().into());
        } else if !name.starts_with("Nats-") {
            received.add_header(PREFIX, name, value.into());
        }
    }
    received
}
