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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// Of one producer group. Each list is sorted.
#[derive(Default)]
struct Members {
    all: Vec<CheckerId>,
    /// Those that are no stand-ins.
    own: Vec<CheckerId>,
    /// Those of `own` that have used the topic.
    by_topic: HashMap<Arc<str>, Vec<CheckerId>>,
}

#[derive(Default)]
pub(super) struct Checkers {
    checkers: HashMap<CheckerId, Checker>,
    by_group: HashMap<Arc<str>, Members>,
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
        self.by_group.get(group).map_or(&[], |members| &members.all)
    }

    /// Those that are no stand-ins, and whether there are others.
    pub fn count(&self, group: &str) -> (usize, bool) {
        self.by_group.get(group).map_or((0, false), |it| (it.own.len(), it.own.len() < it.all.len()))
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
            let members = self.by_group.entry(group.clone()).or_default();
            insert(&mut members.all, id);
            if kind != CheckerKind::StandIn {
                insert(&mut members.own, id);
            }
            self.by_client.entry(client).or_default().push(id);
            let (window, (waiting, asked, topics)) = (Window::new(pulse), Default::default());
            let checker =
                Checker { client, kind, group, backlog, window, waiting, asked, retry: None, topics, is_ready: false };
            self.checkers.insert(id, checker);
            id
        });
        let checker = self.checkers.get_mut(&id).expect("it was found or added");
        if let Some(topic) =
            topic.filter(|it| checker.kind != CheckerKind::StandIn && checker.topics.insert(it.clone()))
        {
            let members = self.by_group.get_mut(&checker.group).expect("a checker is in its group's lists");
            insert(members.by_topic.entry(topic).or_default(), id);
        }
        self.mark_ready(id);
    }

    pub fn remove(&mut self, id: CheckerId) -> Checker {
        let checker = self.checkers.remove(&id).expect("the id came from this list");
        forget(&mut self.by_client, &checker.client, id);
        let members = self.by_group.get_mut(&checker.group).expect("a checker is in its group's lists");
        [&mut members.all, &mut members.own].into_iter().for_each(|list| list.retain(|&other| other != id));
        checker.topics.iter().for_each(|topic| forget(&mut members.by_topic, topic, id));
        if members.all.is_empty() {
            self.by_group.remove(&checker.group);
        }
        let others = [self.of_group(&checker.group), self.of_client(checker.client)].concat();
        others.into_iter().for_each(|other| self.mark_ready(other));
        checker
    }

    /// Whom to ask on a message's `turn`: its sender, then the others that used its topic, then the rest of its group.
    /// `spread` shares different messages out among equals.
    pub fn choose(&self, group: &str, topic: &str, sender: ClientId, turn: u16, spread: u64) -> Option<CheckerId> {
        let sender = self.find(sender, group);
        if sender.is_some() && turn == 0 {
            return sender;
        }
        let Members { all, own, by_topic } = self.by_group.get(group)?;
        let Some(mut skip) = usize::from(turn).checked_rem(own.len()) else {
            return Some(all[spread as usize % all.len()]);
        };
        let sender = sender.filter(|&id| self[id].kind != CheckerKind::StandIn);
        let (sender, users) = (sender.as_slice(), by_topic.get(topic).map_or(&[][..], Vec::as_slice));
        let (among_users, among_rest) = sender.split_at(sender.partition_point(|id| users.binary_search(id).is_ok()));
        let ranks = [(sender, [&[][..]; 2]), (users, [among_users, &[]]), (own, [users, among_rest])];
        ranks.into_iter().find_map(|(list, left_out)| {
            let count = list.len() - left_out[0].len() - left_out[1].len();
            if skip >= count {
                skip -= count;
                return None;
            }
            Some(nth_without(list, left_out, (skip + spread as usize % count) % count))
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

fn insert(sorted: &mut Vec<CheckerId>, id: CheckerId) {
    sorted.insert(sorted.partition_point(|&other| other < id), id);
}

/// All are sorted, and what is `left_out` are separate parts of the `list`.
fn nth_without(list: &[CheckerId], left_out: [&[CheckerId]; 2], nth: usize) -> CheckerId {
    let up_to = |list: &[CheckerId], id: &CheckerId| list.partition_point(|other| other <= id);
    list[list.partition_point(|id| up_to(list, id) - up_to(left_out[0], id) - up_to(left_out[1], id) <= nth)]
}

fn forget<K: Eq + std::hash::Hash>(lists: &mut HashMap<K, Vec<CheckerId>>, key: &K, id: CheckerId) {
    let list = lists.get_mut(key).expect("a checker is in its lists");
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

#[cfg(test)]
mod tests {
    use super::*;

    /// In the order of the turns, for one spread.
    fn ranked(checkers: &Checkers, topic: &str, sender: ClientId, spread: usize) -> Vec<CheckerId> {
        let rank = |id: CheckerId| match &checkers[id] {
            checker if checker.kind == CheckerKind::StandIn => 3,
            checker if checker.client == sender => 0,
            checker if checker.topics.contains(topic) => 1,
            _ => 2,
        };
        let with_rank = |wanted| {
            let mut equals = Vec::from_iter(checkers.of_group("g").iter().copied().filter(|&id| rank(id) == wanted));
            let first = spread.checked_rem(equals.len()).unwrap_or(0);
            equals.rotate_left(first);
            equals
        };
        let own = [0, 1, 2].map(with_rank).concat();
        if own.is_empty() { with_rank(3).into_iter().take(1).collect() } else { own }
    }

    #[test]
    fn the_turns_go_to_the_sender_the_topics_users_and_the_rest_as_checkers_come_and_go() {
        let (mut random, mut checkers) = (fastrand::Rng::with_seed(1), Checkers::default());
        for _ in 0..5000 {
            let [client, sender] = [(); 2].map(|()| ClientId::new(0, random.u64(..8)));
            let (topic, spread, turn) = (["a", "b", "c"][random.usize(..3)], random.usize(..100), random.u16(1..20));
            let kind = if random.u8(..4) == 0 { CheckerKind::StandIn } else { CheckerKind::Answering };
            match checkers.find(client, "g") {
                Some(id) if random.bool() => drop(checkers.remove(id)),
                _ => {
                    let used = random.bool().then(|| topic.into());
                    checkers.add((client, kind), "g".into(), used, Backlog::default(), Pulse::default());
                }
            }
            let expected = ranked(&checkers, topic, sender, spread).into_iter().cycle().nth(turn.into());
            assert_eq!(checkers.choose("g", topic, sender, turn, spread as u64), expected);
        }
        checkers.of_group("g").to_vec().into_iter().for_each(|id| drop(checkers.remove(id)));
        assert!(checkers.by_group.is_empty());
    }
}
