//! The HTTP contract, its limits, and what the log holds.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::harness::*;

#[test]
fn paths_and_methods() {
    let bridge = Bridge::start("sources.shop.path = '/in/shop'");
    bridge.expect(&github("slash").at("/hooks/code/?from=github"), 200, "published");
    bridge.expect(&signed("shop", "moved", None, now()).at("/in/shop"), 200, "published");
    for path in ["/hooks/shop", "/hooks/nobody", "/hooks/code/more", "/", "/metrics"] {
        bridge.expect(&github("lost").at(path), 404, "");
    }
    assert_eq!(
        bridge.expect(&Request::get("/hooks/code"), 405, "rejected").header("allow"),
        Some("POST")
    );
    assert_eq!(bridge.events()[1].get("source"), Some("/shop"));
}

fn padded(id: &str, bytes: usize) -> Request {
    github_body("push", id, format!("{{{}}}", " ".repeat(bytes - 2)))
}

fn chunked(request: Request) -> Request {
    let chunks = request
        .body
        .chunks(700)
        .flat_map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    Request { body: chunks.chain(*b"0\r\n\r\n").collect(), ..request.clone() }
        .with("transfer-encoding", "chunked")
}

#[test]
fn the_body_limit_holds_to_the_byte_however_the_body_comes() {
    let bridge = Bridge::start("limits.max_body = '2MiB'");
    for (index, frame) in [std::convert::identity, chunked].into_iter().enumerate() {
        for bytes in [2, 5000, 1 << 20, (1 << 20) + 1, 2 << 20] {
            bridge.expect(&frame(padded(&format!("{index}-{bytes}"), bytes)), 200, "published");
            assert!(bridge.events().pop().unwrap().body == padded("", bytes).body);
        }
        bridge.expect(&frame(padded("over", (2 << 20) + 1)), 413, "rejected");
    }
}

#[test]
fn what_the_head_condemns_is_refused_before_its_body_comes() {
    let bridge = Bridge::start("");
    let announce = |request: Request, length: &str| Request {
        body: Vec::new(),
        ..request.with("content-length", length)
    };
    let requests = [
        (announce(github("a").without("x-hub-signature-256"), "1000000"), 401),
        (announce(signed("billing", "b", None, now() - 600), "1000000"), 401),
        (announce(signed("chat", "c", None, now() - 600), "1000000"), 401),
        (announce(github("d"), "9000000000000"), 413),
    ];
    for (request, status) in requests {
        let answer = block_on(async {
            timeout(Duration::from_secs(5), Connection::once(bridge.port, &request)).await
        });
        assert_eq!(answer.unwrap().unwrap().outcome(), (status, "rejected"));
    }
}

#[test]
fn slow_heads_and_dripping_bodies_are_cut_off() {
    let bridge = Bridge::start("limits.header_timeout = '1s'\nlimits.body_timeout = '1s'");
    block_on(async {
        let mut silent = Connection::open(bridge.port).await.unwrap();
        silent.write(b"POST /hooks/code HTTP/1.1\r\nx-slow: ").await.unwrap();
        let mut proven = Connection::open(bridge.port).await.unwrap();
        assert_eq!(proven.send(&github("first")).await.unwrap().status, 200);

        let mut dripping = Connection::open(bridge.port).await.unwrap();
        dripping.write(&padded("drip", 1000).head()).await.unwrap();
        for _ in 0..8 {
            dripping.write(b" ").await.unwrap();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        assert_eq!(
            timeout(Duration::from_millis(800), dripping.read()).await.unwrap().unwrap().outcome(),
            (408, "rejected")
        );
        assert!(timeout(Duration::from_secs(5), silent.read()).await.unwrap().is_err());
        assert_eq!(
            proven.send(&github("second")).await.unwrap().status,
            200,
            "a real sender's idle connection is kept"
        );
    });
}

#[test]
fn at_the_connection_cap_idlers_make_way_for_a_real_sender() {
    let bridge = Bridge::start("limits.max_connections = 20");
    let idlers = block_on(join_all((0..200).map(|_| Connection::open(bridge.port))));
    bridge.expect(&github("real"), 200, "published");
    assert!(
        bridge.metric("connections_evicted_total") >= 180.0 && bridge.metric("connections") <= 20.0
    );
    drop(idlers);
}

#[test]
fn stalled_uploads_give_their_disk_space_to_a_real_one() {
    let bridge = Bridge::start("limits.max_body = '4MiB'\nlimits.uploads = '6MiB'");
    let forged = padded("forged", 4 << 20).bytes();
    let stall = async |_| {
        let mut connection = Connection::open(bridge.port).await.unwrap();
        connection.write(&forged[..3 << 20]).await.unwrap();
        connection
    };
    let stalled = block_on(join_all((0..2).map(stall)));
    std::thread::sleep(Duration::from_millis(500));
    bridge.expect(&padded("real", 4 << 20), 200, "published");
    assert!(bridge.metric("connections_evicted_total") >= 1.0);
    drop(stalled);
}

#[test]
fn a_sender_that_hangs_up_does_not_cancel_its_delivery() {
    let bridge = Bridge::start("");
    for id in 0..20 {
        block_on(async {
            Connection::open(bridge.port).await?.write(&github(&id.to_string()).bytes()).await
        })
        .unwrap();
    }
    eventually("all are published", 20, || (bridge.events().len() == 20).then_some(()));
    bridge.expect(&github("7"), 200, "duplicate");
}

#[test]
fn forwarded_addresses_count_only_from_our_proxies() {
    let allow = "sources.code.allow = ['192.0.2.0/24', '2001:db8::1']\n";
    let from = |hops: &str| github(hops).with("x-forwarded-for", hops);
    Bridge::start(allow).expect(&from("192.0.2.7"), 403, "rejected");

    let bridge =
        Bridge::start(&format!("{allow}trusted_proxies = ['127.0.0.1', '198.51.100.0/24']"));
    for (hops, status) in [
        ("192.0.2.7", 200),
        ("junk, 192.0.2.7:443, 198.51.100.1", 200),
        ("2001:db8::1", 200),
        ("192.0.2.7, 203.0.113.9", 403),
        ("192.0.2.7, junk", 403),
    ] {
        assert_eq!(bridge.post(&from(hops)).status, status, "{hops}");
    }
    bridge.expect(&github("direct"), 403, "rejected");
    bridge.expect(&signed("shop", "open to all", None, now()), 200, "published");
}

#[test]
fn the_log_has_a_line_a_delivery_and_no_body_secret_or_signature() {
    let bridge = Bridge::new("");
    bridge.write("schemas/github/issues.json", r#"{"properties": {"card": {"enum": ["none"]}}}"#);
    let mut bridge = bridge.started();
    let body = r#"{"card": "4242-4242"}"#;
    let good = github_body("push", "id-\"1", body);
    bridge.expect(&good, 200, "published");
    bridge.expect(&github_body("issues", "id-2", body), 200, "quarantined");
    bridge.expect(&github_body("push", "id-3", r#"{"card": "4242-4242" oops"#), 200, "quarantined");
    bridge.expect(
        &Request { body: br#"{"card": "4242-4243"}"#.into(), ..good.clone() },
        401,
        "rejected",
    );
    bridge.stop();

    let log = bridge.log();
    assert_eq!(log.matches(r#""message":"delivery""#).count(), 4);
    for private in ["4242-424", SECRET, &good.header("x-hub-signature-256")[7..]] {
        assert!(!log.contains(private), "{log}");
    }
    let line = bridge.await_log("published");
    assert_eq!([&line["source"], &line["id"], &line["type"]], ["code", "id-\"1", "push"]);
    assert!(line["status"] == 200 && line["latency_ms"].as_f64().unwrap() > 0.0);
    assert_eq!(bridge.await_log("rejected")["cause"], "wrong_signature");
}

#[test]
fn on_sigterm_it_goes_unready_and_serves_through_the_grace_period() {
    let mut bridge = Bridge::start("shutdown.grace = '3s'");
    let started = Instant::now();
    bridge.signal("TERM");
    eventually("it is unready", 2, || {
        bridge.admin("/readyz").filter(|response| response.status == 503)
    });
    assert_eq!(bridge.admin("/healthz").unwrap().status, 200);
    assert_eq!(
        bridge.expect(&github("late"), 200, "published").header("connection"),
        Some("close")
    );
    assert!(
        eventually("it exits", 20, || bridge.process.as_mut().unwrap().exit_status()).success()
    );
    assert!(started.elapsed() >= Duration::from_secs(3));
}

#[test]
fn the_admin_api_refuses_web_pages() {
    let bridge = Bridge::start("");
    let status =
        |request: Request| block_on(Connection::once(bridge.admin_port, &request)).unwrap().status;
    let drain = Request::post("/api/spool/drain", "{}").with("content-type", "application/json");
    assert_eq!(status(drain.clone()), 200);
    assert_eq!(status(drain.clone().with("origin", "https://example.com")), 403);
    assert_eq!(status(drain.with("host", "rebound.example.com:9090")), 403);
}
