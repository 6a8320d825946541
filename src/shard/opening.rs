//! Making a shard, or bringing it back: its checkpoint, and then the log behind that.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::check_back::{CheckBack, Scope};
use super::upkeep::{Sealer, Upkeep};
use super::{Settings, Shard, reads};
use crate::model::{ClientId, Millis, ShardId};
use crate::state::State;
use crate::state::record::Record;
use crate::storage::{Checkpoint, Folder, Log, Manifest, Point, Room, Sizes, StorageError, Store};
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
        let mut shard = Self::new(State::new(id), log, store, sealer, settings).await?;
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
        let (store, mut sealer) = open_store(folder, &settings).await?;
        let (manifest, mut state) = (store.view(), State::new(id));
        if let Some(checkpoint) = manifest.checkpoint {
            Checkpoint::read(store.folder(), checkpoint.files()[0], |piece| state.restore(piece)).await?;
        }
        sealer.pass_over_sealed(&mut state);
        let (files, sealed) = (store.log_files(), manifest.sealed);
        let log = Log::recover(files.clone(), manifest.log_start(), sealed, |frame| {
            state.replay(frame, files)?;
            sealer.note_applied(frame);
            if frame.point.sequence > sealed.sequence {
                store.remember(frame.to_keep());
            } else if manifest.has_seal_at(frame.point) {
                sealer.pass_over_sealed(&mut state);
            }
            Ok(())
        });
        let log = log.await?;
        Self::new(state, log, store.clone(), sealer, settings).await
    }

    async fn new(
        state: State,
        log: Log,
        store: Rc<Store>,
        sealer: Sealer,
        settings: Settings,
    ) -> Result<Self, StorageError> {
        let (mut wheel, mut check_back) = (Wheel::default(), CheckBack::new(settings));
        let (held, now) = (state.transactions.held(), log.time());
        // Oldest first, so that messages with one deadline keep their order.
        let mut keys: Vec<_> = held.keys_from(0).collect();
        keys.sort_by_cached_key(|&key| held[key].sequence);
        for key in keys {
            check_back.watch(key, ClientId::NOBODY, &mut Scope { held, wheel: &mut wheel, now });
        }
        Ok(Self {
            upkeep: Upkeep::new(&store, sealer, &settings).await?,
            reads: reads::Reads::new(store.clone()),
            store,
            settings,
            log,
            state,
            wheel,
            now,
            is_stopping: false,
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
            check_back,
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
        })
    }
}

async fn open_store(folder: Folder, settings: &Settings) -> Result<(Rc<Store>, Sealer), StorageError> {
    let (sizes, share) = (settings.sizes, Room::share(&folder, settings.shards)?);
    let segment = sizes.segment.min((share / SEGMENTS_PER_DISK).max(u64::from(sizes.log_file) / 4));
    let store = Store::open(folder, Sizes { segment, ..sizes }).await?;
    let sealer = Sealer::new(&store, share);
    Ok((store, sealer))
}
