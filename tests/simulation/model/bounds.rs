//! Where a partition starts and ends, and how far readers of what is committed may go.

use halfpipe::model::{Outcome, PartitionId, Placement, Refusal};
use halfpipe::shard::{Bounds, Reader, Seek};

use super::{Model, Part, RoundId, Tick};

impl Model {
    pub(super) fn sought(&mut self, id: PartitionId, seek: Seek, offset: u64, arrived: Tick) {
        self.ensure_not_deleted(id, arrived);
        match seek {
            Seek::Start => self.learn_start(id, offset, arrived),
            Seek::End => self.learn_stable_end(id, offset, arrived),
            Seek::Time(time) => self.sought_time(id, time, offset, arrived),
            Seek::Handle(_) => unreachable!("no client asks that"),
        }
    }

    pub(super) fn peeked(&mut self, id: PartitionId, bounds: &Result<Bounds, Refusal>, arrived: Tick) {
        let Bounds { start, stable_end, end, messages_end, blocked_by, .. } = match bounds {
            Ok(bounds) => *bounds,
            Err(Refusal::TopicDeleted) => return self.ensure_may_be_deleted([id]),
            Err(refusal) => broken!(RefusalsAreTrue, "a peek gets {refusal:?}"),
        };
        self.ensure_not_deleted(id, arrived);
        self.learn_start(id, start, arrived);
        self.learn_end(id, end, arrived);
        self.learn_stable_end(id, stable_end, arrived);
        let is_in_order = (start..=end).contains(&stable_end) && (stable_end == end || blocked_by.is_some());
        ensure!(is_in_order && messages_end <= end, OffsetsKeepTheirMeaning, "{id:?} has {bounds:?}");

        let (partition, last) = (&self.partitions[&id], messages_end.wrapping_sub(1));
        let was_delivered = |(_, &letter): (_, &usize)| self.letters[letter].delivered.is_some_and(|at| at < arrived);
        let is_right = !partition.by_offset.range(messages_end..).any(was_delivered)
            && !partition.markers.contains_key(&last)
            && partition.by_offset.get(&last).is_none_or(|&it| self.may_be(self.letters[it].send, Outcome::Committed));
        ensure!(is_right || self.losses.touch(id), OffsetsKeepTheirMeaning, "messages of {id:?} end at {messages_end}");
    }

    /// For a peek that has no answer, although the broker has nothing left to do.
    pub fn ensure_nothing_behind(&self, Placement { id, .. }: Placement, offset: u64, reader: Reader) {
        let partition = &self.partitions[&id];
        let end = if reader == Reader::Uncommitted { &partition.end } else { &partition.stable_end };
        ensure!(end.latest() <= offset, WorkFinishes, "a peek at offset {offset} of {id:?} is not woken");
    }

    pub(super) fn trim_arrived(&mut self, id: PartitionId, to: Option<u64>) {
        let tick = self.tick;
        self.partition_mut(id).trims.push((tick, to.unwrap_or(u64::MAX)));
    }

    pub(super) fn trimmed(&mut self, id: PartitionId, to: Option<u64>, arrived: Tick) {
        self.ensure_not_deleted(id, arrived);
        let (tick, partition) = (self.tick, self.partition_mut(id));
        let start = to.unwrap_or(partition.end.at(arrived));
        partition.start.raise(tick, start);
        partition.end.raise(tick, start);
    }

    pub(super) fn trim_refused(&mut self, id: PartitionId, to: Option<u64>, arrived: Tick) {
        let partition = self.partition_mut(id);
        partition.trims.retain(|&(tick, _)| tick != arrived);
        ensure!(to > Some(partition.end.at(arrived)), RefusalsAreTrue, "{id:?} is said to end before {to:?}");
    }

    pub(super) fn learn_start(&mut self, id: PartitionId, start: u64, arrived: Tick) {
        let (tick, partition) = (self.tick, self.partition_mut(id));
        let (known, checked) = (partition.start.at(arrived), partition.start.latest());
        ensure!(start >= known, OffsetsKeepTheirMeaning, "{id:?} began at {known}, and now begins at {start}");
        partition.start.raise(tick, start);
        self.ensure_may_have_expired(id, checked.min(start)..start);
    }

    pub(super) fn learn_end(&mut self, id: PartitionId, end: u64, arrived: Tick) {
        let (tick, partition) = (self.tick, self.partition_mut(id));
        let known = partition.end.at(arrived);
        ensure!(end >= known, AcknowledgedIsDurable, "{id:?} had {known} offsets, and now ends at {end}");
        partition.end.raise(tick, end);
    }

    /// Only a round that may still be open can keep it from the end. So what is acknowledged can be read at once.
    pub(super) fn learn_stable_end(&mut self, id: PartitionId, end: u64, arrived: Tick) {
        let partition = &self.partitions[&id];
        if partition.rounds.is_empty() {
            self.learn_end(id, end, arrived);
        } else if end < partition.end.at(arrived) {
            let is_blocked = partition.rounds.iter().any(|&round| self.may_block(round, id, end, arrived));
            ensure!(is_blocked, NoTransactionHangs, "readers of {id:?} stop at {end}, where no round is open");
        }
        let (tick, partition) = (self.tick, self.partition_mut(id));
        let known = partition.stable_end.at(arrived);
        ensure!(end >= known, AcknowledgedIsDurable, "{id:?} was stable up to {known}, and is now up to {end}");
        partition.stable_end.raise(tick, end);
        partition.end.raise(tick, end);
    }

    fn may_block(&self, round: RoundId, id: PartitionId, end: u64, arrived: Tick) -> bool {
        let may_lie_there = |part: &Part| {
            let Part::Batch(send) = *part else { return false };
            let first = &self.letters_of(send)[0];
            first.partition.id == id && self.deliverable_since(send).is_some() && first.offset <= Some(end)
        };
        !self.rounds[round].was_closed(arrived) && self.rounds[round].parts.iter().any(may_lie_there)
    }
}
