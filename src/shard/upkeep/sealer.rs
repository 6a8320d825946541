//! When to seal the log, and when to write a checkpoint with the seal.
//!
//! A checkpoint bounds what a restart replays and lets log files be used again, but costs as much as the state is large.
//! So it comes once the log has grown by many times its size.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::{Lane, Traffic};
use crate::model::Millis;
use crate::state::{RaftState, State};
use crate::storage::{Frame, Manifest, Point, Room, Seal, Sizes, StorageError, Store};

/// A message counts for at least this towards a seal, which bounds the index in memory.
const ENTRY_BYTES: u64 = 256;
/// The same for each record of a batch, which bounds the keys that a seal or a compaction holds.
const OFFSET_BYTES: u64 = 64;
const LOG_PER_CHECKPOINT: u64 = 16;
/// So much is replayed well within a second. Only a state of over half that size takes more log than this.
const REPLAY_LOG_FILES: u64 = 32;
/// The same for a small disk, as a part of the shard's share of it.
const REPLAYS_PER_DISK: u64 = 16;
/// However slow the traffic, no record waits longer for a checkpoint. That bounds what damage to the log can cost.
const SAVE_AFTER: Millis = 600_000;
/// After a load has ended, its log is given back this soon.
const REST_AFTER: Millis = 10_000;
/// A snapshot that nobody has taken is given up then, as it keeps files from being removed.
const OFFER_FOR: Millis = 1000;

/// A seal with a checkpoint, for a follower that cannot catch up from the log.
enum Snapshot {
    Wanted,
    Sealing(RaftState),
    /// Until that time.
    Ready(RaftState, Rc<Manifest>, Millis),
}

pub(in crate::shard) struct Sealer {
    lane: Lane<()>,
    sizes: Sizes,
    replay_bytes: u64,
    /// Of the last frame that was applied.
    point: Point,
    /// The bytes of log since the last seal began, and since the last checkpoint did.
    unsealed: u64,
    unsaved: u64,
    /// The times of the first record since the last checkpoint began, and of the latest.
    first_unsaved: Option<Millis>,
    last_record: Millis,
    checkpoint_size: u64,
    /// The load that may come in while the current seal runs, so that both fit into the cache.
    headroom: u64,
    /// Whether a seal has begun and not succeeded.
    is_owed: bool,
    snapshot: Option<Snapshot>,
}

impl Sealer {
    /// `disk_share` is in bytes.
    pub fn new(store: &Store, disk_share: u64) -> Self {
        let (sizes, manifest) = (store.sizes(), store.view());
        Self {
            lane: Lane::default(),
            sizes,
            replay_bytes: (REPLAY_LOG_FILES * u64::from(sizes.log_file)).min(disk_share / REPLAYS_PER_DISK),
            point: manifest.log_start(),
            unsealed: 0,
            unsaved: 0,
            first_unsaved: None,
            last_record: 0,
            checkpoint_size: manifest.checkpoint.map_or(0, |checkpoint| checkpoint.size),
            headroom: 0,
            is_owed: false,
            snapshot: None,
        }
    }

    pub fn note_applied(&mut self, frame: &Frame) {
        self.point = frame.point;
        self.unsealed += frame.size() as u64;
        self.unsaved += frame.size() as u64;
        if frame.payload_len() > 0 {
            self.first_unsaved.get_or_insert(frame.point.time);
            self.last_record = frame.point.time;
        }
    }

    /// During a restart: all that has been replayed so far is in segments already.
    pub fn pass_over_sealed(&mut self, state: &mut State) {
        state.partitions.pass_over_sealed(self.point.end);
        self.unsealed = 0;
    }

    /// A seal that finds no room holds nothing up: sends are refused then, and decisions must go on.
    pub(super) fn is_far_behind(&self, state: &State) -> bool {
        self.lane.is_running() && self.load(state) >= self.headroom
    }

    /// When the reserve has been given up. If the log took that room first, nothing could ever be freed.
    pub(super) fn retry_at(&mut self, now: Millis) {
        self.lane.wait_until(now);
    }

    pub(super) fn want_snapshot(&mut self) {
        self.snapshot.get_or_insert(Snapshot::Wanted);
    }

    pub(super) fn is_making_snapshot(&self) -> bool {
        matches!(self.snapshot, Some(Snapshot::Sealing(_)))
    }

    pub(super) fn take_snapshot(&mut self) -> Option<(RaftState, Rc<Manifest>)> {
        match self.snapshot.take_if(|snapshot| matches!(snapshot, Snapshot::Ready(..)))? {
            Snapshot::Ready(state, manifest, _) => Some((state, manifest)),
            _ => None,
        }
    }

    /// How many files to keep for the log to use again.
    pub(super) fn free_log_files(&self, is_short: bool, now: Millis) -> usize {
        match is_short || self.last_record + REST_AFTER <= now {
            true => 2,
            false => {
                ((self.checkpoint_interval() + 3 * self.sizes.segment) / u64::from(self.sizes.log_file)) as usize + 2
            }
        }
    }

    pub(super) fn deadline(&self, now: Millis) -> Option<Millis> {
        let rest = Some(self.last_record + REST_AFTER).filter(|&rest| rest > now && self.last_record > 0);
        let snapshot = self.snapshot.as_ref().map(|it| if let Snapshot::Ready(.., until) = it { *until } else { now });
        let next_job = [self.is_owed.then_some(now), self.save_at(false), rest, snapshot].into_iter().flatten().min();
        self.lane.deadline(next_job, now)
    }

    /// True if a seal has come to count.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &Rc<Store>,
        state: &mut State,
        room: &mut Room,
        traffic: Traffic,
        now: Millis,
    ) -> Result<bool, StorageError> {
        let mut has_sealed = false;
        self.snapshot.take_if(|snapshot| matches!(snapshot, Snapshot::Ready(.., until) if *until <= now));
        loop {
            let is_wanted = matches!(self.snapshot, Some(Snapshot::Wanted));
            let must_save = is_wanted || self.save_at(room.is_short()).is_some_and(|time| time <= now);
            if self.lane.is_ready(now) && (must_save || self.is_owed || self.load(state) >= self.sizes.segment) {
                self.begin(store, state, must_save || self.unsaved >= self.checkpoint_interval());
            }
            let traffic = if self.load(state) >= self.headroom * 2 / 3 { traffic.pressing() } else { traffic };
            let Poll::Ready(Some(())) = self.lane.poll_writing(cx, room, traffic, now)? else { return Ok(has_sealed) };
            state.partitions.forget_frozen();
            self.checkpoint_size = store.view().checkpoint.map_or(0, |checkpoint| checkpoint.size);
            (self.is_owed, has_sealed) = (false, true);
            if let Some(Snapshot::Sealing(state)) = &self.snapshot {
                self.snapshot = Some(Snapshot::Ready(state.clone(), store.view(), now + OFFER_FOR));
            }
        }
    }

    fn begin(&mut self, store: &Rc<Store>, state: &mut State, saves: bool) {
        // A replay would not know of the failed attempt's freeze, and might not come to the same state.
        let (point, saves) = (self.point, saves || self.is_owed);
        let segment = self.sizes.segment;
        self.headroom = (segment * 5 / 2).saturating_sub(self.load(state)).clamp(segment / 4, segment * 3 / 2);
        let held = state.bodies_in(&(store.view().sealed.end..point.end));
        let batches = state.partitions.freeze(point.end);
        let seal = Seal { point, batches, held, snapshot: saves.then(|| state.snapshot()), lost: BTreeSet::new() };
        self.lane.start(store.seal(seal, self.lane.pace.clone()));
        (self.is_owed, self.unsealed) = (true, 0);
        if let Some(snapshot @ (Snapshot::Wanted | Snapshot::Sealing(_))) = &mut self.snapshot {
            *snapshot = Snapshot::Sealing(state.raft.clone());
        }
        if saves {
            (self.unsaved, self.first_unsaved) = (0, None);
        }
    }

    fn load(&self, state: &State) -> u64 {
        let load = state.partitions.load();
        self.unsealed.max(load.bytes).max(load.entries * ENTRY_BYTES).max(load.offsets * OFFSET_BYTES)
    }

    fn checkpoint_interval(&self) -> u64 {
        (LOG_PER_CHECKPOINT * self.checkpoint_size).min(self.replay_bytes.max(2 * self.checkpoint_size))
    }

    /// When a checkpoint is due, whether or not there is enough for a segment.
    fn save_at(&self, is_short: bool) -> Option<Millis> {
        let latest = self.first_unsaved? + SAVE_AFTER;
        Some(match self.unsaved / u64::from(self.sizes.log_file) {
            0 => latest,
            // The log cannot grow, so it must be recycled.
            _ if is_short => 0,
            1 => latest,
            _ => latest.min(self.last_record + REST_AFTER),
        })
    }
}
