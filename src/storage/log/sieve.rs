//! Which of a log's frames count. In a replicated log a frame may be superseded by a later one with its index or a lower.

use std::collections::VecDeque;

use super::{Frame, LONE_TERM, Point};

/// Takes frames in the order in which they were written, and gives out those that are known to be committed.
pub struct Sieve {
    /// Its frame has been applied, whether or not a later one says that it was committed.
    sealed: Point,
    committed: u64,
    frames: VecDeque<Frame>,
}

impl Sieve {
    pub fn new(sealed: Point) -> Self {
        Self { sealed, committed: 0, frames: VecDeque::new() }
    }

    pub fn push(&mut self, frame: Frame) {
        let (Point { sequence, index, .. }, is_lone) = (frame.point, frame.stamp.term == LONE_TERM);
        let is_applied = is_lone || sequence == self.sealed.sequence;
        self.committed = self.committed.max(if is_applied { index } else { frame.stamp.committed });
        if frame.payload_len() > 0 {
            while self.frames.pop_back_if(|earlier| earlier.point.index >= index).is_some() {}
        }
        if frame.payload_len() > 0 || is_lone {
            self.frames.push_back(frame);
        }
    }

    pub fn pop(&mut self) -> Option<Frame> {
        self.frames.pop_front_if(|frame| frame.point.index <= self.committed)
    }

    /// Those whose fate only the cluster knows.
    pub fn into_undecided(self) -> VecDeque<Frame> {
        self.frames
    }
}
