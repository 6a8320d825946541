//! Starting and stopping the broker: one thread for each core, one for each listener, and the caller's, which waits.

mod first_user;
mod listener;
mod peers;
mod settings;
mod tls;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, mpsc};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub use first_user::add_user;
pub use listener::Protocol;
pub use settings::{Port, Settings, retention, span};

use crate::broker::{CoreError, Router};
use crate::model::{Millis, NodeState, limits};
use crate::protocol::http::check_back::{Asker, SetupError};
use crate::runtime::{self, Clock, ExecutorError};
use crate::storage::{Directory, DirectoryError, OPEN_FILES_PER_SHARD, StorageError};
use listener::{Door, Listener};
use peers::{Applicant, Node, PeersError};
use worker::Worker;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(
        "--host {0} lets other machines in, and there are no users. Add one with `halfpipe user add NAME admin --data-dir DIR`, \
         or give --allow-anonymous if all who can reach it are trusted"
    )]
    OpenToAll(std::net::IpAddr),
    #[error("cannot listen on {address}: {source}. {advice}")]
    Listen { address: SocketAddr, source: io::Error, advice: String },
    #[error(
        "the limit of {have} open files is too low: this broker needs {need}. Raise it with `ulimit -n` or systemd's LimitNOFILE"
    )]
    OpenFiles { have: usize, need: usize },
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
    #[error(transparent)]
    Peers(#[from] PeersError),
    #[error(transparent)]
    CheckUrl(#[from] SetupError),
    #[error(transparent)]
    Refused(#[from] crate::model::Refusal),
    #[error("{0}")]
    Variable(String),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error(transparent)]
    Executor(#[from] ExecutorError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Core(#[from] CoreError),
    #[error("the system refused a thread, a signal handler or a list of CPUs: {0}")]
    System(#[from] io::Error),
}

impl ServerError {
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Storage(error) | Self::Core(CoreError::Storage(error)) if error.is_damage())
    }
}

/// What the other threads tell this one.
enum News {
    /// With the latest time in the core's logs.
    Opened(Millis),
    Stop,
    Ended(Result<(), ServerError>),
}

/// A running broker. After an error the process must end, as other threads may still be serving.
pub struct Server {
    addresses: Vec<(Protocol, SocketAddr)>,
    doors: Vec<Door>,
    /// None for a lone broker.
    node: Option<Node>,
    reporter: mpsc::Sender<News>,
    news: mpsc::Receiver<News>,
}

impl Server {
    /// Returns when the broker can serve.
    pub fn start(settings: Settings) -> Result<Self, ServerError> {
        let applicant = Applicant::new(&settings)?;
        if applicant.is_none() && settings.needs_users() && !settings.data_dir.exists() {
            return Err(ServerError::OpenToAll(settings.host));
        }
        let certificate = Arc::new(tls::Certificate::new(&settings)?);
        abort_on_panic();
        let mut stand_ins = Asker::start(&settings.check_url, settings.check_secret_file.as_deref())?;
        let mut listeners = Vec::new();
        for (protocol, port) in [
            (Protocol::RocketMq, settings.rocketmq_port),
            (Protocol::Grpc, settings.grpc_port),
            (Protocol::Kafka, settings.kafka_port),
            (Protocol::Native, settings.native_port),
            (Protocol::Http, settings.http_port),
        ] {
            listeners.extend(Listener::bind(protocol, settings.host, port)?);
        }
        let cores =
            settings.cores.map_or_else(|| std::thread::available_parallelism().map(usize::from), |n| Ok(n.into()))?;
        let cores = cores.min(limits::SHARDS.into());
        let shards_if_new = settings.shards.unwrap_or(cores as u16);
        let (mut node, directory) = match applicant {
            Some(applicant) => {
                applicant.enter(&settings, &listeners, shards_if_new).map(|(node, it)| (Some(node), it))?
            }
            None => {
                // Its clients have nowhere else to go, so they may wait in the backlog. A node's are refused meanwhile.
                listeners.iter().try_for_each(Listener::listen)?;
                (None, Directory::open(&settings.data_dir, shards_if_new)?)
            }
        };
        let directory = Arc::new(directory);
        if settings.shards.is_some_and(|wanted| wanted != directory.shards()) {
            let new = if node.is_some() { "cluster" } else { "directory" };
            tracing::warn!("--shards is for a new {new}: this one keeps its {}", directory.shards());
        }
        let for_peers = node.as_ref().map_or(0, |node| node.descriptors(cores));
        let max_connections = max_connections(cores, directory.shards(), for_peers)?;

        // Pinning helps only where the broker has the CPUs to itself.
        let cpus = Some(runtime::allowed_cpus()?).filter(|cpus| cpus.len() == cores);
        let (settings, clock, (reporter, news)) = (Arc::new(settings), Arc::new(OnceLock::new()), mpsc::channel());
        let (mut doors, routers) = (Vec::new(), Router::for_cores(cores));
        let gate = routers[0].gate.clone();
        for router in routers {
            let cpu = cpus.as_ref().map(|cpus| cpus[router.index()]);
            let (clock, settings, directory) = (clock.clone(), settings.clone(), directory.clone());
            // The first core has them all.
            let stand_ins = std::mem::take(&mut stand_ins);
            let worker =
                Worker { router, cpu, clock, settings, directory, certificate: certificate.clone(), stand_ins };
            doors.push(worker.spawn(node.as_mut().map(Node::extension), reporter.clone())?);
        }
        let mut latest = 0;
        for news in news.iter().take(cores) {
            match news {
                News::Opened(time) => latest = time.max(latest),
                News::Ended(failure) => failure?,
                News::Stop => {}
            }
        }
        directory.finish()?;
        let lacks_users = || settings.needs_users() && gate.users().is_empty();
        if node.is_none() && lacks_users() {
            return Err(ServerError::OpenToAll(settings.host));
        }
        clock.get_or_init(|| Clock::start_after(latest));
        if let Some(node) = &node {
            node.open();
            while !node.board.is_ready() {
                if let Ok(News::Ended(failure)) = news.recv_timeout(peers::POLL) {
                    failure?;
                }
            }
            if lacks_users() {
                return Err(PeersError::OpenToAll(settings.host).into());
            }
            listeners.iter().try_for_each(Listener::listen)?;
            node.board.set_state(NodeState::Up);
        }
        tracing::info!(cores, shards = directory.shards(), directory = ?settings.data_dir, "started");
        let (addresses, seats) = (listeners.iter().map(|each| (each.protocol, each.address)).collect(), Arc::new(()));
        for listener in listeners {
            let board = node.as_ref().map(|node| node.board.clone());
            listener.spawn(doors.clone(), seats.clone(), max_connections, board)?;
        }
        Ok(Self { addresses, doors, node, reporter, news })
    }

    pub fn addresses(&self) -> &[(Protocol, SocketAddr)] {
        &self.addresses
    }

    /// Has SIGTERM and SIGINT call [`Self::stop`].
    pub fn stop_on_signals(&self) -> io::Result<()> {
        let (mut signals, reporter) = (Signals::new([SIGTERM, SIGINT])?, self.reporter.clone());
        let forward = move || signals.forever().try_for_each(|_| reporter.send(News::Stop));
        std::thread::Builder::new().name("signals".to_owned()).spawn(forward).map(drop)
    }

    /// A cluster's node first hands over the shards that it leads, which this waits for.
    pub fn stop(&self) {
        if let Some(node) = self.node.as_ref().filter(|_| !self.doors[0].is_closed()) {
            node.hand_over();
        }
        self.doors.iter().for_each(Door::close_channel);
    }

    /// Returns when the broker has stopped, and all that it took in is durable.
    pub fn wait(self) -> Result<(), ServerError> {
        let mut running = self.doors.len();
        while running > 0 {
            match self.news.recv() {
                Ok(News::Ended(result)) => running -= result.map(|()| 1)?,
                _ => self.stop(),
            }
        }
        tracing::info!("stopped");
        Ok(())
    }
}

/// A panic would otherwise end one core's thread, and leave the others serving.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn random() -> io::Result<u64> {
    Ok(getrandom::u64()?)
}

/// Connections must never use up the descriptors that storage and the peers need.
fn max_connections(cores: usize, shards: u16, for_peers: usize) -> Result<usize, ServerError> {
    const FEWEST_CONNECTIONS: usize = 64;
    let reserved = 32 + 8 * cores + OPEN_FILES_PER_SHARD * usize::from(shards) + for_peers;
    let (have, need) = (runtime::raise_open_file_limit(), reserved + FEWEST_CONNECTIONS);
    if have < need {
        Err(ServerError::OpenFiles { have, need })
    } else {
        Ok((have - reserved).min(limits::CONNECTIONS))
    }
}
