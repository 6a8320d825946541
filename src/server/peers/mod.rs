//! A cluster's node: how it comes by its directory, and the network between it and its peers.

mod dialler;
mod discovery;
mod hello;
mod key;
mod link;
mod list;
mod owner;
mod reception;
mod start;
mod switchboard;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};

pub(super) use dialler::Dialler;
pub(super) use start::Applicant;
pub(super) use switchboard::Arrival;

use crate::cluster::Board;
use crate::model::{NodeId, NodeState};
use crate::storage::Charter;
use switchboard::Switchboard;

/// How long a node that is stopping goes on serving, at most, while others take over its shards.
const HAND_OVER: Duration = Duration::from_secs(3);
/// Between two looks at the board.
pub(super) const POLL: Duration = Duration::from_millis(5);

#[derive(Debug, thiserror::Error)]
pub enum PeersError {
    #[error("{0} needs {1}")]
    Needs(&'static str, &'static str),
    #[error("the entries {0} and {1} of --peers have the same {2}")]
    Twice(String, String, &'static str),
    #[error("--peers has no entry for this node, whose --node-id is {0}")]
    NotListed(NodeId),
    #[error("the entry {0} of --peers is not on loopback, so the nodes need a --cluster-secret-file")]
    NeedsSecret(String),
    #[error("cannot use {0:?} as the cluster's secret: {1}")]
    Secret(PathBuf, String),
    #[error("the entry {0} of --peers is wrong: node {1} is at that address")]
    OtherNode(String, NodeId),
    #[error("the peer {0} is of another cluster than this node's directory. Check --peers and --data-dir")]
    OtherCluster(String),
    #[error("the peers {0} and {1} are of two different clusters. Check --peers")]
    TwoClusters(String, String),
    #[error("--peers has {ours} here, and {theirs} on node {node}. The nodes of a new cluster need the same list")]
    OtherList { node: NodeId, ours: String, theirs: String },
    #[error(
        "this directory has a lone broker's data, and {0} is in a cluster already. Join it with an empty --data-dir"
    )]
    HasData(String),
    #[error("node {0} of a cluster takes this node for one of its own, and --peers does not list it. Add its entry")]
    Unlisted(NodeId),
    #[error("both {0} and {1} have a lone broker's data or users. All nodes but one need an empty --data-dir")]
    TwoWithData(String, String),
    #[error(
        "--host {0} lets other machines in, and the cluster has no users. Give --allow-anonymous, at least until one \
         is added with `halfpipe user add NAME admin`"
    )]
    OpenToAll(std::net::IpAddr),
}

/// A member of a cluster, whose port for peers is open.
pub(super) struct Node {
    pub board: Arc<Board>,
    charter: Charter,
    switchboard: Arc<Switchboard>,
    dialler: Dialler,
    doors: Vec<UnboundedSender<Arrival>>,
}

/// What a core has of its node.
pub(super) struct Extension {
    pub board: Arc<Board>,
    pub dialler: Dialler,
    pub arrivals: UnboundedReceiver<Arrival>,
}

impl Node {
    /// For each core in turn.
    pub fn extension(&mut self) -> Extension {
        let (door, arrivals) = unbounded();
        self.doors.push(door);
        Extension { board: self.board.clone(), dialler: self.dialler.clone(), arrivals }
    }

    /// Until now it has answered probes only.
    pub fn open(&self) {
        self.switchboard.open(self.doors.clone());
    }

    /// How many descriptors the connections between nodes may take, if the others have as many cores.
    pub fn descriptors(&self, cores: usize) -> usize {
        let (shards, replicas) = (usize::from(self.charter.shards), usize::from(self.charter.replicas));
        let nodes = self.switchboard.peers.len().max(replicas);
        reception::CALLS + nodes * (2 + dialler::CALLS_PER_NODE) + shards * (nodes * cores + 4 * replicas)
    }

    pub fn hand_over(&self) {
        self.board.set_state(NodeState::Stopping);
        let deadline = Instant::now() + HAND_OVER;
        while !self.board.has_handed_over() && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
    }
}
