//! The numbered files of one log, and places in them.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use super::StorageError;
use crate::runtime::{Access, Disk, File};

/// The first files are small, so that a new directory is ready at once.
const SMALL_FILES: u32 = 4;
pub(super) const SMALL_FILE_BYTES: u64 = 8 << 20;
const FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub(super) file: u32,
    pub(super) offset: u32,
}

impl Position {
    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }

    pub fn before(self, bytes: usize) -> Self {
        Self { offset: self.offset - bytes as u32, ..self }
    }

    pub(super) fn start_of(file: u32) -> Self {
        Self { file, offset: 0 }
    }

    pub(super) fn bytes_left_in_file(self) -> usize {
        (file_size(self.file) - u64::from(self.offset)) as usize
    }
}

/// Where some bytes are, with the checksum that they must have when they are read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub(super) position: Position,
    len: u32,
    pub(super) checksum: u32,
}

impl Location {
    pub fn of(bytes: &[u8], position: Position) -> Self {
        Self { position, len: bytes.len() as u32, checksum: crc32c::crc32c(bytes) }
    }

    pub fn size(&self) -> usize {
        self.len as usize
    }
}

pub(super) fn file_size(number: u32) -> u64 {
    if number < SMALL_FILES { SMALL_FILE_BYTES } else { FILE_BYTES }
}

pub(super) fn file_name(number: u32) -> String {
    format!("{number:010}.log")
}

#[derive(Clone)]
pub struct LogFiles {
    disk: Rc<dyn Disk>,
    /// Differs from log to log, and salts the checksum of each frame's header.
    pub(super) identity: u64,
}

impl LogFiles {
    pub fn new(disk: Rc<dyn Disk>, identity: u64) -> Self {
        Self { disk, identity }
    }

    /// How many files there are. They are numbered from 0 without a gap, and there are at least two.
    pub(super) fn count(&self) -> Result<u32, StorageError> {
        let path = self.disk.path("");
        let names = self.disk.list().map_err(|source| StorageError::Io { action: "list", path, source })?;
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        numbers.sort_unstable();
        let count = (0..).zip(&numbers).take_while(|(expected, found)| expected == *found).count();
        if count < numbers.len().max(2) { Err(self.missing(count as u32)) } else { Ok(count as u32) }
    }

    pub(super) async fn create(&self, number: u32, demand: Rc<Cell<usize>>) -> Result<(), StorageError> {
        let created = self.disk.create_zeroed(&file_name(number), file_size(number), demand);
        created.await.map_err(self.failed("create", number))
    }

    pub(super) async fn open(&self, number: u32, access: Access) -> Result<Rc<dyn File>, StorageError> {
        let file = self.disk.open(&file_name(number), access).await.map_err(self.failed("open", number))?;
        let (found, expected) = (file.size(), file_size(number));
        if found != expected {
            let end = Position { file: number, offset: found.min(expected) as u32 };
            return Err(self.damaged(end, format!("it has {found} bytes instead of {expected}")));
        }
        Ok(file)
    }

    pub(super) fn failed(&self, action: &'static str, number: u32) -> impl FnOnce(io::Error) -> StorageError {
        move |source| StorageError::Io { action, path: self.path(number), source }
    }

    pub(super) fn damaged(&self, at: Position, cause: impl Into<String>) -> StorageError {
        StorageError::Damaged { path: self.path(at.file), offset: at.offset.into(), cause: cause.into() }
    }

    pub(super) fn missing(&self, number: u32) -> StorageError {
        StorageError::Missing { path: self.path(number) }
    }

    pub(super) fn path(&self, number: u32) -> std::path::PathBuf {
        self.disk.path(&file_name(number))
    }
}
