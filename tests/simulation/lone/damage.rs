//! The faults that destroy data. The broker may stop for them, if it names a file; it may never serve around them.
//!
//! A run suffers one at a time. Damage to the last frames of a log, with no witness behind them, cannot be told from a
//! torn write, so no crash comes between damage and its witness.

use halfpipe::model::ShardId;
use halfpipe::runtime::fake_disk::FakeDisk;
use halfpipe::runtime::{BLOCK, Disk};
use halfpipe::storage::StorageError;

use crate::salvage::verify;
use crate::world::{Flow, Halted, World};

pub struct Damage {
    node: usize,
    file: String,
    was_reported: bool,
    has_witness: bool,
    /// The disks as they were, until the broker has served from the damaged ones.
    pub undamaged: Option<Vec<FakeDisk>>,
}

impl World {
    pub fn may_suffer_damage(&self) -> bool {
        self.is_serving && self.damage.is_none() && self.backup.is_none() && !self.has_disk_error
    }

    pub fn do_damage(&mut self, node: usize) -> Flow {
        if self.random.one_in(3) {
            let disk = self.nodes[node].disk.clone();
            let file = self.harm(&disk, false);
            return self.witness(Damage { node, file, was_reported: false, has_witness: false, undamaged: None });
        }
        let disks = self.stop_cleanly()?;
        let undamaged = Some(disks.iter().map(|disk| disk.after_kill(|| false)).collect());
        let file = self.harm(&disks[node], true);
        self.damage = Some(Damage { node, file, was_reported: false, has_witness: true, undamaged });
        self.restart(disks);
        Ok(())
    }

    /// The disk reports success for a write that it drops, or puts elsewhere in the file.
    pub fn miswrite(&mut self, node: usize, nth: usize) -> Flow {
        let disk = self.nodes[node].disk.clone();
        let (_, file) = disk.describe(nth);
        self.note(format_args!("disk {node}: a write to {file} goes wrong"));
        if self.random.bool() {
            self.record("damage: lost write");
            disk.lose(nth);
        } else {
            self.record("damage: misdirected write");
            disk.misdirect(nth, |last| self.random.usize(..=last));
        }
        self.witness(Damage { node, file, was_reported: false, has_witness: false, undamaged: None })
    }

    /// Returns the name of the file.
    fn harm(&mut self, disk: &FakeDisk, is_stopped: bool) -> String {
        let name = self.random.choice(disk.list().expect("it lists")).expect("a shard has files");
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
        name
    }

    /// Has two more frames written, so that the second says that all before the first had been durable.
    fn witness(&mut self, damage: Damage) -> Flow {
        let shard = ShardId(damage.node as u16);
        self.damage = Some(damage);
        self.free_the_disks();
        (0..2).try_for_each(|_| self.write_a_frame(shard))?;
        self.damage.iter_mut().for_each(|damage| damage.has_witness = true);
        Ok(())
    }

    /// A shard has stopped for something other than a disk error.
    pub fn judge_report(&mut self, node: usize, error: &StorageError) -> Flow {
        let Some(damage) = self.damage.take().filter(|damage| damage.node == node) else {
            broken!(OnlyAFaultStopsTheBroker, "shard {node} has no damage, and says: {error}")
        };
        // The file may have been renamed since, and a break in the log may show in its neighbour.
        let is_report = match error {
            StorageError::Damaged { path, .. } | StorageError::Missing { path } => {
                kind_of(&path.to_string_lossy()) == kind_of(&damage.file)
            }
            _ => false,
        };
        ensure!(is_report, DamageIsNeverServed, "damage to {} is reported as: {error}", damage.file);
        self.record("damage reported");
        let disks = self.kill();
        if verify(&disks).findings.is_empty() {
            if !damage.has_witness && kind_of(&damage.file) == "log" {
                // The broker has met it so soon that it now looks like a torn write.
                return Err(Halted);
            }
            // A read may have met damage in a file that the manifest does without. A restart cannot.
            let is_harmless = self.is_serving && !damage.was_reported;
            ensure!(is_harmless, DamageIsNeverServed, "verify finds nothing, and the broker says: {error}");
            self.damage = Some(Damage { was_reported: true, ..damage });
            self.restart(disks);
            return Ok(());
        }
        match damage.undamaged.filter(|_| self.random.one_in(4)) {
            Some(undamaged) => self.restart(undamaged),
            None => self.salvage(&disks)?,
        }
        Ok(())
    }
}

pub fn kind_of(name: &str) -> &str {
    name.trim_end_matches(".next").rsplit('.').next().unwrap_or(name)
}
