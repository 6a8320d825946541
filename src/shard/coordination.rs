//! What the shard does for Kafka's transactions besides logging: timeouts, and forgetting what is idle.
//!
//! Only a coordinator that is loaded does any of it. A lone broker loads it at its start.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Caller, Shard, Timer};
use crate::model::{Batch, Millis, limits};
use crate::state::change::{Change, Cutoffs};
use crate::timer::TimerKey;

/// The least time between two searches for what has expired, and between two for room.
const SWEEP_EVERY: Millis = 60_000;
const MAKE_ROOM_EVERY: Millis = 20;

#[derive(Default)]
pub(super) struct Coordination {
    is_loaded: bool,
    /// Its own, which counts once it has been applied.
    epoch: u32,
    /// By the number of the transaction.
    timeouts: HashMap<u64, TimerKey>,
    /// Records that came too early. Each waits for the markers up to that number.
    pub repeats: VecDeque<(u64, Caller, Vec<u8>)>,
    next_sweep: Option<(Millis, TimerKey)>,
    swept_at: Millis,
}

/// The time before which so many were last used that an eighth of the room comes free.
fn cutoff_for_room(count: usize, limit: usize, times: impl Iterator<Item = Millis>) -> Millis {
    if count <= limit {
        return 0;
    }
    let mut times: Vec<_> = times.collect();
    let last = (count - (limit - limit / 8)).min(times.len()).checked_sub(1);
    last.map_or(0, |last| *times.select_nth_unstable(last).1 + 1)
}

impl Shard {
    /// Starts a new epoch, arms the timeouts of the open transactions, and takes up the consumer groups. The markers of
    /// the decided transactions are then sent again.
    pub fn load_coordinator(&mut self, now: Millis) {
        (self.now, self.coordination.is_loaded) = (self.now.max(now), true);
        let has_sessions = !self.state.coordinator.sessions().is_empty();
        self.coordination.epoch = self.state.coordinator.epoch() + u32::from(has_sessions);
        if has_sessions {
            self.stage_change(&Change::Elect, None);
        }
        let open = self.state.coordinator.open_from(0).filter_map(|(_, session)| session.txn());
        Vec::from_iter(open).into_iter().for_each(|txn| self.note_opened(txn.sequence));
        self.groups.load(self.state.offsets.saved_members(), self.now, &mut self.wheel);
        self.plan_sweep();
    }

    pub(super) fn may_send_markers(&self) -> bool {
        self.coordination.is_loaded && self.coordination.epoch <= self.state.coordinator.epoch()
    }

    /// Adds the marker, if the record may end a transaction.
    pub(super) fn stage_change(&mut self, change: &Change<'_>, caller: Option<Caller>) {
        let (marker, epoch, now) = (self.state.marker_for(change), self.state.coordinator.epoch(), self.now);
        self.stage_with(caller, |bytes| {
            change.encode(bytes);
            if let Some((producer, outcome)) = marker {
                Batch::write_marker(bytes, producer, outcome, epoch, now);
            }
        });
        self.journal.hurry();
    }

    pub(super) fn note_opened(&mut self, number: u64) {
        let deadline = self.state.coordinator.open(number).and_then(|(_, session)| session.deadline());
        if let Some(deadline) = deadline.filter(|_| self.coordination.is_loaded) {
            // Frame times are rounded down, and a timeout must never come early.
            self.coordination.timeouts.insert(number, self.wheel.set(deadline + 1, Timer::Transaction(number)));
        }
    }

    pub(super) fn note_ended(&mut self, number: u64) {
        self.coordination.timeouts.remove(&number).into_iter().for_each(|timer| self.wheel.cancel(timer));
    }

    pub(super) fn time_out(&mut self, number: u64) {
        if let Some((id, session)) = self.state.coordinator.open(number) {
            tracing::info!(?id, timeout_ms = session.timeout, "aborting a transaction that has timed out");
            self.stage_change(&Change::Abort { number }, None);
        }
    }

    pub(super) fn repeat_later(&mut self, caller: Caller, record: &[u8]) {
        self.coordination.repeats.push_back((self.state.markers.last_number(), caller, record.to_vec()));
    }

    pub(super) fn repeat_due(&mut self) {
        let unconfirmed = self.courier.first_unconfirmed(&self.state.markers);
        while let Some((_, caller, record)) = self.coordination.repeats.pop_front_if(|it| it.0 < unconfirmed) {
            if let Some(reply) = self.write(caller, &record, true).transpose() {
                self.reply(caller, reply);
            }
        }
    }

    /// After each frame. What is new expires later than all the rest, so the sweep comes sooner only for lack of room.
    pub(super) fn plan_sweep(&mut self) {
        let (ids, states) = (self.state.coordinator.sessions().len(), self.state.writers.count());
        if ids > limits::TRANSACTIONAL_IDS_PER_SHARD || states > limits::PRODUCER_STATES_PER_SHARD {
            self.sweep_by(self.coordination.swept_at + MAKE_ROOM_EVERY);
        } else if self.coordination.next_sweep.is_none() {
            self.plan_expiry();
        }
    }

    fn plan_expiry(&mut self) {
        let settings = self.settings.transactions;
        if self.state.coordinator.sessions().len() + self.state.writers.count() > 0 {
            self.sweep_by(self.now + SWEEP_EVERY.min(settings.id_expiry).min(settings.producer_expiry));
        }
    }

    fn sweep_by(&mut self, time: Millis) {
        if self.coordination.is_loaded {
            self.wheel.set_by(&mut self.coordination.next_sweep, time, Timer::Sweep);
        }
    }

    pub(super) fn sweep(&mut self) {
        (self.coordination.next_sweep, self.coordination.swept_at) = (None, self.now);
        let (sessions, writers, now) = (self.state.coordinator.sessions(), &self.state.writers, self.now);
        let idle_ids = || sessions.values().filter(|it| it.phase().is_idle()).map(|it| it.last_used);
        // Without a transaction, only its sequences keep a producer's repeat from being stored twice.
        let repeatable_from = now.saturating_sub(limits::RESEND_WITHIN);
        let forgettable = writers.idle().filter(|&(time, is_transactional)| is_transactional || time < repeatable_from);
        let for_room = cutoff_for_room(writers.count(), limits::PRODUCER_STATES_PER_SHARD, forgettable.map(|it| it.0));
        let settings = self.settings.transactions;
        let expired = now.saturating_sub(settings.producer_expiry);
        let cutoffs = Cutoffs {
            ids: cutoff_for_room(sessions.len(), limits::TRANSACTIONAL_IDS_PER_SHARD, idle_ids())
                .max(now.saturating_sub(settings.id_expiry)),
            transactional: expired.max(for_room),
            idempotent: expired.max(for_room.min(repeatable_from)),
        };
        let is_due =
            |(time, is_transactional)| time < if is_transactional { cutoffs.transactional } else { cutoffs.idempotent };
        if idle_ids().any(|time| time < cutoffs.ids) || writers.idle().any(is_due) {
            self.stage_change(&Change::Expire(cutoffs), None);
        } else {
            // Nothing can be forgotten yet, so a search for room would only be repeated.
            self.coordination.swept_at = now + SWEEP_EVERY / 60;
        }
        self.plan_expiry();
    }
}
