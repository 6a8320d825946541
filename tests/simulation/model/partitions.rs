//! Partitions: which message has which offset, and whether what readers are given fits that.

use std::collections::BTreeMap;

use halfpipe::model::{PartitionId, Placement, Retention};
use halfpipe::shard::{Delivery, Fetched, Seek};

use super::rising::Rising;
use super::sends::LetterId;
use super::{Model, Tick};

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
    read_up_to: u64,
}

impl Partition {
    pub fn new(topic: PartitionId, retention: Retention) -> Self {
        let (addressed, by_offset, landed, start, end, read_up_to) = Default::default();
        Self { topic, retention, addressed, by_offset, landed, start, end, read_up_to }
    }
}

impl Model {
    /// How far a consumer that began at the start has got.
    pub fn read_up_to(&self, partition: Placement) -> u64 {
        self.partitions[&partition.id].read_up_to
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
            Some((send.arrived?.tick, send.last_arrived)).filter(|_| !send.is_half && letter.delay == 0)
        };
        let Some((first, last)) = arrivals(&id) else { return };
        let known = &self.partitions[&self.letters[id].partition.id].by_offset;
        let before = known.range(..offset).rev().find_map(|(_, letter)| arrivals(letter));
        let after = known.range(offset + 1..).find_map(|(_, letter)| arrivals(letter));
        let is_in_order =
            before.is_none_or(|(other, _)| other <= last) && after.is_none_or(|(_, other)| first <= other);
        ensure!(is_in_order, InCommitOrder, "message {id} at offset {offset} has changed places with a neighbour");
    }

    pub(super) fn fetched(&mut self, id: PartitionId, from: u64, fetched: &Fetched, arrived: Tick) {
        let Fetched { next_offset: next, start_offset: start, end_offset: end, .. } = *fetched;
        self.ensure_not_deleted(id, arrived);
        self.learn_end(id, end, arrived);
        self.learn_start(id, start, arrived);
        let mut expected = from.max(start).min(end);
        for delivery in &fetched.messages {
            ensure!(delivery.offset >= expected, OffsetsKeepTheirMeaning, "a fetch from {from} of {id:?} goes back");
            self.ensure_may_be_compacted(id, expected..delivery.offset);
            self.read(id, delivery);
            expected = delivery.offset + 1;
        }
        ensure!((expected..=end).contains(&next), OffsetsKeepTheirMeaning, "a fetch of {id:?} goes on at {next}");
        self.ensure_may_be_compacted(id, expected..next);
        let partition = self.partition_mut(id);
        if from <= partition.read_up_to {
            partition.read_up_to = partition.read_up_to.max(next);
        }
    }

    pub(super) fn read(&mut self, at: PartitionId, &Delivery { offset, time, bytes: ref envelope }: &Delivery) {
        let id = self.recognise(envelope);
        let letter = &self.letters[id];
        let is_its_own = letter.partition.id == at && letter.envelope.len() == envelope.len();
        ensure!(is_its_own, DamageIsNeverServed, "offset {offset} of {at:?} has message {id} of another partition");
        self.place(id, offset);
        let earliest = self.earliest_time(&self.letters[id]);
        match self.letters[id].seen.replace((self.tick, time)) {
            Some((_, known)) => ensure!(known == time, OffsetsKeepTheirMeaning, "message {id} has another time"),
            None => {
                let is_in_time = (earliest..=self.latest_clock).contains(&time);
                ensure!(is_in_time, DelaysNeverEndEarly, "message {id} is due at {earliest}, and comes at {time}");
            }
        }
    }

    pub(super) fn sought(&mut self, id: PartitionId, seek: Seek, offset: u64, arrived: Tick) {
        self.ensure_not_deleted(id, arrived);
        match seek {
            Seek::Start => self.learn_start(id, offset, arrived),
            Seek::End => self.learn_end(id, offset, arrived),
            Seek::Time(time) => self.sought_time(id, time, offset, arrived),
            Seek::Handle(_) => unreachable!("no client asks that"),
        }
    }

    fn learn_end(&mut self, id: PartitionId, end: u64, arrived: Tick) {
        let (tick, partition) = (self.tick, self.partition_mut(id));
        let known = partition.end.at(arrived);
        ensure!(end >= known, AcknowledgedIsDurable, "{id:?} had {known} messages, and now ends at {end}");
        partition.end.raise(tick, end);
    }

    fn learn_start(&mut self, id: PartitionId, start: u64, arrived: Tick) {
        let (tick, partition) = (self.tick, self.partition_mut(id));
        let (known, checked) = (partition.start.at(arrived), partition.start.latest());
        ensure!(start >= known, OffsetsKeepTheirMeaning, "{id:?} began at {known}, and now begins at {start}");
        partition.start.raise(tick, start);
        self.ensure_may_have_expired(id, checked.min(start)..start);
    }
}
