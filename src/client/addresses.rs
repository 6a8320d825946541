//! Where a client may find its broker: the addresses that it was given, and those of the nodes that it has heard of.

use std::io;

use super::Error;
use crate::model::{Chart, NodeState, names};

#[derive(Clone)]
pub(super) struct Addresses {
    given: Vec<String>,
    /// Each with whether it was up.
    learnt: Vec<(String, bool)>,
    /// Of the latest connection.
    pub current: String,
}

impl Addresses {
    pub fn parse(list: &str) -> Result<Self, Error> {
        let given: Vec<_> = list.split(',').map(|address| address.trim().to_owned()).collect();
        if given.iter().any(String::is_empty) {
            let source = io::Error::new(io::ErrorKind::InvalidInput, "give HOST:PORT, or several with commas between");
            return Err(Error::Connect { address: names::excerpt(list), source });
        }
        Ok(Self { current: given[0].clone(), given, learnt: Vec::new() })
    }

    pub fn learn(&mut self, chart: &Chart) {
        let addresses = chart.nodes.iter().filter_map(|node| {
            let endpoints = node.endpoints.as_ref()?;
            Some((format!("{}:{}", endpoints.host, endpoints.native?), node.state == NodeState::Up))
        });
        self.learnt = addresses.collect();
    }

    /// Each once, from the current one on. If that `has_failed` it is the last, behind even those that were not up.
    pub fn in_turn(&self, has_failed: bool) -> Vec<String> {
        let mut all = Vec::new();
        for address in self.given.iter().chain(self.learnt.iter().map(|(address, _)| address)) {
            if !all.contains(address) {
                all.push(address.clone());
            }
        }
        let current = all.iter().position(|address| *address == self.current);
        all.rotate_left(current.unwrap_or(0));
        let was_away = |address: &String| self.learnt.iter().any(|(known, is_up)| known == address && !is_up);
        all.sort_by_key(|address| (has_failed && *address == self.current, was_away(address)));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Endpoints, NodeId, NodeView};

    #[test]
    fn the_nodes_that_were_up_come_first_and_the_one_that_failed_last() {
        let node = |(port, state)| {
            let endpoints = Some(Endpoints { host: "n".to_owned(), native: Some(port), ..Endpoints::default() });
            NodeView { id: NodeId(port), address: String::new(), state, is_being_removed: false, endpoints }
        };
        let nodes = [(1, NodeState::Up), (2, NodeState::Up), (3, NodeState::Down), (4, NodeState::Up)].map(node).into();
        let mut addresses = Addresses::parse("n:2, balancer:9").unwrap();
        addresses.learn(&Chart { own: NodeId(2), replicas: 3, nodes, shards: Vec::new() });
        assert_eq!(addresses.in_turn(false), ["n:2", "balancer:9", "n:1", "n:4", "n:3"]);
        addresses.current = "n:1".to_owned();
        assert_eq!(addresses.in_turn(true), ["n:4", "n:2", "balancer:9", "n:3", "n:1"]);
    }
}
