//! Applying the records of Kafka's model, which touch the coordinator, the partitions and the offsets together.

use super::change::{Change, Closing, End, Enlist};
use super::coordinator::Decision;
use super::{Application, Applied, Committed, Content, Effect, Sent, Source, State, UnknownRecord};
use crate::model::{Batch, Millis, Outcome, PartitionId, ProducerEpoch, ProducerFault, Refusal, Ticket, TxnVersion};
use crate::storage::Location;

/// The batch at the end of a record.
#[derive(Clone, Copy)]
struct Logged<'a> {
    batch: Batch<'a>,
    location: Location,
}

impl<'a> Logged<'a> {
    fn new(rest: &'a [u8], source: Source) -> Option<Self> {
        Some(Self { batch: Batch::stored(rest)?, location: Location::of(rest, source.end.before(rest.len())) })
    }
}

impl State {
    /// What the marker behind a record has to say if the record is applied now.
    pub fn marker_for(&self, change: &Change<'_>) -> Option<(ProducerEpoch, Outcome)> {
        let aborted = match *change {
            Change::End(End { by, outcome }) if by.version == TxnVersion::One => return Some((by.producer, outcome)),
            Change::End(End { by, outcome }) => return Some((by.producer.fenced(), outcome)),
            Change::Init { id, .. } => self.coordinator.sessions().get(id).filter(|it| it.open.is_some())?,
            Change::Abort { number } => self.coordinator.open(number)?.1,
            _ => return None,
        };
        Some((aborted.producer.fenced(), Outcome::RolledBack))
    }

    pub(super) fn change(&mut self, bytes: &[u8], source: Source, effects: &mut Vec<Effect>) -> Application {
        let ((change, rest), time) = (Change::decode(bytes).ok_or(UnknownRecord)?, source.time);
        let batch = || Logged::new(rest, source).ok_or(UnknownRecord);
        let done = |()| Applied::Done;
        Ok(match change {
            Change::Elect => {
                self.coordinator.epoch += 1;
                Ok(Applied::Done)
            }
            Change::NewProducer => Ok(Applied::Producer(self.coordinator.new_producer(self.shard, time))),
            Change::Init { id, timeout, current } => {
                // The transaction that is open now may not be the one that was when the record was staged.
                let wanted = self.marker_for(&change).map(|(producer, _)| producer);
                let marker = batch().ok().filter(|marker| marker.batch.producer() == wanted);
                coordinated(self.init((id, timeout, current), marker, time, effects), effects)
            }
            Change::Enlist(enlist) => match self.enlist(&enlist, time, effects) {
                Ok(ticket) if rest.is_empty() => Ok(Applied::Ticket(ticket)),
                Ok(ticket) => self.apply_from(rest, Source { ticket: Some(ticket), ..source }, effects)?,
                Err(fault) => coordinated(Err(fault), effects),
            },
            Change::End(end) => {
                let marker = batch()?;
                let ended = self.coordinator.end(end, time).map(|(producer, decision)| {
                    decision.into_iter().for_each(|decision| self.carry_out(decision, marker, time, effects));
                    producer
                });
                coordinated(ended, effects)
            }
            Change::Abort { number } => {
                if let Some(decision) = self.coordinator.abort(number, time) {
                    self.carry_out(decision, batch()?, time, effects);
                }
                effects.push(Effect::AwaitsMarkers);
                match self.transactions.outcomes.recall_any(number) {
                    Some(Outcome::RolledBack) => Ok(Applied::Decided(Some(Outcome::RolledBack))),
                    outcome => Err(outcome.map_or(Refusal::TooOldToKnow, Refusal::Conflict)),
                }
            }
            Change::Under(ticket) => self.apply_from(rest, Source { ticket: Some(ticket), ..source }, effects)?,
            Change::Produce(partition) => self.produce(partition, batch()?, source, effects).map(Applied::Sent),
            Change::CommitOffsets { group, offsets } => self.commit_offsets(group, offsets, source).map(done),
            Change::Close(closing) => {
                self.close(&closing, Some(batch()?.location), time, effects);
                Ok(Applied::Done)
            }
            Change::Expire(cutoffs) => {
                self.coordinator.expire(cutoffs.ids);
                self.writers.expire(cutoffs);
                Ok(Applied::Done)
            }
            Change::SaveGroup(group) => {
                self.offsets.save_members(group, rest);
                Ok(Applied::Done)
            }
            Change::DeleteGroup(group) => self.offsets.delete(group).map(done).map_err(Refusal::from),
            Change::ConfigureGroup { group, settings } => {
                self.offsets.configure(group, settings);
                Ok(Applied::Done)
            }
            Change::Acknowledge { group, partition, offsets } => {
                self.partitions.get(partition).map(|_| self.offsets.acknowledge(group, partition, offsets)).map(done)
            }
            Change::EditUser { name, edit } => {
                self.users.edit(name, edit).inspect(|()| effects.push(Effect::UsersChanged)).map(done)
            }
            Change::Audit(deed) => {
                self.audit.add(deed, time);
                Ok(Applied::Done)
            }
            Change::AddPartitions { topic, total, shards } => {
                self.add_partitions(topic, total, shards, effects).map(Applied::Topic)
            }
        })
    }

    fn init(
        &mut self,
        init: (&str, Millis, Option<ProducerEpoch>),
        marker: Option<Logged<'_>>,
        time: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<ProducerEpoch, ProducerFault> {
        if let Some((number, marker)) = self.coordinator.before_init(init.0, init.2)?.zip(marker)
            && let Some(decision) = self.coordinator.abort(number, time)
        {
            self.carry_out(decision, marker, time, effects);
        }
        self.coordinator.init(init, self.shard, time)
    }

    fn enlist(
        &mut self,
        enlist: &Enlist<'_>,
        time: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<Ticket, ProducerFault> {
        if enlist.adds && self.coordinator.enlist(enlist, self.transactions.next_sequence, time)? {
            effects.push(Effect::Opened(self.transactions.take_sequence()));
        }
        self.coordinator.ticket(enlist, time)
    }

    fn carry_out(&mut self, decision: Decision, marker: Logged<'_>, time: Millis, effects: &mut Vec<Effect>) {
        let (Decision { txn, outcome, closings }, mut last_marker) = (decision, None);
        self.transactions.outcomes.remember(txn.sequence, txn.nonce, outcome, time);
        effects.push(Effect::Ended(txn.sequence));
        for (shard, closing) in closings {
            if shard == self.shard {
                self.close(&closing, Some(marker.location), time, effects);
            } else {
                self.markers.send(shard, Content::Close { closing: Box::new(closing), time });
                last_marker = Some(self.markers.last_number());
            }
        }
        self.coordinator.await_markers(last_marker);
    }

    /// Only salvage has no `marker` to give.
    pub(super) fn close(
        &mut self,
        closing: &Closing,
        marker: Option<Location>,
        time: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let Closing { producer, number, outcome, ref partitions } = *closing;
        let Some(groups) = self.writers.end(producer.id, number, time) else { return };
        groups.iter().for_each(|group| self.offsets.settle(group, producer.id, outcome));
        for &partition in partitions {
            if !self.partitions.is_dropped(partition) {
                let first = self.writers.marked(partition, producer, time);
                self.partitions.close(partition, first, outcome, marker, time);
                effects.push(Effect::Touched(partition));
            }
        }
    }

    fn produce(
        &mut self,
        partition: PartitionId,
        Logged { batch, location }: Logged<'_>,
        Source { ticket, time, .. }: Source,
        effects: &mut Vec<Effect>,
    ) -> Result<Sent, Refusal> {
        let offset = self.partitions.get(partition)?.end.offset;
        if ticket.map(|ticket| ticket.producer) != batch.producer().filter(|_| batch.is_transactional()) {
            return Err(ProducerFault::NotEnlisted.into());
        }
        if let Some(first_offset) = self.writers.earlier(partition, batch, ticket)? {
            return Ok(Sent::Appended { first_offset });
        }
        ticket.map_or(Ok(()), |ticket| self.writers.take_part(ticket, None, time))?;
        let txn = ticket.zip(self.writers.wrote(partition, batch, offset, time));
        self.partitions.append_batch(
            partition,
            (location, batch.offsets()),
            txn.map(|(it, first)| (it.producer.id, first)),
            time,
        );
        effects.push(Effect::Touched(partition));
        Ok(Sent::Appended { first_offset: offset })
    }

    fn commit_offsets(
        &mut self,
        group: &str,
        offsets: Vec<(PartitionId, Option<Committed>)>,
        Source { ticket, time, .. }: Source,
    ) -> Result<(), Refusal> {
        offsets.iter().try_for_each(|&(partition, _)| self.partitions.get(partition).map(drop))?;
        ticket.map_or(Ok(()), |ticket| self.writers.take_part(ticket, Some(group), time))?;
        for (partition, committed) in offsets {
            match ticket {
                Some(ticket) => self.offsets.propose(group, partition, ticket.producer.id, committed),
                None => self.offsets.commit(group, partition, committed),
            }
        }
        Ok(())
    }
}

/// No answer of the coordinator overtakes its markers. So a transaction that is acknowledged can be read.
fn coordinated(result: Result<ProducerEpoch, ProducerFault>, effects: &mut Vec<Effect>) -> Result<Applied, Refusal> {
    effects.push(if result == Err(ProducerFault::Concurrent) { Effect::Repeat } else { Effect::AwaitsMarkers });
    Ok(Applied::Producer(result?))
}
