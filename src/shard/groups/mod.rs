//! Kafka's consumer groups on this shard. A group is logged each time that it has settled, and its members hear of that
//! only afterwards. So a restart causes no rebalance.

mod calls;
mod group;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

pub use calls::{GroupCall, GroupPhase, GroupReply, GroupView, Identity, Join, MemberView, Profile};
use group::{Group, Turn};
use slab::Slab;

use super::requests::Postponed;
use super::{Caller, Reply, Shard, Timer};
use crate::model::{GroupFault, Millis, Refusal, limits};
use crate::state::change::Change;
use crate::timer::{TimerKey, Wheel};

#[derive(Default)]
struct Entry {
    name: Arc<str>,
    group: Group,
    size: usize,
    /// It may be early, as a heartbeat does not move it.
    timer: Option<TimerKey>,
}

#[derive(Default)]
pub(super) struct Groups {
    entries: Slab<Entry>,
    by_name: BTreeMap<Arc<str>, usize>,
    size: usize,
}

impl Groups {
    pub fn load<'a>(
        &mut self,
        saved: impl Iterator<Item = (&'a Arc<str>, &'a [u8])>,
        now: Millis,
        wheel: &mut Wheel<Timer>,
    ) {
        for (name, bytes) in saved {
            let key = self.key(name);
            self.entries[key].group = postcard::from_bytes(bytes).expect("this release wrote it");
            self.entries[key].group.resume(&mut Turn { now, replies: Vec::new(), must_save: false });
            self.tidy(key, wheel);
        }
    }

    pub fn names(&self, group: &str) -> impl Iterator<Item = &Arc<str>> {
        self.get(group).into_iter().flat_map(Group::names)
    }

    /// By name.
    pub fn after(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        self.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(name, _)| name)
    }

    pub fn check_commit(
        &mut self,
        group: &str,
        identity: &Identity,
        in_transaction: bool,
        now: Millis,
    ) -> Result<(), GroupFault> {
        match self.by_name.get(group) {
            Some(&key) => self.entries[key].group.check_commit(identity, in_transaction, now),
            None => Group::default().check_commit(identity, in_transaction, now),
        }
    }

    fn get(&self, group: &str) -> Option<&Group> {
        Some(&self.entries[*self.by_name.get(group)?].group)
    }

    fn key(&mut self, name: &str) -> usize {
        self.by_name.get(name).copied().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            let key = self.entries.insert(Entry { name: name.clone(), ..Entry::default() });
            self.by_name.insert(name, key);
            key
        })
    }

    fn room_for(&self, key: usize, bytes: usize) -> Result<(), Refusal> {
        Refusal::unless_room(self.entries[key].size + bytes, limits::GROUP_BYTES, "bytes of one consumer group")?;
        Refusal::unless_room(self.size + bytes, limits::GROUP_BYTES_PER_SHARD, "bytes of consumer groups on one shard")
    }

    /// After a change.
    fn tidy(&mut self, key: usize, wheel: &mut Wheel<Timer>) {
        let Entry { name, group, size, timer } = &mut self.entries[key];
        self.size = self.size + group.size() - std::mem::replace(size, group.size());
        timer.take().into_iter().for_each(|timer| wheel.cancel(timer));
        *timer = group.deadline().map(|deadline| wheel.set(deadline, Timer::Group(key as u32)));
        if group.is_empty() {
            self.by_name.remove(name);
            self.entries.remove(key);
        }
    }
}

impl Shard {
    /// None if the reply comes later.
    pub(super) fn call_group(&mut self, caller: Caller, name: &str, call: GroupCall) -> Result<Option<Reply>, Refusal> {
        let (groups, mut turn) = (&mut self.groups, Turn { now: self.now, replies: Vec::new(), must_save: false });
        let known = groups.by_name.get(name).copied().ok_or(GroupFault::UnknownMember);
        let (key, result) = match call {
            GroupCall::Heartbeat(identity) => {
                groups.entries[known?].group.heartbeat(&identity, turn.now)?;
                return Ok(Some(Reply::Done));
            }
            GroupCall::Describe => {
                let has_others = self.state.offsets.has_group(name) || self.members.has_group(name);
                let view = groups.get(name).map(|group| group.view(true)).or(has_others.then(GroupView::default));
                return Ok(Some(Reply::Group(Box::new(GroupReply::Described(view.ok_or(GroupFault::NotFound)?)))));
            }
            GroupCall::Join(_) if self.members.has_group(name) => return Err(GroupFault::InconsistentProtocol.into()),
            GroupCall::Join(join) => {
                let key = groups.key(name);
                let room = groups.room_for(key, groups.entries[key].group.growth_by_join(&join));
                (key, room.and_then(|()| groups.entries[key].group.join(caller, join, &mut turn)))
            }
            GroupCall::Sync { identity, assignments, expects } => {
                let key = known?;
                let bytes = assignments.iter().map(|(_, assignment)| assignment.len()).sum();
                groups.room_for(key, groups.entries[key].group.growth_by_assignments(bytes))?;
                (
                    key,
                    groups.entries[key]
                        .group
                        .sync(caller, &identity, assignments, expects, &mut turn)
                        .map_err(Into::into),
                )
            }
            GroupCall::Leave(identity) => {
                groups.entries[known?].group.leave(&identity, &mut turn)?;
                turn.replies.push((caller, Ok(Reply::Done)));
                (known?, Ok(()))
            }
        };
        self.conclude(key, turn);
        result.map(|()| None)
    }

    pub(super) fn expire_group(&mut self, key: u32) {
        let mut turn = Turn { now: self.now, replies: Vec::new(), must_save: false };
        self.groups.entries[key as usize].group.expire(&mut turn);
        self.conclude(key as usize, turn);
    }

    pub(super) fn ensure_no_members(&self, group: &str) -> Result<(), GroupFault> {
        self.member_names(group, None).is_empty().then_some(()).ok_or(GroupFault::NotEmpty)
    }

    fn conclude(&mut self, key: usize, turn: Turn) {
        if turn.must_save {
            let (Entry { name, group, .. }, mut record) = (&self.groups.entries[key], Vec::new());
            Change::SaveGroup(name).encode(&mut record);
            if group.names().next().is_some() {
                postcard::to_extend(group, &mut record).expect("it is plain data");
            }
            self.stage_bytes(&record, None);
            self.journal.hurry();
        }
        self.groups.tidy(key, &mut self.wheel);
        turn.replies.into_iter().for_each(|(caller, reply)| self.postpone(caller, Postponed::Reply(reply)));
    }
}
