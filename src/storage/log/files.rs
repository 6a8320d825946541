//! The numbered files of one log. All have one size, so one that is no longer needed can be renamed and used again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::runtime::{Access, File};
use crate::storage::{FileId, Folder, Kind, Position, StorageError};

#[derive(Clone)]
pub struct LogFiles {
    pub(in crate::storage) folder: Folder,
    pub(in crate::storage) file_bytes: u32,
    /// Files that neither the manifest nor a reader needs.
    pub(in crate::storage) free: Rc<RefCell<Vec<FileId>>>,
}

impl LogFiles {
    pub fn new(folder: Folder, file_bytes: u32) -> Self {
        Self { folder, file_bytes, free: Rc::default() }
    }

    pub(in crate::storage) fn id(number: u32) -> FileId {
        FileId { kind: Kind::Log, number: number.into() }
    }

    pub(super) fn bytes_left(&self, at: Position) -> usize {
        self.file_bytes.saturating_sub(at.offset) as usize
    }

    /// The number behind the last file's.
    pub(super) fn end(&self) -> Result<u32, StorageError> {
        Ok(self.folder.list()?.iter().rfind(|id| id.kind == Kind::Log).map_or(0, |last| last.number as u32 + 1))
    }

    /// What is left in a file that is used again does not pass for frames, as their checksums cover the file's number.
    pub(super) async fn provide(&self, number: u32, demand: Rc<Cell<usize>>) -> Result<(), StorageError> {
        let (id, free) = (Self::id(number), self.free.borrow_mut().pop());
        if let Some(free) = free {
            return self.folder.rename(free, id).await;
        }
        let created = self.folder.disk.create_zeroed(&id.to_string(), self.file_bytes.into(), demand);
        created.await.map_err(self.folder.failed("create", id))
    }

    pub(in crate::storage) async fn provide_at_once(&self, number: u32) -> Result<(), StorageError> {
        self.provide(number, Rc::new(Cell::new(usize::MAX))).await
    }

    pub(in crate::storage) async fn open(&self, number: u32, access: Access) -> Result<Rc<dyn File>, StorageError> {
        self.folder.open_sized(Self::id(number), access, self.file_bytes.into()).await
    }

    /// Opens the file that ends at this position, if one does.
    pub async fn check_if_used_up(&self, end: Position) -> Result<(), StorageError> {
        if self.bytes_left(end) == 0 {
            self.open(end.file, Access::Read).await?;
        }
        Ok(())
    }

    pub fn damaged(&self, at: Position, cause: impl Into<String>) -> StorageError {
        self.folder.damaged(Self::id(at.file), at.offset.into(), cause)
    }
}
