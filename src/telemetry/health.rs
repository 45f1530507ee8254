use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

/// An outage this short is ridden out inside the sender's deadline.
const HICCUP: Duration = Duration::from_secs(2);

/// A service that fails again within this time has not recovered, so its outage goes on. A full
/// ledger does that: it takes a small write now and then.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);

/// Whether a service answers, and since when. Each change is logged once.
pub struct Health {
    service: &'static str,
    state: ArcSwap<State>,
    gauge: Gauge,
}

struct State {
    since: Instant,
    down_because: Option<Arc<str>>,
    /// How long the service had been down in this outage before `since`.
    down_before: Duration,
}

impl State {
    fn downtime(&self) -> Duration {
        match self.down_because {
            Some(_) => self.down_before + self.since.elapsed(),
            None if self.since.elapsed() < RECOVERED_AFTER => self.down_before,
            None => Duration::ZERO,
        }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Outage {
    pub lasted: Duration,
    pub cause: Arc<str>,
}

impl Outage {
    pub fn is_hiccup(&self) -> bool {
        self.lasted < HICCUP
    }
}

impl Health {
    pub fn new(service: &'static str, gauge: Gauge) -> Self {
        let down_because = Some(format!("the {service} has not answered yet").into());
        Self {
            service,
            state: ArcSwap::from_pointee(State {
                since: Instant::now(),
                down_because,
                down_before: Duration::ZERO,
            }),
            gauge,
        }
    }

    pub fn check(&self) -> Result<(), Outage> {
        let state = self.state.load();
        match &state.down_because {
            None => Ok(()),
            Some(cause) => Err(Outage { lasted: state.downtime(), cause: cause.clone() }),
        }
    }

    pub fn up_for(&self) -> Duration {
        let state = self.state.load();
        if state.down_because.is_none() { state.since.elapsed() } else { Duration::ZERO }
    }

    pub fn set_up(&self) {
        if let Err(Outage { lasted: down_before, .. }) = self.check() {
            let state = State { since: Instant::now(), down_because: None, down_before };
            self.state.store(Arc::new(state));
            self.gauge.set(1);
            tracing::info!(service = self.service, "connected");
        }
    }

    pub fn set_down(&self, cause: &str) -> Outage {
        let state = self.state.load();
        let lasted = state.downtime();
        if state.down_because.as_deref() != Some(cause) {
            let down_because = Some(cause.into());
            self.state.store(Arc::new(State {
                since: Instant::now(),
                down_because,
                down_before: lasted,
            }));
            self.gauge.set(0);
            tracing::error!(service = self.service, cause, "unreachable");
        }
        Outage { lasted, cause: cause.into() }
    }
}
