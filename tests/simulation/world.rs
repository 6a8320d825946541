//! The broker's process, its clients and the network between them, moved on by one random event at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use halfpipe::model::{Millis, Refusal, ShardId};
use halfpipe::shard::{Caller, Fetched, Output, Reply};

use crate::backup::Backup;
use crate::command::Command;
use crate::damage::Damage;
use crate::full_disk::FullDisk;
use crate::model::{Model, Tick};
use crate::node::Node;
use crate::plan::{MINUTE, Plan};
use crate::random::Random;
use crate::totals::Totals;
use crate::workload::Clients;

const START: Millis = 1_800_000_000_000;
/// A broker that is still busy after this many events, with no request and no time passing, spins.
const EVENTS_TO_SETTLE: u32 = 200_000;

pub enum Trace {
    Off,
    Printed,
    Kept(Vec<String>),
}

/// The run ends early, as damage has cost more than the model can follow.
pub struct Halted;

pub type Flow<T = ()> = Result<T, Halted>;
pub type Answer = Result<Reply, Refusal>;

#[derive(Clone, Copy)]
pub enum Event {
    Poll(usize),
    Disk(usize),
    Mail { to: usize, from: usize },
}

pub struct World {
    pub random: Random,
    pub plan: Plan,
    pub model: Model,
    pub clients: Clients,
    pub nodes: Vec<Node>,
    /// The broker's clock.
    pub now: Millis,
    /// False until every shard has recovered.
    pub is_serving: bool,
    pub is_stopping: bool,
    /// Whether a disk operation of this process was made to fail.
    pub has_disk_error: bool,
    pub damage: Option<Damage>,
    pub full_disk: Option<FullDisk>,
    pub backup: Option<Backup>,
    /// The events until a crash that follows closely on a recovery.
    pub fuse: Option<u32>,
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

impl World {
    pub fn new(seed: u64, trace: Trace) -> Self {
        let mut random = Random::new(seed);
        let plan = Plan::new(&mut random);
        Self {
            random,
            model: Model::new(plan.clone(), START),
            plan,
            clients: Clients::default(),
            nodes: Vec::new(),
            now: START,
            is_serving: true,
            is_stopping: false,
            has_disk_error: false,
            damage: None,
            full_disk: None,
            backup: None,
            fuse: None,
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
        self.nodes = self.shard_ids().map(|id| Node::create(id, plan.settings, START)).collect();
        self.live().and_then(|()| self.end()).ok();
        self.model.count_into(&mut self.totals);
    }

    fn live(&mut self) -> Flow {
        self.call(Command::CreateTopic(0))?.expect("a new broker has room");
        for _ in 0..self.plan.steps {
            self.strike()?;
            let mut choices: Vec<_> = self.events().into_iter().map(|(weight, event)| (weight, Some(event))).collect();
            choices.push((if self.is_serving { 16 } else { 0 }, None));
            match self.random.weighted(&choices).unwrap_or_else(|| broken!(WorkFinishes, "recovery hangs")) {
                Some(Event::Disk(node)) => self.end_operation_under_faults(node)?,
                Some(event) => self.happen(event)?,
                None => self.act(),
            }
        }
        Ok(())
    }

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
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

    pub fn pass_time(&mut self, span: Millis) {
        self.set_clock((self.now + span).min(self.model.repeats_expire_at()).max(self.now));
    }

    /// What the broker and its disks could do next, each with its weight.
    fn events(&self) -> Vec<(u32, Event)> {
        let mut events = Vec::with_capacity(8);
        for (index, node) in self.nodes.iter().enumerate() {
            if node.is_due(self.is_serving, self.now) {
                events.push((128, Event::Poll(index)));
            }
            if node.disk.in_flight() > 0 && !node.is_stalled {
                events.push((self.plan.disk_speed, Event::Disk(index)));
            }
            let senders = (0..node.mail.len()).filter(|&from| !node.mail[from].is_empty());
            events.extend(senders.map(|from| (self.plan.mail_speed, Event::Mail { to: index, from })));
        }
        events
    }

    fn happen(&mut self, event: Event) -> Flow {
        match event {
            Event::Poll(node) => return self.poll(node),
            Event::Disk(node) => {
                let nth = self.random.usize(..self.nodes[node].disk.in_flight());
                self.complete(node, nth);
            }
            Event::Mail { to, from } => {
                self.note(format_args!("shard {to} hears from shard {from}"));
                let message = self.nodes[to].mail[from].pop_front().expect("there is mail");
                self.nodes[to].wake().receive(message);
            }
        }
        Ok(())
    }

    pub fn complete(&mut self, node: usize, nth: usize) {
        let (operation, name) = self.nodes[node].disk.describe(nth);
        self.note(format_args!("disk {node}: {operation} {name}"));
        self.totals.count_operation(operation, &name);
        self.nodes[node].disk.complete(nth);
    }

    fn poll(&mut self, node: usize) -> Flow {
        let outputs = match self.nodes[node].poll(self.now, self.is_stopping) {
            Ok(outputs) => outputs,
            Err(error) => return self.stop_for(node, error),
        };
        for output in outputs {
            match output {
                Output::Reply(caller, _) if self.forsaken.remove(&caller.token) => {}
                Output::Reply(caller, answer) => self.take_answer(caller.token, answer),
                Output::Check(client, check) => self.take_check(client, &check),
                Output::Peer(to, message) => self.nodes[usize::from(to.0)].mail[node].push_back(message),
                Output::Rebalance(..) | Output::TopicChanged(_) | Output::Users(_) | Output::Moved(..) => {}
            }
        }
        if !self.is_serving && self.nodes.iter().all(|node| node.shard().is_some()) {
            self.start_serving();
        }
        Ok(())
    }

    /// Hands a request to its shard, and returns its token.
    pub fn arrive(&mut self, command: Command) -> u32 {
        let token = self.next_token;
        self.next_token += 1;
        self.note(format_args!("request {token}: {command:?}"));
        self.totals.count("requests");
        let requests = command.requests(&self.model, self.random.u64(..));
        self.calls.insert(token, (command, self.model.arrived(command)));
        let caller = Caller { client: command.client(), token, cost: 0 };
        for (shard, request, bytes) in requests {
            self.nodes[usize::from(shard.0)].wake().request(caller, request, &bytes, self.now);
        }
        token
    }

    fn take_answer(&mut self, token: u32, answer: Answer) {
        self.note(format_args!("answer {token}: {}", Brief(&answer)));
        let (command, arrived) = self.calls.remove(&token).expect("each request gets one reply");
        if self.backup.is_none() {
            self.model.answered(command, arrived, &answer);
            self.react(command, &answer);
        }
        if self.awaited.0 == token {
            self.awaited.1 = Some(answer);
        }
    }

    /// Lets all happen that can without a new request, a new fault or time.
    pub fn settle(&mut self) -> Flow {
        self.nodes.iter_mut().for_each(|node| node.is_stalled = false);
        for _ in 0..EVENTS_TO_SETTLE {
            let events = self.events();
            let Some(event) = self.random.weighted(&events) else {
                ensure!(self.is_serving, WorkFinishes, "recovery hangs");
                self.calls.values().for_each(|&(command, _)| self.model.ensure_may_wait(command));
                return Ok(());
            };
            self.happen(event)?;
        }
        broken!(WorkFinishes, "the broker spins")
    }

    /// Lets time pass from one deadline to the next, for at most `span`. False if it was never `done`.
    pub fn wait_until(&mut self, span: Millis, done: impl Fn(&Self) -> bool) -> Flow<bool> {
        let until = self.now + span;
        loop {
            self.settle()?;
            if done(self) || self.now >= until {
                return Ok(done(self));
            }
            self.set_clock(self.nodes.iter().filter_map(Node::deadline).fold(until, Millis::min));
        }
    }

    /// Asks, again if the process ends meanwhile, and waits for the answer.
    pub fn call(&mut self, command: Command) -> Flow<Answer> {
        loop {
            self.settle()?;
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
