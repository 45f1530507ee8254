//! Senders that resend, retry, race themselves and replay old content under a new ID.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use hookbus::internals::{Event, Facts, Key, Outcome, timestamp};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep, sleep_until};

use crate::configs::SOURCES;
use crate::world::{BUSY_TIME, World};

/// A larger body goes by reference.
pub const MAX_BODY_BYTES: usize = 100;

/// No copy is sent later than this after the first. It is well within the shortest retention.
const RESEND_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Validity {
    Valid,
    /// It passes once the schema is mended.
    Drifted,
    Invalid,
}

pub struct Delivery {
    pub id: String,
    pub source: &'static str,
    pub key: Key,
    pub validity: Validity,
    /// Deliveries with the same number have the same signed content.
    pub content: usize,
    /// Whether the operator discards it from quarantine.
    pub is_unwanted: bool,
    is_big: bool,
    /// When the latest request that was answered 2xx or `spooled` began.
    pub promised_at: Mutex<Option<Instant>>,
}

impl Delivery {
    pub fn make_up(random: &mut StdRng) -> Vec<Self> {
        let mut deliveries: Vec<Self> = Vec::new();
        for number in 0..random.random_range(4..=14) {
            let validities =
                [Validity::Valid, Validity::Valid, Validity::Drifted, Validity::Invalid];
            let new =
                (number, *SOURCES.choose(random).unwrap(), *validities.choose(random).unwrap());
            let replayed = deliveries.choose(random).filter(|_| random.random_bool(0.2));
            let (content, source, validity) =
                replayed.map_or(new, |it| (it.content, it.source, it.validity));
            let id = format!("d{number}");
            deliveries.push(Self {
                key: Key::of_delivery(&format!("/{source}"), &id),
                is_unwanted: random.random_bool(0.5),
                is_big: content % 7 == 6,
                promised_at: Mutex::default(),
                id,
                source,
                validity,
                content,
            });
        }
        deliveries
    }

    fn event(&self, now_ms: u64) -> Event {
        let size = match self.validity {
            Validity::Valid => "1",
            Validity::Drifted => "null",
            Validity::Invalid => r#""one""#,
        };
        let padding = " ".repeat(if self.is_big { MAX_BODY_BYTES } else { 0 });
        Event {
            source_name: self.source.into(),
            source: format!("/{}", self.source),
            id: self.id.clone(),
            sender: "github".into(),
            event_type: "push".into(),
            received_at: timestamp(now_ms),
            facts: Facts::default(),
            headers: Vec::new(),
            fingerprint: None,
            traceparent: None,
            recovered: false,
            is_json: true,
            body: format!(r#"{{"content":{},"size":{size}{padding}}}"#, self.content).into(),
        }
    }

    pub async fn send(&self, world: &World) {
        let (first, copies, retries) = world.random(|random| {
            let first = BUSY_TIME.mul_f64(random.random());
            (world.started + first, random.random_range(1..=4), random.random_bool(0.5))
        });
        sleep_until(first).await;
        let copy = async |number| {
            sleep(world.time_up_to(RESEND_TIME) * u32::from(number > 0)).await;
            while !self.post(world).await && retries && number == 0 {
                sleep(Duration::from_millis(200) + world.time_up_to(Duration::from_secs(3))).await;
                if first.elapsed() > RESEND_TIME {
                    return;
                }
            }
        };
        join_all((0..copies).map(copy)).await;
    }

    /// Whether the answer was 2xx.
    async fn post(&self, world: &World) -> bool {
        let replica = world.any_replica();
        let Some(running) = replica.running() else { return false };
        let Some(source) = running.engine.sources().named(self.source).cloned() else {
            return false;
        };
        let event = self.event(running.process.clock.now_ms());
        let fingerprint = Some(source.fingerprint_of(&event).unwrap());
        let delivery = Arc::new(source.review(Event { fingerprint, ..event }));
        // The longest patience outlasts a shutdown, as WooCommerce's does.
        let patience =
            Duration::from_millis(world.random(|it| *[300, 2100, 2100, 7000].choose(it).unwrap()));
        let (began, setups_before) = (Instant::now(), running.setups.lock().len());
        world.tell(format!("{} {:?} goes to replica {}", self.id, self.validity, replica.number));

        running.requests.fetch_add(1, Relaxed);
        let submit = running.engine.pipeline().submit(&delivery, began + patience);
        let Some(report) = running.process.death.run_until_cancelled(submit).await else {
            return false;
        };
        running.requests.fetch_sub(1, Relaxed);
        world.tell(format!("{}: {} {:?}", self.id, report.outcome.name(), report.cause));

        let is_in_time = began.elapsed() < patience + Duration::from_millis(50);
        assert!(
            is_in_time || running.process.was_frozen_since(began),
            "{} is answered late",
            self.id
        );
        // A reload that was under way as the request began may not have taken effect by then.
        let setups = running.setups.lock()[setups_before.saturating_sub(2)..].to_vec();
        world.check_answer(self, report.outcome, began, &setups);
        if report.outcome != Outcome::Unavailable {
            let mut promised_at = self.promised_at.lock();
            *promised_at = promised_at.max(Some(began));
        }
        report.outcome < Outcome::Spooled
    }
}
