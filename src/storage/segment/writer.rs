//! Writing a segment. Sealing, merging, compaction and salvage all do it through this.

use zerocopy::IntoBytes;

use super::items::{self, Header};
use super::keys::KeyPages;
use super::{HELD, INDEX, IndexEntry, KEYS, Mark, ROOT, SPAN, Segment, Span};
use crate::model::{Millis, PartitionId, Payload};
use crate::storage::block::{BlockWriter, Extent};
use crate::storage::pace::MESSAGE_COST;
use crate::storage::{FileId, Folder, Kind, Pace, StorageError};

/// These parts of a block of messages make a block of held bodies, which are read one by one, and a page of the index.
const HELD_BLOCKS_PER_BLOCK: usize = 4;
const PAGES_PER_BLOCK: usize = 16;
/// An item's header and the entries of two keys.
const ITEM_OVERHEAD: u64 = items::HEADER_BYTES as u64 + 16;

struct OpenBlock {
    partition: PartitionId,
    base: Mark,
    end: Mark,
    tags: u64,
    timestamp: Millis,
}

/// Takes partitions in the order of their ids, and the items of each in the order of their offsets.
pub struct SegmentWriter<'a> {
    file: BlockWriter,
    segment: Segment,
    block_bytes: usize,
    open: Option<OpenBlock>,
    index: Vec<IndexEntry>,
    keys: KeyPages,
    pace: &'a Pace,
}

impl<'a> SegmentWriter<'a> {
    /// `likely` is about how many items it will get, and their bytes.
    pub async fn create(
        folder: &Folder,
        number: u64,
        span: Span,
        likely: (u64, u64),
        block_bytes: usize,
        pace: &'a Pace,
    ) -> Result<Self, StorageError> {
        let ((items, bytes), id) = (likely, FileId { kind: Kind::Segment(span.family), number });
        let mut file =
            BlockWriter::create(folder, id, bytes + bytes / 256 + (items * ITEM_OVERHEAD).min(bytes / 2)).await?;
        file.push(SPAN, &postcard::to_vec(&span).expect("it is plain data")).await?;
        let segment = Segment { number, span, size: 0, items: 0, item_bytes: 0, timestamp: 0, root: Extent::default() };
        Ok(Self {
            file,
            segment,
            block_bytes,
            open: None,
            index: Vec::new(),
            keys: KeyPages::for_messages(items),
            pace,
        })
    }

    /// Before any item: names a segment without which this one's seal is not whole.
    pub async fn announce(&mut self, other: &Span) -> Result<(), StorageError> {
        self.file.push(SPAN, &postcard::to_vec(other).expect("it is plain data")).await.map(drop)
    }

    pub async fn push_message(
        &mut self,
        partition: PartitionId,
        at: Mark,
        is_void: bool,
        bytes: &[u8],
    ) -> Result<(), StorageError> {
        let payload = Payload::stored(bytes);
        let block = self.push(partition, (at, payload.offsets(), is_void), bytes, self.block_bytes).await?;
        block.tags |= payload.tag_bits();
        block.timestamp = block.timestamp.max(payload.timestamp(at.time));
        self.segment.items += u64::from(payload.offsets()).saturating_sub(1);
        payload.for_each_label(|label| self.keys.add(label, self.index.len()));
        Ok(())
    }

    pub async fn push_held(&mut self, position: u64, body: &[u8]) -> Result<(), StorageError> {
        let block_bytes = self.block_bytes / HELD_BLOCKS_PER_BLOCK;
        self.push(HELD, (Mark::at(position), body.len() as u32, false), body, block_bytes).await.map(drop)
    }

    /// Says how far the partition had come by the end of the segment's span, whether or not it has items here.
    pub async fn end_partition(&mut self, partition: PartitionId, end: Mark) -> Result<(), StorageError> {
        self.close_block().await?;
        if self.index.last().is_none_or(|last| (last.partition(), last.end()) != (partition, end)) {
            self.index.push(IndexEntry::new(partition, Extent::default(), end));
            self.pace.spend(size_of::<IndexEntry>()).await;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Segment, StorageError> {
        self.close_block().await?;
        for (end, page) in self.keys.into_pages() {
            let extent = self.file.push(KEYS.0, page.as_bytes()).await?;
            self.index.push(IndexEntry::new(KEYS, extent, end));
            self.pace.spend(extent.len as usize).await;
        }
        let mut root = Vec::new();
        for page in self.index.chunks((self.block_bytes / PAGES_PER_BLOCK / size_of::<IndexEntry>()).max(2)) {
            let (extent, last) = (self.file.push(INDEX, page.as_bytes()).await?, page[page.len() - 1]);
            root.push(IndexEntry::new(last.partition(), extent, last.end()));
            self.pace.spend(extent.len as usize).await;
        }
        let root = self.file.push(ROOT, root.as_bytes()).await?;
        Ok(Segment { root, size: self.file.finish().await?, ..self.segment })
    }

    async fn push(
        &mut self,
        partition: PartitionId,
        (at, offsets, is_void): (Mark, u32, bool),
        bytes: &[u8],
        block_bytes: usize,
    ) -> Result<&mut OpenBlock, StorageError> {
        let header_from = |base| Header::new(base, at, offsets, is_void, bytes.len());
        let has_room = self.open.is_some() && self.file.block_len() + bytes.len() <= block_bytes;
        let open = self.open.as_ref().filter(|open| has_room && open.partition == partition);
        let header = open.and_then(|open| header_from(open.base));
        if header.is_none() {
            self.close_block().await?;
        }
        let open = self.open.get_or_insert_with(|| {
            self.file.begin();
            items::encode_base(at, self.file.out());
            OpenBlock { partition, base: at, end: at, tags: 0, timestamp: 0 }
        });
        let header = header.or_else(|| header_from(at)).expect("nothing is too far from itself");
        self.file.out().extend_from_slice(header.as_bytes());
        self.file.out().extend_from_slice(bytes);
        open.end = at.after(offsets, bytes.len());
        self.segment.items += 1;
        self.pace.spend(MESSAGE_COST + bytes.len()).await;
        Ok(open)
    }

    async fn close_block(&mut self) -> Result<(), StorageError> {
        if let Some(OpenBlock { partition, end, tags, timestamp, .. }) = self.open.take() {
            let extent = self.file.end(partition.0).await?;
            self.index.push(IndexEntry::new(partition, extent, end).holding(tags, timestamp));
            self.segment.timestamp = self.segment.timestamp.max(timestamp);
            self.segment.item_bytes += u64::from(extent.len);
        }
        Ok(())
    }
}
