//! The index of each partition on this shard: where the message with each offset is.

use foldhash::HashMap;

use crate::model::{Millis, PartitionId, TagHash};
use crate::storage::Location;

/// A message in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub location: Location,
    pub tag_hash: TagHash,
}

/// A message in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub location: Location,
    /// 48 bits of time above 16 of tag hash: there is one of these for every message.
    time_and_tag: u64,
}

impl Entry {
    /// When it got its offset. It never goes back within a partition.
    pub fn time(&self) -> Millis {
        self.time_and_tag >> u16::BITS
    }

    pub fn tag_hash(&self) -> TagHash {
        TagHash(self.time_and_tag as u16)
    }
}

#[derive(Default)]
pub struct Partitions(HashMap<PartitionId, Vec<Entry>>);

impl Partitions {
    /// By offset.
    pub fn entries(&self, partition: PartitionId) -> &[Entry] {
        self.0.get(&partition).map_or(&[], Vec::as_slice)
    }

    pub(super) fn append(&mut self, partition: PartitionId, message: Stored, time: Millis) {
        let time_and_tag = time << u16::BITS | u64::from(message.tag_hash.0);
        self.0.entry(partition).or_default().push(Entry { location: message.location, time_and_tag });
    }
}
