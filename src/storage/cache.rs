//! The latest frames, so that a reader at the tail causes no disk read.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{Frame, Location};

/// What a frame costs besides its payload: its place in the queue, and the allocator's bookkeeping.
const FRAME_OVERHEAD: usize = 160;

pub(super) struct TailCache {
    frames: VecDeque<Frame>,
    used: usize,
    capacity: usize,
}

impl TailCache {
    pub fn new(capacity: usize) -> Self {
        Self { frames: VecDeque::new(), used: 0, capacity }
    }

    pub fn push(&mut self, frame: Frame) {
        self.used += frame.payload.len() + FRAME_OVERHEAD;
        self.frames.push_back(frame);
        while let Some(oldest) = self.frames.pop_front_if(|_| self.used > self.capacity) {
            self.used -= oldest.payload.len() + FRAME_OVERHEAD;
        }
    }

    /// `hint` is the index of the frame that was found last. The next location is likely to be in it too.
    pub fn get(&self, location: &Location, hint: &mut usize) -> Option<Bytes> {
        let starts_before = |frame: &Frame| frame.position <= location.position;
        if !self.frames.get(*hint).is_some_and(starts_before) || self.frames.get(*hint + 1).is_some_and(starts_before) {
            // The cache has no gaps, so the last frame that starts before a location holds it.
            *hint = self.frames.partition_point(starts_before).checked_sub(1)?;
        }
        let frame = &self.frames[*hint];
        let start = (location.position.offset - frame.position.offset) as usize;
        Some(frame.payload.slice(start..start + location.size()))
    }
}
