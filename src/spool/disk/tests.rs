use std::time::Duration;

use super::*;
use crate::event::Key;
use crate::settings::Size;

fn record(number: u8, body_bytes: usize) -> Record {
    Record {
        id: Key([number; 16]),
        description: vec![number].into(),
        body: vec![number; body_bytes].into(),
    }
}

fn open(folder: &Path, limit_bytes: u64) -> DiskSpool {
    DiskSpool::open(folder, &SpoolConfig { max_size: Size(limit_bytes) }).unwrap()
}

async fn filled(records: u8) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let spool = open(folder.path(), 1 << 20);
    for number in 0..records {
        spool.push(&"code".into(), record(number, 100)).await.unwrap();
    }
    let file = files(folder.path()).pop().unwrap();
    (folder, file)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

async fn drain(spool: &DiskSpool) -> Vec<Record> {
    let mut records = Vec::new();
    while let Some(ticket) = spool.queue().take("code") {
        records.extend(spool.read(&ticket).await.unwrap());
        spool.remove(&ticket).await.unwrap();
    }
    records
}

#[tokio::test]
async fn what_has_not_left_is_there_after_a_restart() {
    let (folder, _) = filled(3).await;
    let spool = open(folder.path(), 1 << 20);
    spool.remove(&spool.queue().take("code").unwrap()).await.unwrap();
    let _taken_but_not_removed = spool.queue().take("code").unwrap();
    drop(spool);
    assert_eq!(drain(&open(folder.path(), 1 << 20)).await, [record(1, 100), record(2, 100)]);
    assert_eq!(files(folder.path()), Vec::<PathBuf>::new());
}

#[tokio::test]
async fn a_last_write_torn_at_any_byte_costs_only_that_record() {
    let (folder, file) = filled(2).await;
    let whole = std::fs::read(&file).unwrap();
    let record_bytes = (whole.len() - segment::MAGIC.len()) / 2;
    for cut in 1..=record_bytes {
        std::fs::write(&file, &whole[..whole.len() - cut]).unwrap();
        let spool = open(folder.path(), 1 << 20);
        spool.push(&"code".into(), record(9, 5)).await.unwrap();
        drop(spool);
        let mut records = drain(&open(folder.path(), 1 << 20)).await;
        records.sort_by_key(|record| record.id);
        assert_eq!(records, [record(0, 100), record(9, 5)], "cut by {cut}");
    }
}

#[tokio::test]
async fn damage_to_one_record_spares_the_others_and_keeps_the_file() {
    for damaged_at in [20, 100] {
        let (folder, file) = filled(3).await;
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[damaged_at] ^= 0xff;
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(drain(&open(folder.path(), 1 << 20)).await, [record(1, 100), record(2, 100)]);
        assert_eq!(files(folder.path()), [file.with_extension("damaged")]);
    }
}

#[tokio::test]
async fn a_full_spool_refuses_the_new_and_keeps_the_old() {
    let folder = tempfile::tempdir().unwrap();
    let spool = open(folder.path(), 2500);
    let lane = "code".into();
    spool.push(&lane, record(1, 1000)).await.unwrap();
    spool.push(&lane, record(2, 1000)).await.unwrap();
    assert!(matches!(spool.push(&lane, record(3, 1000)).await, Err(SpoolError::Full)));
    spool.push(&lane, record(2, 1000)).await.expect("a resend takes no space");
    assert_eq!(drain(&spool).await, [record(1, 1000), record(2, 1000)]);
    spool.push(&lane, record(3, 1000)).await.expect("the space is back");
}

#[tokio::test]
async fn a_postponed_record_does_not_block_the_next() {
    let (folder, _) = filled(2).await;
    let spool = open(folder.path(), 1 << 20);
    spool.queue().postpone(
        spool.queue().take("code").unwrap(),
        Duration::from_secs(60),
        "too big".into(),
    );
    assert_eq!(drain(&spool).await, [record(1, 100)]);
    spool.queue().hurry();
    assert_eq!(drain(&spool).await, [record(0, 100)]);
}

#[tokio::test]
async fn a_later_format_is_refused_by_name() {
    let (folder, file) = filled(1).await;
    std::fs::write(&file, "hookbus spool 2\nanything").unwrap();
    let error = DiskSpool::open(folder.path(), &SpoolConfig::default()).err().unwrap();
    assert!(error.to_string().contains("later hookbus"), "{error}");
    assert!(file.exists());
}

#[tokio::test]
async fn no_flipped_bit_makes_a_record_vanish() {
    let (_folder, file) = filled(2).await;
    let whole = std::fs::read(&file).unwrap();
    for bit in segment::MAGIC.len() * 8..whole.len() * 8 {
        let (folder, mut bytes) = (tempfile::tempdir().unwrap(), whole.clone());
        bytes[bit / 8] ^= 1 << (bit % 8);
        let copy = folder.path().join("spool/code").join(file.file_name().unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(&copy, &bytes).unwrap();
        let spool = open(folder.path(), 1 << 20);
        let found = (drain(&spool).await.len(), spool.status().await.unwrap().damaged_files);
        assert!(matches!(found, (2, 0) | (1, 1)), "bit {bit}: {found:?}");
    }
}

#[tokio::test]
async fn one_source_cannot_take_the_room_of_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, lanes) = (open(folder.path(), 12_000), ["code", "billing", "chat"].map(Arc::from));
    spool.reserve_room_for(lanes.to_vec());
    let mut stored = [0; 3];
    for number in 0..60 {
        let lane = usize::from(number / 20);
        stored[lane] += usize::from(spool.push(&lanes[lane], record(number, 950)).await.is_ok());
    }
    assert_eq!(stored, [8, 2, 2]);
}

#[tokio::test]
async fn what_waits_for_a_stuck_disk_is_bounded() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, lane, big) = (open(folder.path(), 1 << 30), "code".into(), record(1, 1 << 20));
    let mut pushes: Vec<_> = (0..200).map(|_| spool.push(&lane, big.clone())).collect();
    let refused = {
        // The writer needs this lock, so it gets nowhere meanwhile.
        let _stuck = spool.index.lock();
        pushes.iter_mut().filter_map(futures_util::FutureExt::now_or_never).count()
    };
    assert_eq!(refused, 200 - 127);
}
