//! Partitions: which message has which offset, and whether what readers are given fits that.

use std::collections::BTreeMap;

use halfpipe::model::{Millis, PartitionId, Placement};
use halfpipe::shard::{Delivery, Fetched, Seek};

use super::rising::Rising;
use super::sends::LetterId;
use super::{Model, Tick};
use crate::plan::TopicPlan;

pub struct Partition {
    pub topic: PartitionId,
    pub plan: TopicPlan,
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
    pub fn new(topic: PartitionId, plan: TopicPlan) -> Self {
        let (addressed, by_offset, landed, start, end, read_up_to) = Default::default();
        Self { topic, plan, addressed, by_offset, landed, start, end, read_up_to }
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
        if let Some(other) = partition.by_offset.insert(offset, id) {
            broken!(OffsetsKeepTheirMeaning, "offset {offset} of {at:?} was message {other}, and is now {id}");
        }
        let end_before = partition.end.at(since.tick);
        ensure!(offset >= end_before, InCommitOrder, "message {id} gets offset {offset} of {at:?}, below {end_before}");
        partition.end.raise(tick, offset + 1);
        self.land(id);
        self.make_certain(send);
    }

    pub(super) fn fetched(&mut self, id: PartitionId, from: u64, fetched: &Fetched, arrived: Tick) {
        let Fetched { next_offset: next, end_offset: end, .. } = *fetched;
        let start = 0;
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

    fn read(&mut self, at: PartitionId, &Delivery { offset, time, ref envelope }: &Delivery) {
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

    /// Only a message that is sure to be there still counts against the answer.
    fn sought_time(&self, id: PartitionId, time: Millis, found: u64, arrived: Tick) {
        let partition = &self.partitions[&id];
        let time_of = |&letter: &LetterId| Some(self.letters[letter].seen.filter(|seen| seen.0 < arrived)?.1);
        let is_kept = |&letter: &LetterId| !self.may_have_expired(letter) && !self.may_be_compacted(letter);
        let before = partition.by_offset.range(..found).next_back().map(|(_, letter)| letter).filter(|it| is_kept(it));
        let at = partition.by_offset.get(&found).filter(|letter| is_kept(letter));
        let is_right = before.and_then(time_of).is_none_or(|it| it < time)
            && at.and_then(time_of).is_none_or(|it| it >= time)
            && found >= partition.start.at(arrived);
        ensure!(is_right, OffsetsKeepTheirMeaning, "time {time} is said to be at offset {found} of {id:?}");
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
