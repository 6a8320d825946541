//! Reading a log from front to back.
//!
//! The log is the unbroken run of valid frames from where the scan starts. What lies behind that run says why it ends:
//!
//! | Behind the run | It is |
//! |---|---|
//! | no valid header | the end |
//! | a header that says that the next frame had been durable | damage |
//! | other valid headers | a torn tail, which was never acknowledged |

use std::rc::Rc;

use bytes::Bytes;

use super::frame::{FrameHeader, HEADER_BYTES};
use super::{Frame, LogFiles, Point};
use crate::runtime::{Access, BLOCK, File};
use crate::storage::{Position, StorageError};

const READ_BYTES: usize = 1 << 20;

pub struct Scan {
    files: LogFiles,
    /// The number behind that of the last file to read.
    end: u32,
    last: Point,
    /// Whether bytes that are missing count as zeros, and are no error.
    is_lenient: bool,
    file: Option<(u32, Rc<dyn File>)>,
    piece: (Position, Bytes),
}

impl Scan {
    /// Over the files that there are now.
    pub fn after(files: &LogFiles, last: Point) -> Result<Self, StorageError> {
        Ok(Self::within(files, last, files.end()?.max(last.end.file + 2)))
    }

    pub(in crate::storage) fn within(files: &LogFiles, last: Point, end: u32) -> Self {
        Self { files: files.clone(), end, last, is_lenient: false, file: None, piece: Default::default() }
    }

    pub fn lenient(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    pub fn last(&self) -> Point {
        self.last
    }

    /// The bytes from a point to the end of the files, and those of one more that may be missing.
    pub fn room_behind(&self, point: Point) -> u64 {
        u64::from(self.end + 1 - point.end.file) * u64::from(self.files.file_bytes)
    }

    pub(super) fn end(&self) -> u32 {
        self.end
    }

    /// The next frame of the run.
    pub async fn next(&mut self) -> Result<Option<Frame>, StorageError> {
        for at in [self.last.end, self.last.end.next_file()] {
            let header = self.header(at).await?.filter(|header| header.sequence == self.last.sequence + 1);
            if let Some(header) = header
                && let Some(frame) = self.take(at, &header).await?
            {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// The next whole frame, however much lies before it.
    pub async fn next_whole(&mut self) -> Result<Option<Frame>, StorageError> {
        let mut from = self.last.end;
        while let Some((at, header)) = self.header_from(from).await? {
            if let Some(frame) = self.take(at, &header).await? {
                return Ok(Some(frame));
            }
            from = at.after(BLOCK);
        }
        Ok(None)
    }

    /// For when the run has ended: where the frames of its torn tail start, or else the damage. The log is known to
    /// have come as far as `known`.
    pub async fn finish(&mut self, known: Point) -> Result<Vec<Position>, StorageError> {
        let (mut torn, mut from) = (Vec::new(), self.last.end);
        while let Some((at, header)) = self.header_from(from).await? {
            if header.durable_sequence > self.last.sequence {
                let cause = format!("frame {} had been durable, and is now unreadable", self.last.sequence + 1);
                let broken = self.broken_at(torn.first().copied().unwrap_or(at)).await?;
                return Err(self.files.damaged(broken, cause));
            }
            torn.push(at);
            from = at.after(header.padded_len());
        }
        if torn.last().unwrap_or(&self.last.end).file + 1 >= self.end {
            return Err(self.files.folder.missing(LogFiles::id(self.end)));
        }
        if self.last.sequence < known.sequence.max(1) {
            return Err(self.files.damaged(self.last.end, format!("frame {} is gone", self.last.sequence + 1)));
        }
        Ok(torn)
    }

    /// The log may have moved on to the next file at the run's end. The first header behind it tells.
    async fn broken_at(&mut self, next_header: Position) -> Result<Position, StorageError> {
        let next_file = self.last.end.next_file();
        let is_next_frame = self.header(next_header).await?.is_some_and(|it| it.sequence == self.last.sequence + 1);
        Ok(match next_header {
            at if is_next_frame => at,
            at if at > next_file => next_file,
            _ => self.last.end,
        })
    }

    async fn take(&mut self, at: Position, header: &FrameHeader) -> Result<Option<Frame>, StorageError> {
        let position = at.after(HEADER_BYTES);
        let payload = self.read(position, header.payload_len()).await?;
        if !header.matches(&payload) {
            return Ok(None);
        }
        self.last = header.point(at);
        Ok(Some(Frame { point: self.last, stamp: header.stamp(), payload, position }))
    }

    async fn header_from(&mut self, mut at: Position) -> Result<Option<(Position, FrameHeader)>, StorageError> {
        while at.file < self.end {
            if let Some(header) = self.header(at).await? {
                return Ok(Some((at, header)));
            }
            at = if self.files.bytes_left(at) > BLOCK { at.after(BLOCK) } else { at.next_file() };
        }
        Ok(None)
    }

    async fn header(&mut self, at: Position) -> Result<Option<FrameHeader>, StorageError> {
        if at.file >= self.end || self.files.bytes_left(at) == 0 {
            return Ok(None);
        }
        Ok(FrameHeader::read(&self.read(at, HEADER_BYTES).await?, &self.files, at))
    }

    async fn read(&mut self, at: Position, len: usize) -> Result<Bytes, StorageError> {
        let (start, piece) = &self.piece;
        if at < *start || at.after(len) > start.after(piece.len()) {
            self.piece = (at, self.read_piece(at, len.max(READ_BYTES).min(self.files.bytes_left(at))).await?);
        }
        let skipped = (at.offset - self.piece.0.offset) as usize;
        Ok(self.piece.1.slice(skipped..skipped + len))
    }

    async fn read_piece(&mut self, at: Position, len: usize) -> Result<Bytes, StorageError> {
        let id = LogFiles::id(at.file);
        let file = match self.file.take().filter(|(number, _)| *number == at.file) {
            Some((_, file)) => file,
            None if !self.is_lenient => self.files.open(at.file, Access::Read).await?,
            None => match self.files.folder.open(id, Access::Read).await {
                Err(StorageError::Missing { .. }) => return Ok(vec![0; len].into()),
                opened => opened?,
            },
        };
        self.file = Some((at.file, file.clone()));
        let there = (file.size().saturating_sub(at.offset.into()) as usize).min(len);
        if there == 0 {
            return Ok(vec![0; len].into());
        }
        let bytes = file.read(at.offset.into(), there).await.map_err(self.files.folder.failed("read", id))?;
        Ok(if there == len { bytes } else { [&bytes[..], &vec![0; len - there]].concat().into() })
    }
}
