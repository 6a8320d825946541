//! Waiting until any of many partitions has something to read, as a Kafka fetch does.

use std::collections::BTreeSet;

use slab::Slab;

use super::{Bounds, Caller, Output, Peek, Reply, Timer};
use crate::model::{ClientId, Millis, PartitionId, Refusal};
use crate::state::{Partition, State};
use crate::timer::{TimerKey, Wheel};

struct Waiting {
    caller: Caller,
    peek: Peek,
    timer: TimerKey,
    is_stirred: bool,
}

#[derive(Default)]
pub(super) struct Peeks {
    waiting: Slab<Waiting>,
    by_partition: BTreeSet<(PartitionId, u32)>,
    by_client: BTreeSet<(ClientId, u32)>,
    /// Those that have a partition which has changed in this turn.
    stirred: Vec<u32>,
}

impl Bounds {
    pub(super) fn of(partition: &Partition, state: &State) -> Self {
        let Partition { start, end, messages_end, .. } = *partition;
        Self {
            start: start.offset,
            stable_end: partition.stable_end(),
            end: end.offset,
            messages_end,
            messages: partition.message_count(),
            bytes_per_offset: end.bytes.saturating_sub(start.bytes).div_ceil((end.offset - start.offset).max(1)),
            blocked_by: partition.isolation.first_open().and_then(|open| state.writers.open_txn(open.producer)),
        }
    }
}

impl Peek {
    fn bounds(&self, state: &State) -> impl Iterator<Item = Result<Bounds, Refusal>> {
        self.from.iter().map(|&(id, _)| state.partitions.get(id).map(|partition| Bounds::of(partition, state)))
    }

    /// An error is worth an answer too.
    fn is_met(&self, state: &State) -> bool {
        let ready = |(bounds, &(_, offset)): (Result<Bounds, _>, _)| bounds.ok()?.bytes_from(offset, self.reader);
        let mut ready = self.bounds(state).zip(&self.from).map(ready);
        ready.try_fold(0, |sum, bytes| Some(sum + bytes?).filter(|&sum| sum < self.min_bytes.max(1).into())).is_none()
    }

    fn answer(&self, caller: Caller, state: &State) -> Output {
        Output::Reply(caller, Ok(Reply::Bounds(self.bounds(state).collect())))
    }
}

impl Peeks {
    /// None if it waits.
    pub fn add(
        &mut self,
        caller: Caller,
        peek: Peek,
        state: &State,
        now: Millis,
        wheel: &mut Wheel<Timer>,
    ) -> Option<Output> {
        if peek.wait == 0 || peek.is_met(state) {
            return Some(peek.answer(caller, state));
        }
        let key = self.waiting.vacant_key() as u32;
        self.by_partition.extend(peek.from.iter().map(|&(partition, _)| (partition, key)));
        self.by_client.insert((caller.client, key));
        let timer = wheel.set(now + peek.wait, Timer::Peek(key));
        self.waiting.insert(Waiting { caller, peek, timer, is_stirred: false });
        None
    }

    pub fn stir(&mut self, partition: PartitionId) {
        for &(_, key) in self.by_partition.range((partition, 0)..=(partition, u32::MAX)) {
            if !std::mem::replace(&mut self.waiting[key as usize].is_stirred, true) {
                self.stirred.push(key);
            }
        }
    }

    /// Must follow [`Self::stir`] before any other call.
    pub fn answer_stirred(&mut self, state: &State, wheel: &mut Wheel<Timer>, out: &mut Vec<Output>) {
        while let Some(key) = self.stirred.pop() {
            self.waiting[key as usize].is_stirred = false;
            if self.waiting[key as usize].peek.is_met(state) {
                out.push(self.end(key, state, wheel));
            }
        }
    }

    pub fn end(&mut self, key: u32, state: &State, wheel: &mut Wheel<Timer>) -> Output {
        let Waiting { caller, peek, timer, .. } = self.waiting.remove(key as usize);
        wheel.cancel(timer);
        peek.from.iter().for_each(|&(partition, _)| _ = self.by_partition.remove(&(partition, key)));
        self.by_client.remove(&(caller.client, key));
        peek.answer(caller, state)
    }

    pub fn end_all_of(&mut self, client: ClientId, state: &State, wheel: &mut Wheel<Timer>, out: &mut Vec<Output>) {
        while let Some(&(_, key)) = self.by_client.range((client, 0)..=(client, u32::MAX)).next() {
            out.push(self.end(key, state, wheel));
        }
    }
}
