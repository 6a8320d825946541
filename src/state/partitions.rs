//! The partitions on this shard: where each starts and ends, what it keeps, and the index of what is not sealed yet.
//!
//! Sealing changes only where messages are found, so it needs no record.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::model::{Millis, PartitionId, Refusal, Retention, TagHash};
use crate::storage::{Batch, Entry, Family, Location, Mark, Position, Run, Starts};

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
    /// What the sealer is working on, or has failed on.
    #[serde(skip)]
    frozen: SmallVec<[Rc<Run>; 1]>,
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
        let found = all.find(|(at, entry)| at.after(1, entry.location.size()).reaches(target));
        found.map_or(Mark { time: self.end.time.max(target.time), ..self.end }, |(at, _)| at)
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

#[derive(Default)]
struct Unsealed {
    /// Where the log was at the last freeze.
    from: Position,
    /// What was appended since then: how many, and their bytes.
    load: (u64, u64),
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

    /// How many messages have come since the last freeze, and their bytes.
    pub fn load(&self) -> (u64, u64) {
        self.unsealed.load
    }

    /// Hands all that is not sealed to the sealer, with the log at that position.
    pub fn freeze(&mut self, position: Position) -> Vec<Batch> {
        let Unsealed { from, load, older, frozen_older } = &mut self.unsealed;
        (*from, *load) = (position, (0, 0));
        frozen_older.append(older);
        let freeze = |(&id, partition): (&PartitionId, &mut Partition)| {
            partition.likely_len = partition.tail.entries.len();
            if partition.likely_len > 0 {
                partition.frozen.push(Rc::new(std::mem::take(&mut partition.tail)));
            }
            let (family, start, end) = (partition.family(), partition.start.offset, partition.end);
            (!partition.is_empty()).then(|| Batch { partition: id, family, start, end, runs: partition.frozen.clone() })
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
            partition.end = Mark { bytes: sealed.bytes.max(partition.end.bytes), ..sealed };
        }
        partition.start.offset += if partition.is_empty() { offsets } else { 0 };
        partition.end.offset += offsets;
    }

    pub(super) fn older_bodies(&self) -> impl Iterator<Item = Location> {
        self.unsealed.frozen_older.iter().chain(&self.unsealed.older).copied()
    }

    /// Returns the message's offset.
    pub(super) fn append(&mut self, partition: PartitionId, message: Stored, time: Millis) -> u64 {
        let (partition, Stored { location, tag_hash }) = (self.all.entry(partition).or_default(), message);
        let at = Mark { time, ..partition.end };
        if partition.is_empty() {
            partition.start = at;
        }
        if partition.tail.entries.is_empty() {
            partition.tail =
                Run { first: at, entries: Vec::with_capacity(partition.likely_len + partition.likely_len / 8) };
        }
        partition.tail.entries.push(Entry::new(location, time, tag_hash));
        partition.end = at.after(1, location.size());
        self.unsealed.load = (self.unsealed.load.0 + 1, self.unsealed.load.1 + u64::from(location.len));
        if location.position < self.unsealed.from {
            self.unsealed.older.push(location);
        }
        at.offset
    }

    /// Returns the times of the messages that went, if any did.
    pub(super) fn trim(&mut self, partition: PartitionId, to: Mark) -> Option<Range<Millis>> {
        let partition = self.all.get_mut(&partition)?;
        let from = Some(partition.start).filter(|start| (start.offset..=partition.end.offset).contains(&to.offset))?;
        partition.start = Mark { offset: to.offset, time: to.time.max(from.time), bytes: to.bytes.max(from.bytes) };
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
