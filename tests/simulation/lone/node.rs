//! One shard with its disk, polled only when its core would poll it, so that a lost wake-up shows as a hang.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use halfpipe::model::{Millis, ShardId};
use halfpipe::runtime::fake_disk::{FakeDisk, finish};
use halfpipe::shard::{Output, PeerMessage, Settings, Shard};
use halfpipe::storage::StorageError;

use crate::disks::folder;
use crate::woken::Woken;

enum Stage {
    Recovering(LocalBoxFuture<'static, Result<Shard, StorageError>>),
    Open(Box<Shard>),
}

pub struct Node {
    pub disk: FakeDisk,
    pub is_stalled: bool,
    /// From each other shard, in order.
    pub mail: Vec<VecDeque<PeerMessage>>,
    /// Whether it has finished a clean stop.
    pub has_stopped: bool,
    stage: Stage,
    woken: Woken,
}

impl Node {
    /// No fault strikes here: a directory counts as made only when all its shards are.
    pub fn create(id: ShardId, settings: Settings, now: Millis) -> Self {
        let disk = FakeDisk::default();
        let mut shard = finish(Shard::create(id, folder(id, &disk), settings, now)).expect("the disk is sound");
        shard.load_coordinator(now);
        Self::new(disk, Stage::Open(Box::new(shard)), settings)
    }

    pub fn recover(id: ShardId, disk: FakeDisk, settings: Settings) -> Self {
        let recovery = Shard::recover(id, folder(id, &disk), settings).boxed_local();
        Self::new(disk, Stage::Recovering(recovery), settings)
    }

    fn new(disk: FakeDisk, stage: Stage, settings: Settings) -> Self {
        disk.hold_all(true);
        let mail = (0..settings.shards).map(|_| VecDeque::new()).collect();
        Self { disk, is_stalled: false, mail, has_stopped: false, stage, woken: Woken::new() }
    }

    pub fn shard(&self) -> Option<&Shard> {
        match &self.stage {
            Stage::Recovering(_) => None,
            Stage::Open(shard) => Some(shard),
        }
    }

    /// To give the shard something, after which it is due for a poll.
    pub fn wake(&mut self) -> &mut Shard {
        self.woken.set();
        match &mut self.stage {
            Stage::Recovering(_) => unreachable!("nothing is served before every shard is open"),
            Stage::Open(shard) => shard,
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.shard()?.deadline()
    }

    pub fn is_due(&self, is_serving: bool, now: Millis) -> bool {
        let may_run = is_serving || self.shard().is_none();
        may_run && (self.woken.is_set() || self.deadline().is_some_and(|deadline| deadline <= now))
    }

    pub fn poll(&mut self, now: Millis, is_stopping: bool) -> Result<Vec<Output>, StorageError> {
        let waker = self.woken.clear();
        let cx = &mut Context::from_waker(&waker);
        match &mut self.stage {
            Stage::Recovering(recovery) => {
                if let Poll::Ready(shard) = recovery.poll_unpin(cx) {
                    self.stage = Stage::Open(Box::new(shard?));
                    self.wake();
                }
                Ok(Vec::new())
            }
            Stage::Open(shard) => {
                match is_stopping {
                    true => self.has_stopped = shard.poll_stop(cx, now)?,
                    false => shard.poll(cx, now)?,
                }
                Ok(shard.outputs().collect())
            }
        }
    }
}
