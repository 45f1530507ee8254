//! The embedded ledger's own storage: its log, its tree, and the moves between them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hookbus::internals::{Entry, Kind, Store, Stored};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;
use crate::ledger_contract::{done, key, open, pending, pending_keys, settings, write};

const LIVES_MS: u64 = 3_600_000;

fn logs(bridge: &Bridge) -> Vec<PathBuf> {
    let folder = std::fs::read_dir(bridge.data_dir().join("ledger/recent")).unwrap();
    let mut logs: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    logs.sort();
    logs
}

/// Dropping a store writes nothing, so it is as good as kill -9.
fn reopen(store: Arc<dyn Store>, bridge: &Bridge) -> Arc<dyn Store> {
    drop(store);
    open(&settings(bridge), 1)
}

fn get(store: &dyn Store, name: &str) -> Option<Stored> {
    block_on(store.get(key(name))).unwrap()
}

#[test]
fn it_agrees_with_a_map_through_moves_and_crashes() {
    let (bridge, mut random) = (Bridge::new(""), StdRng::seed_from_u64(1));
    let (mut store, mut model) = (open(&settings(&bridge), 1), HashMap::<String, Stored>::new());
    for step in 0..20_000 {
        let name = random.random_range(0..300).to_string();
        assert_eq!(get(&*store, &name).as_ref(), model.get(&name), "at step {step}");
        let entry = match random.random_range(0..1000) {
            0..3 => {
                block_on(store.close()).unwrap();
                continue;
            }
            3..6 => {
                store = reopen(store, &bridge);
                continue;
            }
            6..20 => done(LIVES_MS),
            20..500 => pending(step),
            _ => {
                Entry::new(Kind::Open, 0, done(LIVES_MS + u64::from(step)).expires_at_ms(), |_| {})
            }
        };
        let written = write(&*store, key(&name), model.get(&name), entry);
        model.insert(name, written);
    }
    let claims = model.iter().filter(|(_, stored)| stored.entry.is_claim());
    let (mut expected, mut listed): (Vec<_>, _) =
        (claims.map(|(name, _)| key(name)).collect(), pending_keys(&*store));
    expected.sort();
    listed.sort();
    assert!(listed == expected && !listed.is_empty());
}

#[test]
fn what_is_written_during_a_move_is_kept() {
    let bridge = Bridge::new("");
    let (store, is_done) = (open(&settings(&bridge), 1), AtomicBool::new(false));
    let names = std::thread::scope(|scope| {
        let writer = |lane| {
            let (store, is_done) = (&*store, &is_done);
            scope.spawn(move || {
                let names = (0..100_000).map(|n| format!("{lane}-{n}"));
                let names = names.take_while(|_| !is_done.load(Relaxed));
                let written = names.inspect(|name| {
                    let claim = write(store, key(name), None, pending(1));
                    let settled = write(store, key(name), Some(&claim), done(LIVES_MS));
                    assert_eq!(get(store, name), Some(settled));
                });
                written.collect::<Vec<_>>()
            })
        };
        let writers = [0, 1, 2].map(writer);
        (0..20).for_each(|_| block_on(store.close()).unwrap());
        is_done.store(true, Relaxed);
        writers.map(|writer| writer.join().unwrap()).concat()
    });
    let store = reopen(store, &bridge);
    assert!(!names.is_empty() && pending_keys(&*store).is_empty());
    assert!(names.iter().all(|name| get(&*store, name).is_some()));
    assert!(logs(&bridge).len() <= 2, "the moved logs are gone");
}

#[test]
fn a_torn_or_damaged_record_costs_only_itself() {
    let bridge = Bridge::new("");
    let store = open(&settings(&bridge), 1);
    let names = ["first", "damaged", "third", "torn"];
    names.iter().for_each(|name| drop(write(&*store, key(name), None, done(LIVES_MS))));
    let log = logs(&bridge).pop().unwrap();
    let mut bytes = std::fs::read(&log).unwrap();
    let record_bytes = bytes.len() / names.len();
    bytes[record_bytes + 30] ^= 1;
    std::fs::write(&log, &bytes[..bytes.len() - 1]).unwrap();
    let store = reopen(store, &bridge);
    write(&*store, key("later"), None, done(LIVES_MS));
    let store = reopen(store, &bridge);
    assert_eq!(names.map(|name| get(&*store, name).is_some()), [true, false, true, false]);
    assert!(get(&*store, "later").is_some());
}

#[test]
fn a_kill_in_mid_move_forgets_nothing() {
    let mut bridge = Bridge::new("");
    bridge.spawn(Some("ledger-moved:1"));
    bridge.await_ready();
    bridge.expect(&github("a"), 200, "published");
    bridge.signal("TERM");
    eventually("it dies", 60, || bridge.has_exited().then_some(()));
    assert_eq!(logs(&bridge).len(), 2);
    for _ in 0..2 {
        bridge.restart();
        bridge.expect(&github("a"), 200, "duplicate");
        bridge.stop();
    }
    assert_eq!(logs(&bridge).len(), 1);
}
