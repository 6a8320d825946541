//! A segment keeps what one stretch of the log left, ordered by partition and offset. It never changes.
//!
//! Its blocks are: its [`Span`]; the items of each partition; pages of keys; pages of the index; the index's root. If
//! its seal goes on to write a compacted segment, the span of that follows its own.
//!
//! The index has an entry for *every* partition that had live messages when the stretch ended, even if none of them is
//! in this segment. So one probe tells whether an offset or a time lies before or behind a segment, a binary search over
//! the segments finds it, and memory holds nothing for each pair of partition and segment.

mod index;
mod items;
pub(super) mod keys;
mod writer;

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

pub use index::IndexEntry;
pub use items::{Item, Items};
pub use writer::SegmentWriter;

use super::block::Extent;
use super::{Block, FileId, Kind, Position};
use crate::model::{Millis, PartitionId};

// The tag of a block of items is its partition's id. Those are far below these.
/// Held bodies are the items of a partition of their own, in which the offset is the position in the log.
pub(super) const HELD: PartitionId = PartitionId(u32::MAX - 4);
pub(super) const KEYS: PartitionId = PartitionId(u32::MAX - 3);
const INDEX: u32 = u32::MAX - 2;
pub(super) const ROOT: u32 = u32::MAX - 1;
const SPAN: u32 = u32::MAX;

/// What is cleaned in different ways is kept in different files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Family {
    Messages,
    /// Those of compacted topics.
    Compacted,
    /// Bodies that had no offset yet.
    Held,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Messages, Self::Compacted, Self::Held];
}

/// A place in a partition. All three rise together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: u64,
    pub time: Millis,
    /// All that the partition was given up to here.
    pub bytes: u64,
}

impl Mark {
    pub fn at(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }

    /// The end of what starts here.
    pub fn after(self, offsets: u32, bytes: usize) -> Self {
        let (offset, bytes) = (self.offset.saturating_add(offsets.into()), self.bytes.saturating_add(bytes as u64));
        Self { offset, bytes, ..self }
    }

    /// Whether a message that ends here is at the target or behind it, by all three measures.
    pub fn reaches(self, target: Self) -> bool {
        self.offset > target.offset && self.time >= target.time && self.bytes > target.bytes
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub family: Family,
    pub log: Range<Position>,
    /// Of the frames there.
    pub times: RangeInclusive<Millis>,
}

impl Span {
    /// Of segments that follow one another.
    pub fn of_all(segments: &[Segment]) -> Self {
        let (first, last) = (&segments[0].span, &segments[segments.len() - 1].span);
        Self {
            family: first.family,
            log: first.log.start..last.log.end,
            times: *first.times.start()..=*last.times.end(),
        }
    }
}

/// All that is kept in memory of a segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub number: u64,
    pub span: Span,
    pub size: u64,
    /// How many messages, records or bodies it has at most, and the bytes of their blocks.
    pub items: u64,
    pub item_bytes: u64,
    /// The latest of any partition.
    pub(super) timestamp: Millis,
    pub(super) root: Extent,
}

impl Segment {
    pub fn id(&self) -> FileId {
        FileId { kind: Kind::Segment(self.span.family), number: self.number }
    }
}

/// What a block of a segment holds.
pub enum Contents {
    Span(Span),
    /// The partition is None for held bodies.
    Items(Option<PartitionId>, Vec<Item>),
    /// What can be made anew from the items.
    Index,
}

impl Contents {
    pub fn decode(block: &Block) -> Option<Self> {
        let items = || Items::new(block.payload.clone())?.collect::<Option<Vec<_>>>();
        Some(match PartitionId(block.tag) {
            PartitionId(SPAN) => Self::Span(postcard::from_bytes(&block.payload).ok()?),
            PartitionId(INDEX | ROOT) => IndexEntry::all_in(&block.payload).map(|_| Self::Index)?,
            KEYS => keys::all_in(&block.payload).map(|_| Self::Index)?,
            HELD => Self::Items(None, items()?),
            partition => Self::Items(Some(partition), items()?),
        })
    }
}
