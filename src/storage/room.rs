//! Keeping room on the disk, so that decisions, reads, deletion and cleaning go on when it is full.
//!
//! Sends are refused while there is still some room. In case something else takes that too, each shard has a reserve: a
//! file that only takes up space, and is given up when a write finds none. Sends resume when it has been made again.

use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{FileId, Folder, Kind, StorageError, Store};
use crate::model::Millis;
use crate::runtime::{Access, BLOCK, Space};

const LOOK_EVERY: Millis = 100;
/// After a write has found no room, the jobs that need the reserve's room get this long to use it.
const KEEP_RELEASED: Millis = 1000;

pub struct Room {
    store: Rc<Store>,
    shards: u64,
    /// The size of the reserve.
    reserved: u64,
    /// When a write last found no room, unless the reserve has been made again since.
    ran_out_at: Option<Millis>,
    is_short: bool,
    /// When the free space was last looked at, and how much has been logged since.
    looked_at: Millis,
    logged: u64,
    /// Gives the reserve's new size.
    job: Option<LocalBoxFuture<'static, Result<u64, StorageError>>>,
}

impl Room {
    pub async fn new(store: &Rc<Store>, shards: u16) -> Result<Self, StorageError> {
        let reserved = match store.folder.open(FileId::single(Kind::Reserve), Access::Read).await {
            Err(StorageError::Missing { .. }) => 0,
            opened => opened?.size(),
        };
        let (store, shards) = (store.clone(), shards.into());
        let folder = store.folder.clone();
        let tidy = Box::pin(async move { folder.remove(FileId::single(Kind::NextReserve)).await.map(|()| reserved) });
        Ok(Self {
            store,
            shards,
            reserved,
            ran_out_at: None,
            is_short: false,
            looked_at: 0,
            logged: 0,
            job: Some(tidy),
        })
    }

    /// A shard's share of the whole disk.
    pub fn share(folder: &Folder, shards: u16) -> Result<u64, StorageError> {
        Ok(folder.space()?.total / u64::from(shards))
    }

    /// Whether to refuse sends.
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn space(&self) -> Option<Space> {
        self.store.folder.space().ok()
    }

    pub fn has_reserve(&self) -> bool {
        self.reserved > 0
    }

    /// A write has failed with [`StorageError::Full`].
    pub fn ran_out(&mut self, now: Millis) {
        self.ran_out_at = Some(now);
        self.set_short(true);
    }

    pub fn note_logged(&mut self, bytes: usize) {
        self.logged += bytes as u64;
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.is_short.then_some(self.looked_at + LOOK_EVERY)
    }

    /// Looks at the free space, unless that was done lately.
    pub fn look(&mut self, now: Millis) -> Result<(), StorageError> {
        let (folder, sizes) = (self.store.folder.clone(), self.store.sizes);
        if now < self.looked_at + LOOK_EVERY && self.logged < u64::from(sizes.log_file) / 4 {
            return Ok(());
        }
        (self.looked_at, self.logged) = (now, 0);
        let free = folder.space()?.free;
        // Enough to seal the most that can be waiting, to write a checkpoint, and to go on with the log.
        let checkpoint = self.store.view().checkpoint.map_or(0, |checkpoint| checkpoint.size);
        let wanted =
            (sizes.segment * 3 / 2 + checkpoint + 2 * u64::from(sizes.log_file)).next_multiple_of(BLOCK as u64);
        // A reserve that one shard gives up must not make another take sends again.
        let least_free = wanted.max(self.shards * (sizes.segment + u64::from(sizes.log_file)));
        let may_reserve = self.ran_out_at.is_none_or(|at| at + KEEP_RELEASED <= now) && free >= least_free + wanted;
        if self.job.is_none() && self.reserved < wanted - wanted / 8 && may_reserve {
            self.job = Some(Box::pin(reserve(folder, wanted)));
        }
        self.set_short(self.ran_out_at.is_some() || free < least_free + if self.reserved == 0 { wanted } else { 0 });
        Ok(())
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<(), StorageError> {
        self.look(now)?;
        loop {
            if self.job.is_none() && self.ran_out_at.is_some() && self.reserved > 0 {
                let folder = self.store.folder.clone();
                self.job =
                    Some(Box::pin(async move { folder.remove(FileId::single(Kind::Reserve)).await.map(|()| 0) }));
            }
            let Some(Poll::Ready(result)) = self.job.as_mut().map(|job| job.poll_unpin(cx)) else { return Ok(()) };
            self.job = None;
            match result {
                Ok(size) => {
                    self.reserved = size;
                    self.ran_out_at.take_if(|at| size > 0 && *at + KEEP_RELEASED <= now);
                }
                Err(StorageError::Full { .. }) => self.ran_out(now),
                Err(error) => return Err(error),
            }
        }
    }

    fn set_short(&mut self, is_short: bool) {
        let folder = || self.store.folder.disk.path("");
        match (std::mem::replace(&mut self.is_short, is_short), is_short) {
            (false, true) => {
                tracing::error!(folder = ?folder(), "the disk is full: sends are refused until there is room")
            }
            (true, false) => tracing::info!(folder = ?folder(), "the disk has room again, and sends are taken"),
            _ => {}
        }
    }
}

async fn reserve(folder: Folder, size: u64) -> Result<u64, StorageError> {
    let next = FileId::single(Kind::NextReserve);
    folder.create(next, size).await?.flush().await.map_err(folder.failed("flush", next))?;
    folder.rename(next, FileId::single(Kind::Reserve)).await.map(|()| size)
}
