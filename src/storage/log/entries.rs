//! A log as a replica has it: entries by their index, which count only once they are committed.
//!
//! Each entry is one frame. One that is cut off stays in its file, and a later frame supersedes it.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Context;

use bytes::Bytes;

use super::frame::{HEADER_BYTES, Stamp};
use super::{Frame, LONE_TERM, Log, Point, Scan};
use crate::model::Millis;
use crate::runtime::BLOCK;
use crate::storage::{Position, StorageError};

/// Entries that have been applied stay in memory up to the size of so many files, for followers that are a little behind.
const FILES_IN_MEMORY: usize = 2;

#[derive(Clone, Debug)]
pub struct LogEntry {
    pub term: u64,
    pub index: u64,
    pub time: Millis,
    pub records: Bytes,
}

struct Slot {
    term: u64,
    /// Its `end` is known once the frame is durable.
    point: Point,
    len: usize,
    /// Empty when they are only on the disk.
    records: Bytes,
}

impl Slot {
    fn start(&self) -> Position {
        self.point.end.before((HEADER_BYTES + self.len).next_multiple_of(BLOCK))
    }

    fn entry(&self) -> LogEntry {
        LogEntry { term: self.term, index: self.point.index, time: self.point.time, records: self.records.clone() }
    }
}

pub struct Entries {
    /// The term and the index of the entry before the first slot, when the log was opened.
    before_first: (u64, u64),
    slots: VecDeque<Slot>,
    /// How many of the slots, from the front, have no records in memory, and how many have been applied.
    on_disk: usize,
    applied: usize,
    /// The bytes in the slots between the two.
    kept_bytes: usize,
    committed: u64,
    /// Of the last frame that was applied.
    last_applied: Point,
    /// Of the last entry that was appended.
    last_sequence: u64,
}

impl Entries {
    /// For a log whose state is that at `start`, in that term.
    pub fn new(start: Point, term: u64) -> Self {
        let (on_disk, applied, kept_bytes, last_sequence) = Default::default();
        let (before_first, committed) = ((term, start.index), start.index);
        Self {
            before_first,
            slots: VecDeque::new(),
            on_disk,
            applied,
            kept_bytes,
            committed,
            last_applied: start,
            last_sequence,
        }
    }

    /// During a restart. What a lone broker wrote is for no follower: that gets a snapshot.
    pub fn note_replayed(&mut self, frame: &Frame) {
        match frame.stamp.term {
            LONE_TERM => (self.before_first, self.slots) = ((LONE_TERM, frame.point.index), VecDeque::new()),
            term => {
                self.slots.push_back(Slot { term, point: frame.point, len: frame.payload_len(), records: Bytes::new() })
            }
        }
        (self.on_disk, self.applied) = (self.slots.len(), self.slots.len());
        (self.committed, self.last_applied) = (frame.point.index, frame.point);
    }

    /// Ends a restart. `term` is that of the last entry that was applied.
    pub fn resume(&mut self, log: &mut Log, undecided: VecDeque<Frame>, term: u64) {
        for Frame { point, stamp, payload, .. } in undecided {
            self.slots.push_back(Slot { term: stamp.term, point, len: payload.len(), records: payload });
        }
        // A witness of the lone term would commit all before it, superseded or not.
        log.stamp = Some(Stamp { term: term.max(LONE_TERM + 1), committed: self.committed });
    }

    pub fn before_first(&self) -> (u64, u64) {
        self.before_first
    }

    /// The indexes that it has.
    pub fn range(&self) -> Option<Range<u64>> {
        Some(self.slots.front()?.point.index..self.slots.back()?.point.index + 1)
    }

    pub fn term_of(&self, index: u64) -> Option<u64> {
        Some(self.slots.get(index.checked_sub(self.range()?.start)? as usize)?.term)
    }

    pub fn last_applied(&self) -> Point {
        self.last_applied
    }

    pub fn is_all_applied(&self) -> bool {
        self.applied == self.slots.len()
    }

    pub fn last_time(&self) -> Millis {
        self.slots.back().map_or(0, |slot| slot.point.time).max(self.last_applied.time)
    }

    /// Its index follows the last one's.
    pub fn append(&mut self, log: &mut Log, entry: LogEntry) {
        assert!(self.range().is_none_or(|range| range.end == entry.index), "a log has no holes");
        self.last_sequence = log.append_entry(&entry, self.committed.min(entry.index));
        let LogEntry { term, index, time, records } = entry;
        let point = Point { sequence: self.last_sequence, index, time, end: Position::default() };
        self.slots.push_back(Slot { term, point, len: records.len(), records });
    }

    /// A number that [`Self::is_durable`] takes, for all that has been appended so far.
    pub fn receipt(&self) -> u64 {
        self.last_sequence
    }

    pub fn is_durable(&self, log: &Log, receipt: u64) -> bool {
        receipt <= log.durable.sequence
    }

    /// Cuts off the entries from that index on.
    pub fn truncate(&mut self, from: u64) {
        while self.slots.pop_back_if(|slot| slot.point.index >= from).is_some() {}
        self.applied = self.applied.min(self.slots.len());
        self.on_disk = self.on_disk.min(self.applied);
    }

    /// Forgets the entries up to that index.
    pub fn purge(&mut self, to: u64) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.point.index <= to) {
            self.kept_bytes -= if self.applied > 0 { slot.records.len() } else { 0 };
            (self.on_disk, self.applied) = (self.on_disk.saturating_sub(1), self.applied.saturating_sub(1));
        }
    }

    /// Where the first entry is, if that has been applied. The files from there on must stay.
    pub fn first_position(&self) -> Option<Position> {
        self.slots.front().filter(|_| self.applied > 0).map(Slot::start)
    }

    /// The last entry that lies more than so many files behind the last one that was applied.
    pub fn last_behind(&self, files: u32) -> Option<u64> {
        let is_behind = |slot: &Slot| {
            slot.point.index <= self.last_applied.index && slot.point.end.file + files < self.last_applied.end.file
        };
        Some(self.slots[self.slots.partition_point(is_behind).checked_sub(1)?].point.index)
    }

    pub fn commit(&mut self, log: &mut Log, index: u64) {
        self.committed = self.committed.max(index);
        log.stamp.iter_mut().for_each(|stamp| stamp.committed = self.committed);
    }

    /// As [`Log::poll`], but it returns the next frame that is both durable and committed.
    pub fn poll(&mut self, log: &mut Log, cx: &mut Context<'_>, now: Millis) -> Result<Option<Frame>, StorageError> {
        if let Some(frame) = self.take_next(log) {
            return Ok(Some(frame));
        }
        while let Some(Frame { point, .. }) = log.poll(cx, now)? {
            let at = self.range().and_then(|range| point.index.checked_sub(range.start));
            let slot = at.and_then(|at| self.slots.get_mut(at as usize));
            slot.filter(|slot| slot.point.sequence == point.sequence).into_iter().for_each(|slot| slot.point = point);
        }
        Ok(self.take_next(log))
    }

    fn take_next(&mut self, log: &Log) -> Option<Frame> {
        let is_due = |slot: &&Slot| slot.point.index <= self.committed && self.is_durable(log, slot.point.sequence);
        let slot = self.slots.get(self.applied).filter(is_due)?;
        let (stamp, position) =
            (Stamp { term: slot.term, committed: self.committed }, slot.start().after(HEADER_BYTES));
        let frame = Frame { point: slot.point, stamp, payload: slot.records.clone(), position };
        (self.last_applied, self.applied, self.kept_bytes) = (slot.point, self.applied + 1, self.kept_bytes + slot.len);
        while self.kept_bytes > FILES_IN_MEMORY * log.files.file_bytes as usize && self.on_disk < self.applied {
            self.kept_bytes -= std::mem::take(&mut self.slots[self.on_disk].records).len();
            self.on_disk += 1;
        }
        Some(frame)
    }

    /// Those of the `wanted` that it has, from the first, until they have `most_bytes`.
    pub fn read(
        &self,
        log: &Log,
        wanted: Range<u64>,
        most_bytes: usize,
    ) -> impl Future<Output = Result<Vec<LogEntry>, StorageError>> + use<> {
        let place = |index: u64| self.slots.partition_point(|slot| slot.point.index < index);
        let (mut entries, mut unread, mut bytes) = (Vec::new(), Vec::new(), 0);
        for slot in self.slots.range(place(wanted.start)..place(wanted.end.max(wanted.start))) {
            if bytes >= most_bytes {
                break;
            }
            bytes += slot.len.max(BLOCK);
            unread.extend(slot.records.is_empty().then(|| (slot.start(), slot.point)));
            entries.push(slot.entry());
        }
        let files = log.files.clone();
        async move {
            let (Some(&(end, first)), Some((_, last))) = (unread.first(), unread.last()) else { return Ok(entries) };
            let mut scan =
                Scan::within(&files, Point { sequence: first.sequence - 1, end, ..first }, last.end.file + 1);
            for ((start, point), entry) in unread.iter().zip(&mut entries) {
                while scan.last().sequence < point.sequence {
                    let lost = || files.damaged(*start, format!("frame {} is unreadable", point.sequence));
                    entry.records = scan.next().await?.ok_or_else(lost)?.payload;
                }
            }
            Ok(entries)
        }
    }
}
