//! When a message may be missing: its retention has ended, or compaction has a later one of its key.

use std::ops::Range;

use halfpipe::model::{Millis, PartitionId, Placement};

use super::sends::{Letter, LetterId};
use super::{Model, Moment};
use crate::plan::{DAY, SECOND};

const TOMBSTONES_ARE_KEPT_FOR: Millis = DAY;
/// How late a delayed message may be when no fault holds it up.
const RELEASED_WITHIN: Millis = 4 * SECOND;

impl Model {
    pub(super) fn ensure_may_have_expired(&self, id: PartitionId, offsets: Range<u64>) {
        for (offset, &letter) in self.partitions[&id].by_offset.range(offsets) {
            let may_go = self.may_have_expired(letter) || self.may_be_compacted(letter);
            ensure!(may_go, RetentionIsKept, "message {letter} at offset {offset} of {id:?} is removed early");
        }
    }

    pub(super) fn ensure_may_be_compacted(&self, id: PartitionId, gap: Range<u64>) {
        let partition = &self.partitions[&id];
        ensure!(
            self.losses.cover(id, gap.clone()) || partition.retention.compact,
            AcknowledgedIsDurable,
            "{id:?} lacks offsets {gap:?}"
        );
        for (offset, &letter) in partition.by_offset.range(gap) {
            let may_go = self.losses.may_include(&self.letters[letter]) || self.may_be_compacted(letter);
            ensure!(may_go, CompactionKeepsTheLatest, "offset {offset} of {id:?} is gone");
        }
    }

    /// Or else have been given up by salvage.
    pub(super) fn may_have_expired(&self, id: LetterId) -> bool {
        let letter = &self.letters[id];
        let retention = self.partitions[&letter.partition.id].retention;
        let bytes_from_it = || self.possibly_from(letter).map(|later| later.envelope.len() as u64).sum::<u64>();
        retention.time.is_some_and(|time| self.earliest_time(letter).saturating_add(time) <= self.latest_clock)
            || retention.bytes.is_some_and(|limit| bytes_from_it() > limit)
            || self.losses.may_include(letter)
    }

    pub(super) fn may_be_compacted(&self, id: LetterId) -> bool {
        let letter = &self.letters[id];
        self.later_of_its_key(letter).any(|later| !std::ptr::eq(later, letter) || self.is_old_tombstone(later))
    }

    /// The letter itself, and those that may have come after it in its partition.
    fn possibly_from<'a>(&'a self, letter: &'a Letter) -> impl Iterator<Item = &'a Letter> {
        let addressed = self.partitions[&letter.partition.id].addressed.iter().map(|&other| &self.letters[other]);
        addressed.filter(|other| match (letter.offset, other.offset) {
            (Some(own), Some(other)) => other >= own,
            _ => self.deliverable_since(other.send).is_some() && self.earliest_time(other) <= self.latest_clock,
        })
    }

    /// With the letter itself. None at all unless compaction applies to it.
    fn later_of_its_key<'a>(&'a self, letter: &'a Letter) -> impl Iterator<Item = &'a Letter> {
        let applies = self.partitions[&letter.partition.id].retention.compact && letter.key.is_some();
        self.possibly_from(letter).take_while(move |_| applies).filter(|other| other.key == letter.key)
    }

    fn is_old_tombstone(&self, letter: &Letter) -> bool {
        letter.body_bytes == 0 && self.earliest_time(letter) + TOMBSTONES_ARE_KEPT_FOR <= self.latest_clock
    }

    /// Accounts for every message and every offset of a partition, all of which has been read `since`.
    pub fn audit(&self, Placement { id: at, .. }: Placement, since: Moment) {
        if self.may_be_deleted(at) {
            return;
        }
        let partition = &self.partitions[&at];
        let is_present = |letter: &Letter| letter.seen.is_some_and(|(tick, _)| tick > since.tick);
        let (mut owed, mut possible) = (0, 0);
        for &id in &partition.addressed {
            let letter = &self.letters[id];
            let is_due = |time: Millis| letter.delay == 0 || time + letter.delay + RELEASED_WITHIN <= since.time;
            let is_owed = letter.has_landed || self.sends[letter.send].certain_since.is_some_and(is_due);
            owed += u64::from(is_owed);
            possible += u64::from(self.deliverable_since(letter.send).is_some());
            if !is_owed || is_present(letter) || self.may_have_expired(id) {
                continue;
            }
            ensure!(partition.retention.compact, CommittedExactlyOnce, "message {id} is missing from {at:?}");
            let is_replaced =
                self.later_of_its_key(letter).any(|later| is_present(later) || self.losses.may_include(later));
            let is_erased = self.later_of_its_key(letter).any(|later| self.is_old_tombstone(later));
            ensure!(is_replaced || is_erased, CompactionKeepsTheLatest, "message {id} is missing from {at:?}");
            let is_earlier = |other: &&Letter| other.key == letter.key && other.offset < letter.offset;
            let earlier_remains =
                partition.addressed.iter().map(|&it| &self.letters[it]).filter(is_earlier).any(is_present);
            ensure!(is_replaced || !earlier_remains, CompactionKeepsTheLatest, "the key of message {id} is back");
        }
        let end = partition.end.latest();
        let adds_up = (owed..=possible).contains(&end);
        ensure!(adds_up, CommittedExactlyOnce, "{at:?} has had {end} messages, instead of {owed} to {possible}");
    }
}
