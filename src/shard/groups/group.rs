//! One Kafka consumer group, by the classic protocol: all members join, their leader assigns, and each is told its part.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::calls::{GroupPhase, GroupReply, GroupView, Identity, Join, MemberView, Profile};
use crate::model::{GroupFault, Millis, Refusal, limits};
use crate::shard::{Caller, Reply};

const SESSION_TIMEOUTS: RangeInclusive<Millis> = 1000..=30 * 60_000;
/// The members of a new group often start together, and should not each cause a rebalance.
const GATHER_FOR: Millis = 250;
/// What a member takes besides its texts.
const MEMBER_BYTES: usize = 256;

/// The time of a call, and what comes of it.
pub(in crate::shard) struct Turn {
    pub now: Millis,
    pub replies: Vec<(Caller, Result<Reply, Refusal>)>,
    /// Whether the group has come to a state that has to outlast a restart.
    pub must_save: bool,
}

impl Turn {
    fn reply(&mut self, caller: Option<Caller>, reply: Result<GroupReply, GroupFault>) {
        self.replies
            .extend(caller.map(|caller| (caller, reply.map(|it| Reply::Group(Box::new(it))).map_err(Into::into))));
    }
}

#[derive(Serialize, Deserialize)]
struct Member {
    instance: Option<Arc<str>>,
    profile: Profile,
    assignment: Bytes,
    #[serde(skip)]
    heard_at: Millis,
    /// Its join or its sync, whichever the phase waits for. It does not expire meanwhile.
    #[serde(skip)]
    waiting: Option<Caller>,
}

impl Member {
    fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        self.profile.protocols.iter().find(|(name, _)| **name == *protocol).map(|(_, subscription)| subscription)
    }

    fn expires_at(&self) -> Option<Millis> {
        self.waiting.is_none().then_some(self.heard_at + self.profile.session_timeout)
    }
}

impl Profile {
    fn size(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, subscription)| 64 + name.len() + subscription.len());
        MEMBER_BYTES + 2 * self.client_id.len() + protocols.sum::<usize>()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Group {
    phase: GroupPhase,
    generation: i32,
    protocol_type: Arc<str>,
    protocol: Arc<str>,
    leader: Arc<str>,
    members: BTreeMap<Arc<str>, Member>,
    /// The member ids of the static members, by instance id.
    instances: BTreeMap<Arc<str>, Arc<str>>,
    /// The ids that have been given out and have not joined yet, each until when it may.
    #[serde(skip)]
    invited: BTreeMap<Arc<str>, Millis>,
    /// When a rebalance goes on without those that are late.
    #[serde(skip)]
    patience: Option<Millis>,
    #[serde(skip)]
    gathers_until: Option<Millis>,
}

impl Group {
    /// Each member gets a whole session to find the broker again. A rebalance starts anew.
    pub fn resume(&mut self, turn: &mut Turn) {
        self.members.values_mut().for_each(|member| member.heard_at = turn.now);
        if self.phase != GroupPhase::Stable {
            self.phase = GroupPhase::Stable;
            self.rebalance(turn);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.members.keys()
    }

    pub fn size(&self) -> usize {
        let members = self.members.values().map(|member| member.profile.size() + member.assignment.len());
        members.sum::<usize>() + self.invited.len() * MEMBER_BYTES
    }

    /// What it would gain by a join, or by assignments of that size.
    pub fn growth_by_join(&self, Join { identity, profile, .. }: &Join) -> usize {
        let id = identity.instance.as_ref().and_then(|it| self.instances.get(it)).unwrap_or(&identity.member);
        profile.size().saturating_sub(self.members.get(id).map_or(0, |known| known.profile.size()))
    }

    pub fn growth_by_assignments(&self, bytes: usize) -> usize {
        bytes.saturating_sub(self.members.values().map(|member| member.assignment.len()).sum())
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.members
            .values()
            .filter_map(Member::expires_at)
            .chain(self.invited.values().copied())
            .chain(self.patience)
            .chain(self.gathers_until)
            .min()
    }

    pub fn view(&self, with_members: bool) -> GroupView {
        let view = |(id, member): (&Arc<str>, &Member)| MemberView {
            id: id.clone(),
            instance: member.instance.clone(),
            client_id: member.profile.client_id.clone(),
            host: member.profile.host.clone(),
            subscription: member.subscription(&self.protocol).cloned().unwrap_or_default(),
            assignment: member.assignment.clone(),
        };
        let Self { phase, generation, .. } = *self;
        let [protocol_type, protocol, leader] = [&self.protocol_type, &self.protocol, &self.leader].map(Arc::clone);
        let members = self.members.iter().take_while(|_| with_members).map(view).collect();
        GroupView { phase, generation, protocol_type, protocol, leader, members }
    }

    pub fn join(&mut self, caller: Caller, join: Join, turn: &mut Turn) -> Result<(), Refusal> {
        let Join { identity, fresh_id, takes_invitation, protocol_type, profile } = join;
        let replaced = identity
            .instance
            .as_ref()
            .and_then(|it| self.instances.get(it))
            .filter(|_| identity.member.is_empty())
            .cloned();
        self.check_profile(replaced.as_ref().unwrap_or(&identity.member), &protocol_type, &profile)?;
        let id = match &replaced {
            Some(old) => self.replace(old, fresh_id, turn),
            None if identity.member.is_empty() => {
                let count = self.members.len() + self.invited.len();
                Refusal::unless_room(count, limits::MEMBERS_PER_GROUP, "members of a consumer group")?;
                if takes_invitation && identity.instance.is_none() {
                    self.invited.insert(fresh_id.clone(), turn.now + profile.session_timeout);
                    turn.reply(Some(caller), Ok(GroupReply::Invited(fresh_id)));
                    return Ok(());
                }
                fresh_id
            }
            None if identity.instance.is_none() && self.invited.remove(&identity.member).is_some() => identity.member,
            None => self.find(&identity).map(|_| ()).map(|()| identity.member)?,
        };
        self.protocol_type = protocol_type;
        self.instances.extend(identity.instance.clone().map(|instance| (instance, id.clone())));
        let is_unchanged = self.members.get(&id).is_some_and(|known| known.profile.protocols == profile.protocols);
        let known = self.members.remove(&id).map(|it| (it.instance, it.assignment, it.waiting));
        let (instance, assignment, waiting) = known.unwrap_or((identity.instance, Bytes::new(), None));
        turn.reply(waiting, Err(GroupFault::Rebalancing));
        let member = Member { instance, profile, assignment, heard_at: turn.now, waiting: None };
        self.members.insert(id.clone(), member);

        let keeps_generation = match self.phase {
            GroupPhase::Stable if replaced.is_some() => self.choose_protocol() == self.protocol,
            // A leader joins again when it wants to assign anew.
            GroupPhase::Stable => is_unchanged && id != self.leader,
            GroupPhase::CompletingRebalance => is_unchanged && replaced.is_none(),
            GroupPhase::Empty | GroupPhase::PreparingRebalance => false,
        };
        if keeps_generation {
            turn.must_save |= replaced.is_some();
            let replaced_leader = replaced.filter(|_| id == self.leader);
            turn.reply(Some(caller), Ok(self.joined(&id, replaced_leader)));
        } else {
            if self.phase == GroupPhase::Empty {
                self.gathers_until = Some(turn.now + GATHER_FOR);
            }
            self.rebalance(turn);
            self.members.entry(id).and_modify(|member| member.waiting = Some(caller));
            self.proceed(turn);
        }
        Ok(())
    }

    pub fn sync(
        &mut self,
        caller: Caller,
        identity: &Identity,
        assignments: Vec<(Arc<str>, Bytes)>,
        expects: [Option<Arc<str>>; 2],
        turn: &mut Turn,
    ) -> Result<(), GroupFault> {
        self.heartbeat(identity, turn.now)?;
        let is_other = |(expected, own): (&Option<Arc<str>>, &Arc<str>)| expected.as_ref().is_some_and(|it| it != own);
        if expects.iter().zip([&self.protocol_type, &self.protocol]).any(is_other) {
            return Err(GroupFault::InconsistentProtocol);
        }
        turn.reply(self.find(identity)?.waiting.replace(caller), Err(GroupFault::Rebalancing));
        if self.phase == GroupPhase::CompletingRebalance && identity.member == self.leader {
            self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
            for (id, assignment) in assignments {
                self.members.entry(id).and_modify(|member| member.assignment = assignment);
            }
            (self.phase, self.patience, turn.must_save) = (GroupPhase::Stable, None, true);
        }
        if self.phase == GroupPhase::Stable {
            for member in self.members.values_mut().filter(|member| member.waiting.is_some()) {
                let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
                let assigned = GroupReply::Assigned { protocol_type, protocol, assignment: member.assignment.clone() };
                member.heard_at = turn.now;
                turn.reply(member.waiting.take(), Ok(assigned));
            }
        }
        Ok(())
    }

    pub fn heartbeat(&mut self, identity: &Identity, now: Millis) -> Result<(), GroupFault> {
        self.check_current(identity, now)?;
        if self.phase == GroupPhase::PreparingRebalance { Err(GroupFault::Rebalancing) } else { Ok(()) }
    }

    /// An operator may name a static member by its instance alone.
    pub fn leave(&mut self, identity: &Identity, turn: &mut Turn) -> Result<(), GroupFault> {
        if self.invited.remove(&identity.member).is_none() {
            let by_instance =
                identity.instance.as_ref().and_then(|it| self.instances.get(it)).filter(|_| identity.member.is_empty());
            let member = by_instance.unwrap_or(&identity.member).clone();
            self.find(&Identity { member: member.clone(), ..identity.clone() })?;
            self.remove(|id, _| *id == *member, turn);
        }
        self.proceed(turn);
        Ok(())
    }

    pub fn check_commit(&mut self, identity: &Identity, in_transaction: bool, now: Millis) -> Result<(), GroupFault> {
        if identity.generation < 0 && (self.members.is_empty() || (in_transaction && identity.member.is_empty())) {
            return Ok(());
        }
        self.check_current(identity, now)?;
        match self.phase == GroupPhase::CompletingRebalance && !in_transaction {
            true => Err(GroupFault::Rebalancing),
            false => Ok(()),
        }
    }

    /// Does what has come due.
    pub fn expire(&mut self, turn: &mut Turn) {
        let now = turn.now;
        self.invited.retain(|_, until| *until > now);
        self.remove(|_, member| member.expires_at().is_some_and(|time| time <= now), turn);
        if self.phase == GroupPhase::CompletingRebalance && self.patience.is_some_and(|time| time <= now) {
            self.remove(|_, member| member.waiting.is_none(), turn);
        }
        self.proceed(turn);
    }

    fn check_profile(&self, id: &str, protocol_type: &str, profile: &Profile) -> Result<(), GroupFault> {
        if !SESSION_TIMEOUTS.contains(&profile.session_timeout) {
            return Err(GroupFault::IllegalSessionTimeout);
        }
        let others = || self.members.iter().filter(|(other, _)| ***other != *id).map(|(_, member)| member);
        let is_shared = |(name, _): &(Arc<str>, _)| others().all(|member| member.subscription(name).is_some());
        let is_same_type =
            !protocol_type.is_empty() && (others().next().is_none() || *protocol_type == *self.protocol_type);
        (is_same_type && profile.protocols.iter().any(is_shared)).then_some(()).ok_or(GroupFault::InconsistentProtocol)
    }

    fn check_current(&mut self, identity: &Identity, now: Millis) -> Result<(), GroupFault> {
        let is_current = identity.generation == self.generation;
        let member = is_current.then_some(self.find(identity)?).ok_or(GroupFault::IllegalGeneration)?;
        member.heard_at = now;
        Ok(())
    }

    fn find(&mut self, identity: &Identity) -> Result<&mut Member, GroupFault> {
        match identity.instance.as_ref().map(|instance| self.instances.get(instance)) {
            Some(Some(id)) if *id != identity.member => Err(GroupFault::FencedInstance),
            Some(None) => Err(GroupFault::UnknownMember),
            _ => self.members.get_mut(&identity.member).ok_or(GroupFault::UnknownMember),
        }
    }

    /// A static member's new process takes the place of the old one, which is fenced.
    fn replace(&mut self, old: &Arc<str>, new: Arc<str>, turn: &mut Turn) -> Arc<str> {
        let mut member = self.members.remove(old).expect("each instance has a member");
        turn.reply(member.waiting.take(), Err(GroupFault::FencedInstance));
        self.members.insert(new.clone(), member);
        if self.leader == *old {
            self.leader = new.clone();
        }
        new
    }

    fn remove(&mut self, is_gone: impl Fn(&str, &Member) -> bool, turn: &mut Turn) {
        let gone: Vec<_> = self.members.extract_if(.., |id, member| is_gone(id, member)).collect();
        for (_, Member { instance, waiting, .. }) in &gone {
            instance.iter().for_each(|instance| drop(self.instances.remove(instance)));
            turn.reply(*waiting, Err(GroupFault::UnknownMember));
        }
        if !gone.is_empty() {
            self.rebalance(turn);
        }
    }

    fn rebalance(&mut self, turn: &mut Turn) {
        if std::mem::replace(&mut self.phase, GroupPhase::PreparingRebalance) != GroupPhase::PreparingRebalance {
            for member in self.members.values_mut().filter(|member| member.waiting.is_some()) {
                member.heard_at = turn.now;
                turn.reply(member.waiting.take(), Err(GroupFault::Rebalancing));
            }
            self.wait_anew(turn.now);
        }
    }

    fn wait_anew(&mut self, now: Millis) {
        self.patience = self.members.values().map(|member| now + member.profile.rebalance_timeout.max(1)).max();
    }

    /// Starts the next generation, if all have joined or the time is up.
    fn proceed(&mut self, turn: &mut Turn) {
        self.gathers_until.take_if(|time| *time <= turn.now);
        let have_joined = self.gathers_until.is_none()
            && self.invited.is_empty()
            && self.members.values().all(|member| member.waiting.is_some());
        let is_time_up = self.patience.is_none_or(|time| time <= turn.now);
        if self.phase != GroupPhase::PreparingRebalance || !(have_joined || is_time_up || self.members.is_empty()) {
            return;
        }
        // A static member keeps its place until its session ends.
        self.remove(|_, member| member.waiting.is_none() && member.instance.is_none(), turn);
        self.wait_anew(turn.now);
        if self.members.is_empty() {
            (self.phase, turn.must_save) = (GroupPhase::Empty, true);
        }
        let present = || self.members.iter().filter(|(_, member)| member.waiting.is_some()).map(|(id, _)| id);
        let Some(leader) = present().find(|id| **id == self.leader).or_else(|| present().next()).cloned() else {
            return;
        };
        (self.phase, self.leader, self.protocol) = (GroupPhase::CompletingRebalance, leader, self.choose_protocol());
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        for id in Vec::from_iter(self.members.keys().cloned()) {
            let (joined, member) = (self.joined(&id, None), self.members.get_mut(&id).expect("it was listed"));
            if member.waiting.is_some() {
                member.heard_at = turn.now;
                turn.reply(member.waiting.take(), Ok(joined));
            }
        }
    }

    /// Each member votes for its best of those that all have.
    fn choose_protocol(&self) -> Arc<str> {
        let any = self.members.values().take(1).flat_map(|member| &member.profile.protocols).map(|(name, _)| name);
        let shared = any.filter(|name| self.members.values().all(|member| member.subscription(name).is_some()));
        let mut votes: Vec<_> = shared.map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let best =
                member.profile.protocols.iter().find_map(|(name, _)| votes.iter().position(|(it, _)| *it == name));
            best.into_iter().for_each(|index| votes[index].1 += 1);
        }
        votes.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn joined(&self, id: &Arc<str>, replaced_leader: Option<Arc<str>>) -> GroupReply {
        GroupReply::Joined { member: id.clone(), group: self.view(*id == self.leader), replaced_leader }
    }
}
