//! Consumer groups: their offsets, their settings and their members.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Client, Named};
use crate::model::{Action, GroupSettings, PartitionId, Refusal, Resource, ShardId, Topic, limits, names};
use crate::shard::{GroupCall, Member, Notice, Query, Request};
use crate::state::change::Change;
use crate::state::record::Record;

/// Consumer groups and transactional ids hash to these, which are dealt out to the shards in turn. Stored data depends on it.
const SLOTS: u32 = 1024;

impl Client {
    /// Unless it is `urgent`, the offset rides with the next write of its shard.
    pub fn commit_offset(
        &self,
        token: u32,
        group: &str,
        partition: PartitionId,
        offset: u64,
        urgent: bool,
    ) -> Result<(), Refusal> {
        self.write(self.shard_of_group(group)?, token, Record::CommitOffset { group, partition, offset }, urgent);
        Ok(())
    }

    /// As an operator does.
    pub fn reset_offset(&self, token: u32, group: &str, to: Named<&str>, offset: u64) -> Result<(), Refusal> {
        self.check(Action::Administer, Resource::Group, group)?;
        let action = format!("move group {group:?} to offset {offset} of topic {}, partition {}", to.topic, to.number);
        let record = |bytes: &mut _| Record::CommitOffset { group, partition: to.placement.id, offset }.encode(bytes);
        self.audited_change(self.shard_of_group(group)?, token, record, action);
        Ok(())
    }

    /// Refused unless this connection holds the partition, so that a member that was cut off cannot rewind its heir.
    pub fn commit_claimed(&self, token: u32, group: &str, partition: PartitionId, offset: u64) -> Result<(), Refusal> {
        self.submit_to_group(token, group, Request::CommitClaimed { partition, offset })
    }

    pub fn committed_offset(&self, token: u32, group: &str, partition: PartitionId) -> Result<(), Refusal> {
        self.query_group(token, group, Query::GroupOffset { group: group.into(), partition })
    }

    /// In these partitions, or else in all where it has one.
    pub fn group_offsets(&self, token: u32, group: &str, partitions: Option<Vec<PartitionId>>) -> Result<(), Refusal> {
        self.query_group(token, group, Query::GroupOffsets { group: group.into(), partitions })
    }

    /// For a group of Kafka's consumers.
    pub fn call_group(&self, token: u32, group: &str, call: GroupCall) -> Result<(), Refusal> {
        self.submit_to_group(token, group, Request::Group(Box::new(call)))
    }

    /// Replies with them.
    pub fn group_settings(&self, token: u32, group: &str) -> Result<(), Refusal> {
        self.query_group(token, group, Query::GroupSettings(group.into()))
    }

    pub fn configure_group(&self, token: u32, group: &str, settings: GroupSettings) -> Result<(), Refusal> {
        let action = format!("set group {group:?} to fifo {} and {} retries", settings.is_fifo, settings.max_retries);
        let record = |bytes: &mut _| Change::ConfigureGroup { group, settings }.encode(bytes);
        self.audited_change(self.shard_of_group(group)?, token, record, action);
        Ok(())
    }

    /// With its offsets and settings. It must have no members.
    pub fn delete_group(&self, token: u32, group: &str) -> Result<(), Refusal> {
        let record = |bytes: &mut _| Change::DeleteGroup(group).encode(bytes);
        self.audited_change(self.shard_of_group(group)?, token, record, format!("delete group {group:?}"));
        Ok(())
    }

    /// One that cannot be guessed, and that no member had before.
    pub fn new_member_id(&self, prefix: &str) -> Arc<str> {
        format!("{prefix}-{}", uuid::Uuid::from_u64_pair(self.core.nonce(), self.core.nonce())).into()
    }

    /// Makes the connection a member of a consumer group, until it leaves or closes.
    pub fn join<'a>(
        &self,
        token: u32,
        group: &str,
        name: &str,
        topics: impl Iterator<Item = &'a str>,
        claims: bool,
    ) -> Result<(), Refusal> {
        names::check_client(name)?;
        let shard = self.shard_of_group(group)?;
        let topics: BTreeSet<_> = topics.filter(|topic| names::check_topic(topic).is_ok()).map(Box::from).collect();
        let mut groups = self.consumer_groups.borrow_mut();
        let others = groups.iter().filter(|(other, _)| ***other != *group).map(|(_, topics)| topics);
        Refusal::unless_room(
            others.clone().count(),
            limits::GROUPS_PER_CONNECTION,
            "consumer groups on one connection",
        )?;
        let subscribed = others.sum::<usize>() + topics.len().saturating_sub(1);
        Refusal::unless_room(subscribed, limits::FETCHES_PER_CONNECTION, "subscribed topics on one connection")?;
        groups.insert(group.into(), topics.len());
        self.submit(shard, token, Request::Join(Member { name: name.into(), topics, claims }), group.as_bytes());
        Ok(())
    }

    pub fn leave(&self, group: &str) {
        if let (Some((group, _)), Ok(shard)) =
            (self.consumer_groups.borrow_mut().remove_entry(group), self.shard_of_group(group))
        {
            self.core.notify(shard, self.id, Notice::MemberLeft { group });
        }
    }

    /// All of them, or those that read `topic`.
    pub fn members(&self, token: u32, group: &str, topic: Option<&str>) -> Result<(), Refusal> {
        topic.map_or(Ok(()), names::check_topic)?;
        self.submit_to_group(token, group, Request::Members { topic: topic.map(Arc::from) })
    }

    /// Asks for these partitions of the topic, and lets go of its others.
    pub fn claim(
        &self,
        token: u32,
        group: &str,
        topic: &Topic,
        wanted: impl Iterator<Item = u32>,
    ) -> Result<(), Refusal> {
        let wanted = wanted.map(|number| topic.partition(number).map(|_| number)).collect::<Result<_, _>>()?;
        let request = Request::Claim { topic: Box::new(topic.clone()), wanted };
        self.submit_to_group(token, group, request)
    }

    /// For a request whose bytes are the group's name.
    pub(super) fn submit_to_group(&self, token: u32, group: &str, request: Request) -> Result<(), Refusal> {
        self.shard_of_group(group).map(|shard| self.submit(shard, token, request, group.as_bytes()))
    }

    pub(super) fn query_group(&self, token: u32, group: &str, query: Query) -> Result<(), Refusal> {
        self.shard_of_group(group).map(|shard| self.query(shard, token, query))
    }

    pub fn shard_of_group(&self, group: &str) -> Result<ShardId, Refusal> {
        names::check_consumer_group(group)?;
        Ok(self.shard_of_slot(group))
    }

    /// Of a consumer group or a transactional id.
    pub fn shard_of_slot(&self, name: &str) -> ShardId {
        ShardId(names::partition_for(name, SLOTS) as u16 % self.shards())
    }
}
