//! One turn of a shard: apply what is durable, fire timers, send checks, finish reads, start the next write.

use std::task::Context;

use bytes::Bytes;

use super::check_back::PlannedCheck;
use super::reads::{Purpose, Read};
use super::{Check, Output, Parked, Reply, Shard, Timer};
use crate::model::{ClientId, Message, Millis, properties};
use crate::state::record::Record;
use crate::state::{Applied, Conflict, Effect, HeldKey, Status};
use crate::storage::{Frame, StorageError};

// Background work per turn, sized to about 100 µs each, so that live traffic keeps its latency.
const TIMER_STEPS: usize = 1024;
const CHECK_STEPS: usize = 128;

impl Shard {
    /// Does all that can be done without waiting. An error must end the process.
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<(), StorageError> {
        self.now = self.now.max(now + self.ahead);
        if !self.is_stopping {
            self.fire_timers();
        }
        while let Some(frame) = self.log.poll(cx, self.now)? {
            self.apply(frame);
        }
        let mut woken = std::mem::take(&mut self.woken);
        woken.drain(..).for_each(|waiter| self.fetch(waiter));
        self.woken = woken;
        if self.check_back.has_work() {
            let (check_back, mut scope) = self.check_back();
            let planned = check_back.plan(CHECK_STEPS, &mut scope);
            self.read(Purpose::Checks(planned));
        }
        while let Some(read) = self.reads.poll(cx)? {
            self.finish(read);
        }
        Ok(())
    }

    fn fire_timers(&mut self) {
        let mut budget = TIMER_STEPS;
        while let Some(timer) = self.wheel.pop_due(self.now, &mut budget) {
            match timer {
                Timer::Held(key) => self.deadline_passed(key),
                Timer::Checker(id) => self.check_back.retry(id),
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
                check_back.due(key, &mut scope);
            }
            Status::Withdrawn => self.stage(Record::Lapse { sequence }, None),
            Status::Delayed => self.stage(Record::Release { sequence }, None),
            Status::Parked => unreachable!("a parked message has no timer"),
        }
    }

    fn apply(&mut self, frame: Frame) {
        let mut effects = std::mem::take(&mut self.effects);
        let mut parked = Vec::new();
        for (record, position) in frame.records() {
            let caller = self.callers.pop_front().expect("each record was staged with its caller");
            let applied = self.state.apply(record, position, frame.time, &mut effects).expect("this release wrote it");
            let sender = caller.map(|caller| caller.client).filter(|_| matches!(applied, Ok(Applied::Held(_))));
            for effect in effects.drain(..) {
                self.carry_out(effect, sender, &mut parked);
            }
            self.outputs.extend(caller.map(|caller| Output::Reply(caller, applied.map(Reply::from))));
            self.applied_records += 1;
            while let Some((_, caller, query)) = self.queries.pop_front_if(|(after, ..)| *after <= self.applied_records)
            {
                self.outputs.push(Output::Reply(caller, self.answer(&query)));
            }
        }
        self.effects = effects;
        self.reads.remember(frame);
        parked.into_iter().for_each(|parked| self.read(Purpose::Parked(parked)));
    }

    /// `sender` is there if the record was a new held message.
    fn carry_out(&mut self, effect: Effect, sender: Option<ClientId>, parked: &mut Vec<Parked>) {
        match effect {
            Effect::Grew(partition) => self.waiters.wake(partition, &mut self.wheel, &mut self.woken),
            Effect::Changed(key) => {
                let (check_back, mut scope) = self.check_back();
                match sender {
                    Some(sender) => check_back.watch(key, sender, &mut scope),
                    None => check_back.changed(key, &mut scope),
                }
                let (txn, held) = (self.state.transactions.id(key), self.state.transactions.held());
                if held[key].status == Status::Parked {
                    let (group, topic) = (held.group(key).clone(), held.topic(key).clone());
                    parked.push(Parked { txn, group, topic, location: held[key].message.location });
                }
            }
            Effect::Removed(key) => self.check_back.forget(key, &mut self.wheel),
            Effect::Conflict(Conflict { txn, verdict, by, outcome, .. }) => {
                let (on_this_shard, _) = self.state.transactions.conflicts();
                tracing::warn!(%txn, ?verdict, ?by, %outcome, on_this_shard, "conflict: an answer contradicts an earlier one");
            }
        }
    }

    pub(super) fn read(&mut self, purpose: Purpose) {
        if let Some(read) = self.reads.start(purpose) {
            self.finish(read);
        }
    }

    fn finish(&mut self, (purpose, loaded): Read) {
        match purpose {
            Purpose::Fetch(caller, plan) => {
                self.outputs.push(Output::Reply(caller, Ok(Reply::Fetched(plan.finish(loaded)))));
            }
            Purpose::Checks(planned) => {
                planned.into_iter().zip(loaded).for_each(|(planned, message)| self.send_check(planned, message));
            }
            Purpose::Parked(Parked { txn, group, topic, .. }) => {
                let property = |name| properties::get(Message::stored(&loaded[0]).properties, name);
                let (message_id, keys) = (property(properties::MESSAGE_ID), property(properties::KEYS));
                tracing::warn!(%txn, %group, %topic, message_id, keys, "parked a half message: every check was answered \"unknown\"");
            }
        }
    }

    fn send_check(&mut self, planned: PlannedCheck, message: Bytes) {
        let held = self.state.transactions.held();
        let Some(key) = held.find(planned.sequence).filter(|&key| held[key].status == Status::Pending) else {
            return self.check_back.take_back(planned.checker);
        };
        let check = Check {
            txn: self.state.transactions.id(key),
            group: held.group(key).clone(),
            topic: held.topic(key).clone(),
            partition: held[key].partition,
            attempt: u32::from(held[key].checks) + 1,
            time: held[key].since,
            message,
            _reservation: planned.reservation,
        };
        self.outputs.push(Output::Check(planned.client, Box::new(check)));
    }
}
