//! Topics: which there are, and which may be or must be deleted.

use halfpipe::model::{PartitionId, Placement, Retention, Topic};

use super::partitions::Partition;
use super::rising::Rising;
use super::{Model, Tick};
use crate::plan::TOPIC_NAMES;

pub struct KnownTopic {
    topic: Topic,
    known_since: Tick,
    /// How many partitions it has at least, and at most.
    size: Rising,
    largest: u32,
    may_be_deleted: bool,
    /// Since when every shard must know of its deletion.
    deleted_since: Option<Tick>,
}

impl Model {
    pub fn topics(&self, with_deleted: bool) -> impl Iterator<Item = &Topic> {
        let wanted = self.topics.values().filter(move |known| with_deleted || known.deleted_since.is_none());
        wanted.map(|known| &known.topic)
    }

    pub fn all_partitions(&self) -> Vec<Placement> {
        self.topics(true).flat_map(|topic| topic.partitions.iter().copied()).collect()
    }

    pub(super) fn doubt_all_topics(&mut self) {
        for known in self.topics.values_mut() {
            (known.may_be_deleted, known.deleted_since) = (true, None);
        }
    }

    pub fn topic_of(&self, partition: Placement) -> &Topic {
        &self.known_topic(partition.id).topic
    }

    pub fn number_of(&self, partition: Placement) -> u32 {
        self.topic_of(partition).number_of(partition.id).expect("it is of this topic")
    }

    /// With no request and no marker under way, the catalog's list is the truth on every shard.
    pub fn settle_deletions(&mut self, listed: &[Topic]) {
        for known in self.topics.values_mut() {
            known.may_be_deleted = !is_listed(&known.topic, listed);
            known.deleted_since = known.deleted_since.or(known.may_be_deleted.then_some(self.tick));
        }
    }

    pub(super) fn topic_created(&mut self, name: usize, topic: &Topic, arrived: Tick) {
        let plan = self.plan.topics[name];
        let is_as_asked = *topic.name == *TOPIC_NAMES[name] && topic.first_partitions == plan.partitions;
        ensure!(is_as_asked, AcknowledgedIsDurable, "{topic:?} is not what was asked for");
        if self.topics.contains_key(&topic.id()) {
            return self.topic_grown(plan.partitions, topic, arrived);
        }
        let rival = self.topics.values().find(|known| known.topic.name == topic.name && !known.may_be_deleted);
        ensure!(rival.is_none(), AcknowledgedIsDurable, "{topic:?} replaces a topic that nobody deleted");
        let shortest = Retention { time: Some(plan.retention.time_or(self.plan.settings.retention)), ..plan.retention };
        self.add_partitions(topic.id(), &topic.partitions, shortest);
        let mut size = Rising::default();
        size.raise(self.tick, plan.partitions.into());
        let known = KnownTopic {
            topic: topic.clone(),
            known_since: self.tick,
            size,
            largest: plan.partitions,
            may_be_deleted: false,
            deleted_since: None,
        };
        self.topics.insert(topic.id(), known);
    }

    pub(super) fn growth_arrived(&mut self, id: PartitionId, total: u32) {
        self.topics.entry(id).and_modify(|known| known.largest = known.largest.max(total));
    }

    /// For a topic that is known, and must have at least that `total` now.
    pub(super) fn topic_grown(&mut self, total: u32, topic: &Topic, arrived: Tick) {
        self.ensure_not_deleted(topic.id(), arrived);
        let (known, size) = (self.topics.get_mut(&topic.id()).expect("it is known"), topic.partitions.len() as u64);
        let is_same = known.topic.name == topic.name
            && known.topic.partitions.iter().zip(topic.partitions.iter()).all(|(known, told)| known == told)
            && (known.size.at(arrived).max(total.into())..=known.largest.into()).contains(&size);
        ensure!(is_same, AcknowledgedIsDurable, "{:?} has become {topic:?}", known.topic);
        known.size.raise(self.tick, size);
        if let Some(added) = topic.partitions.get(known.topic.partitions.len()..) {
            known.topic.partitions = topic.partitions.clone();
            self.add_partitions(topic.id(), added, self.partitions[&topic.id()].retention);
        }
    }

    fn add_partitions(&mut self, topic: PartitionId, added: &[Placement], retention: Retention) {
        for placement in added {
            let earlier = self.partitions.insert(placement.id, Partition::new(topic, retention));
            ensure!(earlier.is_none(), OffsetsKeepTheirMeaning, "{placement:?} is given out again");
        }
    }

    pub(super) fn topics_listed(&mut self, listed: &[Topic], arrived: Tick) {
        for KnownTopic { topic, known_since, may_be_deleted, .. } in self.topics.values() {
            let may_be_absent = *may_be_deleted || *known_since > arrived;
            ensure!(may_be_absent || is_listed(topic, listed), AcknowledgedIsDurable, "{topic:?} is gone");
        }
        for topic in listed {
            let name = TOPIC_NAMES.iter().position(|name| **name == *topic.name).expect("only these are created");
            self.topic_created(name, topic, arrived);
        }
    }

    pub(super) fn retention_arrived(&mut self, id: PartitionId, retention: Retention) {
        let time = retention.time_or(self.plan.settings.retention);
        for partition in self.partitions.values_mut().filter(|partition| partition.topic == id) {
            let shortest = &mut partition.retention;
            shortest.time = shortest.time.min(Some(time));
            shortest.bytes = shortest.bytes.into_iter().chain(retention.bytes).min();
        }
    }

    pub(super) fn deletion_arrived(&mut self, id: PartitionId) {
        self.topics.entry(id).and_modify(|known| known.may_be_deleted = true);
    }

    pub(super) fn topic_deleted(&mut self, id: PartitionId) {
        self.ensure_not_deleted(id, self.tick);
        self.topics.entry(id).and_modify(|known| known.deleted_since = Some(self.tick));
    }

    pub(super) fn may_be_deleted(&self, partition: PartitionId) -> bool {
        self.known_topic(partition).may_be_deleted
    }

    pub(super) fn ensure_may_be_deleted(&self, partitions: impl IntoIterator<Item = PartitionId>) {
        let is_true = partitions.into_iter().any(|partition| self.may_be_deleted(partition));
        ensure!(is_true, RefusalsAreTrue, "a topic is said to be deleted, and nobody deleted it");
    }

    /// For a request that arrived at that tick, and has found the partition.
    pub(super) fn ensure_not_deleted(&self, partition: PartitionId, arrived: Tick) {
        let was_deleted = self.known_topic(partition).deleted_since.is_some_and(|since| since < arrived);
        ensure!(!was_deleted, DeletedStaysDeleted, "{partition:?} is back");
    }

    fn known_topic(&self, partition: PartitionId) -> &KnownTopic {
        &self.topics[&self.partitions[&partition].topic]
    }
}

fn is_listed(topic: &Topic, listed: &[Topic]) -> bool {
    listed.iter().any(|other| other.id() == topic.id())
}
