//! The deadlines of held messages, and asking producers about the pending ones.
//!
//! A pending message that falls due is given to one checker, waits for room in that checker's window, and is asked.
//! If an interval passes and that checker is not working its way towards it, the message moves on to the next one.
//! With no checker connected it is overdue: it has no timer, costs nothing, and is asked when one appears.
//! None of this is logged. Only an answer is, so absence spends no check, and silence only where it means "unknown".

use std::sync::Arc;

use foldhash::HashMap;

use super::backlog::Reservation;
use super::checkers::{CheckerId, CheckerKind, Checkers};
use super::watches::{Queue, Stage, Watches};
use super::{Backlog, Pulse, Settings, Timer};
use crate::model::{ClientId, Decider, Millis, Waiting, limits};
use crate::state::{Held, HeldKey, HeldMessages, Status};
use crate::storage::Location;
use crate::timer::Wheel;

/// How soon to look again at a checker that has not yet read what it was sent.
const BACKLOG_RETRY: Millis = 10;
/// More than this are of checkers that never answer.
const OVERTAKEN: usize = 16_384;

/// The parts of the shard that check-back works with.
pub(super) struct Scope<'a> {
    pub held: &'a HeldMessages,
    pub wheel: &'a mut Wheel<Timer>,
    pub now: Millis,
}

/// A check that has its slot in a window, and needs its message read.
pub(super) struct PlannedCheck {
    pub client: ClientId,
    pub checker: CheckerId,
    pub sequence: u64,
    pub location: Location,
    pub reservation: Reservation,
}

#[derive(PartialEq, Eq)]
#[must_use]
pub(super) enum Due {
    Handled,
    /// It is to be logged as the answer "unknown".
    SilenceCounts,
}

pub(super) struct CheckBack {
    settings: Settings,
    watches: Watches,
    checkers: Checkers,
    overdue: HashMap<Arc<str>, Queue>,
    /// Who was asked about each sequence that another has decided since.
    overtaken: HashMap<u64, CheckerId>,
}

impl CheckBack {
    pub fn new(settings: Settings) -> Self {
        let (watches, checkers, overdue, overtaken) = Default::default();
        Self { settings, watches, checkers, overdue, overtaken }
    }

    pub fn watch(&mut self, key: HeldKey, sender: ClientId, scope: &mut Scope<'_>) {
        self.watches.begin(key, sender);
        self.schedule(key, scope);
    }

    /// The message's status has changed, or a check of it was answered "unknown".
    pub fn changed(&mut self, key: HeldKey, scope: &mut Scope<'_>) {
        self.move_on(key);
        // The interval has passed in that silence.
        match self.watches[key].stage == Stage::Silent && scope.held[key].status == Status::Pending {
            true => self.assign(key, scope),
            false => self.schedule(key, scope),
        }
    }

    pub fn forget(&mut self, key: HeldKey, wheel: &mut Wheel<Timer>) {
        self.watches.enter(key, Stage::NotDue);
        self.watches.set_timer(key, None, wheel);
    }

    /// An answer is on its way to the log. Applying it sets the next deadline, and until then there is nothing to ask.
    pub fn suspend(&mut self, key: HeldKey, sequence: u64, by: Decider, wheel: &mut Wheel<Timer>) {
        if let (Stage::Asked { checker, .. }, Decider::Sender | Decider::Operator) = (self.watches[key].stage, by) {
            if self.overtaken.len() == OVERTAKEN {
                self.overtaken.clear();
            }
            self.overtaken.insert(sequence, checker);
        }
        self.forget(key, wheel);
    }

    pub fn is_due(&self, key: HeldKey) -> bool {
        !matches!(self.watches[key].stage, Stage::NotDue | Stage::Silent)
    }

    /// The timer of a pending message has fired.
    pub fn due(&mut self, key: HeldKey, scope: &mut Scope<'_>) -> Due {
        if let Some(id) = self.checker_of(key) {
            self.checkers[id].window.update(scope.now);
        }
        let connected = |id| self.checkers.get(id);
        let an_interval_ago = scope.now.saturating_sub(self.settings.check_interval);
        let keeps_its_place = match self.watches[key].stage {
            Stage::NotDue | Stage::Overdue | Stage::Silent => false,
            Stage::Waiting(id) => connected(id).is_some_and(|checker| {
                checker.window.has_answered_since(an_interval_ago) || self.checkers.of_group(&checker.group).len() == 1
            }),
            Stage::Asked { checker, place, .. } => connected(checker).is_some_and(|checker| {
                checker.window.has_answered_since(an_interval_ago) && checker.window.is_before(place)
            }),
        };
        match self.checker_of(key).map(|id| (id, self.checkers[id].kind, self.watches[key].stage)) {
            _ if keeps_its_place => self.wait_an_interval(key, scope),
            Some((id, CheckerKind::SilentWhenUnknown, Stage::Asked { is_sent: true, .. })) => {
                self.take_back(id);
                self.watches.enter(key, Stage::Silent);
                return Due::SilenceCounts;
            }
            Some(_) => {
                self.move_on(key);
                self.assign(key, scope);
            }
            None => self.assign(key, scope),
        }
        Due::Handled
    }

    /// A checker's interval counts from now, however long the disk took.
    pub fn sent(&mut self, key: HeldKey, to: CheckerId, scope: &mut Scope<'_>) {
        if let Stage::Asked { checker, is_sent, .. } = &mut self.watches[key].stage
            && *checker == to
        {
            *is_sent = true;
            self.wait_an_interval(key, scope);
        }
    }

    pub fn failed(&mut self, client: ClientId, group: &str) {
        self.checkers.find(client, group).into_iter().for_each(|id| self.take_back(id));
    }

    /// A client has answered a check. `key` is the message, if it is still pending.
    pub fn answered(&mut self, client: ClientId, group: &str, sequence: u64, key: Option<HeldKey>, now: Millis) {
        // Java answers on another connection when the route gives a host name.
        let answerer = self.checkers.find(client, group).filter(|&id| self.checkers[id].window.unanswered() > 0);
        let asked = self.overtaken.remove(&sequence).filter(|&id| self.checkers.get(id).is_some());
        if let Some(id) = answerer.or(asked).or_else(|| self.checker_of(key?)) {
            self.checkers[id].window.answer(sequence, now);
            self.mark_connection_ready(id);
        }
    }

    /// A check will get no answer.
    pub fn take_back(&mut self, id: CheckerId) {
        if self.checkers.get(id).is_some() {
            self.checkers[id].window.take_back();
            self.mark_connection_ready(id);
        }
    }

    pub fn add_checker(
        &mut self,
        client: (ClientId, CheckerKind),
        group: Arc<str>,
        topic: Option<Arc<str>>,
        backlog: Backlog,
        pulse: Pulse,
    ) {
        self.checkers.add(client, group, topic, backlog, pulse);
    }

    /// Removes the client as a checker of one group, or of all. What it had not answered is overdue.
    pub fn remove_checker(&mut self, client: ClientId, group: Option<&str>, wheel: &mut Wheel<Timer>) {
        let mut ids = self.checkers.of_client(client).to_vec();
        ids.retain(|&id| group.is_none_or(|group| *self.checkers[id].group == *group));
        for id in ids {
            let checker = self.checkers.remove(id);
            checker.retry.into_iter().for_each(|timer| wheel.cancel(timer));
            let overdue = self.overdue.entry(checker.group.clone()).or_default();
            overdue.append(checker.asked, &self.watches);
            overdue.append(checker.waiting, &self.watches);
            if overdue.is_empty() {
                self.overdue.remove(&checker.group);
            }
        }
    }

    pub fn retry(&mut self, id: CheckerId) {
        self.checkers.mark_ready(id);
    }

    pub fn deadline(&self, held: &Held) -> Option<Millis> {
        // Frame times are rounded down, and no wait may end early.
        let after = |span: Millis| Some(held.since.saturating_add(span).saturating_add(1));
        match held.status {
            Status::Pending if held.checks == 0 => after(held.check_after().unwrap_or(self.settings.check_after)),
            Status::Pending => after(self.settings.check_interval),
            Status::Parked => None,
            Status::Withdrawn => after(self.settings.late_commit_window),
            Status::Delayed => Some(held.release_at),
        }
    }

    pub fn waiting(&self, key: HeldKey, held: &HeldMessages) -> Waiting {
        match self.watches[key].stage {
            Stage::NotDue => Waiting::Deadline,
            _ if self.checkers.of_group(held.group(key)).is_empty() => Waiting::Checker,
            Stage::Asked { .. } if self.checker_of(key).is_some() => Waiting::Answer,
            _ => Waiting::Turn,
        }
    }

    /// How many the group has besides stand-ins, and whether it has one of those.
    pub fn checkers_of(&self, group: &str) -> (usize, bool) {
        self.checkers.count(group)
    }

    pub fn has_work(&self) -> bool {
        self.checkers.any_ready()
    }

    /// Plans the checks that there is room for, in at most `budget` steps.
    pub fn plan(&mut self, mut budget: usize, scope: &mut Scope<'_>) -> Vec<PlannedCheck> {
        let mut planned = Vec::new();
        while budget > 0
            && let Some(id) = self.checkers.pop_ready()
        {
            budget -= 1;
            if self.step(id, scope, &mut planned) {
                self.checkers.mark_ready(id);
            }
        }
        planned
    }

    /// Asks a checker one thing, or hands out one overdue message of its group. False if neither can be done.
    fn step(&mut self, id: CheckerId, scope: &mut Scope<'_>, planned: &mut Vec<PlannedCheck>) -> bool {
        self.checkers[id].window.update(scope.now);
        let has_room = self.has_room(id);
        let checker = &mut self.checkers[id];
        if checker.waiting.is_empty() && !self.overdue.contains_key(&checker.group) {
            return false;
        }
        let window_opens = if has_room { scope.now } else { checker.window.opens_at() };
        let free_at = window_opens.max(scope.now + if checker.backlog.is_full() { BACKLOG_RETRY } else { 0 });
        if free_at > scope.now {
            let earlier = checker.retry.replace(scope.wheel.set(free_at, Timer::Checker(id)));
            earlier.into_iter().for_each(|timer| scope.wheel.cancel(timer));
            return false;
        }
        if let Some(key) = checker.waiting.pop(&self.watches) {
            let (sequence, location) = (scope.held[key].sequence, scope.held[key].envelopes.location);
            let place = checker.window.send(sequence, !has_room, scope.now);
            self.watches.enter(key, Stage::Asked { checker: id, place, is_sent: false });
            checker.asked.push(key, &self.watches);
            let reservation = checker.backlog.reserve(location.size());
            planned.push(PlannedCheck { client: checker.client, checker: id, sequence, location, reservation });
            self.wait_an_interval(key, scope);
        } else if let Some(key) = self.overdue.get_mut(&checker.group).and_then(|queue| queue.pop(&self.watches)) {
            self.assign(key, scope);
        } else {
            self.overdue.remove(&checker.group);
        }
        true
    }

    /// Each shard has its share of a connection's window, and each group on the connection its share of that.
    fn has_room(&self, id: CheckerId) -> bool {
        let window = limits::UNANSWERED_CHECKS_PER_CONNECTION / u32::from(self.settings.shards);
        let roles = self.checkers.of_client(self.checkers[id].client);
        let unanswered = |&id: &CheckerId| self.checkers[id].window.unanswered();
        let (own, share) = (unanswered(&id), (window / roles.len() as u32).max(1));
        // A group that filled the window while it was alone, and fell silent, must not shut out a later one.
        own < share && (roles.iter().map(unanswered).sum::<u32>() < window || own <= share / 16)
    }

    fn mark_connection_ready(&mut self, id: CheckerId) {
        let client = self.checkers[id].client;
        for index in 0..self.checkers.of_client(client).len() {
            self.checkers.mark_ready(self.checkers.of_client(client)[index]);
        }
    }

    fn assign(&mut self, key: HeldKey, scope: &mut Scope<'_>) {
        let (group, watch) = (scope.held.group(key), self.watches[key]);
        match self.checkers.choose(group, scope.held.topic(key), watch.sender, watch.turn, scope.held[key].sequence) {
            Some(id) => {
                self.watches.enter(key, Stage::Waiting(id));
                self.checkers[id].waiting.push(key, &self.watches);
                self.checkers.mark_ready(id);
                self.wait_an_interval(key, scope);
            }
            None => {
                self.watches.enter(key, Stage::Overdue);
                self.overdue.entry(group.clone()).or_default().push(key, &self.watches);
            }
        }
    }

    fn schedule(&mut self, key: HeldKey, scope: &mut Scope<'_>) {
        self.watches.enter(key, Stage::NotDue);
        self.watches.set_timer(key, self.deadline(&scope.held[key]), scope.wheel);
    }

    fn wait_an_interval(&mut self, key: HeldKey, scope: &mut Scope<'_>) {
        self.watches.set_timer(key, Some(scope.now.saturating_add(self.settings.check_interval)), scope.wheel);
    }

    fn move_on(&mut self, key: HeldKey) {
        self.watches[key].turn = self.watches[key].turn.wrapping_add(1);
    }

    /// The connected checker that has the message.
    fn checker_of(&self, key: HeldKey) -> Option<CheckerId> {
        match self.watches[key].stage {
            Stage::Waiting(checker) | Stage::Asked { checker, .. } => self.checkers.get(checker).map(|_| checker),
            Stage::NotDue | Stage::Overdue | Stage::Silent => None,
        }
    }
}
