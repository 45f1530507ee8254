//! A deterministic simulation: the real pipeline, dedupe rules, drain and release, for one to three
//! replicas, against a broker, a ledger, disks and clocks in memory, on paused time.
//!
//! `HOOKBUS_SEEDS=17..18` replays one seed and prints what happened. The default is `0..2000`.

mod checks;
mod configs;
mod fakes;
mod faults;
mod replica;
mod senders;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use world::World;

const FAILURES_SHOWN: usize = 10;

/// Gives what happened, a line for each step.
fn simulate(seed: u64, prints: bool) -> Vec<String> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(World::run(seed, prints))
}

fn seeds() -> Range<u64> {
    let text = std::env::var("HOOKBUS_SEEDS").unwrap_or("0..2000".into());
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("HOOKBUS_SEEDS is a range such as 17..18")
}

#[test]
fn the_promises_hold_for_every_seed() {
    let seeds = seeds();
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        while failed.lock().len() < FAILURES_SHOWN
            && let seed = next.fetch_add(1, Relaxed)
            && seeds.contains(&seed)
        {
            if catch_unwind(|| simulate(seed, seeds.end - seeds.start == 1)).is_err() {
                eprintln!(
                    "replay this with HOOKBUS_SEEDS={seed}..{} cargo test --test simulation\n",
                    seed + 1
                );
                failed.lock().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    assert_eq!(failed.into_inner(), [0; 0], "the seeds that failed");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..30 {
        assert!(simulate(seed, false) == simulate(seed, false), "seed {seed}");
    }
}
