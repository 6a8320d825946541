//! For salvage: making the state agree with what is left, so that nothing that was given out is given out again.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::change::Closing;
use super::{Content, Sleeper, Source, State};
use crate::model::{Millis, Outcome, PartitionId, ProducerEpoch, ShardId, Topic, TxnId, TxnState, limits};
use crate::storage::{Mark, Position};

/// More sequences and markers than a stretch of the log can have taken.
const SKIPPED_NUMBERS: u64 = 1 << 32;
const SKIPPED_EPOCHS: u32 = 1 << 16;

/// What a body belonged to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// It now counts as rolled back.
    Transaction {
        txn: TxnId,
        state: TxnState,
        group: Arc<str>,
        partition: PartitionId,
    },
    Offsets {
        partition: PartitionId,
        offsets: Range<u64>,
    },
    /// Messages of a committed transaction, which that shard may not have got.
    Marker {
        to: ShardId,
        messages: usize,
    },
}

impl State {
    /// Drops all that needs one of these bodies. Offsets stay, and must be left out of the next seal.
    pub fn give_up(&mut self, lost: &BTreeSet<Position>, time: Millis) -> Vec<(Position, Owner)> {
        let (mut owners, mut effects, shard) = (Vec::new(), Vec::new(), self.shard);
        for (partition, messages) in self.partitions.within(..) {
            let live = messages.runs().flat_map(|run| run.from(messages.start.offset));
            let positions = live.map(|(offset, entry)| {
                (entry.location.position, Owner::Offsets { partition, offsets: offset..entry.end() })
            });
            owners.extend(positions.filter(|(position, _)| lost.contains(position)));
        }
        self.markers.retain(|to, marker| {
            let position = marker.locations().iter().map(|it| it.position).find(|position| lost.contains(position));
            owners
                .extend(position.map(|position| (position, Owner::Marker { to, messages: marker.locations().len() })));
            position.is_none()
        });
        let (transactions, mut step) = self.step(Source::at(time), &mut effects);
        let is_lost = |position| lost.contains(&position);
        transactions.unshelve_all(
            |sleeper| is_lost(sleeper.stored.location.position),
            |Sleeper { sequence, group, partition, stored, .. }| {
                let (txn, state) = (TxnId { shard, sequence, nonce: 0 }, TxnState::Delayed);
                owners.push((stored.location.position, Owner::Transaction { txn, state, group, partition }));
            },
        );
        for key in Vec::from_iter(transactions.held.keys_from(0)) {
            let (held, group) = (&transactions.held[key], transactions.held.group(key).clone());
            let (position, state, partition) = (held.envelopes.location.position, held.status.into(), held.partition);
            if is_lost(position) {
                owners.push((position, Owner::Transaction { txn: transactions.id(key), state, group, partition }));
                transactions.finish(key, Outcome::RolledBack, &mut step);
            }
        }
        owners
    }

    /// After a stretch of the log was lost, in which each partition may have been given up to so many `offsets`.
    pub fn skip_ahead(&mut self, partitions: impl Iterator<Item = (PartitionId, Mark)>, offsets: u64) {
        self.transactions.next_sequence += SKIPPED_NUMBERS;
        self.markers.skip(SKIPPED_NUMBERS);
        self.coordinator.epoch += SKIPPED_EPOCHS;
        partitions.for_each(|(id, sealed)| self.partitions.skip(id, sealed, offsets));
    }

    /// Has all shards agree with the catalog, when some have lost records about topics. `last_id` is the highest that any
    /// segment has. Returns the partitions that had messages and are of no topic that the catalog knows.
    pub fn reconcile(states: &mut [&mut Self], last_id: PartitionId, time: Millis) -> Vec<(PartitionId, Range<u64>)> {
        let is_deleted = |topic: &&Topic| states.iter().any(|state| state.partitions.is_dropped(topic.id()));
        for id in Vec::from_iter(states[0].catalog.topics_after("").filter(is_deleted).map(Topic::id)) {
            states[0].catalog.delete(id);
        }
        let topics: Vec<_> = states[0].catalog.topics_after("").cloned().collect();
        // A topic that nobody remembers has at most that many partitions behind one that a shard knows of.
        let known = states.iter().filter_map(|state| state.last_partition()).fold(last_id, Ord::max);
        let ids_end = states[0].catalog.skip_ids_to(known.0 + limits::PARTITIONS_PER_TOPIC + 1);
        let mut live: Vec<_> = topics.iter().flat_map(Topic::id_ranges).collect();
        live.sort_by_key(|ids| ids.start);
        let gap_starts = [0].into_iter().chain(live.iter().map(|ids| ids.end.0));
        let gaps = gap_starts.zip(live.iter().map(|ids| ids.start.0).chain([ids_end]));
        let mut orphans = Vec::new();
        for (first, end) in gaps.filter(|(first, end)| first < end) {
            let all = states.iter().flat_map(|state| state.partitions.within(PartitionId(first)..PartitionId(end)));
            let undeleted =
                all.filter(|(id, it)| !it.is_empty() && !states.iter().any(|it| it.partitions.is_dropped(*id)));
            orphans.extend(undeleted.map(|(id, partition)| (id, partition.start.offset..partition.end.offset)));
            for state in states.iter_mut() {
                state.drop_partitions(PartitionId(first), end - first, Source::at(time), &mut Vec::new());
            }
        }
        for topic in &topics {
            for placement in topic.partitions.iter() {
                states[usize::from(placement.shard.0)].partitions.set_retention(placement.id, topic.retention);
            }
        }
        orphans
    }

    /// After some log was lost, nobody can tell whether an open transaction of Kafka's kind is whole. So all that have no
    /// marker waiting are aborted, and all transactional ids forgotten. Returns those transactions.
    pub fn abort_open(states: &mut [&mut Self], time: Millis) -> Vec<TxnId> {
        let mut decided = BTreeSet::new();
        for (&to, markers) in states.iter().flat_map(|state| state.markers.unconfirmed()) {
            let closings = markers.iter().filter_map(|marker| match &marker.content {
                Content::Close { closing, .. } => Some((to, closing.producer.id, closing.number)),
                _ => None,
            });
            decided.extend(closings);
        }
        let mut aborted = Vec::new();
        for state in states {
            state.coordinator.forget_all();
            for txn in Vec::from_iter(state.writers.open_txns()) {
                let (producer, number) = (ProducerEpoch { id: txn.nonce.cast_signed(), epoch: 0 }, txn.sequence);
                if !decided.contains(&(state.shard, producer.id, number)) {
                    let all = state.partitions.within(..);
                    let own = all.filter(|(_, it)| it.isolation.all_open().any(|open| open.producer == producer.id));
                    let (partitions, outcome) = (own.map(|(id, _)| id).collect(), Outcome::RolledBack);
                    state.close(&Closing { producer, number, outcome, partitions }, None, time, &mut Vec::new());
                    aborted.push(txn);
                }
            }
        }
        aborted.sort_by_key(|txn| txn.number());
        aborted.dedup();
        aborted
    }

    fn last_partition(&self) -> Option<PartitionId> {
        let held = self.transactions.held.keys_from(0).map(|key| self.transactions.held[key].partition);
        let shelved = self.transactions.shelves.from(0).map(|sleeper| sleeper.partition);
        let read = self.offsets.groups_after("").flat_map(|group| self.offsets.partitions_of(group));
        held.chain(shelved).chain(read).chain(self.partitions.last_id()).max()
    }
}

impl Source {
    /// For a change that no record makes.
    fn at(time: Millis) -> Self {
        Self { time, sent_at: time, end: Position::default(), ticket: None }
    }
}
