//! Twilio signs the public URL, then a form's sorted fields. A JSON body's hash is in that URL.

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::event::text::usable_id;
use crate::json_text::looks_like_json;
use crate::sender::key::{Algorithm, from_base64, to_base64};
use crate::sender::parse::form;
use crate::sender::request::{FORM, JSON};
use crate::sender::*;

const SIGNATURE: &str = "x-twilio-signature";
const TOKEN: &str = "i-twilio-idempotency-token";

/// Twilio sends no type. The first of these fields that a callback has gives it one.
const STATUS_FIELDS: [(&str, &str); 5] = [
    ("MessageStatus", "message"),
    ("SmsStatus", "message"),
    ("TranscriptionStatus", "transcription"),
    ("RecordingStatus", "recording"),
    ("CallStatus", "call"),
];

pub struct Twilio(pub Scheme);

fn parse(head: &Head<'_>) -> Result<(Algorithm, Vec<u8>), Rejection> {
    let signature = from_base64(head.required(SIGNATURE)?)?;
    let settings = head.text("x-twilio-webhooks-signature-settings").unwrap_or_default();
    match settings.split(',').find_map(|item| item.trim().strip_prefix("algorithm=")) {
        None | Some("HMAC_SHA1") => Ok((Algorithm::HmacSha1, signature)),
        Some("HMAC_SHA256") => Ok((Algorithm::HmacSha256, signature)),
        Some(_) => Err(Rejection::MalformedSignature),
    }
}

fn body_hash<'a>(head: &Head<'a>) -> Option<&'a str> {
    head.query().split('&').find_map(|field| field.strip_prefix("bodySHA256="))
}

fn hash_from_hex(text: &str) -> Result<[u8; 32], Rejection> {
    hex::FromHex::from_hex(text).or(Err(Rejection::MalformedSignature))
}

/// Names in order, each before each of its distinct values.
fn signed_fields(body: &[u8]) -> Option<String> {
    let mut fields = form::fields(body)?;
    fields.sort_unstable();
    fields.dedup();
    Some(fields.iter().flat_map(|(name, value)| [&**name, &**value]).collect())
}

/// Twilio keeps the port for some products and drops it for others.
fn with_and_without_port(public_url: &str) -> [String; 2] {
    let (scheme, rest) = public_url.split_once("://").unwrap_or(("https", public_url));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let other = match authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
        Some((host, _)) => host.into(),
        None => format!("{authority}:{}", if scheme == "https" { 443 } else { 80 }),
    };
    [public_url.into(), format!("{scheme}://{other}{path}")]
}

/// An element of an Event Streams batch, which is a CloudEvent already.
fn identify_streamed(json: Json<'_>) -> Identity {
    let facts = Facts {
        subject: first_text(json, &["/data/messageSid", "/data/callSid", "/subject"]),
        tenant: first_text(json, &["/data/accountSid", "/data/account_sid"]),
        occurred_at: moment(json.get("time")),
        ..Facts::default()
    };
    Identity {
        id: json.get("id").text().map(|id| usable_id(id.as_bytes())),
        event_type: first_text(json, &["/type"]),
        facts,
        ..Identity::default()
    }
}

/// The same for every attempt. The order of a form's fields is not signed, so it must not count.
fn steady_hash(content: &[u8], json: Json<'_>) -> u128 {
    // Conversations counts its attempts in the body.
    let as_first_attempt = || {
        json.get("RetryCount").text().filter(|count| count != "0")?;
        let mut fields: serde_json::Map<_, _> = serde_json::from_slice(content).ok()?;
        fields.insert("RetryCount".into(), "0".into());
        let first = serde_json::to_vec(&fields).ok()?;
        Some(Json(Some(crate::event::json::scan(&first).ok()?.root())).content_hash())
    };
    match json.exists() {
        true => as_first_attempt().unwrap_or_else(|| json.content_hash()),
        false => xxhash_rust::xxh3::xxh3_128(content),
    }
}

impl Sender for Twilio {
    fn scheme(&self) -> &Scheme {
        &self.0
    }

    fn cost_per_byte(&self) -> usize {
        crate::sender::FORM_COST_PER_BYTE
    }

    fn signs_url(&self) -> bool {
        true
    }

    /// A body is read as a form, whose bytes are signed only once they are decoded.
    fn signs_content(&self) -> bool {
        true
    }

    fn screen(&self, head: &Head<'_>) -> Result<Option<i64>, Rejection> {
        parse(head).map(|_| None)
    }

    fn verify(&self, head: &Head<'_>, body: &[u8], keys: Keys<'_>) -> Result<usize, Rejection> {
        let (hash, signature) = parse(head)?;
        let fields = match body_hash(head) {
            Some(claimed) if bool::from(Sha256::digest(body).ct_eq(&hash_from_hex(claimed)?)) => {
                String::new()
            }
            Some(_) => return Err(Rejection::WrongSignature),
            // Any other body is read as a form, so no byte of it can slip past the signature.
            None => signed_fields(body).ok_or(Rejection::MalformedSignature)?,
        };
        let bases = with_and_without_port(head.public_url);
        keys.find(|key| {
            bases.iter().any(|base| {
                key.made(
                    [&*signature],
                    hash,
                    &[base.as_bytes(), head.path_and_query.as_bytes(), fields.as_bytes()],
                )
            })
        })
    }

    fn content(&self, head: &Head<'_>, body: Bytes) -> Content {
        if body_hash(head).is_none() {
            return Content::of_form(&body);
        }
        match serde_json::from_slice::<Vec<&RawValue>>(&body) {
            Ok(elements) if !elements.is_empty() => Content::Batch(
                elements.iter().map(|element| body.slice_ref(element.get().as_bytes())).collect(),
            ),
            _ => Content::One(body),
        }
    }

    fn identify(&self, head: &Head<'_>, content: &[u8], json: Json<'_>) -> Identity {
        if json.get("specversion").exists() && body_hash(head).is_some() {
            return identify_streamed(json);
        }
        let content_hash = steady_hash(content, json);
        let signed = [head.query().as_bytes(), &content_hash.to_be_bytes()];
        // A SID names the message or call, not the callback. Without the token, equal content is
        // one event only for a message or a numbered status: a caller may press 1 twice.
        let token = head.text(TOKEN);
        let is_distinctive = token.is_some()
            || ["MessageSid", "SmsSid", "SequenceNumber"]
                .iter()
                .any(|name| json.get(name).exists());
        let status = STATUS_FIELDS
            .iter()
            .find_map(|(name, kind)| Some(with_action(kind, Some(&json.get(name).text()?))));
        let time = json.get("Timestamp");
        Identity {
            id: id_of_content(&[signed[0], signed[1], token.unwrap_or_default().as_bytes()])
                .filter(|_| is_distinctive),
            scope: None,
            event_type: status
                .or_else(|| first_text(json, &["/EventType", "/StatusCallbackEvent"]))
                .or(Some("callback".into())),
            facts: Facts {
                subject: first_text(
                    json,
                    &[
                        "/MessageSid",
                        "/SmsSid",
                        "/TranscriptionSid",
                        "/RecordingSid",
                        "/CallSid",
                        "/ConversationSid",
                    ],
                ),
                tenant: first_text(json, &["/AccountSid"]),
                livemode: None,
                api_version: first_text(json, &["/ApiVersion"]),
                occurred_at: moment(time).or_else(|| {
                    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(&*time.text()?).ok()
                }),
            },
            fingerprint: fingerprint(&signed.concat()),
        }
    }

    fn sample(&self, event_type: &str, id: &str) -> Vec<u8> {
        let (kind, status) = event_type.split_once('.').unwrap_or_default();
        let (field, value) = STATUS_FIELDS
            .iter()
            .find(|(_, known)| *known == kind)
            .map_or(("EventType", event_type), |(field, _)| (field, status));
        let (sid_field, sid_prefix) =
            if kind == "message" { ("MessageSid", "SM") } else { ("CallSid", "CA") };
        let (sid, account) =
            (format!("{sid_prefix}{}", Key::of(&[id.as_bytes()])), format!("AC{:032}", 0));
        form::encode(&[
            ("AccountSid", &account),
            (sid_field, &sid),
            (field, value),
            ("From", "+15005550006"),
            ("To", "+15005550009"),
            ("ApiVersion", "2010-04-01"),
        ])
    }

    fn sign(&self, draft: &Draft<'_>, key: &SigningKey) -> Result<Signed, &'static str> {
        let (content_type, query, fields) = if looks_like_json(draft.body) {
            (
                JSON,
                format!("?bodySHA256={}", hex::encode(Sha256::digest(draft.body))),
                String::new(),
            )
        } else {
            (FORM, String::new(), signed_fields(draft.body).ok_or("the form has too many fields")?)
        };
        let signature = to_base64(key.sign(
            Algorithm::HmacSha1,
            &[draft.url.as_bytes(), query.as_bytes(), fields.as_bytes()],
        )?);
        Ok(Signed {
            query,
            ..Signed::new(content_type, [(TOKEN, draft.id.into()), (SIGNATURE, signature)])
        })
    }
}
