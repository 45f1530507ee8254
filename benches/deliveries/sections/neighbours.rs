//! A steady sender with a short deadline, beside other sources that are busy or awkward.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Bridge, BusKind, Connection, OnDrop, block_on, now, signed};
use crate::load::fresh_number;
use crate::plan::Plan;
use crate::signer::Signer;
use crate::stage::{Stage, pid};
use crate::table::{Bound, Table, attempt, time};
use crate::usage::peak_mebibytes;

const SLACK_EVERY: Duration = Duration::from_millis(20);
const LONGEST_LOAD: Duration = Duration::from_secs(120);
const STALL: Duration = Duration::from_secs(3);

/// Requests that are sent at once, each on a connection of its own.
struct Load {
    title: &'static str,
    requests: Vec<Vec<u8>>,
    /// What each adds to the stream of events.
    messages_each: u64,
    /// Its sender's. Absent for requests that no sender made.
    deadline: Option<Duration>,
    /// Each stops halfway through its body, and hangs up after a while.
    stalls: bool,
}

struct Figures {
    slack_p99: f64,
    slack_failures: usize,
    /// The slowest answer to another sender, as a share of its deadline.
    slowest_share: f64,
    peak_mebibytes: f64,
}

fn request(source: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    signed(source, &fresh_number().to_string(), Some(body.as_ref()), now()).bytes()
}

fn loads(plan: &Plan, sendgrid: &Signer) -> Vec<Load> {
    let load =
        |title, count: usize, messages_each, deadline: Option<u64>, make: &dyn Fn() -> Vec<u8>| {
            Load {
                title,
                requests: (0..plan.sized(count / 10, count)).map(|_| make()).collect(),
                messages_each,
                deadline: deadline.map(Duration::from_secs),
                stalls: false,
            }
        };
    let nested =
        (0..11).fold(json!({ "type": "new" }), |inner, _| json!({ "type": 7, "content": [inner] }));
    let dense = format!(r#"{{"list": [{}[]]}}"#, "[],".repeat(1_300_000));
    let form: String = (0..9990).map(|number| format!("F{}=v&", number * 7919 % 9990)).collect();
    let mut forged = request("phone", form);
    *forged.last_mut().unwrap() = b'x';
    let mut half = request("shop", vec![b' '; 900_000]);
    half.truncate(450_000);
    vec![
        load("Bodies that fail nested choices", 200, 0, Some(15), &|| {
            request("users", nested.to_string())
        }),
        load("SendGrid batches of 1,000", 200, 1000, Some(5), &|| sendgrid.batch(1000)),
        load("Dense bodies of 4 MB", 16, 1, Some(5), &|| request("shop", &dense)),
        load("Forged forms of 10,000 fields", 2000, 0, None, &|| forged.clone()),
        Load { stalls: true, ..load("Stalled uploads", 4000, 0, None, &|| half.clone()) },
    ]
}

pub fn run(plan: &Plan) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    println!("Slack sends 50 a second throughout. Each load is sent at once, to a new process.\n");
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let sendgrid = Signer::new("sendgrid", &key.serialize_pem());
    let all = loads(plan, &sendgrid);
    let alone = all.iter().map(|load| (load.title, std::slice::from_ref(load)));

    let mut targets = Table::of_targets();
    let mut table = Table::new(&[
        "Beside",
        "Slack's p99",
        "Slack's failures",
        "Slowest answer, of its deadline",
        "Peak memory",
    ]);
    let mut results = Vec::new();
    for (title, loads) in alone.chain([("All of them", &all[..])]) {
        let figures = attempt(|| measure(&sendgrid, loads));
        let row = figures.as_ref().map_err(Clone::clone).map(|it| {
            let (share, peak) = (it.slowest_share * 100.0, it.peak_mebibytes);
            vec![
                time(it.slack_p99),
                it.slack_failures.to_string(),
                format!("{share:.0}%"),
                format!("{peak:.0} MiB"),
            ]
        });
        table.row(&[title], row);
        results.push(figures.ok());
    }
    let worst = |figure: fn(&Figures) -> f64| {
        results.iter().try_fold(0.0, |worst: f64, it| Some(worst.max(figure(it.as_ref()?))))
    };
    targets.target("Slack's p99", Bound::Under(250.0), " ms", worst(|it| it.slack_p99 * 1e3));
    targets.target(
        "Slack's failures",
        Bound::AtMost(0.0),
        "",
        worst(|it| it.slack_failures as f64),
    );
    targets.target(
        "Slowest answer, of its deadline",
        Bound::Under(100.0),
        "%",
        worst(|it| it.slowest_share * 100.0),
    );
    targets.target("Peak memory", Bound::Under(512.0), " MiB", worst(|it| it.peak_mebibytes));
}

fn measure(sendgrid: &Signer, loads: &[Load]) -> Figures {
    let stage = Stage::start(BusKind::Nats);
    let bridge = sendgrid.install(Bridge::new(&stage.bus.config()));
    let node = |kind| json!({ "properties": { "type": { "const": kind }, "content": { "items": { "$ref": "#" } } } });
    bridge.write(
        "schemas/users/_default.json",
        json!({ "anyOf": Value::from_iter((0..10).map(node)) }).to_string(),
    );
    let (bridge, is_over) = (bridge.started(), AtomicBool::new(false));
    bridge.await_quiet();
    stage.counting(&bridge, || {
        let (mut slack, shares) = std::thread::scope(|scope| {
            let slack = scope.spawn(|| send_steadily(bridge.port, &is_over));
            let end = OnDrop(|| is_over.store(true, SeqCst));
            std::thread::sleep(Duration::from_millis(500));
            let shares = block_on(join_all(loads.iter().map(|load| load.send(bridge.port))));
            // The spool's drain is a neighbour too.
            std::thread::sleep(Duration::from_secs(1));
            bridge.await_quiet();
            drop(end);
            (slack.join().unwrap(), shares)
        });
        bridge.await_quiet();
        slack.sort();
        let figures = Figures {
            slack_p99: slack[slack.len() * 99 / 100].0.as_secs_f64(),
            slack_failures: slack.iter().filter(|(_, status)| *status != Some(200)).count(),
            slowest_share: shares.into_iter().fold(0.0, f64::max),
            peak_mebibytes: peak_mebibytes(pid(&bridge)),
        };
        let others: u64 =
            loads.iter().map(|load| load.requests.len() as u64 * load.messages_each).sum();
        (figures, others + slack.iter().filter(|(_, status)| status.is_some()).count() as u64)
    })
}

/// Each latency counts from the time at which its request was due.
fn send_steadily(port: u16, is_over: &AtomicBool) -> Vec<(Duration, Option<u16>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (mut ticks, mut answers) =
            (tokio::time::interval(SLACK_EVERY), tokio::task::JoinSet::new());
        let started = Instant::now();
        while !is_over.load(SeqCst) && started.elapsed() < LONGEST_LOAD {
            let (due_at, id) = (ticks.tick().await, format!("Ev{}", fresh_number()));
            answers.spawn(async move {
                let answer = Connection::once(port, &signed("chat", &id, None, now())).await;
                (due_at.elapsed(), answer.ok().map(|answer| answer.status))
            });
        }
        answers.join_all().await
    })
}

impl Load {
    /// Gives the slowest answer as a share of the deadline.
    async fn send(&self, port: u16) -> f64 {
        let exchange = async |request: &Vec<u8>| {
            let (started, mut connection) = (Instant::now(), Connection::open(port).await?);
            connection.write(request).await?;
            match self.stalls {
                true => tokio::time::sleep(STALL).await,
                false => drop(connection.read().await?),
            }
            std::io::Result::Ok(started.elapsed())
        };
        let all = tokio::time::timeout(LONGEST_LOAD, join_all(self.requests.iter().map(exchange)));
        let times = all.await.expect("the load ends in time");
        let Some(deadline) = self.deadline else { return 0.0 };
        let times = times.into_iter().map(|time| time.expect("a signed request is answered"));
        times.max().unwrap_or_default().div_duration_f64(deadline)
    }
}
