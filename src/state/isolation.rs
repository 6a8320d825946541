//! Which of a partition's batches are of open transactions, and which of aborted ones.
//!
//! An abort makes its batches void in the index, and sealing keeps that. Only a transaction that was open during a seal is
//! remembered here, so memory does not grow with the number of aborts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::model::{Batch, Outcome};
use crate::storage::{Mark, Run};

/// In place of a producer id, for offsets at which no transaction is known to be committed.
const ANY_PRODUCER: i64 = -1;

#[derive(Serialize, Deserialize)]
pub struct OpenWrites {
    pub producer: i64,
    pub first: Mark,
    /// The offset behind its last batch.
    end: u64,
    offsets: u64,
    /// The places of its batches in the run that is still growing.
    #[serde(skip)]
    in_tail: Vec<u32>,
}

/// By producer and the offset behind the last batch, with the first offset. It is copied on write.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Aborted(Option<Rc<BTreeMap<(i64, u64), u64>>>);

impl Aborted {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether what is stored at this offset is of one of them.
    pub fn contains(&self, offset: u64, stored: &[u8]) -> bool {
        let batch = Batch::stored(stored).filter(|it| it.is_transactional() && !it.is_marker());
        let Some((all, producer)) = self.0.as_ref().zip(batch.and_then(Batch::producer)) else { return false };
        let has = |id| all.range((id, offset + 1)..=(id, u64::MAX)).next().is_some_and(|(_, &first)| first <= offset);
        has(producer.id) || has(ANY_PRODUCER)
    }

    fn insert(&mut self, producer: i64, offsets: Range<u64>) {
        Rc::make_mut(self.0.get_or_insert_default()).insert((producer, offsets.end), offsets.start);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Isolation {
    /// By their first offsets.
    open: BTreeMap<u64, OpenWrites>,
    pub aborted: Aborted,
}

impl Isolation {
    /// Readers of committed messages stop before it.
    pub fn first_open(&self) -> Option<&OpenWrites> {
        self.open.values().next()
    }

    pub(super) fn all_open(&self) -> impl Iterator<Item = &OpenWrites> {
        self.open.values()
    }

    /// The tail's last entry, which starts at that mark, is of the transaction that began at the offset `first`.
    pub(super) fn add(&mut self, (producer, first): (i64, u64), at: Mark, tail: &Run) {
        let new = OpenWrites { producer, first: at, end: 0, offsets: 0, in_tail: Vec::new() };
        let open = self.open.entry(first).or_insert(new);
        open.in_tail.push(tail.entries.len() as u32 - 1);
        open.end = tail.entries[tail.entries.len() - 1].end();
        open.offsets += open.end - at.offset;
    }

    /// Returns the offset behind what has become readable, and how many messages that is.
    pub(super) fn close(&mut self, first: u64, outcome: Outcome, tail: &mut Run) -> Option<(u64, u64)> {
        let OpenWrites { producer, end, offsets, in_tail, .. } = self.open.remove(&first)?;
        if outcome == Outcome::Committed {
            return Some((end, offsets));
        }
        if tail.entries.is_empty() || first < tail.first.offset {
            self.aborted.insert(producer, first..end);
        }
        in_tail.into_iter().for_each(|index| tail.entries[index as usize].make_void());
        None
    }

    /// For salvage, where the log that says how their transactions ended is lost.
    pub(super) fn abort_all_in(&mut self, offsets: Range<u64>) {
        self.aborted.insert(ANY_PRODUCER, offsets);
    }

    pub(super) fn freeze(&mut self) {
        self.open.values_mut().for_each(|open| open.in_tail = Vec::new());
    }

    pub(super) fn trim(&mut self, start: u64) {
        if let Some(all) = &mut self.aborted.0 {
            Rc::make_mut(all).retain(|&(_, end), _| end > start);
        }
        self.aborted.0.take_if(|all| all.is_empty());
    }
}
