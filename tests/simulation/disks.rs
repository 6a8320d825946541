//! What happens to a shard's disk, whether that is a lone broker's or a node's.

use std::fmt;
use std::rc::Rc;

use halfpipe::model::ShardId;
use halfpipe::runtime::fake_disk::{FakeDisk, Fate};
use halfpipe::runtime::{BLOCK, Disk};
use halfpipe::storage::Folder;

use crate::world::{Broker, World};

pub fn folders(disks: &[FakeDisk]) -> Vec<Folder> {
    (0..).zip(disks).map(|(id, disk)| folder(ShardId(id), disk)).collect()
}

pub fn folder(id: ShardId, disk: &FakeDisk) -> Folder {
    Folder::new(Rc::new(disk.clone()), 1000 + u64::from(id.0))
}

pub fn kind_of(name: &str) -> &str {
    name.trim_end_matches(".next").rsplit('.').next().unwrap_or(name)
}

impl<B: Broker> World<B> {
    pub fn complete_operation(&mut self, owner: fmt::Arguments<'_>, disk: &FakeDisk, nth: usize) {
        let (operation, name) = disk.describe(nth);
        self.note(format_args!("disk {owner}: {operation} {name}"));
        self.totals.count_operation(operation, &name);
        disk.complete(nth);
    }

    pub fn after_power_cut(&mut self, disks: &[FakeDisk]) -> Vec<FakeDisk> {
        let (lost, garbled) = (self.random.pick(&[0, 1, 4, 30]), self.random.pick(&[0, 0, 1, 4]));
        let mut fate = || {
            let noise = self.random.u64(..);
            let fates = [(4, Fate::Kept), (lost, Fate::Lost), (garbled, Fate::Garbled(noise))];
            let fate = self.random.weighted(&fates).expect("one has weight");
            match fate {
                Fate::Kept => {}
                Fate::Lost => self.totals.count("faults: unflushed block or name lost"),
                Fate::Garbled(_) => self.totals.count("faults: unflushed block torn"),
            }
            fate
        };
        disks.iter().map(|disk| disk.after_power_cut_with(&mut fate)).collect()
    }

    /// Damages one of the files whose names are `wanted`, and returns its name.
    pub fn harm(&mut self, disk: &FakeDisk, is_stopped: bool, wanted: impl Fn(&String) -> bool) -> Option<String> {
        let name = self.random.choice(Vec::from_iter(disk.list().expect("it lists").into_iter().filter(wanted)))?;
        let bytes = disk.bytes_of(&name);
        // Most of a block is padding, in which damage does no harm.
        let offset = (0..200).map(|_| self.random.usize(..bytes.len().max(1))).find(|&at| bytes.get(at) > Some(&0));
        let offset = offset.unwrap_or(0) as u64;
        self.note(format_args!("damage to {name} at byte {offset}"));
        match self.random.u8(..if is_stopped { 6 } else { 3 }) {
            0 => {
                self.record("damage: zeroed block");
                disk.zero_block(&name, offset / BLOCK as u64);
            }
            4 => {
                self.record("damage: truncated file");
                disk.truncate(&name, self.random.pick(&[0, offset, offset - offset % BLOCK as u64]));
            }
            5 => {
                self.record("damage: missing file");
                disk.remove(&name);
            }
            _ => {
                self.record("damage: flipped bit");
                disk.flip_bit(&name, offset);
            }
        }
        Some(name)
    }
}
