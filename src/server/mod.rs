//! Starting and stopping the broker: one thread for each core, one for each listener, and this one for signals.

mod listener;
mod settings;
mod worker;

use std::io::{self, Write};
use std::sync::{Arc, mpsc};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub use settings::{Port, Settings};

use crate::broker::{CoreError, Router};
use crate::model::limits;
use crate::runtime::{self, Clock, ExecutorError};
use crate::storage::{Directory, DirectoryError, OPEN_FILES_PER_READER, StorageError};
use listener::Listener;
use worker::Worker;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(
        "--host {0} lets other machines in, and Halfpipe asks nobody who they are. \
         Add --allow-anonymous if all who can reach it are trusted"
    )]
    OpenToAll(std::net::IpAddr),
    #[error("cannot listen on {address}: {source}. {advice}")]
    Listen { address: std::net::SocketAddr, source: io::Error, advice: &'static str },
    #[error(
        "the limit of {have} open files is too low: this broker needs {need}. Raise it with `ulimit -n` or systemd's LimitNOFILE"
    )]
    OpenFiles { have: usize, need: usize },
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

/// What the other threads tell this one.
enum News {
    Opened,
    Signal,
    Ended(Result<(), ServerError>),
}

/// Serves until SIGTERM or SIGINT. After an error the process must end, as other threads may still be serving.
pub fn serve(settings: Settings) -> Result<(), ServerError> {
    if !settings.host.to_canonical().is_loopback() && !settings.allow_anonymous {
        return Err(ServerError::OpenToAll(settings.host));
    }
    let (reporter, news) = mpsc::channel();
    forward_signals(reporter.clone())?;
    let listener = Listener::bind(settings.host, settings.rocketmq_port)?;
    let cores =
        settings.cores.map_or_else(|| std::thread::available_parallelism().map(usize::from), |n| Ok(n.into()))?;
    let cores = cores.min(limits::SHARDS.into());
    let directory = Arc::new(Directory::open(&settings.data_dir, settings.shards.unwrap_or(cores as u16))?);
    if settings.shards.is_some_and(|wanted| wanted != directory.shards()) {
        tracing::warn!("--shards is for a new directory: this one keeps its {}", directory.shards());
    }
    let max_connections = max_connections(cores, directory.shards())?;

    // Pinning helps only where the broker has the CPUs to itself.
    let cpus = Some(runtime::allowed_cpus()?).filter(|cpus| cpus.len() == cores);
    let (settings, clock) = (Arc::new(settings), Clock::start());
    let mut doors = Vec::new();
    for router in Router::for_cores(cores) {
        let cpu = cpus.as_ref().map(|cpus| cpus[router.index()]);
        let worker = Worker { router, cpu, clock, settings: settings.clone(), directory: directory.clone() };
        doors.push(worker.spawn(reporter.clone())?);
    }
    for _ in 0..cores {
        match news.recv() {
            Ok(News::Opened) => {}
            Ok(News::Ended(failure)) => return failure,
            // Nothing was served, and recovery may be cut short at any point.
            Ok(News::Signal) | Err(_) => return Ok(()),
        }
    }
    directory.finish()?;
    tracing::info!(cores, shards = directory.shards(), directory = ?settings.data_dir, "started");
    let mut announcement = String::new();
    if let Some(listener) = listener {
        announcement = format!("listening rocketmq {}\n", listener.address());
        listener.spawn(doors.clone(), max_connections)?;
    }
    // Whoever started the broker may have closed its output, which is no reason to stop.
    writeln!(io::stdout(), "{announcement}ready").ok();

    let mut running = cores;
    while running > 0 {
        match news.recv() {
            Ok(News::Ended(result)) => running -= result.map(|()| 1)?,
            _ => doors.iter().for_each(|door| door.close_channel()),
        }
    }
    tracing::info!("stopped");
    Ok(())
}

fn forward_signals(reporter: mpsc::Sender<News>) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let forward = move || signals.forever().try_for_each(|_| reporter.send(News::Signal));
    std::thread::Builder::new().name("signals".to_owned()).spawn(forward).map(drop)
}

/// Connections must never use up the descriptors that storage needs.
fn max_connections(cores: usize, shards: u16) -> Result<usize, ServerError> {
    const FEWEST_CONNECTIONS: usize = 64;
    let reserved = 32 + 8 * cores + (2 * OPEN_FILES_PER_READER + 8) * usize::from(shards);
    let (have, need) = (runtime::raise_open_file_limit(), reserved + FEWEST_CONNECTIONS);
    if have < need {
        Err(ServerError::OpenFiles { have, need })
    } else {
        Ok((have - reserved).min(limits::CONNECTIONS))
    }
}
