//! Direct I/O has no page cache. There is one cache for the log's tail and one for segments, so that a reader far behind
//! cannot make one at the tail read from the disk.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::HashMap;

use super::{Frame, Location, Position};

/// What an entry costs besides its bytes: its place in the tables, and the allocator's bookkeeping.
const OVERHEAD: usize = 160;
const MOST_READ_AHEAD: usize = 1 << 20;

/// The latest frames that are not sealed.
#[derive(Clone)]
pub(super) struct TailCache {
    frames: VecDeque<Frame>,
    used: usize,
    capacity: usize,
}

impl TailCache {
    pub fn new(capacity: usize) -> Self {
        Self { frames: VecDeque::new(), used: 0, capacity }
    }

    pub fn frames(&self) -> &VecDeque<Frame> {
        &self.frames
    }

    pub fn push(&mut self, frame: Frame) {
        self.used += frame.payload.len() + OVERHEAD;
        self.frames.push_back(frame);
        self.forget_before(Position::default());
    }

    pub fn forget_before(&mut self, sealed: Position) {
        while let Some(oldest) = self.frames.pop_front_if(|it| self.used > self.capacity || it.position < sealed) {
            self.used -= oldest.payload.len() + OVERHEAD;
        }
    }

    /// The frame that holds a location, and its bytes there. `hint` is the index of the frame that was found last.
    pub fn get(&self, location: &Location, hint: &mut usize) -> Option<(&Bytes, &[u8])> {
        let starts_before = |frame: &Frame| frame.position <= location.position;
        if !self.frames.get(*hint).is_some_and(starts_before) || self.frames.get(*hint + 1).is_some_and(starts_before) {
            // The cache has no gaps, so the last frame that starts before a location holds it.
            *hint = self.frames.partition_point(starts_before).checked_sub(1)?;
        }
        let frame = &self.frames[*hint];
        let start = (location.position.offset - frame.position.offset) as usize;
        Some((&frame.payload, &frame.payload[start..start + location.size()]))
    }
}

/// A file's number, and a position in it.
type BlockKey = (u64, u64);

/// Blocks of segments. The oldest goes first, as those of one read share their memory.
pub(super) struct BlockCache {
    /// With whether each has been asked for.
    blocks: HashMap<BlockKey, (Bytes, bool)>,
    order: VecDeque<BlockKey>,
    used: usize,
    capacity: usize,
    read_ahead: usize,
    pub read_ahead_limit: usize,
}

impl BlockCache {
    pub fn new(capacity: usize) -> Self {
        let mut cache = Self {
            blocks: HashMap::default(),
            order: VecDeque::new(),
            used: 0,
            capacity,
            read_ahead: 0,
            read_ahead_limit: usize::MAX,
        };
        cache.read_ahead = cache.most_read_ahead();
        cache
    }

    /// How much to read behind a block that is missing. It shrinks while there are more readers than room for that.
    pub fn read_ahead(&self) -> usize {
        self.read_ahead.min(self.read_ahead_limit)
    }

    pub fn get(&mut self, key: BlockKey) -> Option<Bytes> {
        let (payload, was_asked_for) = self.blocks.get_mut(&key)?;
        *was_asked_for = true;
        Some(payload.clone())
    }

    pub fn has(&self, key: BlockKey) -> bool {
        self.blocks.contains_key(&key)
    }

    pub fn insert(&mut self, key: BlockKey, payload: Bytes) {
        if self.has(key) {
            return;
        }
        self.used += payload.len() + OVERHEAD;
        self.blocks.insert(key, (payload, false));
        self.order.push_back(key);
        while let Some(oldest) = self.order.pop_front_if(|_| self.used > self.capacity) {
            let (payload, was_asked_for) = self.blocks.remove(&oldest).expect("the two hold the same keys");
            self.used -= payload.len() + OVERHEAD;
            self.read_ahead = match was_asked_for {
                true => (self.read_ahead + payload.len() / 16).min(self.most_read_ahead()),
                false => self.read_ahead.saturating_sub(payload.len() / 4),
            };
        }
    }

    fn most_read_ahead(&self) -> usize {
        MOST_READ_AHEAD.min(self.capacity / 4)
    }
}
