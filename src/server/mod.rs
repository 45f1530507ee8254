//! Wires the parts together, runs them, and stops them in the right order.

mod background;
mod engine;
mod ledger_tool;
mod node;
mod reload;
mod volume;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::admin::inspector::Inspector;
use crate::admin::{self, Admin};
use crate::config::{Loader, Settings};
use crate::ingress::{self, Front, listener};
use crate::pull;

pub use engine::{Change, Engine, Parts};
pub use ledger_tool::LedgerTool;
pub use node::Node;
pub use volume::Volume;

pub struct Server {
    engine: Node,
    loader: Loader,
    settings: Settings,
    webhooks: TcpListener,
    admin: TcpListener,
}

/// How to stop.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    /// Go on serving for the grace period first, as behind a load balancer.
    Gracefully,
    Promptly,
}

/// Takes over the signals at once, so that none that comes early ends the process abruptly.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = Stop>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => Stop::Gracefully,
            _ = interrupt.recv() => Stop::Promptly,
        }
    })
}

impl Server {
    pub async fn bind(loader: Loader, settings: Settings) -> anyhow::Result<Self> {
        allow_many_files();
        for warning in &settings.warnings {
            tracing::warn!(cause = warning, "check the config");
        }
        let engine = Node::start(&settings, loader.metrics.clone()).await?;
        let bind = |address, key| {
            listener::bind(address).with_context(|| {
                format!("cannot listen on {address}; free that port, or change `{key}`")
            })
        };
        Ok(Self {
            webhooks: bind(settings.listen, "listen")?,
            admin: bind(settings.admin_listen, "admin_listen")?,
            engine,
            loader,
            settings,
        })
    }

    pub fn admin_address(&self) -> std::io::Result<SocketAddr> {
        self.admin.local_addr()
    }

    pub async fn run(
        self,
        stop: impl Future<Output = Stop> + Send + 'static,
    ) -> anyhow::Result<()> {
        let Self { engine, loader, settings, webhooks, admin } = self;
        let shutdown = settings.config.shutdown.clone();
        let services = ingress::Services {
            pipeline: engine.pipeline.clone(),
            sources: engine.sources.clone(),
            scanner: engine.scanner.clone(),
            capture: engine.capture.clone(),
            shutdown: engine.shutdown.clone(),
        };
        let limits = settings.config.limits.clone();
        let front = Front::new(services, settings.front.clone(), limits, engine.metrics.clone());
        let (tracer, background) = (front.tracer.clone(), engine.background.clone());
        tracer.collector.store(settings.tracing.clone().map(Arc::new));
        background.spawn("the export of traces", tracer.clone().export_always());
        let inspector = Inspector::new(settings.inspector.clone(), engine.capture.clone());
        let hangup = signal(SignalKind::hangup())?;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            listen = %webhooks.local_addr()?,
            admin_listen = %admin.local_addr()?,
            inspector = settings.inspector.off_because.is_none(),
            sink = settings.sink.kind.name(),
            "listening"
        );
        let reloader = reload::Reloader {
            loader,
            current: settings,
            engine: engine.clone(),
            front: front.clone(),
            inspector: inspector.clone(),
        };
        background.spawn("reloading", reloader.watch(hangup));
        let state = admin_state(&engine, admin.local_addr()?, inspector, &front);
        background.spawn("the admin port", admin::serve(state, admin));
        let stop_pulling = CancellationToken::new();
        background.spawn("polling", pull::run(engine.pull_services(), stop_pulling.clone()));

        let (leaving, failed) = (front.clone(), background.failed());
        let stop_accepting = async move {
            let stop = failed.run_until_cancelled(stop).await.unwrap_or(Stop::Gracefully);
            tracing::info!("shutting down");
            leaving.leaving.store(true, Relaxed);
            tokio::time::sleep(if stop == Stop::Gracefully {
                shutdown.grace.0
            } else {
                Duration::ZERO
            })
            .await;
        };
        // On a worker, so that a new connection starts on the thread that accepted it.
        let listened = tokio::spawn(listener::serve(front, webhooks, stop_accepting)).await;
        stop_pulling.cancel();
        let stopped = engine.stop(shutdown.timeout.0).await;
        tracer.export().await;
        tracing::info!("stopped");
        stopped.and(background.check()).and(listened.context("the webhook port has failed"))
    }
}

fn admin_state(
    engine: &Arc<Engine>,
    address: SocketAddr,
    inspector: Arc<Inspector>,
    front: &Arc<Front>,
) -> Admin {
    let own = engine.clone();
    Admin {
        address,
        inspector,
        front: front.clone(),
        sources: engine.sources.clone(),
        pipeline: engine.pipeline.clone(),
        dedupe: engine.dedupe.clone(),
        bus: engine.bus.clone(),
        ledger: engine.ledger.clone(),
        spools: engine.spools.clone(),
        bodies: engine.bodies.clone(),
        scanner: engine.scanner.clone(),
        metrics: engine.metrics.clone(),
        releaser: engine.releaser(),
        pull: engine.pull_services(),
        tasks: engine.shutdown.tasks().clone(),
        failed: engine.background.failed(),
        replica: engine.settings.replica,
        take_over: Arc::new(move |data_dir| {
            let engine = own.clone();
            Box::pin(async move { engine.take_over(&data_dir).await })
        }),
        quarantine_turn: Arc::default(),
    }
}

/// The usual soft limit of 1,024 is far below the connection cap.
fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
