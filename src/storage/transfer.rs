//! A snapshot on its way to another node: a manifest whose checkpoint is at its last seal, and each block of its files.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::block::BlockWriter;
use super::{Block, Blocks, FileId, Folder, Log, LogFiles, Manifest, StorageError};

#[derive(Serialize, Deserialize)]
pub enum Piece {
    Block(u32, Bytes),
    EndOfFile,
}

/// With their sizes, where the manifest has them.
fn files(manifest: &Manifest) -> VecDeque<(FileId, Option<u64>)> {
    let sizes = manifest.all_segments().map(|segment| Some(segment.size)).chain(std::iter::repeat(None));
    manifest.files().zip(sizes).collect()
}

/// The files stay for as long as this does. Their checksums are checked on the way.
pub struct Outgoing {
    pub manifest: Rc<Manifest>,
    folder: Folder,
    files: VecDeque<(FileId, Option<u64>)>,
    blocks: Option<Blocks>,
}

impl Outgoing {
    pub fn new(folder: Folder, manifest: Rc<Manifest>) -> Self {
        assert_eq!(manifest.log_start(), manifest.sealed);
        Self { files: files(&manifest), manifest, folder, blocks: None }
    }

    pub async fn next(&mut self) -> Result<Option<Piece>, StorageError> {
        let mut blocks = match self.blocks.take() {
            Some(blocks) => blocks,
            None => match self.files.pop_front() {
                Some((id, size)) => Blocks::open(&self.folder, id, size).await?,
                None => return Ok(None),
            },
        };
        let Some(Block { tag, payload }) = blocks.next_whole().await? else { return Ok(Some(Piece::EndOfFile)) };
        self.blocks = Some(blocks);
        Ok(Some(Piece::Block(tag, payload)))
    }
}

/// Fills an empty folder. Its log starts where the sender's was sealed, so that places in the log keep their order.
pub struct Incoming {
    manifest: Manifest,
    folder: Folder,
    files: VecDeque<(FileId, Option<u64>)>,
    writer: Option<BlockWriter>,
}

impl Incoming {
    pub fn new(folder: Folder, manifest: Manifest) -> Self {
        Self { files: files(&manifest), manifest, folder, writer: None }
    }

    pub fn is_whole(&self) -> bool {
        self.files.is_empty()
    }

    /// It must not be whole yet.
    pub async fn push(&mut self, piece: Piece) -> Result<(), StorageError> {
        let (id, size) = self.files[0];
        let mut writer = match self.writer.take() {
            Some(writer) => writer,
            None => BlockWriter::create(&self.folder, id, size.unwrap_or(0)).await?,
        };
        match piece {
            Piece::Block(tag, payload) => {
                writer.push(tag, &payload).await?;
                self.writer = Some(writer);
            }
            Piece::EndOfFile => {
                writer.finish().await?;
                self.files.pop_front();
            }
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<(), StorageError> {
        Log::create(LogFiles::new(self.folder.clone(), self.manifest.log_file_bytes), self.manifest.sealed).await?;
        self.manifest.write(&self.folder).await
    }
}
