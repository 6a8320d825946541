//! Creating, changing and deleting topics. The catalog's shard tells the others by markers.

use std::collections::BTreeMap;

use super::{Applied, Content, Effect, Source, State};
use crate::model::{Millis, PartitionId, Refusal, Retention, ShardId, Topic};

impl State {
    /// A topic that exists stays as it is.
    pub(super) fn create_topic(
        &mut self,
        name: &str,
        partitions: u32,
        shards: u16,
        retention: Retention,
        settings: &str,
    ) -> Topic {
        if let Some(topic) = self.catalog.topic(name) {
            return topic.clone();
        }
        let topic = self.catalog.create(name, partitions, shards, retention, settings);
        if retention != Retention::default() {
            self.spread_retention(&topic);
        }
        topic
    }

    pub(super) fn configure_topic(
        &mut self,
        id: PartitionId,
        retention: Retention,
        settings: Option<&str>,
        effects: &mut Vec<Effect>,
    ) -> Result<Topic, Refusal> {
        let topic = self.catalog.configure(id, retention, settings);
        self.announce(topic, effects)
    }

    pub(super) fn add_partitions(
        &mut self,
        id: PartitionId,
        total: u32,
        shards: u16,
        effects: &mut Vec<Effect>,
    ) -> Result<Topic, Refusal> {
        let topic = self.catalog.grow(id, total, shards);
        self.announce(topic, effects)
    }

    fn announce(&mut self, changed: Option<Topic>, effects: &mut Vec<Effect>) -> Result<Topic, Refusal> {
        let topic = changed.ok_or(Refusal::TopicDeleted)?;
        self.spread_retention(&topic);
        effects.push(Effect::TopicChanged(topic.name.clone()));
        Ok(topic)
    }

    fn spread_retention(&mut self, topic: &Topic) {
        let (retention, mut elsewhere) = (topic.retention, BTreeMap::<_, Vec<_>>::new());
        for placement in topic.partitions.iter() {
            match placement.shard == self.shard {
                true => self.partitions.set_retention(placement.id, retention),
                false => elsewhere.entry(placement.shard).or_default().push(placement.id),
            }
        }
        for (shard, partitions) in elsewhere {
            self.markers.send(shard, Content::SetRetention { partitions: partitions.into(), retention });
        }
    }

    /// Every shard is told, as any may hold a transaction or an offset that names one of the partitions.
    pub(super) fn delete_topic(
        &mut self,
        id: PartitionId,
        shards: u16,
        source: Source,
        effects: &mut Vec<Effect>,
    ) -> Result<Applied, Refusal> {
        let topic = self.catalog.delete(id).ok_or(Refusal::TopicDeleted)?;
        for (first, count) in topic.id_ranges().map(|ids| (ids.start, ids.end.0 - ids.start.0)) {
            for other in (0..shards).map(ShardId).filter(|&other| other != self.shard) {
                self.markers.send(other, Content::DropPartitions { first, count });
            }
            self.drop_partitions(first, count, source, effects);
        }
        effects.extend([Effect::TopicChanged(topic.name), Effect::AwaitsMarkers]);
        Ok(Applied::Done)
    }

    pub(super) fn drop_partitions(
        &mut self,
        first: PartitionId,
        count: u32,
        source: Source,
        effects: &mut Vec<Effect>,
    ) {
        let ids = first.0..first.0 + count;
        self.partitions.drop(ids.clone());
        self.offsets.drop(first..PartitionId(ids.end));
        self.writers.drop(first..PartitionId(ids.end));
        effects.extend(ids.map(|id| Effect::Touched(PartitionId(id))));
        effects.push(Effect::Expired(0..Millis::MAX));
        let (transactions, mut step) = self.step(source, effects);
        transactions.strand(&mut step);
    }
}
