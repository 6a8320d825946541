//! Reading from any of a shard's files, within a bound on reads and descriptors.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};

use super::block::Extent;
use super::{Block, FileId, Folder, IndexEntry, Segment, StorageError, Store};
use crate::runtime::{Access, File};

const KEPT_OPEN: usize = 32;
const READS_IN_FLIGHT: usize = 16;
/// With those of the log, the sealer and the cleaner.
pub const OPEN_FILES_PER_SHARD: usize = KEPT_OPEN + READS_IN_FLIGHT + 16;

pub(super) struct OpenFiles {
    /// The latest first.
    recent: RefCell<VecDeque<(FileId, Rc<dyn File>)>>,
    turns: Semaphore,
    loads: RefCell<Vec<Load>>,
}

/// Blocks that are on their way into the cache, so that nobody else reads them too.
struct Load {
    segment: u64,
    positions: Range<u64>,
    /// Held until they are there, or given up.
    lock: Arc<Mutex<()>>,
}

impl OpenFiles {
    pub fn new() -> Self {
        Self { recent: RefCell::default(), turns: Semaphore::new(READS_IN_FLIGHT), loads: RefCell::default() }
    }

    /// It counts as under way until the result is dropped. Those that have to wait for their turn are not listed.
    fn announce_load(&self, segment: u64, positions: Range<u64>) -> OwnedMutexGuard<()> {
        let (mut loads, lock) = (self.loads.borrow_mut(), Arc::<Mutex<()>>::default());
        loads.retain(|load| load.lock.try_lock().is_err());
        if loads.len() < READS_IN_FLIGHT {
            loads.push(Load { segment, positions, lock: lock.clone() });
        }
        lock.try_lock_owned().expect("it is new")
    }

    async fn wait_for_load_of(&self, segment: u64, position: u64) {
        let has_it = |load: &&Load| load.segment == segment && load.positions.contains(&position);
        let lock = self.loads.borrow().iter().rfind(has_it).map(|load| load.lock.clone());
        if let Some(lock) = lock {
            drop(lock.lock().await);
        }
    }

    /// From a file that should have `size` bytes.
    pub async fn read(
        &self,
        folder: &Folder,
        (id, size): (FileId, u64),
        position: u64,
        len: usize,
    ) -> Result<Bytes, StorageError> {
        if position.saturating_add(len as u64) > size {
            return Err(folder.damaged(id, position, "an index points past the file's end"));
        }
        let _turn = self.turns.acquire().await;
        let file = match self.close(id) {
            Some(file) => file,
            None => folder.open_sized(id, Access::Read, size).await?,
        };
        self.keep(id, file.clone());
        file.read(position, len).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof => folder.damaged(id, position, "it has been cut short"),
            _ => folder.failed("read", id)(error),
        })
    }

    pub fn close(&self, id: FileId) -> Option<Rc<dyn File>> {
        let mut recent = self.recent.borrow_mut();
        let index = recent.iter().position(|(open, _)| *open == id)?;
        recent.remove(index).map(|(_, file)| file)
    }

    fn keep(&self, id: FileId, file: Rc<dyn File>) {
        self.close(id);
        let mut recent = self.recent.borrow_mut();
        recent.truncate(KEPT_OPEN - 1);
        recent.push_front((id, file));
    }
}

impl Store {
    /// The payloads of blocks that stand end to end, in one read.
    pub(super) async fn read_blocks(&self, segment: &Segment, extents: &[Extent]) -> Result<Vec<Bytes>, StorageError> {
        let len = extents.iter().map(|extent| extent.len as usize).sum();
        let mut bytes = self.open.read(&self.folder, (segment.id(), segment.size), extents[0].position, len).await?;
        let mut check =
            |it: &Extent| Block::check(&self.folder, segment.id(), it.position, bytes.split_to(it.len as usize));
        extents.iter().map(|extent| Ok(check(extent)?.payload)).collect()
    }

    /// The payload of a block. If it has to be read, some of those that follow it are read along.
    pub(super) async fn cached_block(
        &self,
        segment: &Segment,
        extent: Extent,
        following: &[IndexEntry],
    ) -> Result<Bytes, StorageError> {
        let cached = || self.blocks.borrow_mut().get((segment.number, extent.position));
        if let Some(payload) = cached() {
            return Ok(payload);
        }
        let read = self.warm_block(segment, extent, following).await?;
        Ok(cached().or(read).expect("it was found in the cache, or else read"))
    }

    /// Returns its payload if that had to be read.
    pub(super) async fn warm_block(
        &self,
        segment: &Segment,
        extent: Extent,
        following: &[IndexEntry],
    ) -> Result<Option<Bytes>, StorageError> {
        let is_cached = || self.blocks.borrow().has((segment.number, extent.position));
        if !is_cached() {
            self.open.wait_for_load_of(segment.number, extent.position).await;
        }
        if is_cached() {
            return Ok(None);
        }
        let extents = within(extent, following, self.read_ahead());
        let _loading = self.open.announce_load(segment.number, extent.position..extents[extents.len() - 1].end());
        let mut payloads = self.read_blocks(segment, &extents).await?;
        for (each, payload) in extents.iter().zip(&payloads) {
            self.blocks.borrow_mut().insert((segment.number, each.position), payload.clone());
        }
        Ok(Some(payloads.swap_remove(0)))
    }

    pub(super) fn read_ahead(&self) -> usize {
        self.blocks.borrow().read_ahead()
    }
}

/// `first`, and the blocks that stand end to end behind it, up to that many bytes of those.
pub(super) fn within(first: Extent, following: &[IndexEntry], bytes: usize) -> Vec<Extent> {
    let mut extents = vec![first];
    for next in following.iter().filter(|entry| entry.has_block()).map(IndexEntry::extent) {
        if next.position != extents[extents.len() - 1].end() || next.end() - first.end() > bytes as u64 {
            break;
        }
        extents.push(next);
    }
    extents
}
