//! How the tables that have an entry for each held message grow.

const SMALL: usize = 1 << 15;

/// How many entries to reserve room for, before one is added.
///
/// A large table that doubled would stall its shard with each copy, and leave the old one resident for a while. So past
/// a small size it takes one long step. Room that is not yet used costs only address space.
pub fn room_to_reserve(len: usize) -> usize {
    if len == SMALL { super::limits::HELD_PER_GROUP_AND_SHARD } else { 0 }
}
