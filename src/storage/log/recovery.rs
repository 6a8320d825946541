//! Opening a log after a stop or a crash. A damaged one is left as it is.

use super::{Frame, Log, LogFiles, Point, Scan};
use crate::runtime::{Access, BLOCK};
use crate::storage::{Position, StorageError};

impl Log {
    /// Gives each frame behind `start` to `replay`. The log is known to have come as far as `known`.
    pub async fn recover(
        files: LogFiles,
        start: Point,
        known: Point,
        mut replay: impl FnMut(&Frame) -> Result<(), StorageError>,
    ) -> Result<Self, StorageError> {
        let mut scan = Scan::after(&files, start)?;
        // What a killed process left under way must land, and be durable, before it counts.
        for number in start.end.file..scan.end() {
            let file = files.open(number, Access::Write).await?;
            file.flush().await.map_err(files.folder.failed("flush", LogFiles::id(number)))?;
        }
        let mut witnessed = start.sequence == 0;
        while let Some(frame) = scan.next().await? {
            witnessed = frame.payload.is_empty();
            replay(&frame)?;
        }
        erase(&files, &scan.finish(known).await?).await?;
        Self::open(files, scan.end(), scan.last(), witnessed).await
    }
}

/// A torn write that was left could come back to life behind a later frame of the same length.
async fn erase(files: &LogFiles, torn: &[Position]) -> Result<(), StorageError> {
    for at in torn {
        let (id, file) = (LogFiles::id(at.file), files.open(at.file, Access::Write).await?);
        file.write(at.offset.into(), &[0; BLOCK]).await.map_err(files.folder.failed("write", id))?;
        let path = files.folder.path(id);
        tracing::warn!(?path, byte = at.offset, "cut off a torn write, which had never been acknowledged");
    }
    Ok(())
}
