//! The data directory: its lock, its identity and a folder for each shard.
//!
//! The identity file is written first under another name, and gets its own name once every shard's log exists. So a
//! directory whose creation was cut short is told apart from one that has lost its identity.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{FORMAT, FileId, Folder, Kind};
use crate::model::{ShardId, limits};
use crate::runtime::DirectDisk;

const IDENTITY: &str = "identity.toml";
/// A file system of its own has this, and is still empty.
const LOST_AND_FOUND: &str = "lost+found";
const UNFINISHED_IDENTITY: &str = "identity.unfinished";

#[derive(Debug, thiserror::Error)]
#[error("cannot use the data directory {}: {cause}", path.display())]
pub struct DirectoryError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}. Make it writable for this user, or choose another with --data-dir")]
    Io(#[from] io::Error),
    #[error("another broker has locked it. Stop that one, or choose another directory with --data-dir")]
    Locked,
    #[error("it holds {0:?} but no {IDENTITY}. Choose an empty directory with --data-dir, or restore that file")]
    NotOurs(std::ffi::OsString),
    #[error("{0}")]
    Other(io::Error),
    #[error("a broker is running on it. Stop that first")]
    Running,
    #[error("it is not empty")]
    NotEmpty,
    #[error("its {IDENTITY} is damaged ({0}). Restore that file from a backup")]
    BadIdentity(String),
    #[error("it has format {0}, and this release reads format {FORMAT}. Run the release that wrote it")]
    OtherFormat(u16),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Identity {
    format: u16,
    id: i64,
    shards: u16,
    /// Of the other three: with a wrong one, whole logs would be passed over.
    checksum: u32,
}

impl Identity {
    fn new(id: i64, shards: u16) -> Self {
        Self { format: FORMAT, id, shards, checksum: crc32c::crc32c(format!("{FORMAT} {id} {shards}").as_bytes()) }
    }

    fn write(&self, path: &Path, directory: &File) -> io::Result<()> {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.write_all(toml::to_string(self).map_err(io::Error::other)?.as_bytes())?;
        file.sync_all()?;
        directory.sync_all()
    }

    fn parse(text: &str) -> Result<Self, Cause> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format: u16,
        }
        let damaged = |error: toml::de::Error| Cause::BadIdentity(error.message().to_owned());
        let AnyFormat { format } = toml::from_str(text).map_err(damaged)?;
        if format != FORMAT {
            return Err(Cause::OtherFormat(format));
        }
        let found: Self = toml::from_str(text).map_err(damaged)?;
        match found.checksum == Self::new(found.id, found.shards).checksum {
            true => Ok(found),
            false => Err(Cause::BadIdentity("it does not match its checksum".to_owned())),
        }
    }
}

pub struct Directory {
    path: PathBuf,
    /// The directory itself, locked for as long as this is open.
    lock: File,
    identity: Identity,
    is_new: bool,
}

impl Directory {
    /// Locks the directory. If it is new, the caller creates each shard's log and then calls [`Self::finish`].
    pub fn open(path: &Path, shards_if_new: u16) -> Result<Self, DirectoryError> {
        assert!((1..=limits::SHARDS).contains(&shards_if_new));
        Self::lock_and_read(path, shards_if_new).map_err(|cause| DirectoryError { path: path.to_owned(), cause })
    }

    fn lock_and_read(path: &Path, shards_if_new: u16) -> Result<Self, Cause> {
        create_folder(&std::path::absolute(path)?)?;
        let lock = File::open(path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Cause::Locked,
            TryLockError::Error(error) => Cause::Io(error),
        })?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK).map_err(io::Error::from)?;
        let (identity, is_new) = match fs::read(path.join(IDENTITY)) {
            Ok(bytes) => (Identity::parse(&String::from_utf8_lossy(&bytes))?, false),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (begin(path, &lock, shards_if_new)?, true),
            Err(error) => return Err(error.into()),
        };
        Ok(Self { path: path.to_owned(), lock, identity, is_new })
    }

    /// For reading one that exists. No broker can start on it meanwhile.
    pub fn open_stopped(path: &Path) -> Result<Self, DirectoryError> {
        let directory = Self::read(path)?;
        match directory.lock.try_lock_shared() {
            Ok(()) => Ok(directory),
            Err(TryLockError::WouldBlock) => Err(directory.error(Cause::Running)),
            Err(TryLockError::Error(error)) => Err(directory.error(Cause::Other(error))),
        }
    }

    /// A broker may be running on it. That removes and reuses no file for as long as the locks are kept.
    pub fn open_for_copying(path: &Path) -> Result<(Self, Vec<File>), DirectoryError> {
        let directory = Self::read(path)?;
        let lock = |shard| DirectDisk::new(shard_folder(path, shard)).lock_for_copying();
        let locks = (0..directory.shards()).map(lock).collect::<io::Result<_>>();
        let locks = locks.map_err(|error| directory.error(Cause::Other(error)))?;
        Ok((directory, locks))
    }

    fn read(path: &Path) -> Result<Self, DirectoryError> {
        let read = || {
            let lock = File::open(path).map_err(Cause::Other)?;
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{IDENTITY}: {error}"));
            let bytes = fs::read(path.join(IDENTITY)).map_err(named).map_err(Cause::Other)?;
            Ok(Self {
                path: path.to_owned(),
                lock,
                identity: Identity::parse(&String::from_utf8_lossy(&bytes))?,
                is_new: false,
            })
        };
        read().map_err(|cause| DirectoryError { path: path.to_owned(), cause })
    }

    /// Makes empty folders with this one's identity. No broker opens them before [`Self::finish_copy`].
    pub fn begin_copy(&self, path: &Path) -> Result<Self, DirectoryError> {
        let begin = || {
            create_folder(&std::path::absolute(path)?)?;
            let lock = File::open(path)?;
            if lock.try_lock().is_err()
                || fs::read_dir(path)?.flatten().any(|entry| entry.file_name() != LOST_AND_FOUND)
            {
                return Ok(Err(Cause::NotEmpty));
            }
            (0..self.shards()).try_for_each(|shard| create_folder(&shard_folder(path, shard)))?;
            Ok(Ok(Self { path: path.to_owned(), lock, identity: self.identity, is_new: false }))
        };
        let begun = begin().map_err(Cause::Other).and_then(|begun| begun);
        begun.map_err(|cause| DirectoryError { path: path.to_owned(), cause })
    }

    pub fn finish_copy(&self) -> Result<(), DirectoryError> {
        self.identity.write(&self.path.join(IDENTITY), &self.lock).map_err(|error| self.error(Cause::Other(error)))
    }

    fn error(&self, cause: Cause) -> DirectoryError {
        DirectoryError { path: self.path.clone(), cause }
    }

    /// About the bytes of its data, for a progress bar.
    pub fn size(&self) -> u64 {
        let files =
            (0..self.shards()).flat_map(|shard| fs::read_dir(shard_folder(&self.path, shard))).flatten().flatten();
        let data = files.filter(|file| file.file_name() != FileId::single(Kind::Reserve).to_string().as_str());
        data.flat_map(|file| file.metadata()).map(|metadata| metadata.len()).sum()
    }

    pub fn folders(&self) -> Vec<Folder> {
        (0..self.shards()).map(|shard| self.folder(ShardId(shard))).collect()
    }

    pub fn finish(&self) -> Result<(), DirectoryError> {
        if !self.is_new {
            return Ok(());
        }
        fs::rename(self.path.join(UNFINISHED_IDENTITY), self.path.join(IDENTITY))
            .and_then(|()| self.lock.sync_all())
            .map_err(|error| self.error(error.into()))
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Random. A backup or a salvaged directory keeps it.
    pub fn id(&self) -> u64 {
        self.identity.id.cast_unsigned()
    }

    pub fn shards(&self) -> u16 {
        self.identity.shards
    }

    pub fn folder(&self, shard: ShardId) -> Folder {
        let identity = self.identity.id.cast_unsigned().wrapping_add(shard.0.into());
        Folder::new(Rc::new(DirectDisk::new(shard_folder(&self.path, shard.0))), identity)
    }
}

fn begin(path: &Path, directory: &File, shards: u16) -> Result<Identity, Cause> {
    if path.join(UNFINISHED_IDENTITY).exists() {
        // No client was served from these.
        for folder in (0..limits::SHARDS).map(|shard| shard_folder(path, shard)).filter(|folder| folder.exists()) {
            fs::remove_dir_all(folder)?;
        }
    }
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        if name != LOST_AND_FOUND && name != UNFINISHED_IDENTITY {
            return Err(Cause::NotOurs(name));
        }
    }
    let identity = Identity::new((getrandom::u64().map_err(io::Error::other)? >> 1).cast_signed(), shards);
    identity.write(&path.join(UNFINISHED_IDENTITY), directory)?;
    (0..shards).try_for_each(|shard| create_folder(&shard_folder(path, shard)))?;
    Ok(identity)
}

fn shard_folder(directory: &Path, shard: u16) -> PathBuf {
    directory.join(format!("shard-{shard:03}"))
}

/// Makes a folder and any missing parents, durably and for the owner alone.
fn create_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    File::open(parent)?.sync_all()
}
