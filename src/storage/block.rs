//! Segments, checkpoints and the manifest are files of blocks: each a header and a payload, end to end, written once.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::{MaybeDone, maybe_done};
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{FileId, Folder, StorageError};
use crate::runtime::{Access, BLOCK, File, Io};

const MAGIC: [u8; 4] = *b"HPbk";
pub(super) const HEADER_BYTES: usize = size_of::<Header>();
/// Each write holds up the log's own, and each costs a system call.
const WRITE_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    /// Of the rest of the block, the folder's identity, the file's number and the block's position.
    checksum: U32,
    magic: [u8; 4],
    tag: U32,
    payload_len: U32,
}

/// Where a block is in its file, with its header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub position: u64,
    pub len: u32,
}

impl Extent {
    pub fn end(self) -> u64 {
        self.position.saturating_add(self.len.into())
    }
}

#[derive(Clone)]
pub struct Block {
    /// What the payload is. Each kind of file has its own.
    pub tag: u32,
    pub payload: Bytes,
}

impl Block {
    /// The block that `bytes` are, if this folder wrote it at this very place.
    pub(super) fn check(folder: &Folder, id: FileId, position: u64, mut bytes: Bytes) -> Result<Self, StorageError> {
        let header = Header::read_from_prefix(&bytes).ok().map(|(header, _)| header).filter(|header| {
            header.len() == Some(bytes.len())
                && header.checksum == folder.salted_checksum(id.number, position, &bytes[size_of::<U32>()..])
        });
        let header = header.ok_or_else(|| folder.damaged(id, position, "a block does not match its checksum"))?;
        bytes.advance(HEADER_BYTES);
        Ok(Self { tag: header.tag.get(), payload: bytes })
    }
}

impl Header {
    fn len(&self) -> Option<usize> {
        (self.magic == MAGIC).then_some(HEADER_BYTES + self.payload_len.get() as usize)
    }
}

pub(super) struct BlockWriter {
    folder: Folder,
    id: FileId,
    file: Rc<dyn File>,
    /// What follows the bytes that were `submitted`.
    buffer: Vec<u8>,
    submitted: u64,
    /// Where the open block starts in the buffer.
    block_start: usize,
    writing: Option<MaybeDone<Io<()>>>,
}

impl BlockWriter {
    pub async fn create(folder: &Folder, id: FileId, likely_size: u64) -> Result<Self, StorageError> {
        let file = folder.create(id, likely_size.max(1).next_multiple_of(BLOCK as u64)).await?;
        Ok(Self { folder: folder.clone(), id, file, buffer: Vec::new(), submitted: 0, block_start: 0, writing: None })
    }

    pub fn begin(&mut self) {
        self.block_start = self.buffer.len();
        self.buffer.resize(self.block_start + HEADER_BYTES, 0);
    }

    /// For adding to the open block.
    pub fn out(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    pub fn block_len(&self) -> usize {
        self.buffer.len() - self.block_start
    }

    pub async fn end(&mut self, tag: u32) -> Result<Extent, StorageError> {
        let extent = Extent { position: self.submitted + self.block_start as u64, len: self.block_len() as u32 };
        let block = &mut self.buffer[self.block_start..];
        let payload_len = (extent.len - HEADER_BYTES as u32).into();
        Header { checksum: 0.into(), magic: MAGIC, tag: tag.into(), payload_len }
            .write_to_prefix(block)
            .expect("it fits");
        let checksum = self.folder.salted_checksum(self.id.number, extent.position, &block[size_of::<U32>()..]);
        U32::new(checksum).write_to_prefix(block).expect("it fits");
        if self.buffer.len() >= WRITE_BYTES {
            self.submit(self.buffer.len() / BLOCK * BLOCK).await?;
        }
        Ok(extent)
    }

    pub async fn push(&mut self, tag: u32, payload: &[u8]) -> Result<Extent, StorageError> {
        self.begin();
        self.buffer.extend_from_slice(payload);
        self.end(tag).await
    }

    /// Makes the contents durable, but not the name. Returns the file's size.
    pub async fn finish(mut self) -> Result<u64, StorageError> {
        let size = self.submitted + self.buffer.len() as u64;
        if !self.buffer.is_empty() {
            self.submit(self.buffer.len()).await?;
        }
        self.wait().await?;
        self.file.truncate(size).await.map_err(self.folder.failed("write", self.id))?;
        self.file.flush().await.map_err(self.folder.failed("flush", self.id))?;
        Ok(size)
    }

    /// The write goes on while the next blocks are built.
    async fn submit(&mut self, len: usize) -> Result<(), StorageError> {
        self.wait().await?;
        let mut write = maybe_done(self.file.write(self.submitted, &self.buffer[..len]));
        let _ = poll_fn(|cx| Poll::Ready(write.poll_unpin(cx))).await;
        self.writing = Some(write);
        self.buffer.drain(..len);
        self.submitted += len as u64;
        Ok(())
    }

    async fn wait(&mut self) -> Result<(), StorageError> {
        let Some(mut write) = self.writing.take() else { return Ok(()) };
        (&mut write).await;
        let written = std::pin::Pin::new(&mut write).take_output().expect("it has completed");
        written.map_err(self.folder.failed("write", self.id))
    }
}

pub enum Found {
    Block(Block),
    /// The reading goes on at the next whole block.
    Damage(StorageError),
}

/// Reads all the blocks of a file in their order, without an index.
pub struct Blocks {
    folder: Folder,
    id: FileId,
    file: Option<Rc<dyn File>>,
    /// What is to be said of the file as a whole, at its end.
    flaw: Option<StorageError>,
    position: u64,
    /// The bytes from `position` on that have been read.
    ahead: Bytes,
}

impl Blocks {
    /// The file should have `size` bytes, if that is known.
    pub async fn open(folder: &Folder, id: FileId, size: Option<u64>) -> Result<Self, StorageError> {
        let (file, flaw) = match folder.open(id, Access::Read).await {
            Ok(file) => (Some(file.clone()), size.and_then(|size| folder.check_size(id, &*file, size).err())),
            Err(missing @ StorageError::Missing { .. }) => (None, Some(missing)),
            Err(error) => return Err(error),
        };
        Ok(Self { folder: folder.clone(), id, file, flaw, position: 0, ahead: Bytes::new() })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Damage is an error.
    pub async fn next_whole(&mut self) -> Result<Option<Block>, StorageError> {
        match self.next().await? {
            Some(Found::Damage(damage)) => Err(damage),
            Some(Found::Block(block)) => Ok(Some(block)),
            None => Ok(None),
        }
    }

    pub async fn next(&mut self) -> Result<Option<Found>, StorageError> {
        if self.left() == 0 {
            return Ok(self.flaw.take().map(Found::Damage));
        }
        let damage = match self.peek().await? {
            Ok(block) => {
                self.skip(HEADER_BYTES + block.payload.len());
                return Ok(Some(Found::Block(block)));
            }
            Err(damage) => damage,
        };
        while self.left() > 0 && self.peek().await?.is_err() {
            // Past the magic of the block that starts here, up to the header that the next magic would be in.
            let rest = self.ahead.get(size_of::<U32>() + 1..).unwrap_or_default();
            let at_least = self.ahead.len().saturating_sub(HEADER_BYTES).max(1);
            self.skip(memchr::memmem::find(rest, &MAGIC).map_or(at_least, |at| at + 1));
        }
        // A file that was cut short is reported once.
        let flaw = self.flaw.take_if(|_| self.file.as_ref().is_some_and(|file| file.size() == self.position));
        Ok(Some(Found::Damage(flaw.unwrap_or(damage))))
    }

    fn left(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.size() - self.position)
    }

    fn skip(&mut self, len: usize) {
        self.ahead.advance(len);
        self.position += len as u64;
    }

    async fn peek(&mut self) -> Result<Result<Block, StorageError>, StorageError> {
        self.fill(HEADER_BYTES).await?;
        let len = Header::read_from_prefix(&self.ahead).ok().and_then(|(header, _)| header.len());
        let len = len.filter(|&len| len as u64 <= self.left()).unwrap_or(0);
        self.fill(len).await?;
        Ok(Block::check(&self.folder, self.id, self.position, self.ahead.slice(..len)))
    }

    async fn fill(&mut self, len: usize) -> Result<(), StorageError> {
        if let Some(file) = self.file.as_ref().filter(|_| self.ahead.len() < len.min(self.left() as usize)) {
            let read = file.read(self.position, len.max(READ_BYTES).min(self.left() as usize));
            self.ahead = read.await.map_err(self.folder.failed("read", self.id))?;
        }
        Ok(())
    }
}
