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

    pub fn get(&self, location: &Location) -> Option<Bytes> {
        let after = self.frames.partition_point(|frame| frame.position <= location.position);
        // The cache has no gaps, so the last frame that starts before a location holds it.
        let frame = &self.frames[after.checked_sub(1)?];
        let start = (location.position.offset - frame.position.offset) as usize;
        Some(frame.payload.slice(start..start + location.size()))
    }
}
