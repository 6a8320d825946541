//! The thread of one core: it opens its shards, and serves the connections that come through its door.

use std::io;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};

use futures_channel::mpsc::{UnboundedReceiver, unbounded};
use futures_util::StreamExt;

use super::listener::{Accepted, Door, Protocol};
use super::peers::{Arrival, Extension};
use super::tls::{Certificate, Plaintext};
use super::{News, ServerError, Settings, random};
use crate::broker::{self, Client, Core, Router};
use crate::cluster::Station;
use crate::model::ShardId;
use crate::protocol::http::{Http, check_back::StandIn};
use crate::protocol::{self, Session, Transport, grpc::Grpc, kafka::Kafka, native::Native, rocketmq::RocketMq};
use crate::runtime::{self, Clock, Executor, Socket};
use crate::shard::Shard;
use crate::storage::{Directory, StorageError};

pub(super) struct Worker {
    pub router: Router,
    pub cpu: Option<usize>,
    /// One for all shards, so that no frame has an earlier time than its cause. It is set when all have opened.
    pub clock: Arc<OnceLock<Clock>>,
    pub settings: Arc<Settings>,
    pub directory: Arc<Directory>,
    pub certificate: Arc<Certificate>,
    pub stand_ins: Vec<StandIn>,
}

impl Worker {
    pub fn spawn(self, node: Option<Extension>, reporter: mpsc::Sender<News>) -> io::Result<Door> {
        let (door, connections) = unbounded();
        std::thread::Builder::new().name(format!("core-{}", self.router.index())).spawn(move || {
            let executor = Executor::new(self.cpu).map_err(ServerError::from);
            let result = executor.and_then(|executor| executor.run_for_good(self.run(node, connections, &reporter)));
            reporter.send(News::Ended(result)).ok();
        })?;
        Ok(door)
    }

    async fn run(
        self,
        node: Option<Extension>,
        connections: UnboundedReceiver<Accepted>,
        reporter: &mpsc::Sender<News>,
    ) -> Result<(), ServerError> {
        let count = self.directory.shards();
        let settings = broker::Settings {
            shards: count,
            auto_create_topics: self.settings.auto_create_topics,
            identity: self.directory.id(),
            retention: self.settings.retention,
        };
        let core = if let Some(Extension { board, dialler, arrivals }) = node {
            let folders = self.router.own_shards(count).map(|id| (id, self.directory.folder(id))).collect();
            let station =
                Station::open(board, Rc::new(dialler), folders, self.settings.for_shard(count), random()?).await?;
            reporter.send(News::Opened(station.time())).ok();
            let core = Core::in_cluster(self.router, station, settings, *self.clock.wait());
            runtime::spawn(admit_nodes(arrivals, core.clone()));
            core
        } else {
            let mut shards = Vec::new();
            for id in self.router.own_shards(count) {
                shards.push(open_shard(&self.directory, &self.settings, id).await?);
            }
            if self.router.index() == 0 {
                self.router.gate.publish(shards[0].users().clone());
            }
            reporter.send(News::Opened(shards.iter().map(Shard::time).max().unwrap_or(0))).ok();
            Core::new(self.router, shards, settings, *self.clock.wait())
        };
        for stand_in in self.stand_ins {
            runtime::spawn(stand_in.serve(Client::connect(core.clone(), "check_url").trusted()));
        }
        runtime::spawn(admit(connections, core.clone(), self.settings, self.certificate));
        Ok(core.run().await?)
    }
}

pub(super) async fn open_shard(directory: &Directory, settings: &Settings, id: ShardId) -> Result<Shard, StorageError> {
    let (folder, settings) = (directory.folder(id), settings.for_shard(directory.shards()));
    match directory.is_new() {
        true => Shard::create(id, folder, settings, runtime::wall_time()).await,
        false => Shard::recover(id, folder, settings).await,
    }
}

async fn admit_nodes(mut arrivals: UnboundedReceiver<Arrival>, core: Rc<Core>) {
    while let Some(Arrival { purpose, link }) = arrivals.next().await {
        // This fails only if the node has gone already.
        if let Ok(pipe) = link.into_pipe() {
            core.admit_node(purpose, pipe);
        }
    }
}

async fn admit(
    mut connections: UnboundedReceiver<Accepted>,
    core: Rc<Core>,
    settings: Arc<Settings>,
    certificate: Arc<Certificate>,
) {
    let hosts: Arc<[_]> = settings.http_allowed_hosts.iter().chain(&settings.advertise).cloned().collect();
    while let Some(Accepted { protocol, stream, seat }) = connections.next().await {
        // This fails only if the client has gone already.
        let Ok(socket) = Socket::adopt(stream) else { continue };
        let (client, local, peer) = (Client::connect(core.clone(), &protocol.to_string()), socket.local, socket.peer);
        client.door().peer.set(peer);
        client.door().is_trusted.set(peer.ip().is_loopback() || settings.plaintext == Plaintext::Anyone);
        let socket = Transport::new(socket, certificate.offer(protocol, peer.ip()));
        match protocol {
            Protocol::Grpc => seat_for(socket, Grpc::new(client, local, peer, settings.advertise.as_deref()), seat),
            Protocol::RocketMq => {
                seat_for(socket, RocketMq::new(client, local, peer, settings.advertise.as_deref()), seat)
            }
            Protocol::Kafka => seat_for(socket, Kafka::new(client, local, peer, settings.advertise.as_deref()), seat),
            Protocol::Native => seat_for(socket, Native::new(client, peer), seat),
            Protocol::Http => seat_for(socket, Http::new(client, peer, hosts.clone()), seat),
        }
    }
    core.stop();
}

fn seat_for(socket: Transport, session: impl Session + 'static, seat: Arc<()>) {
    runtime::spawn(async move {
        protocol::serve(socket, session).await;
        drop(seat);
    });
}
