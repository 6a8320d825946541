//! A lone broker: its shards, and the mail between them.

mod backup;
mod damage;
mod ending;
mod faults;
mod full_disk;
mod node;
mod salvage;

use halfpipe::model::{ClientId, Millis, ShardId};
use halfpipe::runtime::fake_disk::FakeDisk;
use halfpipe::shard::{Caller, Notice, Output, Request};

use crate::command::Command;
use crate::plan::{Plan, SECOND};
use crate::random::Random;
use crate::world::{Broker, EVENTS_TO_SETTLE, Flow, START, World};
use backup::Backup;
use damage::Damage;
use full_disk::FullDisk;
use node::Node;

#[derive(Clone, Copy)]
enum Event {
    Poll(usize),
    Disk(usize),
    Mail { to: usize, from: usize },
}

#[derive(Default)]
pub struct Lone {
    nodes: Vec<Node>,
    /// False until every shard has recovered.
    is_serving: bool,
    is_stopping: bool,
    /// Whether a disk operation of this process was made to fail.
    has_disk_error: bool,
    damage: Option<Damage>,
    full_disk: Option<FullDisk>,
    backup: Option<Backup>,
    /// The events until a crash that follows closely on a recovery.
    fuse: Option<u32>,
}

impl Lone {
    fn disks(&self) -> Vec<FakeDisk> {
        self.nodes.iter().map(|node| node.disk.clone()).collect()
    }
}

impl Broker for Lone {
    fn plan(random: &mut Random) -> Plan {
        Plan::new(random)
    }

    fn new(plan: &Plan, _: &mut Random) -> Self {
        let nodes = (0..plan.settings.shards).map(|id| Node::create(ShardId(id), plan.settings, START)).collect();
        Self { nodes, is_serving: true, ..Self::default() }
    }

    fn run(world: &mut World<Self>) -> Flow {
        world.live()?;
        world.end()
    }

    fn submit(world: &mut World<Self>, _: Command, caller: Caller, requests: Vec<(ShardId, Request, Vec<u8>)>) {
        for (shard, request, bytes) in requests {
            world.broker.nodes[usize::from(shard.0)].wake().request(caller, request, &bytes, world.now);
        }
    }

    fn notify(world: &mut World<Self>, client: ClientId, notice: &Notice) {
        world.broker.nodes.iter_mut().for_each(|node| node.wake().notice(client, notice.clone(), world.now));
    }

    fn is_heard(&self) -> bool {
        self.backup.is_none()
    }

    fn settle(world: &mut World<Self>) -> Flow {
        world.broker.nodes.iter_mut().for_each(|node| node.is_stalled = false);
        for _ in 0..EVENTS_TO_SETTLE {
            let events = world.events();
            let Some(event) = world.random.weighted(&events) else {
                ensure!(world.broker.is_serving, WorkFinishes, "recovery hangs");
                world.calls.values().for_each(|&(command, _)| world.model.ensure_may_wait(command));
                return Ok(());
            };
            world.happen(event)?;
        }
        broken!(WorkFinishes, "the broker spins")
    }

    fn deadline(world: &World<Self>) -> Option<Millis> {
        world.broker.nodes.iter().filter_map(Node::deadline).min()
    }

    fn skip(world: &mut World<Self>, span: Millis) -> Flow {
        world.pass_time(span);
        world.wait_until(5 * SECOND, |_| false).map(drop)
    }
}

impl World<Lone> {
    fn live(&mut self) -> Flow {
        self.call(Command::CreateTopic(0))?.expect("a new broker has room");
        for _ in 0..self.plan.steps {
            self.strike()?;
            let mut choices: Vec<_> = self.events().into_iter().map(|(weight, event)| (weight, Some(event))).collect();
            choices.push((if self.broker.is_serving { 16 } else { 0 }, None));
            match self.random.weighted(&choices).unwrap_or_else(|| broken!(WorkFinishes, "recovery hangs")) {
                Some(Event::Disk(node)) => self.end_operation_under_faults(node)?,
                Some(event) => self.happen(event)?,
                None => {
                    let span = self.random.pick(&[0, 0, 0, 1, 1, 5, 40]);
                    self.pass_time(span);
                    self.act();
                }
            }
        }
        Ok(())
    }

    /// What the broker and its disks could do next, each with its weight.
    fn events(&self) -> Vec<(u32, Event)> {
        let mut events = Vec::with_capacity(8);
        for (index, node) in self.broker.nodes.iter().enumerate() {
            if node.is_due(self.broker.is_serving, self.now) {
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
                let nth = self.random.usize(..self.broker.nodes[node].disk.in_flight());
                self.complete(node, nth);
            }
            Event::Mail { to, from } => {
                self.note(format_args!("shard {to} hears from shard {from}"));
                let message = self.broker.nodes[to].mail[from].pop_front().expect("there is mail");
                self.broker.nodes[to].wake().receive(message);
            }
        }
        Ok(())
    }

    pub fn complete(&mut self, node: usize, nth: usize) {
        self.complete_operation(format_args!("{node}"), &self.broker.nodes[node].disk.clone(), nth);
    }

    fn poll(&mut self, node: usize) -> Flow {
        let outputs = match self.broker.nodes[node].poll(self.now, self.broker.is_stopping) {
            Ok(outputs) => outputs,
            Err(error) => return self.stop_for(node, error),
        };
        for output in outputs {
            match output {
                Output::Reply(caller, answer) => self.take_answer(caller.token, answer),
                Output::Check(client, check) => self.take_check(client, &check, self.model.tick()),
                Output::Peer(to, message) => self.broker.nodes[usize::from(to.0)].mail[node].push_back(message),
                Output::Rebalance(..) | Output::TopicChanged(_) | Output::Users(_) | Output::Moved(..) => {}
            }
        }
        if !self.broker.is_serving && self.broker.nodes.iter().all(|node| node.shard().is_some()) {
            self.start_serving();
        }
        Ok(())
    }
}
