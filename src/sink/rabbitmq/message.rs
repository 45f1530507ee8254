//! CloudEvents in binary mode, named as AMQP 1.0's binding names them.

use std::sync::LazyLock;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::event::text::push_tokens;
use crate::event::{Attribute, Message, Received};

const PREFIX: &str = "cloudEvents_";
const PERSISTENT: u8 = 2;

static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| Attribute::header_names(PREFIX));

pub fn routing_key(message: &Message<'_>) -> String {
    let mut key = message.destination.name.to_string();
    push_tokens(&mut key, &message.event.event_type);
    key
}

pub fn properties(message: &Message<'_>) -> BasicProperties {
    let mut headers = FieldTable::default();
    let mut add = |name: &str, value: &str| {
        if let Ok(name) = ShortString::try_new(name) {
            headers.insert(name, AMQPValue::LongString(value.into()));
        }
    };
    message.for_each_attribute(|attribute, value| add(&NAMES[attribute as usize], value));
    for (name, value) in &message.event.headers {
        add(name, value);
    }
    BasicProperties::default()
        .with_message_id(ShortString::try_new(message.event.id.as_str()).unwrap_or_default())
        .with_content_type(message.content_type().into())
        .with_delivery_mode(PERSISTENT)
        .with_headers(headers)
}

pub fn received(
    destination: String,
    properties: &BasicProperties,
    body: impl Into<bytes::Bytes>,
) -> Received {
    let mut received = Received { destination, body: body.into(), ..Received::default() };
    if let Some(content_type) = properties.content_type() {
        received.add_header(PREFIX, "content-type", content_type.to_string());
    }
    for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
        if let AMQPValue::LongString(value) = value {
            received.add_header(PREFIX, name.as_str(), value.to_string());
        }
    }
    received
}
