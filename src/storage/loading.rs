//! Reading bytes back by their place in the log: from the tail cache, the log or a segment of held bodies.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::segment::HELD;
use super::{Family, Item, Location, LogFiles, Manifest, Mark, StorageError, Store};

/// Reading through a gap of this size costs less than a second read.
const GAP_BYTES: usize = 32 << 10;
const READ_BYTES: usize = 256 << 10;
const READS_PER_LOAD: usize = 8;
/// Background work loads in steps of at most so many, or of about so many bytes.
const STEP_ITEMS: usize = 256;
const STEP_BYTES: usize = 1 << 20;

pub enum Loaded {
    Now(Vec<Bytes>),
    Later(LocalBoxFuture<'static, Result<Vec<Bytes>, StorageError>>),
}

impl Loaded {
    pub async fn bytes(self) -> Result<Vec<Bytes>, StorageError> {
        match self {
            Self::Now(bytes) => Ok(bytes),
            Self::Later(reading) => reading.await,
        }
    }
}

/// A location, and its place in the caller's order.
type Miss = (usize, Location);

impl Store {
    /// The bytes at each location, in the same order. The state must have needed them when `view` was taken.
    pub fn load(self: &Rc<Self>, view: &Rc<Manifest>, locations: impl Iterator<Item = Location>) -> Loaded {
        let (mut found, mut misses, mut hint) = (Vec::with_capacity(locations.size_hint().0), Vec::new(), 0);
        let tail = self.tail.borrow();
        for (index, location) in locations.enumerate() {
            found.push(tail.get(&location, &mut hint).map(|(frame, bytes)| frame.slice_ref(bytes)).unwrap_or_else(
                || {
                    misses.push((index, location));
                    Bytes::new()
                },
            ));
        }
        if misses.is_empty() {
            return Loaded::Now(found);
        }
        misses.sort_unstable_by_key(|(_, location)| location.position);
        let (store, view) = (self.clone(), view.clone());
        Loaded::Later(Box::pin(async move {
            let (held, logged) = misses.split_at(misses.partition_point(|(_, it)| it.position < view.sealed.end));
            let read = async |run: &[Miss]| match run[0].1.position < view.sealed.end {
                true => store.read_held(&view, run).await,
                false => store.read_log(run).await,
            };
            let mut reads = stream::iter(runs(held).chain(runs(logged))).map(&read).buffer_unordered(READS_PER_LOAD);
            while let Some(pieces) = reads.try_next().await? {
                for (index, bytes) in pieces {
                    found[index] = bytes;
                }
            }
            Ok(found)
        }))
    }

    /// Looks at the bytes if the tail cache has them. `hint` starts at zero, and speeds up a look at the next.
    pub fn inspect<T>(&self, location: &Location, hint: &mut usize, look: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.tail.borrow().get(location, hint).map(|(_, bytes)| look(bytes))
    }

    async fn read_log(&self, run: &[Miss]) -> Result<Vec<(usize, Bytes)>, StorageError> {
        let first = &run[0].1;
        let file = (LogFiles::id(first.position.file), self.log_files.file_bytes.into());
        let len = run.iter().map(|(_, it)| span(first, it) + it.size()).max().unwrap_or(0);
        let bytes = self.open.read(&self.folder, file, first.position.offset.into(), len).await?;
        let piece = |(index, location): &Miss| match checked(&bytes[span(first, location)..], location) {
            Some(piece) => Ok((*index, piece)),
            None => Err(self.log_files.damaged(location.position, "a message does not match its checksum")),
        };
        run.iter().map(piece).collect()
    }

    /// A location may be a part of the item that holds it: one message of a transaction.
    async fn read_held(&self, view: &Manifest, run: &[Miss]) -> Result<Vec<(usize, Bytes)>, StorageError> {
        let (segments, mut items, mut pieces) = (view.segments(Family::Held), Vec::<Item>::new(), Vec::new());
        for (index, location) in run {
            let target = Mark::at(location.position.into());
            let segment = segments.get(segments.partition_point(|it| it.span.log.end <= location.position));
            if let Some(segment) = segment.filter(|_| items.last().is_none_or(|last| !last.end().reaches(target)))
                && let [entry, following @ ..] = &self.entries_from(segment, HELD, target).await?[..]
            {
                let payload = self.cached_block(segment, entry.extent(), following).await?;
                items = self.items_in(segment, entry.extent(), payload)?;
            }
            let item = items.get(items.partition_point(|item| !item.end().reaches(target)));
            let piece = item.and_then(|item| item.bytes.get(target.offset.checked_sub(item.at.offset)? as usize..));
            let lost = || self.folder.lost_body(location.position);
            pieces.push((*index, piece.and_then(|piece| checked(piece, location)).ok_or_else(lost)?));
        }
        Ok(pieces)
    }
}

/// As much as may be loaded at once.
pub fn next_step<T>(all: &mut impl Iterator<Item = T>, location: impl Fn(&T) -> &Location) -> Option<Vec<T>> {
    let (mut step, mut bytes) = (Vec::new(), 0);
    while step.len() < STEP_ITEMS && bytes < STEP_BYTES {
        let Some(next) = all.next() else { break };
        bytes += location(&next).size();
        step.push(next);
    }
    Some(step).filter(|step| !step.is_empty())
}

/// A copy, so that a small message does not keep a large read in memory.
fn checked(bytes: &[u8], location: &Location) -> Option<Bytes> {
    bytes.get(..location.size()).filter(|bytes| crc32c::crc32c(bytes) == location.checksum).map(Bytes::copy_from_slice)
}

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
