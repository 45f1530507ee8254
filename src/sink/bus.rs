//! Keeps a sink connected and prepared, and knows whether its broker is there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::{BusId, Confirmed, Destinations, PublishError, Sink};
use crate::event::{Destination, Message, Position};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::{Finding, Health};

const PING_EVERY: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(200);
const INSPECT_EVERY: Duration = Duration::from_secs(30);
const INSPECT_BLOCKED_EVERY: Duration = Duration::from_secs(2);

pub struct Bus {
    sink: ArcSwap<Arc<dyn Sink>>,
    destinations: Mutex<Destinations>,
    /// Locked for the whole of a preparation, so that only one runs at a time.
    findings: tokio::sync::Mutex<Vec<Finding>>,
    trouble: Notify,
    tried: AtomicBool,
    reconnected: Notify,
    health: Health,
    metrics: Arc<Metrics>,
}

impl Bus {
    pub fn new(sink: Arc<dyn Sink>, destinations: Destinations, metrics: Arc<Metrics>) -> Self {
        Self {
            sink: ArcSwap::from_pointee(sink),
            destinations: Mutex::new(destinations),
            findings: tokio::sync::Mutex::default(),
            trouble: Notify::new(),
            reconnected: Notify::new(),
            tried: AtomicBool::new(false),
            health: Health::new("broker", metrics.broker_up.clone()),
            metrics,
        }
    }

    pub fn sink(&self) -> Arc<Arc<dyn Sink>> {
        self.sink.load_full()
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    /// `None` until the broker has been reached.
    pub fn id(&self) -> Option<BusId> {
        self.sink.load().bus_id()
    }

    /// Wakes the one task that waits here after each preparation that reached the broker.
    pub async fn reconnected(&self) {
        self.reconnected.notified().await;
    }

    pub fn destinations(&self) -> Destinations {
        self.destinations.lock().clone()
    }

    /// Whether the first attempt to reach the broker is over, however it went.
    pub fn has_tried(&self) -> bool {
        self.tried.load(Ordering::Relaxed)
    }

    /// Through the sink that gave the place, since a reload may have replaced it by now.
    pub async fn publish(
        &self,
        sink: &dyn Sink,
        message: &Message<'_>,
        place: &Position,
    ) -> Result<Confirmed, PublishError> {
        let started = Instant::now();
        let result = sink.publish(message, place).await;
        match &result {
            Ok(_) => self.metrics.confirm_seconds.observe(started.elapsed().as_secs_f64()),
            Err(PublishError::TooLarge) => {}
            Err(_) => self.trouble.notify_one(),
        }
        result
    }

    /// Returns once they are prepared.
    pub async fn set_destinations(&self, destinations: Destinations) {
        let old = std::mem::replace(&mut *self.destinations.lock(), destinations.clone());
        if old != destinations {
            self.prepare().await;
        }
    }

    /// For the deliveries of a source that is no longer in the config. It lasts until a reload.
    pub async fn add_destination(&self, destination: &Destination) {
        if self.destinations.lock().insert(destination.clone()) {
            self.prepare().await;
        }
    }

    /// Prepares a sink with other settings. Fails if it would work less well than ours.
    pub async fn try_sink(&self, sink: &dyn Sink) -> anyhow::Result<()> {
        let known = self.findings.lock().await;
        let tried = sink.prepare(&self.destinations()).await.and_then(|findings| {
            let worse =
                findings.into_iter().find(|finding| finding.blocks && !known.contains(finding));
            worse.map_or(Ok(()), |finding| Err(anyhow::Error::msg(finding.message)))
        });
        if self.health.check().is_ok() { tried } else { Ok(()) }
    }

    pub fn use_sink(&self, sink: Arc<dyn Sink>) {
        self.sink.store(Arc::new(sink));
        self.trouble.notify_one();
    }

    /// Whether something is blocked.
    pub async fn prepare(&self) -> bool {
        let mut known = self.findings.lock().await;
        match self.sink().prepare(&self.destinations()).await {
            Ok(findings) => {
                self.health.set_up();
                self.reconnected.notify_one();
                findings.iter().filter(|finding| !known.contains(finding)).for_each(Finding::log);
                *known = findings;
            }
            Err(error) => drop(self.health.set_down(&format!("{error:#}"))),
        }
        self.tried.store(true, Ordering::Relaxed);
        let blocked = known.iter().filter(|finding| finding.blocks).count();
        self.metrics.blocked_destinations.set(blocked as i64);
        blocked > 0
    }

    pub async fn supervise(&self) {
        loop {
            let blocked = self.prepare().await;
            let next_inspection =
                Instant::now() + if blocked { INSPECT_BLOCKED_EVERY } else { INSPECT_EVERY };
            sleep(LEAST_PAUSE).await;
            while self.health.check().is_ok() && Instant::now() < next_inspection {
                let in_trouble = timeout(PING_EVERY, self.trouble.notified()).await.is_ok();
                if in_trouble || self.sink().ping().await.is_err() {
                    break;
                }
            }
        }
    }
}
