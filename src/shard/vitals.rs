//! How a shard is doing, from counts that are kept anyway.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Shard;
use crate::model::Millis;
use crate::runtime::Space;
use crate::state::{Status, Tally};

/// The producer groups that one shard reports.
const GROUPS: usize = 1000;

/// Of one shard, or of several together.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// Both kinds of transaction.
    pub open: OpenCounts,
    /// Those of Kafka's kind, which are all pending.
    pub open_of_kafka: u64,
    pub delayed: u64,
    /// To the second, and zero if none is pending.
    pub oldest_pending_age: Millis,
    pub conflicts: u64,
    /// Those that have open half messages.
    pub producer_groups: BTreeMap<Arc<str>, ProducerGroup>,
    pub topics: u64,
    pub partitions: u64,
    pub segment_bytes: u64,
    pub disk: Option<Space>,
    pub is_disk_full: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OpenCounts {
    pub pending: u64,
    pub parked: u64,
    pub withdrawn: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProducerGroup {
    pub open: OpenCounts,
    /// Connections, without a stand-in.
    pub checkers: usize,
    pub has_stand_in: bool,
}

impl ProducerGroup {
    pub fn lacks_checker(&self) -> bool {
        self.open.pending > 0 && self.checkers == 0 && !self.has_stand_in
    }
}

impl OpenCounts {
    fn of(tally: Tally) -> Self {
        let [pending, parked, withdrawn] =
            [Status::Pending, Status::Parked, Status::Withdrawn].map(|status| tally[status].into());
        Self { pending, parked, withdrawn }
    }

    fn add(&mut self, other: Self) {
        self.pending += other.pending;
        self.parked += other.parked;
        self.withdrawn += other.withdrawn;
    }
}

impl Vitals {
    pub fn groups_without_checker(&self) -> usize {
        self.producer_groups.values().filter(|group| group.lacks_checker()).count()
    }

    pub fn add(&mut self, other: Self) {
        self.open.add(other.open);
        self.open_of_kafka += other.open_of_kafka;
        self.delayed += other.delayed;
        self.oldest_pending_age = self.oldest_pending_age.max(other.oldest_pending_age);
        self.conflicts += other.conflicts;
        // Every shard knows all checkers.
        for (name, group) in other.producer_groups {
            self.producer_groups.entry(name).and_modify(|known| known.open.add(group.open)).or_insert(group);
        }
        self.topics += other.topics;
        self.partitions += other.partitions;
        self.segment_bytes += other.segment_bytes;
        self.disk = self.disk.into_iter().chain(other.disk).min_by_key(|space| space.free);
        self.is_disk_full |= other.is_disk_full;
    }
}

impl Shard {
    pub(super) fn vitals(&self) -> Vitals {
        let (transactions, coordinator) = (&self.state.transactions, &self.state.coordinator);
        let (held, open_of_kafka) = (transactions.held(), coordinator.open_count() as u64);
        let mut open = OpenCounts::of(held.tally());
        open.pending += open_of_kafka;
        let first_of_kafka = coordinator.open_from(0).next().and_then(|(_, it)| Some(it.open.as_ref()?.started_at));
        let oldest = held.oldest_pending().into_iter().chain(first_of_kafka).min();
        let groups = held.tallies().filter(|(_, tally)| tally.has_any(|status| status != Status::Delayed));
        let groups = groups.take(GROUPS).map(|(name, tally)| {
            let (checkers, has_stand_in) = self.check_back.checkers_of(name);
            (name.clone(), ProducerGroup { open: OpenCounts::of(tally), checkers, has_stand_in })
        });
        Vitals {
            open,
            open_of_kafka,
            delayed: u64::from(held.tally()[Status::Delayed]) + transactions.shelves().count() as u64,
            oldest_pending_age: oldest.map_or(0, |since| self.now.saturating_sub(since)),
            conflicts: transactions.history().conflicts().0,
            producer_groups: groups.collect(),
            topics: self.state.catalog.topic_count() as u64,
            partitions: self.state.catalog.partition_counts().0 as u64,
            segment_bytes: self.store.view().all_segments().map(|segment| segment.size).sum(),
            disk: self.upkeep.room.space(),
            is_disk_full: self.refuses_sends(),
        }
    }
}
