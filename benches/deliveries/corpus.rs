//! GitHub's schemas, the examples that pass them, and deliveries made of those.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Map, Value};
use sha2::Sha256;

use crate::harness::SECRET;
use crate::load::{Traffic, fresh_number};
use crate::program::peer_part;
use crate::servers::github_examples;
use crate::table::size;

pub const HOOK_ID: &str = "123456789";
const SMALL_BYTES: usize = 2100;

pub static GITHUB: LazyLock<GitHub> = LazyLock::new(GitHub::prepare);

pub struct GitHub {
    /// Its folder `github` has a self-contained schema for each event type.
    pub schemas_dir: PathBuf,
    pub schemas: usize,
    pub all: Corpus,
    pub small: Corpus,
}

impl GitHub {
    fn prepare() -> Self {
        let file = peer_part("node-modules").join("@octokit/webhooks-schemas/schema.json");
        let whole: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let definitions = whole["definitions"].as_object().unwrap();
        let schemas_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("schemas");
        let _ = std::fs::remove_dir_all(&schemas_dir);
        std::fs::create_dir_all(schemas_dir.join("github")).unwrap();
        let mut validators = HashMap::new();
        // The types are named like `issues$opened` and `push$event`.
        for (name, schema) in definitions.iter().filter(|(name, _)| name.contains('$')) {
            let event_type = name.trim_end_matches("$event").replace('$', ".");
            let (mut schema, mut reached) = (schema.clone(), Map::new());
            gather(&schema, definitions, &mut reached);
            schema["definitions"] = reached.into();
            let path = schemas_dir.join(format!("github/{event_type}.json"));
            std::fs::write(path, schema.to_string()).unwrap();
            validators.insert(event_type, jsonschema::draft7::new(&schema).unwrap());
        }
        let passes = |(event, json): &(String, Value)| {
            let with_action = json["action"].as_str().map(|action| format!("{event}.{action}"));
            let validator = with_action.and_then(|name| validators.get(&name));
            validator.or(validators.get(event)).is_some_and(|validator| validator.is_valid(json))
        };
        let passing = github_examples().into_iter().filter(passes);
        let all: Vec<_> = passing.map(|(event, json)| Example::new(&event, &json)).collect();
        let small = all.iter().filter(|example| example.bytes() <= SMALL_BYTES).cloned().collect();
        Self { schemas_dir, schemas: validators.len(), all: Corpus(all), small: Corpus(small) }
    }

    /// The line of config that turns all of the schemas on.
    pub fn config(&self) -> String {
        format!("schemas_dir = '{}'\n", self.schemas_dir.display())
    }
}

/// Copies the definitions that `schema` refers to, however indirectly.
fn gather(schema: &Value, definitions: &Map<String, Value>, reached: &mut Map<String, Value>) {
    let name = schema["$ref"].as_str().and_then(|target| target.strip_prefix("#/definitions/"));
    if let Some(name) = name.filter(|name| !reached.contains_key(*name)) {
        reached.insert(name.into(), definitions[name].clone());
        gather(&definitions[name], definitions, reached);
    }
    let members = schema.as_object().into_iter().flat_map(Map::values);
    for inner in members.chain(schema.as_array().into_iter().flatten()) {
        gather(inner, definitions, reached);
    }
}

/// Scattered and 36 characters long, as GitHub's are.
pub fn delivery_id(number: u64) -> String {
    let hex = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes()));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// A body without its closing brace, so that each delivery can end in its own way.
#[derive(Clone)]
pub struct Example {
    pub event: String,
    start: String,
    mac_of_start: Hmac<Sha256>,
}

impl Example {
    pub fn new(event: &str, json: &Value) -> Self {
        let mut start = json.to_string();
        start.pop();
        let mac_of_start = Hmac::new_from_slice(SECRET.as_bytes()).unwrap().chain_update(&start);
        Self { event: event.into(), start, mac_of_start }
    }

    pub fn bytes(&self) -> usize {
        self.start.len() + 1
    }

    pub fn json(&self) -> String {
        format!("{}}}", self.start)
    }

    /// Equal bodies would be repeats. White space sets them apart and leaves them valid.
    fn request(&self, number: u64) -> Vec<u8> {
        let space = |bit: u64| if (number >> bit) & 1 == 1 { '\t' } else { ' ' };
        let end: String = (0..32).map(space).chain(['}']).collect();
        let signature =
            hex::encode(self.mac_of_start.clone().chain_update(&end).finalize().into_bytes());
        let (event, start, id) = (&self.event, &self.start, delivery_id(number));
        let length = start.len() + end.len();
        let mut request = Vec::with_capacity(length + 600);
        write!(
            request,
            "POST /hooks/code HTTP/1.1\r\nhost: localhost\r\nuser-agent: GitHub-Hookshot/0000000\r\n\
             accept: */*\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\
             x-github-event: {event}\r\nx-github-delivery: {id}\r\nx-github-hook-id: {HOOK_ID}\r\n\
             x-github-hook-installation-target-id: 987654321\r\n\
             x-github-hook-installation-target-type: repository\r\n\
             x-hub-signature-256: sha256={signature}\r\n\r\n{start}{end}"
        )
        .unwrap();
        request
    }
}

pub struct Corpus(pub Vec<Example>);

impl Corpus {
    /// A push with as many commits as make up `bytes`. It passes the example schemas.
    pub fn push_of(bytes: usize) -> Self {
        let sample = hookbus::internals::find_sender("github").unwrap().sample("push", "sample");
        let mut push: Value = serde_json::from_slice(&sample).unwrap();
        let commit = |number: usize| {
            serde_json::json!({
                "id": format!("{number:040x}"),
                "message": format!("Change {number}\n\nIt \"fixes\" what the one before broke."),
                "timestamp": "2024-05-01T12:00:00Z",
                "author": { "name": "Zoë Example", "email": "zoe@example.com" },
                "modified": ["src/main.rs", "README.md"],
            })
        };
        let commits = (bytes - sample.len()) / (commit(bytes).to_string().len() + 1);
        push["commits"] = (0..commits).map(commit).collect();
        Self(vec![Example::new("push", &push)])
    }

    pub fn mean_bytes(&self) -> usize {
        self.0.iter().map(Example::bytes).sum::<usize>() / self.0.len()
    }

    pub fn describe(&self) -> String {
        format!("{} examples of {} on average", self.0.len(), size(self.mean_bytes()))
    }

    /// The same number gives the same delivery.
    pub fn request(&self, number: u64) -> Vec<u8> {
        self.0[number as usize % self.0.len()].request(number)
    }

    /// The examples in turn, each delivery with an ID and a body of its own.
    pub fn traffic(&self) -> Traffic<'_> {
        Traffic::new(|| self.request(fresh_number()))
    }

    /// The same, with well-formed signatures that another secret made.
    pub fn forged(&self) -> Self {
        let mac_of_start = Hmac::new_from_slice(b"another secret").unwrap();
        let forge =
            |example: &Example| Example { mac_of_start: mac_of_start.clone(), ..example.clone() };
        Self(self.0.iter().map(forge).collect())
    }
}
