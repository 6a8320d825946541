//! The data directory: its lock, its identity and a folder for each shard.
//!
//! The identity file is written first under another name, and gets its own name once every shard's log exists. So a
//! directory whose creation was cut short is told apart from one that has lost its identity.
//!
//! A cluster's node also has a file that says which node of which cluster it is. No copy of a directory gets that.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::charter::{Charter, Membership};
use super::{FORMAT, FileId, Folder, Kind};
use crate::model::{NodeId, ShardId, limits};
use crate::runtime::DirectDisk;

const IDENTITY: &str = "identity.toml";
/// A file system of its own has this, and is still empty.
const LOST_AND_FOUND: &str = "lost+found";
const UNFINISHED_IDENTITY: &str = "identity.unfinished";
const NODE: &str = "node.toml";
const UNFINISHED_NODE: &str = "node.unfinished";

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
    #[error("its {NODE} is damaged ({0}). Empty the directory, and the node gets its data from the others again")]
    BadMembership(String),
    #[error(
        "it belongs to node {0} of a cluster. Serve it with --node-id {0} and --peers, and add users through a node that runs"
    )]
    InCluster(NodeId),
    #[error("it belongs to node {found} of a cluster, and --node-id is {wanted}")]
    OtherNode { found: NodeId, wanted: NodeId },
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

/// A directory that is locked, and in which nothing has been written yet.
pub struct Claim {
    path: PathBuf,
    lock: File,
    identity: Option<Identity>,
    charter: Option<Charter>,
}

impl Claim {
    /// For that node of a cluster, or else for a lone broker.
    pub fn new(path: &Path, node: Option<NodeId>) -> Result<Self, DirectoryError> {
        Self::lock_and_read(path, node).map_err(|cause| DirectoryError { path: path.to_owned(), cause })
    }

    fn lock_and_read(path: &Path, node: Option<NodeId>) -> Result<Self, Cause> {
        create_folder(&std::path::absolute(path)?)?;
        let lock = File::open(path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Cause::Locked,
            TryLockError::Error(error) => Cause::Io(error),
        })?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK).map_err(io::Error::from)?;
        let Some(text) = read_if_there(&path.join(IDENTITY))? else {
            clear(path)?;
            return Ok(Self { path: path.to_owned(), lock, identity: None, charter: None });
        };
        let identity = Identity::parse(&text)?;
        let parse = |text: String| Membership::parse(&text, identity.id.cast_unsigned(), identity.shards);
        let membership = read_if_there(&path.join(NODE))?.map(parse).transpose().map_err(Cause::BadMembership)?;
        match (membership, node) {
            (Some((found, _)), None) => Err(Cause::InCluster(found)),
            (Some((found, _)), Some(wanted)) if found != wanted => Err(Cause::OtherNode { found, wanted }),
            _ => Ok(Self { path: path.to_owned(), lock, identity: Some(identity), charter: membership.map(|it| it.1) }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.identity.is_none()
    }

    /// None unless it is a node's.
    pub fn charter(&self) -> Option<Charter> {
        self.charter
    }

    /// If it is new, the caller creates each shard's log and then calls [`Directory::finish`].
    pub fn open(self, shards_if_new: u16) -> Result<Directory, DirectoryError> {
        let Some(identity) = self.identity else {
            let failed = |error| DirectoryError { path: self.path.clone(), cause: io::Error::other(error).into() };
            let id = getrandom::u64().map_err(failed)? >> 1;
            return self.begin(id, shards_if_new);
        };
        Ok(Directory {
            path: self.path,
            lock: self.lock,
            identity,
            is_new: false,
            is_in_cluster: self.charter.is_some(),
        })
    }

    /// Makes an empty directory that of a node, with nothing in its shards' folders.
    pub fn join(self, node: NodeId, charter: Charter) -> Result<Directory, DirectoryError> {
        assert!(self.is_empty());
        let mut directory = self.begin(charter.directory, charter.shards)?;
        // In this order, so that it is at no time a lone broker's.
        directory.write_membership(node, charter)?;
        directory.finish()?;
        Ok(Directory { is_new: false, ..directory })
    }

    fn begin(self, id: u64, shards: u16) -> Result<Directory, DirectoryError> {
        assert!((1..=limits::SHARDS).contains(&shards));
        let (Self { path, lock, .. }, identity) = (self, Identity::new(id.cast_signed(), shards));
        let directory = Directory { path, lock, identity, is_new: true, is_in_cluster: false };
        directory
            .write(UNFINISHED_IDENTITY, &identity)
            .and_then(|()| (0..shards).try_for_each(|shard| create_folder(&shard_folder(&directory.path, shard))))
            .map_err(|error| directory.error(error.into()))?;
        Ok(directory)
    }
}

pub struct Directory {
    path: PathBuf,
    /// The directory itself, locked for as long as this is open.
    lock: File,
    identity: Identity,
    is_new: bool,
    is_in_cluster: bool,
}

impl Directory {
    /// Locks a lone broker's directory. If it is new, the caller creates each shard's log and then calls [`Self::finish`].
    pub fn open(path: &Path, shards_if_new: u16) -> Result<Self, DirectoryError> {
        Claim::new(path, None)?.open(shards_if_new)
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
                is_in_cluster: path.join(NODE).exists(),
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
            Ok(Ok(Self { path: path.to_owned(), lock, identity: self.identity, is_new: false, is_in_cluster: false }))
        };
        let begun = begin().map_err(Cause::Other).and_then(|begun| begun);
        begun.map_err(|cause| DirectoryError { path: path.to_owned(), cause })
    }

    pub fn finish_copy(&self) -> Result<(), DirectoryError> {
        self.write(IDENTITY, &self.identity).map_err(|error| self.error(Cause::Other(error)))
    }

    fn write(&self, name: &str, content: &impl Serialize) -> io::Result<()> {
        let path = self.path.join(name);
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.write_all(toml::to_string(content).map_err(io::Error::other)?.as_bytes())?;
        file.sync_all()?;
        self.lock.sync_all()
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), DirectoryError> {
        fs::rename(self.path.join(from), self.path.join(to))
            .and_then(|()| self.lock.sync_all())
            .map_err(|error| self.error(error.into()))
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
        if self.is_new { self.rename(UNFINISHED_IDENTITY, IDENTITY) } else { Ok(()) }
    }

    /// For a cluster that is founded on this directory.
    pub fn new_charter(&self, cluster: u64, replicas: u16) -> Charter {
        Charter { cluster, directory: self.id(), shards: self.shards(), replicas }
    }

    /// Makes a finished directory that of its cluster's first node.
    pub fn enrol(&mut self, node: NodeId, charter: Charter) -> Result<(), DirectoryError> {
        self.is_new = false;
        self.write_membership(node, charter)
    }

    fn write_membership(&mut self, node: NodeId, charter: Charter) -> Result<(), DirectoryError> {
        self.is_in_cluster = true;
        self.write(UNFINISHED_NODE, &Membership::new(node, charter)).map_err(|error| self.error(error.into()))?;
        self.rename(UNFINISHED_NODE, NODE)
    }

    pub fn is_in_cluster(&self) -> bool {
        self.is_in_cluster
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

fn read_if_there(path: &Path) -> io::Result<Option<String>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => Ok(Some(String::from_utf8_lossy(&read?).into_owned())),
    }
}

/// For a directory without an identity: removes what a creation that was cut short has left, and refuses all else.
fn clear(path: &Path) -> Result<(), Cause> {
    if path.join(UNFINISHED_IDENTITY).exists() {
        // No client was served from these.
        for folder in (0..limits::SHARDS).map(|shard| shard_folder(path, shard)).filter(|folder| folder.exists()) {
            fs::remove_dir_all(folder)?;
        }
        for file in [NODE, UNFINISHED_NODE].map(|name| path.join(name)).iter().filter(|file| file.exists()) {
            fs::remove_file(file)?;
        }
    }
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        if name != LOST_AND_FOUND && name != UNFINISHED_IDENTITY {
            return Err(Cause::NotOurs(name));
        }
    }
    Ok(())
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
