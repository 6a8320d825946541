//! What each request needs. All of a user's requests pass here, so no protocol can forget a check, and a new kind of
//! request does not compile until it has its rule.

use super::Client;
use super::login::Rights;
use crate::model::Action::{self, Administer, Consume, Describe, Produce};
use crate::model::Resource::{Group, Topic, TransactionalId};
use crate::model::{Decider, Envelope, Grant, PartitionId, Refusal};
use crate::shard::{GroupCall, LeaseCall, Lookup, Query, Request, Role, RosterCall};
use crate::state::change::{Change, End};
use crate::state::record::Record;

impl Client {
    pub(super) fn permit(&self, request: &Request, bytes: &[u8]) -> Result<(), Refusal> {
        if let Rights::All = *self.rights() {
            return Ok(());
        }
        let group = |action| self.check(action, Group, str::from_utf8(bytes).expect("it is a group's name"));
        match request {
            Request::Write { .. } | Request::EndIfOpened | Request::Commit(_) => self.permit_record(bytes),
            // An operator's is checked when the transaction's group is known.
            Request::Decide { by: Decider::Operator, .. } => self.check_login(),
            Request::Decide { .. } => group(Produce),
            Request::Fetch(fetch) => self.check_partition(Consume, fetch.partition),
            Request::Peek(peek) => peek.from.iter().try_for_each(|&(id, _)| self.check_partition(Describe, id)),
            Request::Query(query) => self.permit_query(query),
            Request::Group(call) if matches!(**call, GroupCall::Describe) => group(Describe),
            Request::Members { .. } => group(Describe),
            Request::Group(_) | Request::Join(_) => group(Consume),
            Request::Claim { topic, .. } => group(Consume).and_then(|()| self.check(Consume, Topic, &topic.name)),
            Request::CommitClaimed { .. } => group(Consume),
            Request::Lease(call) => group(Consume).and_then(|()| match &**call {
                LeaseCall::Receive(receive) => self.check(Consume, Topic, &receive.topic.name),
                _ => Ok(()),
            }),
            Request::Roster(call) => group(match &**call {
                RosterCall::Introduce(introduction) if introduction.role() == Role::Producer => Produce,
                RosterCall::Introduce(_) | RosterCall::Lock { .. } | RosterCall::Unlock { .. } => Consume,
                RosterCall::Connections(_) | RosterCall::Peers | RosterCall::HasLocks => Describe,
                RosterCall::Announce(_) => Administer,
            }),
            Request::Nodes(_) => self.check_role(Grant::Admin),
            Request::Trim { partition, .. } => self.check_partition(Administer, *partition),
        }
    }

    fn permit_query(&self, query: &Query) -> Result<(), Refusal> {
        match query {
            Query::Topic(name) => self.check(Describe, Topic, name),
            Query::Offset { partition, .. }
            | Query::Bounds(partition)
            | Query::Writers(partition)
            | Query::Acknowledged { partition, .. }
            | Query::Find(Lookup::Timestamp { partition, .. }) => self.check_partition(Describe, *partition),
            Query::Find(Lookup::Label { topic, .. }) => self.check(Consume, Topic, &topic.name),
            Query::GroupOffset { group, .. }
            | Query::GroupOffsets { group, .. }
            | Query::GroupPartitions(group)
            | Query::GroupSettings(group) => self.check(Describe, Group, group),
            Query::Sessions(Some(id)) => self.check(Describe, TransactionalId, id),
            // Their replies are cut down to what the user may see.
            Query::TopicOf(_)
            | Query::TopicsOf(_)
            | Query::Topics { .. }
            | Query::Groups { .. }
            | Query::Story(_)
            | Query::StoryOfSequence(_)
            | Query::Stories(_)
            | Query::Sessions(None) => self.check_login(),
            Query::Conflicts | Query::Vitals => self.check_role(Grant::Monitor),
            Query::Audit { .. } => self.check_role(Grant::Admin),
        }
    }

    fn permit_record(&self, record: &[u8]) -> Result<(), Refusal> {
        let to_topics = |envelopes| Envelope::topics(envelopes).try_for_each(|topic| self.check(Produce, Topic, topic));
        match Record::decode(record).expect("the broker encoded the record") {
            Record::Once { inner, .. } => self.permit_record(inner),
            Record::Append { envelopes, .. } => to_topics(envelopes),
            Record::Hold { hold, envelopes } => {
                to_topics(envelopes).and_then(|()| self.check(Produce, Group, hold.group))
            }
            Record::CommitOffset { group, partition, .. } => self.permit_offsets(group, [partition]),
            Record::CreateTopic { name, .. } => self.check(Administer, Topic, name),
            Record::ConfigureTopic { id, .. } | Record::DeleteTopic { id, .. } => self.check_partition(Administer, id),
            Record::Change(bytes) => {
                let (change, rest) = Change::decode(bytes).expect("the broker encoded the record");
                self.permit_change(change, rest)
            }
            Record::Membership { .. }
            | Record::Raft { .. }
            | Record::SetRetention { .. }
            | Record::Trim { .. }
            | Record::DropPartitions { .. }
            | Record::Decide(_)
            | Record::Dismiss(_)
            | Record::Release { .. }
            | Record::Wake { .. }
            | Record::Lapse { .. }
            | Record::Marker { .. }
            | Record::Confirmed { .. } => unreachable!("only a shard makes these"),
        }
    }

    fn permit_change(&self, change: Change<'_>, rest: &[u8]) -> Result<(), Refusal> {
        match change {
            Change::NewProducer => self.check_login(),
            Change::Init { id, .. } => self.check(Produce, TransactionalId, id),
            Change::End(End { by, .. }) => self.check(Produce, TransactionalId, by.id),
            Change::Enlist(enlist) => {
                self.check(Produce, TransactionalId, enlist.by.id)?;
                enlist.partitions.iter().try_for_each(|partition| self.check(Produce, Topic, partition.topic))?;
                if rest.is_empty() { Ok(()) } else { self.permit_record(rest) }
            }
            // Only a permitted call has given this connection the ticket.
            Change::Under(_) => self.permit_record(rest),
            Change::Produce(partition) => self.check_partition(Produce, partition),
            Change::CommitOffsets { group, offsets } => self.permit_offsets(group, offsets.iter().map(|it| it.0)),
            Change::DeleteGroup(group) | Change::ConfigureGroup { group, .. } => self.check(Administer, Group, group),
            Change::AddPartitions { topic, .. } => self.check_partition(Administer, topic),
            Change::Acknowledge { partition, .. } => self.check_partition(Administer, partition),
            Change::EditUser { .. } => self.check_role(Grant::Admin),
            Change::Elect
            | Change::Abort { .. }
            | Change::Close(_)
            | Change::Expire(_)
            | Change::SaveGroup(_)
            | Change::Audit(_) => unreachable!("no client asks for these"),
        }
    }

    fn permit_offsets(&self, group: &str, partitions: impl IntoIterator<Item = PartitionId>) -> Result<(), Refusal> {
        self.check(Consume, Group, group)?;
        partitions.into_iter().try_for_each(|partition| self.check_partition(Describe, partition))
    }

    /// A client learns of a partition through its core, so one that the core does not know was guessed.
    pub(super) fn check_partition(&self, action: Action, partition: PartitionId) -> Result<(), Refusal> {
        self.core.with_topic_name(partition, |name| self.check(action, Topic, name.unwrap_or("*")))
    }
}
