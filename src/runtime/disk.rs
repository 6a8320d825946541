//! All that storage asks of a disk.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

/// The unit of writing. A crash may tear a write, but harms no block outside it.
pub const BLOCK: usize = 4096;

/// An operation, which starts when it is first polled.
pub type Io<T> = LocalBoxFuture<'static, io::Result<T>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Opening waits until no write of an earlier process can land any more.
    Write,
}

/// One shard's folder.
pub trait Disk {
    /// For messages to people.
    fn path(&self, name: &str) -> PathBuf;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Makes a file of zeros. Through any crash it is either whole or absent.
    ///
    /// Each write holds up the log's own, so it is only as large as the `demand` that has come up since the last.
    fn create_zeroed(&self, name: &str, size: u64, demand: Rc<Cell<usize>>) -> Io<()>;

    fn open(&self, name: &str, access: Access) -> Io<Rc<dyn File>>;
}

pub trait File {
    fn size(&self) -> u64;

    /// Reads exactly `len` bytes, from any offset.
    fn read(&self, offset: u64, len: usize) -> Io<Bytes>;

    /// Writes `bytes` at the start of a block, and zeros up to the end of one. They are durable when this completes.
    fn write(&self, offset: u64, bytes: &[u8]) -> Io<()>;

    /// Makes durable whatever can be read, including what an earlier process wrote.
    fn flush(&self) -> Io<()>;
}
