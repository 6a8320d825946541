//! Taking in requests and notices: what is refused, what is answered from the state, and what goes to the log.

use super::fetches::{Plan, Waiter};
use super::reads::Purpose;
use super::{Caller, Notice, Output, Query, Reply, Request, Seek, Shard};
use crate::model::names::excerpt;
use crate::model::{ClientId, Decider, Millis, Refusal, TxnId, Verdict, limits};
use crate::state::Status;
use crate::state::record::{Decide, Record};

/// None if the reply comes later.
type Answer = Result<Option<Reply>, Refusal>;

impl Shard {
    /// The owner must poll soon after.
    pub fn request(&mut self, caller: Caller, request: Request, bytes: &[u8], now: Millis) {
        self.now = self.now.max(now + self.ahead);
        let name = || str::from_utf8(bytes).expect("the broker sent a name");
        let answer = match request {
            Request::Write { urgent } => self.write(caller, bytes, urgent),
            Request::Decide { txn, verdict, by } => self.decide(caller, txn, name(), verdict, by),
            Request::Fetch(fetch) => {
                // One that starts behind the end learns at once how far its filter has got.
                let at_end = fetch.offset == self.state.partitions.entries(fetch.partition).len() as u64;
                self.fetch(Waiter { caller, deadline: self.now + if at_end { fetch.wait } else { 0 }, fetch });
                Ok(None)
            }
            Request::Query(query) if self.callers.is_empty() => self.answer(&query).map(Some),
            Request::Query(query) => {
                self.queries.push_back((self.applied_records + self.callers.len() as u64, caller, query));
                self.log.hurry();
                Ok(None)
            }
            Request::Join { name: member } => {
                self.members.join(name(), caller.client, member, &mut self.outputs).map(|()| Some(Reply::Done))
            }
            Request::Members => Ok(Some(Reply::Members(self.members.names(name())))),
        };
        self.outputs.extend(answer.transpose().map(|reply| Output::Reply(caller, reply)));
    }

    /// The owner must poll soon after.
    pub fn notice(&mut self, client: ClientId, notice: Notice) {
        match notice {
            Notice::Checker { group, topic, backlog } => self.check_back.add_checker(client, group, topic, backlog),
            Notice::CheckerLeft { group } => self.check_back.remove_checker(client, Some(&group), &mut self.wheel),
            Notice::MemberLeft { group } => self.members.leave(&group, client, &mut self.outputs),
            Notice::Disconnected => {
                self.check_back.remove_checker(client, None, &mut self.wheel);
                self.members.disconnect(client, &mut self.outputs);
                self.waiters.disconnect(client, &mut self.wheel);
            }
        }
    }

    /// Limits are held against the applied state, so the records in flight can overshoot them by a little.
    fn write(&mut self, caller: Caller, record: &[u8], urgent: bool) -> Answer {
        match Record::decode(record).expect("the broker encoded the record") {
            Record::CreateTopic(create) => match self.state.catalog.topic(create.name) {
                Some(topic) => return Ok(Some(Reply::Topic(topic.clone()))),
                None => Refusal::unless_room(self.state.catalog.partition_count(), limits::PARTITIONS, "partitions")?,
            },
            Record::Hold { hold, .. } => {
                let held = self.state.transactions.held();
                let what = "undecided or delayed messages of one group on one shard";
                Refusal::unless_room(held.count_in_group(hold.group), limits::HELD_PER_GROUP_AND_SHARD, what)?;
                Refusal::unless_room(
                    held.count(),
                    limits::HELD_PER_SHARD,
                    "undecided or delayed messages on one shard",
                )?;
            }
            Record::CommitOffset(commit) => match self.state.offsets.get(commit.group, commit.partition) {
                // Idle consumers repeat their offsets for ever.
                Some(offset) if offset == commit.offset && self.callers.is_empty() => return Ok(Some(Reply::Done)),
                Some(_) => {}
                None => {
                    Refusal::unless_room(self.state.offsets.count(), limits::OFFSETS_PER_SHARD, "consumer offsets")?
                }
            },
            _ => {}
        }
        self.log.append(record);
        self.callers.push_back(Some(caller));
        if urgent {
            self.log.hurry();
        }
        Ok(None)
    }

    /// An id is given out only when its half record has been applied, so one that the state lacks names nothing.
    fn decide(&mut self, caller: Caller, txn: TxnId, group: &str, verdict: Verdict, by: Decider) -> Answer {
        let transactions = &self.state.transactions;
        let found = transactions.find(txn.sequence, txn.nonce)?;
        if found.is_ok_and(|key| **transactions.held().group(key) != *group) {
            return Err(Refusal::UnknownTransaction);
        }
        if by == Decider::Checker {
            self.check_back.answered(caller.client, group, txn.sequence, found.ok(), self.now);
        }
        if verdict == Verdict::Unknown && (by == Decider::Sender || found.is_err()) {
            return Ok(Some(Reply::Decided(found.err())));
        }
        // Applying the record sets the next deadline. Until then there is nothing to ask.
        if let Some(key) = found.ok().filter(|&key| transactions.held()[key].status == Status::Pending) {
            self.check_back.forget(key, &mut self.wheel);
        }
        let decide =
            Decide { sequence: txn.sequence, nonce: txn.nonce, verdict, by, check_max: self.settings.check_max };
        self.stage(Record::Decide(decide), Some(caller));
        Ok(None)
    }

    pub(super) fn fetch(&mut self, Waiter { caller, fetch, deadline }: Waiter) {
        let entries = self.state.partitions.entries(fetch.partition);
        if fetch.offset < entries.len() as u64 && fetch.backlog.is_full() {
            return self.outputs.push(Output::Reply(caller, Ok(Reply::Deferred(fetch))));
        }
        let plan = Plan::new(fetch, entries);
        if plan.found_nothing_yet() && deadline > self.now {
            self.waiters.add(Waiter { caller, fetch: plan.into_fetch_from_end(), deadline }, &mut self.wheel);
        } else {
            self.read(Purpose::Fetch(caller, plan));
        }
    }

    pub(super) fn answer(&self, query: &Query) -> Result<Reply, Refusal> {
        let catalog = &self.state.catalog;
        match *query {
            Query::Topic(ref name) => {
                catalog.topic(name).cloned().map(Reply::Topic).ok_or_else(|| Refusal::UnknownTopic(excerpt(name)))
            }
            Query::TopicOf(partition) => {
                catalog.topic_of(partition).cloned().map(Reply::Topic).ok_or(Refusal::UnknownMessage)
            }
            Query::GroupOffset { ref group, partition } => Ok(Reply::Offset(self.state.offsets.get(group, partition))),
            Query::Offset { partition, seek } => {
                let entries = self.state.partitions.entries(partition);
                let end = entries.len() as u64;
                Ok(Reply::Offset(Some(match seek {
                    Seek::Start => 0,
                    Seek::End => end,
                    Seek::Time(time) => entries.partition_point(|entry| entry.time() < time) as u64,
                    Seek::Handle(handle) => handle.offset_below(end).ok_or(Refusal::UnknownMessage)?,
                })))
            }
        }
    }
}
