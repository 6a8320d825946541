//! Durable bytes: the data directory, each shard's log, recovery and the tail cache. It knows no transactions.
//!
//! `docs/storage.md` has the format, and what is assumed of the disk.

mod cache;
mod directory;
mod files;
mod frame;
mod log;
mod reader;
mod recovery;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

pub use directory::{Directory, DirectoryError};
pub use files::{Location, LogFiles, Position};
pub use frame::Frame;
pub use log::Log;
pub use reader::{Loaded, OPEN_FILES_PER_READER, Reader};
pub use recovery::recover;

/// The version of everything on disk.
pub const FORMAT: u16 = 1;

/// Each of these ends the process: a broker that cannot trust its disk must not answer.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{} is damaged at byte {offset}: {cause}. The file was left as it is; restore the directory from a backup",
        path.display()
    )]
    Damaged { path: PathBuf, offset: u64, cause: String },
    #[error("{} is missing. Put it back, or restore the directory from a backup", path.display())]
    Missing { path: PathBuf },
}
