//! Delayed messages whose time is far off. Their bodies are on disk like those of all held messages, and what says where
//! takes about 20 bytes here, without a timer or a place in a hash table.
//!
//! A shelf is a few hundred of them, each encoded by how it differs from the one before. When the first on a shelf comes
//! near its time, a record wakes all there that do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Stored;
use super::reach::Reach;
use crate::model::{Millis, PartitionId, TagHash};
use crate::storage::{Location, Position};

/// A message is far off while it has longer to wait than this. Records depend on it.
pub(super) const NEAR: Millis = 600_000;
const SHELF_MESSAGES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sleeper {
    pub sequence: u64,
    pub group: Arc<str>,
    pub partition: PartitionId,
    pub stored: Stored,
    pub sent_at: Millis,
    pub release_at: Millis,
}

impl Sleeper {
    /// What is encoded as a difference.
    fn rising(&self) -> [u64; 3] {
        [self.sequence, self.stored.location.position.into(), self.sent_at]
    }
}

#[derive(Serialize, Deserialize)]
struct Packed {
    steps: [i64; 3],
    wait: Millis,
    group: u8,
    partition: PartitionId,
    len: u32,
    checksum: [u8; 4],
    tag_hash: TagHash,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Shelf {
    groups: Vec<Arc<str>>,
    packed: Vec<u8>,
    // These follow from the others.
    #[serde(skip)]
    count: usize,
    #[serde(skip)]
    last: [u64; 3],
    #[serde(skip)]
    earliest: Millis,
    #[serde(skip)]
    reach: Reach,
}

impl Shelf {
    fn push(&mut self, sleeper: &Sleeper) {
        let Sleeper { group, partition, stored: Stored { location, tag_hash }, sent_at, release_at, .. } = sleeper;
        let group = self.groups.iter().position(|known| known == group).unwrap_or_else(|| {
            self.groups.push(group.clone());
            self.groups.len() - 1
        });
        let (before, now) = (std::mem::replace(&mut self.last, sleeper.rising()), sleeper.rising());
        let packed = Packed {
            steps: [0, 1, 2].map(|field| now[field].wrapping_sub(before[field]).cast_signed()),
            wait: release_at.wrapping_sub(*sent_at),
            group: group as u8,
            partition: *partition,
            len: location.len,
            checksum: location.checksum.to_le_bytes(),
            tag_hash: *tag_hash,
        };
        postcard::to_extend(&packed, &mut self.packed).expect("it is plain data");
        self.earliest = if self.count == 0 { *release_at } else { self.earliest.min(*release_at) };
        self.count += 1;
        self.reach.add(location.position);
    }

    pub fn sleepers(&self) -> impl Iterator<Item = Sleeper> {
        let (mut rest, mut last) = (&self.packed[..], [0u64; 3]);
        std::iter::from_fn(move || {
            let packed: Packed;
            (packed, rest) = postcard::take_from_bytes(rest).ok()?;
            last = [0, 1, 2].map(|field| last[field].wrapping_add_signed(packed.steps[field]));
            let ([sequence, position, sent_at], checksum) = (last, u32::from_le_bytes(packed.checksum));
            let location = Location { position: position.into(), len: packed.len, checksum };
            Some(Sleeper {
                sequence,
                group: self.groups.get(usize::from(packed.group))?.clone(),
                partition: packed.partition,
                stored: Stored { location, tag_hash: packed.tag_hash },
                sent_at,
                release_at: sent_at.wrapping_add(packed.wait),
            })
        })
    }
}

#[derive(Default)]
pub struct Shelves {
    /// Each is named by the sequence of the first message that it ever had.
    shelves: BTreeMap<u64, Rc<Shelf>>,
    by_time: BTreeSet<(Millis, u64)>,
}

impl Shelves {
    /// Of the messages on them.
    pub fn count(&self) -> usize {
        self.shelves.values().map(|shelf| shelf.count).sum()
    }

    /// The names of the shelves, each with the time of its earliest message, in the order of those.
    pub fn by_time(&self) -> impl Iterator<Item = (Millis, u64)> {
        self.by_time.iter().copied()
    }

    /// When to wake a shelf with that earliest message. Waking it then takes those of the next minutes too.
    pub fn wake_time(earliest: Millis) -> Millis {
        earliest.saturating_sub(NEAR / 2)
    }

    /// In the order of their sequences.
    pub fn from(&self, sequence: u64) -> impl Iterator<Item = Sleeper> {
        let first = self.shelves.range(..=sequence).next_back().map_or(0, |(&name, _)| name);
        self.shelves.range(first..).flat_map(|(_, shelf)| shelf.sleepers()).filter(move |it| it.sequence >= sequence)
    }

    pub(super) fn all(&self) -> &BTreeMap<u64, Rc<Shelf>> {
        &self.shelves
    }

    pub(super) fn bodies_in(&self, log: &Range<Position>) -> impl Iterator<Item = Location> {
        let shelves = self.shelves.values().filter(|shelf| shelf.reach.meets(log));
        shelves.flat_map(|shelf| shelf.sleepers()).map(|sleeper| sleeper.stored.location)
    }

    /// Its sequence must be the highest so far.
    pub(super) fn add(&mut self, sleeper: &Sleeper) {
        let last = self.shelves.last_key_value().filter(|(_, shelf)| shelf.count < SHELF_MESSAGES);
        let name = last.map_or(sleeper.sequence, |(&name, _)| name);
        let shelf = Rc::make_mut(self.shelves.entry(name).or_default());
        let before = shelf.earliest;
        shelf.push(sleeper);
        if shelf.earliest != before {
            self.by_time.remove(&(before, name));
            self.by_time.insert((shelf.earliest, name));
        }
        if shelf.count == SHELF_MESSAGES {
            // Shrinking in place would keep the slack.
            shelf.packed = shelf.packed.as_slice().into();
        }
    }

    /// Takes some messages off a shelf.
    pub(super) fn take(&mut self, name: u64, is_taken: impl Fn(&Sleeper) -> bool) -> Vec<Sleeper> {
        let Some(shelf) = self.shelves.get(&name).filter(|shelf| shelf.sleepers().any(|it| is_taken(&it))) else {
            return Vec::new();
        };
        let (taken, kept): (Vec<_>, Vec<_>) = shelf.sleepers().partition(is_taken);
        self.by_time.remove(&(shelf.earliest, name));
        self.shelves.remove(&name);
        self.put(name, &kept);
        taken
    }

    pub(super) fn put(&mut self, name: u64, sleepers: &[Sleeper]) {
        let mut shelf = Shelf::default();
        sleepers.iter().for_each(|sleeper| shelf.push(sleeper));
        if shelf.count > 0 {
            shelf.packed = shelf.packed.as_slice().into();
            self.by_time.insert((shelf.earliest, name));
            self.shelves.insert(name, Rc::new(shelf));
        }
    }
}
