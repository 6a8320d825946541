//! The operator's calls about a cluster's nodes.

use super::{Chart, Client, Error, NodeId};
use crate::wire;

impl Client {
    /// As the node of this connection knows it, also while shards have no leader. A lone broker refuses.
    pub async fn cluster(&self) -> Result<Chart, Error> {
        let args = wire::GetClusterArgs { only_nodes: false };
        let reply = self.connection.call(|builder| wire::GetCluster::create(builder, &args)).await?;
        reply.read::<wire::Cluster<'_>>()?.try_into().map_err(Error::senseless)
    }

    /// `address` is the one that nodes use among themselves; a node that is listed already gets it as its new one.
    /// Copies move to the node afterwards.
    pub async fn add_node(&self, node: NodeId, address: &str) -> Result<(), Error> {
        self.change_nodes(node, Some(address)).await
    }

    /// It is listed until its copies have moved to other nodes.
    pub async fn remove_node(&self, node: NodeId) -> Result<(), Error> {
        self.change_nodes(node, None).await
    }

    async fn change_nodes(&self, node: NodeId, address: Option<&str>) -> Result<(), Error> {
        let reply = self.connection.call(|builder| {
            let address = address.map(|address| builder.create_string(address));
            wire::ChangeNodes::create(builder, &wire::ChangeNodesArgs { node: node.0, address })
        });
        reply.await?.done()
    }
}
