//! The senders' APIs, as far as hookbus uses them.

pub mod github;
pub mod slack;
pub mod stripe;

use std::collections::{HashMap, VecDeque};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Output, eventually, now, serve_on_loopback};
use crate::servers::{PASSWORD, tool};

pub const TOKEN: &str = PASSWORD;

/// A request that a stand-in got.
#[derive(Clone)]
pub struct Call {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub status: u16,
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

#[derive(Clone)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Answer {
    pub fn json(body: &Value) -> Self {
        Self { status: 200, headers: Vec::new(), body: format!("{body:#}") }
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self {
            status,
            ..Self::json(&json!({ "message": message, "error": { "message": message } }))
        }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

pub trait Sender: Send + 'static {
    fn answer(&mut self, call: &Call) -> Answer;

    fn accepts(&self, token: &str) -> bool {
        token == TOKEN
    }
}

pub struct State<S> {
    pub sender: S,
    pub calls: Vec<Call>,
    /// Given before any answer of the sender's own.
    pub next_answers: VecDeque<Answer>,
    /// One call in this many meets a fault.
    pub faults_every: Option<usize>,
    pub is_revoked: bool,
}

impl<S: Sender> State<S> {
    fn answer(&mut self, call: &Call) -> Answer {
        let token = call.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let count = self.calls.len() + 1;
        if let Some(answer) = self.next_answers.pop_front() {
            answer
        } else if self.is_revoked || !self.sender.accepts(token.unwrap_or_default()) {
            Answer::error(401, "Bad credentials")
        } else if let Some(every) = self.faults_every.filter(|every| count.is_multiple_of(*every)) {
            match count / every % 5 {
                0 => Answer::error(500, "Server Error"),
                1 => Answer::error(429, "Too many requests").with("retry-after", 1),
                2 => Answer::error(502, "Bad Gateway"),
                3 => Answer::error(403, "Forbidden"),
                _ => Answer::error(403, "API rate limit exceeded")
                    .with("x-ratelimit-remaining", 0)
                    .with("x-ratelimit-reset", now()),
            }
        } else {
            self.sender.answer(call)
        }
    }
}

pub struct Api<S> {
    pub url: String,
    state: Arc<Mutex<State<S>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl<S: Sender> Api<S> {
    pub fn start(sender: S) -> Self {
        let state = Arc::new(Mutex::new(State {
            sender,
            calls: Vec::new(),
            next_answers: VecDeque::new(),
            faults_every: None,
            is_revoked: false,
        }));
        let shared = state.clone();
        let router = axum::Router::new().fallback(async move |parts: Parts| -> Response {
            let query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
            let call = Call {
                at: Instant::now(),
                method: parts.method.to_string(),
                path: parts.uri.path().into(),
                query: query.into_owned().collect(),
                headers: parts.headers,
                status: 0,
            };
            let mut state = shared.lock();
            let Answer { status, headers, body } = state.answer(&call);
            state.calls.push(Call { status, ..call });
            let headers = axum::response::AppendHeaders(headers);
            let json = [("content-type", "application/json")];
            (StatusCode::from_u16(status).unwrap(), json, headers, body).into_response()
        });
        let (url, _server) = serve_on_loopback(router);
        Self { url, state, _server }
    }

    pub fn state(&self) -> MutexGuard<'_, State<S>> {
        self.state.lock()
    }

    /// The next `count` calls.
    pub fn await_calls(&self, count: usize) -> Vec<Call> {
        let before = self.state().calls.len();
        eventually(&format!("{count} more calls"), 120, || {
            self.state().calls.get(before..before + count).map(<[Call]>::to_vec)
        })
    }

    /// A `reconcile` section that polls it each second.
    pub fn section(&self, source: &str, more: &str) -> String {
        format!("[sources.{source}.reconcile]\napi_url = '{}'\nevery = '1s'\n{more}\n", self.url)
    }

    /// What the sender's own SDK reads from it. `tests/clients/pull.mjs` has the tasks.
    pub fn read_with_sdk(&self, task: &str) -> Value {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/pull.mjs");
        let mut node = Command::new(tool("node"));
        node.args([script, task, &self.url, TOKEN]).env("NODE_MODULES", tool("node-modules"));
        serde_json::from_str(&Output::of(&mut node).expect(true, &[]).stdout).unwrap()
    }
}
