use std::rc::Rc;
use std::task::{Context, Waker};

use super::*;
use crate::runtime::Disk;
use crate::runtime::fake_disk::{FakeDisk, finish};
use crate::storage::{Folder, Loaded, Location, Manifest, Sizes, Store};

fn files(disk: &FakeDisk) -> LogFiles {
    LogFiles::new(Folder::new(Rc::new(disk.clone()), 77), Sizes::LOG_FILE)
}

fn file_name(number: u32) -> String {
    LogFiles::id(number).to_string()
}

fn frames(log: &mut Log, now: u64) -> Vec<Frame> {
    let mut cx = Context::from_waker(Waker::noop());
    (0..40).filter_map(|_| log.poll(&mut cx, now).unwrap()).collect()
}

fn durable(log: &mut Log, now: u64) -> Vec<Vec<u8>> {
    frames(log, now).iter().flat_map(|frame| frame.records().map(|(record, _)| record.to_vec())).collect()
}

fn write(log: &mut Log, record: &[u8]) -> Vec<Vec<u8>> {
    log.append(record);
    log.hurry();
    durable(log, 0)
}

/// A log with one frame for each record, and a witness.
fn log_of(records: &[Vec<u8>]) -> (FakeDisk, Log) {
    let disk = FakeDisk::default();
    let mut log = finish(Log::create(files(&disk), Point::default())).unwrap();
    records.iter().for_each(|record| assert_eq!(write(&mut log, record).len(), 1));
    durable(&mut log, 1000);
    assert!(log.is_settled());
    (disk, log)
}

fn reopen(disk: &FakeDisk) -> Result<(Log, Vec<Vec<u8>>), StorageError> {
    let mut records = Vec::new();
    let log = finish(Log::recover(files(disk), Point::default(), Point::default(), |frame| {
        records.extend(frame.records().map(|(record, _)| record.to_vec()));
        Ok(())
    }))?;
    Ok((log, records))
}

fn damage(disk: &FakeDisk) -> (String, u64) {
    match reopen(disk).map(|(_, records)| records.len()) {
        Err(StorageError::Damaged { path, offset, .. }) => (path.display().to_string(), offset),
        other => panic!("expected damage, found {other:?}"),
    }
}

/// Enough to be written while another write is under way.
fn large(byte: u8) -> Vec<u8> {
    vec![byte; Sizes::LOG_FILE as usize / OVERLAPPING_FRAMES_PER_FILE]
}

#[test]
fn what_arrives_during_a_small_write_or_two_large_ones_goes_into_one_more() {
    for (record, in_flight, sizes) in [(vec![1], 1, &[1, 4][..]), (large(1), 2, &[1, 1, 3])] {
        let (disk, mut log) = log_of(&[vec![0]]);
        disk.hold_writes(true);
        (0..5).for_each(|_| assert!(write(&mut log, &record).is_empty()));
        assert_eq!(disk.in_flight(), in_flight);
        disk.hold_writes(false);
        assert_eq!(Vec::from_iter(frames(&mut log, 0).iter().map(|frame| frame.records().count())), sizes);
    }
}

#[test]
fn a_frame_waits_for_the_one_before_it() {
    let (disk, mut log) = log_of(&[vec![0]]);
    disk.hold_writes(true);
    write(&mut log, b"first");
    write(&mut log, &large(2));
    disk.complete(1);
    assert!(durable(&mut log, 0).is_empty());
    disk.complete(0);
    assert_eq!(durable(&mut log, 0), [b"first".to_vec(), large(2)]);
}

#[test]
fn what_nobody_waits_for_rides_with_the_next_frame_or_goes_when_idle() {
    let (_, mut log) = log_of(&[vec![0]]);
    log.append(b"rider");
    assert!(durable(&mut log, 1000).is_empty());
    assert_eq!(write(&mut log, b"urgent").len(), 2);
    log.append(b"alone");
    let deadline = log.deadline().unwrap();
    assert_eq!(durable(&mut log, deadline), [b"alone"]);
}

#[test]
fn an_idle_log_writes_one_witness_and_then_nothing() {
    let (disk, mut log) = log_of(&[vec![0]]);
    durable(&mut log, 1_000_000);
    assert_eq!((disk.counts().0, log.deadline()), (2, None));
}

#[test]
fn a_failed_write_is_an_error_and_never_a_frame() {
    let (disk, mut log) = log_of(&[vec![0]]);
    disk.fail_writes();
    log.append(b"lost");
    log.hurry();
    let error = log.poll(&mut Context::from_waker(Waker::noop()), 0).err().unwrap();
    assert_eq!(error.to_string(), "cannot write 0000000000.log: the disk is broken");
}

#[test]
fn power_cuts_keep_all_that_was_durable_and_invent_nothing() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut disk, mut log) = log_of(&[vec![0]]);
        let (mut appended, mut acknowledged) = (vec![vec![0]], 1);
        for _ in 0..6 {
            disk.hold_writes(true);
            for _ in 0..random.usize(1..12) {
                let len = if seed % 8 == 0 && random.bool() { 900_000 } else { random.usize(1..3 * BLOCK) };
                appended.push([&random.u64(..).to_le_bytes()[..], &vec![7; len]].concat());
                acknowledged += write(&mut log, appended.last().unwrap()).len();
                if random.bool() && disk.in_flight() > 0 {
                    disk.complete(random.usize(..disk.in_flight()));
                    acknowledged += durable(&mut log, random.u64(..1_000_000)).len();
                }
            }
            let loss = random.u8(..3);
            disk = disk.after_power_cut(|| random.u8(..4) >= loss * 2);
            let recovered;
            (log, recovered) = reopen(&disk).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(recovered.len() >= acknowledged && appended.starts_with(&recovered), "seed {seed}");
            (acknowledged, appended) = (recovered.len(), recovered);
        }
    }
}

#[test]
fn a_write_that_landed_behind_a_hole_never_comes_back() {
    let (disk, mut log) = log_of(&[vec![0]]);
    disk.hold_writes(true);
    write(&mut log, b"hole");
    write(&mut log, &large(2));
    disk.complete(1);
    let disk = disk.after_power_cut(|| false);
    // The new frame takes the hole's place and number, so the large one would follow it perfectly.
    write(&mut reopen(&disk).unwrap().0, b"new");
    assert_eq!(reopen(&disk).unwrap().1, [vec![0], b"new".to_vec()]);
}

#[test]
fn a_flipped_bit_or_a_lost_block_in_any_frame_is_damage_at_that_frame() {
    let (disk, _) = log_of(&vec![vec![9; BLOCK]; 3]);
    let name = file_name(0);
    for frame_start in [0, 2, 4].map(|block| block * BLOCK as u64) {
        for offset in (0..70).chain([BLOCK as u64 + 10]) {
            let disk = disk.after_power_cut(|| true);
            disk.flip_bit(&name, frame_start + offset);
            assert_eq!(damage(&disk), (name.clone(), frame_start), "byte {offset}");
            assert_eq!(disk.counts().0, 0, "a damaged log is left as it is");
        }
        let disk = disk.after_power_cut(|| true);
        disk.zero_block(&name, frame_start / BLOCK as u64);
        assert_eq!(damage(&disk), (name.clone(), frame_start));
    }
}

#[test]
fn recovery_witnesses_a_last_frame_that_had_no_witness() {
    let (disk, mut log) = log_of(&[vec![0]]);
    write(&mut log, b"last");
    durable(&mut reopen(&disk).unwrap().0, 5000);
    disk.flip_bit(&file_name(0), 2 * BLOCK as u64 + 69);
    assert_eq!(damage(&disk).1, 2 * BLOCK as u64);
}

#[test]
fn a_log_of_many_files_needs_each_of_them_whole() {
    let records: Vec<_> = (0..5).map(|number| vec![number; 3 << 20]).collect();
    let (disk, _) = log_of(&records);
    assert!(reopen(&disk).unwrap().1 == records);
    let names: Vec<_> = disk.list().unwrap();
    assert_eq!(names.len(), 5);
    for lost in [&names[..1], &names[1..2], &names[2..], &names[3..]] {
        let disk = disk.after_power_cut(|| true);
        lost.iter().for_each(|name| disk.remove(name));
        let error = reopen(&disk).err().unwrap().to_string();
        assert!(error.starts_with(&format!("{} is missing", lost[0])), "{error}");
    }
    let (cut, wiped) = (disk.after_power_cut(|| true), disk.after_power_cut(|| true));
    cut.truncate(&names[1], 8192);
    assert_eq!(damage(&cut), (names[1].clone(), 8192));
    wiped.zero_block(&names[1], 0);
    assert_eq!(damage(&wiped), (names[1].clone(), 0));
}

#[test]
fn the_files_of_another_log_do_not_pass() {
    let (disk, _) = log_of(&[vec![0]]);
    let files = LogFiles::new(Folder::new(Rc::new(disk), 78), Sizes::LOG_FILE);
    let recovered = finish(Log::recover(files, Point::default(), Point::default(), |_| Ok(())));
    assert!(matches!(recovered, Err(StorageError::Damaged { offset: 0, .. })));
}

#[test]
fn the_tail_is_read_from_the_cache_and_the_rest_from_the_disk_with_its_checksum() {
    let (disk, mut log) = log_of(&[]);
    let reader = Store::new(files(&disk).folder, Manifest::new(Sizes::LOG_FILE), Sizes::for_cache(3400)).unwrap();
    let mut locations = Vec::new();
    for number in 0..5 {
        log.append(&[number; 1000]);
        log.hurry();
        for frame in frames(&mut log, 0) {
            locations.extend(frame.records().map(|(record, position)| Location::of(record, position)));
            reader.remember(frame);
        }
    }
    let load = |order: &[usize]| match reader.load(&reader.view(), order.iter().map(|&index| locations[index])) {
        Loaded::Now(found) => Ok(found),
        Loaded::Later(reading) => finish(reading),
    };
    assert_eq!((load(&[4, 3]).unwrap(), disk.counts().1), (vec![vec![4; 1000].into(), vec![3; 1000].into()], 0));
    let mixed: Vec<_> = load(&[2, 4, 0, 2, 1]).unwrap().iter().map(|bytes| bytes[999]).collect();
    assert_eq!((mixed, disk.counts().1), (vec![2, 4, 0, 2, 1], 1));
    disk.flip_bit(&file_name(0), BLOCK as u64 + 500);
    assert!(matches!(load(&[1]), Err(StorageError::Damaged { offset: 4164..4200, .. })));
}

/// With the entries that it has applied.
fn reopen_replica(disk: &FakeDisk) -> (Log, Entries, Vec<Bytes>) {
    let (mut sieve, mut entries, mut applied) =
        (Sieve::new(Point::default()), Entries::new(Point::default(), 0), Vec::new());
    let recovery = Log::recover(files(disk), Point::default(), Point::default(), |frame| {
        sieve.push(frame.clone());
        while let Some(frame) = sieve.pop() {
            entries.note_replayed(&frame);
            applied.extend((frame.stamp.term > LONE_TERM).then_some(frame.payload));
        }
        Ok(())
    });
    let mut log = finish(recovery).unwrap();
    entries.resume(&mut log, sieve.into_undecided(), LONE_TERM);
    (log, entries, applied)
}

#[test]
fn a_replica_applies_only_the_entries_that_stay_however_they_are_replaced_and_restarted() {
    for seed in 0..20 {
        let (mut random, (disk, _)) = (fastrand::Rng::with_seed(seed), log_of(&[b"lone".to_vec()]));
        let (mut log, mut entries, mut applied) = reopen_replica(&disk);
        // The lone frame has index 1.
        let (mut model, mut committed, mut term) = (Vec::<Bytes>::new(), 0, 2);
        for now in (1..60).map(|step| step * 200) {
            if random.u8(..4) == 0 {
                term += 1;
                model.truncate(random.usize(committed..=model.len()));
                entries.truncate(model.len() as u64 + 2);
            }
            for _ in 0..random.u8(1..4) {
                let records = Bytes::from(format!("{} of term {term}", model.len()));
                entries.append(
                    &mut log,
                    LogEntry { term, index: model.len() as u64 + 2, time: now, records: records.clone() },
                );
                model.push(records);
            }
            committed = random.usize(committed..=model.len());
            entries.commit(&mut log, committed as u64 + 1);
            let mut cx = Context::from_waker(Waker::noop());
            applied.extend((0..400).filter_map(|_| entries.poll(&mut log, &mut cx, now).unwrap()).map(|it| it.payload));
            assert_eq!(applied, model[..committed], "seed {seed}");
            if random.u8(..5) == 0 {
                (log, entries, applied) = reopen_replica(&disk);
                assert!(model[..committed].starts_with(&applied), "seed {seed}");
            }
            let read = finish(entries.read(&log, 0..u64::MAX, usize::MAX)).unwrap();
            assert_eq!(Vec::from_iter(read.into_iter().map(|entry| entry.records)), model, "seed {seed}");
        }
    }
}
