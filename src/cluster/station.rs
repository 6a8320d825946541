//! One core's part of a cluster: the copies of its shards, and its lines to all leaders.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use futures_util::FutureExt;
use openraft::async_runtime::watch::WatchSender;

use super::connection::Connection;
use super::host::Host;
use super::letters::{Contents, Letter, Parcel, addressee};
use super::lines::{Errand, Lines, Way};
use super::network::Ways;
use super::tasks::{self, Tasks};
use super::{Board, Network, Pipe, Purpose, gossip, watch};
use crate::model::{Chart, ClientId, Millis, ShardId};
use crate::runtime::Space;
use crate::shard::{self, Caller, Notice, Output, Request};
use crate::state::Users;
use crate::storage::{Folder, StorageError};

/// For what changes all the time, such as the copies' lag.
const CHART_FOR: Millis = 100;

/// What a station has for its core.
pub enum News {
    /// For one of its clients, or else about a topic.
    Output(Output),
    /// For that core's station.
    Parcel(usize, Parcel),
    /// For all cores. It must be published before the call returns, as no other core is told of users until then.
    Users(Users),
    /// Any topic may have changed.
    TopicsUnknown,
    /// The client has lost its claims.
    CutOff(ClientId),
}

pub struct Station {
    ways: Ways,
    /// This one's number, and how many there are. Shard `n` is on core `n` modulo that.
    core: usize,
    cores: usize,
    hosts: Vec<Host>,
    lines: Rc<RefCell<Lines>>,
    tasks: Tasks,
    /// Of the board, as last seen.
    version: u64,
    changes: watch::Sender<()>,
    chart: Option<(Millis, Rc<Chart>)>,
    /// Kept for its capacity.
    outputs: Vec<Output>,
}

impl Station {
    /// `seed` is random.
    pub async fn open(
        board: Arc<Board>,
        network: Rc<dyn Network>,
        folders: Vec<(ShardId, Folder)>,
        settings: shard::Settings,
        seed: u64,
    ) -> Result<Self, StorageError> {
        let (lines, tasks) = (Rc::new(RefCell::new(Lines::new(board.settings.shards))), Tasks::new(seed));
        let (ways, mut hosts) = (Ways { board, network }, Vec::new());
        for (id, folder) in folders {
            hosts.push(Host::open(ways.clone(), id, folder, settings, tasks.enter(tasks::random)).await?);
        }
        let (changes, (version, chart, outputs)) = (watch::Sender::new(()), Default::default());
        Ok(Self { ways, core: 0, cores: 1, hosts, lines, tasks, version, changes, chart, outputs })
    }

    /// Before anything else but [`Self::time`].
    pub fn start(&mut self, core: usize, cores: usize) {
        (self.core, self.cores) = (core, cores);
        self.lines.borrow_mut().set_core(core as u16);
        if core == 0 {
            self.tasks.spawn(gossip::listen_to_all(self.ways.clone(), self.changes.subscribe()));
        }
    }

    /// The latest that its shards know of.
    pub fn time(&self) -> Millis {
        self.hosts.iter().map(Host::time).max().unwrap_or(0)
    }

    /// Of this node's own disk.
    pub fn space(&self) -> Option<Space> {
        self.hosts.first()?.folder().space().ok()
    }

    pub fn chart(&mut self, now: Millis) -> Rc<Chart> {
        self.chart.take_if(|(made, _)| *made + CHART_FOR <= now);
        self.chart.get_or_insert_with(|| (now, Rc::new(self.ways.board.chart()))).1.clone()
    }

    /// A connection from another node, on the core of its purpose's shard. The owner must poll soon after.
    pub fn admit(&self, purpose: Purpose, pipe: Box<dyn Pipe>) {
        match purpose {
            Purpose::Bulletins => {
                self.tasks.spawn(gossip::tell(self.ways.board.clone(), pipe, self.changes.subscribe()).map(drop))
            }
            _ => self.host(purpose.shard()).admit(purpose, pipe),
        }
    }

    /// The owner must poll soon after, as after the next two.
    pub fn submit(&self, shard: ShardId, caller: Caller, request: Request, bytes: &[u8], now: Millis) {
        self.lines.borrow_mut().post(shard, Letter::Request(caller, request), bytes, now);
    }

    pub fn notify(&self, shard: ShardId, client: ClientId, notice: Notice, now: Millis) {
        self.lines.borrow_mut().post(shard, Letter::Notice(client, notice), &[], now);
    }

    pub fn receive(&self, Parcel(contents): Parcel) {
        let mut lines = self.lines.borrow_mut();
        match contents {
            Contents::Letter { shard, reign, letter, bytes } => {
                lines.errands.push_back(Errand::Letter(shard, reign, letter, bytes))
            }
            Contents::Output(output) => lines.take(output, false),
        }
    }

    /// Does all that can be done without waiting, and returns by when to poll again. An error must end the process.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        now: Millis,
        mut tell: impl FnMut(News),
    ) -> Result<Option<Millis>, StorageError> {
        self.hosts.iter_mut().for_each(|host| host.check_lease(now));
        self.tasks.set_time(now);
        self.follow_board(cx, now);
        self.lines.borrow_mut().expire(now);
        self.tasks.poll(cx, now);
        self.run_errands(&mut tell);
        for index in 0..self.hosts.len() {
            self.hosts[index].poll(cx, now)?;
            if std::mem::take(&mut self.hosts[index].has_begun) {
                self.lines.borrow().open_shards().into_iter().for_each(|other| self.hosts[index].greet(other));
            }
            self.send_outputs(index, &mut tell);
        }
        if self.run_errands(&mut tell) {
            cx.waker().wake_by_ref();
        }
        let own = [self.tasks.deadline(), self.lines.borrow().deadline()];
        Ok(self.hosts.iter().map(Host::deadline).chain(own).flatten().min())
    }

    /// For a clean stop, instead of [`Self::poll`]. True once all that it has written is durable and witnessed.
    pub fn poll_stop(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<bool, StorageError> {
        self.hosts.iter_mut().try_fold(true, |is_settled, host| Ok(host.poll_stop(cx, now)? && is_settled))
    }

    fn host(&self, shard: ShardId) -> &Host {
        &self.hosts[usize::from(shard.0) / self.cores]
    }

    fn follow_board(&mut self, cx: &Context<'_>, now: Millis) {
        let board = &self.ways.board;
        if self.version == 0 {
            board.listen(self.core, cx.waker());
        }
        if std::mem::replace(&mut self.version, board.version()) == self.version {
            return;
        }
        self.chart = None;
        self.changes.send(()).ok();
        self.hosts.iter().for_each(Host::look_again);
        let (reigns, mut lines) = (board.notes().reigns.clone(), self.lines.borrow_mut());
        for (shard, reign) in board.shards().zip(reigns) {
            match (lines.aim(shard, reign), reign) {
                (true, Some(reign)) if reign.node == board.settings.node => lines.open(shard, Way::Here, now),
                (true, Some(reign)) => {
                    let (ways, lines) = (self.ways.clone(), self.lines.clone());
                    self.tasks.spawn(Connection { ways, lines, shard, reign }.keep_open());
                }
                _ => {}
            }
        }
    }

    fn send_outputs(&mut self, index: usize, tell: &mut impl FnMut(News)) {
        let (host, mut lines, mut users) = (&self.hosts[index], self.lines.borrow_mut(), None);
        host.take_outputs(&mut self.outputs, &mut users);
        users.into_iter().for_each(|(index, users)| lines.errands.push_front(Errand::Users(index, users)));
        for mut output in self.outputs.drain(..) {
            match (addressee(&mut output).map(|client| client.core()), output) {
                (_, Output::Peer(to, message)) => lines.post_for_shard(host.id(), to, message),
                (Some(core), output) if core != self.core => tell(News::Parcel(core, Parcel(Contents::Output(output)))),
                (_, output) => lines.take(output, false),
            }
        }
    }

    /// True if one of this core's shards has been given something.
    fn run_errands(&self, tell: &mut impl FnMut(News)) -> bool {
        let (mut has_given, next) = (false, || self.lines.borrow_mut().errands.pop_front());
        for errand in std::iter::from_fn(next) {
            match errand {
                Errand::Letter(shard, reign, letter, bytes) if usize::from(shard.0) % self.cores == self.core => {
                    self.host(shard).take(reign, letter, &bytes);
                    has_given = true;
                }
                Errand::Letter(shard, reign, letter, bytes) => {
                    tell(News::Parcel(
                        usize::from(shard.0) % self.cores,
                        Parcel(Contents::Letter { shard, reign, letter, bytes }),
                    ));
                }
                Errand::Relay(lender, reply) => {
                    self.host(lender).relay(reply);
                    has_given = true;
                }
                Errand::Greet(other) => {
                    self.hosts.iter().for_each(|host| host.greet(other));
                    has_given = true;
                }
                Errand::Users(index, users) => self.ways.board.publish_users(index, || tell(News::Users(users))),
                Errand::News(news) => tell(news),
            }
        }
        has_given
    }
}
