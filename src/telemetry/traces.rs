//! A span for each delivery, exported as OTLP over HTTP in its JSON encoding.
//!
//! A request's own `traceparent` is never continued: no sender signs it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::event::{Event, Position};
use crate::http_client;
use crate::outcome::Outcome;
use crate::secret::{Secret, SecretRef};
use crate::settings::Checker;

/// Spans beyond this are dropped, so that a slow collector costs no memory.
const MAX_WAITING: usize = 16_384;
const SPANS_PER_REQUEST: usize = 1024;
const SERVER_SPAN: u8 = 2;
const STATUS_ERROR: u8 = 2;

/// Traces, sent to an OpenTelemetry collector.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TracingConfig {
    /// The collector's OTLP/HTTP address, such as "http://collector:4318".
    pub url: String,
    /// The share of deliveries that are traced, from 0 to 1. Default: 1.
    pub sample_ratio: Option<f64>,
    /// Headers for the collector, such as an API key.
    #[serde(default)]
    pub headers: BTreeMap<String, SecretRef>,
}

#[derive(Debug, Clone)]
pub struct Collector {
    url: String,
    headers: Vec<(String, Secret)>,
}

impl TracingConfig {
    pub fn check(&self, checker: &mut Checker) -> Collector {
        let is_http = url::Url::parse(&self.url)
            .is_ok_and(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none());
        checker.require(
            is_http,
            "tracing.url",
            "write it as \"http://collector:4318\", and put any login in `headers`",
        );
        checker.require(
            self.sample_ratio.is_none_or(|ratio| (0.0..=1.0).contains(&ratio)),
            "tracing.sample_ratio",
            "give a number from 0 to 1",
        );
        let headers = self.headers.iter().filter_map(|(name, value)| {
            Some((name.clone(), checker.secret(&format!("tracing.headers.{name}"), value)?))
        });
        Collector {
            url: format!(
                "{}/v1/traces",
                self.url.trim_end_matches('/').trim_end_matches("/v1/traces")
            ),
            headers: headers.collect(),
        }
    }
}

/// The `traceparent` of a new trace, for `ratio` of the calls.
pub fn start(ratio: f64) -> Option<String> {
    (rand::random::<f64>() < ratio).then(|| {
        format!(
            "00-{:032x}-{:016x}-01",
            rand::random::<u128>().max(1),
            rand::random::<u64>().max(1)
        )
    })
}

#[derive(Default)]
pub struct Tracer {
    pub collector: ArcSwapOption<Collector>,
    waiting: Mutex<Vec<String>>,
    /// A reload may move the collector to this host, which is reached without a proxy.
    remote_and_local_clients: [OnceCell<reqwest::Client>; 2],
    last_failure: Mutex<Option<String>>,
}

fn attribute(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

impl Tracer {
    pub fn finish(
        &self,
        event: &Event,
        outcome: Outcome,
        position: Option<&Position>,
        status: u16,
    ) {
        let Some((trace, span)) = event
            .traceparent
            .as_ref()
            .and_then(|context| context.get(3..35).zip(context.get(36..52)))
        else {
            return;
        };
        let mut attributes = vec![
            attribute("cloudevents.event_id", &event.id),
            attribute("cloudevents.event_source", &event.source),
            attribute("cloudevents.event_type", &format!("{}.{}", event.sender, event.event_type)),
            attribute("hookbus.outcome", outcome.name()),
            json!({ "key": "http.response.status_code", "value": { "intValue": status.to_string() } }),
        ];
        attributes.extend(
            position.map(|position| attribute("messaging.destination.name", &position.log)),
        );
        let span = json!({
            "traceId": trace, "spanId": span, "name": format!("webhook {}", event.source_name), "kind": SERVER_SPAN,
            "startTimeUnixNano": event.received_at.as_nanosecond().to_string(), "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": attributes, "status": { "code": if status >= 500 { STATUS_ERROR } else { 0 } },
        });
        let (span, mut waiting) = (span.to_string(), self.waiting.lock());
        if waiting.len() < MAX_WAITING {
            waiting.push(span);
        }
    }

    pub async fn export_always(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            self.export().await;
        }
    }

    pub async fn export(&self) {
        let spans = std::mem::take(&mut *self.waiting.lock());
        let Some(collector) = self.collector.load_full() else { return };
        for spans in spans.chunks(SPANS_PER_REQUEST) {
            let failure =
                self.post(&collector, spans).await.err().map(|error| format!("{error:#}"));
            let previous = std::mem::replace(&mut *self.last_failure.lock(), failure.clone());
            if let Some(cause) = &failure {
                if failure != previous {
                    tracing::warn!(cause, "traces are dropped until the collector takes them");
                }
                return;
            }
        }
    }

    async fn post(&self, collector: &Collector, spans: &[String]) -> anyhow::Result<()> {
        let url = collector.url.parse()?;
        let build =
            || async { http_client::builder_for(&url).timeout(Duration::from_secs(3)).build() };
        let resource = json!({ "attributes": [attribute("service.name", "hookbus"), attribute("service.version", env!("CARGO_PKG_VERSION"))] });
        let body = format!(
            r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{{"name":"hookbus"}},"spans":[{}]}}]}}]}}"#,
            spans.join(",")
        );
        let is_local = http_client::is_plain_and_local(&url);
        let client = self.remote_and_local_clients[usize::from(is_local)].get_or_try_init(build);
        let request = client
            .await?
            .post(&collector.url)
            .header("content-type", "application/json")
            .body(body);
        collector
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value.expose()))
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }
}
