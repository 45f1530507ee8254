//! This replica, its services and its sources at a glance.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::admin::Admin;
use crate::diagnosis::specimen;
use crate::ledger::LedgerKind;
use crate::outcome::Outcome;
use crate::source::{Source, Sources};
use crate::telemetry::Health;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(5);
const SAMPLES: usize = 60;

type Totals = [u64; Outcome::ALL.len()];

/// Readings of the counters that the metrics keep anyway.
#[derive(Default)]
pub struct Rates(Mutex<BTreeMap<Arc<str>, VecDeque<Totals>>>);

impl Rates {
    pub fn sample(&self, sources: &Sources) {
        let mut samples = self.0.lock();
        samples.retain(|name, _| sources.named(name).is_some());
        for source in sources.iter() {
            let own = samples.entry(source.name.clone()).or_insert([Totals::default()].into());
            own.push_back(source.metrics.totals());
            own.drain(..own.len().saturating_sub(SAMPLES));
        }
    }

    /// For each outcome that occurs, a count for each interval. The last is still running.
    fn of(&self, source: &Source) -> Map<String, Value> {
        let own = self.0.lock().get(&source.name).cloned();
        let mut samples = Vec::from(own.unwrap_or([Totals::default()].into()));
        samples.push(source.metrics.totals());
        let series = Outcome::ALL.into_iter().filter_map(|outcome| {
            let mut counts = vec![0; SAMPLES + 1 - samples.len()];
            let index = outcome as usize;
            counts
                .extend(samples.windows(2).map(|two| two[1][index].saturating_sub(two[0][index])));
            counts.iter().any(|count| *count > 0).then(|| (outcome.name().into(), counts.into()))
        });
        series.collect()
    }
}

pub async fn get(State(admin): State<Admin>) -> Json<Value> {
    let (spool, inspector) = (admin.spools.last_status().await, &admin.inspector);
    let (settings, lanes) = (inspector.settings.load(), &spool.lanes);
    let context = &settings.context;
    let service = |kind, health: &Health| json!({ "kind": kind, "outage": health.check().err().map(|outage| outage.to_string()) });
    let describe = |source: &Arc<Source>| {
        let lane = lanes.iter().find(|lane| lane.lane == *source.name);
        let last = Some(source.metrics.last_delivery_seconds()).filter(|seconds| *seconds > 0);
        json!({
            "name": source.name,
            "sender": source.sender.profile().name,
            "title": specimen::title(source.sender),
            "url": source.takes_webhooks().then(|| source.url(&context.local_url)),
            "is_public": !source.public_url.is_empty(),
            "last_delivery": last.and_then(|seconds| Timestamp::from_second(seconds).ok()),
            "spooled": lane.map_or(0, |lane| lane.records),
            "spool_failure": lane.and_then(|lane| lane.last_failure.as_ref()),
            "counts": inspector.rates.of(source),
        })
    };
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": Timestamp::now(),
        "replica": {
            "host": inspector.host,
            "id": format!("{:016x}", admin.replica),
            "may_have_peers": context.ledger != LedgerKind::Embedded,
        },
        "captures_bodies": settings.capture.bodies,
        "broker": service(context.sink.name(), admin.bus.health()),
        "ledger": service(context.ledger.name(), admin.ledger.health()),
        "spool": {
            "deliveries": spool.records(),
            "bytes": spool.bytes(),
            "limit_bytes": spool.limit_bytes,
        },
        "interval_seconds": SAMPLE_EVERY.as_secs(),
        "sources": admin.sources.load().iter().map(describe).collect::<Vec<_>>(),
    }))
}
