//! A cluster as its clients and operators see it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct NodeId(pub u16);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where a node's clients reach it. A listener that is off has no port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Endpoints {
    /// In the form that a port can be added to.
    pub host: String,
    pub rocketmq: Option<u16>,
    pub grpc: Option<u16>,
    pub kafka: Option<u16>,
    pub native: Option<u16>,
    pub http: Option<u16>,
}

/// What one node knows of its cluster. It may be a moment out of date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chart {
    pub own: NodeId,
    /// How many copies each shard is to have.
    pub replicas: u16,
    /// In the order of their ids.
    pub nodes: Vec<NodeView>,
    /// By their ids.
    pub shards: Vec<ShardView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeView {
    pub id: NodeId,
    /// The one that nodes use among themselves.
    pub address: String,
    pub state: NodeState,
    /// Its copies are being moved to other nodes, after which it is no longer listed.
    pub is_being_removed: bool,
    /// None until it has been heard from.
    pub endpoints: Option<Endpoints>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum NodeState {
    /// It takes no clients yet.
    Starting,
    Up,
    /// It is handing over its leaderships.
    Stopping,
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardView {
    /// None while no node is known to serve it.
    pub leader: Option<NodeId>,
    pub term: u64,
    pub copies: Vec<CopyView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyView {
    pub node: NodeId,
    /// Otherwise it only learns, and counts for no majority.
    pub is_voter: bool,
    /// In frames. None if it is down, or is waiting for a snapshot.
    pub lag: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum NodeChange {
    /// With the address that nodes use among themselves. For a node that is listed already, that is its new address.
    Add(NodeId, String),
    Remove(NodeId),
}

impl Chart {
    pub fn node(&self, id: NodeId) -> Option<&NodeView> {
        self.nodes.iter().find(|node| node.id == id)
    }

    /// The nodes that clients can be sent to, each with its host and that port. Without a majority the fault may be this
    /// node's, and a client that forgot the others would have nowhere to go.
    pub fn listeners(&self, port: fn(&Endpoints) -> Option<u16>) -> impl Iterator<Item = (NodeId, &str, u16)> {
        let doubted = if self.hears_majority() { NodeState::Up } else { NodeState::Down };
        self.nodes.iter().filter(move |node| [NodeState::Up, doubted].contains(&node.state)).filter_map(move |node| {
            let endpoints = node.endpoints.as_ref()?;
            Some((node.id, &*endpoints.host, port(endpoints)?))
        })
    }

    pub fn is_stopping(&self) -> bool {
        self.node(self.own).is_some_and(|own| own.state == NodeState::Stopping)
    }

    /// This node hears no leader and no majority, so its clients are better off at another.
    pub fn is_cut_off(&self) -> bool {
        self.shards.iter().all(|shard| shard.leader.is_none()) && !self.hears_majority()
    }

    fn hears_majority(&self) -> bool {
        2 * self.nodes.iter().filter(|node| node.state != NodeState::Down).count() > self.nodes.len()
    }

    pub fn shards_without_leader(&self) -> usize {
        self.shards.iter().filter(|shard| shard.leader.is_none()).count()
    }

    pub fn shards_led_by(&self, node: NodeId) -> usize {
        self.shards.iter().filter(|shard| shard.leader == Some(node)).count()
    }

    pub fn copies_on(&self, node: NodeId) -> usize {
        self.shards.iter().flat_map(|shard| &shard.copies).filter(|copy| copy.node == node).count()
    }

    /// Fewer than `replicas` while there are not that many nodes.
    pub fn wanted_copies(&self) -> usize {
        self.nodes.iter().filter(|node| !node.is_being_removed).count().min(self.replicas.into())
    }

    pub fn is_under_replicated(&self, shard: &ShardView) -> bool {
        shard.copies.iter().filter(|copy| copy.is_in_sync()).count() < self.wanted_copies()
    }

    pub fn under_replicated_shards(&self) -> usize {
        self.shards.iter().filter(|shard| self.is_under_replicated(shard)).count()
    }
}

impl CopyView {
    /// About a second or two of a busy shard.
    const IN_SYNC_LAG: u64 = 10_000;

    pub fn is_in_sync(&self) -> bool {
        self.is_voter && self.lag.is_some_and(|lag| lag <= Self::IN_SYNC_LAG)
    }
}
