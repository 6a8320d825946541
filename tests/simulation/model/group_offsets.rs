//! A consumer group's offset is the last one acknowledged, or one that arrived after that. One in a round counts only if
//! the round is committed.

use halfpipe::model::{Outcome, PartitionId, Refusal, ShardId};
use halfpipe::shard::GroupOffset;

use super::rising::Rising;
use super::{Model, RoundId, Tick};

#[derive(Clone, Copy)]
struct Commit {
    arrived: Tick,
    acknowledged: Option<Tick>,
    offset: u64,
    round: Option<RoundId>,
}

#[derive(Default)]
pub struct Commits {
    all: Vec<Commit>,
    /// When the latest one that is known to have taken effect arrived.
    in_effect: Rising,
}

impl Model {
    pub(super) fn offset_arrived(&mut self, shard: ShardId, id: PartitionId, offset: u64, round: Option<RoundId>) {
        let commit = Commit { arrived: self.tick, acknowledged: None, offset, round };
        self.group_offsets.entry((shard, id)).or_default().all.push(commit);
    }

    pub(super) fn offset_acknowledged(&mut self, shard: ShardId, id: PartitionId, arrived: Tick) {
        self.ensure_not_deleted(id, arrived);
        let known = self.group_offsets.entry((shard, id)).or_default();
        let commit = known.all.iter_mut().find(|commit| commit.arrived == arrived).expect("it has arrived");
        commit.acknowledged = Some(self.tick);
        if commit.round.is_none() {
            known.in_effect.raise(self.tick, arrived);
        }
    }

    pub(super) fn offset_refused(&mut self, shard: ShardId, id: PartitionId, refusal: &Refusal, arrived: Tick) {
        ensure!(*refusal == Refusal::TopicDeleted, RefusalsAreTrue, "an offset gets {refusal:?}");
        self.ensure_may_be_deleted([id]);
        self.forget_offset(shard, id, arrived);
    }

    pub(super) fn forget_offset(&mut self, shard: ShardId, id: PartitionId, arrived: Tick) {
        self.group_offsets.entry((shard, id)).or_default().all.retain(|commit| commit.arrived != arrived);
    }

    pub(super) fn group_offset_told(&mut self, shard: ShardId, told: &GroupOffset, arrived: Tick) {
        let (id, offset) = (told.partition, told.committed.as_ref().map(|committed| committed.offset));
        match offset {
            Some(_) => self.ensure_not_deleted(id, arrived),
            None if self.may_be_deleted(id) => return,
            None => {}
        }
        self.group_offsets.entry((shard, id)).or_default();
        let known = &self.group_offsets[&(shard, id)];
        let in_rounds = || known.all.iter().filter_map(|commit| Some((commit, commit.round?)));
        let may_be_open = in_rounds().any(|(_, round)| !self.rounds[round].was_closed(arrived));
        ensure!(may_be_open || !told.is_unstable, NoTransactionHangs, "the group's offset in {id:?} stays unstable");

        let mut since = known.in_effect.at(arrived);
        for (commit, round) in in_rounds().filter(|(it, _)| it.acknowledged.is_some_and(|tick| tick < arrived)) {
            if told.is_unstable && !self.rounds[round].was_closed(arrived) {
                continue;
            }
            let is_over = self.may_have_ended(round) || known.all.iter().any(|it| self.may_replace(it, commit.arrived));
            ensure!(is_over, AllOrNothing, "the group's offset in {id:?} is stable, and round {round} is open");
            if self.rounds[round].outcome == Some(Outcome::Committed) {
                since = since.max(commit.arrived);
            }
        }
        let Some(&commit) = known.all.iter().find(|it| Some(it.offset) == offset && self.may_replace(it, since)) else {
            return ensure!(
                offset.is_none() && since == 0,
                AcknowledgedIsDurable,
                "the group is at {offset:?} in {id:?}"
            );
        };
        self.group_offsets.entry((shard, id)).or_default().in_effect.raise(self.tick, commit.arrived);
        commit.round.into_iter().for_each(|round| self.learn_round(round, Outcome::Committed));
    }

    /// Whether it may have taken effect behind one that arrived at that tick. A round's may have waited for the last round.
    fn may_replace(&self, commit: &Commit, tick: Tick) -> bool {
        match commit.round {
            Some(round) => self.may_end_as(round, Outcome::Committed) && !self.rounds[round].was_closed(tick),
            None if self.is_of_cluster() => commit.acknowledged.is_none_or(|acknowledged| acknowledged > tick),
            None => commit.arrived >= tick,
        }
    }
}
