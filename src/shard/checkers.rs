//! The connections that can answer checks, on any core. Each shard has its own list.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::Backlog;
use super::watches::Queue;
use super::window::{Pulse, Window};
use crate::model::ClientId;
use crate::timer::TimerKey;

/// Never reused, short of 2^32 registrations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct CheckerId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckerKind {
    Answering,
    /// If it stays connected for an interval and says nothing, that spends a check.
    SilentWhenUnknown,
    /// It is asked only while the group has no checker of another kind.
    StandIn,
}

/// One connection in its role for one producer group.
pub(super) struct Checker {
    pub client: ClientId,
    pub kind: CheckerKind,
    pub group: Arc<str>,
    pub backlog: Backlog,
    pub window: Window,
    /// Due, and waiting for room in the window.
    pub waiting: Queue,
    pub asked: Queue,
    pub retry: Option<TimerKey>,
    topics: HashSet<Arc<str>>,
    is_ready: bool,
}

#[derive(Default)]
pub(super) struct Checkers {
    checkers: HashMap<CheckerId, Checker>,
    by_group: HashMap<Arc<str>, Vec<CheckerId>>,
    by_client: HashMap<ClientId, Vec<CheckerId>>,
    /// Those that may have both work and room.
    ready: VecDeque<CheckerId>,
    last_id: u32,
}

impl Checkers {
    pub fn get(&self, id: CheckerId) -> Option<&Checker> {
        self.checkers.get(&id)
    }

    pub fn of_client(&self, client: ClientId) -> &[CheckerId] {
        self.by_client.get(&client).map_or(&[], Vec::as_slice)
    }

    pub fn of_group(&self, group: &str) -> &[CheckerId] {
        self.by_group.get(group).map_or(&[], Vec::as_slice)
    }

    pub fn find(&self, client: ClientId, group: &str) -> Option<CheckerId> {
        self.of_client(client).iter().copied().find(|&id| *self[id].group == *group)
    }

    pub fn add(
        &mut self,
        (client, kind): (ClientId, CheckerKind),
        group: Arc<str>,
        topic: Option<Arc<str>>,
        backlog: Backlog,
        pulse: Pulse,
    ) {
        let id = self.find(client, &group).unwrap_or_else(|| {
            self.last_id = self.last_id.wrapping_add(1);
            let id = CheckerId(self.last_id);
            self.by_group.entry(group.clone()).or_default().push(id);
            self.by_client.entry(client).or_default().push(id);
            let (window, (waiting, asked, topics)) = (Window::new(pulse), Default::default());
            let checker =
                Checker { client, kind, group, backlog, window, waiting, asked, retry: None, topics, is_ready: false };
            self.checkers.insert(id, checker);
            id
        });
        self[id].topics.extend(topic);
        self.mark_ready(id);
    }

    pub fn remove(&mut self, id: CheckerId) -> Checker {
        let checker = self.checkers.remove(&id).expect("the id came from this list");
        forget(&mut self.by_client, &checker.client, id);
        forget(&mut self.by_group, &checker.group, id);
        let others = [self.of_group(&checker.group), self.of_client(checker.client)].concat();
        others.into_iter().for_each(|other| self.mark_ready(other));
        checker
    }

    /// Whom to ask on a message's `turn`: its sender, then the others that used its topic, then the rest of its group.
    /// `spread` shares different messages out among equals.
    pub fn choose(&self, group: &str, topic: &str, sender: ClientId, turn: u16, spread: u64) -> Option<CheckerId> {
        if let Some(id) = self.find(sender, group).filter(|_| turn == 0) {
            return Some(id);
        }
        let members = self.of_group(group);
        let rank = |id: CheckerId| match &self[id] {
            checker if checker.kind == CheckerKind::StandIn => 3,
            checker if checker.client == sender => 0,
            checker if checker.topics.contains(topic) => 1,
            _ => 2,
        };
        let Some(mut skip) = usize::from(turn).checked_rem(members.iter().filter(|&&id| rank(id) < 3).count()) else {
            return members.get((spread as usize).checked_rem(members.len())?).copied();
        };
        (0..3).find_map(|wanted| {
            let mut equals = members.iter().copied().filter(|&id| rank(id) == wanted);
            let count = equals.clone().count();
            if skip >= count {
                skip -= count;
                return None;
            }
            equals.nth((skip + spread as usize % count) % count)
        })
    }

    pub fn mark_ready(&mut self, id: CheckerId) {
        if let Some(checker) = self.checkers.get_mut(&id).filter(|checker| !checker.is_ready) {
            checker.is_ready = true;
            self.ready.push_back(id);
        }
    }

    pub fn pop_ready(&mut self) -> Option<CheckerId> {
        let id = std::iter::from_fn(|| self.ready.pop_front()).find(|id| self.checkers.contains_key(id))?;
        self[id].is_ready = false;
        Some(id)
    }

    pub fn any_ready(&self) -> bool {
        !self.ready.is_empty()
    }
}

fn forget<K: Eq + std::hash::Hash>(lists: &mut HashMap<K, Vec<CheckerId>>, key: &K, id: CheckerId) {
    let list = lists.get_mut(key).expect("a checker is in both lists");
    list.retain(|&other| other != id);
    if list.is_empty() {
        lists.remove(key);
    }
}

impl Index<CheckerId> for Checkers {
    type Output = Checker;

    fn index(&self, id: CheckerId) -> &Checker {
        &self.checkers[&id]
    }
}

impl IndexMut<CheckerId> for Checkers {
    fn index_mut(&mut self, id: CheckerId) -> &mut Checker {
        self.checkers.get_mut(&id).expect("the checker is connected")
    }
}
