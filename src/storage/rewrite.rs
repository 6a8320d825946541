//! The cleaner's ways of freeing space: dropping segments, and writing neighbours anew as one without what is dead.

use std::collections::VecDeque;
use std::rc::Rc;

use super::open_files::within;
use super::pace::MESSAGE_COST;
use super::seal::total;
use super::segment::KEYS;
use super::store::Draft;
use super::{IndexEntry, Item, Location, Manifest, Pace, Segment, Span, StorageError, Store, next_step};
use crate::model::PartitionId;

const READ_BYTES: usize = 256 << 10;

/// Gives the offset below which a partition's messages are dead. One that is out of date only keeps too much.
pub type Starts = Rc<dyn Fn(PartitionId) -> u64>;

/// Says whether an item became void after it was sealed.
pub type Voids = Rc<dyn Fn(PartitionId, &Item) -> bool>;

/// Reads the live blocks of a segment in their order, past the cache.
pub(super) struct Source<'a> {
    store: &'a Store,
    segment: &'a Segment,
    entries: VecDeque<IndexEntry>,
    /// The payloads of the first of the entries that have blocks.
    read: VecDeque<bytes::Bytes>,
}

impl<'a> Source<'a> {
    pub async fn open(
        store: &'a Store,
        segment: &'a Segment,
        starts: &Starts,
        pace: &Pace,
    ) -> Result<Self, StorageError> {
        let mut entries = store.whole_index(segment, pace).await?;
        entries.retain(|entry| entry.partition() != KEYS && entry.end().offset > starts(entry.partition()));
        Ok(Self { store, segment, entries: entries.into(), read: VecDeque::new() })
    }

    pub fn partition(&self) -> Option<PartitionId> {
        self.entries.front().map(IndexEntry::partition)
    }

    fn live_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| u64::from(entry.extent().len)).sum()
    }

    pub async fn next(&mut self) -> Result<Option<(IndexEntry, Vec<Item>)>, StorageError> {
        let Some(entry) = self.entries.pop_front() else { return Ok(None) };
        if !entry.has_block() {
            return Ok(Some((entry, Vec::new())));
        }
        if self.read.is_empty() {
            let extents = within(entry.extent(), self.entries.make_contiguous(), READ_BYTES);
            self.read = self.store.read_blocks(self.segment, &extents).await?.into();
        }
        let payload = self.read.pop_front().expect("it was read");
        Ok(Some((entry, self.store.items_in(self.segment, entry.extent(), payload)?)))
    }
}

impl Store {
    /// The bytes of a segment's blocks that have a live message.
    pub async fn live_bytes(&self, segment: &Segment, starts: &Starts, pace: &Pace) -> Result<u64, StorageError> {
        Ok(Source::open(self, segment, starts, pace).await?.live_bytes())
    }

    pub async fn drop_segments(self: &Rc<Self>, dead: &[Segment]) -> Result<(), StorageError> {
        let change = |all: &mut Manifest| dead.iter().flat_map(|it| all.remove(it.span.family, &it.span.log)).collect();
        self.publish(Draft::new(self), change).await
    }

    /// Replaces neighbouring segments of messages by one, with what `keep` leaves of those that are live.
    pub async fn rewrite(
        self: &Rc<Self>,
        segments: &[Segment],
        starts: &Starts,
        keep: impl Fn(PartitionId, Item) -> Option<Item>,
        pace: &Pace,
    ) -> Result<(), StorageError> {
        let (mut sources, mut likely) = (Vec::new(), (0, 0));
        for segment in segments {
            let source = Source::open(self, segment, starts, pace).await?;
            let live = source.live_bytes();
            likely = (likely.0 + segment.items * live / segment.item_bytes.max(1), likely.1 + live);
            sources.push(source);
        }
        let draft = Draft::new(self);
        let mut writer = draft.segment(Span::of_all(segments), likely, pace).await?;
        while let Some(partition) = sources.iter().filter_map(Source::partition).min() {
            let (start, mut end) = (starts(partition), None);
            for source in &mut sources {
                while source.partition() == Some(partition)
                    && let Some((entry, items)) = source.next().await?
                {
                    for item in items {
                        let cost = MESSAGE_COST + item.bytes.len() / 2;
                        match Some(item).filter(|it| it.end().offset > start).and_then(|it| keep(partition, it)) {
                            Some(it) => writer.push_message(partition, it.at, it.is_void, &it.bytes).await?,
                            None => pace.spend(cost).await,
                        }
                    }
                    end = Some(entry.end());
                }
            }
            writer.end_partition(partition, end.expect("a source had the partition")).await?;
        }
        let segment = writer.finish().await?;
        self.publish(draft, |manifest| manifest.insert(segment)).await
    }

    /// Replaces neighbouring segments of held bodies by one, with those that are still `held`, in the log's order.
    pub async fn rewrite_held(
        self: &Rc<Self>,
        segments: &[Segment],
        held: &[Location],
        pace: &Pace,
    ) -> Result<(), StorageError> {
        let (draft, mut rest) = (Draft::new(self), held.iter().copied());
        let mut writer = draft.segment(Span::of_all(segments), total(held), pace).await?;
        while let Some(step) = next_step(&mut rest, |location| location) {
            // Only the cleaner replaces these segments, so any view has them.
            let loaded = self.load(&self.view(), step.iter().copied());
            for (body, location) in loaded.bytes().await?.iter().zip(step) {
                writer.push_held(location.position.into(), body).await?;
            }
        }
        let segment = writer.finish().await?;
        self.publish(draft, |manifest| manifest.insert(segment)).await
    }
}
