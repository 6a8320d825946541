//! The partitions on this shard: where each starts and ends, what it keeps, and the index of what is not sealed yet.
//!
//! Sealing changes only where messages are found, so it needs no record.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::isolation::Isolation;
use crate::model::{Millis, Outcome, PartitionId, Refusal, Retention, TagHash};
use crate::storage::{self, Entry, Family, Location, Mark, Position, Run, Starts, Voids};

/// An envelope in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub location: Location,
    pub tag_hash: TagHash,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Partition {
    pub retention: Retention,
    /// Its time is no later than that of the first message.
    pub start: Mark,
    pub end: Mark,
    /// The offset behind the last message that is committed. Only markers and what is open or aborted lie beyond.
    pub messages_end: u64,
    /// How many offsets, from 0 on, have gone to markers and to what is open or aborted.
    other_offsets: u64,
    pub isolation: Isolation,
    /// What the sealer is working on, or has failed on.
    #[serde(skip)]
    frozen: SmallVec<Rc<Run>, 1>,
    #[serde(skip)]
    tail: Run,
    /// The length of the last run. The next is likely to be as long, and growing it would copy it.
    #[serde(skip)]
    likely_len: usize,
}

impl Partition {
    pub fn family(&self) -> Family {
        if self.retention.compact { Family::Compacted } else { Family::Messages }
    }

    pub fn is_empty(&self) -> bool {
        self.start.offset == self.end.offset
    }

    /// Below this offset no transaction is open.
    pub fn stable_end(&self) -> u64 {
        self.isolation.first_open().map_or(self.end.offset, |open| open.first.offset.max(self.start.offset))
    }

    /// How many committed messages it has. None if its offsets do not tell: after compaction, or when an unknown share
    /// of its markers has expired.
    pub fn message_count(&self) -> Option<u64> {
        let offsets = self.messages_end.saturating_sub(self.start.offset);
        match self.other_offsets {
            _ if self.retention.compact => None,
            others if self.start.offset == 0 => Some(self.end.offset.saturating_sub(others)),
            others => (others == 0 || offsets == 0).then_some(offsets),
        }
    }

    /// The offsets below this are in segments.
    pub fn sealed_end(&self) -> u64 {
        self.runs().next().map_or(self.end.offset, |run| run.first.offset)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.frozen.iter().map(|run| &**run).chain([&self.tail]).filter(|run| !run.entries.is_empty())
    }

    /// The start of the first message that is not sealed and reaches the target, or else the partition's end.
    pub fn seek_unsealed(&self, target: Mark) -> Mark {
        let mut all = self.runs().flat_map(Run::marked);
        let found = all.find(|(_, end, _)| end.reaches(target));
        found.map_or(Mark { time: self.end.time.max(target.time), ..self.end }, |(at, ..)| at)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Partitions {
    all: BTreeMap<PartitionId, Partition>,
    /// By id, for the partitions of every shard. Ids are dense and never used again.
    dropped: Rc<Vec<bool>>,
    #[serde(skip)]
    unsealed: Unsealed,
    #[serde(skip)]
    empty: Partition,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub entries: u64,
    pub offsets: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct Unsealed {
    /// Where the log was at the last freeze.
    from: Position,
    /// What was appended since then.
    load: Load,
    /// The bodies from before a freeze that got their offsets after it. Until those are sealed they are still needed.
    older: Vec<Location>,
    frozen_older: Vec<Location>,
}

impl Partitions {
    pub fn get(&self, partition: PartitionId) -> Result<&Partition, Refusal> {
        match self.is_dropped(partition) {
            true => Err(Refusal::TopicDeleted),
            false => Ok(self.all.get(&partition).unwrap_or(&self.empty)),
        }
    }

    pub fn within(
        &self,
        ids: impl std::ops::RangeBounds<PartitionId>,
    ) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.all.range(ids).map(|(&id, partition)| (id, partition))
    }

    pub fn is_dropped(&self, partition: PartitionId) -> bool {
        self.dropped.get(partition.0 as usize) == Some(&true)
    }

    pub fn starts(&self) -> Starts {
        let starts: Vec<_> = self.all.iter().map(|(&id, partition)| (id, partition.start.offset)).collect();
        let dropped = self.dropped.clone();
        Rc::new(move |id| match starts.binary_search_by_key(&id, |&(id, _)| id) {
            Ok(index) => starts[index].1,
            Err(_) if dropped.get(id.0 as usize) == Some(&true) => u64::MAX,
            Err(_) => 0,
        })
    }

    pub fn voids(&self) -> Voids {
        let aborted = self.all.iter().map(|(&id, it)| (id, &it.isolation.aborted)).filter(|(_, it)| !it.is_empty());
        let aborted: BTreeMap<_, _> = aborted.map(|(id, it)| (id, it.clone())).collect();
        Rc::new(move |id, item| aborted.get(&id).is_some_and(|it| it.contains(item.at.offset, &item.bytes)))
    }

    /// When the oldest open transaction first wrote to a partition of that family.
    pub fn open_since(&self, family: Family) -> Millis {
        let open = self.all.values().filter(|it| it.family() == family).filter_map(|it| it.isolation.first_open());
        open.map(|open| open.first.time).min().unwrap_or(Millis::MAX)
    }

    /// What has come since the last freeze.
    pub fn load(&self) -> Load {
        self.unsealed.load
    }

    /// Hands all that is not sealed to the sealer, with the log at that position.
    pub fn freeze(&mut self, position: Position) -> Vec<storage::Unsealed> {
        let Unsealed { from, load, older, frozen_older } = &mut self.unsealed;
        (*from, *load) = (position, Load::default());
        frozen_older.append(older);
        let freeze = |(&id, partition): (&PartitionId, &mut Partition)| {
            partition.isolation.freeze();
            partition.likely_len = partition.tail.entries.len();
            if partition.likely_len > 0 {
                partition.frozen.push(Rc::new(std::mem::take(&mut partition.tail)));
            }
            let (family, start, end) = (partition.family(), partition.start.offset, partition.end);
            (!partition.is_empty()).then(|| storage::Unsealed {
                partition: id,
                family,
                start,
                end,
                runs: partition.frozen.clone(),
            })
        };
        self.all.iter_mut().filter_map(freeze).collect()
    }

    /// What was frozen is in segments now.
    pub fn forget_frozen(&mut self) {
        self.all.values_mut().for_each(|partition| partition.frozen.clear());
        self.unsealed.frozen_older = Vec::new();
    }

    /// While a log is replayed: all so far, up to that position, is in segments already.
    pub fn pass_over_sealed(&mut self, position: Position) {
        self.freeze(position);
        self.forget_frozen();
    }

    /// The highest that it knows of.
    pub(super) fn last_id(&self) -> Option<PartitionId> {
        self.all.keys().next_back().copied().max(self.dropped.len().checked_sub(1).map(|id| PartitionId(id as u32)))
    }

    /// Moves the end to what is `sealed`, if that is further, and then leaves out some offsets.
    pub(super) fn skip(&mut self, partition: PartitionId, sealed: Mark, offsets: u64) {
        let partition = self.all.entry(partition).or_default();
        if sealed.offset > partition.end.offset {
            partition.isolation.abort_all_in(partition.end.offset..sealed.offset);
            partition.end = Mark { bytes: sealed.bytes.max(partition.end.bytes), ..sealed };
        }
        partition.start.offset += if partition.is_empty() { offsets } else { 0 };
        partition.end.offset += offsets;
        partition.messages_end = partition.messages_end.max(sealed.offset);
    }

    pub(super) fn older_bodies(&self) -> impl Iterator<Item = Location> {
        self.unsealed.frozen_older.iter().chain(&self.unsealed.older).copied()
    }

    /// Returns the message's offset.
    pub(super) fn append(&mut self, partition: PartitionId, message: Stored, time: Millis) -> u64 {
        let (partition, at) = self.push(partition, (message.location, 1), Some(message.tag_hash), time);
        partition.messages_end = partition.end.offset;
        at.offset
    }

    /// `txn` is the producer of the batch's transaction, and the first offset of that here.
    pub(super) fn append_batch(
        &mut self,
        id: PartitionId,
        batch: (Location, u32),
        txn: Option<(i64, u64)>,
        time: Millis,
    ) {
        let (partition, at) = self.push(id, batch, None, time);
        match txn {
            Some(txn) => {
                partition.isolation.add(txn, at, &partition.tail);
                partition.other_offsets += u64::from(batch.1);
            }
            None => partition.messages_end = partition.end.offset,
        }
    }

    /// Ends the transaction that began at the offset `first`, if it wrote anything here.
    pub(super) fn close(
        &mut self,
        id: PartitionId,
        first: Option<u64>,
        outcome: Outcome,
        marker: Option<Location>,
        time: Millis,
    ) {
        if let Some((partition, first)) = self.all.get_mut(&id).zip(first) {
            let (end, messages) = partition.isolation.close(first, outcome, &mut partition.tail).unwrap_or_default();
            partition.messages_end = partition.messages_end.max(end);
            partition.other_offsets -= messages;
        }
        marker.into_iter().for_each(|marker| self.push(id, (marker, 1), None, time).0.other_offsets += 1);
    }

    /// Returns where it starts.
    fn push(
        &mut self,
        partition: PartitionId,
        (location, offsets): (Location, u32),
        tag_hash: Option<TagHash>,
        time: Millis,
    ) -> (&mut Partition, Mark) {
        let partition = self.all.entry(partition).or_default();
        let at = Mark { time, ..partition.end };
        if partition.is_empty() {
            partition.start = at;
        }
        if partition.tail.entries.is_empty() {
            partition.tail =
                Run { first: at, entries: Vec::with_capacity(partition.likely_len + partition.likely_len / 8) };
        }
        partition.end = at.after(offsets, location.size());
        partition.tail.entries.push(Entry::new(location, partition.end, tag_hash));
        let Unsealed { load, older, from, .. } = &mut self.unsealed;
        load.entries += 1;
        load.offsets += u64::from(offsets);
        load.bytes += u64::from(location.len);
        if location.position < *from {
            older.push(location);
        }
        (partition, at)
    }

    /// Returns the times of the messages that went, if any did.
    pub(super) fn trim(&mut self, partition: PartitionId, to: Mark) -> Option<Range<Millis>> {
        let partition = self.all.get_mut(&partition)?;
        let from = Some(partition.start).filter(|start| (start.offset..=partition.end.offset).contains(&to.offset))?;
        partition.start = Mark { offset: to.offset, time: to.time.max(from.time), bytes: to.bytes.max(from.bytes) };
        partition.isolation.trim(to.offset);
        (to.offset > from.offset).then_some(from.time..partition.start.time + 1)
    }

    pub(super) fn set_retention(&mut self, partition: PartitionId, retention: Retention) {
        if !self.is_dropped(partition) {
            let partition = self.all.entry(partition).or_default();
            // What is sealed stays in its family.
            let compact = if partition.end.offset == 0 { retention.compact } else { partition.retention.compact };
            partition.retention = Retention { compact, ..retention };
        }
    }

    pub(super) fn drop(&mut self, ids: Range<u32>) {
        let dropped = Rc::make_mut(&mut self.dropped);
        dropped.resize(dropped.len().max(ids.end as usize), false);
        for id in ids {
            dropped[id as usize] = true;
            self.all.remove(&PartitionId(id));
        }
    }
}
