//! The latest answers of checkers and operators, and the latest conflicts. Senders' answers are too many to keep.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::model::{Answer, Conflict};

const ANSWERS: usize = 1 << 17;
const CONFLICTS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    answers: VecDeque<(u64, Answer)>,
    conflicts: VecDeque<Conflict>,
    conflict_count: u64,
}

impl History {
    pub fn answers(&self, sequence: u64) -> impl Iterator<Item = Answer> {
        self.answers.iter().filter(move |(about, _)| *about == sequence).map(|&(_, answer)| answer)
    }

    /// How many there have been, and the latest.
    pub fn conflicts(&self) -> (u64, &VecDeque<Conflict>) {
        (self.conflict_count, &self.conflicts)
    }

    pub(super) fn add_answer(&mut self, sequence: u64, answer: Answer) {
        push_within(&mut self.answers, (sequence, answer), ANSWERS);
    }

    pub(super) fn add_conflict(&mut self, conflict: Conflict) {
        push_within(&mut self.conflicts, conflict, CONFLICTS);
        self.conflict_count += 1;
    }
}

fn push_within<T>(latest: &mut VecDeque<T>, item: T, limit: usize) {
    if latest.len() == limit {
        latest.pop_front();
    }
    latest.push_back(item);
}
