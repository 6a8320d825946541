//! A cluster: its machines and the wires between them. Within a millisecond, all that is due happens in any order.

mod clients;
mod ending;
mod faults;
mod machine;
mod oversight;
mod plan;
mod staffing;
mod wires;

use std::collections::BTreeMap;
use std::io::ErrorKind;

use halfpipe::cluster::News;
use halfpipe::model::{ClientId, Millis, NodeId, ShardId};
use halfpipe::shard::{Caller, Notice, Output, Request};
use halfpipe::storage::StorageError;
pub use plan::{ClusterPlan, cheap_seed};

use crate::command::Command;
use crate::plan::{Plan, SECOND};
use crate::random::Random;
use crate::world::{Broker, EVENTS_TO_SETTLE, Flow, START, World};
use faults::Ending;
use machine::{Machine, Phase, Post, Process};
use wires::Wires;

/// How long a dial waits for a node that does not answer, and how often it tries.
const PATIENCE: Millis = 3 * SECOND;
const DIAL_EVERY: Millis = 250;

/// A core of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Seat {
    node: NodeId,
    core: usize,
}

#[derive(Clone, Copy)]
enum Event {
    Start(NodeId),
    Poll(Seat),
    Disk(NodeId, usize),
    Packet(u64),
    Dial(usize),
    Look,
    Client,
    Fault,
}

pub struct Cluster {
    plan: ClusterPlan,
    machines: BTreeMap<NodeId, Machine>,
    wires: wires::Shared,
    seating: clients::Seating,
    oversight: oversight::Oversight,
    staffing: staffing::Staffing,
    faults: faults::Faults,
    /// None once clients do only what the ending has them do.
    next_act: Option<Millis>,
}

impl Cluster {
    fn machine(&mut self, node: NodeId) -> &mut Machine {
        self.machines.get_mut(&node).expect("it is of the cluster")
    }

    fn process(&mut self, node: NodeId) -> &mut Process {
        self.machine(node).process.as_mut().expect("it is running")
    }

    fn processes(&self) -> impl Iterator<Item = (NodeId, &Process)> {
        self.machines.iter().filter_map(|(&node, machine)| Some((node, machine.process.as_ref()?)))
    }

    /// All but the wires' events, each with the time at which it is due.
    fn plan_events(&self, mut note: impl FnMut(Millis, Event)) {
        for (&node, machine) in &self.machines {
            let Some(process) = &machine.process else {
                note(machine.down_until, Event::Start(node));
                continue;
            };
            for (core, it) in process.cores.iter().enumerate() {
                if let Some(due) = it.due_at() {
                    note(due, Event::Poll(Seat { node, core }));
                }
            }
            for (shard, drive) in machine.drives.iter().enumerate() {
                if drive.disk.in_flight() > 0 {
                    note(drive.busy_until, Event::Disk(node, shard));
                }
            }
        }
        note(self.oversight.next_look, Event::Look);
        self.next_act.into_iter().for_each(|due| note(due, Event::Client));
        self.faults.next.into_iter().for_each(|due| note(due, Event::Fault));
    }

    fn due_events(&self, now: Millis, events: &mut Vec<Event>) {
        let wires = self.wires.borrow();
        events.clear();
        self.plan_events(|due, event| {
            if due <= now {
                events.push(event);
            }
        });
        events.extend(wires.due().map(Event::Packet));
        events.extend(wires.dials.iter().position(|dial| dial.due <= now).map(Event::Dial));
    }
}

impl Broker for Cluster {
    fn plan(random: &mut Random) -> Plan {
        plan::new(random)
    }

    fn new(whole: &Plan, random: &mut Random) -> Self {
        let plan = whole.cluster.expect("it has made the plan");
        let nodes = Vec::from_iter((1..=plan.nodes).map(NodeId));
        let machines = BTreeMap::from_iter(nodes.iter().map(|&id| (id, Machine::new(id, nodes.clone(), whole))));
        machines[&random.pick(&nodes)].found(whole, random, START);
        let (wires, (seating, oversight, staffing, faults)) =
            (Wires::new(plan.latency, plan.window, random.u64(..)), Default::default());
        Self { plan, machines, wires, seating, oversight, staffing, faults, next_act: None }
    }

    fn run(world: &mut World<Self>) -> Flow {
        world.live()?;
        world.end()
    }

    fn is_open_for(&self, command: Command) -> bool {
        self.has_seat_for(command)
    }

    fn submit(world: &mut World<Self>, command: Command, caller: Caller, requests: Vec<(ShardId, Request, Vec<u8>)>) {
        world.submit(command, caller, requests);
    }

    fn notify(world: &mut World<Self>, client: ClientId, notice: &Notice) {
        world.post_notice(client, notice);
    }

    fn settle(world: &mut World<Self>) -> Flow {
        let mut events = Vec::new();
        world.broker.wires.borrow_mut().now = world.now;
        for _ in 0..EVENTS_TO_SETTLE {
            world.broker.due_events(world.now, &mut events);
            let Some(&event) = world.random.choice(&events) else { return Ok(()) };
            world.happen(event);
        }
        broken!(WorkFinishes, "a node spins")
    }

    fn deadline(world: &World<Self>) -> Option<Millis> {
        let mut earliest = world.broker.wires.borrow().deadline().unwrap_or(Millis::MAX);
        world.broker.plan_events(|due, _| earliest = earliest.min(due));
        Some(earliest)
    }

    fn skip(world: &mut World<Self>, span: Millis) -> Flow {
        world.skip(span)
    }
}

impl World<Cluster> {
    fn live(&mut self) -> Flow {
        // Faults strike a cluster that is still forming, too.
        self.broker.faults.next = Some(self.now + self.random.u64(..self.broker.plan.lull));
        self.wait_until(self.broker.plan.span, |world| world.broker.has_seat_for(Command::ListTopics))?;
        let until = self.now + self.broker.plan.span;
        while self.now < until && self.model.topics(false).next().is_none() {
            self.network.push(Command::CreateTopic(0));
            self.deliver_one();
            self.wait_until(SECOND, |world| world.model.topics(false).next().is_some())?;
        }
        self.broker.next_act = self.model.topics(false).next().map(|_| self.now);
        self.wait_until(until.saturating_sub(self.now), |_| false).map(drop)
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Start(node) => self.start(node),
            Event::Poll(seat) => self.poll(seat),
            Event::Disk(node, shard) => self.end_operation(node, shard),
            Event::Packet(stream) => self.broker.wires.borrow_mut().deliver(stream),
            Event::Dial(index) => self.answer_dial(index),
            Event::Look => self.look(),
            Event::Client => self.let_clients_act(),
            Event::Fault => self.strike(),
        }
    }

    fn start(&mut self, node: NodeId) {
        self.note(format_args!("node {node} starts"));
        let (wires, all) = (self.broker.wires.clone(), Vec::from_iter(self.broker.machines.keys().copied()));
        let machine = self.broker.machine(node);
        if machine.peers.iter().any(|peer| !all.contains(peer)) {
            machine.peers = all;
        }
        machine.start(&self.plan, &wires, &mut self.random);
    }

    fn poll(&mut self, seat @ Seat { node, core }: Seat) {
        let _span = tracing::error_span!("on", time = self.now - START, %node).entered();
        let (tick, wires, mut news) = (self.model.tick(), self.broker.wires.clone(), Vec::new());
        let process = self.broker.process(node);
        let last_turn = std::mem::replace(&mut process.cores[core].last_turn, tick);
        wires.borrow_mut().last_turn = last_turn;
        let polled = process.poll(core, self.now, &mut news);
        let read_since = std::mem::replace(&mut wires.borrow_mut().oldest_read, u64::MAX);
        let since = match polled {
            Ok(parcels_since) => parcels_since.min(read_since).min(tick),
            Err(error) => return self.stop_for(node, &error),
        };
        self.totals.count("turns of a core");
        for news in news {
            match news {
                News::Output(Output::Reply(caller, answer)) => self.take_reply(seat, caller, answer),
                News::Output(Output::Check(client, check)) => self.take_check(client.on_core(0), &check, since),
                News::Parcel(to, parcel) => self.broker.process(node).cores[to].post(Post::Parcel(tick, parcel)),
                News::Output(_) | News::Users(_) | News::TopicsUnknown | News::CutOff(_) => {}
            }
        }
        self.advance(node);
    }

    fn advance(&mut self, node: NodeId) {
        let Cluster { machines, seating, .. } = &mut self.broker;
        let Some(process) = machines.get_mut(&node).and_then(|machine| machine.process.as_mut()) else { return };
        let before = process.phase;
        process.advance(self.now, || !seating.waits_at(node));
        match process.phase {
            phase if phase == before => {}
            Phase::Stopped => self.end_process(node, Ending::Stop),
            phase => self.note(format_args!("node {node} is {phase:?}")),
        }
    }

    fn stop_for(&mut self, node: NodeId, error: &StorageError) {
        self.note(format_args!("node {node} stops: {error}"));
        let has_cause = self.broker.process(node).has_disk_error && matches!(error, StorageError::Io { .. });
        // A copy whose vote cannot be spared keeps it, and stops at its damage as a lone broker does.
        let is_damaged =
            error.is_damage() && self.broker.faults.harm.is_some_and(|it| it.node == node && it.may_be_hidden);
        ensure!(has_cause || is_damaged, OnlyAFaultStopsTheBroker, "node {node} stops: {error}");
        self.end_process(node, Ending::Kill);
    }

    fn answer_dial(&mut self, index: usize) {
        let (wires, now) = (self.broker.wires.clone(), self.now);
        let mut dial = wires.borrow_mut().dials.remove(index);
        if dial.outcome.is_canceled() {
            return;
        }
        let is_reachable = wires.borrow().joins(dial.from.node, dial.to);
        let machine = self.broker.machines.get_mut(&dial.to).filter(|machine| machine.has_power && is_reachable);
        let outcome = match machine.map(|machine| machine.process.as_mut().filter(|it| it.takes_nodes())) {
            Some(None) => Err(ErrorKind::ConnectionRefused.into()),
            Some(Some(process)) if process.cores.iter().any(|core| core.paused_until <= now) => {
                let ([own, other], cores) = (wires::connect(&wires, &dial), process.cores.len());
                process.cores[usize::from(dial.purpose.shard().0) % cores].post(Post::Connection(dial.purpose, other));
                Ok(own)
            }
            _ if dial.since + PATIENCE <= now => Err(ErrorKind::TimedOut.into()),
            _ => {
                dial.due = now + DIAL_EVERY;
                return wires.borrow_mut().dials.push(dial);
            }
        };
        dial.outcome.send(outcome).ok();
    }
}
