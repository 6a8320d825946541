//! Something else takes the room on a shard's disk. Sends may be refused then, and all other work must go on.

use halfpipe::model::{PartitionId, ShardId};

use super::Lone;
use crate::command::Command;
use crate::plan::SECOND;
use crate::world::{Flow, World};

const ROOMY: u64 = 1 << 40;

pub struct FullDisk {
    shard: ShardId,
    /// Whether the shard had been given time to make its reserve. If not, its log may have to wait for room.
    had_reserve: bool,
}

impl World<Lone> {
    pub fn fill_or_free(&mut self, node: usize) -> Flow {
        let Some(FullDisk { shard, .. }) = self.broker.full_disk else { return self.fill(node) };
        if !self.may_wait_for_room() {
            self.write_a_frame(shard)?;
        }
        self.free_the_disks();
        Ok(())
    }

    /// During a backup the broker frees no space.
    pub fn may_wait_for_room(&self) -> bool {
        self.broker.full_disk.as_ref().is_some_and(|full| !full.had_reserve || self.broker.backup.is_some())
    }

    fn fill(&mut self, node: usize) -> Flow {
        let had_reserve = self.random.bool();
        if had_reserve {
            self.wait_until(2 * SECOND, |_| false)?;
        }
        self.record("faults: full disk");
        let disk = &self.broker.nodes[node].disk;
        disk.set_capacity(disk.used() + self.random.pick(&[0, 16 << 10, 128 << 10, 512 << 10]));
        self.broker.full_disk = Some(FullDisk { shard: ShardId(node as u16), had_reserve });
        self.model.may_be_full = true;
        Ok(())
    }

    pub fn free_the_disks(&mut self) {
        self.note(format_args!("every disk has room"));
        self.broker.full_disk = None;
        self.broker.nodes.iter().for_each(|node| node.disk.set_capacity(ROOMY));
    }

    /// Waits for a record that no shard may refuse or skip.
    pub fn write_a_frame(&mut self, shard: ShardId) -> Flow {
        let offset = self.random.u64(..);
        self.call(Command::CommitOffset { shard, partition: PartitionId(0), offset, urgent: true }).map(drop)
    }
}
