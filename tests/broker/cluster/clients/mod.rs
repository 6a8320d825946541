//! What the clients of each protocol and operators see of a cluster.

mod kafka;
mod native;
mod operators;
mod rocketmq;

use halfpipe::client::{Chart, NodeState};

use crate::support::cluster::{Cluster, Node};
use crate::support::wait_for;

fn chart(node: &Node) -> Chart {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ask = || runtime().block_on(async { node.connect().await.cluster().await.unwrap() });
    // On a thread of its own, so that tests with a runtime can call it too.
    std::thread::scope(|scope| scope.spawn(ask).join().unwrap())
}

/// Waits until all nodes are up and in sync, and see the same leaders, which are spread evenly.
fn settled(cluster: &Cluster) -> Chart {
    wait_for("the cluster to settle", || {
        let charts = Vec::from_iter(cluster.nodes.iter().map(chart));
        let is_settled = |chart: &Chart| {
            let share = chart.shards.len().div_ceil(chart.nodes.len());
            chart.nodes.iter().all(|node| node.state == NodeState::Up && chart.shards_led_by(node.id) <= share)
                && chart.shards_without_leader() + chart.under_replicated_shards() == 0
                && leaders(chart) == leaders(&charts[0])
        };
        charts.iter().all(is_settled).then(|| charts[0].clone())
    })
}

fn leaders(chart: &Chart) -> Vec<u16> {
    chart.shards.iter().map(|shard| shard.leader.map_or(0, |leader| leader.0)).collect()
}

/// Leaves only node 1, and waits until it knows.
fn lose_quorum(cluster: &mut Cluster) {
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    wait_for("node 1 to be cut off", || chart(cluster.node(1)).is_cut_off().then_some(()));
}
