//! One shard's folder: the names of its files, and errors that name them.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::{Family, LogFiles, Position, StorageError};
use crate::runtime::{Access, Disk, File, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Log,
    Segment(Family),
    Checkpoint,
    /// A second copy of what salvage needs most from the checkpoint of the same number.
    CheckpointCopy,
    Manifest,
    NextManifest,
    Reserve,
    NextReserve,
    /// A replica's identity and vote.
    Ballot,
}

const NUMBERED: [(Kind, &str); 6] = [
    (Kind::Log, "log"),
    (Kind::Segment(Family::Messages), "messages"),
    (Kind::Segment(Family::Compacted), "compacted"),
    (Kind::Segment(Family::Held), "held"),
    (Kind::Checkpoint, "checkpoint"),
    (Kind::CheckpointCopy, "copy"),
];

const SINGLE: [(Kind, &str); 5] = [
    (Kind::Manifest, "manifest"),
    (Kind::NextManifest, "manifest.next"),
    (Kind::Reserve, "reserve"),
    (Kind::NextReserve, "reserve.next"),
    (Kind::Ballot, "ballot"),
];

/// Log files are numbered in the log's order. Segments and checkpoints share another count, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub kind: Kind,
    pub number: u64,
}

impl FileId {
    pub fn single(kind: Kind) -> Self {
        Self { kind, number: 0 }
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        if let Some(&(kind, _)) = SINGLE.iter().find(|(_, single)| *single == name) {
            return Some(Self::single(kind));
        }
        let (number, extension) = name.split_once('.')?;
        let &(kind, _) = NUMBERED.iter().find(|(_, known)| *known == extension)?;
        let id = Self { kind, number: number.parse().ok()? };
        (id.to_string() == name && (kind != Kind::Log || id.number < u32::MAX.into())).then_some(id)
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name_in = |names: &[(Kind, &'static str)]| names.iter().find(|(kind, _)| *kind == self.kind).map(|it| it.1);
        match name_in(&NUMBERED) {
            Some(extension) => write!(f, "{:010}.{extension}", self.number),
            None => f.write_str(name_in(&SINGLE).expect("each kind has a name")),
        }
    }
}

#[derive(Clone)]
pub struct Folder {
    pub(super) disk: Rc<dyn Disk>,
    /// Differs from shard to shard and from directory to directory.
    pub(super) identity: u64,
}

impl Folder {
    pub fn new(disk: Rc<dyn Disk>, identity: u64) -> Self {
        Self { disk, identity }
    }

    /// Ties a checksum to this folder and to a place in it, so that stale or misplaced bytes do not pass.
    pub(super) fn salted_checksum(&self, number: u64, position: u64, bytes: &[u8]) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c([self.identity, number, position].map(U64::new).as_bytes()), bytes)
    }

    /// Sorted. Files with other names are not ours, and are left alone.
    pub fn list(&self) -> Result<Vec<FileId>, StorageError> {
        let names = self.disk.list().map_err(self.folder_failed("list"))?;
        let mut files: Vec<_> = names.iter().filter_map(|name| FileId::parse(name)).collect();
        files.sort_unstable();
        Ok(files)
    }

    pub(super) async fn open(&self, id: FileId, access: Access) -> Result<Rc<dyn File>, StorageError> {
        self.disk.open(&id.to_string(), access).await.map_err(self.failed("open", id))
    }

    pub(super) async fn open_sized(&self, id: FileId, access: Access, size: u64) -> Result<Rc<dyn File>, StorageError> {
        let file = self.open(id, access).await?;
        self.check_size(id, &*file, size).map(|()| file)
    }

    pub(super) fn check_size(&self, id: FileId, file: &dyn File, size: u64) -> Result<(), StorageError> {
        match file.size() {
            found if found == size => Ok(()),
            found => Err(self.damaged(id, found.min(size), format!("it has {found} bytes instead of {size}"))),
        }
    }

    pub(super) async fn create(&self, id: FileId, size: u64) -> Result<Rc<dyn File>, StorageError> {
        self.disk.create(&id.to_string(), size).await.map_err(self.failed("create", id))
    }

    /// It is durable when this returns.
    pub(super) async fn rename(&self, from: FileId, to: FileId) -> Result<(), StorageError> {
        self.disk.rename(&from.to_string(), &to.to_string()).await.map_err(self.failed("rename", from))?;
        self.sync().await
    }

    pub(super) async fn remove(&self, id: FileId) -> Result<(), StorageError> {
        self.disk.remove(&id.to_string()).await.map_err(self.failed("remove", id))
    }

    pub(super) async fn sync(&self) -> Result<(), StorageError> {
        self.disk.sync().await.map_err(self.folder_failed("flush"))
    }

    /// Of its file system.
    pub fn space(&self) -> Result<Space, StorageError> {
        self.disk.space().map_err(self.folder_failed("measure"))
    }

    pub fn path(&self, id: FileId) -> PathBuf {
        self.disk.path(&id.to_string())
    }

    pub(super) fn failed(&self, action: &'static str, id: FileId) -> impl FnOnce(io::Error) -> StorageError {
        move |source| match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => StorageError::Full { path: self.path(id) },
            io::ErrorKind::NotFound if action == "open" => self.missing(id),
            _ => StorageError::Io { action, path: self.path(id), source },
        }
    }

    pub(super) fn folder_failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> StorageError {
        move |source| StorageError::Io { action, path: self.disk.path(""), source }
    }

    pub fn damaged(&self, id: FileId, offset: u64, cause: impl Into<String>) -> StorageError {
        StorageError::Damaged { path: self.path(id), offset, cause: cause.into() }
    }

    /// For a fault of whatever else uses the folder.
    pub fn stopped(&self, cause: impl ToString) -> StorageError {
        self.folder_failed("go on with")(io::Error::other(cause.to_string()))
    }

    pub fn lost_body(&self, at: Position) -> StorageError {
        self.damaged(LogFiles::id(at.file), at.offset.into(), "the body that was written there is in no segment")
    }

    pub fn missing(&self, id: FileId) -> StorageError {
        StorageError::Missing { path: self.path(id) }
    }
}
