//! The entries of `--peers`, and the flags that go with them.

use std::collections::BTreeMap;

use super::PeersError;
use crate::model::{NodeId, Peer};
use crate::server::Settings;

pub(super) type Addresses = BTreeMap<NodeId, String>;

/// This node's entry, and the addresses of all. None for a lone broker.
pub(super) fn checked(settings: &Settings) -> Result<Option<(Peer, Addresses)>, PeersError> {
    let Settings { node_id, peers, replicas, cluster_secret_file, .. } = settings;
    let own = match (node_id, peers.is_empty()) {
        (Some(id), false) => NodeId(*id),
        (Some(_), true) => return Err(PeersError::Needs("--node-id", "--peers")),
        (None, false) => return Err(PeersError::Needs("--peers", "--node-id")),
        (None, true) if replicas.is_some() => return Err(PeersError::Needs("--replicas", "--node-id and --peers")),
        (None, true) if cluster_secret_file.is_some() => {
            return Err(PeersError::Needs("--cluster-secret-file", "--node-id and --peers"));
        }
        (None, true) => return Ok(None),
    };
    for (index, peer) in peers.iter().enumerate() {
        let clashes = |earlier: &&Peer| earlier.id == peer.id || earlier.address() == peer.address();
        if let Some(earlier) = peers[..index].iter().find(clashes) {
            let shared = if earlier.id == peer.id { "id" } else { "address" };
            return Err(PeersError::Twice(earlier.to_string(), peer.to_string(), shared));
        }
    }
    let own = peers.iter().find(|peer| peer.id == own).ok_or(PeersError::NotListed(own))?;
    match peers.iter().find(|peer| !peer.is_on_loopback()) {
        Some(remote) if cluster_secret_file.is_none() => Err(PeersError::NeedsSecret(remote.to_string())),
        _ => Ok(Some((own.clone(), peers.iter().map(|peer| (peer.id, peer.address())).collect()))),
    }
}
