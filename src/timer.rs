//! A hierarchical timer wheel with a tick of one millisecond. It reads no clock.
//!
//! Setting and cancelling take constant time. Timers fire in the order of their deadlines, and those with one deadline
//! in the order in which they were set. A timer that is overdue when it is set joins the end of the due ones.

use std::num::NonZeroU32;

use crate::model::{Millis, room_to_reserve};

const SLOT_BITS: usize = 6;
const SLOTS: usize = 1 << SLOT_BITS;
const LEVELS: usize = (Millis::BITS as usize).div_ceil(SLOT_BITS);

// Each list is a ring through `nodes`. The first nodes are the heads of the rings: one per slot, then these two.
const DUE: u32 = (LEVELS * SLOTS) as u32;
/// Timers of a slot whose time has come, on their way to a lower level.
const CASCADING: u32 = DUE + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerKey {
    node: NonZeroU32,
    generation: u32,
}

struct Node<T> {
    deadline: Millis,
    previous: u32,
    next: u32,
    generation: u32,
    value: Option<T>,
}

pub struct Wheel<T> {
    nodes: Vec<Node<T>>,
    /// The first unused node; the others follow through `next`.
    free: Option<NonZeroU32>,
    occupied: [u64; LEVELS],
    elapsed: Millis,
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        let head = |index| Node { deadline: 0, previous: index, next: index, generation: 0, value: None };
        Self { nodes: (0..=CASCADING).map(head).collect(), free: None, occupied: [0; LEVELS], elapsed: 0 }
    }
}

impl<T> Wheel<T> {
    pub fn set(&mut self, deadline: Millis, value: T) -> TimerKey {
        let node = self.free.unwrap_or_else(|| {
            self.nodes.reserve(room_to_reserve(self.nodes.len()));
            self.nodes.push(Node { deadline, previous: 0, next: 0, generation: 0, value: None });
            NonZeroU32::new(self.nodes.len() as u32 - 1).expect("the heads come first")
        });
        let entry = self.node(node.get());
        (entry.deadline, entry.value) = (deadline, Some(value));
        let generation = entry.generation;
        self.free = NonZeroU32::new(entry.next);
        // During a cascade a new timer queues up, or it could overtake an older one with the same deadline.
        match self.first(CASCADING) {
            Some(_) => self.link(node.get(), CASCADING),
            None => self.place(node.get()),
        }
        TimerKey { node, generation }
    }

    /// Sets the timer that is `planned`, with its deadline, unless it fires by then anyway.
    pub fn set_by(&mut self, planned: &mut Option<(Millis, TimerKey)>, deadline: Millis, value: T) {
        if planned.is_none_or(|(known, _)| deadline < known) {
            let later = planned.replace((deadline, self.set(deadline, value)));
            later.into_iter().for_each(|(_, key)| self.cancel(key));
        }
    }

    /// Does nothing if the timer has fired or was cancelled.
    pub fn cancel(&mut self, key: TimerKey) {
        if self.node(key.node.get()).generation == key.generation {
            self.release(key.node.get());
        }
    }

    /// The next timer that is due. Each timer fired or moved uses up one unit of `budget`, so that a slot with a
    /// million timers is worked off in slices.
    pub fn pop_due(&mut self, now: Millis, budget: &mut usize) -> Option<T> {
        while *budget > 0 {
            if let Some(node) = self.first(DUE) {
                *budget -= 1;
                return self.release(node);
            } else if let Some(node) = self.first(CASCADING) {
                *budget -= 1;
                self.unlink(node);
                self.place(node);
            } else if let Some((slot, start)) = self.next_slot().filter(|&(_, start)| start <= now) {
                self.elapsed = start;
                self.take_slot(slot, if (slot as usize) < SLOTS { DUE } else { CASCADING });
            } else {
                self.elapsed = self.elapsed.max(now);
                break;
            }
        }
        None
    }

    /// When [`Self::pop_due`] next has work. This is never later than the earliest deadline that is still ahead.
    pub fn next_deadline(&self) -> Option<Millis> {
        match self.first(DUE).or(self.first(CASCADING)) {
            Some(_) => Some(self.elapsed),
            None => self.next_slot().map(|(_, start)| start),
        }
    }

    fn next_slot(&self) -> Option<(u32, Millis)> {
        let level = self.occupied.iter().position(|&slots| slots != 0)?;
        let slot = self.occupied[level].trailing_zeros();
        let shift = level * SLOT_BITS;
        let start = (self.elapsed >> shift & !(SLOTS as u64 - 1) | u64::from(slot)) << shift;
        Some(((level * SLOTS) as u32 + slot, start))
    }

    /// The level is that of the highest digit in which the deadline differs from the wheel's time.
    fn place(&mut self, node: u32) {
        let deadline = self.node(node).deadline;
        if deadline <= self.elapsed {
            return self.link(node, DUE);
        }
        let level = (deadline ^ self.elapsed).ilog2() as usize / SLOT_BITS;
        let slot = (deadline >> (level * SLOT_BITS)) as usize % SLOTS;
        self.occupied[level] |= 1 << slot;
        self.link(node, (level * SLOTS + slot) as u32);
    }

    /// Moves a whole slot to an empty list.
    fn take_slot(&mut self, slot: u32, list: u32) {
        let Node { next: first, previous: last, .. } = *self.node(slot);
        self.join(list, first);
        self.join(last, list);
        self.join(slot, slot);
        self.mark_empty(slot);
    }

    fn release(&mut self, node: u32) -> Option<T> {
        self.unlink(node);
        let next_free = std::mem::replace(&mut self.free, NonZeroU32::new(node));
        let entry = self.node(node);
        entry.next = next_free.map_or(0, NonZeroU32::get);
        entry.generation = entry.generation.wrapping_add(1);
        entry.value.take()
    }

    fn link(&mut self, node: u32, list: u32) {
        let last = self.node(list).previous;
        self.join(last, node);
        self.join(node, list);
    }

    fn unlink(&mut self, node: u32) {
        let Node { previous, next, .. } = *self.node(node);
        self.join(previous, next);
        if previous == next && previous < DUE {
            self.mark_empty(previous);
        }
    }

    fn join(&mut self, before: u32, after: u32) {
        self.node(before).next = after;
        self.node(after).previous = before;
    }

    fn mark_empty(&mut self, slot: u32) {
        self.occupied[slot as usize / SLOTS] &= !(1 << (slot as usize % SLOTS));
    }

    fn first(&self, list: u32) -> Option<u32> {
        Some(self.nodes[list as usize].next).filter(|&first| first != list)
    }

    fn node(&mut self, index: u32) -> &mut Node<T> {
        &mut self.nodes[index as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn fires_as_a_sorted_set_would() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut wheel, mut model, mut keys) = (Wheel::default(), BTreeSet::new(), Vec::new());
            let mut now = random.u64(..1 << 41);
            for number in 0..600 {
                let span = 1 << random.u32(0..if seed % 2 == 0 { 9 } else { 34 });
                match random.u8(..10) {
                    0..6 => {
                        let timer = (now + 1 + random.u64(..span), number);
                        keys.push((wheel.set(timer.0, timer), timer));
                        model.insert(timer);
                    }
                    6..8 if !keys.is_empty() => {
                        let (key, timer) = keys[random.usize(..keys.len())];
                        wheel.cancel(key);
                        model.remove(&timer);
                    }
                    _ => {
                        now += random.u64(..span);
                        let mut budget = if random.bool() { 3 } else { usize::MAX };
                        while let Some(timer) = wheel.pop_due(now, &mut budget) {
                            assert!(timer.0 <= now, "seed {seed}: early");
                            assert_eq!(Some(timer), model.pop_first(), "seed {seed}");
                        }
                        assert!(budget == 0 || model.first().is_none_or(|timer| timer.0 > now), "seed {seed}: late");
                    }
                }
                if let Some(&(earliest, _)) = model.first() {
                    assert!(wheel.next_deadline().unwrap() <= earliest, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn takes_the_farthest_deadline() {
        let mut wheel = Wheel::default();
        wheel.set(Millis::MAX, "last");
        assert_eq!(wheel.pop_due(Millis::MAX - 1, &mut 100), None);
        assert_eq!(wheel.pop_due(Millis::MAX, &mut 100), Some("last"));
        assert_eq!(wheel.next_deadline(), None);
    }
}
