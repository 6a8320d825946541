//! The cluster's chart, and adding and removing nodes.

use super::session::{Native, Then};
use crate::model::{NodeChange, NodeId, Refusal};
use crate::protocol::calls::Halt;
use crate::wire::{self, Header};

impl Native {
    /// Every client needs it to find the other nodes, so it takes no grant.
    pub(super) fn get_cluster(
        &mut self,
        request: Header,
        get: wire::GetCluster<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Halt> {
        self.calls.client.check_login()?;
        let chart = self.calls.client.chart().ok_or_else(Refusal::no_cluster)?;
        self.write(out, request.id(), |builder| wire::cluster(builder, &chart, get.only_nodes()));
        Ok(())
    }

    pub(super) fn change_nodes(&mut self, request: Header, asked: wire::ChangeNodes<'_>) -> Result<(), Halt> {
        let node = NodeId(asked.node());
        let change =
            asked.address().map_or(NodeChange::Remove(node), |address| NodeChange::Add(node, address.to_owned()));
        self.ask(request, Then::Answer, |client, token| client.change_nodes(token, change))
    }
}
