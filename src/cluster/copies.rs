//! The next step from the copies that a shard has to those that it should have.
//!
//! A copy starts as a learner, and gets a vote when it has caught up. A voter loses its vote only to another, or when all
//! that are to vote do. No step is taken that would leave the running voters without a majority.

use std::collections::{BTreeMap, BTreeSet};

use super::bulletin::Group;
use super::raft::ReplicaId;
use crate::model::NodeId;

/// In entries. A copy that is no further behind has caught up.
const NEAR: u64 = 256;

pub(super) struct Situation<'a> {
    pub group: &'a Group,
    /// Whether a change of voters has been left half done.
    pub is_joint: bool,
    /// The nodes that are to vote, and all that are to have a copy.
    pub placement: &'a [NodeId],
    pub holders: &'a BTreeSet<NodeId>,
    /// The copy that each node has which is being heard.
    pub running: &'a BTreeMap<NodeId, ReplicaId>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    AddLearner(ReplicaId),
    SetVoters(BTreeSet<ReplicaId>),
    RemoveLearner(ReplicaId),
}

impl Situation<'_> {
    pub fn has_caught_up(&self, id: ReplicaId) -> bool {
        let matched = self.group.members.iter().find(|member| member.id == id).and_then(|member| member.matched);
        self.is_running(id) && matched.is_some_and(|matched| matched + NEAR >= self.group.last_index)
    }

    fn is_running(&self, id: ReplicaId) -> bool {
        self.running.get(&id.node()) == Some(&id)
    }

    pub fn voters(&self) -> impl Iterator<Item = ReplicaId> {
        self.group.members.iter().filter(|member| member.is_voter).map(|member| member.id)
    }

    pub fn next_step(&self) -> Option<Step> {
        let (members, voters) = (&self.group.members, BTreeSet::from_iter(self.voters()));
        let mut wanted = voters.clone();
        for id in self.placement.iter().filter_map(|node| self.running.get(node)).filter(|&&id| self.has_caught_up(id))
        {
            wanted.retain(|other| other.node() != id.node());
            wanted.insert(*id);
        }
        let with_majority =
            |voters: &BTreeSet<_>| 2 * voters.iter().filter(|&&id| self.has_caught_up(id)).count() > voters.len();
        let placed = BTreeSet::from_iter(wanted.iter().copied().filter(|id| self.placement.contains(&id.node())));
        let is_whole = self.placement.iter().all(|&node| placed.iter().any(|id| id.node() == node));
        let wanted = if is_whole && with_majority(&placed) { placed } else { wanted };
        if (self.is_joint || wanted != voters) && with_majority(&wanted) {
            return Some(Step::SetVoters(wanted));
        }
        let is_member = |id: ReplicaId| members.iter().any(|member| member.id == id);
        let stranger = self.holders.iter().filter_map(|node| self.running.get(node)).find(|&&id| !is_member(id));
        let is_needless = |id: &ReplicaId| {
            let is_outlived = self.running.get(&id.node()).is_some_and(|running| running != id && is_member(*running));
            is_outlived || !self.holders.contains(&id.node())
        };
        let needless = || members.iter().filter(|member| !member.is_voter).map(|member| member.id).find(is_needless);
        stranger.map(|&id| Step::AddLearner(id)).or_else(|| needless().map(Step::RemoveLearner))
    }
}
