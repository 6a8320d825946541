//! What each of the three readers is given, and what it is not.

use halfpipe::model::{Batch, Outcome, PartitionId};
use halfpipe::shard::{Delivery, Fetched, Reader};

use super::{Model, Tick};

impl Model {
    pub(super) fn fetched(&mut self, id: PartitionId, from: u64, reader: Reader, fetched: &Fetched, arrived: Tick) {
        let Fetched { next_offset: next, start_offset: start, end_offset: end, .. } = *fetched;
        self.ensure_not_deleted(id, arrived);
        self.learn_start(id, start, arrived);
        match reader {
            Reader::Uncommitted => self.learn_end(id, end, arrived),
            Reader::Committed | Reader::Messages => self.learn_stable_end(id, end, arrived),
        }
        let first = from.max(start);
        if first > end {
            let stays = fetched.messages.is_empty() && (end..=first).contains(&next);
            return ensure!(stays, OffsetsKeepTheirMeaning, "a fetch beyond the end of {id:?} goes on at {next}");
        }
        let mut expected = first;
        for delivery in fetched.messages.iter().flat_map(|stored| unpack(stored, reader, first)) {
            ensure!(delivery.offset >= expected, OffsetsKeepTheirMeaning, "a fetch from {from} of {id:?} goes back");
            self.passed_over(id, expected..delivery.offset, reader);
            match Batch::stored(&delivery.bytes).filter(|_| reader != Reader::Messages) {
                Some(marker) => self.read_marker(id, delivery.offset, marker),
                None => self.read(id, &delivery, reader),
            }
            expected = delivery.offset + 1;
        }
        ensure!((expected..=end).contains(&next), OffsetsKeepTheirMeaning, "a fetch of {id:?} goes on at {next}");
        self.passed_over(id, expected..next, reader);
        let partition = self.partition_mut(id);
        if from <= partition.read_up_to && reader != Reader::Uncommitted {
            partition.read_up_to = partition.read_up_to.max(next);
        }
    }

    pub(super) fn read(&mut self, at: PartitionId, &Delivery { offset, time, ref bytes }: &Delivery, reader: Reader) {
        let id = self.recognise(bytes);
        self.allow_second_delivery(id);
        let (letter, send) = (&self.letters[id], self.letters[id].send);
        let is_its_own = letter.partition.id == at && letter.envelope.len() == bytes.len();
        ensure!(is_its_own, DamageIsNeverServed, "offset {offset} of {at:?} has message {id} of another partition");
        match self.sends[send].batch {
            Some(_) => self.place_all(send, offset.wrapping_sub((id - self.sends[send].letters.start) as u64)),
            None => self.place(id, offset),
        }
        if reader != Reader::Uncommitted {
            self.round_of(send).into_iter().for_each(|round| self.learn_round(round, Outcome::Committed));
            self.letters[id].delivered.get_or_insert(self.tick);
        }
        let earliest = self.earliest_time(&self.letters[id]);
        match self.letters[id].seen.replace((self.tick, time)) {
            Some((_, known)) => ensure!(known == time, OffsetsKeepTheirMeaning, "message {id} has another time"),
            None => {
                let is_in_time = (earliest..=self.latest_clock).contains(&time);
                ensure!(is_in_time, DelaysNeverEndEarly, "message {id} is due at {earliest}, and comes at {time}");
            }
        }
    }

    fn read_marker(&mut self, id: PartitionId, offset: u64, marker: Batch<'_>) {
        let is_commit = marker.records(&marker.inflate()).all(|record| record.key == Some(&[0, 0, 0, 1]));
        let outcome = if is_commit { Outcome::Committed } else { Outcome::RolledBack };
        let producer = marker.producer().map(|producer| producer.id);
        let ends = |&round: &usize| Some(self.rounds[round].producer.id) == producer && self.may_end_as(round, outcome);
        let has_cause = self.partitions[&id].rounds.iter().any(ends);
        ensure!(has_cause, AllOrNothing, "offset {offset} of {id:?} says that a round of {producer:?} is {outcome}");
        let partition = self.partition_mut(id);
        let earlier = partition.markers.insert(offset, (producer, outcome));
        let is_same = earlier.is_none_or(|it| it == (producer, outcome)) && !partition.by_offset.contains_key(&offset);
        ensure!(is_same, OffsetsKeepTheirMeaning, "offset {offset} of {id:?} has become another marker");
    }
}

/// Each record from the offset `first` on as a message of its own. Markers stay as they are.
fn unpack(&Delivery { offset, time, ref bytes }: &Delivery, reader: Reader, first: u64) -> Vec<Delivery> {
    let Some(batch) = Batch::stored(bytes).filter(|batch| reader != Reader::Messages && !batch.is_marker()) else {
        return vec![Delivery { offset, time, bytes: bytes.clone() }];
    };
    let inflated = batch.inflate();
    let messages = batch.records(&inflated).map(|record| {
        let mut envelope = Vec::new();
        batch.write_envelope(&record, &mut String::new(), &mut envelope);
        Delivery { offset: offset + u64::from(record.offset_delta), time, bytes: envelope.into() }
    });
    messages.filter(|message| message.offset >= first).collect()
}
