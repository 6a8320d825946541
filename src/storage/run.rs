//! The index of messages that are not sealed yet. It is in memory, and a restart makes it anew from the log.

use super::{Location, Mark};
use crate::model::{Millis, TagHash};

/// A message in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub location: Location,
    /// 48 bits of time above 16 of tag hash: there is one of these for every message.
    time_and_tag: u64,
}

impl Entry {
    pub fn new(location: Location, time: Millis, tag_hash: TagHash) -> Self {
        Self { location, time_and_tag: time << u16::BITS | u64::from(tag_hash.0) }
    }

    /// When it got its offset. It never goes back within a partition.
    pub fn time(&self) -> Millis {
        self.time_and_tag >> u16::BITS
    }

    pub fn tag_hash(&self) -> TagHash {
        TagHash(self.time_and_tag as u16)
    }
}

/// Messages of one partition, with consecutive offsets.
#[derive(Clone, Default)]
pub struct Run {
    pub first: Mark,
    pub entries: Vec<Entry>,
}

impl Run {
    /// Those at this offset and later, each with its own.
    pub fn from(&self, offset: u64) -> impl Iterator<Item = (u64, &Entry)> {
        let skipped = (offset.saturating_sub(self.first.offset) as usize).min(self.entries.len());
        (self.first.offset + skipped as u64..).zip(&self.entries[skipped..])
    }

    /// Each with the mark of its start.
    pub fn marked(&self) -> impl Iterator<Item = (Mark, &Entry)> {
        self.entries.iter().scan(self.first, |next, entry| {
            let at = Mark { time: entry.time(), ..*next };
            *next = at.after(1, entry.location.size());
            Some((at, entry))
        })
    }
}
