//! The index of what is not sealed yet. It is in memory, and a restart makes it anew from the log.

use bytes::Bytes;

use super::{Item, Location, Mark};
use crate::model::{Filter, Millis, TagHash};

const IS_BATCH: u64 = 1;
const IS_VOID: u64 = 2;
const FLAG_BITS: u32 = 2;

/// A message or a batch in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub location: Location,
    /// 48 bits of time above 16 of tag hash: there is one of these for every message.
    time_and_tag: u64,
    end_and_flags: u64,
}

impl Entry {
    /// A batch has no `tag_hash`.
    pub fn new(location: Location, end: Mark, tag_hash: Option<TagHash>) -> Self {
        Self {
            location,
            time_and_tag: end.time << u16::BITS | tag_hash.map_or(0, |hash| u64::from(hash.0)),
            end_and_flags: end.offset << FLAG_BITS | tag_hash.map_or(IS_BATCH, |_| 0),
        }
    }

    /// When it got its offset. It never goes back within a partition.
    pub fn time(&self) -> Millis {
        self.time_and_tag >> u16::BITS
    }

    /// The offset behind its last.
    pub fn end(&self) -> u64 {
        self.end_and_flags >> FLAG_BITS
    }

    /// As a segment would have it, but for the count of bytes.
    pub fn item(&self, offset: u64, bytes: Bytes) -> Item {
        let at = Mark { offset, time: self.time(), bytes: 0 };
        Item { at, offsets: (self.end() - offset) as u32, is_void: self.is_void(), bytes }
    }

    pub fn may_pass(&self, filter: &Filter) -> bool {
        self.end_and_flags & IS_BATCH != 0 || filter.may_pass(TagHash(self.time_and_tag as u16))
    }

    /// A void one keeps its offsets, and is given only to readers who ask for all.
    pub fn is_void(&self) -> bool {
        self.end_and_flags & IS_VOID != 0
    }

    pub fn make_void(&mut self) {
        self.end_and_flags |= IS_VOID;
    }
}

/// Entries of one partition, with consecutive offsets.
#[derive(Clone, Default)]
pub struct Run {
    pub first: Mark,
    pub entries: Vec<Entry>,
}

impl Run {
    /// Those that end behind this offset, each with its own first.
    pub fn from(&self, offset: u64) -> impl Iterator<Item = (u64, &Entry)> {
        let (before, from) = self.entries.split_at(self.entries.partition_point(|entry| entry.end() <= offset));
        let first = before.last().map_or(self.first.offset, Entry::end);
        from.iter().scan(first, |next, entry| Some((std::mem::replace(next, entry.end()), entry)))
    }

    /// Each with the marks of its start and its end.
    pub fn marked(&self) -> impl Iterator<Item = (Mark, Mark, &Entry)> {
        self.entries.iter().scan(self.first, |next, entry| {
            let at = Mark { time: entry.time(), ..*next };
            *next = Mark { offset: entry.end(), ..at.after(0, entry.location.size()) };
            Some((at, *next, entry))
        })
    }
}
