//! The faults that destroy data. The broker may stop for them, if it names a file; it may never serve around them.
//!
//! A run suffers one at a time. Damage to the last frames of a log, with no witness behind them, cannot be told from a
//! torn write, so no crash comes between damage and its witness.

use halfpipe::model::ShardId;
use halfpipe::runtime::fake_disk::FakeDisk;
use halfpipe::storage::StorageError;

use super::Lone;
use super::salvage::verify;
use crate::disks::kind_of;
use crate::world::{Flow, Halted, World};

pub struct Damage {
    node: usize,
    file: String,
    was_reported: bool,
    has_witness: bool,
    /// The disks as they were, until the broker has served from the damaged ones.
    pub undamaged: Option<Vec<FakeDisk>>,
}

impl World<Lone> {
    pub fn may_suffer_damage(&self) -> bool {
        self.broker.is_serving
            && self.broker.damage.is_none()
            && self.broker.backup.is_none()
            && !self.broker.has_disk_error
    }

    pub fn do_damage(&mut self, node: usize) -> Flow {
        if self.random.one_in(3) {
            let disk = self.broker.nodes[node].disk.clone();
            let file = self.harm(&disk, false, |_| true).expect("a shard has files");
            return self.witness(Damage { node, file, was_reported: false, has_witness: false, undamaged: None });
        }
        let disks = self.stop_cleanly()?;
        let undamaged = Some(disks.iter().map(|disk| disk.after_kill(|| false)).collect());
        let file = self.harm(&disks[node], true, |_| true).expect("a shard has files");
        self.broker.damage = Some(Damage { node, file, was_reported: false, has_witness: true, undamaged });
        self.restart(disks);
        Ok(())
    }

    /// The disk reports success for a write that it drops, or puts elsewhere in the file.
    pub fn miswrite(&mut self, node: usize, nth: usize) -> Flow {
        let disk = self.broker.nodes[node].disk.clone();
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

    /// Has two more frames written, so that the second says that all before the first had been durable.
    fn witness(&mut self, damage: Damage) -> Flow {
        let shard = ShardId(damage.node as u16);
        self.broker.damage = Some(damage);
        self.free_the_disks();
        (0..2).try_for_each(|_| self.write_a_frame(shard))?;
        self.broker.damage.iter_mut().for_each(|damage| damage.has_witness = true);
        Ok(())
    }

    /// A shard has stopped for something other than a disk error.
    pub fn judge_report(&mut self, node: usize, error: &StorageError) -> Flow {
        let Some(damage) = self.broker.damage.take().filter(|damage| damage.node == node) else {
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
            let is_harmless = self.broker.is_serving && !damage.was_reported;
            ensure!(is_harmless, DamageIsNeverServed, "verify finds nothing, and the broker says: {error}");
            self.broker.damage = Some(Damage { was_reported: true, ..damage });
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
