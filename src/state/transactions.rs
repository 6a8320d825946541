//! The life of a held message.
//!
//! | One that is | gets a commit | gets its sender's or an operator's rollback | gets a checker's rollback |
//! |---|---|---|---|
//! | pending or parked | committed | rolled back | withdrawn |
//! | withdrawn | committed, and listed as a conflict | rolled back | no change |
//! | committed | no change | conflict | conflict |
//! | rolled back | conflict | no change | no change |
//!
//! A checker that finds nothing may have looked before the local transaction committed, while a commit is positive
//! evidence. That is why a checker's rollback is not final until the late-commit window has closed.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::counts::Counts;
use super::latecomers::Latecomers;
use super::outcomes::Outcomes;
use super::record::{Decide, Hold, Record};
use super::shelves::NEAR;
use super::{
    Content, Effect, Fingerprint, Held, HeldKey, HeldMessages, History, Markers, Partitions, Sent, Shelves, Sleeper,
    Status, Stored,
};
use crate::model::{
    Answer, Conflict, Decider, Millis, Outcome, PartitionId, Placement, Refusal, ShardId, TxnId, Verdict,
};

/// One message of a record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Part {
    pub placement: Placement,
    pub stored: Stored,
    /// The earliest time of delivery, or zero. Even if it has passed, the message waits for its release record, or it
    /// could overtake an earlier one whose record is not yet in the log.
    pub release_at: Millis,
}

/// What the application of one record works on.
pub(super) struct Step<'a> {
    pub partitions: &'a mut Partitions,
    pub markers: &'a mut Markers,
    pub time: Millis,
    pub effects: &'a mut Vec<Effect>,
}

impl Step<'_> {
    fn deliver(&mut self, partition: PartitionId, message: Stored) -> u64 {
        if self.effects.last() != Some(&Effect::Touched(partition)) {
            self.effects.push(Effect::Touched(partition));
        }
        self.partitions.append(partition, message, self.time)
    }
}

fn is_far_off(release_at: Millis, step: &Step<'_>) -> bool {
    release_at > step.time.saturating_add(NEAR)
}

pub struct Transactions {
    shard: ShardId,
    pub(super) next_sequence: u64,
    pub(super) held: HeldMessages,
    /// By sequence, for the transactions that have more than one message.
    pub(super) parts: HashMap<u64, Rc<[Part]>>,
    pub(super) shelves: Shelves,
    /// The messages on the shelves, and the parts beyond the first of each transaction.
    pub(super) others: Counts,
    pub(super) outcomes: Outcomes,
    pub(super) latecomers: Latecomers,
    pub(super) history: History,
}

impl Transactions {
    pub(super) fn new(shard: ShardId) -> Self {
        let (held, parts, shelves, others, outcomes, latecomers, history) = Default::default();
        Self { shard, next_sequence: 0, held, parts, shelves, others, outcomes, latecomers, history }
    }

    pub fn shelves(&self) -> &Shelves {
        &self.shelves
    }

    pub fn held(&self) -> &HeldMessages {
        &self.held
    }

    /// The messages that are held, for one group or for all.
    pub fn message_count(&self, group: Option<&str>) -> usize {
        group.map_or(self.held.count(), |group| self.held.count_in_group(group)) + self.others.of(group)
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn id(&self, key: HeldKey) -> TxnId {
        TxnId { shard: self.shard, sequence: self.held[key].sequence, nonce: self.held[key].nonce }
    }

    /// The key of an undecided transaction, or the outcome of a decided one.
    pub fn find(&self, sequence: u64, nonce: u64) -> Result<Result<HeldKey, Outcome>, Refusal> {
        match self.held.find(sequence) {
            Some(key) if self.held[key].nonce != nonce => Err(Refusal::UnknownTransaction),
            Some(key) if self.held[key].status == Status::Delayed => Ok(Err(Outcome::Committed)),
            Some(key) => Ok(Ok(key)),
            None if sequence >= self.next_sequence => Err(Refusal::UnknownTransaction),
            None => self.outcomes.recall(sequence, nonce).map(Err),
        }
    }

    pub fn has_several_messages(&self, key: HeldKey) -> bool {
        self.parts.contains_key(&self.held[key].sequence)
    }

    /// The record for a verdict. A latecomer's sender has stopped waiting for it, so one that does decide shows that it is
    /// none, whatever its clock has said.
    pub fn record_for(&self, decide: Decide) -> Record<'static> {
        let is_inferred = decide.verdict == Verdict::Commit && decide.by != Decider::Sender;
        match is_inferred && self.latecomers.held.contains(&decide.sequence) {
            true => Record::Dismiss(decide),
            false => Record::Decide(decide),
        }
    }

    /// Whether one of its topics has been deleted.
    pub fn is_stranded(&self, key: HeldKey, partitions: &Partitions) -> bool {
        let held = &self.held[key];
        let parts = self.parts.get(&held.sequence).map_or(&[][..], |parts| parts);
        partitions.is_dropped(held.partition) || parts.iter().any(|part| partitions.is_dropped(part.placement.id))
    }

    /// Delivers a message that is in no doubt, or holds it until its time.
    pub(super) fn place(&mut self, group: &str, part: Part, step: &mut Step<'_>) -> Result<Sent, Refusal> {
        if step.partitions.is_dropped(part.placement.id) {
            return Err(Refusal::TopicDeleted);
        }
        if part.release_at == 0 {
            return Ok(Sent::Appended { first_offset: step.deliver(part.placement.id, part.stored) });
        }
        let Part { placement, stored, release_at } = part;
        let (sequence, group) = (self.take_sequence(), self.others.name(group));
        let sleeper = Sleeper { sequence, group, partition: placement.id, stored, sent_at: step.time, release_at };
        if is_far_off(release_at, step) {
            self.others.add(&sleeper.group, 1);
            self.shelves.add(&sleeper);
        } else {
            self.hold_until_its_time(&sleeper, step);
        }
        Ok(Sent::Held(TxnId { shard: self.shard, sequence, nonce: 0 }))
    }

    fn hold_until_its_time(&mut self, sleeper: &Sleeper, step: &mut Step<'_>) {
        let Sleeper { sequence, ref group, partition, stored, sent_at, release_at } = *sleeper;
        let hold = Hold { group, nonce: 0, fingerprint: Fingerprint::NONE, check_after: None };
        let part = Part { placement: Placement { id: partition, shard: self.shard }, stored, release_at };
        let key = self.held.insert(sequence, &hold, "", part, sent_at);
        self.held.set_status(key, Status::Delayed);
        step.effects.push(Effect::Added(key));
    }

    pub(super) fn wake(&mut self, shelf: u64, step: &mut Step<'_>) {
        for sleeper in self.unshelve(shelf, |sleeper| !is_far_off(sleeper.release_at, step)) {
            self.hold_until_its_time(&sleeper, step);
        }
    }

    fn unshelve(&mut self, shelf: u64, is_taken: impl Fn(&Sleeper) -> bool) -> Vec<Sleeper> {
        let taken = self.shelves.take(shelf, is_taken);
        taken.iter().for_each(|sleeper| self.others.remove(&sleeper.group, 1));
        taken
    }

    pub(super) fn unshelve_all(&mut self, is_taken: impl Fn(&Sleeper) -> bool, mut each: impl FnMut(Sleeper)) {
        for shelf in self.shelves.all().keys().copied().collect::<Vec<_>>() {
            self.unshelve(shelf, &is_taken).into_iter().for_each(&mut each);
        }
    }

    /// `whole` is the only message, or else spans all the `parts`. `topic` is that of the first.
    pub(super) fn hold(
        &mut self,
        hold: &Hold<'_>,
        topic: &str,
        whole: Part,
        parts: Vec<Part>,
        step: &mut Step<'_>,
    ) -> Result<TxnId, Refusal> {
        if parts.iter().chain([&whole]).any(|part| step.partitions.is_dropped(part.placement.id)) {
            return Err(Refusal::TopicDeleted);
        }
        let sequence = self.take_sequence();
        let key = self.held.insert(sequence, hold, topic, whole, step.time);
        self.latecomers.note_half(sequence, hold.fingerprint, step.time);
        if !parts.is_empty() {
            self.add_parts(key, parts.into());
        }
        step.effects.push(Effect::Added(key));
        Ok(self.id(key))
    }

    pub(super) fn add_parts(&mut self, key: HeldKey, parts: Rc<[Part]>) {
        if parts.len() > 1 {
            self.others.add(self.held.group(key), parts.len() - 1);
            self.parts.insert(self.held[key].sequence, parts);
        }
    }

    pub(super) fn decide(&mut self, decide: Decide, step: &mut Step<'_>) -> Result<Option<Outcome>, Refusal> {
        let Decide { verdict, by, .. } = decide;
        let (found, answer) = (self.find(decide.sequence, decide.nonce)?, Answer { time: step.time, verdict, by });
        let goes_on = matches!((verdict, by), (Verdict::Commit, _) | (Verdict::Unknown, Decider::Operator));
        if goes_on && found.is_ok_and(|key| self.is_stranded(key, step.partitions)) {
            return Err(Refusal::TopicDeleted);
        }
        if by != Decider::Sender {
            self.history.add_answer(decide.sequence, answer);
        }
        let key = match found {
            Ok(key) => key,
            Err(outcome) if outcome.is_contradicted_by(verdict) => {
                self.list_conflict(decide, answer, outcome, step);
                return Err(Refusal::Conflict(outcome));
            }
            Err(outcome) => {
                // The first commit's markers may still be on their way.
                step.effects.push(Effect::AwaitsMarkers);
                return Ok(Some(outcome));
            }
        };
        match (verdict, by, self.held[key].status) {
            (Verdict::Commit, _, status) => {
                if status == Status::Withdrawn {
                    self.list_conflict(decide, answer, Outcome::Committed, step);
                }
                self.commit(key, step);
                return Ok(Some(Outcome::Committed));
            }
            (Verdict::Rollback, Decider::Sender | Decider::Operator, _) => {
                self.finish(key, Outcome::RolledBack, step);
                return Ok(Some(Outcome::RolledBack));
            }
            (Verdict::Rollback, Decider::Checker, Status::Pending | Status::Parked) => {
                self.held.set_status(key, Status::Withdrawn)
            }
            (Verdict::Unknown, Decider::Checker, Status::Pending) => {
                self.held[key].checks += 1;
                if self.held[key].checks >= decide.check_max {
                    self.held.set_status(key, Status::Parked);
                }
            }
            (Verdict::Unknown, Decider::Operator, _) => self.held.resume(key),
            _ => return Ok(None),
        }
        self.held[key].since = step.time;
        step.effects.push(Effect::Changed(key));
        Ok(None)
    }

    /// Its undecided twins stay, as one of them may have been sent again on purpose.
    pub(super) fn dismiss(&mut self, decide: Decide, step: &mut Step<'_>) -> Result<Option<Outcome>, Refusal> {
        if let Ok(key) = self.find(decide.sequence, decide.nonce)? {
            self.finish(key, Outcome::Committed, step);
        }
        self.decide(decide, step)
    }

    pub(super) fn release(&mut self, sequence: u64, step: &mut Step<'_>) {
        if let Some(key) = self.find_with(sequence, Status::Delayed) {
            self.deliver(key, step);
        }
    }

    /// Does nothing if a commit got into the log first.
    pub(super) fn lapse(&mut self, sequence: u64, step: &mut Step<'_>) {
        if let Some(key) = self.find_with(sequence, Status::Withdrawn) {
            self.finish(key, Outcome::RolledBack, step);
        }
    }

    /// Parks what is pending for a deleted topic. What was only delayed goes with the topic, as if it had been in it.
    pub(super) fn strand(&mut self, step: &mut Step<'_>) {
        self.unshelve_all(|sleeper| step.partitions.is_dropped(sleeper.partition), drop);
        let stranded: Vec<_> = self.held.keys_from(0).filter(|&key| self.is_stranded(key, step.partitions)).collect();
        for key in stranded {
            match self.held[key].status {
                Status::Delayed => self.finish(key, Outcome::Committed, step),
                Status::Pending => {
                    self.held.set_status(key, Status::Parked);
                    step.effects.push(Effect::Changed(key));
                }
                Status::Parked | Status::Withdrawn => {}
            }
        }
    }

    pub(super) fn take_sequence(&mut self) -> u64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    fn find_with(&self, sequence: u64, status: Status) -> Option<HeldKey> {
        self.held.find(sequence).filter(|&key| self.held[key].status == status)
    }

    /// Twins are copies from a send that the client retried: one delivery settles them all.
    fn commit(&mut self, key: HeldKey, step: &mut Step<'_>) {
        self.latecomers.note_commit(self.held[key].fingerprint, step.time);
        while let Some(twin) = self.held.twin_of(key) {
            self.latecomers.note_commit(self.held[twin].fingerprint, step.time);
            self.finish(twin, Outcome::Committed, step);
        }
        if let Some(parts) = self.take_parts(key) {
            return self.commit_parts(key, &parts, step);
        }
        if self.held[key].release_at == 0 {
            return self.deliver(key, step);
        }
        let Held { partition, envelopes: stored, release_at, .. } = self.held[key];
        if is_far_off(release_at, step) {
            let placement = Placement { id: partition, shard: self.shard };
            return self.commit_parts(key, &[Part { placement, stored, release_at }], step);
        }
        self.held.leave_twins(key);
        self.held.set_status(key, Status::Delayed);
        step.effects.push(Effect::Changed(key));
    }

    fn commit_parts(&mut self, key: HeldKey, parts: &[Part], step: &mut Step<'_>) {
        let (group, sent_at) = (self.held.group(key).clone(), self.held[key].sent_at);
        self.finish(key, Outcome::Committed, step);
        let mut elsewhere = BTreeMap::<_, Vec<_>>::new();
        for part in parts {
            match part.placement.shard == self.shard {
                true => drop(self.place(&group, *part, step)),
                false => elsewhere.entry(part.placement.shard).or_default().push(part.stored.location),
            }
        }
        for (shard, locations) in elsewhere {
            step.markers.send(shard, Content::Envelopes { group: group.clone(), sent_at, locations: locations.into() });
            step.effects.push(Effect::AwaitsMarkers);
        }
    }

    fn deliver(&mut self, key: HeldKey, step: &mut Step<'_>) {
        step.deliver(self.held[key].partition, self.held[key].envelopes);
        self.finish(key, Outcome::Committed, step);
    }

    pub(super) fn finish(&mut self, key: HeldKey, outcome: Outcome, step: &mut Step<'_>) {
        self.take_parts(key);
        let held = self.held.remove(key);
        self.latecomers.held.remove(&held.sequence);
        self.outcomes.remember(held.sequence, held.nonce, outcome, step.time);
        step.effects.push(Effect::Removed(key));
    }

    fn take_parts(&mut self, key: HeldKey) -> Option<Rc<[Part]>> {
        let parts = self.parts.remove(&self.held[key].sequence)?;
        self.others.remove(self.held.group(key), parts.len() - 1);
        Some(parts)
    }

    fn list_conflict(&mut self, decide: Decide, answer: Answer, outcome: Outcome, step: &mut Step<'_>) {
        let txn = TxnId { shard: self.shard, sequence: decide.sequence, nonce: decide.nonce };
        self.history.add_conflict(Conflict { txn, answer, outcome });
        step.effects.push(Effect::Conflict(Conflict { txn, answer, outcome }));
    }
}
