//! Slack's Socket Mode: envelopes over a WebSocket, each acknowledged once the broker has it.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Method, StatusCode};
use prometheus_client::metrics::gauge::Gauge;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::api::{Api, Manners, Refused};
use super::back_off::BackOff;
use super::{Intake, leases};
use crate::crash_point;
use crate::event::text::printable;
use crate::outcome::Outcome;
use crate::source::{Endpoint, Fetched};

/// Slack allows 10 connections, and a replica has two while it renews.
const LEADERS: u8 = 5;
const MANNERS: Manners =
    Manners { between_requests: Duration::from_millis(100), after_limit: Duration::from_secs(5) };
const ENVELOPES_AT_ONCE: usize = 256;
const PING_EVERY: Duration = Duration::from_secs(5);
const SILENT_FOR: Duration = Duration::from_secs(15);
/// Slack warns this long before it closes a connection, and uses it until then.
const KEPT_AFTER_RENEWAL: Duration = Duration::from_secs(10);
const CLOSE_WITHIN: Duration = Duration::from_secs(2);
/// A connection that ends sooner counts as a failure.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const BACK_OFF: BackOff =
    BackOff { next: Duration::from_millis(100), longest: Duration::from_secs(30) };

const ERRORS_OF_THE_TOKEN: [&str; 7] = [
    "account_inactive",
    "invalid_auth",
    "missing_scope",
    "not_allowed_token_type",
    "not_authed",
    "token_expired",
    "token_revoked",
];

type Socket = WebSocketStream<reqwest::Upgraded>;

#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    reason: Option<String>,
    envelope_id: Option<String>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    retry_attempt: Option<u64>,
    retry_reason: Option<String>,
}

pub async fn run(intake: &Intake, endpoint: &Endpoint, stop: &CancellationToken) {
    let work = || async move {
        let mut connections = JoinSet::new();
        stop.run_until_cancelled(stay_connected(intake, endpoint, &mut connections, stop)).await;
        while connections.join_next().await.is_some() {}
    };
    leases::lead(intake, LEADERS, stop, work).await;
}

async fn stay_connected(
    intake: &Intake,
    endpoint: &Endpoint,
    connections: &mut JoinSet<()>,
    stop: &CancellationToken,
) {
    let source = intake.source();
    let mut api = Api::new(endpoint, MANNERS, &source);
    let (mut back_off, mut replaced) = (BACK_OFF, CancellationToken::new());
    loop {
        while connections.len() > 1 {
            connections.join_next().await;
        }
        let attempt = async {
            let socket = open(&mut api, source.max_body_bytes).await?;
            std::mem::take(&mut replaced).cancel();
            source.metrics.api_works();
            let (opened, (ending, ends)) = (Instant::now(), oneshot::channel());
            let connection = Connection::new(intake, socket, ending);
            connections.spawn(connection.serve(replaced.clone(), stop.clone()));
            let cause = ends.await.unwrap_or_default();
            ensure!(opened.elapsed() > SHORTEST_LIFE, "the connection ended at once: {cause}");
            tracing::info!(source = &*source.name, cause, "renewing the connection to Slack");
            Ok(())
        };
        let Err(error) = attempt.await else {
            back_off = BACK_OFF;
            continue;
        };
        source.metrics.api_failed(error.is::<Refused>());
        let cause = format!("{error:#}");
        tracing::error!(source = &*source.name, cause, "cannot connect to Slack");
        back_off.wait().await;
    }
}

/// Returns once Slack has said hello.
async fn open(api: &mut Api, max_frame_bytes: usize) -> anyhow::Result<Socket> {
    let url = api.url("apps.connections.open", &[]);
    let answer: Value = api.call(Method::POST, &url, &[]).await?.json()?;
    if let Some(error) = answer["error"].as_str() {
        ensure!(!ERRORS_OF_THE_TOKEN.contains(&error), Refused(error.into()));
        bail!("Slack gives no connection: {}", printable(error, 100));
    }
    // The upgrade is made by the HTTP client, which knows the proxy.
    let target = match answer["url"].as_str().and_then(|target| target.split_once("://")) {
        Some(("wss", rest)) => format!("https://{rest}"),
        Some(("ws", rest)) if url.scheme() == "http" => format!("http://{rest}"),
        _ => bail!("Slack names no secure socket"),
    };
    let request = api
        .client()?
        .get(Url::parse(&target)?)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", generate_key());
    // The URL holds a ticket, which must stay out of the log.
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    ensure!(status == StatusCode::SWITCHING_PROTOCOLS, "the socket's host answered {status}");
    let stream = response.upgrade().await.map_err(reqwest::Error::without_url)?;
    let limit = Some(max_frame_bytes);
    let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    let mut socket = Socket::from_raw_socket(stream, Role::Client, Some(config)).await;
    let greeting = async {
        while let Some(message) = socket.next().await {
            if let Message::Text(text) = message? {
                return anyhow::Ok(serde_json::from_str::<Value>(&text).unwrap_or_default());
            }
        }
        bail!("Slack closed the socket before its hello")
    };
    let greeting = timeout(SILENT_FOR, greeting).await.context("Slack says no hello")??;
    let reason = printable(greeting["reason"].as_str().unwrap_or("no reason given"), 100);
    ensure!(greeting["type"] == "hello", "Slack turned the socket away: {reason}");
    Ok(socket)
}

struct Connection {
    intake: Intake,
    socket: Socket,
    /// Each gives the ID of the envelope to acknowledge, if the broker has confirmed it.
    publishing: FuturesUnordered<JoinHandle<Option<String>>>,
    /// Asks for a new connection, with the cause.
    ending: Option<oneshot::Sender<String>>,
    open: Gauge,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.open.dec();
    }
}

impl Connection {
    fn new(intake: &Intake, socket: Socket, ending: oneshot::Sender<String>) -> Self {
        let open = intake.source().metrics.sockets.clone();
        open.inc();
        let (intake, publishing) = (intake.clone(), FuturesUnordered::new());
        Self { intake, socket, publishing, ending: Some(ending), open }
    }

    async fn serve(mut self, replaced: CancellationToken, stop: CancellationToken) {
        let retired = async {
            replaced.cancelled().await;
            sleep(KEPT_AFTER_RENEWAL).await;
        };
        let served = async {
            self.converse(stop.run_until_cancelled(retired)).await?;
            self.close().await
        };
        if let Err(error) = served.await {
            self.ask_for_another(format!("{error:#}"));
        }
    }

    fn ask_for_another(&mut self, cause: String) {
        if let Some(ending) = self.ending.take() {
            let _ = ending.send(cause);
        }
    }

    async fn converse(&mut self, until: impl Future) -> anyhow::Result<()> {
        let (mut until, mut heard) = (pin!(until), Instant::now());
        let mut pings = interval_at(heard + PING_EVERY, PING_EVERY);
        loop {
            let has_room = self.publishing.len() < ENVELOPES_AT_ONCE;
            tokio::select! {
                message = self.socket.next(), if has_room => {
                    heard = Instant::now();
                    self.take(message.context("Slack closed the socket")??);
                }
                Some(published) = self.publishing.next() => self.acknowledge(published?).await?,
                _ = pings.tick() => {
                    ensure!(heard.elapsed() < SILENT_FOR, "Slack has gone silent");
                    self.send(Message::Ping(Bytes::new())).await?;
                }
                _ = &mut until => return Ok(()),
            }
        }
    }

    async fn close(&mut self) -> anyhow::Result<()> {
        while let Some(published) = self.publishing.next().await {
            self.acknowledge(published?).await?;
        }
        self.send(Message::Close(None)).await?;
        // What is on its way can no longer be acknowledged, but Slack would not resend a command.
        let rest = async {
            while let Some(Ok(message)) = self.socket.next().await {
                self.take(message);
            }
        };
        Ok(timeout(CLOSE_WITHIN, rest).await?)
    }

    async fn send(&mut self, message: Message) -> anyhow::Result<()> {
        Ok(timeout(SILENT_FOR, self.socket.send(message))
            .await
            .context("Slack reads nothing")??)
    }

    async fn acknowledge(&mut self, envelope_id: Option<String>) -> anyhow::Result<()> {
        let Some(id) = envelope_id else { return Ok(()) };
        crash_point::pass("unacknowledged");
        self.send(Message::text(json!({ "envelope_id": id }).to_string())).await
    }

    fn take(&mut self, message: Message) {
        let Message::Text(text) = message else { return };
        let text = Bytes::from(text);
        match serde_json::from_slice::<Frame<'_>>(&text) {
            Ok(Frame {
                envelope_id: Some(id),
                payload: Some(payload),
                retry_attempt,
                retry_reason,
                ..
            }) => {
                let retry = retry_attempt.filter(|attempt| *attempt > 0).zip(retry_reason);
                let body = text.slice_ref(payload.get().as_bytes());
                let fetched =
                    Fetched { headers: headers_of(&id, retry), body, ..Fetched::default() };
                let intake = self.intake.clone();
                // A task of its own, so that it is published or spooled even if the socket is cut.
                self.publishing.push(self.intake.services.tasks.spawn(async move {
                    (intake.submit(fetched).await.outcome < Outcome::Spooled).then_some(id)
                }));
            }
            Ok(Frame { kind: Some(kind), reason, .. }) if kind == "disconnect" => {
                self.ask_for_another(printable(&reason.unwrap_or(kind), 100).into());
            }
            Ok(_) => {}
            Err(_) => {
                tracing::warn!(source = &*self.intake.first.name, "Slack sent an unreadable frame")
            }
        }
    }
}

/// The headers that the same event would have had as a webhook.
fn headers_of(envelope_id: &str, retry: Option<(u64, String)>) -> HeaderMap {
    // Where Slack gives no ID, the signed time tells equal payloads apart. Here the envelope does.
    let mut headers = vec![("x-slack-request-timestamp", envelope_id.to_owned())];
    if let Some((attempt, reason)) = retry {
        headers
            .extend([("x-slack-retry-num", attempt.to_string()), ("x-slack-retry-reason", reason)]);
    }
    let header = |(name, value): (&str, String)| Some((name.parse().ok()?, value.parse().ok()?));
    headers.into_iter().filter_map(header).collect()
}
