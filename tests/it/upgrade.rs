//! What a release stored opens in every later one, and adjacent releases run side by side.
//!
//! `tests/stored/0.1.0.tar.gz` was written by that release, with a retention of 19 years, and left
//! by kill -9. Never write a release's files again: add the next release's beside them.
//!
//! | Folder | Holds |
//! |---|---|
//! | `embedded` | A data folder with the embedded ledger, the file sink, its quarantine and a spool |
//! | `redis` | Valkey's files, and a data folder with the file sink and notes from a bypass |
//! | `nats` | JetStream's store, with the ledger, both streams and a big body |

use std::path::Path;
use std::process::Command;

use hookbus::internals::{BusId, Checkpoint, Entry, Key, Lease, Position, Record, State};
use hookbus::internals::{leader_entry, timestamp};
use serde_json::json;

use crate::harness::*;
use crate::recovery::copies;

fn config() -> String {
    SOURCES
        .map(|(source, _)| {
            format!("sources.{source}.retention = '19y'\nsources.{source}.deadline = '4s'\n")
        })
        .concat()
}

fn callback() -> Request {
    signed("phone", "token", Some(b"MessageSid=SM1&MessageStatus=sent"), now())
}

fn invoice(id: &str) -> Request {
    stripe(
        &json!({ "id": id, "type": "invoice.paid", "account": "acct_1", "livemode": true, "created": 1700000000, "data": { "object": { "id": "in_1" } } }),
    )
}

fn drifted() -> Request {
    github_body("issues", "drifted", r#"{"action":"opened","size":null}"#)
}

/// Puts one of the archive's folders in place of `target`.
fn unpack(folder: &str, target: &Path) {
    let _ = std::fs::remove_dir_all(target);
    std::fs::create_dir_all(target).unwrap();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/0.1.0.tar.gz");
    let depth = format!("--strip-components={}", folder.split('/').count());
    Output::of(Command::new("tar").args(["-xzf", archive, &depth, folder]).current_dir(target))
        .expect(true, &[]);
}

/// Every folder's ledger has seen these. The last was confirmed, and its claim was left open.
fn knows_what_0_1_0_has_seen(bridge: &Bridge, bus: &mut Bus) {
    for request in [github("done"), callback(), invoice("evt_done")] {
        assert_eq!(bridge.deliver(&request).outcome().1, "duplicate");
    }
    bridge.expect(&github("done").with("x-github-delivery", "replay"), 200, "published");
    bridge.expect(&invoice("evt_twin"), 200, "published");
    bridge.expect(&github_body("push", "held", "[\n]"), 200, "quarantined");
    bridge.deliver(&github("unrecorded"));
    bridge.run(&["quarantine", "release"]).expect(true, &["1 released", "1 still held"]);
    let held = bridge.run(&["quarantine", "show", "-n", "9", "--json"]).expect(true, &[]).stdout;
    assert_eq!(
        held.lines().map(|line| Seen::from_line(line, "").body).collect::<Vec<_>>(),
        [b"[\n]"]
    );

    let events = bus.events(bridge);
    let find = |id| events.iter().find(|seen| seen.id() == id).unwrap();
    assert_eq!(
        ["replay", "evt_twin"].map(|id| find(id).get("repeatof")),
        [Some("done"), Some("evt_done")]
    );
    assert_eq!(find("drifted").body, drifted().body);
    assert_eq!(["done", "replay", "drifted"].map(|id| copies(&events, id)), [(1, 0); 3]);
    assert_eq!(copies(&events, "unrecorded").0, 1, "the old claim forbids a second unmarked copy");
    assert_eq!(bridge.metric("ledger_incomplete"), 0.0);
}

#[test]
fn the_data_folder_of_0_1_0_opens_whole() {
    let bridge = Bridge::new(&config());
    unpack("embedded", &bridge.data_dir());
    bridge.run(&["spool", "status"]).expect(true, &["billing: 1 waiting"]);
    let mut bridge = bridge.started();
    bridge.await_log("settled abandoned claims");
    bridge.await_quiet();
    knows_what_0_1_0_has_seen(&bridge, &mut Bus::start(BusKind::File));
    bridge.expect(&invoice("evt_spooled"), 200, "duplicate");
    let spooled = bridge.events().into_iter().find(|seen| seen.id() == "evt_spooled").unwrap();
    assert_eq!(spooled.body, invoice("evt_spooled").body);
    assert_eq!(
        ["tenant", "livemode", "occurredat", "repeatof"].map(|name| spooled.get(name).unwrap()),
        ["acct_1", "true", "2023-11-14T22:13:20Z", "evt_done"]
    );

    // The old files still say that it is quarantined, and must not hide what is known since.
    bridge.expect(&github("held"), 200, "published");
    for is_clean in [false, true, true] {
        if is_clean {
            bridge.stop();
        }
        bridge.restart();
        for id in ["held", "done", "unrecorded"] {
            bridge.expect(&github(id), 200, "duplicate");
        }
    }
    bridge.configure("sink.prefix = 'moved'");
    bridge.restart();
    bridge.expect(&github("done"), 200, "published");
}

/// Every ledger stores these same bytes. This release adds the bus, which 0.1.0 passes over.
#[test]
fn ledger_entries_of_0_1_0_are_read_and_written_alike() {
    let bytes = |text: &str| Entry::from_bytes(hex::decode(text.replace(' ', "")).unwrap().into());
    let (place, bus) = (Position { log: "log".into(), partition: 2, offset: 3 }, BusId(9));
    let lease =
        Lease { replica: 4, nonce: 5, until_ms: 6, place: place.clone(), to_quarantine: true };
    let records = [
        (
            "01 0000000000000001 03 6f",
            Record { in_doubt: true, is_held: true, ..Record::new(State::Open, bus, 1) },
        ),
        (
            "01 0000000000000001 04 70 0000000000000004 00000005 0000000000000006 0003 6c6f67 00000002 0000000000000003",
            Record::new(State::Claimed(lease), bus, 1),
        ),
        (
            "01 0000000000000001 00 64 0003 6c6f67 00000002 0000000000000003",
            Record::new(State::Done(place), bus, 1),
        ),
    ];
    for (old, record) in records {
        assert_eq!(Record::decode(&bytes(old), bus).unwrap(), record);
        assert_eq!(record.encode(), bytes(&format!("{old} 0000000000000009")));
        let from_a_later_release = bytes(&format!("{old} 0000000000000009 abcdef"));
        assert_eq!(Record::decode(&from_a_later_release, BusId(1)).unwrap(), record);
    }
    let (text, checkpoint) = (
        "01 0000000000000001 00 66 0002 6964",
        "01 0000000000000001 00 72 0000000000000002 0000000000000003",
    );
    assert_eq!((Entry::text("id", 1), bytes(text).as_text()), (bytes(text), Some("id")));
    assert_eq!(leader_entry(4, 1), bytes("01 0000000000000001 00 68 0000000000000004"));
    let reached = Checkpoint { floor: timestamp(2), reached: timestamp(3) };
    assert_eq!(
        (reached.encode(1), Checkpoint::decode(&bytes(checkpoint))),
        (bytes(checkpoint), Some(reached))
    );
    assert!(
        Record::decode(&bytes("02 ff"), bus).unwrap_err().to_string().contains("a later hookbus")
    );
    assert_eq!(Key::of_delivery("/code", "done").to_string(), "1d5e1753c37c24d04f4c543789d430b4");
}

#[cfg(all(feature = "redis", feature = "nats"))]
mod shared {
    use futures_util::StreamExt;

    use super::*;
    use crate::ledger_outages::redis_ledger;
    use crate::recovery::crash_during;
    use crate::servers::{Valkey, tool};

    #[test]
    fn the_redis_ledger_and_the_notes_of_0_1_0_open_whole() {
        let mut valkey = Valkey::start();
        valkey.kill();
        unpack("redis/appendonlydir", &valkey.folder().join("appendonlydir"));
        valkey.restart();
        let bridge = Bridge::new(&(redis_ledger(&valkey) + &config()));
        unpack("redis/data", &bridge.data_dir());
        let bridge = bridge.started();
        bridge.await_quiet();
        knows_what_0_1_0_has_seen(&bridge, &mut Bus::start(BusKind::File));
        bridge.expect(&github("bypassed"), 200, "duplicate");
    }

    #[test]
    fn the_nats_ledger_streams_and_bodies_of_0_1_0_open_whole() {
        let mut bus = Bus::start(BusKind::Nats);
        bus.broker().kill(0);
        unpack("nats", &bus.broker().data_folder(0));
        bus.broker().restart(0);
        let bridge = Bridge::start(&format!("{}ledger.kind = 'nats'\n{}", bus.config(), config()));
        knows_what_0_1_0_has_seen(&bridge, &mut bus);
        let count = (bus.events(&bridge).len() + 1).to_string();
        let tailed =
            bridge.run(&["tail", "--from-start", "--json", "-n", &count]).expect(true, &[]).stdout;
        let big =
            tailed.lines().map(|line| Seen::from_line(line, "")).find(|seen| seen.id() == "big");
        assert_eq!(big.unwrap().body.len(), 2002);
    }

    #[test]
    fn the_previous_release_runs_beside_this_one() {
        let valkey = Valkey::with_args(&["--appendfsync", "always"]);
        for ledger in [redis_ledger(&valkey), "ledger.kind = 'nats'\n".into()] {
            let mut bus = Bus::start(BusKind::Nats);
            bus.create(
                "WEBHOOKS",
                r#"{"subjects": ["webhooks.>"], "duplicate_window": 100000000}"#,
            );
            let config = format!("{}{ledger}ledger.lease = '4s'", bus.config());
            let mut old = Bridge::new(&config).only(&["code"]);
            old.program = tool("previous-release");
            old.run(&["--version"]).expect(true, &["0.1.0"]);
            old.restart();
            old.deliver(&github("before"));
            let mut new = Bridge::new(&config).only(&["code"]).started();
            new.expect(&github("before"), 200, "duplicate");

            let race = async |number: u32| {
                let request = github(&number.to_string());
                let answers = tokio::join!(
                    Connection::once(old.port, &request),
                    Connection::once(new.port, &request)
                );
                assert_eq!((answers.0.unwrap().status, answers.1.unwrap().status), (200, 200));
            };
            block_on(futures_util::stream::iter(0..200).for_each_concurrent(8, race));
            // Each settles a claim that the other has left.
            crash_during(&mut old, "confirmed", &github("left by the old"));
            assert_eq!(new.deliver(&github("left by the old")).outcome().1, "duplicate");
            old.restart();
            crash_during(&mut new, "confirmed", &github("left by the new"));
            assert_eq!(old.deliver(&github("left by the new")).outcome().1, "duplicate");

            let events = bus.events(&old);
            assert_eq!(events.len(), 203);
            assert!(events.iter().all(|seen| seen.get("indoubt").is_none()));
        }
    }
}
