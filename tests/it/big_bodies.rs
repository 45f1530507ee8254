//! Bodies up to GitHub's 25 MB, and floods of them.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::harness::*;
use crate::servers::Process;

const SIZES: [usize; 3] = [(1 << 20) - 10, 2 << 20, 25_000_000];

on_each!([nats, kafka, rabbitmq][big_bodies_reach_a_subscriber_whole]);

mod flooded {
    use super::*;
    on_each!([nats, kafka][forged_uploads_and_slow_connections_starve_nobody]);
}

/// Commits of about the density of GitHub's own.
fn push_of(id: &str, bytes: usize) -> Request {
    let mut body = format!(r#"{{"after":"{id}","commits":["#);
    while body.len() + 200 < bytes {
        body += &format!(
            r#"{{"id":"{:040x}","message":"Change the thing once more","added":["src/a.rs"]}},"#,
            body.len()
        );
    }
    body += "{}]";
    body += &" ".repeat(bytes - body.len() - 1);
    github_body("push", id, body + "}")
}

/// The body as a subscriber gets it, following `dataref` with a client of its own.
fn whole_body(bus: &mut Bus, seen: &Seen) -> Vec<u8> {
    let Some(data_ref) = seen.get("dataref") else { return seen.body.clone() };
    assert!(seen.body.is_empty());
    match data_ref.split_once("://").unwrap() {
        ("nats", place) => bus.broker().admin(&[
            "object",
            place.split_once('/').unwrap().0,
            place.split_once('/').unwrap().1,
        ]),
        ("file", path) => std::fs::read(path).unwrap(),
        _ => panic!("{data_ref}"),
    }
}

fn big_bodies_reach_a_subscriber_whole(kind: BusKind) {
    let mut bus = Bus::start(kind);
    let mut bridge = bus.bridge("sources.code.deadline = '60s'");
    let requests = SIZES.map(|bytes| push_of(&bytes.to_string(), bytes));
    for request in &requests[..2] {
        bridge.expect(request, 200, "published");
    }
    if kind == BusKind::RabbitMq {
        bridge.expect(&requests[2], 503, "spooled");
        assert!(
            bridge.await_log("has to stay in the spool")["cause"]
                .as_str()
                .unwrap()
                .contains("set `bodies.url`")
        );
        bridge.expect(&github("behind it"), 200, "published");
        bridge.configure("bodies.url = 'bodies'");
        bridge.restart();
        bridge.await_quiet();
    } else {
        bridge.expect(&requests[2], 200, "published");
    }
    bridge.expect(&requests[2], 200, "duplicate");

    let events = bus.events(&bridge);
    let by_reference = SIZES.iter().zip(&requests).map(|(bytes, request)| {
        let copies: Vec<_> = events.iter().filter(|seen| seen.id() == bytes.to_string()).collect();
        assert!(
            copies.len() == 1 && whole_body(&mut bus, copies[0]) == request.body,
            "{bytes} bytes"
        );
        copies[0].get("dataref").is_some()
    });
    assert_eq!(
        by_reference.collect::<Vec<_>>(),
        [kind == BusKind::Nats, kind == BusKind::Nats, kind != BusKind::Kafka]
    );
    if kind == BusKind::Nats {
        let mut max_age = |name| {
            serde_json::from_slice::<serde_json::Value>(&bus.broker().admin(&["describe", name]))
                .unwrap()["max_age"]
                .as_f64()
                .unwrap()
        };
        assert!(max_age("OBJ_webhooks-bodies") > max_age("WEBHOOKS"));
        let line =
            bridge.run(&["tail", "--from-start", "--json", "-n", "1"]).expect(true, &[]).stdout;
        assert!(Seen::from_line(&line, "").body == requests[0].body, "tail follows the reference");
    }
}

#[cfg(all(feature = "cloud-storage", feature = "kafka"))]
#[test]
fn what_a_topic_will_not_take_goes_through_s3() {
    use crate::servers::S3;

    let (s3, mut bus) = (S3::start(), Bus::start(BusKind::Kafka));
    bus.create("webhooks.code", r#"{"partitions": 1}"#);
    let options = format!(
        "endpoint = '{}', allow_http = 'true', region = 'us-east-1', access_key_id = '{}', secret_access_key.file = 'key'",
        s3.endpoint(),
        S3::ACCESS_KEY
    );
    let bridge = Bridge::new(&format!(
        "{}sources.code.deadline = '60s'\nbodies = {{ url = 's3://{}/hooks', options = {{ {options} }} }}",
        bus.config(),
        S3::BUCKET
    ));
    bridge.write("key", S3::SECRET_KEY);
    let bridge = bridge.only(&["code"]).started();
    let mut tail = Process::spawn(
        bridge.command(&["tail", "--from-start", "--json", "-n", "3"]),
        &bridge.path("tail"),
    );
    let requests = SIZES.map(|bytes| push_of(&bytes.to_string(), bytes));
    for request in &requests {
        bridge.expect(request, 200, "published");
    }

    assert!(eventually("tail ends", 60, || tail.exit_status()).success());
    let (events, tailed) =
        (bus.events(&bridge), std::fs::read_to_string(bridge.path("tail")).unwrap());
    assert_eq!((events.len(), tailed.lines().count()), (3, 4));
    for ((seen, line), request) in events.iter().zip(tailed.lines().skip(1)).zip(&requests) {
        let key =
            seen.get("dataref").unwrap().strip_prefix(&format!("s3://{}/", S3::BUCKET)).unwrap();
        assert!(s3.get(key) == request.body && Seen::from_line(line, "").body == request.body);
    }
}

fn forged_uploads_and_slow_connections_starve_nobody(kind: BusKind) {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let mut bus = Bus::start(kind);
    bus.with_bodies = false;
    let bridge = Bridge::new(&bus.config()).only(&["code", "chat"]).started();
    let port = bridge.port;
    let forged = std::sync::Arc::new(
        push_of("forged", SIZES[2])
            .with("x-hub-signature-256", format!("sha256={}", "0".repeat(64)))
            .bytes(),
    );
    let real: Vec<_> =
        (0..10).map(|number| push_of(&format!("real-{number}"), SIZES[2]).bytes().into()).collect();
    let upload = |bytes: std::sync::Arc<Vec<u8>>| {
        tokio::spawn(async move {
            let mut connection = Connection::open(port).await?;
            connection.write(&bytes).await?;
            connection.read().await
        })
    };

    let slowest = block_on(async {
        let mut slow = Vec::new();
        for number in 0..2000 {
            let mut connection = Connection::open(port).await.unwrap();
            let start = if number % 2 == 0 {
                forged[..40].to_vec()
            } else {
                [Request { body: vec![0; 900_000], ..github("slow") }.head(), vec![b' '; 2000]]
                    .concat()
            };
            connection.write(&start).await.unwrap();
            slow.push(connection);
        }
        let mut uploads = Vec::new();
        for real in real {
            uploads.extend((0..10).map(|_| (false, upload(forged.clone()))));
            uploads.push((true, upload(real)));
        }
        let (mut slowest, started) = (Duration::ZERO, Instant::now());
        while !uploads.iter().all(|(_, upload)| upload.is_finished())
            && started.elapsed() < Duration::from_secs(120)
        {
            let sent = Instant::now();
            let response = Connection::once(
                port,
                &signed("chat", &format!("Ev{:?}", started.elapsed()), None, now()),
            )
            .await
            .unwrap();
            assert!(
                matches!(response.outcome(), (200, "published") | (503, "spooled")),
                "{response:?}"
            );
            slowest = slowest.max(sent.elapsed());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        for (is_real, answer) in join_all(
            uploads.into_iter().map(async |(is_real, upload)| (is_real, upload.await.unwrap())),
        )
        .await
        {
            assert!(is_real || answer.is_ok_and(|answer| answer.status != 200));
        }
        slowest
    });
    assert!(slowest < Duration::from_secs(3), "Slack would have given up after {slowest:?}");

    let kept = || {
        ["published", "spooled"]
            .map(|outcome| {
                bridge.metric(&format!(r#"deliveries_total{{source="code",outcome="{outcome}"}}"#))
            })
            .iter()
            .sum::<f64>()
    };
    eventually("all real uploads are handled", 120, || (kept() == 10.0).then_some(()));
    bridge.await_quiet();
    let ids: Vec<_> = bus.ids(&bridge).into_iter().filter(|id| !id.starts_with("Ev")).collect();
    assert_eq!(ids, (0..10).map(|number| format!("real-{number}")).collect::<Vec<_>>());
    println!(
        "{kind:?}: peak memory {} MiB, slowest small delivery {slowest:?}",
        bridge.peak_memory()
    );
    assert!(bridge.peak_memory() < 512);
}

#[cfg(all(feature = "cloud-storage", feature = "nats"))]
#[test]
fn a_body_store_that_hangs_costs_no_delivery_and_holds_up_no_small_one() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let options = format!(
        "endpoint = 'http://{}', allow_http = 'true', access_key_id = 'id', secret_access_key.env = 'SECRET'",
        silent.local_addr().unwrap()
    );
    let mut bus = Bus::start(BusKind::Nats);
    let bridge = bus.bridge(&format!("sources.code.deadline = '1s'\nbodies = {{ url = 's3://bucket', options = {{ {options} }} }}"));
    for number in 0..5 {
        assert_eq!(
            bridge
                .post(&github_body(
                    "push",
                    &number.to_string(),
                    format!("{{{}}}", " ".repeat(24_000_000 + number))
                ))
                .status,
            503
        );
    }
    eventually("all five are in the spool", 25, || {
        (bridge.metric("spool_deliveries") == 5.0).then_some(())
    });
    bus.stop(&bridge);
    assert_eq!(bridge.post(&github("small")).status, 503);
    bus.resume(&bridge);
    eventually("the small one is published", 20, || (bus.ids(&bridge) == ["small"]).then_some(()));
}

#[cfg(feature = "nats")]
#[test]
fn an_upload_that_fails_leaves_no_chunks_behind() {
    let mut bus = Bus::start(BusKind::Nats);
    let subjects = ["$O.webhooks-bodies.C.>", "$O.webhooks-bodies.M.>"];
    let bucket = serde_json::json!({ "subjects": subjects, "max_bytes": 3 << 20, "discard": "new", "allow_rollup_hdrs": true, "allow_direct": true });
    bus.create("OBJ_webhooks-bodies", &bucket.to_string());
    let bridge = bus.bridge("sources.code.deadline = '60s'");
    bridge.expect(&push_of("too big", 4 << 20), 503, "spooled");
    bridge.run(&["spool", "discard", "--all"]).expect(true, &["1 discarded"]);
    eventually("the bucket is empty", 20, || {
        (bus.broker().admin(&["count", "OBJ_webhooks-bodies"]).trim_ascii() == b"0").then_some(())
    });
    bridge.deliver(&push_of("fits", 2 << 20));
}
