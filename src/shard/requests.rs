//! Taking in requests and notices: what is answered from the state, and what goes to the log.

use super::fetches::{Plan, Waiter};
use super::reads::{Purpose, Read, seek};
use super::{Caller, Committer, Notice, Output, PeerMessage, Query, Reply, Request, Role, Shard};
use crate::model::{ClientId, Decider, GroupFault, Millis, PartitionId, ProducerFault, Refusal, TxnId, Verdict};
use crate::state::Status;
use crate::state::change::Change;
use crate::state::record::{Decide, Once, Record};
use crate::storage::Mark;

/// None if the reply comes later.
pub(super) type Answer = Result<Option<Reply>, Refusal>;

/// What waits for the records before it to be applied.
pub(super) enum Postponed {
    Query(Query),
    /// The refusal of a send that may be a repeat of one of those. If it is, it gets that one's result.
    Refusal(Once, Refusal),
    Reply(Result<Reply, Refusal>),
    Opening(super::leases::Opening),
}

impl Shard {
    /// The owner must poll soon after.
    pub fn request(&mut self, caller: Caller, request: Request, bytes: &[u8], now: Millis) {
        self.now = self.now.max(now);
        let group = || str::from_utf8(bytes).expect("the broker sent a name");
        let answer = match request {
            Request::Write { urgent } => self.write(caller, bytes, urgent),
            Request::EndIfOpened => self.end_if_opened(caller, bytes),
            Request::Decide { txn, verdict, by } => self.decide(caller, txn, group(), verdict, by),
            Request::Fetch(fetch) => {
                // One that starts behind the end learns at once how far its filter has got.
                let at_end =
                    self.state.partitions.get(fetch.partition).is_ok_and(|it| fetch.offset >= fetch.end_in(it));
                return self.fetch(Waiter { caller, deadline: self.now + if at_end { fetch.wait } else { 0 }, fetch });
            }
            Request::Peek(peek) => {
                return self.outputs.extend(self.peeks.add(caller, peek, &self.state, self.now, &mut self.wheel));
            }
            Request::Commit(committer) => self.check(caller, *committer).and_then(|()| self.write(caller, bytes, true)),
            Request::Group(call) => self.call_group(caller, group(), *call),
            Request::Lease(call) => self.call_lease(caller, group(), *call),
            Request::Trim { partition, to } => self.trim(caller, partition, to),
            Request::Query(query) => return self.postpone(caller, Postponed::Query(query)),
            Request::CommitClaimed { partition, offset } if self.members.holds(group(), caller.client, partition) => {
                let mut record = Vec::new();
                Record::CommitOffset { group: group(), partition, offset }.encode(&mut record);
                self.write(caller, &record, true)
            }
            Request::CommitClaimed { .. } => Err(Refusal::NotMember),
            Request::Join(_) if self.groups.names(group()).next().is_some() => {
                Err(GroupFault::InconsistentProtocol.into())
            }
            Request::Join(member) => {
                self.members.join(group(), caller.client, member, &mut self.outputs).map(|()| Some(Reply::Done))
            }
            Request::Members { topic } => Ok(Some(Reply::Names(self.member_names(group(), topic.as_deref())))),
            Request::Nodes(_) => Err(Refusal::no_cluster()),
            Request::Roster(call) => self.call_roster(caller.client, group(), *call).map(Some),
            Request::Claim { topic, wanted } => {
                let held = self.members.claim(group(), caller.client, &topic, &wanted, &mut self.outputs);
                held.map(|held| Some(Reply::Claimed(held)))
            }
        };
        if let Some(reply) = answer.transpose() {
            self.reply(caller, reply);
        }
    }

    pub(super) fn reply(&mut self, caller: Caller, reply: Result<Reply, Refusal>) {
        match reply {
            Ok(Reply::Topic(ref topic)) => {
                self.courier.hold_topic(&self.state, topic.name.clone(), Output::Reply(caller, reply))
            }
            _ => self.outputs.push(Output::Reply(caller, reply)),
        }
    }

    pub(super) fn postpone(&mut self, caller: Caller, postponed: Postponed) {
        if self.callers.is_empty() {
            return self.resume(caller, postponed);
        }
        self.queries.push_back((self.applied_records + self.callers.len() as u64, caller, postponed));
        self.journal.hurry();
    }

    pub(super) fn resume(&mut self, caller: Caller, postponed: Postponed) {
        match postponed {
            Postponed::Query(query) => self.answer(caller, query),
            Postponed::Opening(opening) => self.answer_opening(opening),
            Postponed::Reply(reply) => self.reply(caller, reply),
            Postponed::Refusal(once, refusal) => {
                self.reply(caller, self.state.producers.result(once).map(Reply::Sent).ok_or(refusal));
            }
        }
    }

    /// The owner must poll soon after.
    pub fn notice(&mut self, client: ClientId, notice: Notice, now: Millis) {
        self.now = self.now.max(now);
        match notice {
            Notice::Checker { group, topic, backlog, pulse, kind } => {
                self.check_back.add_checker((client, kind), group, topic, backlog, pulse)
            }
            Notice::CheckFailed { group } => self.check_back.failed(client, &group),
            Notice::CheckerLeft { group } => {
                self.check_back.remove_checker(client, Some(&group), &mut self.wheel);
                self.roster.remove(Role::Producer, &group, client);
            }
            Notice::MemberLeft { group } => {
                self.members.leave(&group, client, &mut self.outputs);
                self.roster.remove(Role::Consumer, &group, client);
            }
            Notice::StopWaiting => self.peeks.end_all_of(client, &self.state, &mut self.wheel, &mut self.outputs),
            Notice::BorrowerLeft(consumer) => self.borrower_left(client, Some(consumer)),
            Notice::Disconnected => {
                self.borrower_left(client, None);
                self.peeks.end_all_of(client, &self.state, &mut self.wheel, &mut Vec::new());
                self.check_back.remove_checker(client, None, &mut self.wheel);
                self.members.disconnect(client, &mut self.outputs);
                self.roster.disconnect(client);
                self.waiters.disconnect(client, &mut self.wheel);
            }
        }
    }

    /// The owner must poll soon after.
    pub fn receive(&mut self, message: PeerMessage) {
        match message {
            PeerMessage::Markers(records) => {
                records.iter().for_each(|record| self.stage_bytes(record, None));
                self.journal.hurry();
            }
            PeerMessage::Greeting { from } => self.start_anew_with(from),
            PeerMessage::Lease(group, mail) => self.receive_lease_mail(group, mail),
            PeerMessage::Confirmed { by, number } => {
                self.courier.confirmed(by, number);
                // If this note is lost, the markers are merely sent again.
                self.stage_lazily(Record::Confirmed { by, number }, None);
            }
        }
    }

    fn check(&mut self, caller: Caller, committer: Committer) -> Result<(), Refusal> {
        match committer {
            Committer::Member { group, identity, in_transaction } => {
                Ok(self.groups.check_commit(&group, &identity, in_transaction, self.now)?)
            }
            Committer::Claimant { group, partitions } => {
                let holds_all =
                    partitions.iter().all(|&partition| self.members.holds(&group, caller.client, partition));
                holds_all.then_some(()).ok_or(Refusal::NotMember)
            }
        }
    }

    fn trim(&mut self, caller: Caller, id: PartitionId, to: Option<u64>) -> Answer {
        let partition = self.state.partitions.get(id)?;
        let offset = Some(to.unwrap_or(partition.end.offset)).filter(|&offset| offset <= partition.end.offset);
        let offset = offset.ok_or(Refusal::OffsetOutOfRange)?;
        if offset <= partition.start.offset {
            return Ok(Some(Reply::Done));
        }
        let found = seek(&self.store, id, partition, Mark::at(offset));
        self.reads.add(async move { Ok(Read::Sought(caller, id, Mark { offset, ..found.await? })) });
        Ok(None)
    }

    pub(super) fn write(&mut self, caller: Caller, record: &[u8], urgent: bool) -> Answer {
        if record.len() > self.journal.largest_record() {
            return Err(Refusal::TooLarge {
                what: "all that one request writes",
                limit: self.journal.largest_record(),
            });
        }
        // A failure comes up again in the next poll.
        self.upkeep.room.look(self.now).ok();
        match self.admit(record) {
            Ok(None) => {}
            Err(refusal) => {
                let Some(Record::Once { once, .. }) = Record::decode(record) else { return Err(refusal) };
                self.postpone(caller, Postponed::Refusal(once, refusal));
                return Ok(None);
            }
            answered => return answered,
        }
        if !self.lenders.is_empty() {
            self.rewind_for(record);
        }
        match Change::of_ending(record) {
            Some(change) => self.stage_change(&change, Some(caller)),
            None => self.stage_bytes(record, Some(caller)),
        }
        if urgent {
            self.journal.hurry();
        }
        Ok(None)
    }

    fn end_if_opened(&mut self, caller: Caller, record: &[u8]) -> Answer {
        match Change::of_ending(record) {
            Some(Change::End(end)) if self.state.coordinator.is_premature(&end) => {
                Err(ProducerFault::NothingToCommit.into())
            }
            _ => self.write(caller, record, true),
        }
    }

    /// An id is given out only when its half record has been applied, so one that the state lacks names nothing.
    fn decide(&mut self, caller: Caller, txn: TxnId, group: &str, verdict: Verdict, by: Decider) -> Answer {
        if self.state.coordinator.open(txn.sequence).is_some_and(|(_, session)| session.txn() == Some(txn)) {
            if (verdict, by) != (Verdict::Rollback, Decider::Operator) {
                let cause = "only its producer knows whether this transaction is whole, so it can only be rolled back";
                return Err(Refusal::BadRequest(cause.to_owned()));
            }
            tracing::warn!(%txn, "an operator is aborting a transaction, which fences its producer");
            self.stage_change(&Change::Abort { number: txn.sequence }, Some(caller));
            return Ok(None);
        }
        let transactions = &self.state.transactions;
        let found = transactions.find(txn.sequence, txn.nonce)?;
        if by != Decider::Operator && found.is_ok_and(|key| **transactions.held().group(key) != *group) {
            return Err(Refusal::UnknownTransaction);
        }
        let pending = found.ok().filter(|&key| transactions.held()[key].status == Status::Pending);
        if by == Decider::Checker {
            self.check_back.answered(caller.client, group, txn.sequence, pending, self.now);
        }
        // A checker that was stalled answers each repeat of one check, and that spends only the one.
        let counts = match by {
            Decider::Sender => false,
            Decider::Checker => pending.is_some_and(|key| self.check_back.is_due(key)),
            Decider::Operator => found.is_ok(),
        };
        if verdict == Verdict::Unknown && !counts {
            return Ok(Some(Reply::Decided(found.err())));
        }
        if let Some(key) = pending {
            self.check_back.suspend(key, txn.sequence, by, &mut self.wheel);
        }
        self.stage_verdict(txn, verdict, by, Some(caller));
        Ok(None)
    }

    pub(super) fn stage_verdict(&mut self, txn: TxnId, verdict: Verdict, by: Decider, caller: Option<Caller>) {
        let (TxnId { sequence, nonce, .. }, check_max) = (txn, self.settings.check_max);
        self.stage(self.state.transactions.record_for(Decide { sequence, nonce, verdict, by, check_max }), caller);
    }

    pub(super) fn fetch(&mut self, Waiter { caller, fetch, deadline }: Waiter) {
        let partition = match self.state.partitions.get(fetch.partition) {
            Ok(partition) => partition,
            Err(refusal) => {
                self.leases.abandon_reading(caller);
                return self.reply(caller, Err(refusal));
            }
        };
        let end = fetch.end_in(partition);
        if fetch.offset < end && fetch.backlog.is_full() {
            return self.outputs.push(Output::Reply(caller, Ok(Reply::Deferred(fetch))));
        }
        if fetch.offset.max(partition.start.offset) < partition.sealed_end().min(end) {
            let reading = fetch.read_sealed(&self.store, partition);
            return self.reads.add_far(caller, reading);
        }
        if self.scans.must_wait(&fetch) {
            return self.scans.add(Waiter { caller, fetch, deadline });
        }
        let plan = Plan::new(fetch, partition, &self.store, &mut self.scans);
        if plan.found_nothing_yet() && deadline > self.now {
            self.waiters.add(Waiter { caller, fetch: plan.into_fetch_from_end(), deadline }, &mut self.wheel);
        } else {
            self.read(Purpose::Fetch(caller, plan));
        }
    }
}
