//! The table of held messages: those that are in the log and have no offset yet. It is built to keep millions.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use slab::Slab;

use super::Stored;
use super::names::{NameKey, Names};
use super::record::Hold;
use crate::model::{Millis, PartitionId};

/// A place in the table. It is used again once its message has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeldKey(u32);

impl HeldKey {
    /// Small and dense, for tables that run beside this one.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Undecided, and checked back.
    Pending,
    /// Undecided, and no longer checked: it has had all its checks.
    Parked,
    /// A checker said rollback, and a commit can still overrule that.
    Withdrawn,
    /// Committed, or never in doubt, and waiting for its time.
    Delayed,
}

pub struct Held {
    pub sequence: u64,
    pub nonce: u64,
    pub message: Stored,
    pub partition: PartitionId,
    pub status: Status,
    /// When it was sent, or last got an answer that counted.
    pub since: Millis,
    /// Checks that were answered "unknown".
    pub checks: u16,
    /// The earliest time of delivery.
    pub release_at: Millis,
    /// All ones for none, which saves the eight bytes of an `Option`.
    check_after: Millis,
    group: NameKey,
    topic: NameKey,
    fingerprint: [u64; 2],
    /// Undecided twins form a ring, in the order of their arrival.
    previous_twin: HeldKey,
    next_twin: HeldKey,
}

impl Held {
    pub fn check_after(&self) -> Option<Millis> {
        Some(self.check_after).filter(|&after| after != Millis::MAX)
    }
}

#[derive(Default)]
pub struct HeldMessages {
    messages: Slab<Held>,
    by_sequence: BTreeMap<u64, HeldKey>,
    /// One member of each ring of twins. The hash is kept so that growing the table reads no message.
    rings: HashTable<(u32, HeldKey)>,
    hasher: RandomState,
    groups: Names,
    topics: Names,
}

impl HeldMessages {
    pub fn find(&self, sequence: u64) -> Option<HeldKey> {
        self.by_sequence.get(&sequence).copied()
    }

    /// Oldest first.
    pub fn keys(&self) -> impl Iterator<Item = HeldKey> {
        self.by_sequence.values().copied()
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

    pub(super) fn insert(&mut self, sequence: u64, hold: &Hold<'_>, message: Stored, time: Millis) -> HeldKey {
        let key = HeldKey(self.messages.vacant_key() as u32);
        self.messages.insert(Held {
            sequence,
            nonce: hold.nonce,
            message,
            partition: hold.partition,
            status: if hold.undecided { Status::Pending } else { Status::Delayed },
            since: time,
            checks: 0,
            // Frame times are rounded down, and a delay must never end early.
            release_at: if hold.delay == 0 { 0 } else { time.saturating_add(hold.delay).saturating_add(1) },
            check_after: hold.check_after.unwrap_or(Millis::MAX),
            group: self.groups.acquire(hold.group),
            topic: self.topics.acquire(hold.topic),
            fingerprint: [hold.fingerprint as u64, (hold.fingerprint >> 64) as u64],
            previous_twin: key,
            next_twin: key,
        });
        self.by_sequence.insert(sequence, key);
        if hold.undecided {
            self.join_twins(key);
        }
        key
    }

    pub(super) fn remove(&mut self, key: HeldKey) -> Held {
        self.leave_twins(key);
        let held = self.messages.remove(key.index());
        self.by_sequence.remove(&held.sequence);
        self.groups.release(held.group);
        self.topics.release(held.topic);
        held
    }

    pub(super) fn twin_of(&self, key: HeldKey) -> Option<HeldKey> {
        Some(self[key].next_twin).filter(|&twin| twin != key)
    }

    pub(super) fn leave_twins(&mut self, key: HeldKey) {
        let Held { previous_twin, next_twin, .. } = self[key];
        if let Ok(mut ring) = self.rings.find_entry(spread(self.hash(key)), |&(_, member)| member == key) {
            match next_twin == key {
                true => drop(ring.remove()),
                false => ring.get_mut().1 = next_twin,
            }
        }
        self.link(previous_twin, next_twin);
        self.link(key, key);
    }

    fn join_twins(&mut self, key: HeldKey) {
        let (hash, fingerprint) = (self.hash(key), self[key].fingerprint);
        let is_twin = |&(_, other): &(u32, HeldKey)| self.messages[other.index()].fingerprint == fingerprint;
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

    fn hash(&self, key: HeldKey) -> u32 {
        self.hasher.hash_one(self[key].fingerprint) as u32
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
