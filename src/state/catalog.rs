//! Topics, and the shard of each partition. Only shard 0 has any.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{PartitionId, Placement, Retention, ShardId, Topic};

/// A topic's partitions have consecutive ids.
#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    topics: BTreeMap<Arc<str>, Topic>,
    by_first_partition: BTreeMap<PartitionId, Arc<str>>,
    partitions: usize,
    ids_used: u32,
}

impl Catalog {
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name)
    }

    pub fn topic_of(&self, partition: PartitionId) -> Option<&Topic> {
        let (_, name) = self.by_first_partition.range(..=partition).next_back()?;
        self.topic(name).filter(|topic| topic.number_of(partition).is_some())
    }

    /// By name.
    pub fn topics_after(&self, name: &str) -> impl Iterator<Item = &Topic> {
        self.topics.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(_, topic)| topic)
    }

    /// How many partitions there are, and how many there have ever been.
    pub fn partition_counts(&self) -> (usize, usize) {
        (self.partitions, self.ids_used as usize)
    }

    /// There must be no topic of that name.
    pub(super) fn create(&mut self, name: &str, partitions: u32, shards: u16, retention: Retention) -> Topic {
        let (name, ids) = (Arc::<str>::from(name), self.ids_used..self.ids_used + partitions);
        self.ids_used = ids.end;
        self.partitions += ids.len();
        self.by_first_partition.insert(PartitionId(ids.start), name.clone());
        let place = |id| Placement { id: PartitionId(id), shard: ShardId((id % u32::from(shards)) as u16) };
        let topic = Topic { name: name.clone(), partitions: ids.map(place).collect(), retention };
        self.topics.entry(name).or_insert(topic).clone()
    }

    /// Whether it is compacted stays as it is.
    pub(super) fn set_retention(&mut self, id: PartitionId, retention: Retention) -> Option<Topic> {
        let topic = self.topics.get_mut(self.by_first_partition.get(&id)?)?;
        topic.retention = Retention { compact: topic.retention.compact, ..retention };
        Some(topic.clone())
    }

    /// Returns the next id to be given.
    pub(super) fn skip_ids_to(&mut self, id: u32) -> u32 {
        self.ids_used = self.ids_used.max(id);
        self.ids_used
    }

    pub(super) fn delete(&mut self, id: PartitionId) -> Option<Topic> {
        let topic = self.topics.remove(&self.by_first_partition.remove(&id)?)?;
        self.partitions -= topic.partitions.len();
        Some(topic)
    }
}
