//! A broker, its clients and the network between them, moved on by one random event at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use halfpipe::model::{ClientId, Millis, Refusal, ShardId};
use halfpipe::shard::{Caller, Fetched, Notice, Reply, Request};

use crate::command::Command;
use crate::model::{Model, Tick};
use crate::plan::{MINUTE, Plan};
use crate::random::Random;
use crate::totals::Totals;
use crate::workload::Clients;

pub const START: Millis = 1_800_000_000_000;
/// A broker that is still busy after this many events, with no request and no time passing, spins.
pub const EVENTS_TO_SETTLE: u32 = 200_000;

pub enum Trace {
    Off,
    Printed,
    Kept(Vec<String>),
}

/// The run ends early, as damage has cost more than the model can follow.
pub struct Halted;

pub type Flow<T = ()> = Result<T, Halted>;
pub type Answer = Result<Reply, Refusal>;

/// A lone broker or a cluster, with its faults.
pub trait Broker: Sized {
    fn plan(random: &mut Random) -> Plan;

    fn new(plan: &Plan, random: &mut Random) -> Self;

    /// From the first start to the last audit.
    fn run(world: &mut World<Self>) -> Flow;

    /// False if the command's client has nowhere to send it.
    fn is_open_for(&self, _: Command) -> bool {
        true
    }

    /// The requests are those of the command, and get one answer between them.
    fn submit(world: &mut World<Self>, command: Command, caller: Caller, requests: Vec<(ShardId, Request, Vec<u8>)>);

    fn notify(world: &mut World<Self>, client: ClientId, notice: &Notice);

    /// Whether clients get what it sends.
    fn is_heard(&self) -> bool {
        true
    }

    /// Lets all happen that can without a new request, a new fault or time.
    fn settle(world: &mut World<Self>) -> Flow;

    /// When it has something to do again, once it has settled.
    fn deadline(world: &World<Self>) -> Option<Millis>;

    /// Steps the clock, and gives it time to catch up.
    fn skip(world: &mut World<Self>, span: Millis) -> Flow;
}

pub struct World<B> {
    pub random: Random,
    pub plan: Plan,
    pub model: Model,
    pub clients: Clients,
    pub broker: B,
    /// The broker's clock, or the slowest of a cluster's.
    pub now: Millis,
    /// Requests on their way. They arrive in any order.
    pub network: Vec<Command>,
    /// Requests that have reached a shard and have no answer yet, by token.
    pub calls: BTreeMap<u32, (Command, Tick)>,
    /// The tokens of receives whose connection has closed. They may get a reply or not.
    pub forsaken: BTreeSet<u32>,
    next_token: u32,
    /// The token that [`Self::call`] waits for, and its answer.
    awaited: (u32, Option<Answer>),
    pub totals: Totals,
    pub trace: Trace,
}

impl<B: Broker> World<B> {
    pub fn new(seed: u64, trace: Trace) -> Self {
        let mut random = Random::new(seed);
        let plan = B::plan(&mut random);
        Self {
            broker: B::new(&plan, &mut random),
            random,
            model: Model::new(plan.clone(), START),
            plan,
            clients: Clients::default(),
            now: START,
            network: Vec::new(),
            calls: BTreeMap::new(),
            forsaken: BTreeSet::new(),
            next_token: 1,
            awaited: (0, None),
            totals: Totals::default(),
            trace,
        }
    }

    pub fn run(&mut self) {
        let plan = self.plan.clone();
        self.note(format_args!("{plan:?}"));
        B::run(self).ok();
        self.model.count_into(&mut self.totals);
    }

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<B> {
        (0..self.plan.settings.shards).map(ShardId)
    }

    pub fn note(&mut self, line: fmt::Arguments<'_>) {
        let time = self.now as i64 - START as i64;
        match &mut self.trace {
            Trace::Off => {}
            Trace::Printed => println!("{time:>10} {line}"),
            Trace::Kept(lines) => lines.push(format!("{time} {line}")),
        }
    }

    /// Notes and counts.
    pub fn record(&mut self, what: &'static str) {
        self.note(format_args!("-- {what}"));
        self.totals.count(what);
    }

    pub fn set_clock(&mut self, now: Millis) {
        self.now = now;
        self.model.set_clock(now);
    }

    pub fn clock_step(&mut self) -> Millis {
        let longest = self.plan.longest_clock_step >> self.random.u32(..12);
        self.random.u64(..=longest)
    }

    pub fn pass_time(&mut self, span: Millis) {
        self.set_clock((self.now + span).min(self.model.repeats_expire_at()).max(self.now));
    }

    /// Hands a request to its shard, and returns its token.
    pub fn arrive(&mut self, command: Command) -> u32 {
        let token = self.next_token;
        self.next_token += 1;
        self.note(format_args!("request {token}: {command:?}"));
        self.totals.count("requests");
        let requests = command.requests(&self.model, self.random.u64(..));
        self.calls.insert(token, (command, self.model.arrived(command)));
        B::submit(self, command, Caller { client: command.client(), token, cost: 0 }, requests);
        token
    }

    pub fn take_answer(&mut self, token: u32, answer: Answer) {
        if self.forsaken.remove(&token) {
            return;
        }
        self.note(format_args!("answer {token}: {}", Brief(&answer)));
        let (command, arrived) = self.calls.remove(&token).expect("each request gets one reply");
        if let Err(refusal @ (Refusal::NoLeader | Refusal::OutcomeUnknown)) = answer {
            return self.model.interrupted(command, arrived, refusal == Refusal::NoLeader);
        }
        if self.broker.is_heard() {
            self.model.answered(command, arrived, &answer);
            self.react(command, &answer);
        }
        if self.awaited.0 == token {
            self.awaited.1 = Some(answer);
        }
    }

    /// Lets time pass from one deadline to the next, for at most `span`. False if it was never `done`.
    pub fn wait_until(&mut self, span: Millis, done: impl Fn(&Self) -> bool) -> Flow<bool> {
        let until = self.now + span;
        loop {
            B::settle(self)?;
            if done(self) || self.now >= until {
                return Ok(done(self));
            }
            self.set_clock(B::deadline(self).map_or(until, |deadline| deadline.min(until)));
        }
    }

    /// Asks, again if the process ends or the leader changes meanwhile, and waits for the answer.
    pub fn call(&mut self, command: Command) -> Flow<Answer> {
        let since = self.now;
        loop {
            ensure!(
                self.plan.cluster.is_none() || self.now < since + MINUTE,
                WorkFinishes,
                "{command:?} finds no leader"
            );
            B::settle(self)?;
            let token = self.arrive(command);
            self.awaited = (token, None);
            let has_ended = self.wait_until(2 * MINUTE, |world| !world.calls.contains_key(&token))?;
            ensure!(has_ended, WorkFinishes, "{command:?} gets no answer");
            if let Some(answer) = self.awaited.1.take() {
                return Ok(answer);
            }
        }
    }
}

/// An answer without its messages' bytes.
struct Brief<'a>(&'a Answer);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Ok(Reply::Fetched(fetched)) => {
                let offsets: Vec<_> = fetched.messages.iter().map(|message| message.offset).collect();
                let Fetched { next_offset, start_offset, end_offset, .. } = fetched;
                write!(f, "{offsets:?} of {start_offset}..{end_offset}, next {next_offset}")
            }
            Ok(Reply::Stories { stories, .. }) => {
                f.debug_list().entries(stories.iter().map(|story| (story.txn.sequence, story.state))).finish()
            }
            Ok(Reply::Leased(leased)) => {
                f.debug_list().entries(leased.messages.iter().map(|it| (it.receipt, it.attempts))).finish()
            }
            Ok(Reply::Found { messages, .. }) => f.debug_list().entries(messages.iter().map(|it| it.offset)).finish(),
            other => write!(f, "{other:?}"),
        }
    }
}
