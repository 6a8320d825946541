//! What each node tells all others of itself, several times a second. It guides requests and the moving of copies. No promise
//! rests on it: a request that it sends astray is not taken.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::raft::{Membership, ReplicaId, Seat};
use crate::model::{Endpoints, NodeId, NodeState, ShardId};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bulletin {
    pub state: NodeState,
    pub endpoints: Endpoints,
    pub roster: Roster,
    /// By shard. None until its copy is running.
    pub reports: Vec<Option<Report>>,
}

/// The cluster's nodes, as of an entry of shard 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Roster {
    /// That entry's index and one, or zero if the nodes are not known yet.
    pub version: u64,
    pub seats: BTreeMap<NodeId, Seat>,
}

impl Roster {
    pub fn of(membership: &Membership) -> Self {
        let seats = membership.nodes().map(|(id, seat)| (id.node(), seat.clone())).collect();
        Self { version: membership.log_id().map_or(0, |it| it.index + 1), seats }
    }

    /// The nodes that are to vote on a shard. The first is to lead it.
    pub fn placement(&self, shard: ShardId, replicas: u16) -> Vec<NodeId> {
        let staying =
            Vec::from_iter(self.seats.iter().filter(|(_, seat)| !seat.is_being_removed).map(|(&node, _)| node));
        let from = usize::from(shard.0) % staying.len().max(1);
        staying.iter().cycle().skip(from).take(staying.len().min(replicas.into())).copied().collect()
    }
}

/// Of one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Report {
    pub id: ReplicaId,
    /// Its disk does not keep up or is damaged, so it should not lead.
    pub is_unfit: bool,
    pub is_short_of_room: bool,
    pub term: u64,
    /// While it serves requests.
    pub reign: Option<Reign>,
    /// While Raft takes it for the leader.
    pub group: Option<Group>,
}

/// A stretch of time in which one copy serves a shard's requests. All that is not logged ends with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Reign {
    pub node: NodeId,
    pub term: u64,
    /// A leader that has lost touch with its followers for a moment starts another in the same term.
    pub number: u32,
    /// It answers the requests under way, and wants no more.
    pub is_ending: bool,
}

impl Reign {
    pub fn id(self) -> (u64, u32) {
        (self.term, self.number)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Group {
    pub last_index: u64,
    /// With those whose removal is not committed yet.
    pub members: Vec<Member>,
    /// Whether another voter could take over.
    pub has_heir: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Member {
    pub id: ReplicaId,
    pub is_voter: bool,
    /// The last entry that it is known to have.
    pub matched: Option<u64>,
}
