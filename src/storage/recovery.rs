//! Reading a log after a stop or a crash.
//!
//! The log is the unbroken run of valid frames from the first. What recovery does depends on what lies behind that run:
//!
//! | Behind the run | It is | Recovery |
//! |---|---|---|
//! | no valid header | the end | goes on |
//! | a header that says that the next frame had been durable | damage | stops, and changes nothing |
//! | other valid headers | a torn tail, never acknowledged | erases them, so that they cannot come back to life |

use std::rc::Rc;

use bytes::Bytes;

use super::frame::{FrameHeader, HEADER_BYTES, Mark};
use super::{Frame, Log, LogFiles, Position, StorageError};
use crate::runtime::{Access, BLOCK, File};

const READ_BYTES: usize = 2 << 20;

/// Gives each frame to `replay`, which returns the position of a record that it cannot understand.
pub async fn recover(
    files: LogFiles,
    mut replay: impl FnMut(&Frame) -> Result<(), Position>,
) -> Result<Log, StorageError> {
    let file_count = files.count()?;
    let (mut last, mut end, mut witnessed) = (Mark::default(), Position::default(), true);
    let mut torn = Vec::new();
    for number in 0..file_count {
        let mut scan = Scan::open(&files, number).await?;
        let mut at = Position::start_of(number);
        while at.bytes_left_in_file() > 0 {
            let Some(header) = FrameHeader::read(&scan.read(at, HEADER_BYTES).await?, files.identity, at) else {
                at = at.after(BLOCK);
                continue;
            };
            if number + 1 == file_count {
                return Err(files.missing(file_count));
            }
            let position = at.after(HEADER_BYTES);
            let payload = scan.read(position, header.payload_len()).await?;
            let follows = header.sequence == last.sequence + 1 && (at == end || at == Position::start_of(end.file + 1));
            if follows && torn.is_empty() && header.matches(&payload) {
                witnessed = payload.is_empty();
                replay(&Frame { time: header.time.get(), payload, position })
                    .map_err(|record| files.damaged(record, "this release does not know the record there"))?;
                (last, end) = (header.mark(), at.after(header.padded_len()));
            } else if header.durable_sequence > last.sequence {
                let cause = format!("frame {} had been durable, and is now unreadable", last.sequence + 1);
                let broken = scan_for_break(&files, end, torn.first().copied().unwrap_or(at)).await?;
                return Err(files.damaged(broken, cause));
            } else {
                torn.push(at);
            }
            at = at.after(header.padded_len());
        }
        scan.file.flush().await.map_err(files.failed("flush", number))?;
    }
    if last.sequence == 0 {
        return Err(files.damaged(end, "the log's first frame is gone"));
    }
    erase(&files, &torn).await?;
    Log::open(files, file_count, end, last, witnessed).await
}

/// Where the unreadable frame is: at the run's `end`, unless the log had moved on from there to the next file.
async fn scan_for_break(files: &LogFiles, end: Position, next_header: Position) -> Result<Position, StorageError> {
    if next_header.file == end.file {
        return Ok(end);
    }
    let file = files.open(end.file, Access::Read).await?;
    let rest = file.read(end.offset.into(), end.bytes_left_in_file()).await.map_err(files.failed("read", end.file))?;
    Ok(if rest.iter().any(|&byte| byte != 0) { end } else { Position::start_of(end.file + 1) })
}

async fn erase(files: &LogFiles, torn: &[Position]) -> Result<(), StorageError> {
    for at in torn {
        let file = files.open(at.file, Access::Write).await?;
        file.write(at.offset.into(), &[0; BLOCK]).await.map_err(files.failed("write", at.file))?;
        let path = files.path(at.file);
        tracing::warn!(?path, byte = at.offset, "cut off a torn write, which had never been acknowledged");
    }
    Ok(())
}

/// Reads one file from front to back, in large pieces.
struct Scan<'a> {
    files: &'a LogFiles,
    file: Rc<dyn File>,
    piece: Bytes,
    piece_offset: usize,
}

impl<'a> Scan<'a> {
    async fn open(files: &'a LogFiles, number: u32) -> Result<Self, StorageError> {
        Ok(Self { files, file: files.open(number, Access::Write).await?, piece: Bytes::new(), piece_offset: 0 })
    }

    async fn read(&mut self, at: Position, len: usize) -> Result<Bytes, StorageError> {
        let offset = at.offset as usize;
        if offset + len > self.piece_offset + self.piece.len() {
            let read = self.file.read(offset as u64, len.max(READ_BYTES).min(at.bytes_left_in_file()));
            self.piece = read.await.map_err(self.files.failed("read", at.file))?;
            self.piece_offset = offset;
        }
        let start = offset - self.piece_offset;
        Ok(self.piece.slice(start..start + len))
    }
}
