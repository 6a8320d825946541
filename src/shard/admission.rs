//! Whether a record may go to the log. Limits are held against the applied state, so the records in flight can overshoot
//! them by a little.

use super::requests::Answer;
use super::{Reply, Shard};
use crate::model::{Batch, Envelope, PartitionId, ProducerFault, Refusal, limits};
use crate::state::Committed;
use crate::state::change::Change;
use crate::state::record::Record;

/// A limit refuses only what takes more room. That is looked up only once the limit is reached.
fn room_if(takes_room: impl FnOnce() -> bool, count: usize, limit: usize, what: &'static str) -> Result<(), Refusal> {
    Refusal::unless_room(count, limit, what).or_else(|full| if takes_room() { Err(full) } else { Ok(()) })
}

/// Up to here new ones are taken, while the oldest are being forgotten.
fn hard(limit: usize) -> usize {
    limit + limit / 4
}

impl Shard {
    /// A reply if there is nothing to log.
    pub(super) fn admit(&self, record: &[u8]) -> Answer {
        let (state, is_idle) = (&self.state, self.callers.is_empty());
        match Record::decode(record).expect("the broker encoded the record") {
            // A repeat must get its first result, whatever room there is now.
            Record::Once { once, inner } if state.producers.result(once).is_none() => {
                let (size, limit) =
                    (state.producers.size_at(self.now).unwrap_or(0), limits::REPEATABLE_SENDS_PER_SHARD);
                room_if(|| !state.producers.frees_room(once), size, limit, "repeatable sends on one shard")?;
                return self.admit(inner);
            }
            Record::CreateTopic { name, partitions, .. } => match state.catalog.topic(name) {
                Some(topic) if is_idle => return Ok(Some(Reply::Topic(topic.clone()))),
                Some(_) => {}
                None => self.room_for_partitions(partitions as usize)?,
            },
            Record::Hold { .. } | Record::Append { .. } if self.refuses_sends() => return Err(Refusal::DiskFull),
            Record::Hold { hold, .. } => self.room_to_hold(hold.group, || true)?,
            Record::Append { group, envelopes } => {
                self.room_to_hold(group, || Envelope::stored(envelopes).delay > 0)?
            }
            Record::CommitOffset { group, partition, offset } => {
                let (committed, is_stable) = (Committed::at(offset), !state.offsets.is_unstable(group, partition));
                // Idle consumers repeat their offsets for ever.
                let is_same = state.offsets.get(group, partition) == Some(&committed);
                if is_idle && is_stable && is_same && !self.is_read_by_leases(group, partition) {
                    return Ok(Some(Reply::Done));
                }
                self.room_for_offset(group, partition, &committed)?;
            }
            Record::Change(bytes) => {
                let (change, rest) = Change::decode(bytes).expect("the broker encoded the record");
                return self.admit_change(&change, rest);
            }
            _ => {}
        }
        Ok(None)
    }

    fn admit_change(&self, change: &Change<'_>, rest: &[u8]) -> Answer {
        let state = &self.state;
        match *change {
            Change::Init { id, timeout, .. } => {
                let (sessions, longest) = (state.coordinator.sessions(), self.settings.transactions.longest_timeout);
                if !(1..=longest).contains(&timeout) {
                    return Err(ProducerFault::IllegalTimeout(longest).into());
                }
                let (limit, what) =
                    (hard(limits::TRANSACTIONAL_IDS_PER_SHARD), "active transactional ids on one shard");
                room_if(|| !sessions.contains_key(id), sessions.len(), limit, what)?;
            }
            Change::Enlist(ref enlist) => {
                // The transaction's end may be on its way to the disk, and no ticket may seem later than that.
                let ticket = || state.coordinator.ticket(enlist, self.journal.earliest_time(self.now)).ok();
                let count = state.coordinator.enlisted() + enlist.partitions.len();
                let what = "partitions in open transactions on one shard";
                room_if(|| ticket().is_none(), count, limits::ENLISTED_PARTITIONS_PER_SHARD + 1, what)?;
                return if rest.is_empty() { Ok(ticket().map(Reply::Ticket)) } else { self.admit(rest) };
            }
            Change::Under(_) => return self.admit(rest),
            Change::Produce(_) if self.refuses_sends() => return Err(Refusal::DiskFull),
            Change::Produce(partition) => {
                let producer = || Batch::stored(rest).and_then(Batch::producer);
                let is_new = || producer().is_some_and(|producer| !state.writers.knows(partition, producer.id));
                let what = "active producers and their partitions on one shard";
                room_if(is_new, state.writers.count(), hard(limits::PRODUCER_STATES_PER_SHARD), what)?;
            }
            Change::CommitOffsets { group, ref offsets } => {
                for (partition, committed) in offsets {
                    committed.as_ref().map_or(Ok(()), |it| self.room_for_offset(group, *partition, it))?;
                }
            }
            Change::ConfigureGroup { group, .. } => {
                let is_new = || !state.offsets.has_group(group);
                room_if(is_new, state.offsets.group_count(), limits::OFFSETS_PER_SHARD, "groups on one shard")?;
            }
            Change::DeleteGroup(group) => self.ensure_no_members(group)?,
            Change::AddPartitions { topic, total, .. } => {
                let count = state.catalog.topic_of(topic).map_or(0, |topic| topic.partitions.len());
                self.room_for_partitions((total as usize).saturating_sub(count))?;
            }
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn refuses_sends(&self) -> bool {
        self.is_short_of_room() || self.are_followers_short
    }

    fn room_to_hold(&self, group: &str, is_held: impl Fn() -> bool) -> Result<(), Refusal> {
        let transactions = &self.state.transactions;
        let count = transactions.message_count(None);
        if count >= limits::HELD_PER_GROUP_AND_SHARD {
            let what = "undecided or delayed messages of one group on one shard";
            room_if(&is_held, transactions.message_count(Some(group)), limits::HELD_PER_GROUP_AND_SHARD, what)?;
        }
        room_if(is_held, count, limits::HELD_PER_SHARD, "undecided or delayed messages on one shard")
    }

    fn room_for_partitions(&self, count: usize) -> Result<(), Refusal> {
        let ((live, ever), more) = (self.state.catalog.partition_counts(), count.saturating_sub(1));
        Refusal::unless_room(live + more, limits::PARTITIONS, "partitions")?;
        Refusal::unless_room(ever + more, limits::PARTITIONS_EVER, "partitions ever created")
    }

    pub(super) fn room_for_offset(&self, group: &str, partition: PartitionId, new: &Committed) -> Result<(), Refusal> {
        let (usage, old) = (self.state.offsets.usage(), || self.state.offsets.get(group, partition));
        let size = |committed: &Committed| committed.metadata.as_deref().map_or(0, str::len);
        room_if(|| old().is_none(), usage.count, limits::OFFSETS_PER_SHARD, "consumer offsets")?;
        let (grows, what) = (|| size(new) > old().map_or(0, size), "bytes of offset metadata on one shard");
        room_if(grows, usage.bytes, limits::OFFSET_METADATA_BYTES_PER_SHARD, what)
    }
}
