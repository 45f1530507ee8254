//! GitHub's delivery and event lists. Each success is held against GitHub's OpenAPI description.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jsonschema::Validator;
use serde_json::{Value, json};

use super::{Answer, Call, Sender, TOKEN};
use crate::harness::{now, rfc3339};
use crate::servers::tool;

pub const HOOK_ID: &str = "123";
pub const APP_ID: &str = "Iv1.0123456789";

/// Past 2^53, where a float would merge neighbours.
const FIRST_ID: u64 = 3_800_000_000_000_000_001;

/// For each path in the description, what its success must look like.
static REPLIES: LazyLock<HashMap<String, Validator>> = LazyLock::new(|| {
    let file = tool("node-modules").join("@octokit/openapi/generated/api.github.com.json");
    let mut description: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let mut schemas = description["components"]["schemas"].take();
    allow_nulls(&mut schemas);
    let hooks =
        ["/repos/{owner}/{repo}/hooks/{hook_id}", "/orgs/{org}/hooks/{hook_id}", "/app/hook"];
    let paths = hooks
        .map(|hook| [format!("{hook}/deliveries"), format!("{hook}/deliveries/{{delivery_id}}")]);
    let compile = |path: String| {
        let success = &description["paths"][&path]["get"]["responses"]["200"];
        let mut schema = json!({ "allOf": [success["content"]["application/json"]["schema"]] });
        add_referenced(&schema.clone(), &schemas, &mut schema);
        (path, jsonschema::draft4::new(&schema).unwrap())
    };
    paths
        .into_iter()
        .flatten()
        .chain(["/repos/{owner}/{repo}/events".into()])
        .map(compile)
        .collect()
});

/// OpenAPI 3.0's `nullable`, in JSON Schema's words.
fn allow_nulls(schema: &mut Value) {
    match schema {
        Value::Object(members) => members.values_mut().for_each(allow_nulls),
        Value::Array(elements) => elements.iter_mut().for_each(allow_nulls),
        _ => return,
    }
    if schema["nullable"] == true {
        *schema = json!({ "anyOf": [{ "type": "null" }, schema] });
    }
    // Some of an event's payloads are any object, so GitHub's own examples match several.
    if let Some(choices) = schema.as_object_mut().and_then(|members| members.remove("oneOf")) {
        schema["anyOf"] = choices;
    }
}

fn add_referenced(part: &Value, all: &Value, root: &mut Value) {
    if let Some((_, name)) = part["$ref"].as_str().and_then(|target| target.rsplit_once('/'))
        && root["components"]["schemas"][name].is_null()
    {
        root["components"]["schemas"][name] = all[name].clone();
        add_referenced(&all[name], all, root);
    }
    let members = part.as_object().into_iter().flat_map(|members| members.values());
    for inner in members.chain(part.as_array().into_iter().flatten()) {
        add_referenced(inner, all, root);
    }
}

#[derive(Clone)]
pub struct Attempt {
    pub guid: String,
    pub at: i64,
    pub event: &'static str,
    pub payload: Value,
}

#[derive(Default)]
pub struct GitHub {
    /// In the order in which they were listed. They are served by their time.
    pub attempts: Vec<Attempt>,
    /// Oldest first.
    pub activity: Vec<Value>,
    /// GUIDs whose delivery cannot be fetched.
    pub broken: HashSet<String>,
    pub redelivered: Vec<String>,
    pub has_empty_pages: bool,
    /// Where its links point.
    pub link_base: String,
    pub app_public_key: Option<Vec<u8>>,
    /// Replies that do not fit the description.
    misfits: Vec<String>,
}

impl Drop for GitHub {
    fn drop(&mut self) {
        assert!(self.misfits.is_empty() || std::thread::panicking(), "{}", self.misfits[0]);
    }
}

impl GitHub {
    pub fn new() -> Self {
        LazyLock::force(&REPLIES);
        Self::default()
    }

    pub fn list(&mut self, guid: &str, at: i64) {
        let payload = json!({ "after": guid });
        self.attempts.push(Attempt { guid: guid.into(), at, event: "push", payload });
    }

    pub fn add_activity(&mut self, id: usize, at: i64) {
        let url = "https://api.github.com/x";
        self.activity.push(json!({
            "id": id.to_string(), "type": "WatchEvent", "public": true, "created_at": rfc3339(at),
            "actor": { "id": 1, "login": "example", "gravatar_id": "", "url": url, "avatar_url": url },
            "repo": { "id": 2, "name": "acme/shop", "url": url },
            "payload": { "action": "started" },
        }));
    }

    fn row(&self, index: usize) -> Value {
        let Attempt { guid, at, event, payload } = &self.attempts[index];
        json!({
            "id": FIRST_ID + index as u64, "guid": guid, "delivered_at": rfc3339(*at),
            "redelivery": false, "duration": 10.0, "status": "timed out", "status_code": 0,
            "event": event, "action": payload["action"], "installation_id": null, "repository_id": 2,
        })
    }

    /// A cursor names the last row that was served, so new rows do not shift the pages.
    fn deliveries(&self, call: &Call) -> (Value, Option<String>) {
        let cursor = call.query.get("cursor").map_or("", String::as_str);
        if let Some(real) = cursor.strip_prefix("empty,") {
            return (json!([]), Some(format!("cursor={real}")));
        }
        let place = |index: usize| (self.attempts[index].at, index);
        let before = cursor.parse().map_or((i64::MAX, 0), place);
        let mut rows: Vec<_> =
            (0..self.attempts.len()).map(place).filter(|at| *at < before).collect();
        rows.sort_unstable_by(|one, other| other.cmp(one));
        let empty = if self.has_empty_pages { "empty," } else { "" };
        let next = (rows.len() > 100).then(|| format!("cursor={empty}{}", rows[99].1));
        (rows.iter().take(100).map(|(_, index)| self.row(*index)).collect(), next)
    }

    fn delivery(&self, index: usize) -> Value {
        let (Attempt { guid, event, payload, .. }, mut delivery) =
            (&self.attempts[index], self.row(index));
        let headers = json!({
            "X-GitHub-Delivery": guid, "X-GitHub-Event": event, "X-GitHub-Hook-ID": HOOK_ID,
            "X-Hub-Signature-256": "sha256=00", "content-type": "application/json",
        });
        delivery["request"] = json!({ "headers": headers, "payload": payload });
        delivery["response"] = json!({ "headers": null, "payload": null });
        delivery
    }

    fn events(&self, call: &Call) -> (Value, Option<String>) {
        let page = call.query.get("page").map_or(1, |page| page.parse().unwrap());
        let rows = self.activity.iter().rev().take(300).skip((page - 1) * 100);
        let next = (rows.len() > 100).then(|| format!("page={}", page + 1));
        (rows.take(100).cloned().collect(), next)
    }
}

impl Sender for GitHub {
    fn accepts(&self, token: &str) -> bool {
        let Some(key) = &self.app_public_key else {
            return token == TOKEN || !self.activity.is_empty() && token.is_empty();
        };
        let Some((signed, signature)) = token.rsplit_once('.') else { return false };
        let parts = signed
            .split('.')
            .map(|part| serde_json::from_slice(&BASE64.decode(part).unwrap()).unwrap());
        let [header, claims]: [Value; 2] = parts.collect::<Vec<_>>().try_into().unwrap();
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key);
        key.verify(signed.as_bytes(), &BASE64.decode(signature).unwrap()).is_ok()
            && (&header["alg"], &claims["iss"]) == (&json!("RS256"), &json!(APP_ID))
            && claims["iat"].as_i64().unwrap() <= now()
            && (now()..=now() + 600).contains(&claims["exp"].as_i64().unwrap())
    }

    fn answer(&mut self, call: &Call) -> Answer {
        let words: Vec<_> = call.path.trim_start_matches("/api/v3").split('/').skip(1).collect();
        let (template, rest) = match &words[..] {
            _ if call.header("user-agent").is_none() => return Answer::error(403, "No User-Agent"),
            ["repos", "acme", "shop", "hooks", HOOK_ID, rest @ ..] => {
                ("/repos/{owner}/{repo}/hooks/{hook_id}", rest)
            }
            ["orgs", "acme", "hooks", HOOK_ID, rest @ ..] => ("/orgs/{org}/hooks/{hook_id}", rest),
            ["app", "hook", rest @ ..] if self.app_public_key.is_some() => ("/app/hook", rest),
            ["repos", "acme", "shop", rest @ ..] => ("/repos/{owner}/{repo}", rest),
            _ => return Answer::error(404, "Not Found"),
        };
        let index = |id: &str| (id.parse::<u64>().unwrap() - FIRST_ID) as usize;
        let (suffix, (body, next)) = match (&*call.method, rest) {
            ("GET", ["deliveries"]) => ("deliveries", self.deliveries(call)),
            ("GET", ["deliveries", id]) if self.broken.contains(&self.attempts[index(id)].guid) => {
                return Answer::error(422, "Validation Failed");
            }
            ("GET", ["deliveries", id]) => {
                ("deliveries/{delivery_id}", (self.delivery(index(id)), None))
            }
            ("POST", ["deliveries", id, "attempts"]) => {
                let again = Attempt { at: now(), ..self.attempts[index(id)].clone() };
                self.redelivered.push(again.guid.clone());
                self.attempts.push(again);
                return Answer { status: 202, ..Answer::json(&json!({})) };
            }
            ("GET", ["events"]) => ("events", self.events(call)),
            _ => return Answer::error(404, "Not Found"),
        };
        let misfits = REPLIES[&format!("{template}/{suffix}")].iter_errors(&body);
        self.misfits.extend(misfits.map(|error| format!("{}: {error}", call.path)));

        let mut answer = Answer::json(&body);
        let etag = format!("W/\"{:x}\"", xxhash_rust::xxh3::xxh3_64(answer.body.as_bytes()));
        if call.header("if-none-match") == Some(&etag) {
            answer = Answer { status: 304, headers: Vec::new(), body: String::new() };
        } else if let Some(next) = next {
            let url = format!("{}{}?per_page=100", self.link_base, call.path);
            answer =
                answer.with("link", format!(r#"<{url}>; rel="first", <{url}&{next}>; rel="next""#));
        }
        answer.with("etag", etag)
    }
}
