//! One connection's way into the broker: events, fetches and flow control. Its other calls are in the files beside.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use foldhash::{HashMap, HashSet};

use super::Core;
use super::asking::Askers;
use super::filters::Filters;
use super::inbox::{Event, Inbox};
use super::login::{Door, Login, Rights};
use super::meters::Metering;
use super::sequels::{List, Sequel};
use crate::model::{Action, ClientId, Filter, Millis, Placement, Refusal, ShardId, limits};
use crate::shard::{
    Backlog, Caller, CheckerKind, Fetch, LeaseCall, Lookup, Notice, Peek, Pulse, Query, Reader, Reply, Request,
    Reservation, Seek,
};
use crate::state::change::Change;
use crate::state::record::Record;

/// The cost of unanswered requests at which one client waits.
const BUDGET: usize = 8 << 20;
/// What a request costs besides its bytes: the memory of its reply, roughly.
const REQUEST_COST: usize = 256;
const MEMBERS_COST: usize = 64 << 10;
const LIST_COST: usize = 4 << 20;

const FETCH_MESSAGES: u32 = 4096;
const FETCH_BYTES: u32 = 1 << 20;
const FETCH_WAIT: Millis = 300_000;
/// Deferred fetches that go out again each time that there is room.
const REFETCHES: usize = 16;

/// What a client would like of a fetch. The broker may return less, and sooner.
#[derive(Clone, Copy)]
pub struct FetchLimits {
    pub messages: u32,
    pub bytes: u32,
    pub wait: Millis,
}

impl FetchLimits {
    /// The first message that is there now, whatever its size.
    pub const ONE: Self = Self { messages: 1, bytes: 0, wait: 0 };

    fn of(self, from: Placement, offset: u64, reader: Reader) -> Fetch {
        Fetch {
            partition: from.id,
            offset,
            max_messages: self.messages.min(FETCH_MESSAGES),
            max_bytes: self.bytes.min(FETCH_BYTES),
            wait: self.wait.min(FETCH_WAIT),
            reader,
            filter: None,
            backlog: Backlog::default(),
        }
    }
}

/// With the topics that the connection has sent to, and who has offered it.
type Checking = (Pulse, HashSet<Arc<str>>, Login);

/// A connection, in the name of one user. Several may share a connection.
pub struct Client {
    pub(super) link: Rc<Link>,
    pub(super) login: RefCell<Login>,
}

impl Deref for Client {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

pub struct Link {
    pub(super) door: Door,
    /// By token.
    pub(super) sequels: RefCell<HashMap<u32, Sequel>>,
    pub(super) core: Rc<Core>,
    pub(super) id: ClientId,
    pub(super) order: u64,
    inbox: Rc<Inbox>,
    pub(super) metering: Metering,
    pub(super) backlog: Backlog,
    pub(super) askers: RefCell<Askers>,
    /// The partition and the reader of each unanswered fetch, by its token.
    fetches: RefCell<HashMap<u32, (Placement, Login)>>,
    deferred: RefCell<VecDeque<(u32, Fetch)>>,
    /// Groups whose news waits for room in the backlog.
    rebalances: RefCell<BTreeSet<Arc<str>>>,
    pub(super) filters: RefCell<Filters>,
    writes_since_reply: Cell<usize>,
    keeps_order: Cell<bool>,
    pub(super) checker_kind: Cell<CheckerKind>,
    /// By the producer groups that it checks for.
    pub(super) producer_groups: RefCell<HashMap<Arc<str>, Checking>>,
    /// How many topics it reads, for each consumer group that it is in.
    pub(super) consumer_groups: RefCell<HashMap<Arc<str>, usize>>,
}

impl Client {
    /// `protocol` is its name in the metrics.
    pub fn connect(core: Rc<Core>, protocol: &str) -> Self {
        let (id, inbox) = core.connect();
        let (backlog, askers, fetches, deferred, rebalances, filters, producer_groups, consumer_groups) =
            Default::default();
        let link = Link {
            door: Door::new(core.gate.clone()),
            sequels: RefCell::default(),
            order: core.next_order(),
            metering: core.metering(protocol),
            core,
            id,
            inbox,
            backlog,
            askers,
            fetches,
            deferred,
            rebalances,
            filters,
            writes_since_reply: Cell::new(0),
            keeps_order: Cell::new(false),
            checker_kind: Cell::new(CheckerKind::Answering),
            producer_groups,
            consumer_groups,
        };
        Self { link: Rc::new(link), login: RefCell::default() }
    }

    /// Reads the clock once for all the requests of a turn.
    pub fn begin_turn(&self) {
        self.core.read_clock();
    }

    pub fn now(&self) -> Millis {
        self.core.now()
    }

    /// Has the task woken when an event comes, or when there is room again.
    pub fn listen(&self, cx: &Context<'_>) {
        self.inbox.bell.listen(cx.waker());
    }

    pub fn next_event(&self) -> Option<Event> {
        loop {
            let Some(event) = self.inbox.events.borrow_mut().pop_front() else {
                let rebalance = || self.has_rebalance().then(|| self.rebalances.borrow_mut().pop_first()).flatten();
                return self.askers.borrow_mut().take_news().or_else(|| rebalance().map(Event::Rebalance));
            };
            let Some(mut event) = self.follow_up(event) else { continue };
            if let Event::Reply(token, reply) = &mut event {
                self.writes_since_reply.set(0);
                if let Ok(Reply::Fetched(_)) | Err(_) = reply
                    && let Err(refusal) = self.end_fetch(*token)
                {
                    *reply = Err(refusal);
                }
                self.note_reply(*token, reply);
            }
            match event {
                Event::Reply(token, Ok(Reply::Deferred(fetch))) => self.deferred.borrow_mut().push_back((token, fetch)),
                Event::Reply(token, reply) if Askers::owns(token) => self.askers.borrow_mut().answer(token, reply),
                Event::Rebalance(group) => drop(self.rebalances.borrow_mut().insert(group)),
                Event::Check(_) => {
                    self.metering.own().checks.add(1);
                    return Some(event);
                }
                event => return Some(event),
            }
        }
    }

    /// Its reader may have lost the grant while it waited.
    fn end_fetch(&self, token: u32) -> Result<(), Refusal> {
        let Some((from, login)) = self.fetches.borrow_mut().remove(&token) else { return Ok(()) };
        if self.has_users() { self.with_login(login).check_partition(Action::Consume, from.id) } else { Ok(()) }
    }

    /// None if the event is not, or not yet, for the protocol.
    fn follow_up(&self, event: Event) -> Option<Event> {
        match event {
            Event::Reply(token, reply) if !self.sequels.borrow().is_empty() => {
                let Some(sequel) = self.sequels.borrow_mut().remove(&token) else {
                    return Some(Event::Reply(token, reply));
                };
                self.go_on(token, sequel, reply).map(|reply| Event::Reply(token, reply))
            }
            Event::Check(check) => self.may_still_check(&check.group).then_some(Event::Check(check)),
            event => Some(event),
        }
    }

    pub fn has_events(&self) -> bool {
        !self.inbox.events.borrow().is_empty() || self.askers.borrow().has_news() || self.has_rebalance()
    }

    fn has_rebalance(&self) -> bool {
        !self.rebalances.borrow().is_empty() && !self.backlog.is_full()
    }

    /// Whether to take another request from the connection.
    pub fn may_submit(&self) -> bool {
        self.inbox.in_flight.get() < BUDGET && self.core.admits(&self.inbox)
    }

    /// For a client that sends all that is unanswered again on a new connection. None of its requests must overtake one that
    /// a change of leader has cost it.
    pub fn keep_order(&self) {
        self.keeps_order.set(true);
    }

    /// Whether the connection is to be closed, once the requests so far have been answered.
    pub fn is_cut_off(&self) -> bool {
        self.keeps_order.get() && self.inbox.is_interrupted.get()
    }

    /// The requests since the last reply that will be answered as soon as the disk allows.
    pub fn writes_since_reply(&self) -> usize {
        self.writes_since_reply.get()
    }

    /// Whether every request but a fetch has had its reply.
    pub fn is_answered(&self) -> bool {
        self.inbox.in_flight.get() == 0 && !self.has_events()
    }

    /// Tells the broker how many bytes wait for the socket.
    pub fn set_unsent(&self, bytes: usize) {
        self.backlog.set_unsent(bytes);
    }

    /// For bytes that wait for something other than the socket, until the result is dropped.
    pub fn count_as_backlog(&self, bytes: usize) -> Reservation {
        self.backlog.reserve(bytes)
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog.bytes()
    }

    /// Asks again for fetches that found the backlog full, if it no longer is.
    pub fn resume_fetches(&self) {
        for _ in 0..REFETCHES {
            let next = self.deferred.borrow_mut().pop_front_if(|_| !self.backlog.is_full());
            let Some((token, fetch)) = next else { break };
            self.submit_permitted(self.fetches.borrow()[&token].0.shard, token, Request::Fetch(fetch), &[]);
        }
    }

    pub fn fetch(
        &self,
        token: u32,
        from: Placement,
        offset: u64,
        filter: Option<Arc<Filter>>,
        wanted: FetchLimits,
    ) -> Result<(), Refusal> {
        let open = self.fetches.borrow().len();
        Refusal::unless_room(open, limits::FETCHES_PER_CONNECTION, "open fetches on one connection")?;
        self.fetches.borrow_mut().insert(token, (from, self.login.borrow().clone()));
        let fetch = Fetch { filter, backlog: self.backlog.clone(), ..wanted.of(from, offset, Reader::Messages) };
        self.submit(from.shard, token, Request::Fetch(fetch), &[]);
        Ok(())
    }

    /// It counts against no backlog: the caller gathers many for one answer, and has to bound them itself.
    pub fn fetch_stored(&self, token: u32, from: Placement, offset: u64, reader: Reader, bytes: u32) {
        let wanted = FetchLimits { messages: u32::MAX, bytes, wait: 0 };
        self.submit(from.shard, token, Request::Fetch(wanted.of(from, offset, reader)), &[]);
    }

    /// A connection has at most one on each shard.
    pub fn peek(&self, token: u32, shard: ShardId, peek: Peek) {
        self.submit(shard, token, Request::Peek(Peek { wait: peek.wait.min(FETCH_WAIT), ..peek }), &[]);
    }

    /// Has that shard answer this connection's peek now.
    pub fn stop_waiting(&self, shard: ShardId) {
        self.core.notify(shard, self.id, Notice::StopWaiting);
    }

    pub fn seek(&self, token: u32, partition: Placement, seek: Seek) {
        self.query(partition.shard, token, Query::Offset { partition: partition.id, seek });
    }

    /// The first message with this timestamp or a later one, or else the first with the latest.
    pub fn seek_timestamp(&self, token: u32, partition: Placement, since: Option<Millis>) {
        self.query(partition.shard, token, Query::Find(Lookup::Timestamp { partition: partition.id, since }));
    }

    pub fn bounds(&self, token: u32, partition: Placement) {
        self.query(partition.shard, token, Query::Bounds(partition.id));
    }

    /// Replies in the next millisecond.
    pub(super) fn rest(&self, token: u32) {
        self.inbox.in_flight.update(|cost| cost + REQUEST_COST);
        self.core.rest(Caller { client: self.id, token, cost: REQUEST_COST as u32 });
    }

    pub(super) fn query(&self, shard: ShardId, token: u32, query: Query) {
        self.submit(shard, token, Request::Query(query), &[]);
    }

    pub(super) fn write(&self, shard: ShardId, token: u32, record: Record<'_>, urgent: bool) {
        self.submit_with(shard, token, Request::Write { urgent }, |bytes| record.encode(bytes));
    }

    pub(super) fn change(&self, shard: ShardId, token: u32, change: &Change<'_>) {
        self.submit_with(shard, token, Request::Write { urgent: true }, |bytes| change.encode(bytes));
    }

    pub(super) fn submit_with(&self, shard: ShardId, token: u32, request: Request, record: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.core.record.borrow_mut();
        bytes.clear();
        record(&mut bytes);
        self.submit(shard, token, request, &bytes);
    }

    pub(super) fn submit(&self, shard: ShardId, token: u32, mut request: Request, bytes: &[u8]) {
        if let Err(refusal) = self.permit(&request, bytes) {
            return self.refuse(token, refusal);
        }
        if let Rights::Of(user) = &*self.rights() {
            // Cut down afterwards, its pages would tell of what is hidden.
            if let Request::Query(Query::Stories(search)) = &mut request {
                search.user = Some(user.clone());
            } else if let Some(list) = List::of(&request) {
                self.sequels.borrow_mut().insert(token, Sequel::Screen(user.clone(), shard, list));
            }
        }
        self.submit_permitted(shard, token, request, bytes);
    }

    /// It comes as any reply does.
    pub(super) fn refuse(&self, token: u32, refusal: Refusal) {
        self.inbox.events.borrow_mut().push_back(Event::Reply(token, Err(refusal)));
        self.inbox.bell.ring();
    }

    pub(super) fn submit_permitted(&self, shard: ShardId, token: u32, request: Request, bytes: &[u8]) {
        if self.is_cut_off() {
            return self.refuse(token, Refusal::NoLeader);
        }
        if let Request::Write { urgent: true } | Request::EndIfOpened | Request::Decide { .. } = request {
            self.writes_since_reply.update(|writes| writes + 1);
        }
        let cost = match request {
            // These may wait for minutes, so they are limited by count.
            Request::Fetch(_) | Request::Peek(_) | Request::Group(_) => 0,
            Request::Lease(ref call) if matches!(**call, LeaseCall::Receive(_)) => 0,
            Request::Query(Query::GroupOffsets { partitions: Some(ref partitions), .. }) => {
                REQUEST_COST * partitions.len().max(1)
            }
            Request::Members { .. } | Request::Join(_) | Request::Claim { .. } | Request::Roster(_) => MEMBERS_COST,
            Request::Query(
                Query::Topic(_)
                | Query::TopicOf(_)
                | Query::Offset { .. }
                | Query::GroupOffset { .. }
                | Query::GroupSettings(_)
                | Query::Bounds(_)
                | Query::Vitals
                | Query::Find(Lookup::Timestamp { .. }),
            ) => REQUEST_COST,
            Request::Query(_) => LIST_COST,
            _ => REQUEST_COST + bytes.len(),
        };
        self.inbox.in_flight.set(self.inbox.in_flight.get() + cost);
        self.core.submit(shard, Caller { client: self.id, token, cost: cost as u32 }, request, bytes);
    }
}

impl Link {
    pub(super) fn tell_all(&self, notice: &Notice) {
        (0..self.core.settings.shards).for_each(|shard| self.core.notify(ShardId(shard), self.id, notice.clone()));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.core.disconnect(self.id);
        self.tell_all(&Notice::Disconnected);
    }
}
