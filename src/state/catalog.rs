//! Topics, and the shard of each partition. Only shard 0 has any.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{PartitionId, Placement, Retention, ShardId, Topic};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    topics: BTreeMap<Arc<str>, Topic>,
    /// By the first id that it got when it was created, and each time that it grew.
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

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    /// How many partitions there are, and how many there have ever been.
    pub fn partition_counts(&self) -> (usize, usize) {
        (self.partitions, self.ids_used as usize)
    }

    /// There must be no topic of that name.
    pub(super) fn create(
        &mut self,
        name: &str,
        count: u32,
        shards: u16,
        retention: Retention,
        settings: &str,
    ) -> Topic {
        let name = Arc::<str>::from(name);
        let partitions = self.place(&name, count, shards).collect();
        let topic =
            Topic { name: name.clone(), partitions, first_partitions: count, retention, settings: settings.into() };
        self.topics.entry(name).or_insert(topic).clone()
    }

    /// One that has that many already stays as it is.
    pub(super) fn grow(&mut self, id: PartitionId, total: u32, shards: u16) -> Option<Topic> {
        let Topic { name, partitions, .. } = self.by_id(id)?.clone();
        let added = self.place(&name, total.saturating_sub(partitions.len() as u32), shards);
        let topic = self.by_id(id)?;
        topic.partitions = partitions.iter().copied().chain(added).collect();
        Some(topic.clone())
    }

    /// Whether it is compacted stays as it is.
    pub(super) fn configure(&mut self, id: PartitionId, retention: Retention, settings: Option<&str>) -> Option<Topic> {
        let topic = self.by_id(id)?;
        topic.retention = Retention { compact: topic.retention.compact, ..retention };
        settings.into_iter().for_each(|settings| topic.settings = settings.into());
        Some(topic.clone())
    }

    fn by_id(&mut self, id: PartitionId) -> Option<&mut Topic> {
        self.topics.get_mut(self.by_first_partition.get(&id)?).filter(|topic| topic.id() == id)
    }

    fn place(&mut self, name: &Arc<str>, count: u32, shards: u16) -> impl Iterator<Item = Placement> + use<> {
        let ids = self.ids_used..self.ids_used + count;
        self.ids_used = ids.end;
        self.partitions += ids.len();
        self.by_first_partition.extend(ids.clone().take(1).map(|id| (PartitionId(id), name.clone())));
        ids.map(move |id| Placement { id: PartitionId(id), shard: ShardId((id % u32::from(shards)) as u16) })
    }

    /// Returns the next id to be given.
    pub(super) fn skip_ids_to(&mut self, id: u32) -> u32 {
        self.ids_used = self.ids_used.max(id);
        self.ids_used
    }

    pub(super) fn delete(&mut self, id: PartitionId) -> Option<Topic> {
        let name = self.by_id(id)?.name.clone();
        let topic = self.topics.remove(&name)?;
        topic.id_ranges().for_each(|ids| self.by_first_partition.extract_if(ids, |_, _| true).for_each(drop));
        self.partitions -= topic.partitions.len();
        Some(topic)
    }
}
