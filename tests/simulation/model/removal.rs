//! When a message may be missing: its retention has ended, it was aborted, or compaction has a later one of its key.

use std::ops::Range;

use halfpipe::model::{Millis, Outcome, PartitionId, Placement, Retention};
use halfpipe::shard::Reader;

use super::sends::{Letter, LetterId};
use super::{Model, Moment};
use crate::plan::{DAY, SECOND};

const MARKER_BYTES: usize = 78;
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

    /// For offsets that a reader was given nothing of. What else is not to be explained was aborted.
    pub(super) fn passed_over(&mut self, id: PartitionId, gap: Range<u64>, reader: Reader) {
        let partition = &self.partitions[&id];
        let hides = reader != Reader::Uncommitted && !partition.rounds.is_empty();
        let may_lack = hides || partition.retention.compact || self.losses.cover(id, gap.clone());
        ensure!(may_lack, AcknowledgedIsDurable, "{id:?} lacks offsets {gap:?}");
        let may_go = |letter: LetterId| self.losses.may_include(&self.letters[letter]) || self.may_be_compacted(letter);
        let unexplained = partition.by_offset.range(gap).filter(|&(_, &letter)| !may_go(letter));
        for (offset, letter) in Vec::from_iter(unexplained.map(|(&offset, &letter)| (offset, letter))) {
            match self.round_of(self.letters[letter].send) {
                Some(round) if self.losses.may_have_aborted(&self.rounds[round]) => {}
                Some(round) if hides => self.learn_round(round, Outcome::RolledBack),
                _ => broken!(CompactionKeepsTheLatest, "offset {offset} of {id:?} is gone"),
            }
        }
    }

    /// Or else have been trimmed, or given up by salvage.
    pub(super) fn may_have_expired(&self, id: LetterId) -> bool {
        let (letter, partition) = (&self.letters[id], &self.partitions[&self.letters[id].partition.id]);
        let arrived = self.sends[letter.send].arrived.map_or(0, |arrived| arrived.tick);
        let bytes_from_it = || {
            let markers = partition.rounds.iter().filter(|&&round| !self.rounds[round].was_closed(arrived)).count();
            (self.possibly_from(letter).map(|later| later.stored_bytes).sum::<usize>() + markers * MARKER_BYTES) as u64
        };
        let Retention { time, bytes, .. } = partition.retention;
        time.is_some_and(|time| self.earliest_time(letter).saturating_add(time) <= self.latest_clock)
            || partition
                .trims
                .iter()
                .any(|&(tick, to)| (arrived < tick || self.is_of_cluster()) && letter.offset < Some(to))
            || bytes.is_some_and(|limit| bytes_from_it() > limit)
            || self.losses.may_include(letter)
    }

    pub(super) fn may_be_compacted(&self, id: LetterId) -> bool {
        let letter = &self.letters[id];
        (self.partitions[&letter.partition.id].retention.compact && self.may_be(letter.send, Outcome::RolledBack))
            || self.later_of_its_key(letter).any(|later| !std::ptr::eq(later, letter) || self.is_old_tombstone(later))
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
        let later = self.possibly_from(letter).take_while(move |_| applies);
        later.filter(|other| other.key == letter.key && self.may_be(other.send, Outcome::Committed))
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
        let is_blocked = partition.stable_end.latest() < partition.end.latest();
        let (mut owed, mut possible) = (0, partition.rounds.len() as u64);
        for &id in &partition.addressed {
            let letter = &self.letters[id];
            let is_due = |time: Millis| letter.delay == 0 || time + letter.delay + RELEASED_WITHIN <= since.time;
            let is_owed = letter.has_landed || self.sends[letter.send].certain_since.is_some_and(is_due);
            owed += u64::from(is_owed);
            possible += u64::from(self.deliverable_since(letter.send).is_some());
            let is_committed =
                self.round_of(letter.send).is_none_or(|it| self.rounds[it].outcome == Some(Outcome::Committed));
            if !is_owed || !is_committed || is_blocked || is_present(letter) || self.may_have_expired(id) {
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
