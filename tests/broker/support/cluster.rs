//! Real nodes on loopback. Each keeps its ports and its folder through restarts, and is named by its id, from 1.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::process::{BINARY, lines_with, scratch, serve};
use super::wait_for;

const LISTENERS: [&str; 5] = ["rocketmq", "grpc", "kafka", "native", "http"];

/// Below the kernel's own range, from which any connection could take a port while its node is down.
pub fn free_address() -> SocketAddr {
    const PORTS: usize = 20_000;
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS).into());
    wait_for("a free port", || {
        let port = 12_000 + NEXT.fetch_add(1, Ordering::Relaxed) % PORTS;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port as u16)).ok()?.local_addr().ok()
    })
}

pub struct Cluster {
    pub nodes: Vec<Node>,
}

impl Cluster {
    /// Returns when all are ready.
    pub fn start(count: u16, flags: &str) -> Self {
        let mut cluster = Self::plan(count, flags);
        cluster.start_all();
        cluster
    }

    /// None of them runs yet.
    pub fn plan(count: u16, flags: &str) -> Self {
        let mut cluster = Self { nodes: (1..=count).map(|id| Node::new(id, flags)).collect() };
        let peers = cluster.peers();
        cluster.nodes.iter_mut().for_each(|node| node.peers = peers.clone());
        cluster
    }

    /// One more, which does not run yet. Only its own `--peers` lists it.
    pub fn plan_node(&mut self, flags: &str) -> &mut Node {
        let id = self.nodes.len() as u16 + 1;
        self.nodes.push(Node::new(id, flags));
        self.node_mut(id).peers = self.peers();
        self.node_mut(id)
    }

    /// Launches those that do not run, and returns when all are ready.
    pub fn start_all(&mut self) {
        for node in &mut self.nodes {
            if !node.is_running() {
                node.launch();
            }
        }
        self.nodes.iter_mut().for_each(Node::wait_until_ready);
    }

    pub fn node(&self, id: u16) -> &Node {
        &self.nodes[usize::from(id) - 1]
    }

    pub fn node_mut(&mut self, id: u16) -> &mut Node {
        &mut self.nodes[usize::from(id) - 1]
    }

    pub fn peers(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(Node::entry)).join(",")
    }

    /// Those of all nodes for one listener, separated by commas.
    pub fn addresses(&self, listener: &str) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.address_of(listener).to_string())).join(",")
    }
}

/// Three shards on two cores, unless the flags say otherwise.
pub struct Node {
    pub id: u16,
    /// For the other nodes.
    pub address: SocketAddr,
    /// These two are read at each launch.
    pub peers: String,
    pub flags: String,
    listeners: [SocketAddr; 5],
    child: Option<Child>,
    folder: TempDir,
}

impl Node {
    fn new(id: u16, flags: &str) -> Self {
        let (address, listeners) = (free_address(), LISTENERS.map(|_| free_address()));
        Self { id, address, peers: String::new(), flags: flags.to_owned(), listeners, child: None, folder: scratch() }
    }

    pub fn entry(&self) -> String {
        format!("{}={}", self.id, self.address)
    }

    pub fn address_of(&self, listener: &str) -> SocketAddr {
        self.listeners[LISTENERS.iter().position(|&name| name == listener).unwrap()]
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// What [`Self::launch`] runs.
    pub fn serve(&self) -> Command {
        let mut command = serve(&self.data());
        for (name, address) in LISTENERS.iter().zip(self.listeners) {
            command.env(format!("HALFPIPE_{}_PORT", name.to_uppercase()), address.port().to_string());
        }
        command.env("HALFPIPE_NODE_ID", self.id.to_string()).env("HALFPIPE_PEERS", &self.peers);
        command.args(self.flags.split_whitespace());
        command
    }

    /// Does not wait, as a node may need others before it is ready.
    pub fn launch(&mut self) {
        assert!(!self.is_running());
        let output = File::create(self.folder.path().join("stdout")).unwrap();
        let log = File::options().create(true).append(true).open(self.folder.path().join("stderr")).unwrap();
        self.child = Some(self.serve().stdout(output).stderr(log).spawn().unwrap());
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    /// What it has printed since its latest launch.
    pub fn output(&self) -> String {
        fs::read_to_string(self.folder.path().join("stdout")).unwrap()
    }

    pub fn wait_until_ready(&mut self) {
        wait_for(&format!("node {} to be ready", self.id), || {
            assert!(self.is_running(), "node {} has exited", self.id);
            self.output().ends_with("ready\n").then_some(())
        });
    }

    /// After a `kill -9`, unless it has stopped already. Returns when it is ready.
    pub fn restart(&mut self) {
        self.kill();
        self.launch();
        self.wait_until_ready();
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
        }
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exit_status()
    }

    pub fn kill(&mut self) {
        if self.is_running() {
            self.stop(Signal::KILL);
        }
    }

    /// Kills it, and removes its directory.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.data()).unwrap();
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for("the node to exit", || self.child.as_mut().unwrap().try_wait().unwrap())
    }

    pub async fn connect(&self) -> halfpipe::client::Client {
        halfpipe::client::Client::connect(self.address_of("native").to_string()).await.unwrap()
    }

    /// The command line, aimed at this node.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments.split_whitespace()).arg("--server").arg(self.address_of("native").to_string());
        command
    }

    /// Of all its launches.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap_or_default()
    }

    /// The lines that contain `text`, once there is one.
    pub fn logged(&self, text: &str) -> Vec<String> {
        lines_with(text, || self.log())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the log of node {}:\n{}", self.id, self.log());
        }
    }
}
