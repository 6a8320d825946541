//! Adding a node to the cluster's list, and taking one off it. The stewards then move the copies.

use openraft::ChangeMembers;

use super::bulletin::Roster;
use super::life::Life;
use super::raft::{CHANGE_LIMIT, Raft, ReplicaId, Seat};
use super::tasks;
use crate::model::{NodeChange, NodeId, NodeState, Refusal};

/// For the leader of shard 0.
pub(super) async fn change_nodes(life: &Life, raft: &Raft, change: NodeChange) -> Result<(), Refusal> {
    let bad = |cause: String| Err(Refusal::BadRequest(cause));
    let membership = life.replica.membership();
    let (roster, board) = (Roster::of(&membership), &life.ways.board);
    let (node, seat) = match change {
        NodeChange::Add(node, address) => {
            match roster.seats.iter().find(|&(&other, seat)| other != node && seat.address == address) {
                Some((other, _)) => return bad(format!("node {other} has that address")),
                None => (node, Seat { address, is_being_removed: false }),
            }
        }
        NodeChange::Remove(node) => {
            let Some(seat) = roster.seats.get(&node) else { return bad(format!("the cluster has no node {node}")) };
            let staying =
                Vec::from_iter(roster.seats.iter().filter(|&(&other, seat)| other != node && !seat.is_being_removed));
            let is_up = |other: NodeId| board.notes().state(other) != NodeState::Down;
            if 2 * staying.iter().filter(|&&(&other, _)| is_up(other)).count() <= staying.len() {
                return bad(format!("without node {node}, too few of the cluster's nodes would be up"));
            }
            (node, Seat { is_being_removed: true, ..seat.clone() })
        }
    };
    let mut ids = Vec::from_iter(membership.nodes().map(|(&id, _)| id).filter(|id| id.node() == node));
    ids.extend(ids.is_empty().then(|| ReplicaId::placeholder(node)));
    let seats = ChangeMembers::SetNodes(ids.into_iter().map(|id| (id, seat.clone())).collect());
    let changed = tasks::within(CHANGE_LIMIT, raft.change_membership(seats, true)).await;
    board.note_roster(Roster::of(&life.replica.membership()));
    changed.and_then(Result::ok).map(drop).ok_or(Refusal::OutcomeUnknown)
}
