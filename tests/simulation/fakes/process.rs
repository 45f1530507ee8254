//! One run of hookbus, as its broker, ledger and disk see it.
//!
//! Everything that a process does to the outside passes through here. So a process that is killed
//! or frozen just before or after any of those steps has been killed or frozen at every await that
//! can make a difference.

use std::sync::Arc;
use std::time::Duration;

use hookbus::internals::Clock;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a client waits for a reply.
const TIMEOUT: Duration = Duration::from_secs(2);

/// How a server can be reached.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Reach {
    #[default]
    Up,
    /// Connections are refused.
    Down,
    /// Requests are lost.
    Silent,
    /// Half of the replies are lost.
    LosingReplies,
    /// Half of the requests take effect only after the client has given up, by at most this long.
    Late(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stroke {
    Crash,
    Freeze(Duration),
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the connection was refused")]
    Refused,
    #[error("no reply")]
    NoReply,
}

pub struct Process {
    pub clock: Clock,
    pub death: CancellationToken,
    state: Mutex<State>,
}

struct State {
    random: StdRng,
    is_dead: bool,
    frozen_until: Option<Instant>,
    /// What happens after so many more steps.
    planned: Option<(u32, Stroke)>,
}

impl Process {
    pub fn new(seed: u64, clock: Clock) -> Arc<Self> {
        let random = StdRng::seed_from_u64(seed);
        let state = State { random, is_dead: false, frozen_until: None, planned: None };
        Arc::new(Self { clock, death: CancellationToken::new(), state: Mutex::new(state) })
    }

    pub fn plan(&self, plan: Option<(u32, Stroke)>) {
        self.state.lock().planned = plan;
    }

    pub fn kill(&self) {
        self.state.lock().is_dead = true;
        self.death.cancel();
    }

    pub fn was_frozen_since(&self, moment: Instant) -> bool {
        self.state.lock().frozen_until.is_some_and(|until| until >= moment)
    }

    pub fn by_chance(&self, probability: f64) -> bool {
        self.state.lock().random.random_bool(probability)
    }

    /// A dead process never gets past this, and a frozen one only when it wakes.
    async fn step(&self) {
        let (is_dead, frozen_until) = {
            let mut state = self.state.lock();
            match state.planned.take() {
                Some((0, Stroke::Crash)) => state.is_dead = true,
                Some((0, Stroke::Freeze(time))) => state.frozen_until = Some(Instant::now() + time),
                plan => state.planned = plan.map(|(steps, stroke)| (steps - 1, stroke)),
            }
            (state.is_dead, state.frozen_until.filter(|until| *until > Instant::now()))
        };
        if is_dead {
            self.kill();
            return std::future::pending().await;
        }
        if let Some(until) = frozen_until {
            sleep_until(until).await;
            Box::pin(self.step()).await;
        }
    }

    async fn travel(&self) {
        let milliseconds = self.state.lock().random.random_range(-2..4i64);
        if milliseconds > 0 {
            sleep(Duration::from_millis(milliseconds as u64)).await;
        }
    }

    pub async fn on_disk<T>(&self, effect: impl FnOnce() -> T) -> T {
        self.step().await;
        self.travel().await;
        let result = effect();
        self.step().await;
        result
    }

    /// `reach` is asked when the request leaves.
    pub async fn request<T: Send>(
        &self,
        reach: impl FnOnce() -> Reach,
        effect: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        self.step().await;
        self.travel().await;
        let reply = match reach() {
            Reach::Down => Err(Failure::Refused),
            Reach::Silent => Err(Failure::NoReply),
            Reach::LosingReplies if self.by_chance(0.5) => {
                effect();
                Err(Failure::NoReply)
            }
            Reach::Late(most) if self.by_chance(0.5) => {
                let delay = TIMEOUT + most.mul_f64(self.state.lock().random.random());
                tokio::spawn(async move {
                    sleep(delay).await;
                    effect();
                });
                Err(Failure::NoReply)
            }
            _ => Ok(effect()),
        };
        match reply {
            Err(Failure::NoReply) => sleep(TIMEOUT).await,
            _ => self.travel().await,
        }
        self.step().await;
        reply
    }
}
