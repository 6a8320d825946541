//! Topics, and the shard of each partition. Only shard 0 has any.

use std::sync::Arc;

use foldhash::HashMap;

use super::record::CreateTopic;
use crate::model::{PartitionId, Placement, ShardId, Topic};

#[derive(Default)]
pub struct Catalog {
    topics: HashMap<Arc<str>, Topic>,
    /// The topic of each partition, by its id.
    owners: Vec<Arc<str>>,
}

impl Catalog {
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name)
    }

    pub fn topic_of(&self, partition: PartitionId) -> Option<&Topic> {
        self.topic(self.owners.get(partition.0 as usize)?)
    }

    pub fn partition_count(&self) -> usize {
        self.owners.len()
    }

    /// A topic that exists stays as it is.
    pub(super) fn create(&mut self, create: CreateTopic<'_>) -> Topic {
        let entry = self.topics.entry(create.name.into()).or_insert_with_key(|name| {
            let first = self.owners.len() as u32;
            self.owners.extend((0..create.partitions).map(|_| name.clone()));
            let place = |id| Placement { id: PartitionId(id), shard: ShardId((id % u32::from(create.shards)) as u16) };
            Topic { name: name.clone(), partitions: (first..first + create.partitions).map(place).collect() }
        });
        entry.clone()
    }
}
