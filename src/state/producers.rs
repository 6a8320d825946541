//! The results of the sends that producers may still repeat.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::Sent;
use super::record::Once;
use crate::model::{Millis, Refusal, limits};

const SWEEP_EVERY: Millis = 60_000;

#[derive(Default, Serialize, Deserialize)]
struct Producer {
    floor: u64,
    /// By sequence.
    results: VecDeque<(u64, Sent)>,
    last_send: Millis,
}

impl Producer {
    fn result(&self, sequence: u64) -> Option<Sent> {
        self.results.back().filter(|(last, _)| *last >= sequence)?;
        Some(self.results[self.results.binary_search_by_key(&sequence, |(sequence, _)| *sequence).ok()?].1)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Producers {
    producers: BTreeMap<u64, Producer>,
    results: usize,
    last_sweep: Millis,
}

impl Producers {
    /// How much is remembered, unless some of it would be forgotten at this time.
    pub fn size_at(&self, time: Millis) -> Option<usize> {
        (time < self.last_sweep + SWEEP_EVERY).then_some(self.results + self.producers.len())
    }

    /// That of the send that this one repeats.
    pub fn result(&self, once: Once) -> Option<Sent> {
        self.producers.get(&once.producer)?.result(once.sequence)
    }

    /// Whether the send lets an earlier one be forgotten.
    pub fn frees_room(&self, once: Once) -> bool {
        let oldest = self.producers.get(&once.producer).and_then(|producer| producer.results.front());
        oldest.is_some_and(|&(sequence, _)| sequence < once.floor)
    }

    /// None if the send is new.
    pub(super) fn earlier(&mut self, once: Once, time: Millis) -> Option<Result<Sent, Refusal>> {
        if self.size_at(time).is_none() {
            self.last_sweep = time;
            let gone = self.producers.extract_if(.., |_, producer| producer.last_send + limits::RESEND_WITHIN < time);
            self.results -= gone.map(|(_, producer)| producer.results.len()).sum::<usize>();
        }
        let producer = self.producers.entry(once.producer).or_default();
        (producer.floor, producer.last_send) = (producer.floor.max(once.floor), time);
        while producer.results.pop_front_if(|(sequence, _)| *sequence < producer.floor).is_some() {
            self.results -= 1;
        }
        if once.sequence < producer.floor {
            return Some(Err(Refusal::BadRequest("this send was answered or given up before".to_owned())));
        }
        producer.result(once.sequence).map(Ok)
    }

    pub(super) fn remember(&mut self, once: Once, sent: Sent) {
        let results = &mut self.producers.entry(once.producer).or_default().results;
        let later = results.iter().rev().take_while(|(sequence, _)| *sequence > once.sequence).count();
        results.insert(results.len() - later, (once.sequence, sent));
        self.results += 1;
    }
}
