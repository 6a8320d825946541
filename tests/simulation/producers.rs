//! What producers of batches do outside transactions. An idempotent one repeats each batch until it is acknowledged.

use std::collections::BTreeMap;

use halfpipe::model::batch::Codec;
use halfpipe::model::{PartitionId, Placement, ProducerEpoch, ShardId, Verdict};

use crate::command::Command;
use crate::model::{BATCHES_IN_FLIGHT, Batching, Draft, Send, SendId};
use crate::workload::{PRODUCER_GROUPS, PRODUCERS};
use crate::world::{Broker, World};

const SEQUENCE_MASK: u32 = i32::MAX as u32;

pub struct Idempotent {
    producer: ProducerEpoch,
    /// Its latest batch in each partition, and the next sequence.
    latest: BTreeMap<PartitionId, (SendId, u32)>,
}

impl Idempotent {
    pub fn new(producer: ProducerEpoch) -> Self {
        Self { producer, latest: BTreeMap::new() }
    }
}

impl<B: Broker> World<B> {
    pub fn produce_plainly(&mut self, partition: Placement) -> Command {
        let (sequence, previous, round) = Default::default();
        let batching = Batching { codec: self.any_codec(), producer: ProducerEpoch::NONE, sequence, previous, round };
        let is_repeatable = self.random.bool();
        Command::Send(self.compose_batch(partition, batching, is_repeatable))
    }

    pub fn produce_idempotently(&mut self, partition: Placement) {
        let Some(Idempotent { producer, ref latest }) = self.clients.idempotent else {
            return self.network.push(Command::NewProducer(ShardId(self.random.u16(..self.plan.settings.shards))));
        };
        // A partition takes any first sequence, and this one soon wraps around.
        let first = (None, self.random.pick(&[0, SEQUENCE_MASK - 3]));
        let (mut previous, mut sequence) = latest.get(&partition.id).map_or(first, |&(send, next)| (Some(send), next));
        let mut open = Vec::from_iter(previous.into_iter().flat_map(|send| self.model.unacknowledged_up_to(send)));
        if open.last().is_some_and(|&oldest| !self.model.may_arrive(Command::Send(oldest))) {
            self.clients.idempotent = None;
            return;
        }
        for _ in 0..self.random.usize(1..4).min(BATCHES_IN_FLIGHT - open.len()) {
            let batching =
                Batching { codec: self.any_codec(), producer, sequence: Some(sequence), previous, round: None };
            let send = self.compose_batch(partition, batching, false);
            previous = Some(send);
            sequence = (sequence + self.model.letters_of(send).len() as u32) & SEQUENCE_MASK;
            self.clients.idempotent.iter_mut().for_each(|it| _ = it.latest.insert(partition.id, (send, sequence)));
            open.push(send);
        }
        self.network.extend(open.iter().copied().map(Command::Send));
        self.clients.posted.extend(open.into_iter().map(Command::Send));
    }

    /// One that `is_repeatable` is numbered as the native protocol does it.
    pub fn compose_batch(&mut self, partition: Placement, batching: Batching, is_repeatable: bool) -> SendId {
        let count = self.random.pick(&[1, 2, 3, if self.plan.body_bytes < 100 { 20 } else { 5 }]);
        let drafts = (0..count).map(|_| Draft { delay: 0, ..self.draft(partition) }).collect();
        let producer = is_repeatable.then(|| self.random.u64(..PRODUCERS));
        let mut send = Send::new(PRODUCER_GROUPS[0], false, Verdict::Commit);
        send.batch = Some(batching);
        self.model.compose(send, producer, drafts)
    }

    pub fn any_codec(&mut self) -> Codec {
        if self.random.one_in(3) { self.plan.codec } else { Codec::None }
    }
}
