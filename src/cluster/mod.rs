//! Replication: one Raft group for each shard, on openraft, and the way of requests to each shard's leader.
//!
//! Each core has a [`Station`], which its owner polls as it would poll a shard. It reads no clock and opens no socket
//! itself, so the simulator runs whole clusters. All cores of a node share a [`Board`].
//!
//! ```text
//! client -> lines --(this core, another core or another node)--> office -> shard <-> replica <-> openraft <-> rpc
//!             ^                                                               |
//!             +--------------- board <-- gossip <-- board <------- host, steward
//! ```

mod board;
mod bulletin;
mod connection;
mod copies;
mod gossip;
mod host;
mod letters;
mod life;
mod lines;
mod link;
mod network;
mod office;
mod raft;
mod registrations;
mod seats;
mod station;
mod steward;
mod tasks;
mod watch;

use std::collections::BTreeMap;

pub use board::Board;
pub use letters::Parcel;
pub use network::{Network, Pipe, Purpose};
pub use raft::found;
pub use station::{News, Station};

use crate::model::{Endpoints, NodeId};

#[derive(Clone, Debug)]
pub struct Settings {
    pub node: NodeId,
    /// The addresses that nodes use among themselves, with this node's own.
    pub peers: BTreeMap<NodeId, String>,
    pub replicas: u16,
    pub shards: u16,
    pub endpoints: Endpoints,
}
