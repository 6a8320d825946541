//! An operator who adds and removes nodes, one at a time, and asks until it is done.

use halfpipe::model::{ClientId, NodeChange, NodeId, Refusal, ShardId};
use halfpipe::shard::{Caller, Request};

use super::Cluster;
use super::faults::Ending;
use super::machine::{Machine, Post, address};
use crate::world::{Answer, World};

/// The token of its requests, which is no client's.
pub const OPERATOR: u32 = 0;
const FEWEST_NODES: usize = 3;
const MOST_NODES: usize = 5;

#[derive(Default)]
pub struct Staffing {
    change: Option<NodeChange>,
    is_accepted: bool,
    asked_at: Option<NodeId>,
    added: u16,
}

impl Staffing {
    pub fn is_idle(&self) -> bool {
        self.change.is_none()
    }

    pub fn disconnect_at(&mut self, node: NodeId) {
        self.asked_at.take_if(|asked| *asked == node);
    }
}

impl World<Cluster> {
    pub(super) fn change_nodes(&mut self, leaver: NodeId) {
        let Cluster { staffing, machines, plan, .. } = &mut self.broker;
        if !staffing.is_idle() {
            return;
        }
        staffing.is_accepted = false;
        if machines.len() == MOST_NODES || (machines.len() > FEWEST_NODES && self.random.bool()) {
            staffing.change = Some(NodeChange::Remove(leaver));
            return self.note(format_args!("node {leaver} is to be removed"));
        }
        staffing.added += 1;
        let node = NodeId(plan.nodes + staffing.added);
        machines.insert(node, Machine::new(node, machines.keys().copied().chain([node]).collect(), &self.plan));
        staffing.change = Some(NodeChange::Add(node, address(node)));
        self.note(format_args!("node {node} is to be added"));
    }

    pub(super) fn pursue_change(&mut self) {
        let Staffing { change: Some(change), is_accepted, asked_at: None, .. } = &self.broker.staffing else { return };
        match (change.clone(), is_accepted) {
            (change, false) => {
                let Some(seat) = self.any_seat() else { return };
                let caller = Caller { client: ClientId::new(seat.core as u16, 0), token: OPERATOR, cost: 0 };
                self.broker.staffing.asked_at = Some(seat.node);
                self.post_at(seat, Post::Request(ShardId::CATALOG, caller, Request::Nodes(change), Vec::new()));
            }
            (NodeChange::Add(..), true) => {
                self.record("nodes added");
                self.broker.staffing.change = None;
            }
            (NodeChange::Remove(node), true) => self.switch_off_if_unlisted(node),
        }
    }

    fn switch_off_if_unlisted(&mut self, node: NodeId) {
        let charts = self.broker.processes().map(|(_, process)| process.board.chart());
        let mut of_leaders = charts.filter(|chart| chart.shards[0].leader == Some(chart.own));
        let is_unlisted =
            of_leaders.any(|chart| chart.nodes.len() < self.broker.machines.len() && chart.node(node).is_none());
        drop(of_leaders);
        if is_unlisted {
            self.record("nodes removed");
            self.end_process(node, Ending::PowerCut);
            self.broker.machines.remove(&node);
            self.broker.faults.harm.take_if(|harm| harm.node == node);
            self.broker.oversight.has_been_whole = false;
            self.broker.staffing.change = None;
        }
    }

    pub(super) fn take_operators_answer(&mut self, answer: Answer) {
        self.note(format_args!("the operator is told {answer:?}"));
        let staffing = &mut self.broker.staffing;
        ensure!(staffing.asked_at.take().is_some(), AnsweredInTime, "the operator is answered twice");
        staffing.is_accepted = match answer {
            Ok(_) => true,
            Err(Refusal::BadRequest(cause)) => cause.contains("has no node"),
            Err(Refusal::NoLeader | Refusal::OutcomeUnknown) => false,
            Err(refusal) => broken!(RefusalsAreTrue, "a change of nodes gets {refusal:?}"),
        };
    }
}
