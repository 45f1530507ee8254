//! Prometheus metrics. Every label value comes from the config or a closed set.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::outcome::{Outcome, Rejection};

type Labels = Vec<(&'static str, String)>;
type Seconds = Gauge<f64, AtomicU64>;

fn latency_histogram() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0])
}

pub struct Metrics {
    registry: Registry,
    deliveries: Family<Labels, Counter>,
    rejections: Family<Labels, Counter>,
    secret_matches: Family<Labels, Counter>,
    schema_failures: Family<Labels, Counter>,
    answer_seconds: Family<Labels, Histogram, fn() -> Histogram>,
    consecutive_failures: Family<Labels, Gauge>,
    last_delivery: Family<Labels, Gauge>,
    clock_skew: Family<Labels, Seconds>,
    recovered: Family<Labels, Counter>,
    api_requests: Family<Labels, Counter>,
    api_failures: Family<Labels, Gauge>,
    token_refused: Family<Labels, Gauge>,
    gap_found: Family<Labels, Gauge>,
    sockets: Family<Labels, Gauge>,
    pub confirm_seconds: Histogram,
    pub broker_up: Gauge,
    pub ledger_up: Gauge,
    pub ledger_incomplete: Gauge,
    pub ledger_notes: Gauge,
    pub ledger_entries: Gauge,
    pub ledger_bytes: Gauge,
    pub ledger_limit_bytes: Gauge,
    pub blocked_destinations: Gauge,
    pub spool: SpoolGauges,
    pub shared_spool: SpoolGauges,
    pub spool_damaged_files: Gauge,
    pub spool_drained: Counter,
    pub claims_in_doubt: Gauge,
    pub published_in_doubt: Counter,
    pub published_repeats: Counter,
    pub published_by_reference: Counter,
    pub connections: Gauge,
    pub connections_evicted: Counter,
    pub reload_failed: Gauge,
    pub reloads: Counter,
}

pub struct SpoolGauges {
    pub deliveries: Gauge,
    pub bytes: Gauge,
    pub limit_bytes: Gauge,
    pub room_bytes: Gauge,
    pub age: Seconds,
}

impl SpoolGauges {
    #[rustfmt::skip]
    fn new(r: &mut Registry, prefix: &str, spool: &str) -> Self {
        Self {
            deliveries: plain(r, &format!("{prefix}_deliveries"), &format!("Deliveries waiting in {spool}")),
            bytes: plain(r, &format!("{prefix}_bytes"), &format!("Space that {spool} takes")),
            limit_bytes: plain(r, &format!("{prefix}_limit_bytes"), &format!("Space that {spool} may take")),
            room_bytes: plain(r, &format!("{prefix}_room_bytes"), &format!("Space that the source with the most in {spool} may still take")),
            age: plain(r, &format!("{prefix}_oldest_age_seconds"), &format!("How long the oldest delivery in {spool} has waited")),
        }
    }
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn plain<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

impl Default for Metrics {
    #[rustfmt::skip]
    fn default() -> Self {
        let mut registry = Registry::with_prefix("hookbus");
        let r = &mut registry;
        Self {
            deliveries: plain(r, "deliveries", "Deliveries by source and outcome"),
            rejections: plain(r, "rejections", "Rejected requests by source and cause"),
            secret_matches: plain(r, "secret_matches", "Verified requests by the place of their secret in the source's list"),
            schema_failures: plain(r, "observed_schema_failures", "Deliveries that failed a schema that only observes"),
            answer_seconds: register(r, "answer_duration_seconds", "From a verified request's head to its answer", Family::new_with_constructor(latency_histogram as fn() -> Histogram)),
            consecutive_failures: plain(r, "consecutive_failures", "Deliveries answered 503 since the source's last success"),
            last_delivery: plain(r, "last_delivery_timestamp_seconds", "When the source's last verified delivery came; 0 if none has"),
            clock_skew: plain(r, "clock_skew_seconds", "Our clock less the signed time of the last verified request"),
            recovered: plain(r, "recovered", "Events that reconciliation published or quarantined"),
            api_requests: plain(r, "api_requests", "Requests to the sender's API"),
            api_failures: plain(r, "api_consecutive_failures", "Rounds of reconciliation, or tries at a socket, that have failed since the last success"),
            token_refused: plain(r, "api_token_refused", "Whether the sender's API refuses the source's token"),
            gap_found: plain(r, "gap_timestamp_seconds", "When reconciliation last found that events had left the sender's list unread; 0 if never"),
            sockets: plain(r, "sockets", "Open Socket Mode connections"),
            confirm_seconds: register(r, "confirm_duration_seconds", "From publishing to the broker's confirm", latency_histogram()),
            broker_up: plain(r, "broker_up", "Whether the broker answers"),
            ledger_up: plain(r, "ledger_up", "Whether the ledger takes writes"),
            ledger_incomplete: plain(r, "ledger_incomplete", "Whether deliveries are marked indoubt because the ledger has lost records or is being moved"),
            ledger_notes: plain(r, "ledger_notes", "Entries that wait on this replica's disk for the ledger to return"),
            ledger_entries: plain(r, "ledger_entries", "Entries in the ledger, as its store estimates them"),
            ledger_bytes: plain(r, "ledger_bytes", "Space that the ledger takes"),
            ledger_limit_bytes: plain(r, "ledger_limit_bytes", "Space that the ledger may take; 0 if no limit is known"),
            blocked_destinations: plain(r, "blocked_destinations", "Findings that stop publishing to a destination"),
            spool: SpoolGauges::new(r, "spool", "this replica's own spool"),
            shared_spool: SpoolGauges::new(r, "shared_spool", "the spool in PostgreSQL"),
            spool_damaged_files: plain(r, "spool_damaged_files", "Spool files that hold an unreadable record, and are kept as *.damaged"),
            spool_drained: plain(r, "spool_drained", "Deliveries that left the spool for the broker"),
            claims_in_doubt: plain(r, "claims_in_doubt", "Abandoned claims that the broker has yet to settle"),
            published_in_doubt: plain(r, "published_in_doubt", "Messages published with indoubt"),
            published_repeats: plain(r, "published_repeats", "Messages published with repeatof"),
            published_by_reference: plain(r, "published_by_reference", "Messages published with dataref"),
            connections: plain(r, "connections", "Open connections on the webhook port"),
            connections_evicted: plain(r, "connections_evicted", "Connections closed to make room for others"),
            reload_failed: plain(r, "reload_failed", "Whether the last reload was refused"),
            reloads: plain(r, "reloads", "Reloads that took effect"),
            registry,
        }
    }
}

impl Metrics {
    /// Looks a source's series up once, so that a request takes no lock for them.
    pub fn for_source(&self, source: &str, secrets: usize) -> SourceMetrics {
        let own = vec![("source", source.to_owned())];
        let with = |name, value: &str| [own.as_slice(), &[(name, value.to_owned())]].concat();
        let (answers, labels) = (self.answer_seconds.clone(), own.clone());
        SourceMetrics {
            deliveries: Outcome::ALL.map(|outcome| {
                self.deliveries.get_or_create_owned(&with("outcome", outcome.name()))
            }),
            rejections: Rejection::ALL
                .map(|cause| self.rejections.get_or_create_owned(&with("cause", cause.name()))),
            secret_matches: (0..secrets)
                .map(|index| {
                    self.secret_matches.get_or_create_owned(&with("secret", &index.to_string()))
                })
                .collect(),
            observed_schema_failures: self.schema_failures.get_or_create_owned(&own),
            answer_seconds: LazyLock::new(Box::new(move || answers.get_or_create_owned(&labels))),
            consecutive_failures: self.consecutive_failures.get_or_create_owned(&own),
            last_delivery: self.last_delivery.get_or_create_owned(&own),
            clock_skew: self.clock_skew.get_or_create_owned(&own),
            recovered: self.recovered.get_or_create_owned(&own),
            api_requests: self.api_requests.get_or_create_owned(&own),
            api_failures: self.api_failures.get_or_create_owned(&own),
            token_refused: self.token_refused.get_or_create_owned(&own),
            gap_found: self.gap_found.get_or_create_owned(&own),
            sockets: self.sockets.get_or_create_owned(&own),
        }
    }

    /// A source that is gone must not keep an alert firing.
    pub fn forget_source(&self, source: &str) {
        let own = vec![("source", source.to_owned())];
        self.consecutive_failures.remove(&own);
        self.last_delivery.remove(&own);
        self.clock_skew.remove(&own);
        self.gap_found.remove(&own);
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

pub struct SourceMetrics {
    deliveries: [Counter; Outcome::ALL.len()],
    rejections: [Counter; Rejection::ALL.len()],
    secret_matches: Vec<Counter>,
    pub observed_schema_failures: Counter,
    /// Its 16 series appear only with the first answer, since most of many sources are idle.
    answer_seconds: LazyLock<Histogram, Box<dyn FnOnce() -> Histogram + Send>>,
    consecutive_failures: Gauge,
    last_delivery: Gauge,
    clock_skew: Seconds,
    recovered: Counter,
    pub api_requests: Counter,
    api_failures: Gauge,
    token_refused: Gauge,
    pub gap_found: Gauge,
    pub sockets: Gauge,
}

impl SourceMetrics {
    pub fn verified(&self, secret: usize, now_seconds: i64, signed_at_seconds: Option<i64>) {
        self.secret_matches[secret].inc();
        self.last_delivery.set(now_seconds);
        if let Some(signed_at) = signed_at_seconds {
            self.clock_skew.set((now_seconds - signed_at) as f64);
        }
    }

    /// In the order of [`Outcome::ALL`].
    pub fn totals(&self) -> [u64; Outcome::ALL.len()] {
        self.deliveries.each_ref().map(Counter::get)
    }

    pub fn last_delivery_seconds(&self) -> i64 {
        self.last_delivery.get()
    }

    pub fn rejected(&self, cause: Rejection) {
        self.deliveries[Outcome::Rejected as usize].inc();
        self.rejections[cause as usize].inc();
    }

    /// For an event that was asked for, and so has no answer.
    pub fn pulled(&self, outcome: Outcome, recovered: bool, now_seconds: i64) {
        self.deliveries[outcome as usize].inc();
        self.last_delivery.set(now_seconds);
        if recovered && matches!(outcome, Outcome::Published | Outcome::Quarantined) {
            self.recovered.inc();
        }
    }

    pub fn api_works(&self) {
        self.api_failures.set(0);
        self.token_refused.set(0);
    }

    pub fn api_failed(&self, token_refused: bool) {
        self.api_failures.inc();
        self.token_refused.set(token_refused.into());
    }

    pub fn answered(&self, outcome: Outcome, latency: Duration) {
        self.deliveries[outcome as usize].inc();
        self.answer_seconds.observe(latency.as_secs_f64());
        match outcome {
            Outcome::Spooled | Outcome::Unavailable => self.consecutive_failures.inc(),
            Outcome::Handshake | Outcome::Ignored => 0,
            _ => self.consecutive_failures.set(0),
        };
    }
}
