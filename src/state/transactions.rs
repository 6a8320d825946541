//! The life of a held message.
//!
//! | One that is | gets a commit | gets its sender's rollback | gets a checker's rollback |
//! |---|---|---|---|
//! | pending or parked | committed | rolled back | withdrawn |
//! | withdrawn | committed, and listed as a conflict | rolled back | no change |
//! | committed | no change | conflict | conflict |
//! | rolled back | conflict | no change | no change |
//!
//! A checker that finds nothing may have looked before the local transaction committed, while a commit is positive
//! evidence. That is why a checker's rollback is not final until the late-commit window has closed.

use std::collections::VecDeque;

use super::outcomes::Outcomes;
use super::record::{Decide, Hold};
use super::{Effect, HeldKey, HeldMessages, Partitions, Status, Stored};
use crate::model::{Decider, Millis, Outcome, PartitionId, Refusal, ShardId, TxnId, Verdict};

const CONFLICTS_LISTED: usize = 1000;

/// Two answers about one transaction that contradict each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub txn: TxnId,
    pub time: Millis,
    /// The later answer, and who gave it.
    pub verdict: Verdict,
    pub by: Decider,
    /// What stands.
    pub outcome: Outcome,
}

/// What the application of one record works on.
pub(super) struct Step<'a> {
    pub partitions: &'a mut Partitions,
    pub time: Millis,
    pub effects: &'a mut Vec<Effect>,
}

impl Step<'_> {
    pub fn deliver(&mut self, partition: PartitionId, message: Stored) {
        self.partitions.append(partition, message, self.time);
        if self.effects.last() != Some(&Effect::Grew(partition)) {
            self.effects.push(Effect::Grew(partition));
        }
    }
}

pub struct Transactions {
    shard: ShardId,
    next_sequence: u64,
    held: HeldMessages,
    outcomes: Outcomes,
    conflict_count: u64,
    conflicts: VecDeque<Conflict>,
}

impl Transactions {
    pub(super) fn new(shard: ShardId) -> Self {
        Self {
            shard,
            next_sequence: 0,
            held: HeldMessages::default(),
            outcomes: Outcomes::default(),
            conflict_count: 0,
            conflicts: VecDeque::new(),
        }
    }

    pub fn held(&self) -> &HeldMessages {
        &self.held
    }

    pub fn id(&self, key: HeldKey) -> TxnId {
        TxnId { shard: self.shard, sequence: self.held[key].sequence, nonce: self.held[key].nonce }
    }

    /// How many conflicts there have been, and the latest of them.
    pub fn conflicts(&self) -> (u64, &VecDeque<Conflict>) {
        (self.conflict_count, &self.conflicts)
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

    pub(super) fn hold(&mut self, hold: &Hold<'_>, message: Stored, step: &mut Step<'_>) -> TxnId {
        let key = self.held.insert(self.next_sequence, hold, message, step.time);
        self.next_sequence += 1;
        step.effects.push(Effect::Changed(key));
        self.id(key)
    }

    pub(super) fn decide(&mut self, decide: Decide, step: &mut Step<'_>) -> Result<Option<Outcome>, Refusal> {
        let key = match (self.find(decide.sequence, decide.nonce)?, decide.verdict) {
            (Ok(key), _) => key,
            (Err(outcome @ Outcome::Committed), Verdict::Rollback)
            | (Err(outcome @ Outcome::RolledBack), Verdict::Commit) => {
                self.list_conflict(decide, outcome, step);
                return Err(Refusal::Conflict(outcome));
            }
            (Err(outcome), _) => return Ok(Some(outcome)),
        };
        let held = &mut self.held[key];
        match (decide.verdict, decide.by, held.status) {
            (Verdict::Commit, _, status) => {
                if status == Status::Withdrawn {
                    self.list_conflict(decide, Outcome::Committed, step);
                }
                self.commit(key, step);
                return Ok(Some(Outcome::Committed));
            }
            (Verdict::Rollback, Decider::Sender, _) => {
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

    fn find_with(&self, sequence: u64, status: Status) -> Option<HeldKey> {
        self.held.find(sequence).filter(|&key| self.held[key].status == status)
    }

    /// Twins are copies from a send that the client retried: one delivery settles them all.
    fn commit(&mut self, key: HeldKey, step: &mut Step<'_>) {
        while let Some(twin) = self.held.twin_of(key) {
            self.finish(twin, Outcome::Committed, step);
        }
        if self.held[key].release_at <= step.time {
            return self.deliver(key, step);
        }
        self.held.leave_twins(key);
        self.held[key].status = Status::Delayed;
        step.effects.push(Effect::Changed(key));
    }

    fn deliver(&mut self, key: HeldKey, step: &mut Step<'_>) {
        step.deliver(self.held[key].partition, self.held[key].message);
        self.finish(key, Outcome::Committed, step);
    }

    fn finish(&mut self, key: HeldKey, outcome: Outcome, step: &mut Step<'_>) {
        let held = self.held.remove(key);
        self.outcomes.remember(held.sequence, held.nonce, outcome, step.time);
        step.effects.push(Effect::Removed(key));
    }

    fn list_conflict(&mut self, decide: Decide, outcome: Outcome, step: &mut Step<'_>) {
        let txn = TxnId { shard: self.shard, sequence: decide.sequence, nonce: decide.nonce };
        let conflict = Conflict { txn, time: step.time, verdict: decide.verdict, by: decide.by, outcome };
        if self.conflicts.len() == CONFLICTS_LISTED {
            self.conflicts.pop_front();
        }
        self.conflicts.push_back(conflict);
        self.conflict_count += 1;
        step.effects.push(Effect::Conflict(conflict));
    }
}
