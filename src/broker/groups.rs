//! Consumer groups with their offsets, and producer groups with their checkers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Client, Named};
use crate::model::{Action, GroupSettings, PartitionId, Refusal, Resource, ShardId, Topic, limits, names};
use crate::shard::{Check, CheckerKind, GroupCall, Member, Notice, Query, Request};
use crate::state::change::Change;
use crate::state::record::Record;

/// Consumer groups and transactional ids hash to these, which are dealt out to the shards in turn. Stored data depends on it.
const SLOTS: u32 = 1024;
/// Past this a checker is still asked, but is not known to use any further topic.
const TOPICS_PER_CHECKER: usize = 1024;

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
        self.submit(self.shard_of_group(group)?, token, Request::CommitClaimed { partition, offset }, group.as_bytes());
        Ok(())
    }

    pub fn committed_offset(&self, token: u32, group: &str, partition: PartitionId) -> Result<(), Refusal> {
        self.query(self.shard_of_group(group)?, token, Query::GroupOffset { group: group.into(), partition });
        Ok(())
    }

    /// In these partitions, or else in all where it has one.
    pub fn group_offsets(&self, token: u32, group: &str, partitions: Option<Vec<PartitionId>>) -> Result<(), Refusal> {
        self.query(self.shard_of_group(group)?, token, Query::GroupOffsets { group: group.into(), partitions });
        Ok(())
    }

    /// For a group of Kafka's consumers.
    pub fn call_group(&self, token: u32, group: &str, call: GroupCall) -> Result<(), Refusal> {
        self.submit(self.shard_of_group(group)?, token, Request::Group(Box::new(call)), group.as_bytes());
        Ok(())
    }

    /// Replies with them.
    pub fn group_settings(&self, token: u32, group: &str) -> Result<(), Refusal> {
        self.query(self.shard_of_group(group)?, token, Query::GroupSettings(group.into()));
        Ok(())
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
        self.submit(
            self.shard_of_group(group)?,
            token,
            Request::Members { topic: topic.map(Arc::from) },
            group.as_bytes(),
        );
        Ok(())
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
        self.submit(self.shard_of_group(group)?, token, request, group.as_bytes());
        Ok(())
    }

    /// Before its first [`Self::offer_checks`].
    pub fn check_as(&self, kind: CheckerKind) {
        self.checker_kind.set(kind);
    }

    /// The connection could not get an answer. That frees the check's place in its window, and spends no check.
    pub fn give_up_check(&self, check: &Check) {
        self.metering.own().failed_checks.add(1);
        self.core.notify(check.txn.shard, self.id, Notice::CheckFailed { group: check.group.clone() });
    }

    pub fn is_checker(&self, group: &str) -> bool {
        self.producer_groups.borrow().contains_key(group)
    }

    /// Makes the connection a checker for a producer group, which has just used `topic`.
    pub fn offer_checks(&self, group: &str, topic: Option<&Arc<str>>) -> Result<(), Refusal> {
        self.check(Action::Produce, Resource::Group, group).and_then(|()| self.add_checker(group, topic))
    }

    fn add_checker(&self, group: &str, topic: Option<&Arc<str>>) -> Result<(), Refusal> {
        let mut groups = self.producer_groups.borrow_mut();
        match groups.get(group) {
            Some((_, known, _)) if topic.is_none_or(|new| known.contains(new) || known.len() >= TOPICS_PER_CHECKER) => {
                return Ok(());
            }
            Some(_) => {}
            None => {
                names::check_group(group)?;
                let what = "producer groups on one connection";
                Refusal::unless_room(groups.len(), limits::GROUPS_PER_CONNECTION, what)?;
            }
        }
        let group = Arc::<str>::from(group);
        let (pulse, topics, login) = groups.entry(group.clone()).or_default();
        *login = self.login.borrow().clone();
        topics.extend(topic.cloned());
        let pulse = pulse.clone();
        self.tell_all(&Notice::Checker {
            group,
            topic: topic.cloned(),
            backlog: self.backlog.clone(),
            pulse,
            kind: self.checker_kind.get(),
        });
        Ok(())
    }

    /// For a producer that may have no use for transactions. False if it lacks the grant.
    pub fn offer_checks_if_allowed(&self, group: &str, topic: Option<&Arc<str>>) -> Result<bool, Refusal> {
        let is_allowed = self.may(Action::Produce, Resource::Group, group);
        if is_allowed { self.add_checker(group, topic) } else { Ok(()) }.map(|()| is_allowed)
    }

    /// Whoever has lost the grant is asked no more.
    pub(super) fn may_still_check(&self, group: &str) -> bool {
        if !self.has_users() {
            return true;
        }
        let login = self.producer_groups.borrow().get(group).map(|(.., login)| login.clone());
        let may = login.is_some_and(|it| self.with_login(it).may(Action::Produce, Resource::Group, group));
        if !may {
            self.stop_checks(group);
        }
        may
    }

    pub fn stop_checks(&self, group: &str) {
        if let Some((group, _)) = self.producer_groups.borrow_mut().remove_entry(group) {
            self.tell_all(&Notice::CheckerLeft { group });
        }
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
