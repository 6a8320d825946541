//! Which core each client is connected to, and that each of its requests is answered there in time.
//!
//! Most requests go to any core. Those whose order matters to the model keep to a lane: one core, until all are answered.

use std::collections::BTreeMap;

use halfpipe::cluster::Purpose;
use halfpipe::model::{ClientId, Millis, NodeId, Refusal, ShardId};
use halfpipe::shard::{Caller, Notice, Request};

use super::machine::Post;
use super::staffing::OPERATOR;
use super::{Cluster, Seat};
use crate::command::Command;
use crate::plan::SECOND;
use crate::world::{Answer, World};

/// With the longest that a client asks to wait, and the longest stall of a disk.
pub const ANSWERED_WITHIN: Millis = 15 * SECOND;
/// Clients are busiest just before a fault, so that it meets requests under way.
const RUSH: Millis = 15;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Transactions,
    Leases,
}

impl Lane {
    fn of(command: Command) -> Option<Self> {
        use Command::*;
        match command {
            Init(_) | Enlist(_) | AskTicket(..) | Write(..) | End(_) => Some(Self::Transactions),
            Receive(_) | UseReceipt(..) | ResetGroup(..) | ConfigureGroup(..) | DeleteGroup(_) => Some(Self::Leases),
            _ => None,
        }
    }
}

struct Call {
    seat: Seat,
    shard: ShardId,
    lane: Option<Lane>,
    /// Time for which its own node was paused does not count.
    since: Millis,
}

#[derive(Default)]
pub struct Seating {
    /// By their tokens.
    calls: BTreeMap<u32, Call>,
    lanes: BTreeMap<Lane, Seat>,
    clients: BTreeMap<ClientId, Seat>,
}

impl Seating {
    pub fn waits_at(&self, node: NodeId) -> bool {
        self.calls.values().any(|call| call.seat.node == node)
    }

    pub fn excuse(&mut self, node: NodeId, until: Millis) {
        self.calls.values_mut().filter(|call| call.seat.node == node).for_each(|it| it.since = it.since.max(until));
    }
}

impl Cluster {
    pub(super) fn open_seats(&self) -> impl Iterator<Item = Seat> {
        let open = self.processes().filter(|(_, process)| process.takes_clients());
        open.flat_map(|(node, process)| (0..process.cores.len()).map(move |core| Seat { node, core }))
    }

    fn seat_of(&self, command: Command) -> Option<Seat> {
        Lane::of(command).map_or(self.seating.clients.get(&command.client()), |it| self.seating.lanes.get(&it)).copied()
    }

    pub(super) fn has_seat_for(&self, command: Command) -> bool {
        let own = self.seat_of(command);
        self.open_seats().any(|seat| own.is_none_or(|own| own == seat))
    }
}

impl World<Cluster> {
    pub(super) fn any_seat(&mut self) -> Option<Seat> {
        self.random.choice(Vec::from_iter(self.broker.open_seats()))
    }

    pub(super) fn post_at(&mut self, seat: Seat, post: Post) {
        self.broker.process(seat.node).cores[seat.core].post(post);
    }

    pub(super) fn submit(&mut self, command: Command, caller: Caller, requests: Vec<(ShardId, Request, Vec<u8>)>) {
        let seat = self.broker.seat_of(command).or_else(|| self.any_seat()).expect("a node takes clients");
        self.note(format_args!("request {} goes to {seat:?}", caller.token));
        let since = self.broker.process(seat.node).cores.iter().map(|it| it.paused_until).fold(self.now, Millis::max);
        let (seating, lane) = (&mut self.broker.seating, Lane::of(command));
        seating.lanes.extend(lane.zip(Some(seat)));
        seating.clients.extend(matches!(command, Command::Receive(_)).then_some((caller.client, seat)));
        seating.calls.insert(caller.token, Call { seat, shard: requests[0].0, lane, since });
        // Only what costs nothing may go unanswered when its client has gone.
        let cost = (!matches!(command, Command::Receive(_))).into();
        let caller = Caller { client: caller.client.on_core(seat.core as u16), cost, ..caller };
        for (shard, request, bytes) in requests {
            self.post_at(seat, Post::Request(shard, caller, request, bytes));
        }
    }

    pub(super) fn post_notice(&mut self, client: ClientId, notice: &Notice) {
        let seat = match notice {
            Notice::Checker { .. } => {
                self.any_seat().inspect(|&seat| _ = self.broker.seating.clients.insert(client, seat))
            }
            Notice::Disconnected => self.broker.seating.clients.remove(&client),
            _ => self.broker.seating.clients.get(&client).copied(),
        };
        self.broker.seating.calls.retain(|token, _| !self.forsaken.contains(token));
        let Some(seat) = seat else { return };
        for shard in self.shard_ids() {
            self.post_at(seat, Post::Notice(shard, client.on_core(seat.core as u16), notice.clone()));
        }
    }

    pub(super) fn take_reply(&mut self, seat: Seat, caller: Caller, answer: Answer) {
        if caller.token == OPERATOR {
            return self.take_operators_answer(answer);
        }
        if let Some(call) = self.broker.seating.calls.remove(&caller.token) {
            ensure!(call.seat == seat, AnsweredInTime, "request {} is answered at {seat:?}", caller.token);
            match answer {
                Err(Refusal::NoLeader) => self.totals.count("requests: of these, told that there is no leader"),
                Err(Refusal::OutcomeUnknown) => {
                    self.totals.count("requests: of these, told that the outcome is unknown");
                    self.abandon(&call);
                }
                _ => {}
            }
        }
        self.take_answer(caller.token, answer);
    }

    /// The model cannot follow a lane whose abandoned requests arrive behind later ones, so they do not arrive.
    fn abandon(&mut self, call: &Call) {
        if call.lane.is_some() {
            self.broker.wires.borrow_mut().reset_all((call.seat, Purpose::Requests(call.shard)));
        }
    }

    pub(super) fn let_clients_act(&mut self) {
        let longest = self.broker.plan.thinking >> self.random.u32(..8);
        let rush =
            self.broker.faults.next.map_or(Millis::MAX, |fault| fault - RUSH).max(self.now + self.random.u64(..4));
        self.broker.next_act = Some(rush.min(self.now + self.random.u64(..=longest)));
        self.move_lanes();
        self.act();
    }

    fn move_lanes(&mut self) {
        let lane = self.random.pick(&[Lane::Transactions, Lane::Leases]);
        if self.random.one_in(50) && self.broker.seating.calls.values().all(|call| call.lane != Some(lane)) {
            self.leave_lane(lane);
        }
    }

    fn leave_lane(&mut self, lane: Lane) {
        if self.broker.seating.lanes.remove(&lane).is_some() && lane == Lane::Leases {
            self.clients.borrowers.clone().into_iter().for_each(|client| self.disconnect_borrower(client));
        }
    }

    /// Its process has ended.
    pub(super) fn disconnect_all_at(&mut self, node: NodeId) {
        let seating = &mut self.broker.seating;
        seating.clients.retain(|_, seat| seat.node != node);
        self.clients.checkers.retain(|client| seating.clients.contains_key(client));
        let lanes = Vec::from_iter(seating.lanes.iter().filter(|(_, seat)| seat.node == node).map(|(&lane, _)| lane));
        for (token, call) in Vec::from_iter(seating.calls.extract_if(.., |_, call| call.seat.node == node)) {
            self.abandon(&call);
            self.take_answer(token, Err(Refusal::OutcomeUnknown));
        }
        lanes.into_iter().for_each(|lane| self.leave_lane(lane));
    }

    pub(super) fn ensure_answers_in_time(&self) {
        for (token, call) in &self.broker.seating.calls {
            let is_in_time = self.now < call.since + ANSWERED_WITHIN;
            ensure!(is_in_time, AnsweredInTime, "request {token} gets no answer: {:?}", self.calls[token].0);
        }
    }
}
