//! Writing a log: group commit that clocks itself.
//!
//! Whatever is appended during one write goes into the next. Frames come out of [`Log::poll`] in order, and only once
//! they and all before them are durable.
//!
//! A file gets its first frame only when the file after it exists. So the last file is always empty, and recovery can
//! tell when files are missing from the end.

mod entries;
mod files;
mod frame;
mod recovery;
mod scan;
mod sieve;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use zerocopy::IntoBytes;

pub use entries::{Entries, LogEntry};
pub use files::LogFiles;
pub use frame::{Frame, LONE_TERM, Point, first_record, push_record};
pub use scan::Scan;
pub use sieve::Sieve;

use super::{Position, StorageError};
use crate::model::Millis;
use crate::runtime::{Access, BLOCK, File, Io};
use frame::{FrameHeader, HEADER_BYTES, Stamp};

const WRITES_IN_FLIGHT: usize = 2;
/// A follower cannot put two entries into one frame, so it catches up by writing several at once.
const ENTRIES_IN_FLIGHT: usize = 8;
/// A write costs more than the wait for the one before it, so a second starts only with this part of a file.
const OVERLAPPING_FRAMES_PER_FILE: usize = 1024;
/// A frame is larger than this part of a file only for the sake of a single record.
const FRAMES_PER_FILE: usize = 8;
/// The files that are kept ready: when they have to be made, and when there are some to use again.
const NEW_SPARES: usize = 2;
const RECYCLED_SPARES: usize = 4;
/// When to try again for a spare that the disk had no room for.
const RETRY_AFTER: Millis = 100;
/// How long after the last frame the log writes what nobody waits for, or else a witness.
pub const IDLE_AFTER: Millis = 100;

struct Staged {
    /// With room for the header.
    bytes: Vec<u8>,
    /// With its index and time, if it is an entry of a replicated log.
    entry: Option<(Stamp, u64, Millis)>,
}

struct Write {
    frame: Frame,
    /// None once it has completed.
    io: Option<Io<()>>,
}

pub struct Log {
    files: LogFiles,
    file: Rc<dyn File>,
    /// Where the next frame goes, if it fits.
    position: Position,
    /// The files after the current one.
    spares: VecDeque<Rc<dyn File>>,
    next_spare: Option<LocalBoxFuture<'static, Result<Rc<dyn File>, StorageError>>>,
    retry_at: Option<Millis>,
    /// The bytes of the next spare that are needed to keep ahead of the log.
    demand: Rc<Cell<usize>>,
    /// Frames that are not yet submitted.
    staged: VecDeque<Staged>,
    /// That of a witness, if the log is replicated.
    stamp: Option<Stamp>,
    reusable: Vec<u8>,
    /// Whether somebody waits for what is staged.
    urgent: bool,
    is_paused: bool,
    writes: VecDeque<Write>,
    submitted: Point,
    submitted_at: Millis,
    durable: Point,
    /// Whether a frame says, of every frame with records, that it was durable.
    witnessed: bool,
}

impl Log {
    /// Starts a log in a file of its own. Its first frame will follow `last`.
    pub async fn create(files: LogFiles, last: Point) -> Result<Self, StorageError> {
        for number in last.end.file..last.end.file + 2 {
            files.provide_at_once(number).await?;
        }
        Self::open(files, last.end.file + 2, last, true).await
    }

    async fn open(files: LogFiles, files_end: u32, last: Point, witnessed: bool) -> Result<Self, StorageError> {
        let mut spares = VecDeque::new();
        for number in last.end.file + 1..files_end {
            spares.push_back(files.open(number, Access::Write).await?);
        }
        Ok(Self {
            file: files.open(last.end.file, Access::Write).await?,
            files,
            position: last.end,
            spares,
            next_spare: None,
            retry_at: None,
            demand: Rc::default(),
            staged: VecDeque::new(),
            stamp: None,
            reusable: Vec::new(),
            urgent: false,
            is_paused: false,
            writes: VecDeque::new(),
            submitted: last,
            submitted_at: last.time,
            durable: last,
            witnessed,
        })
    }

    /// It leaves room for what a shard adds to a record.
    pub fn largest_record(&self) -> usize {
        self.files.file_bytes as usize - BLOCK
    }

    /// Stages a record. It rides with the next frame; [`Self::hurry`] asks for that frame.
    pub fn append(&mut self, record: &[u8]) {
        assert!(record.len() + BLOCK / 2 <= self.files.file_bytes as usize, "a record must fit into one file");
        if self.needs_new_frame(self.staged.back().map(|frame| &frame.bytes), record) {
            self.stage_empty_frame();
        }
        push_record(&mut self.staged.back_mut().expect("a frame is staged").bytes, record);
    }

    /// Whether the record is to start a frame, if `last` is the last that is staged.
    pub fn needs_new_frame(&self, last: Option<&Vec<u8>>, record: &[u8]) -> bool {
        last.is_none_or(|frame| frame.len() + record.len() > self.frame_bytes())
    }

    /// Stages a frame of its own, and returns its sequence.
    fn append_entry(&mut self, entry: &LogEntry, committed: u64) -> u64 {
        self.stage_empty_frame();
        let (stamp, frame) = (Stamp { term: entry.term, committed }, self.staged.back_mut().expect("it is there"));
        frame.bytes.extend_from_slice(&entry.records);
        (frame.entry, self.stamp) = (Some((stamp, entry.index, entry.time)), Some(stamp));
        self.hurry();
        self.submitted.sequence + self.staged.len() as u64
    }

    pub fn hurry(&mut self) {
        self.urgent = !self.staged.is_empty();
    }

    /// While it is paused the log starts no write, so that senders wait for the sealer.
    pub fn pause(&mut self, cx: &Context<'_>, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) && !is_paused {
            cx.waker().wake_by_ref();
        }
    }

    /// Asks at once for the frame that an idle log would write later. Repeat until [`Self::is_settled`].
    pub fn settle(&mut self) {
        if self.staged.is_empty() && self.writes.is_empty() && !self.witnessed {
            self.stage_empty_frame();
        }
        self.hurry();
    }

    /// Whether every record is durable and witnessed.
    pub fn is_settled(&self) -> bool {
        self.staged.is_empty() && self.writes.is_empty() && self.witnessed
    }

    /// The time of the latest frame.
    pub fn time(&self) -> Millis {
        self.submitted.time
    }

    /// No frame that [`Self::poll`] returns from `now` on has an earlier time.
    pub fn earliest_time(&self, now: Millis) -> Millis {
        self.writes.front().map_or(now, |write| write.frame.point.time)
    }

    /// When to poll again if no I/O completes before.
    pub fn deadline(&self) -> Option<Millis> {
        self.idle_deadline().into_iter().chain(self.retry_at).min()
    }

    fn idle_deadline(&self) -> Option<Millis> {
        (!self.is_settled() && !self.urgent && self.writes.is_empty()).then_some(self.submitted_at + IDLE_AFTER)
    }

    /// Only a single record makes a frame larger.
    fn frame_bytes(&self) -> usize {
        self.files.file_bytes as usize / FRAMES_PER_FILE
    }

    /// Starts the writes that are due, and returns the next durable frame. After [`StorageError::Full`] it can go on.
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<Option<Frame>, StorageError> {
        self.poll_writes(cx)?;
        if let Some(write) = self.writes.pop_front_if(|write| write.io.is_none()) {
            self.durable = write.frame.point;
            return Ok(Some(write.frame));
        }
        if self.idle_deadline().is_some_and(|deadline| deadline <= now) {
            self.settle();
        }
        self.poll_spares(cx, now)?;
        while self.urgent && !self.is_paused && self.may_start_write() && self.make_room() {
            self.submit(now);
            self.poll_writes(cx)?;
        }
        if self.writes.front().is_some_and(|write| write.io.is_none()) {
            cx.waker().wake_by_ref();
        }
        self.poll_spares(cx, now)?;
        Ok(None)
    }

    fn may_start_write(&self) -> bool {
        match self.stamp {
            Some(_) => self.writes.len() < ENTRIES_IN_FLIGHT,
            None => self.may_follow(self.writes.len(), self.staged.iter().map(|frame| frame.bytes.len())),
        }
    }

    /// Whether the first of the frames of these sizes is to start while so many are under way.
    pub fn may_follow(&self, under_way: usize, mut sizes: impl ExactSizeIterator<Item = usize>) -> bool {
        let least = self.files.file_bytes as usize / OVERLAPPING_FRAMES_PER_FILE;
        under_way == 0 || (under_way < WRITES_IN_FLIGHT && (sizes.len() > 1 || sizes.any(|size| size >= least)))
    }

    fn stage_empty_frame(&mut self) {
        let mut bytes = std::mem::take(&mut self.reusable);
        bytes.resize(HEADER_BYTES, 0);
        self.staged.push_back(Staged { bytes, entry: self.stamp.map(|it| (it, self.submitted.index, self.time())) });
    }

    /// Moves on to the next file if the first staged frame needs it. False while that has to wait.
    fn make_room(&mut self) -> bool {
        if self.staged[0].bytes.len() > self.files.bytes_left(self.position) {
            if self.spares.len() < 2 {
                self.demand.set(usize::MAX);
                return false;
            }
            self.file = self.spares.pop_front().expect("there are two");
            self.position = self.position.next_file();
        }
        true
    }

    fn submit(&mut self, now: Millis) {
        let Staged { mut bytes, entry } = self.staged.pop_front().expect("an urgent log has a staged frame");
        self.hurry();
        let (header_bytes, payload) = bytes.split_at_mut(HEADER_BYTES);
        let Point { sequence, index, time, end } = self.submitted;
        let lone = Stamp { term: LONE_TERM, committed: self.durable.index };
        let (stamp, index, time) = entry.unwrap_or((lone, index + u64::from(!payload.is_empty()), time.max(now)));
        let next = Point { sequence: sequence + 1, index, time, end };
        let header = FrameHeader::new(payload, next, stamp, self.durable.sequence, &self.files, self.position);
        header_bytes.copy_from_slice(header.as_bytes());
        self.witnessed = payload.is_empty();
        // An entry's records are in memory already.
        let payload = if entry.is_some() { Bytes::new() } else { Bytes::copy_from_slice(payload) };
        let point = header.point(self.position);
        let frame = Frame { point, stamp, payload, position: self.position.after(HEADER_BYTES) };
        let io = Some(self.file.write(self.position.offset.into(), &bytes));
        self.writes.push_back(Write { frame, io });
        self.position = point.end;
        self.demand.set(self.demand.get().saturating_add(2 * header.padded_len()));
        self.submitted = point;
        self.submitted_at = now;
        self.reusable = bytes;
    }

    fn poll_writes(&mut self, cx: &mut Context<'_>) -> Result<(), StorageError> {
        for write in &mut self.writes {
            if let Some(Poll::Ready(written)) = write.io.as_mut().map(|io| io.poll_unpin(cx)) {
                // Even a full disk is fatal here, as nobody knows how much of the frame has landed.
                let path = || self.files.folder.path(LogFiles::id(write.frame.position.file));
                written.map_err(|source| StorageError::Io { action: "write", path: path(), source })?;
                write.io = None;
            }
        }
        Ok(())
    }

    /// Provides the files after the next one, from when the current one has real use.
    fn poll_spares(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<(), StorageError> {
        let is_used =
            self.position.offset as usize + self.staged.front().map_or(0, |it| it.bytes.len()) > self.frame_bytes();
        let wanted = if self.files.free.borrow().is_empty() { NEW_SPARES } else { RECYCLED_SPARES };
        self.retry_at = self.retry_at.filter(|&retry_at| retry_at > now);
        if is_used && self.spares.len() < wanted && self.next_spare.is_none() && self.retry_at.is_none() {
            let (files, number) = (self.files.clone(), self.position.file + 1 + self.spares.len() as u32);
            self.demand = Rc::default();
            let demand = self.demand.clone();
            self.next_spare = Some(Box::pin(async move {
                files.provide(number, demand).await?;
                files.open(number, Access::Write).await
            }));
        }
        if let Some(Poll::Ready(spare)) = self.next_spare.as_mut().map(|making| making.poll_unpin(cx)) {
            self.next_spare = None;
            cx.waker().wake_by_ref();
            self.spares.push_back(spare.inspect_err(|_| self.retry_at = Some(now + RETRY_AFTER))?);
        }
        Ok(())
    }
}
