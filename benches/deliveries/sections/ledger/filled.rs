//! An embedded ledger as millions of GitHub deliveries would leave it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hookbus::internals::{
    BusId, Entry, Key, Loader, Position, Record, Secrets, State, Store, now_ms,
};
use walkdir::WalkDir;

use crate::corpus::{HOOK_ID, delivery_id};
use crate::harness::{Bridge, block_on};
use crate::usage::Cpu;

/// The ledger holds the deliveries from this number on, which no load reaches.
pub const FIRST_NUMBER: u64 = 1 << 40;
const KEPT_MS: u64 = 10 * 365 * 24 * 3600 * 1000;
const FILL_LIMIT: Duration = Duration::from_secs(900);
const COMPACTION_LIMIT: Duration = Duration::from_secs(60);

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path())
}

/// A stored ledger keeps the options that it was made with, so changed code needs a new one.
fn code_stamp() -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let others = ["src/event/key.rs", "benches/deliveries/sections/ledger/filled.rs", "Cargo.lock"];
    let sources: Vec<_> =
        files(&root.join("src/ledger")).chain(others.map(|name| root.join(name))).collect();
    let bytes: Vec<_> = sources.iter().flat_map(|path| fs::read(path).unwrap()).collect();
    Key::of(&[&bytes]).to_string()
}

/// Gives `bridge` a copy, and says how many bytes that is. The original is kept for the next run.
pub fn install(ids: u64, bridge: &Bridge) -> usize {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ledger-of-{ids}"));
    let stamp = kept.with_extension("stamp");
    if !kept.exists() || fs::read_to_string(&stamp).ok() != Some(code_stamp()) {
        eprintln!("filling {} with {ids} IDs", kept.display());
        let _ = (fs::remove_file(&stamp), fs::remove_dir_all(&kept));
        let mut loader = Loader::new(&bridge.path("hookbus.toml"), Secrets::None);
        loader.data_dir = Some(kept.clone());
        block_on(fill(&*loader.load().unwrap().ledger.open(0), ids));
        fs::write(&stamp, code_stamp()).unwrap();
    }
    let mut bytes = 0;
    for entry in WalkDir::new(&kept).into_iter().map(Result::unwrap) {
        let copy = bridge.data_dir().join(entry.path().strip_prefix(&kept).unwrap());
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy).unwrap();
        } else {
            bytes += fs::copy(entry.path(), &copy).unwrap() as usize;
            // Now, or the writing would slow a round.
            fs::File::open(copy).unwrap().sync_all().unwrap();
        }
    }
    bytes
}

/// A delivery leaves two entries: its ID, and the fingerprint of its body.
async fn fill(store: &dyn Store, ids: u64) {
    store.prepare().await.unwrap();
    let (source, deadline) = (format!("/code/{HOOK_ID}"), Instant::now() + FILL_LIMIT);
    let (stream, expires_at_ms) = (std::sync::Arc::<str>::from("WEBHOOKS"), now_ms() + KEPT_MS);
    for offset in 0..ids {
        assert!(Instant::now() < deadline, "only {offset} IDs were written in {FILL_LIMIT:?}");
        let id = delivery_id(FIRST_NUMBER + offset);
        let done = State::Done(Position { log: stream.clone(), partition: 0, offset });
        // It names no real bus, so it is written without one, and is about the first that it meets.
        let done = Record::new(done, BusId::UNKNOWN, expires_at_ms).encode();
        let done = Entry::from_bytes(done.bytes().slice(..done.bytes().len() - size_of::<BusId>()));
        let seen = Entry::text(&format!("{id}\n{HOOK_ID}"), expires_at_ms);
        for (key, entry) in [(Key::of_delivery(&source, &id), done), (Key(rand::random()), seen)] {
            store.swap(key, None, entry).await.unwrap();
        }
        // As the server does each second.
        if offset % 20_000 == 0 {
            store.maintain().await.unwrap();
        }
    }
    store.close().await.unwrap();
    Cpu::once_quiet(std::process::id(), COMPACTION_LIMIT);
}
