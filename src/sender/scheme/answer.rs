//! Replies, and the handshakes that call for them.

use std::borrow::Cow;

use http::StatusCode;
use serde_json::{Map, Value};

use super::Scheme;
use super::read::Values;
use crate::event::json::Json;
use crate::outcome::Rejection;
use crate::secret::Secret;
use crate::secret::is_same;
use crate::sender::description::{Answer, Handshake, Method};
use crate::sender::request::JSON;
use crate::sender::template::Part;
use crate::sender::{Head, Reply};

const MAX_CHALLENGE_BYTES: usize = 256;

fn reply<'a>(
    answer: &'static Answer,
    value: impl Fn(&'a Part) -> Option<Cow<'a, str>>,
) -> Option<Reply> {
    let (body, content_type) = match &answer.body {
        Some(body) => (body.fill(&value)?.into_owned(), None),
        None if answer.json.is_empty() => (String::new(), None),
        None => {
            let members = answer
                .json
                .iter()
                .map(|(name, text)| Some((name.clone(), text.fill(&value)?.into())));
            (Value::Object(members.collect::<Option<Map<_, _>>>()?).to_string(), Some(JSON))
        }
    };
    Some(Reply {
        status: StatusCode::from_u16(answer.status.unwrap_or(200)).ok()?,
        content_type: answer.content_type.as_deref().or(content_type),
        headers: answer.headers.iter().map(|(name, value)| (&**name, &**value)).collect(),
        body: body.into(),
    })
}

pub(super) fn fixed(answer: &'static Answer) -> Option<Reply> {
    reply(answer, |part| if let Part::Literal(text) = part { Some(text.into()) } else { None })
}

/// It can be no markup, script, URL or second line.
fn is_harmless(challenge: &str) -> bool {
    challenge.len() <= MAX_CHALLENGE_BYTES
        && challenge.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=+/".contains(&byte))
}

impl Scheme {
    pub fn needs_verify_token(&self) -> bool {
        self.description.handshakes.iter().any(|handshake| handshake.token.is_some())
    }

    fn handshake_for(&self, method: &str, values: Values<'_>) -> Option<&'static Handshake> {
        let mut offered =
            self.description.handshakes.iter().filter(|one| one.method.name() == method);
        offered.find(|handshake| {
            let is_expected =
                |text: Cow<'_, str>| handshake.equals.as_ref().is_none_or(|equals| *equals == text);
            values.fill(&handshake.when).is_some_and(is_expected)
        })
    }

    pub(in crate::sender) fn answer_post(&self, head: &Head<'_>, json: Json<'_>) -> Option<Reply> {
        let values = Values { scheme: self, head, json };
        reply(&self.handshake_for(Method::Post.name(), values)?.reply, |part| values.text(part))
    }

    /// The answer to a request by another method than POST, which only a handshake may use.
    pub fn answer_other(
        &self,
        method: &str,
        head: &Head<'_>,
        verify_token: Option<&Secret>,
    ) -> Result<Reply, Rejection> {
        let values = Values { scheme: self, head, json: Json::default() };
        let handshake = self.handshake_for(method, values).ok_or(Rejection::MethodNotAllowed)?;
        if let Some(token) = &handshake.token {
            let given = values.fill(token).ok_or(Rejection::MissingSignature)?;
            if !verify_token
                .is_some_and(|token| is_same(token.expose().as_bytes(), given.as_bytes()))
            {
                return Err(Rejection::WrongSignature);
            }
        }
        let value = |part| {
            values.text(part).filter(|text| matches!(part, Part::Literal(_)) || is_harmless(text))
        };
        let mut reply = reply(&handshake.reply, value).ok_or(Rejection::MalformedSignature)?;
        reply.content_type.get_or_insert("text/plain");
        reply.headers.push(("x-content-type-options", "nosniff"));
        Ok(reply)
    }
}
