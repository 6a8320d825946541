//! A segment's index by offset, time and bytes: an entry for each block, in pages, and a root with the last entry of
//! each page.

use bytes::Bytes;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Item, Items, Mark, Segment};
use crate::model::{Millis, PartitionId};
use crate::storage::block::{self, Extent};
use crate::storage::{Pace, StorageError, Store};

const PAGES_PER_READ: usize = 64;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct IndexEntry {
    partition: U32,
    /// Zero if there is no block, and the entry only says how far the partition has come.
    len: U32,
    position: U64,
    end: [U64; 3],
    /// One bit for each tag hash in the block.
    tags: U64,
    /// The latest in the block. Producers give them, so they are in no order.
    timestamp: U64,
}

impl IndexEntry {
    pub(super) fn new(partition: PartitionId, extent: Extent, end: Mark) -> Self {
        let (len, position) = (extent.len.into(), extent.position.into());
        let end = [end.offset, end.time, end.bytes].map(U64::new);
        Self { partition: partition.0.into(), len, position, end, tags: U64::ZERO, timestamp: U64::ZERO }
    }

    pub(super) fn holding(self, tags: u64, timestamp: Millis) -> Self {
        Self { tags: tags.into(), timestamp: timestamp.into(), ..self }
    }

    pub(super) fn all_in(page: &[u8]) -> Option<&[Self]> {
        <[Self]>::ref_from_bytes(page).ok()
    }

    pub fn partition(&self) -> PartitionId {
        PartitionId(self.partition.get())
    }

    pub fn end(&self) -> Mark {
        let [offset, time, bytes] = self.end.map(U64::get);
        Mark { offset, time, bytes }
    }

    pub(in crate::storage) fn extent(&self) -> Extent {
        Extent { position: self.position.get(), len: self.len.get() }
    }

    pub(in crate::storage) fn has_block(&self) -> bool {
        self.len > 0
    }

    pub(in crate::storage) fn tags(&self) -> u64 {
        self.tags.get()
    }

    pub(in crate::storage) fn timestamp(&self) -> Millis {
        self.timestamp.get()
    }
}

impl Store {
    /// The partition's entries from the first that reaches the target, as far as they are on one page.
    pub(in crate::storage) async fn entries_from(
        &self,
        segment: &Segment,
        partition: PartitionId,
        target: Mark,
    ) -> Result<Vec<IndexEntry>, StorageError> {
        let is_before = |entry: &IndexEntry| (entry.partition(), entry.end().reaches(target)) < (partition, true);
        let root = self.cached_block(segment, segment.root, &[]).await?;
        let pages = self.entries_in(segment, segment.root, &root)?;
        let Some(extent) = pages.get(pages.partition_point(is_before)).map(IndexEntry::extent) else {
            return Ok(Vec::new());
        };
        let page = self.cached_block(segment, extent, &[]).await?;
        let entries = self.entries_in(segment, extent, &page)?;
        let from = entries[entries.partition_point(is_before)..].iter();
        Ok(from.take_while(|entry| entry.partition() == partition).copied().collect())
    }

    /// Entries are numbered from 0 over all pages.
    pub(in crate::storage) async fn entry(&self, segment: &Segment, number: u32) -> Result<IndexEntry, StorageError> {
        let root = self.cached_block(segment, segment.root, &[]).await?;
        let mut number = number as usize;
        for extent in self.entries_in(segment, segment.root, &root)?.iter().map(IndexEntry::extent) {
            let count = (extent.len as usize).saturating_sub(block::HEADER_BYTES) / size_of::<IndexEntry>();
            if number < count {
                return Ok(self.entries_in(segment, extent, &self.cached_block(segment, extent, &[]).await?)?[number]);
            }
            number -= count;
        }
        Err(self.malformed(segment, segment.root))
    }

    /// For the cleaner, which leaves the cache to readers.
    pub(in crate::storage) async fn whole_index(
        &self,
        segment: &Segment,
        pace: &Pace,
    ) -> Result<Vec<IndexEntry>, StorageError> {
        let (root, mut index) = (self.read_blocks(segment, &[segment.root]).await?.remove(0), Vec::new());
        let pages: Vec<_> = self.entries_in(segment, segment.root, &root)?.iter().map(IndexEntry::extent).collect();
        for extents in pages.chunks(PAGES_PER_READ) {
            for (page, &extent) in self.read_blocks(segment, extents).await?.iter().zip(extents) {
                index.extend_from_slice(self.entries_in(segment, extent, page)?);
                pace.spend(page.len()).await;
            }
        }
        Ok(index)
    }

    pub(in crate::storage) fn items_in(
        &self,
        segment: &Segment,
        extent: Extent,
        payload: Bytes,
    ) -> Result<Vec<Item>, StorageError> {
        Items::new(payload).and_then(Iterator::collect).ok_or_else(|| self.malformed(segment, extent))
    }

    fn entries_in<'a>(
        &self,
        segment: &Segment,
        extent: Extent,
        page: &'a [u8],
    ) -> Result<&'a [IndexEntry], StorageError> {
        IndexEntry::all_in(page).ok_or_else(|| self.malformed(segment, extent))
    }

    pub(in crate::storage) fn malformed(&self, segment: &Segment, extent: Extent) -> StorageError {
        self.folder.damaged(segment.id(), extent.position, "this release does not know the block there")
    }
}
