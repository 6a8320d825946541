//! What a shard does in the background to last: sealing, retention, cleaning, removing files and keeping room.
//!
//! Each is a [`Lane`] with one job at a time. A job is planned from the state, and borrows nothing while it runs.

mod cleaner;
mod expiry;
mod lane;
mod sealer;

use std::rc::Rc;
use std::task::Context;

pub(super) use lane::{Lane, Traffic};
pub(super) use sealer::Sealer;

use super::Settings;
use crate::model::{Millis, PartitionId};
use crate::state::{RaftState, State};
use crate::storage::{Family, Frame, Manifest, Mark, Room, StorageError, Store};
use cleaner::Cleaner;
use expiry::Expiry;

/// How soon to see whether a backup has ended.
const BACKUP_RETRY: Millis = 200;

pub(super) struct Upkeep {
    pub room: Room,
    store: Rc<Store>,
    sealer: Sealer,
    /// Only a leader has one.
    expiry: Option<Expiry>,
    cleaners: [Cleaner; 3],
    sweeper: Lane<bool>,
    traffic: Traffic,
}

impl Upkeep {
    pub async fn new(store: &Rc<Store>, sealer: Sealer, settings: &Settings) -> Result<Self, StorageError> {
        Ok(Self {
            room: Room::new(store, settings.shards).await?,
            store: store.clone(),
            sealer,
            expiry: None,
            cleaners: Family::ALL.map(Cleaner::new),
            sweeper: Lane::default(),
            traffic: Traffic::new(store.sizes().block),
        })
    }

    /// With the retention of topics that set none.
    pub fn set_expiring(&mut self, retention: Option<Millis>) {
        self.expiry = retention.map(Expiry::new);
    }

    pub fn want_snapshot(&mut self) {
        self.sealer.want_snapshot();
    }

    pub fn take_snapshot(&mut self) -> Option<(RaftState, Rc<Manifest>)> {
        self.sealer.take_snapshot()
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub fn note_applied(&mut self, frame: &Frame, records: usize) {
        self.room.note_logged(frame.size());
        self.sealer.note_applied(frame);
        if records > 0 {
            self.traffic.note(frame, records);
            self.expiry.iter_mut().for_each(Expiry::note_change);
            self.cleaners.iter_mut().for_each(|cleaner| cleaner.note_change(frame.point.time));
        }
    }

    pub fn note_expired(&mut self, times: std::ops::Range<Millis>) {
        self.cleaners.iter_mut().for_each(|cleaner| cleaner.note_expired(times.clone()));
    }

    /// Whether the log has to wait for the sealer.
    pub fn is_far_behind(&self, state: &State) -> bool {
        self.sealer.is_far_behind(state)
    }

    pub fn deadline(&self, now: Millis) -> Option<Millis> {
        let has_garbage = self.store.has_garbage(self.sealer.free_log_files(self.room.is_short(), now));
        let own =
            [self.room.deadline(), self.sealer.deadline(now), self.expiry.as_ref().and_then(|it| it.deadline(now))];
        let cleaners = self.cleaners.iter().map(|cleaner| cleaner.deadline(now));
        own.into_iter().chain(cleaners).chain([self.sweeper.deadline(has_garbage.then_some(now), now)]).flatten().min()
    }

    /// Returns the starts of partitions that are to be moved.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut State,
        now: Millis,
    ) -> Result<Vec<(PartitionId, Mark)>, StorageError> {
        let (store, room, traffic) = (&self.store, &mut self.room, self.traffic);
        self.traffic.next_turn();
        if self.sealer.poll(cx, store, state, room, traffic, now)? {
            self.expiry.iter_mut().for_each(Expiry::hurry);
            self.cleaners.iter_mut().for_each(|cleaner| cleaner.note_sealed(now));
        }
        let trims = self.expiry.as_mut().map_or(Ok(Vec::new()), |it| it.poll(cx, store, state, traffic, now))?;
        for cleaner in &mut self.cleaners {
            // A job that is planned from a later state could remove what the snapshot's still needs.
            if self.sealer.is_making_snapshot() {
                cleaner.plan_nothing_at(now);
            }
            cleaner.poll(cx, store, state, room, traffic, now)?;
        }
        let free_log_files = self.sealer.free_log_files(room.is_short(), now);
        if self.sweeper.is_ready(now) && store.has_garbage(free_log_files) {
            let store = store.clone();
            self.sweeper.start(async move { store.sweep(free_log_files).await });
        }
        if self.sweeper.poll(cx, traffic, now).transpose()? == Some(false) {
            self.sweeper.wait_until(now + BACKUP_RETRY);
        }
        let had_reserve = room.has_reserve();
        room.poll(cx, now)?;
        if had_reserve && !room.has_reserve() {
            self.sealer.retry_at(now);
        }
        Ok(trims)
    }
}
