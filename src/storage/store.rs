//! All that the readers, the sealer and the cleaner of one shard share: the manifest, the caches, and the files that wait
//! to be removed.
//!
//! A file goes only when three things hold: a durable manifest does without it, no read is under way that began with an
//! earlier manifest, and no backup is reading the folder.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::rc::{Rc, Weak};

use tokio::sync::Mutex;

use super::cache::{BlockCache, TailCache};
use super::open_files::OpenFiles;
use super::{
    FileId, Folder, Frame, Kind, LogFiles, Manifest, Pace, Position, Segment, SegmentWriter, Span, StorageError,
};

/// In bytes, for one shard.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// For a new folder. It must hold the largest record and a block.
    pub log_file: u32,
    /// How much of the log is sealed at a time.
    pub segment: u64,
    pub block: usize,
    pub cache: usize,
}

impl Sizes {
    pub const LOG_FILE: u32 = 8 << 20;
    pub const BLOCK: usize = 64 << 10;

    /// The cache has room for what is being sealed and for what comes in meanwhile, so the sealer reads nothing.
    pub fn for_cache(cache: usize) -> Self {
        let segment = (cache as u64 / 4).clamp(16 << 20, 64 << 20);
        Self { log_file: Self::LOG_FILE, segment, block: Self::BLOCK, cache }
    }
}

pub struct Store {
    pub(super) folder: Folder,
    pub(super) log_files: LogFiles,
    pub(super) sizes: Sizes,
    manifest: RefCell<Rc<Manifest>>,
    publishing: Mutex<()>,
    /// Each manifest that was replaced, with the files that it was the last to need.
    retired: RefCell<VecDeque<(Weak<Manifest>, Vec<FileId>)>>,
    /// The first of the log's files that a follower may need, and those from it on that the manifest does without.
    first_followed: Cell<Option<FileId>>,
    followed: RefCell<BTreeSet<FileId>>,
    next_number: Cell<u64>,
    pub(super) open: OpenFiles,
    pub(super) tail: RefCell<TailCache>,
    pub(super) blocks: RefCell<BlockCache>,
}

impl Store {
    /// Changes nothing. The files that the manifest does not name are noted for removal.
    pub fn new(folder: Folder, manifest: Manifest, sizes: Sizes) -> Result<Rc<Self>, StorageError> {
        let mut unnamed: BTreeSet<_> = folder.list()?.into_iter().collect();
        let last_number = unnamed.iter().filter(|id| id.kind != Kind::Log).map(|id| id.number).max().unwrap_or(0);
        // Only salvage reads the copy.
        if let Some(lost) = manifest.files().find(|id| !unnamed.remove(id) && id.kind != Kind::CheckpointCopy) {
            return Err(folder.missing(lost));
        }
        let first_log_file = LogFiles::id(manifest.log_start().end.file);
        unnamed.retain(|id| match id.kind {
            Kind::Log => *id < first_log_file,
            Kind::Segment(_) | Kind::Checkpoint | Kind::CheckpointCopy => true,
            Kind::Manifest | Kind::NextManifest | Kind::Reserve | Kind::NextReserve => false,
            Kind::Ballot => false,
        });
        Ok(Rc::new(Self {
            log_files: LogFiles::new(folder.clone(), manifest.log_file_bytes),
            folder,
            sizes: Sizes { log_file: manifest.log_file_bytes, ..sizes },
            manifest: RefCell::new(Rc::new(manifest)),
            publishing: Mutex::new(()),
            retired: RefCell::new([(Weak::new(), unnamed.into_iter().collect())].into()),
            first_followed: Cell::new(None),
            followed: RefCell::default(),
            next_number: Cell::new(last_number + 1),
            open: OpenFiles::new(),
            tail: RefCell::new(TailCache::new(sizes.cache - sizes.cache / 4)),
            blocks: RefCell::new(BlockCache::new(sizes.cache / 4)),
        }))
    }

    pub async fn open(folder: Folder, sizes: Sizes) -> Result<Rc<Self>, StorageError> {
        let manifest = Manifest::read(&folder).await?;
        // A killed process may have renamed files without making that durable.
        folder.sync().await?;
        Self::new(folder, manifest, sizes)
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn log_files(&self) -> &LogFiles {
        &self.log_files
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// The files that it names stay for as long as it is kept.
    pub fn view(&self) -> Rc<Manifest> {
        self.manifest.borrow().clone()
    }

    pub fn limit_read_ahead(&self, bytes: usize) {
        self.blocks.borrow_mut().read_ahead_limit = bytes;
    }

    /// Must be given every frame from some point on, in order.
    pub fn remember(&self, frame: Frame) {
        self.tail.borrow_mut().push(frame);
    }

    /// The new manifest counts from the moment in which this returns. `change` returns the segments that it took out.
    pub(super) async fn publish(
        &self,
        draft: Draft,
        change: impl FnOnce(&mut Manifest) -> Vec<Segment>,
    ) -> Result<(), StorageError> {
        let _only_one = self.publishing.lock().await;
        let old = self.view();
        let mut new = Manifest::clone(&old);
        let mut unneeded: Vec<_> = change(&mut new).iter().map(Segment::id).collect();
        unneeded.extend(old.checkpoint.filter(|_| old.checkpoint != new.checkpoint).iter().flat_map(|it| it.files()));
        unneeded.extend(old.log_files_before(&new));
        new.write(&self.folder).await?;
        draft.files.take();
        self.tail.borrow_mut().forget_before(new.sealed.end);
        self.retired.borrow_mut().push_back((Rc::downgrade(&old), unneeded));
        self.manifest.replace(Rc::new(new));
        Ok(())
    }

    /// Keeps the log from there on for followers.
    pub fn keep_log_from(&self, position: Option<Position>) {
        self.first_followed.set(position.map(|position| LogFiles::id(position.file)));
    }

    fn is_followed(&self, id: &FileId) -> bool {
        self.first_followed.get().is_some_and(|first| first <= *id)
    }

    /// Whether [`Self::sweep`] has something to do, once no backup is in the way.
    pub fn has_garbage(&self, free_log_files: usize) -> bool {
        self.retired.borrow().front().is_some_and(|(view, _)| view.strong_count() == 0)
            || self.followed.borrow().first().is_some_and(|id| !self.is_followed(id))
            || self.log_files.free.borrow().len() > free_log_files
    }

    /// Removes the files that nothing needs, but keeps some of the log's to use again. False if a backup prevents it.
    pub async fn sweep(&self, free_log_files: usize) -> Result<bool, StorageError> {
        // A backup that starts after this look finds a manifest that has done without these.
        let unused = self.retired.borrow().iter().take_while(|(view, _)| view.strong_count() == 0).count();
        if self.folder.disk.is_being_copied().map_err(self.folder.folder_failed("lock"))? {
            return Ok(false);
        }
        let garbage: Vec<_> = self.retired.borrow_mut().drain(..unused).flat_map(|(_, files)| files).collect();
        garbage.iter().for_each(|&id| drop(self.open.close(id)));
        let (log, mut others): (Vec<_>, Vec<_>) = garbage.into_iter().partition(|id| id.kind == Kind::Log);
        self.followed.borrow_mut().extend(log);
        let log = Vec::from_iter(self.followed.borrow_mut().extract_if(.., |id| !self.is_followed(id)));
        self.log_files.free.replace_with(|free| {
            free.extend(log);
            others.extend(free.drain(free_log_files.min(free.len())..));
            std::mem::take(free)
        });
        // Without a manifest, salvage would trust an unpublished checkpoint that has outlived the segments of its seal.
        others.sort_unstable_by_key(|id| Reverse(id.number));
        for id in others {
            self.folder.remove(id).await?;
        }
        Ok(true)
    }
}

/// The new files of one job. Unless they are published, they are removed.
pub(super) struct Draft {
    store: Rc<Store>,
    files: RefCell<Vec<FileId>>,
}

impl Draft {
    pub fn new(store: &Rc<Store>) -> Self {
        Self { store: store.clone(), files: RefCell::default() }
    }

    pub fn folder(&self) -> &Folder {
        &self.store.folder
    }

    pub fn add(&self, kind: Kind) -> FileId {
        let number = self.store.next_number.replace(self.store.next_number.get() + 1);
        self.add_beside(FileId { kind, number }, kind)
    }

    pub fn add_beside(&self, other: FileId, kind: Kind) -> FileId {
        self.files.borrow_mut().push(FileId { kind, ..other });
        FileId { kind, ..other }
    }

    /// `likely` is about how many items it will get, and their bytes.
    pub async fn segment<'a>(
        &self,
        span: Span,
        likely: (u64, u64),
        pace: &'a Pace,
    ) -> Result<SegmentWriter<'a>, StorageError> {
        let number = self.add(Kind::Segment(span.family)).number;
        SegmentWriter::create(self.folder(), number, span, likely, self.store.sizes.block, pace).await
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.files.get_mut().is_empty() {
            self.store.retired.borrow_mut().push_front((Weak::new(), self.files.take()));
        }
    }
}
