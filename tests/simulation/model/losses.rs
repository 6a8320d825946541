//! What salvage says that it gave up. Only that may be missing afterwards.

use std::ops::Range;

use halfpipe::model::{PartitionId, ShardId, TxnId};
use halfpipe::offline::{Loss, Owner};

use super::Model;
use super::rounds::Round;
use super::sends::{Letter, LetterId};

#[derive(Default)]
pub struct Losses {
    offsets: Vec<(PartitionId, Range<u64>)>,
    pub outcomes: Vec<ShardId>,
    logs: Vec<ShardId>,
    aborted: Vec<TxnId>,
}

impl Losses {
    pub fn touch(&self, partition: PartitionId) -> bool {
        self.offsets.iter().any(|(other, _)| *other == partition)
    }

    pub fn cover(&self, partition: PartitionId, gap: Range<u64>) -> bool {
        let holding = |offset| self.offsets.iter().find(|(id, lost)| *id == partition && lost.contains(&offset));
        gap.is_empty() || holding(gap.start).is_some_and(|(_, lost)| self.cover(partition, lost.end..gap.end))
    }

    /// Salvage aborts it where it is open, although it may be committed elsewhere.
    pub fn may_have_aborted(&self, round: &Round) -> bool {
        let is_it = |txn: TxnId| round.txn.unwrap_or(TxnId::of_producer(round.producer, txn.sequence)) == txn;
        self.aborted.iter().copied().any(is_it)
    }

    pub fn may_include(&self, letter: &Letter) -> bool {
        let partition = letter.partition.id;
        letter.offset.map_or(self.touch(partition), |offset| self.cover(partition, offset..offset + 1))
    }
}

impl Model {
    pub fn lose(&mut self, loss: &Loss) {
        match *loss {
            Loss::Messages { partition, ref offsets } | Loss::Body(Owner::Offsets { partition, ref offsets }) => {
                self.losses.offsets.push((partition, offsets.clone()));
            }
            Loss::Outcomes(shard) => self.losses.outcomes.push(shard),
            Loss::Log { shard, .. } => self.lose_log(shard),
            Loss::Aborted(txn) => self.losses.aborted.push(txn),
            Loss::Body(_) | Loss::Logged { .. } | Loss::State(_) => {}
        }
    }

    /// A held message whose delivery was in a lost log is delivered again, although a segment may have it.
    pub(super) fn allow_second_delivery(&mut self, id: LetterId) {
        let letter = &mut self.letters[id];
        if self.losses.logs.contains(&letter.partition.shard) && (self.sends[letter.send].is_half || letter.delay > 0) {
            (letter.offset, letter.seen) = (None, None);
        }
    }

    /// Of that shard's partitions, all that still holds is what each offset meant.
    fn lose_log(&mut self, shard: ShardId) {
        self.losses.logs.push(shard);
        self.doubt_all_topics();
        self.close_rounds(|_| true);
        for placement in self.all_partitions().into_iter().filter(|placement| placement.shard == shard) {
            self.losses.offsets.push((placement.id, 0..u64::MAX));
            let partition = self.partition_mut(placement.id);
            (partition.start, partition.stable_end, partition.end) = Default::default();
        }
        for letter in self.letters.iter_mut().filter(|letter| letter.partition.shard == shard) {
            (letter.offset, letter.seen) = (None, None);
        }
    }
}
