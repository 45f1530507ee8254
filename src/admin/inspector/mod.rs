//! The inspector: a page, and the JSON API that it uses. docs/inspector.md describes the API.

mod body;
mod config;
mod curl;
mod files;
mod lookup;
mod mask;
mod overview;
mod quarantine;
mod replay;
mod requests;

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::extract::FromRequestParts;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Admin, guard};
use crate::capture::{Capture, Record};
use crate::dedupe::Blocked;
use crate::event::Position;
use crate::sink::SinkKind;
pub use config::{Context, InspectorConfig, InspectorSettings};

/// With Trusted Types required and none allowed, no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub struct Inspector {
    pub(super) settings: ArcSwap<InspectorSettings>,
    capture: Arc<Capture>,
    rates: overview::Rates,
    host: String,
    /// Work that goes through a whole body takes turns, so that it costs one core at most.
    heavy: Arc<Semaphore>,
}

impl Inspector {
    pub fn new(settings: InspectorSettings, capture: Arc<Capture>) -> Arc<Self> {
        capture.configure(settings.capture);
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
        let host = host.or_else(|| std::env::var("HOSTNAME").ok());
        Arc::new(Self {
            settings: ArcSwap::from_pointee(settings),
            capture,
            rates: Default::default(),
            host: host.as_deref().map_or("this host", str::trim).into(),
            heavy: Arc::new(Semaphore::new(1)),
        })
    }

    pub fn configure(&self, settings: InspectorSettings) {
        self.capture.configure(settings.capture);
        self.settings.store(Arc::new(settings));
    }

    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.heavy.clone().acquire_owned().await.map_err(Refusal::unavailable)?;
        let work = move || (work(), turn).0;
        tokio::task::spawn_blocking(work).await.map_err(Refusal::unavailable)
    }
}

pub(super) fn router(admin: &Admin) -> Router<Admin> {
    let api = Router::new()
        .route("/overview", get(overview::get))
        .route("/requests", get(requests::list))
        .route("/requests/{reference}", get(requests::one))
        .route("/requests/{reference}/body", get(body::part))
        .route("/requests/{reference}/download", get(body::download))
        .route("/requests/{reference}/diagnosis", get(requests::diagnosis))
        .route("/requests/{reference}/curl", get(curl::get))
        .route("/requests/{reference}/replay", post(replay::post))
        .route("/lookup", get(lookup::get))
        .route("/quarantine", get(quarantine::list))
        .route("/quarantine/release", post(quarantine::release))
        .route_layer(from_fn_with_state(admin.clone(), guard::token));
    files::router()
        .nest("/api/v1", api)
        .route_layer(from_fn_with_state(admin.clone(), guard::inspector))
        .route_layer(map_response(harden))
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// So that the charts have a past when the page is opened.
pub(super) async fn sample_rates(admin: &Admin) {
    loop {
        admin.inspector.rates.sample(&admin.sources.load());
        tokio::time::sleep(overview::SAMPLE_EVERY).await;
    }
}

type Answer = Result<Json<Value>, Refusal>;

pub(super) struct Refusal(StatusCode, String);

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, message.into())
    }

    fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{cause:#}"))
    }

    fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }
}

impl From<Blocked> for Refusal {
    fn from(blocked: Blocked) -> Self {
        Self::unavailable(blocked)
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

/// A query whose faults are answered in JSON like any other.
struct Query<T>(T);

impl<T: DeserializeOwned> FromRequestParts<Admin> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &Admin) -> Result<Self, Refusal> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri)?.0))
    }
}

/// The captured request that the path names.
struct Named {
    reference: String,
    record: Arc<Record>,
}

impl FromRequestParts<Admin> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, Refusal> {
        let path = axum::extract::Path::<String>::from_request_parts(parts, admin).await;
        let reference = path.map(|path| path.0).unwrap_or_default();
        let gone = "this request is no longer in memory, or another replica took it";
        let record = admin.inspector.capture.get(&reference);
        Ok(Self { record: record.ok_or(Refusal::new(StatusCode::NOT_FOUND, gone))?, reference })
    }
}

/// Only the parts that mean something on this kind of sink.
fn place(admin: &Admin, position: &Position) -> Value {
    let (log, offset) = (&position.log, position.offset);
    match admin.inspector.settings.load().context.sink {
        SinkKind::Kafka => {
            json!({ "topic": log, "partition": position.partition, "offset": offset })
        }
        SinkKind::Nats => json!({ "stream": log, "sequence": offset }),
        SinkKind::Rabbitmq => json!({ "exchange": log }),
        SinkKind::File => json!({ "file": log, "offset": offset }),
    }
}
