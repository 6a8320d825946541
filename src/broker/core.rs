//! One thread's part of the broker: its shards, its clients, and the loop that moves requests and outputs between them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use foldhash::HashMap;

use super::Gate;
use super::inbox::{Event, Inbox};
use super::meters::Metering;
use super::router::{Mail, Router};
use crate::cluster::{News, Pipe, Purpose, Station};
use crate::model::{ClientId, Millis, PartitionId, ShardId, Topic};
use crate::runtime::{Alarm, Bell, Clock};
use crate::shard::{Caller, Notice, Output, Reply, Request, Shard};
use crate::storage::StorageError;

pub const TICK: Millis = 10_000;
/// The cost of unanswered requests at which a core's clients wait.
const BUDGET: usize = 32 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub shards: u16,
    pub auto_create_topics: bool,
    /// Of the data directory.
    pub identity: u64,
    /// For topics that set none.
    pub retention: Millis,
}

#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("cannot set a timer: {0}")]
    Timer(#[from] io::Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// Takes no new requests, and waits for the replies to the earlier ones.
    Draining,
    /// Waits for the other cores to drain, then for its logs to settle.
    Drained,
}

pub struct Core {
    pub(super) settings: Settings,
    pub(super) clock: Clock,
    now: Cell<Millis>,
    /// When the latest turn of a connection began.
    micros: Cell<u64>,
    /// Each gets its reply once the clock has gone on from that time.
    resting: RefCell<VecDeque<(Millis, Caller)>>,
    next_tick: Cell<Millis>,
    router: RefCell<Router>,
    /// Those of a lone broker. In a cluster the station has them.
    shards: RefCell<Vec<Shard>>,
    pub(super) station: Option<RefCell<Station>>,
    clients: RefCell<HashMap<ClientId, Rc<Inbox>>>,
    /// The entries of the catalog that this core has used. A miss asks shard 0.
    topics: RefCell<HashMap<Arc<str>, Rc<Topic>>>,
    /// By the first id of each run of partitions that this core has seen: its end, and its topic. Neither ever changes.
    topic_names: RefCell<BTreeMap<PartitionId, (PartitionId, Arc<str>)>>,
    pub(super) gate: Arc<Gate>,
    in_flight: Cell<usize>,
    /// Clients that wait for room in the budget.
    throttled: RefCell<Vec<Rc<Inbox>>>,
    bell: Bell,
    phase: Cell<Phase>,
    drained_cores: Cell<usize>,
    counter: Cell<u64>,
    /// SipHash under a random key: its values cannot be guessed from one another.
    nonces: RandomState,
    /// Kept for its capacity.
    pub(super) record: RefCell<Vec<u8>>,
}

impl Core {
    /// `shards` are those of [`Router::own_shards`], in that order.
    pub fn new(router: Router, mut shards: Vec<Shard>, settings: Settings, clock: Clock) -> Rc<Self> {
        shards.iter_mut().for_each(|shard| shard.load_coordinator(clock.now()));
        Self::with(router, shards, None, settings, clock)
    }

    /// The station has the shards of [`Router::own_shards`], in that order.
    pub fn in_cluster(router: Router, mut station: Station, settings: Settings, clock: Clock) -> Rc<Self> {
        station.start(router.index(), router.cores());
        Self::with(router, Vec::new(), Some(station), settings, clock)
    }

    fn with(
        router: Router,
        shards: Vec<Shard>,
        station: Option<Station>,
        settings: Settings,
        clock: Clock,
    ) -> Rc<Self> {
        Rc::new(Self {
            station: station.map(RefCell::new),
            settings,
            clock,
            now: Cell::new(clock.now()),
            micros: Cell::new(0),
            resting: RefCell::default(),
            next_tick: Cell::new(clock.now() + TICK),
            gate: router.gate.clone(),
            topic_names: RefCell::default(),
            router: RefCell::new(router),
            shards: RefCell::new(shards),
            clients: RefCell::default(),
            topics: RefCell::default(),
            in_flight: Cell::new(0),
            throttled: RefCell::default(),
            bell: Bell::default(),
            phase: Cell::new(Phase::Serving),
            drained_cores: Cell::new(0),
            counter: Cell::new(0),
            nonces: RandomState::new(),
            record: RefCell::default(),
        })
    }

    /// Returns once every core was told to [`Self::stop`] and all that this one took in is durable.
    pub async fn run(&self) -> Result<(), CoreError> {
        let mut alarm = Alarm::new(self.clock)?;
        poll_fn(|cx| {
            let Some(deadline) = self.turn(cx, || self.clock.now())? else { return Poll::Ready(Ok(())) };
            alarm.wake_by(cx, deadline)?;
            Poll::Pending
        })
        .await
    }

    /// Does all that can be done without waiting. Returns by when the next turn is due, or None once it has stopped.
    pub fn turn(&self, cx: &mut Context<'_>, clock: impl Fn() -> Millis) -> Result<Option<Millis>, StorageError> {
        self.bell.listen(cx.waker());
        self.now.set(clock());
        self.take_mail(cx);
        // Read again, so that no frame has an earlier time than the mail that caused it. Backups depend on that.
        self.now.set(clock());
        let now = self.now();
        if self.next_tick.get() <= now {
            self.next_tick.set(now + TICK);
            self.clients.borrow().values().for_each(|inbox| post(inbox, Event::Tick));
        }
        while let Some((_, caller)) = self.resting.borrow_mut().pop_front_if(|(since, _)| *since < now) {
            self.dispatch(Output::Reply(caller, Ok(Reply::Done)));
        }
        let mut deadline = if self.resting.borrow().is_empty() { self.next_tick.get() } else { now + 1 };
        for shard in self.shards.borrow_mut().iter_mut() {
            shard.poll(cx, now)?;
            shard.outputs().for_each(|output| self.dispatch(output));
            deadline = shard.deadline().map_or(deadline, |own| own.min(deadline));
        }
        if let Some(station) = self.station.as_ref().filter(|_| !self.are_all_drained()) {
            let due = station.borrow_mut().poll(cx, now, |news| self.take_news(news))?;
            deadline = due.map_or(deadline, |own| own.min(deadline));
        }
        let stopped = self.advance_stop(cx, now)?;
        self.router.borrow_mut().flush();
        Ok((!stopped).then_some(deadline))
    }

    pub(super) fn read_clock(&self) {
        self.micros.set(self.clock.micros());
        self.now.set(self.micros.get() / 1000);
    }

    pub(super) fn micros(&self) -> u64 {
        self.micros.get()
    }

    pub(super) fn metering(&self, protocol: &str) -> Metering {
        let router = self.router.borrow();
        Metering::new(router.meters.clone(), router.index(), protocol)
    }

    pub(super) fn rest(&self, caller: Caller) {
        self.in_flight.update(|cost| cost + caller.cost as usize);
        self.resting.borrow_mut().push_back((self.clock.now(), caller));
        self.bell.ring();
    }

    pub(super) fn now(&self) -> Millis {
        self.now.get()
    }

    pub fn stop(&self) {
        self.phase.set(Phase::Draining);
        self.bell.ring();
    }

    fn advance_stop(&self, cx: &mut Context<'_>, now: Millis) -> Result<bool, StorageError> {
        let mut router = self.router.borrow_mut();
        if self.phase.get() == Phase::Draining && self.in_flight.get() == 0 {
            self.phase.set(Phase::Drained);
            (0..router.cores()).for_each(|core| router.batch_for(core).mail.push(Mail::Drained));
        }
        drop(router);
        if !self.are_all_drained() {
            return Ok(false);
        }
        let mut settled = self.station.as_ref().map_or(Ok(true), |station| station.borrow_mut().poll_stop(cx, now))?;
        for shard in self.shards.borrow_mut().iter_mut() {
            settled &= shard.poll_stop(cx, now)?;
            shard.outputs().for_each(|output| self.dispatch(output));
        }
        Ok(settled)
    }

    fn are_all_drained(&self) -> bool {
        self.drained_cores.get() == self.router.borrow().cores()
    }

    /// A connection from another node, which has proved to be of this cluster.
    pub fn admit_node(&self, purpose: Purpose, pipe: Box<dyn Pipe>) {
        if let Some(station) = &self.station {
            station.borrow().admit(purpose, pipe);
            self.bell.ring();
        }
    }

    fn take_news(&self, news: News) {
        match news {
            News::Output(output) => self.dispatch(output),
            News::Parcel(core, parcel) => self.router.borrow_mut().batch_for(core).mail.push(Mail::Parcel(parcel)),
            News::Users(users) => self.gate.publish(users),
            News::TopicsUnknown => self.topics.borrow_mut().clear(),
            News::CutOff(client) => self.clients.borrow().get(&client).into_iter().for_each(|inbox| inbox.interrupt()),
        }
    }

    fn take_mail(&self, cx: &mut Context<'_>) {
        let next_batch = || self.router.borrow_mut().poll_batch(cx);
        for batch in std::iter::from_fn(next_batch) {
            for mail in batch.mail {
                match mail {
                    Mail::Request(shard, caller, request, bytes) => {
                        self.route(shard, caller, request, &batch.bytes[bytes])
                    }
                    Mail::Notice(shard, client, notice) => self.notify(shard, client, notice),
                    Mail::Peer(shard, message) => {
                        let index = self.own_index(shard).expect("it was mailed to the shard's core");
                        self.shards.borrow_mut()[index].receive(message);
                    }
                    Mail::Parcel(parcel) => {
                        self.station.as_ref().expect("only stations send these").borrow().receive(parcel)
                    }
                    Mail::Event(client, event, cost) => self.deliver(client, event, cost),
                    Mail::TopicChanged(name) => drop(self.topics.borrow_mut().remove(&name)),
                    Mail::Drained => self.drained_cores.set(self.drained_cores.get() + 1),
                }
            }
        }
    }

    /// Sends off a request of one of this core's clients.
    pub(super) fn submit(&self, shard: ShardId, caller: Caller, request: Request, bytes: &[u8]) {
        self.in_flight.set(self.in_flight.get() + caller.cost as usize);
        match &self.station {
            Some(station) => station.borrow().submit(shard, caller, request, bytes, self.now()),
            None => self.route(shard, caller, request, bytes),
        }
        self.bell.ring();
    }

    fn route(&self, shard: ShardId, caller: Caller, request: Request, bytes: &[u8]) {
        match self.own_index(shard) {
            Ok(index) => {
                let shard = &mut self.shards.borrow_mut()[index];
                shard.request(caller, request, bytes, self.now());
                shard.outputs().for_each(|output| self.dispatch(output));
            }
            Err(core) => {
                let mut router = self.router.borrow_mut();
                let batch = router.batch_for(core);
                let start = batch.bytes.len();
                batch.bytes.extend_from_slice(bytes);
                batch.mail.push(Mail::Request(shard, caller, request, start..batch.bytes.len()));
            }
        }
    }

    pub(super) fn notify(&self, shard: ShardId, client: ClientId, notice: Notice) {
        match (&self.station, self.own_index(shard)) {
            (Some(station), _) => station.borrow().notify(shard, client, notice, self.now()),
            (None, Ok(index)) => self.shards.borrow_mut()[index].notice(client, notice, self.now()),
            (None, Err(core)) => {
                self.router.borrow_mut().batch_for(core).mail.push(Mail::Notice(shard, client, notice))
            }
        }
        self.bell.ring();
    }

    /// The shard's place among this core's, or else the core that runs it.
    fn own_index(&self, shard: ShardId) -> Result<usize, usize> {
        let router = self.router.borrow();
        let (core, index) = router.place(shard);
        if core == router.index() { Ok(index) } else { Err(core) }
    }

    fn dispatch(&self, output: Output) {
        let mut router = self.router.borrow_mut();
        let (client, event, cost) = match output {
            Output::Reply(Caller { client, token, cost }, reply) => (client, Event::Reply(token, reply), cost as usize),
            Output::Check(client, check) => (client, Event::Check(check), 0),
            Output::Rebalance(client, group) => (client, Event::Rebalance(group), 0),
            Output::Moved(client, moved) => (client, Event::Moved(moved), 0),
            // By mail even on this core, whose shards are in use now.
            Output::Peer(shard, message) => {
                let (core, _) = router.place(shard);
                return router.batch_for(core).mail.push(Mail::Peer(shard, message));
            }
            Output::Users(users) => return self.gate.publish(users),
            Output::TopicChanged(name) => {
                self.topics.borrow_mut().remove(&name);
                let (own, cores) = (router.index(), router.cores());
                let others = (0..cores).filter(|&core| core != own);
                return others.for_each(|core| router.batch_for(core).mail.push(Mail::TopicChanged(name.clone())));
            }
        };
        match client.core() == router.index() {
            true => self.deliver(client, event, cost),
            false => router.batch_for(client.core()).mail.push(Mail::Event(client, event, cost)),
        }
    }

    /// Hands an event to a client of this core.
    fn deliver(&self, client: ClientId, event: Event, cost: usize) {
        if let Event::Reply(_, Ok(Reply::Topic(topic))) = &event {
            self.topics.borrow_mut().insert(topic.name.clone(), Rc::new(topic.clone()));
            self.note_partitions(topic);
        }
        if let Some(inbox) = self.clients.borrow().get(&client) {
            inbox.in_flight.set(inbox.in_flight.get() - cost);
            if matches!(&event, Event::Reply(_, Err(refusal)) if refusal.is_leader_lost()) {
                inbox.interrupt();
            }
            post(inbox, event);
        }
        if self.in_flight.replace(self.in_flight.get() - cost) >= BUDGET && self.in_flight.get() < BUDGET {
            for inbox in self.throttled.borrow_mut().drain(..) {
                inbox.is_throttled.set(false);
                inbox.bell.ring();
            }
        }
    }

    /// Whether clients may submit. If not, this one is woken when they may.
    pub(super) fn admits(&self, inbox: &Rc<Inbox>) -> bool {
        let has_room = self.in_flight.get() < BUDGET;
        if !has_room && !inbox.is_throttled.replace(true) {
            self.throttled.borrow_mut().push(inbox.clone());
        }
        has_room && self.phase.get() == Phase::Serving
    }

    pub(super) fn connect(&self) -> (ClientId, Rc<Inbox>) {
        let (id, inbox) = (ClientId::new(self.router.borrow().index() as u16, self.count()), Rc::<Inbox>::default());
        self.clients.borrow_mut().insert(id, inbox.clone());
        (id, inbox)
    }

    /// Greater for each later connection, on any core and after any restart.
    pub(super) fn next_order(&self) -> u64 {
        static LATEST: AtomicU64 = AtomicU64::new(0);
        LATEST.fetch_max(self.now() << 12, Ordering::Relaxed);
        LATEST.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn disconnect(&self, client: ClientId) {
        self.clients.borrow_mut().remove(&client);
    }

    pub(super) fn topic(&self, name: &str) -> Option<Rc<Topic>> {
        self.topics.borrow().get(name).cloned()
    }

    pub(super) fn note_partitions(&self, topic: &Topic) {
        self.topic_names.borrow_mut().extend(topic.id_ranges().map(|ids| (ids.start, (ids.end, topic.name.clone()))));
    }

    pub(super) fn with_topic_name<T>(&self, partition: PartitionId, look: impl FnOnce(Option<&str>) -> T) -> T {
        let names = self.topic_names.borrow();
        look(
            names
                .range(..=partition)
                .next_back()
                .filter(|(_, (end, _))| partition < *end)
                .map(|(_, (_, name))| &**name),
        )
    }

    /// Positive as a signed number too, since RocketMQ's clients take it for an offset.
    pub(super) fn nonce(&self) -> u64 {
        self.nonces.hash_one(self.count()) >> 1
    }

    fn count(&self) -> u64 {
        self.counter.replace(self.counter.get() + 1)
    }
}

fn post(inbox: &Inbox, event: Event) {
    inbox.events.borrow_mut().push_back(event);
    inbox.bell.ring();
}
