//! A node: its disks, and its process, whose cores are polled only when they would be, so that a lost wake-up hangs.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use halfpipe::cluster::{self, Board, News, Parcel, Pipe, Purpose, Station};
use halfpipe::model::{ClientId, Endpoints, Millis, NodeId, NodeState, ShardId};
use halfpipe::runtime::fake_disk::{FakeDisk, finish};
use halfpipe::shard::{Caller, Notice, Request, Shard};
use halfpipe::storage::StorageError;

use super::Seat;
use super::wires::{Dialler, Shared};
use crate::disks::folder;
use crate::model::Tick;
use crate::plan::{Plan, SECOND};
use crate::random::Random;
use crate::woken::Woken;

/// A clock starts a millisecond after the latest time in its logs, so restarts can put it ahead by this much.
pub const RESTARTS_GAIN: Millis = 50;
/// As a real node waits for others to take over its shards.
const HAND_OVER: Millis = 3 * SECOND;

pub fn address(node: NodeId) -> String {
    format!("node-{node}:1")
}

/// What waits for a core's next turn.
pub enum Post {
    Request(ShardId, Caller, Request, Vec<u8>),
    Notice(ShardId, ClientId, Notice),
    /// What it says was true at that tick or a later one.
    Parcel(Tick, Parcel),
    Connection(Purpose, Box<dyn Pipe>),
}

enum Stage {
    Opening(LocalBoxFuture<'static, Result<Station, StorageError>>),
    Open(Box<Station>),
}

pub struct Core {
    stage: Stage,
    inbox: VecDeque<Post>,
    woken: Woken,
    /// By the world's clock, as is the next.
    deadline: Option<Millis>,
    pub paused_until: Millis,
    pub last_turn: Tick,
    has_stopped: bool,
}

impl Core {
    pub fn post(&mut self, post: Post) {
        self.inbox.push_back(post);
        self.woken.set();
    }

    pub fn due_at(&self) -> Option<Millis> {
        if self.woken.is_set() { Some(self.paused_until) } else { Some(self.deadline?.max(self.paused_until)) }
    }

    fn station(&mut self) -> Option<&mut Station> {
        if let Stage::Open(station) = &mut self.stage { Some(station) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Opening,
    /// It talks to other nodes, and takes no clients yet.
    Starting,
    Up,
    /// Until that time at most.
    HandingOver(Millis),
    /// It takes no requests, and answers the earlier ones.
    Draining,
    Settling,
    Stopped,
}

pub struct Process {
    pub board: Arc<Board>,
    pub cores: Vec<Core>,
    pub phase: Phase,
    /// How far its clock is ahead of the world's.
    pub offset: Millis,
    pub has_disk_error: bool,
}

impl Process {
    pub fn takes_clients(&self) -> bool {
        matches!(self.phase, Phase::Up | Phase::HandingOver(_))
    }

    pub fn takes_nodes(&self) -> bool {
        !matches!(self.phase, Phase::Opening | Phase::Settling | Phase::Stopped)
    }

    pub fn begin_stop(&mut self, now: Millis) {
        self.board.set_state(NodeState::Stopping);
        self.phase = Phase::HandingOver(now + HAND_OVER);
    }

    /// Does what the process's main thread does.
    pub fn advance(&mut self, now: Millis, is_drained: impl FnOnce() -> bool) {
        self.phase = match self.phase {
            Phase::Opening if self.cores.iter_mut().all(|core| core.station().is_some()) => {
                let count = self.cores.len();
                for (index, station) in self.cores.iter_mut().filter_map(Core::station).enumerate() {
                    self.offset = self.offset.max((station.time() + 1).saturating_sub(now));
                    station.start(index, count);
                }
                Phase::Starting
            }
            Phase::Starting if self.board.is_ready() => {
                self.board.set_state(NodeState::Up);
                Phase::Up
            }
            Phase::HandingOver(until) if until <= now || self.board.has_handed_over() => Phase::Draining,
            Phase::Draining if is_drained() => Phase::Settling,
            Phase::Settling if self.cores.iter().all(|core| core.has_stopped) => Phase::Stopped,
            _ => return,
        };
        self.cores.iter().for_each(|core| core.woken.set());
    }

    /// Returns the earliest tick of the parcels that it took.
    pub fn poll(&mut self, index: usize, now: Millis, news: &mut Vec<News>) -> Result<Tick, StorageError> {
        let (core, clock, mut since) = (&mut self.cores[index], now + self.offset, Tick::MAX);
        let waker = core.woken.clear();
        let cx = &mut Context::from_waker(&waker);
        core.deadline = None;
        match (&mut core.stage, self.phase) {
            (Stage::Opening(opening), _) => {
                if let Poll::Ready(station) = opening.poll_unpin(cx) {
                    core.stage = Stage::Open(Box::new(station?));
                }
            }
            (_, Phase::Opening) => {}
            (Stage::Open(station), Phase::Settling | Phase::Stopped) => {
                core.has_stopped = station.poll_stop(cx, clock)?;
                // A real core's next turn comes with its clients' tick.
                core.deadline = Some(now + 10 * SECOND);
            }
            (Stage::Open(station), _) => {
                for post in core.inbox.drain(..) {
                    match post {
                        Post::Request(shard, caller, it, bytes) => station.submit(shard, caller, it, &bytes, clock),
                        Post::Notice(shard, client, notice) => station.notify(shard, client, notice, clock),
                        Post::Parcel(tick, parcel) => {
                            since = since.min(tick);
                            station.receive(parcel);
                        }
                        Post::Connection(purpose, pipe) => station.admit(purpose, pipe),
                    }
                }
                core.deadline = station.poll(cx, clock, |it| news.push(it))?.map(|it| it.saturating_sub(self.offset));
            }
        }
        Ok(since)
    }
}

pub struct Drive {
    pub disk: FakeDisk,
    /// It completes nothing before then.
    pub busy_until: Millis,
    pub full_until: Option<Millis>,
}

pub struct Machine {
    pub id: NodeId,
    /// Those in its flags.
    pub peers: Vec<NodeId>,
    /// One for each shard.
    pub drives: Vec<Drive>,
    pub process: Option<Process>,
    /// When its next process starts.
    pub down_until: Millis,
    /// Otherwise nothing answers a dial.
    pub has_power: bool,
}

impl Machine {
    pub fn new(id: NodeId, peers: Vec<NodeId>, plan: &Plan) -> Self {
        let drives = (0..plan.settings.shards)
            .map(|_| Drive { disk: new_disk(plan), busy_until: 0, full_until: None })
            .collect();
        Self { id, peers, drives, process: None, down_until: 0, has_power: true }
    }

    pub fn disks(&self) -> Vec<FakeDisk> {
        self.drives.iter().map(|drive| drive.disk.clone()).collect()
    }

    fn settings(&self, plan: &Plan) -> cluster::Settings {
        cluster::Settings {
            node: self.id,
            peers: BTreeMap::from_iter(self.peers.iter().map(|&node| (node, address(node)))),
            replicas: plan.cluster.expect("it is a cluster's").replicas,
            shards: plan.settings.shards,
            endpoints: Endpoints::default(),
        }
    }

    /// No fault strikes here: a directory is a node's only when this is done.
    pub fn found(&self, plan: &Plan, random: &mut Random, now: Millis) {
        for (id, Drive { disk, .. }) in (0..).map(ShardId).zip(&self.drives) {
            let shard = finish(Shard::create(id, folder(id, disk), plan.settings, now)).expect("the disk is sound");
            finish(cluster::found(shard, &self.settings(plan), random.u64(..), now)).expect("the disk is sound");
        }
    }

    /// Each time with any number of cores, and with its clock set anew.
    pub fn start(&mut self, plan: &Plan, wires: &Shared, random: &mut Random) {
        let (board, count) = (Board::new(self.settings(plan)), random.usize(1..=2));
        self.drives.iter().for_each(|drive| drive.disk.hold_all(true));
        let open = |index| {
            let own = (0..).map(ShardId).zip(&self.drives).skip(index).step_by(count);
            let folders = own.map(|(id, drive)| (id, folder(id, &drive.disk))).collect();
            let network = Rc::new(Dialler { wires: wires.clone(), from: Seat { node: self.id, core: index } });
            let opening = Station::open(board.clone(), network, folders, plan.settings, random.u64(..));
            let (inbox, deadline, paused_until, last_turn, has_stopped) = Default::default();
            let (stage, woken) = (Stage::Opening(opening.boxed_local()), Woken::new());
            Core { stage, inbox, woken, deadline, paused_until, last_turn, has_stopped }
        };
        let (cores, offset) = ((0..count).map(open).collect(), random.u64(..=plan.skew() - RESTARTS_GAIN));
        self.process = Some(Process { board, cores, phase: Phase::Opening, offset, has_disk_error: false });
        self.has_power = true;
    }
}

pub fn new_disk(plan: &Plan) -> FakeDisk {
    let disk = FakeDisk::default();
    disk.set_capacity(plan.cluster.expect("it is a cluster's").capacity(&plan.settings));
    disk
}
