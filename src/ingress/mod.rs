//! The public HTTP front.

mod admission;
mod answer;
mod body;
mod client_address;
mod config;
mod connections;
pub mod listener;
mod visit;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use hyper::body::Incoming;
use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use crate::capture::Capture;
use crate::outcome::{Outcome, Rejection, Report};
use crate::pipeline::{FairLimit, Pipeline, RunToEnd, Scanner, Shutdown};
use crate::sender::MAX_PROBE_BYTES;
use crate::source::{Delivery, Network, Sources, Verdict};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::traces::Tracer;
use admission::{Admission, Ended};
use answer::{Answer, Response};
use body::{Bodies, Unread, Upload};
pub use config::{LimitsConfig, TlsConfig};
use connections::{Connection, Connections, Phase};
use visit::{Trail, Visit};

/// Each element in flight delays every other request a little, so all batches share one limit.
const ELEMENTS_OF_ONE_BATCH: usize = 256;
const ELEMENTS_OF_ALL_BATCHES: u32 = 1024;

/// What a reload may change, apart from the sources.
#[derive(Clone, Default)]
pub struct FrontSettings {
    pub trusted_proxies: Vec<Network>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// What the front needs from the rest of hookbus.
pub struct Services {
    pub pipeline: Arc<Pipeline>,
    pub sources: Arc<ArcSwap<Sources>>,
    pub scanner: Arc<Scanner>,
    pub capture: Arc<Capture>,
    pub shutdown: Arc<Shutdown>,
}

pub struct Front {
    services: Services,
    pub settings: ArcSwap<FrontSettings>,
    limits: LimitsConfig,
    connections: Arc<Connections>,
    bodies: Bodies,
    publishing_batches: FairLimit,
    /// A limit of its own, since batches that wait for the broker may hold all of the other.
    spooling_batches: FairLimit,
    unverified_inflation: tokio::sync::Mutex<()>,
    pub tracer: Arc<Tracer>,
    /// Shutting down: not ready, and connections are asked to move elsewhere.
    pub leaving: AtomicBool,
}

impl Front {
    pub fn new(
        services: Services,
        settings: FrontSettings,
        limits: LimitsConfig,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let connections = Connections::new(limits.clone(), metrics);
        let bodies = Bodies::new(&limits, connections.clone());
        Arc::new(Self {
            services,
            settings: ArcSwap::from_pointee(settings),
            limits,
            connections,
            bodies,
            publishing_batches: FairLimit::new(ELEMENTS_OF_ALL_BATCHES),
            spooling_batches: FairLimit::new(ELEMENTS_OF_ALL_BATCHES),
            unverified_inflation: Default::default(),
            tracer: Arc::default(),
            leaving: AtomicBool::new(false),
        })
    }

    /// `None` if a trusted proxy's entry cannot be read.
    pub fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        client_address::client_address(peer, headers, &self.settings.load().trusted_proxies)
    }

    async fn answer(
        self: &Arc<Self>,
        connection: &Connection,
        request: Request<Incoming>,
    ) -> Response {
        let (parts, body) = request.into_parts();
        let Some(source) = self.services.sources.load().at(parts.uri.path()).cloned() else {
            return answer::with_status(
                StatusCode::NOT_FOUND,
                Bytes::from_static(b"no such source\n"),
            );
        };
        let visit = Arc::new(Visit {
            source,
            parts,
            peer: connection.peer,
            started: Instant::now(),
            received_at: Timestamp::now(),
        });
        connection.enter(Phase::ReadingBody, visit.started);
        let answer = match self.receive(&visit, connection, body).await {
            Ok(upload) => self.handle_in_time(&visit, connection, upload).await,
            Err(Unread::Rejected(rejection)) => {
                visit.end(self, Answer::Rejected(rejection), Trail::default())
            }
            Err(Unread::Handshake(reply)) => {
                visit.end(self, Answer::Handshake(reply), Trail::default())
            }
            Err(Unread::NoRoom(error)) => visit.end_unavailable(
                self,
                format!("no room for the body: {error}"),
                Trail::default(),
            ),
        };
        if matches!(answer, Answer::Handled(outcome) if outcome != Outcome::Unavailable) {
            connection.has_verified.store(true, Relaxed);
        }
        connection.enter(Phase::AwaitingHead, Instant::now());
        let mut response = answer.into_response(&visit.source);
        if self.leaving.load(Relaxed) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// Refuses what the head alone condemns, and reads the body of the rest.
    async fn receive(
        &self,
        visit: &Visit,
        connection: &Connection,
        body: Incoming,
    ) -> Result<Upload, Unread> {
        let Visit { source, parts, .. } = visit;
        if let Some(allowed) = &source.allow {
            let address = self.client_address(connection.peer, &parts.headers);
            if !address.is_some_and(|address| Network::any_contains(allowed, address)) {
                return Err(Unread::Rejected(Rejection::AddressNotAllowed));
            }
        }
        if parts.method != Method::POST {
            let greeting = source.greet(parts.method.as_str(), &visit.head());
            return Err(greeting.map_or_else(Unread::Rejected, Unread::Handshake));
        }
        let refusal = source.screen(&visit.head(), visit.received_at).err();
        let limit = match refusal {
            None => source.max_body_bytes,
            Some(_) if source.sender.sends_unsigned_probes() => MAX_PROBE_BYTES,
            Some(rejection) => return Err(Unread::Rejected(rejection)),
        };
        let read = timeout_at(
            visit.started + self.limits.body_timeout.0,
            self.bodies.read(body, limit, connection),
        )
        .await;
        read.unwrap_or(Err(Unread::Rejected(Rejection::IncompleteBody)))
            .map_err(|unread| refusal.map_or(unread, Unread::Rejected))
    }

    async fn handle_in_time(
        self: &Arc<Self>,
        visit: &Arc<Visit>,
        connection: &Connection,
        upload: Upload,
    ) -> Answer {
        let (now, patience) = (Instant::now(), visit.source.deadline);
        connection.enter(Phase::Answering, now);
        // What is left of the sender's patience is for the spool's sync and the way back. A body
        // that used it all up still gets a try at the broker.
        let confirm_by = (visit.started + patience * 7 / 10).max(now + patience / 10);
        let handling = RunToEnd::new(
            self.services.shutdown.tasks(),
            self.clone().handle(visit.clone(), upload, now, confirm_by),
        );
        timeout_at(confirm_by + patience / 5, handling).await.unwrap_or_else(|_| {
            tracing::warn!(
                source = &*visit.source.name,
                "answered 503 to keep the sender's deadline; the request is still being handled"
            );
            Answer::Handled(Outcome::Unavailable)
        })
    }

    async fn handle(
        self: Arc<Self>,
        visit: Arc<Visit>,
        upload: Upload,
        read_at: Instant,
        confirm_by: Instant,
    ) -> Answer {
        let (_unkept, shutdown) = (self.services.shutdown.until_kept(), &self.services.shutdown);
        let (body, may_wait) = match self.bodies.load(upload, shutdown.time_is_up(confirm_by)).await
        {
            Ok(loaded) => loaded,
            Err(error) => {
                let cause = format!("cannot read the body back: {error}");
                return visit.end_unavailable(&self, cause, Trail::default());
            }
        };
        let mut trail = Trail { body_bytes: Some(body.len()), ..Trail::default() };
        trail.body = self.services.capture.keeps_bodies().then(|| body.clone());
        trail.times.read = Some(read_at);
        let admission = Admission { front: &self, visit: &visit, deadline: confirm_by };
        let (mut deliveries, verified_at) = match admission.run(body).await {
            Ok(admitted) => admitted,
            Err(Ended::Handshake(reply)) => {
                return visit.end(&self, Answer::Handshake(reply), trail);
            }
            Err(Ended::Rejected(rejection)) => {
                return visit.end(&self, Answer::Rejected(rejection), trail);
            }
            Err(Ended::Unavailable(error)) => {
                return visit.end_unavailable(&self, format!("{error:#}"), trail);
            }
        };
        (trail.times.verified, trail.times.validated) = (Some(verified_at), Some(Instant::now()));
        let deadline = may_wait.then_some(confirm_by).ok_or("`limits.memory` is used up");
        let reports = match deliveries.len() {
            1 => vec![self.submit(Arc::new(deliveries.remove(0)), deadline).await],
            _ => self.submit_batch(&visit.source.name, deliveries, deadline).await,
        };
        visit.end_with(&self, reports, trail)
    }

    async fn submit_batch(
        &self,
        source: &Arc<str>,
        elements: Vec<Delivery>,
        deadline: Result<Instant, &'static str>,
    ) -> Vec<(Arc<Delivery>, Report)> {
        let at_once = elements.len().clamp(1, ELEMENTS_OF_ONE_BATCH);
        let turn = async {
            let deadline = deadline?;
            tokio::select! {
                biased;
                () = self.services.shutdown.time_is_up(deadline) => Err("earlier batches have used up its time"),
                share = self.publishing_batches.take(source, at_once) => Ok((share, deadline)),
            }
        };
        let (_share, deadline) = match turn.await {
            Ok((share, deadline)) => (share, Ok(deadline)),
            Err(cause) => (self.spooling_batches.take(source, at_once).await, Err(cause)),
        };
        let submit = |delivery| self.submit(Arc::new(delivery), deadline);
        futures_util::stream::iter(elements).map(submit).buffer_unordered(at_once).collect().await
    }

    /// Instead of a deadline it may be told why the delivery has to go straight to the spool.
    async fn submit(
        &self,
        delivery: Arc<Delivery>,
        deadline: Result<Instant, &'static str>,
    ) -> (Arc<Delivery>, Report) {
        let report = match deadline {
            Ok(deadline) => self.services.pipeline.submit(&delivery, deadline).await,
            Err(_) if *delivery.verdict() == Verdict::Ignore => Outcome::Ignored.into(),
            Err(cause) => self.services.pipeline.keep(&delivery, cause, None).await,
        };
        (delivery, report)
    }
}
