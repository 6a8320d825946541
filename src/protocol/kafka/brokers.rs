//! Which broker clients are sent to for a shard. Any node takes any request, so a stale answer only costs time.

use std::rc::Rc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::line::{Line, text};
use crate::model::{Chart, CopyView, NodeId, NodeState, Refusal, ShardId, ShardView};

const LONE_ID: NodeId = NodeId(1);

#[derive(Clone)]
pub struct Broker {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
}

pub struct Brokers {
    chart: Option<Rc<Chart>>,
    pub own: BrokerId,
    /// Those that are up, or may be. It is never empty.
    pub all: Vec<Broker>,
}

pub struct Replicas {
    pub all: Vec<BrokerId>,
    pub in_sync: Vec<BrokerId>,
    pub offline: Vec<BrokerId>,
}

fn id_of(node: NodeId) -> BrokerId {
    BrokerId(node.0.into())
}

impl Brokers {
    pub fn of(line: &Line) -> Self {
        let chart = line.client().chart();
        let own = id_of(chart.as_ref().map_or(LONE_ID, |chart| chart.own));
        let listed = chart.iter().flat_map(|chart| chart.listeners(|endpoints| endpoints.kafka));
        let mut all = Vec::from_iter(listed.map(|(id, host, port)| Broker {
            id: id_of(id),
            host: text(host.trim_matches(['[', ']'])),
            port: port.into(),
        }));
        if all.is_empty() {
            all.push(Broker { id: own, host: line.shared.host.clone(), port: line.shared.port });
        }
        Self { chart, own, all }
    }

    /// None also while the leader starts or stops. The first broker stands in for one that has Kafka's port off.
    pub fn leader(&self, shard: ShardId) -> Option<&Broker> {
        let Some(chart) = &self.chart else { return self.all.first() };
        let leader = chart.node(self.shard(shard)?.leader?).filter(|node| node.state == NodeState::Up)?;
        self.all.iter().find(|broker| broker.id == id_of(leader.id)).or(self.all.first())
    }

    /// The leader of the catalog.
    pub fn controller(&self) -> BrokerId {
        self.leader(ShardId::CATALOG).unwrap_or(&self.all[0]).id
    }

    /// For the lists that clients ask of every broker, and add up. Their sum would lack a shard without a leader.
    pub fn own_shards(&self, shards: u16) -> Result<Vec<u16>, Refusal> {
        let mut own = Vec::new();
        for shard in 0..shards {
            own.extend((self.leader(ShardId(shard)).ok_or(Refusal::NoLeader)?.id == self.own).then_some(shard));
        }
        Ok(own)
    }

    pub fn replicas(&self, shard: ShardId) -> Replicas {
        let Some((chart, shard)) = self.chart.as_ref().zip(self.shard(shard)) else {
            return Replicas { all: vec![self.own], in_sync: vec![self.own], offline: Vec::new() };
        };
        let ids = |keep: &dyn Fn(&CopyView) -> bool| {
            shard.copies.iter().filter(|copy| keep(copy)).map(|copy| id_of(copy.node)).collect()
        };
        let is_down = |copy: &CopyView| chart.node(copy.node).is_none_or(|node| node.state == NodeState::Down);
        Replicas { all: ids(&|_| true), in_sync: ids(&CopyView::is_in_sync), offline: ids(&is_down) }
    }

    pub fn replication_factor(&self) -> i16 {
        self.chart.as_ref().map_or(1, |chart| chart.wanted_copies().try_into().unwrap_or(i16::MAX))
    }

    /// Up or not.
    pub fn ids(&self) -> Vec<BrokerId> {
        self.chart.as_ref().map_or(vec![self.own], |chart| chart.nodes.iter().map(|node| id_of(node.id)).collect())
    }

    fn shard(&self, shard: ShardId) -> Option<&ShardView> {
        self.chart.as_ref()?.shards.get(usize::from(shard.0))
    }
}
