//! The cluster, for clients that choose their node and for operators.

use std::rc::Rc;

use super::Client;
use crate::model::{Chart, NodeChange, Peer, Refusal, ShardId};
use crate::shard::Request;

impl Client {
    /// None on a lone broker. It needs no leader.
    pub fn chart(&self) -> Option<Rc<Chart>> {
        Some(self.core.station.as_ref()?.borrow_mut().chart(self.now()))
    }

    /// Replies once the list of nodes has the change. The copies move afterwards.
    pub fn change_nodes(&self, token: u32, change: NodeChange) -> Result<(), Refusal> {
        let (action, change) = match change {
            NodeChange::Add(node, address) => {
                let peer: Peer = format!("{node}={address}").parse().map_err(Refusal::BadRequest)?;
                (format!("add node {peer}"), NodeChange::Add(node, peer.address()))
            }
            NodeChange::Remove(node) => (format!("remove node {node}"), change),
        };
        self.audited(ShardId::CATALOG, token, Request::Nodes(change), Vec::new(), action);
        Ok(())
    }
}
