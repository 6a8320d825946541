//! A consumer group's offset is the last one acknowledged, or one that arrived after that.

use halfpipe::model::{PartitionId, ShardId};

use super::rising::Rising;
use super::{Model, Tick};

#[derive(Default)]
pub struct GroupOffset {
    /// By when they arrived.
    commits: Vec<(Tick, u64)>,
    /// When the latest one that is known to have taken effect arrived.
    in_effect: Rising,
}

impl GroupOffset {
    pub(super) fn arrived(&mut self, tick: Tick, offset: u64) {
        self.commits.push((tick, offset));
    }

    pub(super) fn acknowledged(&mut self, tick: Tick, arrived: Tick) {
        self.in_effect.raise(tick, arrived);
    }

    pub(super) fn refused(&mut self, arrived: Tick) {
        self.commits.retain(|&(tick, _)| tick != arrived);
    }
}

impl Model {
    pub(super) fn group_offset_told(&mut self, shard: ShardId, id: PartitionId, told: Option<u64>, arrived: Tick) {
        match told {
            Some(_) => self.ensure_not_deleted(id, arrived),
            None if self.may_be_deleted(id) => return,
            None => {}
        }
        let known = self.group_offsets.entry((shard, id)).or_default();
        let since = known.in_effect.at(arrived);
        match known.commits.iter().find(|&&(tick, offset)| tick >= since && Some(offset) == told) {
            Some(&(tick, _)) => known.in_effect.raise(self.tick, tick),
            None => ensure!(told.is_none() && since == 0, AcknowledgedIsDurable, "the group is at {told:?} in {id:?}"),
        }
    }
}
