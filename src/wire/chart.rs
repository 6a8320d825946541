//! A cluster's chart as a table, and back.

use flatbuffers::WIPOffset;

use crate::model::{Chart, CopyView, Endpoints, NodeId, NodeView, Refusal, ShardView};
use crate::wire::{self, Builder};

pub fn cluster(builder: &mut Builder, chart: &Chart, only_nodes: bool) -> WIPOffset<wire::Cluster<'static>> {
    let nodes: Vec<_> = chart.nodes.iter().map(|it| node(builder, it)).collect();
    let shards: Vec<_> = chart.shards.iter().take_while(|_| !only_nodes).map(|it| shard(builder, it)).collect();
    let args = wire::ClusterArgs {
        own: chart.own.0,
        replicas: chart.replicas,
        nodes: Some(builder.create_vector(&nodes)),
        shards: Some(builder.create_vector(&shards)),
        is_cut_off: chart.is_cut_off(),
    };
    wire::Cluster::create(builder, &args)
}

fn node(builder: &mut Builder, node: &NodeView) -> WIPOffset<wire::Node<'static>> {
    let endpoints = node.endpoints.as_ref().map(|&Endpoints { ref host, rocketmq, grpc, kafka, native, http }| {
        let host = Some(builder.create_string(host));
        wire::Endpoints::create(builder, &wire::EndpointsArgs { host, rocketmq, grpc, kafka, native, http })
    });
    let (address, is_being_removed) = (Some(builder.create_string(&node.address)), node.is_being_removed);
    let args = wire::NodeArgs { id: node.id.0, address, state: node.state.into(), is_being_removed, endpoints };
    wire::Node::create(builder, &args)
}

fn shard(builder: &mut Builder, shard: &ShardView) -> WIPOffset<wire::Shard<'static>> {
    let copy = |&CopyView { node, is_voter, lag }| {
        wire::Replica::create(builder, &wire::ReplicaArgs { node: node.0, is_voter, lag })
    };
    let copies: Vec<_> = shard.copies.iter().map(copy).collect();
    let copies = Some(builder.create_vector(&copies));
    wire::Shard::create(builder, &wire::ShardArgs { leader: shard.leader.map(|it| it.0), term: shard.term, copies })
}

impl TryFrom<wire::Cluster<'_>> for Chart {
    type Error = Refusal;

    fn try_from(cluster: wire::Cluster<'_>) -> Result<Self, Refusal> {
        let endpoints = |it: wire::Endpoints<'_>| Endpoints {
            host: it.host().to_owned(),
            rocketmq: it.rocketmq(),
            grpc: it.grpc(),
            kafka: it.kafka(),
            native: it.native(),
            http: it.http(),
        };
        let node = |it: wire::Node<'_>| {
            Ok(NodeView {
                id: NodeId(it.id()),
                address: it.address().to_owned(),
                state: it.state().try_into()?,
                is_being_removed: it.is_being_removed(),
                endpoints: it.endpoints().map(endpoints),
            })
        };
        let copy = |it: wire::Replica<'_>| CopyView { node: NodeId(it.node()), is_voter: it.is_voter(), lag: it.lag() };
        let shard = |it: wire::Shard<'_>| ShardView {
            leader: it.leader().map(NodeId),
            term: it.term(),
            copies: it.copies().iter().map(copy).collect(),
        };
        Ok(Self {
            own: NodeId(cluster.own()),
            replicas: cluster.replicas(),
            nodes: cluster.nodes().iter().map(node).collect::<Result<_, Refusal>>()?,
            shards: cluster.shards().iter().map(shard).collect(),
        })
    }
}
