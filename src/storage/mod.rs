//! Durable bytes. It knows partitions and offsets, and no transactions.
//!
//! A shard's **log** makes its records durable. **Sealing** packs the messages of a stretch of the log into immutable
//! **segments**, and a **checkpoint** saves the state, after which that stretch's files are used again. The **manifest**
//! names all that is live. `docs/storage.md` has the format, and what is assumed of the disk.

mod archive;
mod block;
mod cache;
mod charter;
mod checkpoint;
mod compaction;
mod copying;
mod directory;
mod folder;
mod generation;
mod loading;
mod log;
mod manifest;
mod open_files;
mod pace;
mod position;
mod rebuilding;
mod rewrite;
mod room;
mod run;
mod seal;
mod segment;
mod slate;
mod store;
mod transfer;

use std::io;
use std::path::PathBuf;

pub use archive::{Archive, Wanted};
pub use block::{Block, Blocks, Found};
pub use charter::Charter;
pub use checkpoint::Snapshot;
pub use directory::{Claim, Directory, DirectoryError};
pub use folder::{FileId, Folder, Kind};
pub use loading::{Loaded, next_step};
pub use log::{
    Entries, Frame, IDLE_AFTER, LONE_TERM, Log, LogEntry, LogFiles, Point, Scan, Sieve, first_record, push_record,
};
pub use manifest::{Checkpoint, Manifest};
pub use open_files::OPEN_FILES_PER_SHARD;
pub use pace::Pace;
pub use position::{Location, Position};
pub use rewrite::{Starts, Voids};
pub use room::Room;
pub use run::{Entry, Run};
pub use seal::{Seal, Unsealed};
pub use segment::{Contents, Family, IndexEntry, Item, Mark, Segment, SegmentWriter, Span};
pub use slate::Slate;
pub use store::{Sizes, Store};
pub use transfer::{Incoming, Outgoing, Piece};

/// The version of everything on disk.
pub const FORMAT: u16 = 2;

/// Each but `Full` ends the process: a broker that cannot trust its disk must not answer.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// Nothing that counts has changed, so the work can be done again when there is room.
    #[error("cannot write {}: the disk is full", path.display())]
    Full { path: PathBuf },
    #[error("{} is damaged at byte {offset}: {cause}", path.display())]
    Damaged { path: PathBuf, offset: u64, cause: String },
    #[error("{} is missing", path.display())]
    Missing { path: PathBuf },
    #[error("{} is one copy of a cluster's shard, and may lack what the others took last", path.display())]
    OneCopy { path: PathBuf },
    #[error("{} holds no copy of its shard. Put that folder of another node in its place", path.display())]
    NoCopy { path: PathBuf },
}

impl StorageError {
    /// Whether the disk works, and does not hold what was written to it.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. })
    }
}
