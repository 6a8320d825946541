//! A whole broker in this thread, on fake disks and with the time in the target's hands.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use halfpipe::broker::{self, Client, Core, Router};
use halfpipe::model::{Millis, ShardId};
use halfpipe::runtime::Clock;
use halfpipe::runtime::fake_disk::{FakeDisk, finish};
use halfpipe::shard::{self, Shard};
use halfpipe::storage::{Folder, Sizes, StorageError};

pub const SHARDS: u16 = 2;
/// Later than the real clock, from which a core takes the time of its first tick.
const START: Millis = 4_000_000_000_000;
/// Background work pauses for less than this between its slices.
const MOMENT: Millis = 10;
const SETTINGS: shard::Settings = shard::Settings {
    check_after: 6000,
    check_interval: 30_000,
    check_max: 2,
    late_commit_window: 3_600_000,
    retention: 72 * 3_600_000,
    transactions: shard::TxnSettings {
        longest_timeout: 3_600_000,
        id_expiry: 7 * 86_400_000,
        producer_expiry: 86_400_000,
    },
    // So small that a few requests reach sealing, checkpoints and reads from the disk.
    sizes: Sizes { log_file: 128 << 10, segment: 32 << 10, block: 512, cache: 16 << 10 },
    shards: SHARDS,
};

pub type Disks = [FakeDisk; SHARDS as usize];

pub fn folder(disks: &Disks, shard: u16) -> Folder {
    Folder::new(Rc::new(disks[usize::from(shard)].clone()), shard.into())
}

pub struct Broker {
    core: Rc<Core>,
    disks: Disks,
    now: Cell<Millis>,
}

impl Default for Broker {
    fn default() -> Self {
        Self::open(Disks::default(), |id, folder| finish(Shard::create(id, folder, SETTINGS, START))).unwrap()
    }
}

impl Broker {
    pub fn recover(disks: Disks) -> Result<Self, StorageError> {
        Self::open(disks, |id, folder| finish(Shard::recover(id, folder, SETTINGS)))
    }

    fn open(disks: Disks, open: impl Fn(ShardId, Folder) -> Result<Shard, StorageError>) -> Result<Self, StorageError> {
        let shards: Vec<_> = (0..SHARDS).map(|id| open(ShardId(id), folder(&disks, id))).collect::<Result<_, _>>()?;
        let now = Cell::new(shards.iter().map(Shard::time).fold(START, Millis::max));
        let settings =
            broker::Settings { shards: SHARDS, auto_create_topics: true, identity: 1, retention: SETTINGS.retention };
        let core = Core::new(Router::for_cores(1).remove(0), shards, settings, Clock::start_after(0));
        let broker = Self { core, disks, now };
        broker.wait(0).map(|()| broker)
    }

    pub fn into_disks(self) -> Disks {
        self.disks
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.core.clone(), "native")
    }

    /// Skips that much time, and then runs the core for as long as it has work.
    pub fn wait(&self, span: Millis) -> Result<(), StorageError> {
        let woken = Arc::new(Flag::default());
        let (waker, mut now) = (Waker::from(woken.clone()), self.now.get() + span);
        loop {
            self.now.set(now);
            match self.core.turn(&mut Context::from_waker(&waker), || now)?.expect("nothing stops it") {
                _ if woken.0.swap(false, Ordering::Relaxed) => {}
                deadline if deadline <= now + MOMENT => now = now.max(deadline),
                _ => return Ok(()),
            }
        }
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
