//! Senders that retry, senders that never do, and senders that hang up, at a steady rate.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::harness::*;

const CONNECTIONS_PER_REPLICA: usize = 96;
const SENDER_PATIENCE: Duration = Duration::from_secs(3);
/// A body of this size goes by reference.
pub const BIG_BYTES: usize = 20_000;
const LONGEST_RUN: Duration = Duration::from_secs(900);

pub struct Sent {
    pub id: String,
    /// Some copy was answered 2xx or `spooled`.
    pub promised: bool,
    /// Some copy was not answered 2xx.
    pub had_trouble: bool,
    /// From the start of each request to its answer.
    pub requests: Vec<Range<Instant>>,
}

struct Replica {
    port: u16,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
}

enum Reply {
    Success,
    Spooled,
    Failure,
}

impl Replica {
    async fn post(&self, request: impl Fn() -> Request, hang_up: bool) -> Reply {
        let _turn = self.turns.acquire().await.unwrap();
        let exchange = async {
            let idle = self.idle.lock().pop();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Connection::open(self.port).await.ok()?,
            };
            if hang_up {
                let _ = connection.write(&request().bytes()).await;
                return None;
            }
            let response = connection.send(&request()).await.ok()?;
            self.idle.lock().push(connection);
            Some(response)
        };
        match timeout(SENDER_PATIENCE, exchange)
            .await
            .ok()
            .flatten()
            .as_ref()
            .map(Response::outcome)
        {
            Some((200, "published" | "duplicate" | "quarantined")) => Reply::Success,
            Some((503, "spooled")) => Reply::Spooled,
            Some((503, "unavailable")) | None => Reply::Failure,
            Some(other) => panic!("unexpected answer {other:?}"),
        }
    }
}

async fn deliver(id: String, replicas: Arc<Vec<Replica>>, seed: u64) -> Sent {
    let mut random = StdRng::seed_from_u64(seed);
    let (retries, resent, hangs_up) =
        (random.random_bool(0.5), random.random_bool(0.2), random.random_bool(0.01));
    // One in thirty fails its schema until that is mended, and one in a hundred is big.
    let size = if random.random_bool(1.0 / 30.0) { json!(null) } else { json!(1) };
    let text = " ".repeat(if random.random_bool(0.01) { BIG_BYTES } else { 0 });
    let request = || {
        if retries {
            stripe(
                &json!({ "id": id, "type": "invoice.paid", "data": { "object": { "id": id } }, "size": size, "text": text }),
            )
        } else {
            github_body("push", &id, json!({ "after": id, "size": size, "text": text }).to_string())
        }
    };
    let first = random.random_range(0..replicas.len());
    let requests = Mutex::new(Vec::new());
    let post = async |turn: usize, hang_up| {
        let began = Instant::now();
        let reply = replicas[(first + turn) % replicas.len()].post(request, hang_up).await;
        requests.lock().push(began..Instant::now());
        reply
    };

    let first_sent = Instant::now();
    // Half of the resends race the first copy. The rest come once any outage has had its effect.
    let resend_after = Duration::from_millis(if random.random_bool(0.5) {
        0
    } else {
        random.random_range(0..12_000)
    });
    let resend = async {
        sleep(resend_after * u32::from(resent)).await;
        if resent { Some(post(1, false).await) } else { None }
    };
    let attempts = async {
        let mut replies = vec![post(0, hangs_up).await];
        while retries && !matches!(replies.last(), Some(Reply::Success)) {
            assert!(first_sent.elapsed() < Duration::from_secs(400), "{id} is never answered 2xx");
            sleep(Duration::from_millis(random.random_range(250..=500 << replies.len().min(4))))
                .await;
            replies.push(post(replies.len(), false).await);
        }
        replies
    };
    let (mut replies, resend) = tokio::join!(attempts, resend);
    replies.extend(resend);
    let promised = replies.iter().any(|reply| !matches!(reply, Reply::Failure));
    let had_trouble = replies.iter().any(|reply| !matches!(reply, Reply::Success));
    Sent { id, promised, had_trouble, requests: requests.into_inner() }
}

pub struct Load {
    faults_are_over: Arc<AtomicBool>,
    task: JoinHandle<Vec<Sent>>,
}

impl Load {
    /// Spreads `deliveries` over `time`, and goes on at that rate until [`Self::finish`].
    pub fn start(
        name: &str,
        ports: Vec<u16>,
        deliveries: usize,
        time: Duration,
        random: &mut StdRng,
    ) -> Self {
        let replica = |port| Replica {
            port,
            idle: Mutex::default(),
            turns: Semaphore::new(CONNECTIONS_PER_REPLICA),
        };
        let replicas = Arc::new(ports.into_iter().map(replica).collect::<Vec<_>>());
        let (name, seed, faults_are_over) =
            (name.to_owned(), random.random::<u64>(), Arc::new(AtomicBool::new(false)));
        let over = faults_are_over.clone();
        let send = async move {
            let (started, mut senders) = (tokio::time::Instant::now(), JoinSet::new());
            while (senders.len() < deliveries || !over.load(SeqCst))
                && started.elapsed() < LONGEST_RUN
            {
                let number = senders.len();
                if number.is_multiple_of(10) {
                    tokio::time::sleep_until(
                        started + time.mul_f64(number as f64 / deliveries as f64),
                    )
                    .await;
                }
                senders.spawn(Box::pin(deliver(
                    format!("{name}-{number}"),
                    replicas.clone(),
                    seed.wrapping_add(number as u64),
                )));
            }
            senders.join_all().await
        };
        Self { faults_are_over, task: runtime().spawn(send) }
    }

    pub fn finish(mut self) -> Vec<Sent> {
        self.faults_are_over.store(true, SeqCst);
        block_on(&mut self.task).unwrap()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.task.abort();
    }
}
