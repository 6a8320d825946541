//! What a shard keeps of the Kafka producers that write to it: their sequences in each partition, so that a repeat is
//! stored once, and their transactions, so that nothing joins one that has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::change::Cutoffs;
use crate::model::{Batch, Millis, PartitionId, ProducerEpoch, ProducerFault, Ticket, TxnId, TxnVersion};

/// A producer has at most that many batches of one partition under way.
const REMEMBERED_BATCHES: usize = 5;
const SEQUENCE_MASK: u32 = i32::MAX as u32;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Written {
    sequence: u32,
    count: u32,
    offset: u64,
}

/// One producer in one partition.
#[derive(Default, Serialize, Deserialize)]
pub struct Writer {
    pub epoch: i16,
    pub last_used: Millis,
    is_transactional: bool,
    /// The first offset of its open transaction.
    pub open_from: Option<u64>,
    recent: SmallVec<Written, REMEMBERED_BATCHES>,
}

impl Writer {
    pub fn last_sequence(&self) -> Option<u32> {
        self.recent.last().map(|last| last.sequence.wrapping_add(last.count - 1) & SEQUENCE_MASK)
    }

    fn reach(&mut self, epoch: i16, time: Millis) {
        if epoch > self.epoch {
            self.recent.clear();
        }
        (self.epoch, self.last_used) = (self.epoch.max(epoch), time);
    }
}

/// One transactional producer on this shard.
#[derive(Default, Serialize, Deserialize)]
struct Participant {
    /// The transactions with lower numbers have ended.
    ended_below: u64,
    open: Option<u64>,
    /// Those for which the open one has offsets.
    groups: BTreeSet<Arc<str>>,
    last_used: Millis,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Writers {
    writers: BTreeMap<(PartitionId, i64), Writer>,
    participants: BTreeMap<i64, Participant>,
    /// A ticket from before this may be of a transaction whose end has been forgotten.
    forgotten_before: Millis,
}

impl Writers {
    pub fn count(&self) -> usize {
        self.writers.len() + self.participants.len()
    }

    pub fn knows(&self, partition: PartitionId, producer: i64) -> bool {
        self.writers.contains_key(&(partition, producer))
    }

    pub fn of(&self, partition: PartitionId) -> impl Iterator<Item = (i64, &Writer)> {
        self.writers.range((partition, i64::MIN)..=(partition, i64::MAX)).map(|(&(_, id), writer)| (id, writer))
    }

    pub fn open_txn(&self, id: i64) -> Option<TxnId> {
        Some(TxnId::of_producer(ProducerEpoch { id, epoch: 0 }, self.participants.get(&id)?.open?))
    }

    pub(super) fn open_txns(&self) -> impl Iterator<Item = TxnId> {
        self.participants.keys().filter_map(|&id| self.open_txn(id))
    }

    /// Of all that could be forgotten: when it was last used, and whether it is of a transactional producer.
    pub fn idle(&self) -> impl Iterator<Item = (Millis, bool)> {
        let writers = self.writers.values().filter(|it| it.open_from.is_none());
        let participants = self.participants.values().filter(|it| it.open.is_none());
        writers.map(|it| (it.last_used, it.is_transactional)).chain(participants.map(|it| (it.last_used, true)))
    }

    /// The offset of the batch that this one repeats, or None if it is the next.
    pub(super) fn earlier(
        &self,
        partition: PartitionId,
        batch: Batch<'_>,
        ticket: Option<Ticket>,
    ) -> Result<Option<u64>, ProducerFault> {
        let Some(producer) = batch.producer() else { return Ok(None) };
        let writer = self.writers.get(&(partition, producer.id));
        let expected = match writer {
            Some(writer) if producer.epoch < writer.epoch => return Err(ProducerFault::Fenced),
            Some(writer) if writer.open_from.is_some() && ticket.is_none() => return Err(ProducerFault::IllegalState),
            Some(writer) if producer.epoch == writer.epoch => {
                let is_same = |it: &&Written| (Some(it.sequence), it.count) == (batch.sequence(), batch.offsets());
                if let Some(written) = writer.recent.iter().find(is_same) {
                    return Ok(Some(written.offset));
                }
                writer.last_sequence().map(|last| (last + 1) & SEQUENCE_MASK)
            }
            Some(_) => Some(0),
            None => None,
        };
        // Without that, the producer may have been forgotten, and may be anywhere.
        let expected = expected.or(ticket.filter(|ticket| ticket.version == TxnVersion::Two).map(|_| 0));
        match batch.sequence().zip(expected) {
            Some((sequence, expected)) if sequence != expected => Err(ProducerFault::OutOfOrder),
            _ => Ok(None),
        }
    }

    /// Opens the ticket's transaction here, unless it has ended.
    pub(super) fn take_part(&mut self, ticket: Ticket, group: Option<&str>, time: Millis) -> Result<(), ProducerFault> {
        if ticket.issued_at < self.forgotten_before && !self.participants.contains_key(&ticket.producer.id) {
            return Err(ProducerFault::Concurrent);
        }
        let participant = self.participants.entry(ticket.producer.id).or_default();
        if ticket.number < participant.ended_below {
            // As the coordinator would say by now. Kafka Streams recovers from this, and not from `NotEnlisted`.
            return Err(ProducerFault::Fenced);
        }
        if *participant.open.get_or_insert(ticket.number) != ticket.number {
            return Err(ProducerFault::Concurrent);
        }
        participant.last_used = time;
        participant.groups.extend(group.map(Arc::from));
        Ok(())
    }

    /// Notes a batch that got this offset. Returns the first offset of its transaction in the partition.
    pub(super) fn wrote(&mut self, partition: PartitionId, batch: Batch<'_>, offset: u64, time: Millis) -> Option<u64> {
        let producer = batch.producer()?;
        let writer = self.writers.entry((partition, producer.id)).or_default();
        writer.reach(producer.epoch, time);
        if writer.recent.len() == REMEMBERED_BATCHES {
            writer.recent.remove(0);
        }
        writer.recent.extend(batch.sequence().map(|sequence| Written { sequence, count: batch.offsets(), offset }));
        writer.is_transactional = batch.is_transactional();
        writer.is_transactional.then(|| *writer.open_from.get_or_insert(offset))
    }

    /// Returns the groups that have offsets in the transaction, or None if it had ended before.
    pub(super) fn end(&mut self, producer: i64, number: u64, time: Millis) -> Option<BTreeSet<Arc<str>>> {
        let participant = Some(self.participants.entry(producer).or_default()).filter(|it| it.ended_below <= number)?;
        let ended = Participant { ended_below: number + 1, last_used: time, ..Participant::default() };
        Some(std::mem::replace(participant, ended).groups)
    }

    /// Notes a marker. Returns the first offset of the transaction that it ends in the partition, if that wrote there.
    pub(super) fn marked(&mut self, partition: PartitionId, producer: ProducerEpoch, time: Millis) -> Option<u64> {
        let writer = self.writers.entry((partition, producer.id)).or_default();
        writer.reach(producer.epoch, time);
        writer.is_transactional = true;
        writer.open_from.take()
    }

    pub(super) fn expire(&mut self, Cutoffs { transactional, idempotent, .. }: Cutoffs) {
        let cutoff = |writer: &Writer| if writer.is_transactional { transactional } else { idempotent };
        self.writers.retain(|_, it| it.open_from.is_some() || it.last_used >= cutoff(it));
        let gone = self.participants.extract_if(.., |_, it| it.open.is_none() && it.last_used < transactional);
        self.forgotten_before = gone.map(|(_, it)| it.last_used + 1).fold(self.forgotten_before, Millis::max);
    }

    pub(super) fn drop(&mut self, ids: Range<PartitionId>) {
        self.writers.extract_if((ids.start, i64::MIN)..(ids.end, i64::MIN), |_, _| true).for_each(drop);
    }
}
