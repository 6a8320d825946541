//! Reading durable bytes back: from the tail cache, or else from the disk, checked against their checksums.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::cache::TailCache;
use super::{Frame, Location, LogFiles, StorageError};
use crate::runtime::{Access, File};

pub const OPEN_FILES_PER_READER: usize = 16;
/// Reading through a gap of this size costs less than a second read.
const GAP_BYTES: usize = 32 << 10;
const READ_BYTES: usize = 256 << 10;
/// For one load, and for all of a shard's together. The second bounds their buffers and their open files.
const READS_PER_LOAD: usize = 8;
const READS_IN_FLIGHT: usize = OPEN_FILES_PER_READER;

pub enum Loaded {
    Now(Vec<Bytes>),
    Later(LocalBoxFuture<'static, Result<Vec<Bytes>, StorageError>>),
}

pub struct Reader {
    cache: TailCache,
    disk: Rc<OpenFiles>,
}

impl Reader {
    pub fn new(files: LogFiles, cache_bytes: usize) -> Self {
        Self {
            cache: TailCache::new(cache_bytes),
            disk: Rc::new(OpenFiles { files, recent: RefCell::default(), turns: Semaphore::new(READS_IN_FLIGHT) }),
        }
    }

    /// Must be given every frame from some point on, in order.
    pub fn remember(&mut self, frame: Frame) {
        self.cache.push(frame);
    }

    /// The bytes at each location, in the same order.
    pub fn load(&self, locations: impl Iterator<Item = Location>) -> Loaded {
        let (mut found, mut misses, mut hint) = (Vec::with_capacity(locations.size_hint().0), Vec::new(), 0);
        for (index, location) in locations.enumerate() {
            found.push(self.cache.get(&location, &mut hint).unwrap_or_else(|| {
                misses.push((index, location));
                Bytes::new()
            }));
        }
        if misses.is_empty() {
            return Loaded::Now(found);
        }
        misses.sort_unstable_by_key(|(_, location)| location.position);
        let disk = self.disk.clone();
        Loaded::Later(Box::pin(async move {
            let mut reads = stream::iter(runs(&misses)).map(|run| disk.read(run)).buffer_unordered(READS_PER_LOAD);
            while let Some(pieces) = reads.try_next().await? {
                for (index, bytes) in pieces {
                    found[index] = bytes;
                }
            }
            Ok(found)
        }))
    }
}

/// A location, and its place in the caller's order.
type Miss = (usize, Location);

fn span(from: &Location, to: &Location) -> usize {
    (to.position.offset - from.position.offset) as usize
}

/// Groups sorted locations that are near enough for one read.
fn runs(mut misses: &[Miss]) -> impl Iterator<Item = &[Miss]> {
    std::iter::from_fn(move || {
        let (_, first) = misses.first()?;
        let near = |pair: &&[Miss]| {
            let (previous, next) = (&pair[0].1, &pair[1].1);
            next.position.file == first.position.file
                && span(previous, next) <= previous.size() + GAP_BYTES
                && span(first, next) + next.size() <= READ_BYTES
        };
        misses.split_off(..1 + misses.windows(2).take_while(near).count())
    })
}

struct OpenFiles {
    files: LogFiles,
    recent: RefCell<VecDeque<(u32, Rc<dyn File>)>>,
    turns: Semaphore,
}

impl OpenFiles {
    async fn open(&self, number: u32) -> Result<Rc<dyn File>, StorageError> {
        if let Some((_, file)) = self.recent.borrow().iter().find(|(open, _)| *open == number) {
            return Ok(file.clone());
        }
        let file = self.files.open(number, Access::Read).await?;
        let mut recent = self.recent.borrow_mut();
        recent.retain(|(open, _)| *open != number);
        recent.truncate(OPEN_FILES_PER_READER - 1);
        recent.push_front((number, file.clone()));
        Ok(file)
    }

    async fn read(&self, run: &[Miss]) -> Result<Vec<(usize, Bytes)>, StorageError> {
        let (first, last) = (&run[0].1, &run[run.len() - 1].1);
        let _turn = self.turns.acquire().await;
        let file = self.open(first.position.file).await?;
        let read = file.read(first.position.offset.into(), span(first, last) + last.size());
        let bytes = read.await.map_err(self.files.failed("read", first.position.file))?;
        let piece = |(index, location): &Miss| {
            let piece = &bytes[span(first, location)..][..location.size()];
            if crc32c::crc32c(piece) != location.checksum {
                return Err(self.files.damaged(location.position, "a message does not match its checksum"));
            }
            // A copy, so that a small message does not keep a large read in memory.
            Ok((*index, Bytes::copy_from_slice(piece)))
        };
        run.iter().map(piece).collect()
    }
}
