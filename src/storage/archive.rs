//! Reading the sealed messages of partitions: from an offset, from a time or a timestamp, or by key.

use std::rc::Rc;

use super::{Family, IndexEntry, Item, Manifest, Mark, Pace, Segment, StorageError, Store};
use crate::model::{Filter, Millis, PartitionId, Payload};

/// One read ends when it has looked at this much, even if its filter has passed nothing.
const SCAN_BYTES: usize = 1 << 20;
/// What a step to the next page of the index counts for.
const PAGE_COST: usize = 64 << 10;

/// One family's segments as they are now. Their files stay for as long as this does.
pub struct Archive {
    store: Rc<Store>,
    view: Rc<Manifest>,
    family: Family,
}

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub messages: usize,
    /// The first message is returned whatever its size.
    pub bytes: usize,
    pub filter: Option<&'a Filter>,
    pub with_void: bool,
    /// The offset to stop at.
    pub end: u64,
}

impl Wanted<'_> {
    /// Whether one more of that size is too much, with so many `messages` and `bytes` taken.
    pub fn ends_before(&self, size: usize, messages: usize, bytes: usize) -> bool {
        messages > 0 && (messages >= self.messages || bytes + size > self.bytes)
    }
}

impl Archive {
    pub fn new(store: &Rc<Store>, family: Family) -> Self {
        Self { store: store.clone(), view: store.view(), family }
    }

    /// The messages from an offset on, and where to go on from: None if no more are sealed. The offset must not be
    /// below the partition's start.
    pub async fn read(
        &self,
        partition: PartitionId,
        mut next: u64,
        wanted: Wanted<'_>,
    ) -> Result<(Vec<Item>, Option<u64>), StorageError> {
        let (mut items, mut bytes, mut scanned, mut spent) = (Vec::new(), 0, 0, 0);
        let mut segments = self.view.segments(self.family);
        while let Some(entries) = self.search(&mut segments, partition, Mark::at(next)).await? {
            for (number, entry) in entries.iter().enumerate() {
                if entry.tags() & wanted.filter.map_or(u64::MAX, Filter::bits) != 0 {
                    for item in self.items(&segments[0], entry, &entries[number + 1..]).await? {
                        if item.at.offset >= wanted.end {
                            return Ok((items, Some(wanted.end)));
                        }
                        if spent >= Filter::SLICE {
                            return Ok((items, Some(item.at.offset)));
                        }
                        let passes = |filter| Payload::stored(&item.bytes).may_pass(filter, &mut spent);
                        let is_shown = wanted.with_void || !item.is_void;
                        if item.end().offset > next && is_shown && wanted.filter.is_none_or(passes) {
                            if wanted.ends_before(item.bytes.len(), items.len(), bytes) {
                                return Ok((items, Some(item.at.offset)));
                            }
                            bytes += item.bytes.len();
                            items.push(item);
                        }
                    }
                    scanned += entry.extent().len as usize;
                }
                next = entry.end().offset;
                if next >= wanted.end || scanned >= SCAN_BYTES || wanted.ends_before(1, items.len(), bytes) {
                    return Ok((items, Some(next.min(wanted.end))));
                }
            }
            scanned += PAGE_COST;
        }
        Ok((items, None))
    }

    /// Brings about that many bytes from an offset on into the cache, as far as that has room to read ahead.
    pub async fn warm(self, partition: PartitionId, mut next: u64, bytes: usize) -> Result<(), StorageError> {
        let (mut left, mut segments) = (bytes.min(self.store.read_ahead()), self.view.segments(self.family));
        while let Some(entries) = self.search(&mut segments, partition, Mark::at(next)).await? {
            for (number, entry) in entries.iter().enumerate() {
                if left == 0 {
                    return Ok(());
                }
                if entry.has_block() {
                    self.store.warm_block(&segments[0], entry.extent(), &entries[number + 1..]).await?;
                }
                (next, left) =
                    (entry.end().offset, left.saturating_sub((entry.extent().len as usize).max(PAGE_COST / 4)));
            }
        }
        Ok(())
    }

    /// The start of the first message that reaches the target, whose offset must not be below the partition's start.
    pub async fn seek(&self, partition: PartitionId, mut target: Mark) -> Result<Option<Mark>, StorageError> {
        let mut segments = self.view.segments(self.family);
        while let Some(entries) = self.search(&mut segments, partition, target).await? {
            let entry = &entries[0];
            if entry.has_block() {
                let items = self.items(&segments[0], entry, &[]).await?;
                return Ok(items.iter().find(|item| item.end().reaches(target)).map(|item| item.at));
            }
            // Compaction has taken the messages there, so it is the next that is left.
            target = Mark::at(entry.end().offset);
        }
        Ok(None)
    }

    /// Gives `take` the messages with this key or id, the latest segment first, until it returns false.
    pub async fn find(
        &self,
        is_wanted: impl Fn(PartitionId) -> bool,
        label: &str,
        pace: &Pace,
        mut take: impl FnMut(PartitionId, Item) -> bool,
    ) -> Result<(), StorageError> {
        for segment in self.view.segments(self.family).iter().rev() {
            let blocks = self.store.blocks_with_key(segment, label).await?;
            for entry in blocks.iter().rev().filter(|entry| is_wanted(entry.partition())) {
                let has_label = |item: &Item| Payload::stored(&item.bytes).has_label(label);
                let items = self.items(segment, entry, &[]).await?;
                if !items.into_iter().rev().filter(has_label).all(|item| take(entry.partition(), item)) {
                    return Ok(());
                }
                pace.spend(entry.extent().len as usize).await;
            }
            pace.spend(PAGE_COST).await;
        }
        Ok(())
    }

    /// The offset and timestamp of the first message behind `start` that has this timestamp or a later one.
    pub async fn first_since(
        &self,
        partition: PartitionId,
        start: Mark,
        timestamp: Millis,
        pace: &Pace,
    ) -> Result<Option<(u64, Millis)>, StorageError> {
        for segment in self.segments_from(start).iter().filter(|segment| segment.timestamp >= timestamp) {
            let entries = self.all_entries(segment, partition, start, pace).await?;
            for entry in entries.iter().filter(|entry| entry.has_block() && entry.timestamp() >= timestamp) {
                let first = |Item { at, bytes, .. }: &Item| {
                    Payload::stored(bytes).first_since((at.offset, at.time), start.offset, timestamp)
                };
                if let Some(found) = self.items(segment, entry, &[]).await?.iter().find_map(first) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Of the blocks behind `start`.
    pub async fn latest_timestamp(
        &self,
        partition: PartitionId,
        start: Mark,
        pace: &Pace,
    ) -> Result<Millis, StorageError> {
        let mut latest = 0;
        for segment in self.segments_from(start).iter().rev() {
            if segment.timestamp > latest {
                let entries = self.all_entries(segment, partition, start, pace).await?;
                latest = entries.iter().map(IndexEntry::timestamp).fold(latest, Millis::max);
            }
        }
        Ok(latest)
    }

    fn segments_from(&self, start: Mark) -> &[Segment] {
        let segments = self.view.segments(self.family);
        &segments[segments.partition_point(|segment| *segment.span.times.end() < start.time)..]
    }

    async fn all_entries(
        &self,
        segment: &Segment,
        partition: PartitionId,
        start: Mark,
        pace: &Pace,
    ) -> Result<Vec<IndexEntry>, StorageError> {
        let mut all = Vec::<IndexEntry>::new();
        loop {
            let next = Mark::at(all.last().map_or(start.offset, |last| last.end().offset));
            pace.spend(PAGE_COST / 4).await;
            match self.store.entries_from(segment, partition, next).await? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }

    /// Drops the segments before the first that reaches the target, and returns that one's entries from there.
    async fn search(
        &self,
        segments: &mut &[Segment],
        partition: PartitionId,
        target: Mark,
    ) -> Result<Option<Vec<IndexEntry>>, StorageError> {
        let is_continued = segments.len() < self.view.segments(self.family).len();
        let (mut low, mut high) = (segments.partition_point(|it| *it.span.times.end() < target.time), segments.len());
        let mut found = None;
        while low < high {
            // A read that goes on is likely to do so in the same segment, or in the next.
            let probe = if is_continued && low < 2 { low } else { low.midpoint(high) };
            match self.store.entries_from(&segments[probe], partition, target).await? {
                entries if entries.is_empty() => low = probe + 1,
                entries => (high, found) = (probe, Some(entries)),
            }
        }
        *segments = &segments[low..];
        Ok(found)
    }

    async fn items(
        &self,
        segment: &Segment,
        entry: &IndexEntry,
        following: &[IndexEntry],
    ) -> Result<Vec<Item>, StorageError> {
        let payload = self.store.cached_block(segment, entry.extent(), following).await?;
        self.store.items_in(segment, entry.extent(), payload)
    }
}
