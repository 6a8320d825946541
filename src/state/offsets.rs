//! The next offset that each consumer group will read in each partition.

use foldhash::HashMap;

use super::names::{NameKey, Names};
use super::record::CommitOffset;
use crate::model::PartitionId;

#[derive(Default)]
pub struct Offsets {
    groups: Names,
    offsets: HashMap<(NameKey, PartitionId), u64>,
}

impl Offsets {
    pub fn get(&self, group: &str, partition: PartitionId) -> Option<u64> {
        self.offsets.get(&(self.groups.find(group)?, partition)).copied()
    }

    pub fn count(&self) -> usize {
        self.offsets.len()
    }

    pub(super) fn commit(&mut self, CommitOffset { group, partition, offset }: CommitOffset<'_>) {
        match self.groups.find(group).and_then(|key| self.offsets.get_mut(&(key, partition))) {
            Some(stored) => *stored = offset,
            None => drop(self.offsets.insert((self.groups.acquire(group), partition), offset)),
        }
    }
}
