//! One core's way to each shard's leader, and its account of all that waits for an answer from there.
//!
//! A line is open for one reign. When it breaks, each request on it ends as not logged or as unknown, and none is sent again.
//! While it is closed, requests are held for a while. When it opens, the leader is told what stands of each client.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use super::bulletin::Reign;
use super::letters::{Letter, Raw, passenger};
use super::link::Link;
use super::registrations::Registrations;
use super::station::News;
use crate::model::{ClientId, Millis, Refusal, ShardId};
use crate::runtime::Bell;
use crate::shard::{Backlog, Baton, Caller, Fetch, LeaseCall, Notice, Output, PeerMessage, Reader, Reply, Request};

/// How long a request waits for its shard to have a leader.
const HOLD_FOR: Millis = 3000;

/// A connection to a leader on another node. Its task ends when the line lets go of it.
pub(super) struct Wire {
    pub link: RefCell<Link>,
    pub bell: Bell,
}

pub(super) enum Way {
    Closed,
    Here,
    Wire(Rc<Wire>),
}

struct Line {
    reign: Option<Reign>,
    way: Way,
    /// Each until its time.
    held: VecDeque<(Millis, Letter, Vec<u8>)>,
}

/// A request that has been sent.
struct Open {
    shard: ShardId,
    caller: Caller,
    kind: Kind,
}

enum Kind {
    Read,
    Write,
    /// It waits for its client, should that have no room for the answer.
    Fetch(Box<Fetch>),
    /// The leader has a baton of its own, as the real one cannot cross a wire.
    Receive {
        real: Baton,
        stand_in: Baton,
        group: Vec<u8>,
        is_recalled: bool,
    },
    /// An acknowledgement that this shard of this core has passed on.
    Relay(ShardId),
    /// The line's own.
    Unheeded,
}

/// What the station is to do.
pub(super) enum Errand {
    /// For a leader on this node, in that reign.
    Letter(ShardId, (u64, u32), Letter, Vec<u8>),
    Relay(ShardId, Output),
    /// The line to that shard has opened. No shard of this core may be polled before it has been told.
    Greet(ShardId),
    /// As of that entry of shard 0.
    Users(u64, crate::state::Users),
    News(News),
}

pub(super) struct Lines {
    core: u16,
    lines: Vec<Line>,
    /// By the client and the number that stands in for its token.
    open: BTreeMap<(ClientId, u32), Open>,
    last_number: u32,
    registrations: Registrations,
    /// Of the checkers, whose leader on another node cannot see them.
    backlogs: BTreeMap<ClientId, Backlog>,
    pub errands: VecDeque<Errand>,
}

impl Lines {
    pub fn new(shards: u16) -> Self {
        let lines = (0..shards).map(|_| Line { reign: None, way: Way::Closed, held: VecDeque::new() }).collect();
        let (core, open, last_number, registrations, backlogs, errands) = Default::default();
        Self { core, lines, open, last_number, registrations, backlogs, errands }
    }

    pub fn set_core(&mut self, core: u16) {
        self.core = core;
    }

    fn line(&mut self, shard: ShardId) -> &mut Line {
        &mut self.lines[usize::from(shard.0)]
    }

    pub fn is_waiting_for(&self, shard: ShardId, reign: Reign) -> bool {
        let line = &self.lines[usize::from(shard.0)];
        matches!(line.way, Way::Closed) && line.reign.is_some_and(|it| it.id() == reign.id())
    }

    pub fn open_shards(&self) -> Vec<ShardId> {
        (0..).zip(&self.lines).filter(|(_, line)| !matches!(line.way, Way::Closed)).map(|(id, _)| ShardId(id)).collect()
    }

    /// True if the line is closed and has a new reign to be opened for.
    pub fn aim(&mut self, shard: ShardId, reign: Option<Reign>) -> bool {
        let is_new = std::mem::replace(&mut self.line(shard).reign, reign).map(Reign::id) != reign.map(Reign::id);
        if is_new {
            self.close(shard);
        }
        is_new && reign.is_some()
    }

    pub fn open(&mut self, shard: ShardId, way: Way, now: Millis) {
        self.line(shard).way = way;
        self.errands.push_back(Errand::Greet(shard));
        for (letter, group) in self.registrations.letters(shard) {
            self.send_unheeded(shard, letter, group.as_bytes());
        }
        for (_, letter, bytes) in std::mem::take(&mut self.line(shard).held) {
            self.post(shard, letter, &bytes, now);
        }
        self.errands.extend((shard == ShardId::CATALOG).then_some(Errand::News(News::TopicsUnknown)));
    }

    pub fn close(&mut self, shard: ShardId) {
        match std::mem::replace(&mut self.line(shard).way, Way::Closed) {
            Way::Closed => return,
            Way::Here => {}
            Way::Wire(wire) => wire.bell.ring(),
        }
        let lost = Vec::from_iter(self.open.extract_if(.., |_, open| open.shard == shard).map(|(_, open)| open));
        let has_lost_writes = lost.iter().any(|open| matches!(open.kind, Kind::Write));
        for Open { caller, kind, .. } in lost {
            match kind {
                Kind::Write => self.reply(caller, Err(Refusal::OutcomeUnknown)),
                Kind::Relay(lender) => self.relay(lender, caller, Err(Refusal::OutcomeUnknown)),
                Kind::Receive { real, .. } if !real.take() => {}
                Kind::Read | Kind::Fetch(_) | Kind::Receive { .. } => self.reply(caller, Err(Refusal::NoLeader)),
                Kind::Unheeded => {}
            }
        }
        // They must not overtake those that their clients are about to send again.
        if has_lost_writes {
            self.refuse_held(shard);
        }
        self.errands.extend(
            self.registrations.take_claimants(shard).into_iter().map(|client| Errand::News(News::CutOff(client))),
        );
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.lines.iter().filter_map(|line| line.held.front()).map(|(until, ..)| *until).min()
    }

    pub fn expire(&mut self, now: Millis) {
        for shard in (0..self.lines.len() as u16).map(ShardId) {
            if self.line(shard).held.front().is_some_and(|(until, ..)| *until <= now) {
                self.refuse_held(shard);
            }
        }
    }

    /// All at once, so that none overtakes another.
    fn refuse_held(&mut self, shard: ShardId) {
        for (_, letter, _) in std::mem::take(&mut self.line(shard).held) {
            match letter {
                Letter::Request(_, request) if baton_of(&request).is_some_and(|baton| !baton.take()) => {}
                Letter::Request(caller, _) => self.reply(caller, Err(Refusal::NoLeader)),
                _ => {}
            }
        }
    }

    /// A client's request or notice.
    pub fn post(&mut self, shard: ShardId, mut letter: Letter, bytes: &[u8], now: Millis) {
        self.registrations.note(shard, &letter, bytes);
        match &letter {
            Letter::Notice(client, Notice::Checker { backlog, .. }) => {
                _ = self.backlogs.insert(*client, backlog.clone())
            }
            &Letter::Notice(client, Notice::Disconnected) => {
                // The others are answered all the same, and count against their core until then.
                let never_answered = |_: &_, open: &mut Open| open.shard == shard && open.caller.cost == 0;
                self.open.extract_if((client, 0)..=(client, u32::MAX), never_answered).for_each(drop);
                self.backlogs.remove(&client);
            }
            _ => {}
        }
        let line = self.line(shard);
        if matches!(line.way, Way::Closed) || line.reign.is_some_and(|reign| reign.is_ending) {
            return line.held.push_back((now + HOLD_FOR, letter, bytes.to_vec()));
        }
        let is_wire = matches!(line.way, Way::Wire(_));
        if let Letter::Request(caller, request) = &mut letter {
            let kind = match request {
                Request::Fetch(fetch) if is_wire && fetch.reader == Reader::Messages => {
                    Kind::Fetch(Box::new(fetch.clone()))
                }
                Request::Lease(call) => match &mut **call {
                    LeaseCall::Receive(receive) if receive.baton.is_taken() => return,
                    LeaseCall::Receive(receive) => {
                        let (real, group) = (std::mem::take(&mut receive.baton), bytes.to_vec());
                        Kind::Receive { real, stand_in: receive.baton.clone(), group, is_recalled: false }
                    }
                    LeaseCall::Acknowledge(_) => Kind::Write,
                    _ => Kind::Read,
                },
                request if request.may_be_logged() => Kind::Write,
                _ => Kind::Read,
            };
            *caller = self.note_open(caller.client, Open { shard, caller: *caller, kind });
        }
        self.send(shard, letter, bytes);
    }

    /// From one of this core's shards. It is lost if the line is closed, which the greeting at its opening makes good.
    pub fn post_for_shard(&mut self, from: ShardId, to: ShardId, mut message: PeerMessage) {
        let is_closed = matches!(self.line(to).way, Way::Closed);
        match passenger(&mut message) {
            Some(caller) if is_closed => self.relay(from, *caller, Err(Refusal::NoLeader)),
            Some(caller) => {
                let own = ClientId::NOBODY.on_core(self.core);
                *caller = self.note_open(own, Open { shard: to, caller: *caller, kind: Kind::Relay(from) });
            }
            None => {}
        }
        self.send(to, Letter::Peer(message), &[]);
    }

    fn send_unheeded(&mut self, shard: ShardId, mut letter: Letter, bytes: &[u8]) {
        if let Letter::Request(caller, _) = &mut letter {
            *caller = self.note_open(caller.client, Open { shard, caller: *caller, kind: Kind::Unheeded });
        }
        self.send(shard, letter, bytes);
    }

    /// So a late answer from an earlier reign finds nothing, whatever has become of its token.
    fn note_open(&mut self, client: ClientId, open: Open) -> Caller {
        self.last_number = self.last_number.wrapping_add(1);
        while self.open.contains_key(&(client, self.last_number)) {
            self.last_number = self.last_number.wrapping_add(1);
        }
        self.open.insert((client, self.last_number), open);
        Caller { client, token: self.last_number, cost: 0 }
    }

    fn send(&mut self, shard: ShardId, letter: Letter, bytes: &[u8]) {
        match &self.lines[usize::from(shard.0)] {
            Line { way: Way::Here, reign: Some(reign), .. } => {
                self.errands.push_back(Errand::Letter(shard, reign.id(), letter, bytes.to_vec()));
            }
            Line { way: Way::Wire(wire), .. } => {
                wire.link.borrow_mut().out.push(&(letter, Raw(bytes)));
                wire.bell.ring();
            }
            _ => {}
        }
    }

    /// What a leader has for a client of this core, or for the core itself.
    pub fn take(&mut self, mut output: Output, is_from_wire: bool) {
        if let Some(client) = super::letters::addressee(&mut output) {
            *client = client.on_core(self.core);
        }
        match output {
            Output::Reply(Caller { client, token, .. }, reply) => {
                self.open
                    .remove(&(client, token))
                    .into_iter()
                    .zip([reply])
                    .for_each(|(open, reply)| self.settle(open, reply));
            }
            Output::Check(client, check) if is_from_wire && self.backlogs.get(&client).is_none_or(Backlog::is_full) => {
                let notice = Notice::CheckFailed { group: Arc::clone(&check.group) };
                self.send(check.txn.shard, Letter::Notice(client, notice), &[]);
            }
            output => self.errands.push_back(Errand::News(News::Output(output))),
        }
    }

    fn settle(&mut self, Open { shard, caller, kind }: Open, reply: Result<Reply, Refusal>) {
        match (kind, reply) {
            (Kind::Fetch(fetch), Ok(Reply::Deferred(_))) => self.reply(caller, Ok(Reply::Deferred(*fetch))),
            (Kind::Fetch(fetch), Ok(Reply::Fetched(fetched)))
                if !fetched.messages.is_empty() && fetch.backlog.is_full() =>
            {
                self.reply(caller, Ok(Reply::Deferred(*fetch)));
            }
            (Kind::Receive { real, .. }, reply) if real.take() => {
                self.recall_others(caller.client);
                self.reply(caller, reply);
            }
            (Kind::Receive { group, .. }, Ok(Reply::Leased(leased))) => {
                for loan in leased.messages {
                    let request = Request::Lease(Box::new(LeaseCall::GiveBack(loan.receipt)));
                    self.send_unheeded(shard, Letter::Request(Caller { cost: 0, ..caller }, request), &group);
                }
            }
            (Kind::Receive { .. } | Kind::Unheeded, _) => {}
            (Kind::Relay(lender), reply) => self.relay(lender, caller, reply),
            (Kind::Read | Kind::Write | Kind::Fetch(_), reply) => self.reply(caller, reply),
        }
    }

    /// A receive waits on several shards, and one has answered.
    fn recall_others(&mut self, client: ClientId) {
        let (lines, mut recalls) = (&self.lines, Vec::new());
        let is_over = |&(_, token): &(ClientId, u32), open: &mut Open| match &mut open.kind {
            Kind::Receive { real, stand_in, is_recalled: is_recalled @ false, .. } if real.is_taken() => {
                *is_recalled = true;
                let is_wire = matches!(lines[usize::from(open.shard.0)].way, Way::Wire(_));
                recalls.extend(is_wire.then_some((open.shard, Caller { client, token, cost: 0 })));
                !is_wire && stand_in.take()
            }
            _ => false,
        };
        self.open.extract_if((client, 0)..=(client, u32::MAX), is_over).for_each(drop);
        recalls.into_iter().for_each(|(shard, caller)| self.send(shard, Letter::Recall(caller), &[]));
    }

    fn reply(&mut self, caller: Caller, reply: Result<Reply, Refusal>) {
        self.errands.push_back(Errand::News(News::Output(Output::Reply(caller, reply))));
    }

    fn relay(&mut self, lender: ShardId, caller: Caller, reply: Result<Reply, Refusal>) {
        self.errands.push_back(Errand::Relay(lender, Output::Reply(caller, reply)));
    }
}

fn baton_of(request: &Request) -> Option<&Baton> {
    let Request::Lease(call) = request else { return None };
    if let LeaseCall::Receive(receive) = &**call { Some(&receive.baton) } else { None }
}
