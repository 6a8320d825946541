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
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use super::outcomes::Outcomes;
use super::record::{Decide, Hold};
use super::{Content, Effect, HeldKey, HeldMessages, History, Markers, Partitions, Sent, Status, Stored};
use crate::model::{
    Answer, Conflict, Decider, Millis, Outcome, PartitionId, Placement, Refusal, ShardId, TxnId, Verdict,
};

/// One message of a record.
#[derive(Clone, Copy)]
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

pub struct Transactions {
    shard: ShardId,
    next_sequence: u64,
    held: HeldMessages,
    /// By sequence, for the transactions that have more than one message.
    parts: HashMap<u64, Vec<Part>>,
    /// How many of those there are beyond the first of each: in all, and by group.
    extra_parts: (usize, HashMap<Arc<str>, usize>),
    outcomes: Outcomes,
    history: History,
}

impl Transactions {
    pub(super) fn new(shard: ShardId) -> Self {
        let (held, parts, extra_parts, outcomes, history) = Default::default();
        Self { shard, next_sequence: 0, held, parts, extra_parts, outcomes, history }
    }

    pub fn held(&self) -> &HeldMessages {
        &self.held
    }

    /// The messages that are held, for one group or for all.
    pub fn message_count(&self, group: Option<&str>) -> usize {
        match group {
            Some(group) => self.held.count_in_group(group) + self.extra_parts.1.get(group).unwrap_or(&0),
            None => self.held.count() + self.extra_parts.0,
        }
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

    /// Whether one of its topics has been deleted.
    pub fn is_stranded(&self, key: HeldKey, partitions: &Partitions) -> bool {
        let held = &self.held[key];
        let parts = self.parts.get(&held.sequence).map_or(&[][..], Vec::as_slice);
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
        let key = self.insert(&Hold { group, nonce: 0, fingerprint: 0, check_after: None }, "", part, step);
        self.held[key].status = Status::Delayed;
        Ok(Sent::Held(self.id(key)))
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
        let key = self.insert(hold, topic, whole, step);
        if !parts.is_empty() {
            self.extra_parts.0 += parts.len() - 1;
            *self.extra_parts.1.entry(self.held.group(key).clone()).or_default() += parts.len() - 1;
            self.parts.insert(self.held[key].sequence, parts);
        }
        Ok(self.id(key))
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
        let key = match (found, verdict) {
            (Ok(key), _) => key,
            (Err(outcome @ Outcome::Committed), Verdict::Rollback)
            | (Err(outcome @ Outcome::RolledBack), Verdict::Commit) => {
                self.list_conflict(decide, answer, outcome, step);
                return Err(Refusal::Conflict(outcome));
            }
            (Err(outcome), _) => {
                // The first commit's markers may still be on their way.
                step.effects.push(Effect::AwaitsMarkers);
                return Ok(Some(outcome));
            }
        };
        let held = &mut self.held[key];
        match (verdict, by, held.status) {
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
            (Verdict::Rollback, Decider::Checker, Status::Pending | Status::Parked) => held.status = Status::Withdrawn,
            (Verdict::Unknown, Decider::Checker, Status::Pending) => {
                held.checks += 1;
                if held.checks >= decide.check_max {
                    held.status = Status::Parked;
                }
            }
            (Verdict::Unknown, Decider::Operator, _) => held.resume(),
            _ => return Ok(None),
        }
        held.since = step.time;
        step.effects.push(Effect::Changed(key));
        Ok(None)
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
        let stranded: Vec<_> = self.held.keys_from(0).filter(|&key| self.is_stranded(key, step.partitions)).collect();
        for key in stranded {
            match self.held[key].status {
                Status::Delayed => self.finish(key, Outcome::Committed, step),
                Status::Pending => {
                    self.held[key].status = Status::Parked;
                    step.effects.push(Effect::Changed(key));
                }
                Status::Parked | Status::Withdrawn => {}
            }
        }
    }

    fn insert(&mut self, hold: &Hold<'_>, topic: &str, part: Part, step: &mut Step<'_>) -> HeldKey {
        let key = self.held.insert(self.next_sequence, hold, topic, part, step.time);
        self.next_sequence += 1;
        step.effects.push(Effect::Added(key));
        key
    }

    fn find_with(&self, sequence: u64, status: Status) -> Option<HeldKey> {
        self.held.find(sequence).filter(|&key| self.held[key].status == status)
    }

    /// Twins are copies from a send that the client retried: one delivery settles them all.
    fn commit(&mut self, key: HeldKey, step: &mut Step<'_>) {
        while let Some(twin) = self.held.twin_of(key) {
            self.finish(twin, Outcome::Committed, step);
        }
        if let Some(parts) = self.take_parts(key) {
            return self.commit_parts(key, &parts, step);
        }
        if self.held[key].release_at == 0 {
            return self.deliver(key, step);
        }
        self.held.leave_twins(key);
        self.held[key].status = Status::Delayed;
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

    fn finish(&mut self, key: HeldKey, outcome: Outcome, step: &mut Step<'_>) {
        self.take_parts(key);
        let held = self.held.remove(key);
        self.outcomes.remember(held.sequence, held.nonce, outcome, step.time);
        step.effects.push(Effect::Removed(key));
    }

    fn take_parts(&mut self, key: HeldKey) -> Option<Vec<Part>> {
        let parts = self.parts.remove(&self.held[key].sequence)?;
        let (total, by_group) = &mut self.extra_parts;
        *total -= parts.len() - 1;
        if let Entry::Occupied(mut of_group) = by_group.entry(self.held.group(key).clone()) {
            *of_group.get_mut() -= parts.len() - 1;
            if *of_group.get() == 0 {
                of_group.remove();
            }
        }
        Some(parts)
    }

    fn list_conflict(&mut self, decide: Decide, answer: Answer, outcome: Outcome, step: &mut Step<'_>) {
        let txn = TxnId { shard: self.shard, sequence: decide.sequence, nonce: decide.nonce };
        self.history.add_conflict(Conflict { txn, answer, outcome });
        step.effects.push(Effect::Conflict(Conflict { txn, answer, outcome }));
    }
}
