//! Writing a log: group commit that clocks itself.
//!
//! Whatever is appended during one write goes into the next. Frames come out of [`Log::poll`] in order, and only once
//! they and all before them are durable.
//!
//! A file gets its first frame only when the file after it exists. So the last file is always empty, and recovery can
//! tell when files are missing from the end.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use zerocopy::IntoBytes;

use super::files::SMALL_FILE_BYTES;
use super::frame::{self, FrameHeader, HEADER_BYTES, Mark};
use super::{Frame, LogFiles, Position, StorageError};
use crate::model::Millis;
use crate::runtime::{Access, BLOCK, File, Io};

const WRITES_IN_FLIGHT: usize = 2;
/// A frame is larger only for the sake of a single record.
const FRAME_BYTES: usize = 1 << 20;
const RECORD_BYTES: usize = SMALL_FILE_BYTES as usize - BLOCK;
/// How long after the last frame the log writes what nobody waits for, or else a witness.
const IDLE_AFTER: Millis = 100;

struct Write {
    frame: Frame,
    mark: Mark,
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
    /// The bytes of the next spare that are needed to keep ahead of the log.
    demand: Rc<Cell<usize>>,
    /// Frames that are not yet submitted, each with room for its header.
    staged: VecDeque<Vec<u8>>,
    reusable: Vec<u8>,
    /// Whether somebody waits for what is staged.
    urgent: bool,
    writes: VecDeque<Write>,
    submitted: Mark,
    durable: Mark,
    /// Whether a frame says, of every frame with records, that it was durable.
    witnessed: bool,
}

impl Log {
    pub async fn create(files: LogFiles) -> Result<Self, StorageError> {
        for number in [0, 1] {
            files.create(number, Rc::new(Cell::new(usize::MAX))).await?;
        }
        Self::open(files, 2, Position::default(), Mark::default(), true).await
    }

    pub(super) async fn open(
        files: LogFiles,
        file_count: u32,
        end: Position,
        last: Mark,
        witnessed: bool,
    ) -> Result<Self, StorageError> {
        let mut spares = VecDeque::new();
        for number in end.file + 1..file_count {
            spares.push_back(files.open(number, Access::Write).await?);
        }
        Ok(Self {
            file: files.open(end.file, Access::Write).await?,
            files,
            position: end,
            spares,
            next_spare: None,
            demand: Rc::default(),
            staged: VecDeque::new(),
            reusable: Vec::new(),
            urgent: false,
            writes: VecDeque::new(),
            submitted: last,
            durable: last,
            witnessed,
        })
    }

    /// Stages a record. It rides with the next frame; [`Self::hurry`] asks for that frame.
    pub fn append(&mut self, record: &[u8]) {
        assert!(record.len() <= RECORD_BYTES, "the limits keep a record within one file");
        if self.staged.back().is_none_or(|frame| frame.len() + record.len() > FRAME_BYTES) {
            self.stage_empty_frame();
        }
        frame::push_record(self.staged.back_mut().expect("a frame is staged"), record);
    }

    pub fn hurry(&mut self) {
        self.urgent = !self.staged.is_empty();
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

    /// When to poll again if no I/O completes before.
    pub fn deadline(&self) -> Option<Millis> {
        (!self.is_settled() && !self.urgent && self.writes.is_empty()).then_some(self.time() + IDLE_AFTER)
    }

    /// Starts the writes that are due, and returns the next durable frame.
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<Option<Frame>, StorageError> {
        self.poll_writes(cx)?;
        if let Some(write) = self.writes.pop_front_if(|write| write.io.is_none()) {
            self.durable = write.mark;
            return Ok(Some(write.frame));
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.settle();
        }
        self.poll_spares(cx)?;
        while self.urgent && self.writes.len() < WRITES_IN_FLIGHT && self.make_room() {
            self.submit(now);
            self.poll_writes(cx)?;
        }
        if self.writes.front().is_some_and(|write| write.io.is_none()) {
            cx.waker().wake_by_ref();
        }
        self.poll_spares(cx)?;
        Ok(None)
    }

    fn stage_empty_frame(&mut self) {
        let mut frame = std::mem::take(&mut self.reusable);
        frame.resize(HEADER_BYTES, 0);
        self.staged.push_back(frame);
    }

    /// Moves on to the next file if the first staged frame needs it. False while that has to wait.
    fn make_room(&mut self) -> bool {
        if self.staged[0].len() > self.position.bytes_left_in_file() {
            if self.spares.len() < 2 {
                self.demand.set(usize::MAX);
                return false;
            }
            self.file = self.spares.pop_front().expect("there are two");
            self.position = Position::start_of(self.position.file + 1);
        }
        true
    }

    fn submit(&mut self, now: Millis) {
        let mut bytes = self.staged.pop_front().expect("an urgent log has a staged frame");
        self.hurry();
        let (header_bytes, payload) = bytes.split_at_mut(HEADER_BYTES);
        let Mark { sequence, index, time } = self.submitted;
        let mark = Mark { sequence: sequence + 1, index: index + u64::from(!payload.is_empty()), time: time.max(now) };
        let header = FrameHeader::new(payload, mark, self.durable, self.files.identity, self.position);
        header_bytes.copy_from_slice(header.as_bytes());
        let payload = Bytes::copy_from_slice(payload);
        let frame = Frame { time: mark.time, payload, position: self.position.after(HEADER_BYTES) };
        let io = Some(self.file.write(self.position.offset.into(), &bytes));
        self.writes.push_back(Write { frame, mark, io });
        self.position = self.position.after(header.padded_len());
        self.demand.set(self.demand.get().saturating_add(2 * header.padded_len()));
        self.submitted = mark;
        self.witnessed = self.durable.index == mark.index;
        self.reusable = bytes;
    }

    fn poll_writes(&mut self, cx: &mut Context<'_>) -> Result<(), StorageError> {
        for write in &mut self.writes {
            if let Some(Poll::Ready(written)) = write.io.as_mut().map(|io| io.poll_unpin(cx)) {
                written.map_err(self.files.failed("write", write.frame.position.file))?;
                write.io = None;
            }
        }
        Ok(())
    }

    /// Zeroes the file after the next one, from when the current one has real use.
    fn poll_spares(&mut self, cx: &mut Context<'_>) -> Result<(), StorageError> {
        let wanted = self.position.offset as usize + self.staged.front().map_or(0, Vec::len) > FRAME_BYTES;
        if wanted && self.spares.len() < 2 && self.next_spare.is_none() {
            let (files, number) = (self.files.clone(), self.position.file + 1 + self.spares.len() as u32);
            self.demand = Rc::default();
            let demand = self.demand.clone();
            self.next_spare = Some(Box::pin(async move {
                files.create(number, demand).await?;
                files.open(number, Access::Write).await
            }));
        }
        if let Some(Poll::Ready(spare)) = self.next_spare.as_mut().map(|making| making.poll_unpin(cx)) {
            self.next_spare = None;
            self.spares.push_back(spare?);
            cx.waker().wake_by_ref();
        }
        Ok(())
    }
}
