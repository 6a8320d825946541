//! All that storage asks of a disk.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

/// The unit of writing. A crash may tear a write, but harms no block outside it.
pub const BLOCK: usize = 4096;

/// The name of a file of zeros while it is being made, behind all up to the last `-` of its own. Files whose names start alike
/// in that way must be made one at a time.
pub const UNFINISHED: &str = "unfinished";

/// An operation, which starts when it is first polled.
pub type Io<T> = LocalBoxFuture<'static, io::Result<T>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Opening waits until no write of an earlier process can land any more.
    Write,
}

/// In bytes, of the file system that holds a folder.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// One shard's folder. An operation that finds no room fails with [`io::ErrorKind::StorageFull`].
///
/// A crash may keep or undo each creation, renaming and removal on its own, until a [`Self::sync`] has followed it.
pub trait Disk {
    /// For messages to people.
    fn path(&self, name: &str) -> PathBuf;

    fn list(&self) -> io::Result<Vec<String>>;

    fn space(&self) -> io::Result<Space>;

    /// Whether a backup is reading the folder. Until it is done, no file that it may need can be removed or reused.
    fn is_being_copied(&self) -> io::Result<bool>;

    /// Makes a file of zeros, durably. Through any crash it is either whole or absent.
    ///
    /// Each write holds up the log's own, so it is only as large as the `demand` that has come up since the last.
    fn create_zeroed(&self, name: &str, size: u64, demand: Rc<Cell<usize>>) -> Io<()>;

    /// Makes a new file in place of any of that name, with room for `size` bytes. It grows if more are written. What is
    /// written to it is durable only after [`File::flush`].
    fn create(&self, name: &str, size: u64) -> Io<Rc<dyn File>>;

    fn open(&self, name: &str, access: Access) -> Io<Rc<dyn File>>;

    /// Replaces `to`. Through any crash the file has exactly one of the two names.
    fn rename(&self, from: &str, to: &str) -> Io<()>;

    /// It is no error if there is no such file.
    fn remove(&self, name: &str) -> Io<()>;

    /// Makes the names in the folder durable as they are now.
    fn sync(&self) -> Io<()>;
}

pub trait File {
    /// When it was opened.
    fn size(&self) -> u64;

    /// Reads exactly `len` bytes, from any offset.
    fn read(&self, offset: u64, len: usize) -> Io<Bytes>;

    /// Writes `bytes` at the start of a block, and zeros up to the end of one. In a file that was opened, not
    /// created, they are durable when this completes.
    fn write(&self, offset: u64, bytes: &[u8]) -> Io<()>;

    fn truncate(&self, size: u64) -> Io<()>;

    /// Makes durable whatever can be read, including what an earlier process wrote.
    fn flush(&self) -> Io<()>;
}
