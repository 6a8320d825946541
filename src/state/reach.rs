use std::ops::Range;

use crate::storage::Position;

/// The stretch of the log in which some bodies lie, so that a search for those of another stretch can pass them over.
#[derive(Clone, Default)]
pub(super) struct Reach {
    bodies: usize,
    /// It only widens until the last of them has gone.
    first_and_last: (Position, Position),
}

impl Reach {
    pub fn add(&mut self, body: Position) {
        let (first, last) = if self.bodies == 0 { (body, body) } else { self.first_and_last };
        self.first_and_last = (first.min(body), last.max(body));
        self.bodies += 1;
    }

    pub fn remove(&mut self) {
        self.bodies -= 1;
    }

    pub fn meets(&self, log: &Range<Position>) -> bool {
        self.bodies > 0 && self.first_and_last.0 < log.end && log.start <= self.first_and_last.1
    }
}
