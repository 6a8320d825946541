//! Finds the half messages that reach the log after a twin has been committed: attempts that a client gave up for a
//! retry, and that a stalled node or connection has kept for a while.
//!
//! A client stamps each attempt with its own clock. That tells a latecomer from the same message sent again on purpose,
//! which is born after the one that was committed.
//!
//! No record's result depends on this, so it may be forgotten: the shard asks it which record to write.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Fingerprint;
use crate::model::Millis;

/// What a table of 65,536 buckets holds.
const GENERATION_COMMITS: usize = 57_344;
const GENERATIONS: usize = 8;
const PIECE_COMMITS: usize = 4096;
/// Far longer than any stall, and far too short for births to wrap round.
const KEPT_SECONDS: u32 = 3600;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Commit {
    digest: U64,
    /// The latest among the twins.
    birth: U32,
    /// Of the record, by the log's time.
    second: U32,
}

impl Commit {
    fn of(fingerprint: Fingerprint, time: Millis) -> Self {
        let (digest, birth, second) = (fingerprint.digest() as u64, fingerprint.birth(), (time / 1000) as u32);
        Self { digest: digest.into(), birth: birth.into(), second: second.into() }
    }

    fn is_late_for(self, twin: Self) -> bool {
        self.second.get().wrapping_sub(twin.second.get()) <= KEPT_SECONDS
            && self.birth.get().wrapping_sub(twin.birth.get()).cast_signed() <= 0
    }
}

struct Generation {
    /// Copied on write while a checkpoint has it.
    commits: Rc<Vec<Commit>>,
    by_digest: HashTable<u16>,
}

impl Generation {
    /// It never grows, which would stall the shard.
    fn new() -> Self {
        let commits = Rc::new(Vec::with_capacity(GENERATION_COMMITS));
        Self { commits, by_digest: HashTable::with_capacity(GENERATION_COMMITS) }
    }

    fn find(&self, digest: U64) -> Option<Commit> {
        let commit = |&index: &u16| self.commits[usize::from(index)];
        self.by_digest.find(digest.get(), |index| commit(index).digest == digest).map(commit)
    }

    fn add(&mut self, new: Commit) {
        let commits = Rc::make_mut(&mut self.commits);
        let digest = |&index: &u16| commits[usize::from(index)].digest.get();
        match self.by_digest.entry(new.digest.get(), |index| digest(index) == new.digest.get(), digest) {
            Entry::Vacant(entry) => {
                entry.insert(commits.len() as u16);
                commits.push(new);
            }
            Entry::Occupied(entry) => {
                let known = &mut commits[usize::from(*entry.get())];
                *known = Commit { birth: if new.is_late_for(*known) { known.birth } else { new.birth }, ..new };
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Latecomers {
    /// The latest commits, oldest first.
    generations: VecDeque<Generation>,
    /// The sequences of those that are still held.
    pub held: BTreeSet<u64>,
}

impl Latecomers {
    pub fn note_commit(&mut self, fingerprint: Fingerprint, time: Millis) {
        if fingerprint.may_have_twins() {
            self.add(Commit::of(fingerprint, time));
        }
    }

    pub fn note_half(&mut self, sequence: u64, fingerprint: Fingerprint, time: Millis) {
        let half = Commit::of(fingerprint, time);
        let mut twins = self.generations.iter().filter_map(|generation| generation.find(half.digest));
        if fingerprint.may_have_twins() && twins.any(|twin| half.is_late_for(twin)) {
            self.held.insert(sequence);
        }
    }

    /// The commits, in pieces for [`Self::restore`].
    pub fn snapshot(&self) -> impl Iterator<Item = Vec<u8>> + use<> {
        let generations: Vec<_> = self.generations.iter().map(|generation| generation.commits.clone()).collect();
        generations.into_iter().flat_map(|commits| {
            let starts = (0..commits.len()).step_by(PIECE_COMMITS);
            starts.map(move |start| commits[start..commits.len().min(start + PIECE_COMMITS)].as_bytes().to_vec())
        })
    }

    pub fn restore(&mut self, piece: &[u8]) -> Option<()> {
        <[Commit]>::ref_from_bytes(piece).ok()?.iter().for_each(|&commit| self.add(commit));
        Some(())
    }

    fn add(&mut self, commit: Commit) {
        let newest = match self.generations.back_mut() {
            Some(newest) if newest.commits.len() < GENERATION_COMMITS => newest,
            _ => {
                if self.generations.len() == GENERATIONS {
                    self.generations.pop_front();
                }
                self.generations.push_back_mut(Generation::new())
            }
        };
        newest.add(commit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(message: u64, born_at: i64) -> Fingerprint {
        Fingerprint::new(xxhash_rust::xxh3::xxh3_128(message.as_bytes()), born_at)
    }

    fn is_late(latecomers: &mut Latecomers, fingerprint: Fingerprint) -> bool {
        latecomers.note_half(0, fingerprint, 0);
        latecomers.held.remove(&0)
    }

    #[test]
    fn only_a_twin_that_is_no_younger_than_a_committed_one_is_late() {
        for birth in [0, 1_800_000_000_000, i64::from(u32::MAX), i64::from(i32::MAX)] {
            let mut latecomers = Latecomers::default();
            for fingerprint in [attempt(1, birth - 5), attempt(1, birth), attempt(1, birth - 9), Fingerprint::NONE] {
                latecomers.note_commit(fingerprint, 0);
            }
            let halves =
                [attempt(1, birth - 1), attempt(1, birth), attempt(1, birth + 1), attempt(2, birth), Fingerprint::NONE];
            assert_eq!(halves.map(|half| is_late(&mut latecomers, half)), [true, true, false, false, false]);
        }
    }

    #[test]
    fn the_same_message_is_new_after_an_hour_even_if_its_birth_has_wrapped_round() {
        let (mut latecomers, hour) = (Latecomers::default(), 3_600_000);
        latecomers.note_commit(attempt(1, 0), 0);
        for (sequence, (born_at, time)) in (0..).zip([(0, hour), (0, 2 * hour), (720 * hour as i64, 720 * hour)]) {
            latecomers.note_half(sequence, attempt(1, born_at), time);
        }
        assert_eq!(latecomers.held, [0].into());
    }

    #[test]
    fn the_last_400_000_commits_are_kept_also_through_a_checkpoint() {
        let (mut latecomers, mut restored) = (Latecomers::default(), Latecomers::default());
        let last = (GENERATIONS * GENERATION_COMMITS) as u64;
        (0..=last).for_each(|message| latecomers.note_commit(attempt(message, 7), 0));
        latecomers.snapshot().for_each(|piece| restored.restore(&piece).unwrap());
        for mut each in [latecomers, restored] {
            assert_eq!(
                [0, last - 400_000, last].map(|message| is_late(&mut each, attempt(message, 6))),
                [false, true, true]
            );
        }
    }
}
