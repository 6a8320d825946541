//! What the shard keeps beside each held message, and does not log: its timer, and how its check stands.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::Timer;
use super::checkers::CheckerId;
use crate::model::{ClientId, Millis, room_to_reserve};
use crate::state::HeldKey;
use crate::timer::{TimerKey, Wheel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    NotDue,
    /// Due, and not yet given to a checker.
    Overdue,
    Waiting(CheckerId),
    Asked {
        checker: CheckerId,
        place: u16,
        /// False while its message is being read.
        is_sent: bool,
    },
    /// Its checker said nothing, and that is on its way to the log.
    Silent,
}

#[derive(Clone, Copy)]
pub(super) struct Watch {
    pub sender: ClientId,
    pub stage: Stage,
    /// How often its check has moved on to the next checker.
    pub turn: u16,
    timer: Option<TimerKey>,
    /// Changes with the stage, which voids its place in any queue.
    ticket: u32,
}

#[derive(Default)]
pub(super) struct Watches(Vec<Watch>);

impl Watches {
    pub fn begin(&mut self, key: HeldKey, sender: ClientId) {
        if self.0.len() <= key.index() {
            self.0.reserve(room_to_reserve(self.0.len()));
            self.0.resize(key.index() + 1, Watch { sender, stage: Stage::NotDue, turn: 0, timer: None, ticket: 0 });
        }
        (self[key].sender, self[key].turn) = (sender, 0);
    }

    pub fn enter(&mut self, key: HeldKey, stage: Stage) {
        self[key].stage = stage;
        self[key].ticket = self[key].ticket.wrapping_add(1);
    }

    pub fn set_timer(&mut self, key: HeldKey, deadline: Option<Millis>, wheel: &mut Wheel<Timer>) {
        if let Some(timer) = self[key].timer {
            wheel.cancel(timer);
        }
        self[key].timer = deadline.map(|deadline| wheel.set(deadline, Timer::Held(key)));
    }

    fn is_current(&self, &(key, ticket): &(HeldKey, u32)) -> bool {
        self[key].ticket == ticket
    }
}

impl Index<HeldKey> for Watches {
    type Output = Watch;

    fn index(&self, key: HeldKey) -> &Watch {
        &self.0[key.index()]
    }
}

impl IndexMut<HeldKey> for Watches {
    fn index_mut(&mut self, key: HeldKey) -> &mut Watch {
        &mut self.0[key.index()]
    }
}

/// Messages in one stage, first come first served. One that moves on leaves a void entry, which is dropped later.
#[derive(Default)]
pub(super) struct Queue(VecDeque<(HeldKey, u32)>);

impl Queue {
    pub fn push(&mut self, key: HeldKey, watches: &Watches) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|entry| watches.is_current(entry));
            self.0.reserve_exact(self.0.len() / 2 + 16);
        }
        self.0.push_back((key, watches[key].ticket));
    }

    pub fn pop(&mut self, watches: &Watches) -> Option<HeldKey> {
        std::iter::from_fn(|| self.0.pop_front()).find(|entry| watches.is_current(entry)).map(|(key, _)| key)
    }

    pub fn append(&mut self, other: Self, watches: &Watches) {
        other.0.iter().filter(|entry| watches.is_current(entry)).for_each(|&(key, _)| self.push(key, watches));
    }

    /// May be false for a queue of void entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
