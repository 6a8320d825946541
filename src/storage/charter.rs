//! What makes a directory that of a cluster's node.

use serde::{Deserialize, Serialize};

use crate::model::NodeId;

/// What all nodes of a cluster have in common. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// Random. Clusters that are founded on copies of one directory differ in this alone.
    pub cluster: u64,
    /// The id of each node's directory.
    pub directory: u64,
    pub shards: u16,
    pub replicas: u16,
}

/// The text of a node's file. The rest of the charter is the directory's identity.
#[derive(Serialize, Deserialize)]
pub(super) struct Membership {
    cluster: String,
    node: NodeId,
    replicas: u16,
    checksum: u32,
}

impl Membership {
    pub fn new(node: NodeId, Charter { cluster, directory, shards, replicas }: Charter) -> Self {
        let checksum = crc32c::crc32c(format!("{cluster} {directory} {shards} {replicas} {node}").as_bytes());
        Self { cluster: format!("{cluster:016x}"), node, replicas, checksum }
    }

    pub fn parse(text: &str, directory: u64, shards: u16) -> Result<(NodeId, Charter), String> {
        let found: Self = toml::from_str(text).map_err(|error| error.message().to_owned())?;
        let cluster = u64::from_str_radix(&found.cluster, 16).map_err(|error| error.to_string())?;
        let charter = Charter { cluster, directory, shards, replicas: found.replicas };
        match found.checksum == Self::new(found.node, charter).checksum {
            true => Ok((found.node, charter)),
            false => Err("it does not match its checksum".to_owned()),
        }
    }
}
