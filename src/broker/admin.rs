//! Topics, and what operators ask about groups and transactions.

use std::rc::Rc;

use super::Client;
use crate::model::{
    Action, Millis, PartitionId, Placement, Refusal, Resource, Retention, ShardId, Topic, TxnId, limits, names,
};
use crate::shard::{Lookup, Query, Request, Search};
use crate::state::change::Change;
use crate::state::record::Record;

impl Client {
    pub fn shards(&self) -> u16 {
        self.core.settings.shards
    }

    pub fn creates_topics(&self) -> bool {
        self.core.settings.auto_create_topics
    }

    /// Of the data directory.
    pub fn identity(&self) -> u64 {
        self.core.settings.identity
    }

    pub fn default_retention(&self) -> Millis {
        self.core.settings.retention
    }

    /// None also for a topic that this core has yet to look up, or that the user may not see.
    pub fn known_topic(&self, name: &str) -> Option<Rc<Topic>> {
        self.core.topic(name).filter(|_| self.may(Action::Describe, Resource::Topic, name))
    }

    /// Replies with the topic, which is then known. `is_use` creates a missing one, unless that is turned off.
    pub fn look_up_topic(&self, token: u32, name: &str, is_use: bool) -> Result<(), Refusal> {
        if is_use && self.creates_topics() && self.may_use(name).is_ok() {
            return self.create_for_use(token, name, limits::NEW_TOPIC_PARTITIONS);
        }
        names::check_topic(name)?;
        self.query(ShardId::CATALOG, token, Query::Topic(name.into()));
        Ok(())
    }

    fn may_use(&self, topic: &str) -> Result<(), Refusal> {
        self.check(Action::Produce, Resource::Topic, topic)
            .or_else(|_| self.check(Action::Consume, Resource::Topic, topic))
    }

    /// Whoever may use a topic may have it made, and that is no operator's act.
    pub(super) fn create_for_use(&self, token: u32, name: &str, partitions: u32) -> Result<(), Refusal> {
        names::check_topic(name).and_then(|()| self.may_use(name))?;
        let (shards, retention, mut record) = (self.shards(), Retention::default(), Vec::new());
        Record::CreateTopic { name, partitions, shards, retention, settings: "" }.encode(&mut record);
        self.submit_permitted(ShardId::CATALOG, token, Request::Write { urgent: true }, &record);
        Ok(())
    }

    /// For the audit trail.
    fn topic_named(&self, partition: PartitionId) -> String {
        self.core.with_topic_name(partition, |name| name.map_or_else(|| format!("with id {}", partition.0), Into::into))
    }

    /// Replies with the topic. One that exists stays as it is.
    pub fn create_topic(&self, token: u32, name: &str, partitions: u32, retention: Retention) -> Result<(), Refusal> {
        self.create_topic_with(token, name, partitions, (retention, ""))
    }

    /// With its [`Topic::settings`].
    pub fn create_topic_with(
        &self,
        token: u32,
        name: &str,
        partitions: u32,
        (retention, settings): (Retention, &str),
    ) -> Result<(), Refusal> {
        names::check_topic(name).and(Topic::check_partitions(partitions)).and(retention.check())?;
        let record = Record::CreateTopic { name, partitions, shards: self.shards(), retention, settings };
        let action = format!("create topic {name} with {partitions} partitions, {retention}");
        self.audited_change(ShardId::CATALOG, token, |bytes| record.encode(bytes), action);
        Ok(())
    }

    /// Replies with the topic. Without `settings`, those stay.
    pub fn configure_topic(
        &self,
        token: u32,
        id: PartitionId,
        retention: Retention,
        settings: Option<&str>,
    ) -> Result<(), Refusal> {
        retention.check()?;
        let action = format!("configure topic {}: {retention}", self.topic_named(id));
        self.audited_change(
            ShardId::CATALOG,
            token,
            |bytes| Record::ConfigureTopic { id, retention, settings }.encode(bytes),
            action,
        );
        Ok(())
    }

    /// Replies with the topic, which then has at least that many.
    pub fn add_partitions(&self, token: u32, topic: PartitionId, total: u32) -> Result<(), Refusal> {
        Topic::check_partitions(total)?;
        let change = Change::AddPartitions { topic, total, shards: self.shards() };
        let action = format!("grow topic {} to {total} partitions", self.topic_named(topic));
        self.audited_change(ShardId::CATALOG, token, |bytes| change.encode(bytes), action);
        Ok(())
    }

    /// Removes the messages below an offset, or else all.
    pub fn trim(&self, token: u32, partition: Placement, to: Option<u64>) {
        let which = to.map_or("all messages".to_owned(), |offset| format!("the messages below offset {offset}"));
        let action = format!("delete {which} in a partition of topic {}", self.topic_named(partition.id));
        self.audited(partition.shard, token, Request::Trim { partition: partition.id, to }, Vec::new(), action);
    }

    /// The topic's delivered messages on one shard that have a key or an id.
    pub fn find_messages(&self, token: u32, shard: u16, topic: &Topic, label: &str) -> Result<(), Refusal> {
        names::check_label(label)?;
        self.query_shard(
            shard,
            token,
            Query::Find(Lookup::Label { topic: Box::new(topic.clone()), label: label.into() }),
        )
    }

    pub fn delete_topic(&self, token: u32, id: PartitionId) {
        let record = Record::DeleteTopic { id, shards: self.shards() };
        self.audited_change(
            ShardId::CATALOG,
            token,
            |bytes| record.encode(bytes),
            format!("delete topic {}", self.topic_named(id)),
        );
    }

    pub fn look_up_topic_of(&self, token: u32, partition: PartitionId) {
        self.query(ShardId::CATALOG, token, Query::TopicOf(partition));
    }

    pub fn look_up_topics_of(&self, token: u32, partitions: Vec<PartitionId>) {
        self.query(ShardId::CATALOG, token, Query::TopicsOf(partitions));
    }

    pub fn list_topics(&self, token: u32, after: &str) {
        self.query(ShardId::CATALOG, token, Query::Topics { after: page_start(after).into() });
    }

    pub fn list_groups(&self, token: u32, shard: u16, after: &str) -> Result<(), Refusal> {
        self.query_shard(shard, token, Query::Groups { after: page_start(after).into() })
    }

    /// Those in which the group has an offset.
    pub fn group_partitions(&self, token: u32, group: &str) -> Result<(), Refusal> {
        self.query_group(token, group, Query::GroupPartitions(group.into()))
    }

    pub fn story(&self, token: u32, txn: TxnId) -> Result<(), Refusal> {
        self.query(self.owner_of(txn)?, token, Query::Story(txn));
        Ok(())
    }

    pub fn list_stories(&self, token: u32, shard: u16, search: Search) -> Result<(), Refusal> {
        self.query_shard(shard, token, Query::Stories(Box::new(search)))
    }

    pub fn list_conflicts(&self, token: u32, shard: u16) -> Result<(), Refusal> {
        self.query_shard(shard, token, Query::Conflicts)
    }

    pub(super) fn query_shard(&self, shard: u16, token: u32, query: Query) -> Result<(), Refusal> {
        if shard >= self.shards() {
            return Err(Refusal::BadRequest(format!(
                "there are shards 0 to {}, and no shard {shard}",
                self.shards() - 1
            )));
        }
        self.query(ShardId(shard), token, query);
        Ok(())
    }
}

/// No name is longer, so the rest could not change the page.
fn page_start(after: &str) -> &str {
    &after[..after.floor_char_boundary(limits::GROUP_NAME_BYTES + 4)]
}
