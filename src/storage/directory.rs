//! The data directory: its lock, its identity and a folder for each shard.
//!
//! The identity file is written first under another name, and gets its own name once every shard's log exists. So a
//! directory whose creation was cut short is told apart from one that has lost its identity.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{FORMAT, Folder};
use crate::model::{ShardId, limits};
use crate::runtime::DirectDisk;

const IDENTITY: &str = "identity.toml";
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
    #[error("its {IDENTITY} is damaged ({0}). Restore that file from a backup")]
    BadIdentity(String),
    #[error("it has format {0}, and this release reads format {FORMAT}. Run the release that wrote it")]
    OtherFormat(u16),
}

#[derive(Serialize, Deserialize)]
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

    pub fn finish(&self) -> Result<(), DirectoryError> {
        if !self.is_new {
            return Ok(());
        }
        fs::rename(self.path.join(UNFINISHED_IDENTITY), self.path.join(IDENTITY))
            .and_then(|()| self.lock.sync_all())
            .map_err(|error| DirectoryError { path: self.path.clone(), cause: error.into() })
    }

    pub fn is_new(&self) -> bool {
        self.is_new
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
        if name != "lost+found" && name != UNFINISHED_IDENTITY {
            return Err(Cause::NotOurs(name));
        }
    }
    let identity = Identity::new((getrandom::u64().map_err(io::Error::other)? >> 1).cast_signed(), shards);
    let mut file = File::create(path.join(UNFINISHED_IDENTITY))?;
    file.write_all(toml::to_string(&identity).map_err(io::Error::other)?.as_bytes())?;
    file.sync_all()?;
    directory.sync_all()?;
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
