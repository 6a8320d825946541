//! One shard's state machine: the catalog, partitions, held messages, Kafka's transactions, producers and offsets.
//!
//! [`State::apply`] is the only thing that changes it. It does no I/O and reads no clock and no setting, so live
//! traffic and recovery come to the same offsets and ids. It cannot refuse a record for lack of room either: the shard
//! checks limits before the log.

mod catalog;
mod census;
pub mod change;
mod changes;
mod coordinator;
mod counts;
mod fingerprint;
mod held;
mod history;
mod isolation;
mod latecomers;
mod markers;
mod names;
mod offsets;
mod outcomes;
mod partitions;
mod producers;
mod reach;
pub mod record;
mod repair;
mod shelves;
mod snapshot;
mod spans;
mod table;
#[cfg(test)]
mod tests;
mod topics;
mod transactions;
mod users;
mod writers;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use catalog::Catalog;
pub use census::Tally;
pub use coordinator::{Coordinator, Session};
pub use fingerprint::Fingerprint;
pub use held::{Held, HeldKey, HeldMessages, Status};
pub use history::History;
pub use isolation::Aborted;
pub use markers::{Content, Marker, Markers};
pub use offsets::{Committed, Offsets};
pub use partitions::{Partition, Partitions, Stored};
pub use producers::Producers;
pub use repair::Owner;
pub use shelves::{Shelves, Sleeper};
pub use spans::Spans;
pub use transactions::Transactions;
pub use users::{Audit, AuditEntry, Deed, User, UserEdit, Users};
pub use writers::Writers;

use crate::model::{
    Conflict, Envelope, Millis, Outcome, PartitionId, ProducerEpoch, Refusal, ShardId, Ticket, Topic, TxnId,
};
use crate::storage::{Frame, Location, LogFiles, Position, StorageError};
use record::Record;
use transactions::{Part, Step};

pub struct State {
    pub shard: ShardId,
    pub catalog: Catalog,
    pub partitions: Partitions,
    pub transactions: Transactions,
    pub markers: Markers,
    pub producers: Producers,
    pub offsets: Offsets,
    pub coordinator: Coordinator,
    pub writers: Writers,
    pub users: Users,
    pub audit: Audit,
    pub raft: RaftState,
}

/// What Raft needs to know of the entries that have been applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RaftState {
    /// Of the last one.
    pub term: u64,
    /// In the cluster's encoding. Empty for a shard that has never been in one.
    pub replicas: Vec<u8>,
}

/// What a record came to, for the client that asked for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Applied {
    Done,
    Topic(Topic),
    Sent(Sent),
    /// None while the transaction is still open.
    Decided(Option<Outcome>),
    Producer(ProducerEpoch),
    Ticket(Ticket),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sent {
    Appended {
        first_offset: u64,
    },
    /// A half message, or a delayed one.
    Held(TxnId),
}

/// What the shard has to do after a record. A key in here is valid until the next record is applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A partition has new messages, or is gone.
    Touched(PartitionId),
    /// Messages that got their offsets in these times have expired, or their topic is gone.
    Expired(Range<Millis>),
    Added(HeldKey),
    /// A held message has another status or deadline.
    Changed(HeldKey),
    /// A held message was delivered or dropped.
    Removed(HeldKey),
    Conflict(Conflict),
    /// The record's work is not whole until the markers so far have been confirmed.
    AwaitsMarkers,
    /// The record came too early. It is to be logged again when they have been.
    Repeat,
    /// Of a transaction of Kafka's kind, by its number.
    Opened(u64),
    Ended(u64),
    /// A marker is durable here.
    Confirm {
        to: ShardId,
        number: u64,
    },
    /// What any core knows of it is out of date.
    TopicChanged(Arc<str>),
    UsersChanged,
}

/// The bytes are no record of this release.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownRecord;

/// When and where a record became durable.
#[derive(Clone, Copy)]
struct Source {
    time: Millis,
    /// When its messages were sent. It is earlier than `time` for those that came in a marker.
    sent_at: Millis,
    end: Position,
    /// If it is a part of a transaction of Kafka's kind.
    ticket: Option<Ticket>,
}

impl Source {
    /// Reads the envelope at the start of `rest`, which runs to the record's end.
    fn take_part<'a>(&self, rest: &mut &'a [u8]) -> Result<(&'a str, Part), UnknownRecord> {
        let (envelope, after) = Envelope::split_from(rest).ok_or(UnknownRecord)?;
        let location = Location::of(&rest[..rest.len() - after.len()], self.end.before(rest.len()));
        *rest = after;
        // Frame times are rounded down, and a delay must never end early.
        let release_at =
            if envelope.delay == 0 { 0 } else { self.sent_at.saturating_add(envelope.delay).saturating_add(1) };
        let stored = Stored { location, tag_hash: envelope.message.tag_hash };
        Ok((envelope.topic, Part { placement: envelope.placement, stored, release_at }))
    }
}

type Application = Result<Result<Applied, Refusal>, UnknownRecord>;

impl State {
    pub fn new(shard: ShardId) -> Self {
        let (catalog, partitions, markers, producers, offsets, coordinator, writers) = Default::default();
        Self {
            shard,
            catalog,
            partitions,
            transactions: Transactions::new(shard),
            markers,
            producers,
            offsets,
            coordinator,
            writers,
            users: Users::default(),
            audit: Audit::default(),
            raft: RaftState::default(),
        }
    }

    /// Applies the record that is durable at `position`, in a frame of that `time`.
    pub fn apply(&mut self, record: &[u8], position: Position, time: Millis, effects: &mut Vec<Effect>) -> Application {
        self.apply_from(
            record,
            Source { time, sent_at: time, end: position.after(record.len()), ticket: None },
            effects,
        )
    }

    /// Applies a frame whose effects have been carried out before, or no longer matter.
    pub fn replay(&mut self, frame: &Frame, files: &LogFiles) -> Result<(), StorageError> {
        let mut effects = Vec::new();
        frame.records().try_for_each(|(record, position)| {
            effects.clear();
            let applied = self.apply(record, position, frame.point.time, &mut effects);
            applied.map(drop).map_err(|_| files.damaged(position, "this release does not know the record there"))
        })
    }

    /// The bodies in a stretch of the log that are needed apart from the messages that were sealed with it, in order.
    pub fn bodies_in(&self, log: &Range<Position>) -> Vec<Location> {
        let in_markers = self.markers.unconfirmed().values().flatten().flat_map(Marker::locations).copied();
        let held = self.transactions.held.bodies_in(log).chain(self.transactions.shelves.bodies_in(log));
        let mut bodies: Vec<_> = held.chain(in_markers).filter(|body| log.contains(&body.position)).collect();
        bodies.extend(self.partitions.older_bodies().filter(|body| log.contains(&body.position)));
        bodies.sort_unstable_by_key(|body| body.position);
        bodies
    }

    fn apply_from(&mut self, record: &[u8], source: Source, effects: &mut Vec<Effect>) -> Application {
        let (transactions, mut step) = self.step(source, effects);
        match Record::decode(record).ok_or(UnknownRecord)? {
            Record::Append { group, envelopes } => return self.append(group, envelopes, source, effects),
            Record::Hold { hold, envelopes } => return self.hold(&hold, envelopes, source, effects),
            Record::Decide(decide) => return Ok(transactions.decide(decide, &mut step).map(Applied::Decided)),
            Record::Dismiss(decide) => return Ok(transactions.dismiss(decide, &mut step).map(Applied::Decided)),
            Record::CreateTopic { name, partitions, shards, retention, settings } => {
                return Ok(Ok(Applied::Topic(self.create_topic(name, partitions, shards, retention, settings))));
            }
            Record::ConfigureTopic { id, retention, settings } => {
                return Ok(self.configure_topic(id, retention, settings, effects).map(Applied::Topic));
            }
            Record::Change(bytes) => return self.change(bytes, source, effects),
            Record::DeleteTopic { id, shards } => return Ok(self.delete_topic(id, shards, source, effects)),
            Record::Once { once, inner } => {
                if let Some(earlier) = self.producers.earlier(once, source.time) {
                    return Ok(earlier.map(Applied::Sent));
                }
                let applied = self.apply_from(inner, source, effects)?;
                if let Ok(Applied::Sent(sent)) = applied {
                    self.producers.remember(once, sent);
                    // An attempt that was given up would have been below its producer's floor.
                    if let Sent::Held(txn) = sent {
                        self.transactions.latecomers.held.remove(&txn.sequence);
                    }
                }
                return Ok(applied);
            }
            Record::Marker { from, epoch, .. } if step.markers.is_stale(from, epoch) => {}
            Record::Marker { from, epoch, number, sent_at, inner } => {
                if self.markers.accept(from, epoch, number) {
                    // All that can be refused is a deleted topic, which would have taken the messages with it anyway.
                    self.apply_from(inner, Source { sent_at, ..source }, effects)?.ok();
                }
                effects.push(Effect::Confirm { to: from, number });
            }
            Record::Membership { .. } => {}
            Record::Raft { term, replicas: [] } => self.raft.term = term,
            Record::Raft { term, replicas } => self.raft = RaftState { term, replicas: replicas.to_vec() },
            Record::DropPartitions { first, count } => self.drop_partitions(first, count, source, effects),
            Record::SetRetention { retention, partitions } => {
                partitions.iter().for_each(|id| self.partitions.set_retention(PartitionId(id.get()), retention));
            }
            Record::Trim { partition, to } => {
                effects.extend(self.partitions.trim(partition, to).map(Effect::Expired));
                effects.push(Effect::Touched(partition));
            }
            Record::Wake { shelf } => transactions.wake(shelf, &mut step),
            Record::Release { sequence } => transactions.release(sequence, &mut step),
            Record::Lapse { sequence } => transactions.lapse(sequence, &mut step),
            Record::Confirmed { by, number } => {
                self.markers.confirm(by, number);
                self.coordinator.complete_below(self.markers.first_unconfirmed());
            }
            Record::CommitOffset { partition, .. } if self.partitions.is_dropped(partition) => {
                return Ok(Err(Refusal::TopicDeleted));
            }
            Record::CommitOffset { group, partition, offset } => {
                self.offsets.commit(group, partition, Some(Committed::at(offset)))
            }
        }
        Ok(Ok(Applied::Done))
    }

    fn step<'a>(&'a mut self, source: Source, effects: &'a mut Vec<Effect>) -> (&'a mut Transactions, Step<'a>) {
        let Self { transactions, partitions, markers, .. } = self;
        (transactions, Step { partitions, markers, time: source.time, effects })
    }

    /// The result is that of the first message.
    fn append(&mut self, group: &str, mut envelopes: &[u8], source: Source, effects: &mut Vec<Effect>) -> Application {
        let (transactions, mut step) = self.step(source, effects);
        let first = transactions.place(group, source.take_part(&mut envelopes)?.1, &mut step);
        while !envelopes.is_empty() {
            transactions.place(group, source.take_part(&mut envelopes)?.1, &mut step).ok();
        }
        Ok(first.map(Applied::Sent))
    }

    fn hold(
        &mut self,
        hold: &record::Hold<'_>,
        envelopes: &[u8],
        source: Source,
        effects: &mut Vec<Effect>,
    ) -> Application {
        let (mut rest, mut parts) = (envelopes, Vec::new());
        let (topic, mut whole) = source.take_part(&mut rest)?;
        if !rest.is_empty() {
            parts.push(whole);
            while !rest.is_empty() {
                parts.push(source.take_part(&mut rest)?.1);
            }
            whole.stored.location = Location::of(envelopes, source.end.before(envelopes.len()));
        }
        let (transactions, mut step) = self.step(source, effects);
        Ok(transactions.hold(hold, topic, whole, parts, &mut step).map(|txn| Applied::Sent(Sent::Held(txn))))
    }
}
