//! Making a shard, or bringing it back: its checkpoint, and then the log behind that.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::check_back::{CheckBack, Scope};
use super::journal::{Journal, Replica};
use super::upkeep::{Sealer, Upkeep};
use super::{Settings, Shard, reads};
use crate::model::{ClientId, Millis, ShardId};
use crate::state::State;
use crate::state::record::Record;
use crate::storage::{
    Checkpoint, Entries, Folder, Frame, Log, Manifest, Point, Room, Sieve, Sizes, StorageError, Store,
};
use crate::timer::Wheel;

const LONE_NODE: u64 = 1;
/// On a small disk, segments are at most this part of the shard's share.
const SEGMENTS_PER_DISK: u64 = 32;

impl Shard {
    /// Makes a new folder's files, and returns when the log's first record is durable.
    pub async fn create(id: ShardId, folder: Folder, settings: Settings, now: Millis) -> Result<Self, StorageError> {
        Manifest::new(settings.sizes.log_file).write(&folder).await?;
        let (store, sealer) = open_store(folder, &settings).await?;
        let log = Log::create(store.log_files().clone(), Point::default()).await?;
        let mut shard = Self::new(State::new(id), Journal { log, replica: None }, store, sealer, settings).await?;
        shard.take_up_duties();
        shard.stage(Record::Membership { node: LONE_NODE }, None);
        poll_fn(|cx| match shard.poll(cx, now) {
            Ok(()) if !shard.callers.is_empty() => Poll::Pending,
            done => Poll::Ready(done),
        })
        .await?;
        Ok(shard)
    }

    /// The owner's clock must then be started behind [`Self::time`], and its coordinator be loaded.
    pub async fn recover(id: ShardId, folder: Folder, settings: Settings) -> Result<Self, StorageError> {
        let mut shard = Self::replay(id, folder, settings, false).await?;
        shard.take_up_duties();
        Ok(shard)
    }

    /// Applies only what is known to be committed, and does not lead.
    pub async fn recover_replica(id: ShardId, folder: Folder, settings: Settings) -> Result<Self, StorageError> {
        Self::replay(id, folder, settings, true).await
    }

    async fn replay(id: ShardId, folder: Folder, settings: Settings, is_replica: bool) -> Result<Self, StorageError> {
        let (store, mut sealer) = open_store(folder, &settings).await?;
        let (manifest, mut state) = (store.view(), State::new(id));
        if let Some(checkpoint) = manifest.checkpoint {
            Checkpoint::read(store.folder(), checkpoint.files()[0], |piece| state.restore(piece)).await?;
        }
        sealer.pass_over_sealed(&mut state);
        let (files, sealed, start) = (store.log_files(), manifest.sealed, manifest.log_start());
        let (mut sieve, mut entries) = (Sieve::new(sealed), is_replica.then(|| Entries::new(start, state.raft.term)));
        let mut apply = |frame: &Frame| {
            state.replay(frame, files)?;
            sealer.note_applied(frame);
            entries.iter_mut().for_each(|entries| entries.note_replayed(frame));
            if frame.point.sequence > sealed.sequence {
                store.remember(frame.to_keep());
            } else if manifest.has_seal_at(frame.point) {
                sealer.pass_over_sealed(&mut state);
            }
            Ok::<_, StorageError>(())
        };
        let log = Log::recover(files.clone(), start, sealed, |frame| {
            sieve.push(frame.clone());
            std::iter::from_fn(|| sieve.pop()).try_for_each(|frame| apply(&frame))
        });
        let mut log = log.await?;
        let replica = entries.map(|mut entries| {
            entries.resume(&mut log, sieve.into_undecided(), state.raft.term);
            store.keep_log_from(entries.first_position());
            Box::new(Replica { entries, proposals: Default::default() })
        });
        Self::new(state, Journal { log, replica }, store.clone(), sealer, settings).await
    }

    async fn new(
        state: State,
        journal: Journal,
        store: Rc<Store>,
        sealer: Sealer,
        settings: Settings,
    ) -> Result<Self, StorageError> {
        let upkeep = Upkeep::new(&store, sealer, &settings).await?;
        Ok(Self::without_duties(state, journal, store, upkeep, settings))
    }

    fn without_duties(state: State, journal: Journal, store: Rc<Store>, upkeep: Upkeep, settings: Settings) -> Self {
        Self {
            upkeep,
            reads: reads::Reads::new(store.clone()),
            store,
            settings,
            now: journal.log.time(),
            journal,
            state,
            wheel: Wheel::default(),
            is_stopping: false,
            is_in_doubt: false,
            are_followers_short: false,
            is_leading: false,
            callers: VecDeque::new(),
            applied_records: 0,
            wakes_until: 0,
            queries: VecDeque::new(),
            lookups: Default::default(),
            scans: Default::default(),
            waiters: Default::default(),
            peeks: Default::default(),
            leases: Default::default(),
            lenders: Default::default(),
            unpacker: Default::default(),
            check_back: CheckBack::new(settings),
            coordination: Default::default(),
            groups: Default::default(),
            courier: Default::default(),
            parked: VecDeque::new(),
            members: Default::default(),
            roster: Default::default(),
            locks: Default::default(),
            outputs: Vec::new(),
            record: Vec::new(),
            effects: Vec::new(),
            woken: Vec::new(),
        }
    }

    /// Arms the timers of the held messages, and starts to move the partitions' starts.
    pub(super) fn take_up_duties(&mut self) {
        self.is_leading = true;
        self.upkeep.set_expiring(Some(self.settings.retention));
        let held = self.state.transactions.held();
        // Oldest first, so that messages with one deadline keep their order.
        let mut keys: Vec<_> = held.keys_from(0).collect();
        keys.sort_by_cached_key(|&key| held[key].sequence);
        for key in keys {
            self.check_back.watch(key, ClientId::NOBODY, &mut Scope { held, wheel: &mut self.wheel, now: self.now });
        }
    }

    /// Drops all that is not logged, without a word to those who wait. Their own cores tell them.
    pub fn resign(self) -> Self {
        let Self { state, mut journal, store, mut upkeep, settings, now, .. } = self;
        journal.replica.iter_mut().for_each(|replica| replica.proposals = Default::default());
        upkeep.set_expiring(None);
        Self { now, ..Self::without_duties(state, journal, store, upkeep, settings) }
    }
}

async fn open_store(folder: Folder, settings: &Settings) -> Result<(Rc<Store>, Sealer), StorageError> {
    let (sizes, share) = (settings.sizes, Room::share(&folder, settings.shards)?);
    let segment = sizes.segment.min((share / SEGMENTS_PER_DISK).max(u64::from(sizes.log_file) / 4));
    let store = Store::open(folder, Sizes { segment, ..sizes }).await?;
    let sealer = Sealer::new(&store, share);
    Ok((store, sealer))
}
