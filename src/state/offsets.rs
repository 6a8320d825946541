//! The next offset that each consumer group will read in each partition.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::PartitionId;

#[derive(Default, Serialize, Deserialize)]
pub struct Offsets {
    groups: BTreeMap<Arc<str>, BTreeMap<PartitionId, u64>>,
    count: usize,
}

impl Offsets {
    pub fn get(&self, group: &str, partition: PartitionId) -> Option<u64> {
        self.groups.get(group)?.get(&partition).copied()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// By name.
    pub fn groups_after(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        self.groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(group, _)| group)
    }

    pub fn partitions_of(&self, group: &str) -> impl Iterator<Item = PartitionId> {
        self.groups.get(group).into_iter().flat_map(BTreeMap::keys).copied()
    }

    pub(super) fn commit(&mut self, group: &str, partition: PartitionId, offset: u64) {
        let offsets = match self.groups.get_mut(group) {
            Some(offsets) => offsets,
            None => self.groups.entry(group.into()).or_default(),
        };
        self.count += usize::from(offsets.insert(partition, offset).is_none());
    }

    pub(super) fn drop(&mut self, ids: Range<u32>) {
        self.groups.retain(|_, offsets| {
            self.count -= offsets.extract_if(PartitionId(ids.start)..PartitionId(ids.end), |_, _| true).count();
            !offsets.is_empty()
        });
    }
}
