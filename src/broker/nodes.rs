//! The cluster, for clients that choose their node and for operators.

use std::rc::Rc;

use super::Client;
use crate::model::{Chart, NodeChange, Refusal};

impl Client {
    /// None on a lone broker. It needs no leader.
    pub fn chart(&self) -> Option<Rc<Chart>> {
        None
    }

    /// Replies once the list of nodes has the change. The copies move afterwards.
    pub fn change_nodes(&self, _token: u32, _change: NodeChange) -> Result<(), Refusal> {
        Err(Refusal::BadRequest("this broker is in no cluster; start it with --node-id and --peers".to_owned()))
    }
}
