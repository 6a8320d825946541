//! Half messages: each outcome needs a verdict that allows it, and then never changes.

use halfpipe::model::{Decider, Millis, Outcome, Refusal, TxnId, TxnState, Verdict, Waiting};
use halfpipe::shard::{Check, Story};

use super::{Model, Send, SendId, Tick};
use crate::plan::DAY;

pub(super) const OUTCOMES_ARE_KEPT_FOR: Millis = DAY;

pub struct Half {
    txn: TxnId,
    send: SendId,
    /// The commits that have arrived and were not refused.
    commits: u32,
    /// The earliest times at which these arrived.
    rollback: Option<Millis>,
    withdrawal: Option<Millis>,
    outcome: Option<(Outcome, Tick)>,
}

impl Half {
    pub fn may_be_committed(&self) -> bool {
        self.commits > 0 && !matches!(self.outcome, Some((Outcome::RolledBack, _)))
    }
}

impl Model {
    pub fn send_of(&self, txn: TxnId) -> &Send {
        &self.sends[self.half(txn).send]
    }

    pub fn checked(&mut self, check: &Check, since: Tick) {
        self.tick += 1;
        self.learn_from_envelopes(check.txn, &check.envelopes);
        self.ensure_open(check.txn, since + 1);
        self.ensure_spent(check.txn, check.attempt - 1);
    }

    /// A checker has answered "unknown", or one whose silence means that has been asked.
    pub fn may_spend_check(&mut self, txn: TxnId) {
        *self.unknowns.entry((txn.shard, txn.sequence)).or_default() += 1;
    }

    fn unknowns(&self, txn: TxnId) -> u32 {
        self.unknowns.get(&(txn.shard, txn.sequence)).copied().unwrap_or(0)
    }

    fn ensure_spent(&self, txn: TxnId, checks: u32) {
        ensure!(checks <= self.unknowns(txn), NoHalfMessageIsGivenUp, "{txn:?} has spent {checks} checks");
    }

    pub(super) fn half(&self, txn: TxnId) -> &Half {
        &self.halves[&(txn.shard, txn.sequence)]
    }

    fn half_mut(&mut self, txn: TxnId) -> &mut Half {
        self.halves.get_mut(&(txn.shard, txn.sequence)).expect("clients name only ids that they were told")
    }

    pub(super) fn learn_half(&mut self, txn: TxnId, id: SendId) {
        if let Some(known) = self.halves.get(&(txn.shard, txn.sequence)) {
            return ensure!((known.txn, known.send) == (txn, id), AcknowledgedIsDurable, "{txn:?} is given out again");
        }
        let send = &mut self.sends[id];
        send.halves.push(txn);
        let most = if send.once.is_some() { send.copies.min(1) } else { send.copies };
        let is_possible = send.is_half && send.halves.len() <= most as usize;
        ensure!(is_possible, CommittedExactlyOnce, "send {id} has become {:?}", send.halves);
        let (commits, rollback, withdrawal, outcome) = Default::default();
        let half = Half { txn, send: id, commits, rollback, withdrawal, outcome };
        self.halves.insert((txn.shard, txn.sequence), half);
        self.transactions.push(txn);
    }

    fn learn_from_envelopes(&mut self, txn: TxnId, envelopes: &[u8]) {
        let id = self.letters[self.recognise(envelopes)].send;
        let rest = self.letters_of(id).iter().try_fold(envelopes, |rest, letter| rest.strip_prefix(&*letter.envelope));
        ensure!(rest == Some(&[]), DamageIsNeverServed, "{txn:?} does not hold what was sent");
        self.learn_half(txn, id);
    }

    pub(super) fn verdict_arrived(&mut self, txn: TxnId, verdict: Verdict, by: Decider) {
        let (now, half) = (self.moment(), self.half_mut(txn));
        let earliest = |time: Option<Millis>| Some(time.map_or(now.time, |time| time.min(now.time)));
        match (verdict, by) {
            (Verdict::Commit, _) => {
                half.commits += 1;
                let id = half.send;
                let first = self.sends[id].first_commit.get_or_insert(now);
                first.time = first.time.min(now.time);
            }
            (Verdict::Rollback, Decider::Checker) => half.withdrawal = earliest(half.withdrawal),
            (Verdict::Rollback, _) => half.rollback = earliest(half.rollback),
            (Verdict::Unknown, Decider::Checker) => self.may_spend_check(txn),
            (Verdict::Unknown, _) => {}
        }
    }

    pub(super) fn verdict_accepted(
        &mut self,
        txn: TxnId,
        verdict: Verdict,
        by: Decider,
        outcome: Option<Outcome>,
        arrived: Tick,
    ) {
        let is_in_the_table = match verdict {
            Verdict::Commit => outcome == Some(Outcome::Committed),
            Verdict::Rollback => outcome == Some(Outcome::RolledBack) || (outcome.is_none() && by == Decider::Checker),
            Verdict::Unknown => true,
        };
        ensure!(is_in_the_table, DecisionsFollowTheTable, "{verdict:?} by {by:?} leaves {txn:?} {outcome:?}");
        match outcome {
            Some(outcome) => self.learn_outcome(txn, outcome),
            None => self.ensure_open(txn, arrived),
        }
        // A commit is answered only when every shard has its messages.
        if verdict == Verdict::Commit {
            let undelayed = self.send_of(txn).letters.clone().filter(|&letter| self.letters[letter].delay == 0);
            undelayed.collect::<Vec<_>>().into_iter().for_each(|letter| self.land(letter));
        }
    }

    pub(super) fn forget_verdict(&mut self, txn: TxnId, verdict: Verdict) {
        self.half_mut(txn).commits -= u32::from(verdict == Verdict::Commit);
    }

    pub(super) fn verdict_refused(&mut self, txn: TxnId, verdict: Verdict, refusal: &Refusal) {
        self.forget_verdict(txn, verdict);
        match (verdict, refusal) {
            (Verdict::Commit, &Refusal::Conflict(outcome @ Outcome::RolledBack))
            | (Verdict::Rollback, &Refusal::Conflict(outcome @ Outcome::Committed)) => self.learn_outcome(txn, outcome),
            (Verdict::Commit | Verdict::Unknown, Refusal::TopicDeleted) => {
                self.ensure_may_be_deleted(self.partitions_of(self.half(txn).send));
            }
            _ => self.transaction_not_found(txn, refusal),
        }
    }

    pub(super) fn transaction_not_found(&self, txn: TxnId, refusal: &Refusal) {
        let half = self.half(txn);
        let verdicts = [self.sends[half.send].first_commit.map(|first| first.time), half.rollback, half.withdrawal];
        let is_old = verdicts.into_iter().flatten().any(|time| time + OUTCOMES_ARE_KEPT_FOR <= self.latest_clock);
        let is_lost = self.losses.outcomes.contains(&txn.shard) && verdicts.iter().any(Option::is_some);
        ensure!(
            *refusal == Refusal::TooOldToKnow && (is_old || is_lost),
            NoHalfMessageIsGivenUp,
            "{txn:?} gets {refusal:?}"
        );
    }

    pub(super) fn story_told(&mut self, story: &Story, arrived: Tick) {
        let Story { txn, state, .. } = *story;
        match state {
            TxnState::Pending if story.waiting == Some(Waiting::Producer) => {
                return self.listed_as_open(story, arrived);
            }
            TxnState::Committed | TxnState::Delayed => return self.learn_outcome(txn, Outcome::Committed),
            TxnState::RolledBack => return self.learn_outcome(txn, Outcome::RolledBack),
            TxnState::Pending | TxnState::Parked | TxnState::Withdrawn => {}
        }
        self.learn_from_envelopes(txn, &story.envelopes);
        self.ensure_open(txn, arrived);
        self.ensure_spent(txn, story.checks.into());
        let half = self.half(txn);
        let has_cause = match state {
            TxnState::Withdrawn => half.withdrawal.is_some(),
            TxnState::Parked if self.unknowns(txn) < self.plan.settings.check_max.into() => {
                self.partitions_of(half.send).any(|partition| self.may_be_deleted(partition))
            }
            _ => true,
        };
        ensure!(has_cause, NoHalfMessageIsGivenUp, "{txn:?} is {state} without cause");
    }

    fn learn_outcome(&mut self, txn: TxnId, outcome: Outcome) {
        let half = self.half(txn);
        let (id, window) = (half.send, self.plan.settings.late_commit_window);
        if let Some((known, _)) = half.outcome {
            return ensure!(known == outcome, AcknowledgedIsDurable, "{txn:?} was {known}, and is now {outcome}");
        }
        let has_cause = match outcome {
            Outcome::Committed => self.deliverable_since(id).is_some(),
            Outcome::RolledBack => {
                half.rollback.is_some() || half.withdrawal.is_some_and(|time| time + window <= self.latest_clock)
            }
        };
        ensure!(has_cause, DecisionsFollowTheTable, "{txn:?} is {outcome} without cause");
        self.half_mut(txn).outcome = Some((outcome, self.tick));
        if outcome == Outcome::Committed {
            self.make_certain(id);
        }
        let is_undone = self.sends[id].certain_since.is_some() && self.deliverable_since(id).is_none();
        ensure!(!is_undone, OnlyCommittedIsDelivered, "{txn:?} was delivered, and is {outcome}");
    }

    /// For a request that arrived at that tick, and has found the transaction undecided.
    fn ensure_open(&self, txn: TxnId, arrived: Tick) {
        let decided = |&txn: &TxnId| self.half(txn).outcome.filter(|&(_, tick)| tick < arrived).map(|it| it.0);
        ensure!(decided(&txn).is_none(), AcknowledgedIsDurable, "{txn:?} was decided, and is open again");
        let has_committed_twin = self.send_of(txn).halves.iter().any(|twin| decided(twin) == Some(Outcome::Committed));
        ensure!(!has_committed_twin, CommittedExactlyOnce, "{txn:?} is open, and its twin is committed");
    }
}
