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
    /// It keeps its vote, and hands over to one that then takes that.
    pub leader: ReplicaId,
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
        let placed = BTreeSet::from_iter(
            wanted.iter().copied().filter(|id| self.placement.contains(&id.node()) || *id == self.leader),
        );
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::bulletin::Member;

    /// Returns the voters when no step is left. Each copy catches up at once, and the lead goes to the placement's first.
    fn settle(voters: &[ReplicaId], placement: &[u16], running: &[ReplicaId]) -> Vec<ReplicaId> {
        let member = |id, is_voter| Member { id, is_voter, matched: running.contains(&id).then_some(9) };
        let members = voters.iter().map(|&id| member(id, true)).collect();
        let (mut group, mut leader) = (Group { last_index: 9, members, has_heir: false }, voters[0]);
        let placement = &Vec::from_iter(placement.iter().map(|&node| NodeId(node)));
        let (holders, running) =
            (&placement.iter().copied().collect(), &running.iter().map(|&id| (id.node(), id)).collect());
        for _ in 0..20 {
            let situation = Situation { leader, group: &group, is_joint: false, placement, holders, running };
            let heir = situation.voters().find(|id| id.node() == placement[0] && *id != leader);
            match (situation.next_step(), heir) {
                (Some(Step::AddLearner(id)), _) => group.members.push(member(id, false)),
                (Some(Step::RemoveLearner(id)), _) => group.members.retain(|it| it.id != id),
                (Some(Step::SetVoters(new)), _) => {
                    assert!(new.contains(&leader));
                    group.members.iter_mut().for_each(|it| it.is_voter = new.contains(&it.id));
                }
                (None, Some(heir)) => leader = heir,
                (None, None) => return BTreeSet::from_iter(group.members.iter().map(|it| it.id)).into_iter().collect(),
            }
        }
        panic!("the steps do not end");
    }

    #[test]
    fn copies_get_to_their_nodes_and_no_voter_goes_before_all_are_there() {
        let [a, b, c, d, e, f] = [1, 2, 3, 4, 5, 6].map(|node| ReplicaId::new(NodeId(node), 0));
        let wiped = ReplicaId::new(c.node(), u64::MAX);
        assert_eq!(settle(&[a], &[1, 2, 3], &[a, b, c]), [a, b, c]);
        assert_eq!(settle(&[a, b, c], &[4, 5, 6], &[a, b, c, d, e, f]), [d, e, f]);
        assert_eq!(settle(&[a, b, c], &[1, 2, 3], &[a, b, wiped]), [a, b, wiped]);
        assert_eq!(settle(&[a, b, c], &[1, 2, 4], &[a, b, c]), [a, b, c]);
        assert_eq!(settle(&[a, b, c], &[1, 2], &[a, b]), [a, b]);
    }
}
