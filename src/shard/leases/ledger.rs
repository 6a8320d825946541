//! What one group has on loan from one partition.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::calls::Progress;
use crate::model::ClientId;
use crate::state::Spans;
use crate::timer::TimerKey;

/// The most that is read to find the messages whose leases have lapsed.
const REREAD_MESSAGES: u64 = 256;

pub(super) struct Lease {
    pub nonce: u64,
    pub attempts: u32,
    /// The consumer, if the lease lasts while that is present.
    pub holder: Option<(ClientId, u32)>,
    /// None once it has lapsed.
    pub timer: Option<TimerKey>,
}

/// Each offset below the cursor has a lease, or is settled.
#[derive(Default)]
pub(super) struct Ledger {
    cursor: u64,
    /// What was acknowledged beyond the cursor before the ledger was opened.
    ahead: Spans,
    pub leases: BTreeMap<u64, Lease>,
    pub lapsed: BTreeSet<u64>,
}

/// The next read.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub offset: u64,
    pub messages: u32,
    /// It is for lapsed leases, whose messages have passed a filter before.
    pub is_again: bool,
}

impl Ledger {
    pub fn new(progress: Progress) -> Self {
        Self { cursor: progress.offset, ahead: progress.acknowledged, ..Self::default() }
    }

    /// None if nothing can be lent now.
    pub fn next(&mut self, end: u64, is_fifo: bool, wanted: u32) -> Option<Stretch> {
        if is_fifo && self.lapsed.len() < self.leases.len() {
            return None;
        }
        if let Some(&offset) = self.lapsed.first() {
            let last = self.lapsed.range(..offset + REREAD_MESSAGES).take(wanted as usize).last().unwrap_or(&offset);
            return Some(Stretch { offset, messages: (last - offset + 1) as u32, is_again: true });
        }
        self.cursor = self.ahead.pass(self.cursor);
        (self.cursor < end).then_some(Stretch { offset: self.cursor, messages: wanted, is_again: false })
    }

    /// Moves the cursor up to a message that was read. False if the group has had that before.
    pub fn reach(&mut self, offset: u64) -> bool {
        self.cursor = self.ahead.pass(self.cursor.max(offset));
        self.cursor == offset
    }

    pub fn lend(&mut self, offset: u64, lease: Lease) {
        self.cursor = self.cursor.max(offset + 1);
        self.lapsed.remove(&offset);
        self.leases.insert(offset, lease);
    }

    /// Ends the lease at that offset, if there is one. Returns all the settled offsets around it, so that the group's
    /// shard keeps no more runs than there are leases, and one that is lost is made up for by the next.
    pub fn settle(&mut self, offset: u64) -> Range<u64> {
        self.lapsed.remove(&offset);
        self.leases.remove(&offset);
        let start = self.leases.range(..offset).next_back().map_or(0, |(before, _)| before + 1);
        start..self.leases.range(offset..).next().map_or(self.cursor, |(&after, _)| after)
    }

    /// What is settled behind the last lease.
    pub fn settled_tail(&self) -> Range<u64> {
        self.leases.last_key_value().map_or(0, |(last, _)| last + 1)..self.cursor
    }
}
