use std::collections::BTreeSet;

use futures_util::FutureExt;

use super::*;
use crate::runtime::{Access, BLOCK, Disk, File};

fn durable_file(disk: &FakeDisk, name: &str, byte: u8) -> Rc<dyn File> {
    finish(disk.create_zeroed(name, BLOCK as u64, Rc::default())).unwrap();
    let file = finish(disk.open(name, Access::Write)).unwrap();
    finish(file.write(0, &[byte])).unwrap();
    file
}

/// Each folder that a power cut can leave, as its names with the first byte of each file.
fn after_any_power_cut(disk: &FakeDisk) -> Vec<String> {
    let outcome = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = disk.after_power_cut(|| random.bool());
        let entry = |name: &String| format!("{name}{}", disk.bytes_of(name).first().unwrap_or(&0));
        disk.list().unwrap().iter().map(entry).collect()
    };
    (0..200).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_new_file_needs_both_a_flush_and_a_sync_and_a_kill_is_neither() {
    let disk = FakeDisk::default();
    finish(finish(disk.create("a", 0)).unwrap().write(0, &[1])).unwrap();
    let disk = disk.after_kill(|| false);
    assert_eq!(disk.bytes_of("a")[0], 1);
    assert_eq!(after_any_power_cut(&disk), ["", "a0", "a1"]);
    finish(finish(disk.open("a", Access::Write)).unwrap().flush()).unwrap();
    assert_eq!(after_any_power_cut(&disk), ["", "a1"]);
    finish(disk.sync()).unwrap();
    assert_eq!(after_any_power_cut(&disk), ["a1"]);
}

#[test]
fn a_renamed_file_has_exactly_one_of_its_names() {
    let disk = FakeDisk::default();
    durable_file(&disk, "a", 1);
    durable_file(&disk, "c", 2);
    finish(disk.rename("a", "b")).unwrap();
    finish(disk.rename("c", "a")).unwrap();
    assert_eq!(after_any_power_cut(&disk), ["a1c2", "a2b1", "b1c2"]);
}

#[test]
fn a_sync_covers_only_what_had_completed_when_it_started() {
    let disk = FakeDisk::default();
    durable_file(&disk, "a", 1);
    disk.hold_all(true);
    let (removal, sync) = (Disk::remove(&disk, "a"), disk.sync());
    assert_eq!(disk.in_flight(), 0);
    assert!(removal.now_or_never().is_none() && sync.now_or_never().is_none());
    disk.hold_all(false);
    assert_eq!(after_any_power_cut(&disk), ["", "a1"]);
}

#[test]
fn a_write_of_a_killed_process_lands_before_its_file_is_opened_for_writing() {
    let disk = FakeDisk::default();
    let file = durable_file(&disk, "a", 1);
    disk.hold_writes(true);
    assert!(file.write(0, &[2]).now_or_never().is_none());
    let disk = disk.after_kill(|| true);
    assert_eq!(disk.bytes_of("a")[0], 1);
    finish(disk.open("a", Access::Write)).unwrap();
    assert_eq!(disk.bytes_of("a")[0], 2);
    assert_eq!(after_any_power_cut(&disk), ["a1", "a2"]);
}

#[test]
fn a_removed_file_keeps_its_contents_and_its_room_while_it_is_open() {
    let disk = FakeDisk::default();
    disk.set_capacity(BLOCK as u64);
    let file = durable_file(&disk, "a", 1);
    finish(Disk::remove(&disk, "a")).unwrap();
    finish(disk.sync()).unwrap();
    assert_eq!(finish(file.read(0, 1)).unwrap()[0], 1);
    assert_eq!(finish(disk.create("b", 1)).err().unwrap().kind(), io::ErrorKind::StorageFull);
    drop(file);
    assert!(finish(disk.create("b", 1)).is_ok());
}
