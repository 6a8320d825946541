//! The cluster, for clients that choose their node and for operators.

use std::rc::Rc;

use super::Client;
use crate::model::{Chart, NodeChange, Refusal, ShardId, names};
use crate::shard::Request;

impl Client {
    /// None on a lone broker. It needs no leader.
    pub fn chart(&self) -> Option<Rc<Chart>> {
        Some(self.core.station.as_ref()?.borrow_mut().chart(self.now()))
    }

    /// Replies once the list of nodes has the change. The copies move afterwards.
    pub fn change_nodes(&self, token: u32, change: NodeChange) -> Result<(), Refusal> {
        let action = match &change {
            NodeChange::Add(node, address) => {
                names::check_address(address)?;
                format!("add node {node} at {address}")
            }
            NodeChange::Remove(node) => format!("remove node {node}"),
        };
        self.audited(ShardId(0), token, Request::Nodes(change), Vec::new(), action);
        Ok(())
    }
}
