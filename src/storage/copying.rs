//! Copying into another folder of the same identity. Checksums are checked on the way.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

use super::block::BlockWriter;
use super::{Blocks, FileId, Folder, Log, LogFiles, Manifest, Point, Scan, StorageError};
use crate::model::Millis;
use crate::runtime::Access;

const COPY_BYTES: u32 = 1 << 20;
/// A live log can look damaged to a scan that passes a frame just before it is written. It cannot do so for long.
const SCANS: usize = 3;

impl Folder {
    /// `progress` is told the bytes of each step.
    pub async fn copy_blocks(
        &self,
        id: FileId,
        size: Option<u64>,
        to: &Self,
        progress: &dyn Fn(u64),
    ) -> Result<(), StorageError> {
        let (mut blocks, mut copy) =
            (Blocks::open(self, id, size).await?, BlockWriter::create(to, id, size.unwrap_or(0)).await?);
        while let Some(block) = blocks.next_whole().await? {
            progress(copy.push(block.tag, &block.payload).await?.len.into());
        }
        copy.finish().await.map(drop)
    }

    /// Copies the frames that the manifest needs, up to those of that time.
    pub async fn copy_log(
        &self,
        manifest: &Manifest,
        until: Millis,
        to: &Self,
        progress: &dyn Fn(u64),
    ) -> Result<(), StorageError> {
        let [files, copies] = [self, to].map(|folder| LogFiles::new(folder.clone(), manifest.log_file_bytes));
        let mut scanned = written_until(&files, manifest, until).await;
        for _ in 1..SCANS {
            if scanned.as_ref().is_err_and(StorageError::is_damage) {
                scanned = written_until(&files, manifest, until).await;
            }
        }
        let ((written, last), start) = (scanned?, manifest.log_start());
        // With two spares, so that the witness below has the log make no more.
        for number in start.end.file..last.end.file + 3 {
            copies.provide_at_once(number).await?;
        }
        for (number, bytes) in written {
            let (id, file) = (LogFiles::id(number), files.open(number, Access::Read).await?);
            let copy = copies.open(number, Access::Write).await?;
            for at in bytes.clone().step_by(COPY_BYTES as usize) {
                let len = COPY_BYTES.min(bytes.end - at);
                let piece = file.read(at.into(), len as usize).await.map_err(self.failed("read", id))?;
                copy.write(at.into(), &piece).await.map_err(to.failed("write", id))?;
                progress(len.into());
            }
        }
        // This checks the copy, and has a witness tell later damage to its last frames from a torn write.
        let mut log = Log::recover(copies, start, last, |_| Ok(())).await?;
        log.settle();
        poll_fn(|cx| {
            while log.poll(cx, last.time)?.is_some() {}
            if log.is_settled() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }
}

/// The bytes that those frames take in each file, and the last of them.
async fn written_until(
    files: &LogFiles,
    manifest: &Manifest,
    until: Millis,
) -> Result<(BTreeMap<u32, Range<u32>>, Point), StorageError> {
    let (mut written, mut last) = (BTreeMap::new(), manifest.log_start());
    let mut scan = Scan::after(files, last)?;
    while let Some(frame) = scan.next().await? {
        if frame.point.time > until {
            return Ok((written, last));
        }
        last = frame.point;
        written.entry(last.end.file).or_insert(last.end.before(frame.size()).offset..0).end = last.end.offset;
    }
    scan.finish(manifest.sealed).await.map(|_| (written, last))
}
