//! Crashes and outages, one fault at a time.

use std::time::Duration;

use futures_util::StreamExt;

use crate::harness::*;
use crate::servers::{Broker, SmallDisk};

on_each!([file, nats, kafka, rabbitmq] [a_crash_at_any_step_gives_one_unmarked_message, what_was_sent_once_during_an_outage_arrives_once]);

mod replies_lost {
    use super::*;
    on_each!([nats, kafka, rabbitmq][a_lost_confirm_is_settled_or_marked]);
}

/// How many copies of `id` are unmarked, and how many are marked `indoubt`.
pub fn copies(events: &[Seen], id: &str) -> (usize, usize) {
    let count = |marked| {
        events
            .iter()
            .filter(|seen| seen.id() == id && seen.get("indoubt").is_some() == marked)
            .count()
    };
    (count(false), count(true))
}

pub fn crash_during(bridge: &mut Bridge, step: &str, request: &Request) {
    bridge.spawn(Some(&format!("{step}:1")));
    bridge.await_ready();
    bridge.await_quiet();
    assert!(
        block_on(Connection::once(bridge.port, request)).is_err(),
        "it answered, and should have died at {step}"
    );
}

fn a_crash_at_any_step_gives_one_unmarked_message(kind: BusKind) {
    let mut bus = Bus::start(kind);
    let mut bridge = bus.bridge("");
    let steps = ["verified", "claimed", "confirmed", "recorded"];
    for step in steps {
        crash_during(&mut bridge, step, &github(step));
        bridge.restart();
        if step != "verified" && step != "recorded" {
            bridge.await_log(&format!(
                r#"abandoned claims","found":{}"#,
                u8::from(step == "confirmed" && kind != BusKind::RabbitMq)
            ));
        }
        bridge.deliver(&github(step));
    }
    let events = bus.events(&bridge);
    let expected =
        if kind == BusKind::RabbitMq { [(1, 0), (0, 1), (1, 1), (1, 0)] } else { [(1, 0); 4] };
    assert_eq!(steps.map(|step| copies(&events, step)), expected);
}

fn a_lost_confirm_is_settled_or_marked(kind: BusKind) {
    let mut bus = Bus::start_with(kind, Broker::proxied);
    let bridge = bus.bridge("ledger.lease = '4s'\nsources.code.deadline = '2s'");
    // On Kafka, so that the producer is connected and the record does leave it.
    bridge.expect(&github("warm"), 200, "published");
    bus.broker().cut_replies(true);
    bridge.expect(&github("unheard"), 503, "spooled");
    bridge.await_metric("broker_up", 0.0);
    assert_eq!(
        copies(&bus.events(&bridge), "unheard"),
        (1, 0),
        "the request should have reached the broker"
    );
    bus.broker().cut_replies(false);
    bridge.await_quiet();
    bridge.expect(&github("unheard"), 200, "duplicate");
    assert_eq!(
        copies(&bus.events(&bridge), "unheard"),
        (1, usize::from(kind == BusKind::RabbitMq))
    );
}

fn what_was_sent_once_during_an_outage_arrives_once(kind: BusKind) {
    let (count, outage) =
        sized((2000, Duration::from_secs(3)), (100_000, Duration::from_secs(300)));
    let mut bus = Bus::start(kind);
    bus.with_bodies = false;
    let mut bridge = bus.bridge("");
    bus.stop(&bridge);
    let stopped = tokio::time::Instant::now();
    // It starts while the broker is down, too.
    bridge.restart();
    let port = bridge.port;
    let sender = async |first: u32| {
        let mut connection = Connection::open(port).await.unwrap();
        for number in (first..count).step_by(50) {
            tokio::time::sleep_until(stopped + outage * number / count).await;
            assert_eq!(
                connection.send(&github(&format!("{number:06}"))).await.unwrap().outcome(),
                (503, "spooled")
            );
        }
    };
    block_on(futures_util::stream::iter(0..50).for_each_concurrent(None, sender));
    bridge.restart();
    bridge.run(&["spool", "status"]).expect(true, &[&format!("code: {count} waiting")]);

    bus.resume(&bridge);
    bridge.await_quiet();
    assert!(
        bus.ids(&bridge) == (0..count).map(|number| format!("{number:06}")).collect::<Vec<_>>()
    );
    assert_eq!(bridge.metric("published_in_doubt_total"), 0.0);
}

#[cfg(feature = "nats")]
#[test]
fn a_short_hiccup_is_ridden_out_inside_the_deadline() {
    let mut bus = Bus::start(BusKind::Nats);
    let bridge = bus.bridge("");
    bus.stop(&bridge);
    bridge.await_metric("broker_up", 0.0);
    std::thread::scope(|scope| {
        scope.spawn(|| bridge.expect(&github("patient"), 200, "published"));
        std::thread::sleep(Duration::from_millis(200));
        bus.resume(&bridge);
    });
    assert_eq!(bus.ids(&bridge), ["patient"]);
}

#[test]
fn a_full_disk_gives_503_and_it_mends_itself() {
    let disk = SmallDisk::new(32);
    let bridge = Bridge::start(&format!(
        "data_dir = '{}/data'\nsources.code.deadline = '1s'",
        disk.path().display()
    ));
    disk.fill();
    let padded =
        |id: &str| github_body("push", id, format!(r#"{{"id":"{id}"{}}}"#, " ".repeat(20_000)));
    let ids: Vec<_> = (0..100).map(|number| format!("{number:02}")).collect();
    ids.iter().take(3).for_each(|id| drop(bridge.expect(&padded(id), 503, "unavailable")));
    disk.free();
    ids.iter().for_each(|id| drop(bridge.deliver(&padded(id))));
    bridge.await_quiet();
    assert_eq!(bridge.events().iter().map(Seen::id).collect::<Vec<_>>(), ids);
}

#[test]
fn a_torn_last_line_of_the_file_sink_is_cut_off() {
    let mut bridge = Bridge::start("");
    bridge.expect(&github("whole"), 200, "published");
    bridge.kill();
    let file = bridge.data_dir().join("webhooks.jsonl");
    std::fs::write(
        &file,
        std::fs::read_to_string(&file).unwrap() + r#"{"specversion":"1.0","id":"to"#,
    )
    .unwrap();
    bridge.restart();
    bridge.expect(&github("torn"), 200, "published");
    assert_eq!(bridge.events().iter().map(Seen::id).collect::<Vec<_>>(), ["whole", "torn"]);
}
