//! Partitions: which message has which offset.

use std::collections::BTreeMap;

use halfpipe::model::{Outcome, PartitionId, Placement, Retention};

use super::rising::Rising;
use super::sends::LetterId;
use super::{Model, RoundId, SendId, Tick};

pub struct Partition {
    pub topic: PartitionId,
    /// The shortest that it may ever have had.
    pub retention: Retention,
    /// All that were ever composed for it.
    pub addressed: Vec<LetterId>,
    pub by_offset: BTreeMap<u64, LetterId>,
    /// How many are known to have an offset, even if not which.
    landed: u64,
    pub start: Rising,
    pub end: Rising,
    pub stable_end: Rising,
    pub read_up_to: u64,
    /// Those that have a batch for it. Each may leave a marker.
    pub rounds: Vec<RoundId>,
    /// By offset, with their producer ids.
    pub markers: BTreeMap<u64, (Option<i64>, Outcome)>,
    /// When each arrived, and up to which offset it goes.
    pub trims: Vec<(Tick, u64)>,
}

impl Partition {
    pub fn new(topic: PartitionId, retention: Retention) -> Self {
        let (addressed, by_offset, landed, start, end, stable_end, read_up_to, rounds, markers, trims) =
            Default::default();
        Self {
            topic,
            retention,
            addressed,
            by_offset,
            landed,
            start,
            end,
            stable_end,
            read_up_to,
            rounds,
            markers,
            trims,
        }
    }
}

impl Model {
    /// How far a consumer that began at the start has got.
    pub fn read_up_to(&self, partition: Placement) -> u64 {
        self.partitions[&partition.id].read_up_to
    }

    pub fn has_rounds(&self, partition: Placement) -> bool {
        !self.partitions[&partition.id].rounds.is_empty()
    }

    pub(super) fn partition_mut(&mut self, id: PartitionId) -> &mut Partition {
        self.partitions.get_mut(&id).expect("clients name only partitions that they were told")
    }

    /// The letter has some offset by now, unless its topic is deleted.
    pub(super) fn land(&mut self, id: LetterId) {
        let (tick, letter) = (self.tick, &mut self.letters[id]);
        let (was_known, partition) = (std::mem::replace(&mut letter.has_landed, true), letter.partition.id);
        if !was_known && !self.may_be_deleted(partition) {
            let partition = self.partition_mut(partition);
            partition.landed += 1;
            partition.end.raise(tick, partition.landed);
        }
    }

    pub(super) fn place_all(&mut self, id: SendId, first_offset: u64) {
        let is_new = self.letters_of(id)[0].offset.is_none();
        self.sends[id].letters.clone().zip(first_offset..).for_each(|(letter, offset)| self.place(letter, offset));
        if is_new {
            self.ensure_sequence(id);
        }
    }

    pub(super) fn place(&mut self, id: LetterId, offset: u64) {
        let (tick, letter) = (self.tick, &mut self.letters[id]);
        let (send, at) = (letter.send, letter.partition.id);
        if let Some(known) = letter.offset.replace(offset) {
            return ensure!(known == offset, CommittedExactlyOnce, "message {id} has offsets {known} and {offset}");
        }
        let Some(since) = self.deliverable_since(send) else {
            broken!(OnlyCommittedIsDelivered, "message {id} of send {send} is at offset {offset} of {at:?}")
        };
        let partition = self.partition_mut(at);
        if let Some(other) = partition.by_offset.insert(offset, id).filter(|&other| other != id) {
            broken!(OffsetsKeepTheirMeaning, "offset {offset} of {at:?} was message {other}, and is now {id}");
        }
        ensure!(!partition.markers.contains_key(&offset), OffsetsKeepTheirMeaning, "message {id} replaces a marker");
        let end_before = partition.end.at(since.tick);
        ensure!(offset >= end_before, InCommitOrder, "message {id} gets offset {offset} of {at:?}, below {end_before}");
        partition.end.raise(tick, offset + 1);
        self.land(id);
        self.make_certain(send);
        self.ensure_order_of_arrival(id, offset);
    }

    /// Plain messages get their offsets as they reach the shard. So one that a crash has lost does not come back later.
    fn ensure_order_of_arrival(&self, id: LetterId, offset: u64) {
        let arrivals = |&letter: &LetterId| {
            let (letter, send) = (&self.letters[letter], &self.sends[self.letters[letter].send]);
            let is_plain = !send.is_half && letter.delay == 0 && self.round_of(letter.send).is_none();
            is_plain.then_some((send.arrived?.tick, send.last_arrived))
        };
        let Some((first, last)) = arrivals(&id) else { return };
        let known = &self.partitions[&self.letters[id].partition.id].by_offset;
        let before = known.range(..offset).rev().find_map(|(_, letter)| arrivals(letter));
        let after = known.range(offset + 1..).find_map(|(_, letter)| arrivals(letter));
        let is_in_order =
            before.is_none_or(|(other, _)| other <= last) && after.is_none_or(|(_, other)| first <= other);
        ensure!(is_in_order, InCommitOrder, "message {id} at offset {offset} has changed places with a neighbour");
    }
}
