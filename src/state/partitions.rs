//! The index of each partition on this shard: where the message with each offset is.

use std::ops::Range;

use foldhash::HashMap;

use super::Entries;
use crate::model::{Millis, PartitionId, Refusal, TagHash};
use crate::storage::Location;

/// An envelope in the log.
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
pub struct Partitions {
    entries: HashMap<PartitionId, Entries>,
    /// By id, for the partitions of every shard. Ids are dense and never used again.
    dropped: Vec<bool>,
}

impl Partitions {
    pub fn entries(&self, partition: PartitionId) -> Result<&Entries, Refusal> {
        match self.is_dropped(partition) {
            true => Err(Refusal::TopicDeleted),
            false => Ok(self.entries.get(&partition).unwrap_or(Entries::EMPTY)),
        }
    }

    pub fn is_dropped(&self, partition: PartitionId) -> bool {
        self.dropped.get(partition.0 as usize) == Some(&true)
    }

    /// Returns the message's offset.
    pub(super) fn append(&mut self, partition: PartitionId, message: Stored, time: Millis) -> u64 {
        let entries = self.entries.entry(partition).or_default();
        entries.push(Entry {
            location: message.location,
            time_and_tag: time << u16::BITS | u64::from(message.tag_hash.0),
        });
        entries.end() - 1
    }

    pub(super) fn drop(&mut self, ids: Range<u32>) {
        self.dropped.resize(self.dropped.len().max(ids.end as usize), false);
        for id in ids {
            self.dropped[id as usize] = true;
            self.entries.remove(&PartitionId(id));
        }
    }
}
