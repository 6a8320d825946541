//! The table of held messages: those that are in the log and have no offset yet. It is built to keep millions.

use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::{Deserialize, Serialize};

use super::census::{Census, Tally};
use super::names::{NameKey, Names};
use super::reach::Reach;
use super::record::Hold;
use super::table::{CHUNK, Table};
use super::transactions::Part;
use super::{Fingerprint, Stored};
use crate::model::{Millis, PartitionId, TxnState};
use crate::storage::{Location, Position};

/// A place in the table. It is used again once its message has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeldKey(u32);

impl HeldKey {
    /// Small and dense, for tables that run beside this one.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The states of a transaction in which it is held. [`TxnState`] explains them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Pending,
    Parked,
    Withdrawn,
    Delayed,
}

impl From<Status> for TxnState {
    fn from(status: Status) -> Self {
        match status {
            Status::Pending => Self::Pending,
            Status::Parked => Self::Parked,
            Status::Withdrawn => Self::Withdrawn,
            Status::Delayed => Self::Delayed,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    pub sequence: u64,
    pub nonce: u64,
    /// All of them, end to end. The partition, the topic and the time of release are those of the first.
    pub envelopes: Stored,
    pub partition: PartitionId,
    pub sent_at: Millis,
    /// Only [`HeldMessages::set_status`] may change it.
    pub status: Status,
    /// When it was sent, or last got an answer that counted.
    pub since: Millis,
    /// Checks that were answered "unknown".
    pub checks: u16,
    /// The earliest time of delivery.
    pub release_at: Millis,
    /// All ones for none, which saves the eight bytes of an `Option`.
    check_after: Millis,
    #[serde(skip)]
    group: NameKey,
    #[serde(skip)]
    topic: NameKey,
    pub(super) fingerprint: Fingerprint,
    /// Undecided twins form a ring.
    #[serde(skip)]
    previous_twin: HeldKey,
    #[serde(skip)]
    next_twin: HeldKey,
}

impl Held {
    pub fn check_after(&self) -> Option<Millis> {
        Some(self.check_after).filter(|&after| after != Millis::MAX)
    }
}

/// As a checkpoint has it: with its group and its topic.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedHeld(Held, Arc<str>, Arc<str>);

impl SavedHeld {
    pub fn sequence(&self) -> u64 {
        self.0.sequence
    }
}

#[derive(Default)]
pub struct HeldMessages {
    messages: Table<Held>,
    /// For each chunk of the table.
    reaches: Vec<Reach>,
    // Both tables keep each hash, so that growing them reads no message.
    by_sequence: HashTable<(u32, HeldKey)>,
    /// One member of each ring of twins.
    rings: HashTable<(u32, HeldKey)>,
    hasher: RandomState,
    groups: Names,
    topics: Names,
    census: Census,
}

impl HeldMessages {
    pub fn find(&self, sequence: u64) -> Option<HeldKey> {
        let hash = self.hash(sequence);
        let found =
            self.by_sequence.find(spread(hash), |&(other, key)| other == hash && self[key].sequence == sequence);
        found.map(|&(_, key)| key)
    }

    /// In the order of their indexes, from that one on.
    pub fn keys_from(&self, index: usize) -> impl Iterator<Item = HeldKey> {
        self.messages.keys_from(index).map(|index| HeldKey(index as u32))
    }

    /// The indexes from that one on, each with its key if it is in use. Chunks that have no wanted status are left out.
    pub fn slots_from(
        &self,
        index: usize,
        is_wanted: impl Fn(Status) -> bool,
    ) -> impl Iterator<Item = (usize, Option<HeldKey>)> {
        let chunks = self.messages.chunks().iter().zip(&self.census.by_chunk).enumerate().skip(index / CHUNK);
        let slots =
            chunks.filter(move |(_, (_, tally))| tally.has_any(&is_wanted)).flat_map(move |(number, (chunk, _))| {
                (number * CHUNK..).zip(chunk.iter()).skip(index.saturating_sub(number * CHUNK))
            });
        slots.map(|(index, slot)| (index, slot.as_ref().map(|_| HeldKey(index as u32))))
    }

    pub fn tally(&self) -> Tally {
        self.census.total
    }

    pub fn tally_of(&self, group: &str) -> Tally {
        self.groups.key(group).map_or_else(Tally::default, |key| self.census.by_group[key.index()])
    }

    /// For each group, and for some that have nothing any more.
    pub fn tallies(&self) -> impl Iterator<Item = (&Arc<str>, Tally)> {
        self.groups.all().map(|(name, key)| (name, self.census.by_group[key.index()]))
    }

    /// When it was sent, or up to a second later.
    pub fn oldest_pending(&self) -> Option<Millis> {
        self.census.oldest_pending()
    }

    pub fn count(&self) -> usize {
        self.messages.len()
    }

    pub fn count_in_group(&self, group: &str) -> usize {
        self.groups.uses(group)
    }

    pub fn group(&self, key: HeldKey) -> &Arc<str> {
        self.groups.text(self[key].group)
    }

    pub fn topic(&self, key: HeldKey) -> &Arc<str> {
        self.topics.text(self[key].topic)
    }

    /// Those that may lie in a stretch of the log, and some more.
    pub(super) fn bodies_in(&self, log: &Range<Position>) -> impl Iterator<Item = Location> {
        let chunks = self.messages.chunks().iter().zip(&self.reaches).filter(|(_, reach)| reach.meets(log));
        chunks.flat_map(|(chunk, _)| chunk.iter().flatten()).map(|held| held.envelopes.location)
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Vec<SavedHeld>> + use<> {
        let (groups, topics) = (self.groups.clone(), self.topics.clone());
        let save = move |held: &Held| {
            SavedHeld(held.clone(), groups.text(held.group).clone(), topics.text(held.topic).clone())
        };
        let chunks = Vec::from(self.messages.chunks()).into_iter();
        chunks.map(move |chunk| chunk.iter().flatten().map(&save).collect::<Vec<_>>()).filter(|saved| !saved.is_empty())
    }

    pub(super) fn restore(&mut self, SavedHeld(held, group, topic): SavedHeld) -> HeldKey {
        self.add(held, &group, &topic)
    }

    pub(super) fn insert(&mut self, sequence: u64, hold: &Hold<'_>, topic: &str, part: Part, time: Millis) -> HeldKey {
        let (group, topic_key, previous_twin, next_twin) = Default::default();
        let held = Held {
            sequence,
            nonce: hold.nonce,
            envelopes: part.stored,
            partition: part.placement.id,
            sent_at: time,
            status: Status::Pending,
            since: time,
            checks: 0,
            release_at: part.release_at,
            check_after: hold.check_after.unwrap_or(Millis::MAX),
            group,
            topic: topic_key,
            fingerprint: hold.fingerprint,
            previous_twin,
            next_twin,
        };
        self.add(held, hold.group, topic)
    }

    fn add(&mut self, held: Held, group: &str, topic: &str) -> HeldKey {
        let (hash, body) = (self.hash(held.sequence), held.envelopes.location.position);
        let may_have_twins = held.fingerprint.may_have_twins() && held.status != Status::Delayed;
        let (group, topic) = (self.groups.acquire(group), self.topics.acquire(topic));
        let alone =
            |key| Held { group, topic, previous_twin: HeldKey(key as u32), next_twin: HeldKey(key as u32), ..held };
        let key = HeldKey(self.messages.insert_with(alone) as u32);
        self.reaches.resize_with(self.messages.chunks().len(), Reach::default);
        self.reaches[key.index() / CHUNK].add(body);
        self.census.add(key, group.index(), &self.messages[key.index()]);
        self.by_sequence.insert_unique(spread(hash), (hash, key), |&(hash, _)| spread(hash));
        if may_have_twins {
            self.join_twins(key);
        }
        key
    }

    pub(super) fn remove(&mut self, key: HeldKey) -> Held {
        self.leave_twins(key);
        let held = self.messages.remove(key.index());
        self.reaches[key.index() / CHUNK].remove();
        self.census.remove(key, held.group.index(), &held);
        let entry = self.by_sequence.find_entry(spread(self.hash(held.sequence)), |&(_, other)| other == key);
        entry.expect("each message is in the table").remove();
        self.groups.release(held.group);
        self.topics.release(held.topic);
        held
    }

    pub(super) fn set_status(&mut self, key: HeldKey, status: Status) {
        let held = &mut self.messages[key.index()];
        self.census.remove(key, held.group.index(), held);
        held.status = status;
        self.census.add(key, held.group.index(), held);
    }

    /// Gives it all its checks anew, the first at once.
    pub(super) fn resume(&mut self, key: HeldKey) {
        self.set_status(key, Status::Pending);
        (self[key].checks, self[key].check_after) = (0, 0);
    }

    pub(super) fn twin_of(&self, key: HeldKey) -> Option<HeldKey> {
        Some(self[key].next_twin).filter(|&twin| twin != key)
    }

    pub(super) fn leave_twins(&mut self, key: HeldKey) {
        let Held { previous_twin, next_twin, fingerprint, .. } = self[key];
        if !fingerprint.may_have_twins() {
            return;
        }
        if let Ok(mut ring) =
            self.rings.find_entry(spread(self.hash(fingerprint.digest())), |&(_, member)| member == key)
        {
            match next_twin == key {
                true => drop(ring.remove()),
                false => ring.get_mut().1 = next_twin,
            }
        }
        self.link(previous_twin, next_twin);
        self.link(key, key);
    }

    fn join_twins(&mut self, key: HeldKey) {
        let digest = self[key].fingerprint.digest();
        let hash = self.hash(digest);
        let is_twin = |&(_, other): &(u32, HeldKey)| self.messages[other.index()].fingerprint.digest() == digest;
        match self.rings.entry(spread(hash), is_twin, |&(hash, _)| spread(hash)) {
            Entry::Vacant(ring) => drop(ring.insert((hash, key))),
            Entry::Occupied(ring) => {
                let first = ring.get().1;
                self.link(self[first].previous_twin, key);
                self.link(key, first);
            }
        }
    }

    fn link(&mut self, before: HeldKey, after: HeldKey) {
        self[before].next_twin = after;
        self[after].previous_twin = before;
    }

    fn hash(&self, value: impl Hash) -> u32 {
        self.hasher.hash_one(value) as u32
    }
}

/// The table reads both ends of a 64-bit hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Index<HeldKey> for HeldMessages {
    type Output = Held;

    fn index(&self, key: HeldKey) -> &Held {
        &self.messages[key.index()]
    }
}

impl IndexMut<HeldKey> for HeldMessages {
    fn index_mut(&mut self, key: HeldKey) -> &mut Held {
        &mut self.messages[key.index()]
    }
}
