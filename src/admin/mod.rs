//! The admin port: health, metrics, the API behind commands, and the inspector.

mod guard;
pub mod inspector;
mod ledger;
mod spool;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use axum::body::Body;
use axum::extract::State;
use axum::middleware;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{StatusCode, header};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::blob::Bodies;
use crate::clock::now_ms;
use crate::dedupe::Dedupe;
use crate::ingress::Front;
use crate::ledger::Ledger;
use crate::pipeline::{Pipeline, Scanner};
use crate::pull;
use crate::quarantine::{Order, Progress, Releaser};
use crate::sink::Bus;
use crate::source::Sources;
use crate::spool::{SpoolStatus, Spools};
use crate::telemetry::metrics::{Metrics, SpoolGauges};
use inspector::Inspector;
pub use ledger::Rebuilding;
pub use spool::{DrainOrder, SpoolReport};

#[derive(Clone)]
pub struct Admin {
    /// Where it listens.
    pub address: SocketAddr,
    pub replica: u64,
    pub inspector: Arc<Inspector>,
    pub front: Arc<Front>,
    pub sources: Arc<ArcSwap<Sources>>,
    pub pipeline: Arc<Pipeline>,
    pub dedupe: Arc<Dedupe>,
    pub bus: Arc<Bus>,
    pub ledger: Arc<Ledger>,
    pub spools: Arc<Spools>,
    pub bodies: Arc<Bodies>,
    pub scanner: Arc<Scanner>,
    pub metrics: Arc<Metrics>,
    pub releaser: Releaser,
    pub pull: Arc<pull::Services>,
    pub take_over: spool::TakeOver,
    /// A shutdown waits for these.
    pub tasks: TaskTracker,
    /// Cancelled once a background task has ended.
    pub failed: CancellationToken,
    /// Two passes at once would each see only part of a RabbitMQ queue.
    pub quarantine_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Admin {
    async fn carry_out(&self, order: &Order, report: impl Fn(&Progress) -> bool) {
        let _turn = self.quarantine_turn.lock().await;
        self.releaser.carry_out(order, report).await;
    }
}

pub async fn serve(admin: Admin, listener: TcpListener) {
    let api = Router::new()
        .route("/ledger", get(ledger::status))
        .route("/ledger/rebuild", post(ledger::rebuild))
        .route("/spool", get(spool::status))
        .route("/spool/drain", post(spool::drain))
        .route("/spool/discard", post(spool::discard))
        .route("/quarantine", post(quarantine))
        .route("/reconcile", post(reconcile))
        .route("/offered-secrets", get(offered_secrets))
        .layer(middleware::from_fn_with_state(admin.clone(), guard::token))
        .layer(middleware::from_fn_with_state(admin.clone(), guard::local_only));
    let router = Router::new()
        .route("/healthz", get(live))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .nest("/api", api)
        .merge(inspector::router(&admin))
        .with_state(admin.clone());
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    tokio::select! {
        Err(error) = axum::serve(listener, service) => tracing::error!(%error, "the admin port has stopped"),
        () = inspector::sample_rates(&admin) => {}
    }
}

async fn live(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    match admin.failed.is_cancelled() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "a background task has failed\n"),
        false => (StatusCode::OK, "ok\n"),
    }
}

/// An absent broker or ledger does not count: that is just when the spool is needed.
async fn ready(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    if admin.front.leaving.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
    } else if !admin.bus.has_tried() {
        (StatusCode::SERVICE_UNAVAILABLE, "connecting to the broker\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn metrics(State(Admin { metrics, spools, .. }): State<Admin>) -> impl IntoResponse {
    let show = |gauges: &SpoolGauges, status: &SpoolStatus| {
        gauges.limit_bytes.set(status.limit_bytes as i64);
        gauges.room_bytes.set(status.room_bytes as i64);
        gauges.bytes.set(status.bytes() as i64);
        gauges.deliveries.set(status.records() as i64);
        let age_ms = status.lanes.iter().map(|lane| now_ms().saturating_sub(lane.oldest_ms)).max();
        gauges.age.set(age_ms.unwrap_or(0) as f64 / 1000.0);
    };
    let local = spools.local.status().await.unwrap_or_default();
    show(&metrics.spool, &local);
    metrics.spool_damaged_files.set(local.damaged_files as i64);
    spools.shared.iter().for_each(|shared| show(&metrics.shared_spool, &shared.last_status()));
    // With thousands of sources, this takes long enough to hold up deliveries.
    let page = tokio::task::spawn_blocking(move || metrics.render()).await;
    (
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR),
    )
}

/// An answer that is a line of JSON now and then, and what adds a line. That gives false once the
/// caller has hung up or the server is leaving.
fn progress_lines<T: Serialize>(admin: &Admin) -> (Body, impl Fn(&T) -> bool + use<T>) {
    let ((lines, mut answer), front) =
        (tokio::sync::mpsc::unbounded_channel(), admin.front.clone());
    let report = move |progress: &T| {
        let line = serde_json::to_string(progress).map(|line| line + "\n");
        lines.send(line).is_ok() && !front.leaving.load(Relaxed)
    };
    let answer = futures_util::stream::poll_fn(move |context| answer.poll_recv(context));
    (Body::from_stream(answer), report)
}

async fn quarantine(State(admin): State<Admin>, Json(order): Json<Order>) -> Body {
    let (answer, report) = progress_lines(&admin);
    admin.tasks.clone().spawn(async move { admin.carry_out(&order, report).await });
    answer
}

async fn reconcile(State(admin): State<Admin>, Json(order): Json<pull::Order>) -> Body {
    let (answer, report) = progress_lines(&admin);
    admin.tasks.clone().spawn(async move {
        pull::carry_out(&admin.pull, &order, report).await;
    });
    answer
}

/// Each with its source's name.
async fn offered_secrets(State(admin): State<Admin>) -> Json<Vec<(String, String)>> {
    let mut offers = Vec::new();
    for source in admin.sources.load().iter() {
        offers.extend(
            source
                .offered_secrets
                .lock()
                .iter()
                .map(|secret| (source.name.to_string(), secret.expose().into())),
        );
    }
    Json(offers)
}
