//! One turn of a shard: fire timers, apply what is durable, start the next write, send markers and checks, finish reads,
//! and do a slice of the background work.

use std::task::Context;

use bytes::Bytes;

use super::check_back::{Due, PlannedCheck};
use super::fetches::Raw;
use super::reads::{Parked, Purpose, Read};
use super::{Caller, Check, Output, PeerMessage, Reply, Shard, Timer};
use crate::model::{Answer, ClientId, Conflict, Decider, Envelope, Millis, Verdict, properties};
use crate::state::record::Record;
use crate::state::{Effect, HeldKey, Shelves, Status};
use crate::storage::{Frame, StorageError};

// Background work per turn, sized to about 100 µs each, so that live traffic keeps its latency.
const TIMER_STEPS: usize = 1024;
const CHECK_STEPS: usize = 128;
const SHELVES_PER_WRITE: usize = 4;
/// Parked messages are named in the log while fewer reads than this are under way.
const READS_TO_NAME: usize = 64;

impl Shard {
    /// Does all that can be done without waiting. An error must end the process.
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<(), StorageError> {
        self.now = self.now.max(now);
        if self.is_leading && !self.is_stopping && !self.is_in_doubt {
            self.fire_timers();
        }
        loop {
            match self.journal.poll(cx, self.now) {
                Ok(Some(frame)) if self.claims(&frame) => self.apply(frame),
                Ok(Some(frame)) => self.follow(frame),
                Ok(None) => break,
                Err(StorageError::Full { .. }) => self.upkeep.room.ran_out(self.now),
                Err(error) => return Err(error),
            }
        }
        let staged = self.callers.len();
        self.peeks.answer_stirred(&self.state, &mut self.wheel, &mut self.outputs);
        while let Some((_, caller, it)) = self.queries.pop_front_if(|(after, ..)| *after <= self.applied_records) {
            self.resume(caller, it);
        }
        self.scans.begin_turn();
        while let Some(waiter) = self.scans.take_next() {
            self.fetch(waiter);
        }
        let mut woken = std::mem::take(&mut self.woken);
        woken.drain(..).for_each(|waiter| self.fetch(waiter));
        self.woken = woken;
        if self.has_checks() {
            let (check_back, mut scope) = self.check_back();
            let planned = check_back.plan(CHECK_STEPS, &mut scope);
            self.read(Purpose::Checks(planned));
        }
        self.reads.start_far(self.upkeep.traffic().per_millisecond(self.now));
        loop {
            if self.may_send_markers()
                && let Some((to, markers)) = self.courier.plan(&self.state.markers)
            {
                self.read(Purpose::Markers(to, markers));
            } else if let Some(sequence) = self.parked.pop_front_if(|_| self.reads.under_way() < READS_TO_NAME) {
                self.name_parked(sequence);
            } else if let Some(feed) = self.leases.pop_stirred() {
                self.serve(feed);
            } else if let Some(read) = self.reads.poll(cx)? {
                self.finish(read);
            } else {
                break;
            }
        }
        self.courier.free(&self.state.markers, &mut self.outputs);
        self.repeat_due();
        self.limit_wait_for_markers();
        // What has been staged since the log's turn needs another.
        if self.callers.len() > staged {
            cx.waker().wake_by_ref();
        }
        self.outputs.extend(self.lookups.poll(cx, &self.store, &self.state, self.upkeep.traffic(), self.now)?);
        self.keep_up(cx)
    }

    pub(super) fn has_checks(&self) -> bool {
        self.check_back.has_work() && !self.is_in_doubt
    }

    fn keep_up(&mut self, cx: &mut Context<'_>) -> Result<(), StorageError> {
        if !self.is_stopping {
            for (partition, to) in self.upkeep.poll(cx, &mut self.state, self.now)? {
                self.stage_lazily(Record::Trim { partition, to }, None);
            }
        }
        self.journal.log.pause(cx, !self.is_stopping && self.upkeep.is_far_behind(&self.state));
        Ok(())
    }

    /// After a long stop, the messages on the shelves must all have their timers before any fires, to keep their order.
    fn has_overdue_shelf(&self) -> bool {
        self.state.transactions.shelves().by_time().next().is_some_and(|(earliest, _)| earliest <= self.now)
    }

    pub(super) fn timers_deadline(&self) -> Option<Millis> {
        let may_wake = self.is_leading && self.wakes_until <= self.applied_records;
        let shelf = self.state.transactions.shelves().by_time().next().filter(|_| may_wake);
        let timer = self.wheel.next_deadline().filter(|_| !self.has_overdue_shelf());
        let due = timer.into_iter().chain(shelf.map(|(earliest, _)| Shelves::wake_time(earliest))).min();
        due.filter(|_| !self.is_in_doubt)
    }

    fn wake_shelves(&mut self) {
        let shelves = self.state.transactions.shelves().by_time().take(SHELVES_PER_WRITE);
        let due: Vec<_> = shelves.take_while(|&(earliest, _)| Shelves::wake_time(earliest) <= self.now).collect();
        for (_, shelf) in due {
            self.stage(Record::Wake { shelf }, None);
            self.wakes_until = self.applied_records + self.callers.len() as u64;
        }
    }

    fn fire_timers(&mut self) {
        if self.wakes_until <= self.applied_records {
            self.wake_shelves();
        }
        if self.has_overdue_shelf() {
            return;
        }
        let mut budget = TIMER_STEPS;
        while let Some(timer) = self.wheel.pop_due(self.now, &mut budget) {
            match timer {
                Timer::Held(key) => self.deadline_passed(key),
                Timer::Checker(id) => self.check_back.retry(id),
                Timer::Peek(key) => self.outputs.push(self.peeks.end(key, &self.state, &mut self.wheel)),
                Timer::Group(key) => self.expire_group(key),
                Timer::Transaction(number) => self.time_out(number),
                Timer::Feed(key) => self.tend(key),
                Timer::Pause(key) => self.end_pause(key),
                Timer::Lease(source, offset) => self.lapse(source, offset),
                Timer::Markers(number) => self.stop_waiting_for_markers(number),
                Timer::Sweep => self.sweep(),
                Timer::Fetch(key) => self.woken.push(self.waiters.remove(key, &mut self.wheel)),
            }
        }
    }

    fn deadline_passed(&mut self, key: HeldKey) {
        let held = &self.state.transactions.held()[key];
        let sequence = held.sequence;
        match held.status {
            Status::Pending => {
                let (check_back, mut scope) = self.check_back();
                if check_back.due(key, &mut scope) == Due::SilenceCounts {
                    self.stage_verdict(self.state.transactions.id(key), Verdict::Unknown, Decider::Checker, None);
                }
            }
            Status::Withdrawn => self.stage(Record::Lapse { sequence }, None),
            Status::Delayed => self.stage(Record::Release { sequence }, None),
            Status::Parked => unreachable!("a parked message has no timer"),
        }
    }

    fn apply(&mut self, frame: Frame) {
        let (mut effects, before, time) = (std::mem::take(&mut self.effects), self.applied_records, frame.point.time);
        for (record, position) in frame.records() {
            let caller = self.callers.pop_front().expect("each record was staged with its caller");
            let applied = self.state.apply(record, position, time, &mut effects).expect("this release wrote it");
            self.applied_records += 1;
            let [awaits_markers, repeats] = [Effect::AwaitsMarkers, Effect::Repeat].map(|it| effects.contains(&it));
            for effect in effects.drain(..) {
                self.carry_out(effect, caller.map_or(ClientId::NOBODY, |caller| caller.client));
            }
            match (caller, applied.map(Reply::from)) {
                (Some(caller), _) if repeats => self.repeat_later(caller, record),
                (Some(caller), Ok(reply)) if awaits_markers => self.courier.hold(&self.state.markers, caller, reply),
                (Some(caller), reply) => self.reply(caller, reply),
                (None, _) => {}
            }
        }
        self.effects = effects;
        self.plan_sweep();
        self.upkeep.note_applied(&frame, (self.applied_records - before) as usize);
        self.store.remember(frame);
    }

    fn carry_out(&mut self, effect: Effect, sender: ClientId) {
        match effect {
            Effect::Touched(partition) => {
                self.waiters.wake(partition, &mut self.wheel, &mut self.woken);
                self.peeks.stir(partition);
                self.leases.stir(partition);
            }
            Effect::Opened(number) => self.note_opened(number),
            Effect::Ended(number) => self.note_ended(number),
            Effect::Expired(times) => self.upkeep.note_expired(times),
            Effect::Added(key) => {
                let (check_back, mut scope) = self.check_back();
                check_back.watch(key, sender, &mut scope);
            }
            Effect::Changed(key) => {
                let (check_back, mut scope) = self.check_back();
                check_back.changed(key, &mut scope);
                let held = &self.state.transactions.held()[key];
                self.parked.extend((held.status == Status::Parked).then_some(held.sequence));
            }
            Effect::Removed(key) => self.check_back.forget(key, &mut self.wheel),
            Effect::Conflict(Conflict { txn, answer: Answer { verdict, by, .. }, outcome }) => {
                tracing::warn!(%txn, ?verdict, ?by, %outcome, "conflict: an answer contradicts an earlier one");
            }
            Effect::Confirm { to, number } => {
                self.outputs.push(Output::Peer(to, PeerMessage::Confirmed { by: self.state.shard, number }));
            }
            // Behind any reply with the topic, which a core would otherwise take for news.
            Effect::TopicChanged(name) => {
                self.courier.hold_topic(&self.state, name.clone(), Output::TopicChanged(name))
            }
            Effect::UsersChanged => self.outputs.push(Output::Users(self.state.users.clone())),
            Effect::AwaitsMarkers | Effect::Repeat => {}
        }
    }

    pub(super) fn read(&mut self, purpose: Purpose) {
        if let Some(read) = self.reads.start(purpose) {
            self.finish(read);
        }
    }

    fn name_parked(&mut self, sequence: u64) {
        let held = self.state.transactions.held();
        // The body of one that has been decided meanwhile may be gone.
        let Some(key) = held.find(sequence) else { return };
        let (txn, group) = (self.state.transactions.id(key), held.group(key).clone());
        self.read(Purpose::Parked(Parked {
            txn,
            group,
            checks: held[key].checks,
            location: held[key].envelopes.location,
        }));
    }

    fn finish(&mut self, read: Read) {
        let (purpose, loaded) = match read {
            Read::Loaded(purpose, loaded) => (purpose, loaded),
            Read::Fetched(caller, raw, warming) => {
                warming.into_iter().for_each(|warming| self.reads.warm(warming));
                return self.deliver(caller, raw);
            }
            Read::Warmed => return,
            Read::Sought(caller, partition, to) => return self.stage(Record::Trim { partition, to }, Some(caller)),
            Read::Answered(output) => return self.outputs.push(output),
        };
        match purpose {
            Purpose::Fetch(caller, plan) => self.deliver(caller, plan.finish(loaded)),
            Purpose::Checks(planned) => {
                planned.into_iter().zip(loaded).for_each(|(planned, envelopes)| self.send_check(planned, envelopes));
            }
            Purpose::Markers(to, markers) => {
                let records = self.courier.records(&self.state, to, &markers, loaded);
                self.outputs.push(Output::Peer(to, PeerMessage::Markers(records)));
            }
            Purpose::Listing(listing) => self.outputs.push(listing.finish(loaded)),
            Purpose::Parked(Parked { txn, group, checks, .. }) => {
                let Envelope { topic, message, .. } = Envelope::stored(&loaded[0]);
                let property = |name| properties::get(message.properties, name);
                let (message_id, keys) = (property(properties::MESSAGE_ID), property(properties::KEYS));
                tracing::warn!(%txn, %group, %topic, message_id, keys, checks, "parked a half message; see `halfpipe txn show`");
            }
        }
    }

    fn deliver(&mut self, caller: Caller, raw: Raw) {
        let fetched = self.unpacker.finish(raw);
        match self.leases.take_reading(caller) {
            Some(reading) => self.lend(caller, reading, fetched),
            None => self.reply(caller, Ok(Reply::Fetched(fetched))),
        }
    }

    fn send_check(&mut self, planned: PlannedCheck, envelopes: Bytes) {
        let held = self.state.transactions.held();
        let is_due = |&key: &HeldKey| held[key].status == Status::Pending && !self.is_in_doubt;
        let Some(key) = held.find(planned.sequence).filter(is_due) else {
            return self.check_back.take_back(planned.checker);
        };
        let check = Check {
            txn: self.state.transactions.id(key),
            group: held.group(key).clone(),
            attempt: u32::from(held[key].checks) + 1,
            sent_at: held[key].sent_at,
            envelopes,
            _reservation: Some(planned.reservation),
        };
        self.outputs.push(Output::Check(planned.client, Box::new(check)));
        let (check_back, mut scope) = self.check_back();
        check_back.sent(key, planned.checker, &mut scope);
    }
}
