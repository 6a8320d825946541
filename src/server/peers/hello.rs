//! What two nodes tell each other first. Both judge the same two hellos by the same rules, so both can name the cause.
//!
//! Each sends the preamble at once. Then the callee says hello, and then the caller: so a call that has waited in the
//! backlog of a paused node does not look like a wrong clock.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::list::Addresses;
use crate::cluster::Purpose;
use crate::model::{Millis, NodeId};
use crate::storage::Charter;

const MAGIC: [u8; 7] = *b"HPNODES";
/// Of all that nodes send each other.
const VERSION: u8 = 1;
/// Room for the longest list of peers.
const HELLO_BYTES: usize = 128 << 10;
const CLOCK_TOLERANCE: Millis = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Standing {
    Empty,
    /// Its directory is a lone broker's.
    Lone,
    Founding,
    Member(Charter),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub node: NodeId,
    pub standing: Standing,
    /// Whether its cores take connections yet.
    pub is_open: bool,
    /// The system's.
    pub time: Millis,
    pub peers: Addresses,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Call {
    pub caller: Hello,
    pub callee: NodeId,
    /// None for a probe, which ends with the hellos.
    pub purpose: Option<Purpose>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Unreachable(io::Error),
    #[error("it is still starting")]
    Starting,
    #[error("the two nodes have different secrets in --cluster-secret-file")]
    OtherSecret,
    #[error("only one of the two has a --cluster-secret-file, or the other is no Halfpipe node")]
    Stranger,
    #[error("it is not on loopback, which needs --cluster-secret-file")]
    NotOnLoopback,
    #[error("it is a process of another user, which needs --cluster-secret-file")]
    OtherUser,
    #[error("it speaks version {0} of the nodes' protocol, and this release speaks version {VERSION}")]
    OtherVersion(u8),
    #[error("its hello is malformed")]
    Malformed,
    #[error("node {expected} was called, and node {found} is at that address")]
    OtherNode { expected: NodeId, found: NodeId },
    #[error("the two nodes are not of the same cluster")]
    OtherCluster,
    #[error("the two systems' clocks are {} s apart, and may be {} s at most", .0 / 1000, CLOCK_TOLERANCE / 1000)]
    Clock(Millis),
    #[error("the cluster has no shard {0}")]
    NoSuchShard(u16),
}

impl Failure {
    /// Otherwise it is what any node that is down or restarting causes.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::Starting)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)) => Self::OtherSecret,
            Some(_) => Self::Stranger,
            None => Self::Unreachable(error),
        }
    }
}

impl Call {
    pub fn judge(&self, callee: &Hello) -> Result<(), Failure> {
        if callee.node != self.callee {
            return Err(Failure::OtherNode { expected: self.callee, found: callee.node });
        }
        let apart = callee.time.abs_diff(self.caller.time);
        if apart > CLOCK_TOLERANCE {
            return Err(Failure::Clock(apart));
        }
        let Some(purpose) = self.purpose else { return Ok(()) };
        let Standing::Member(charter) = callee.standing else { return Err(Failure::Starting) };
        if self.caller.standing != callee.standing {
            Err(Failure::OtherCluster)
        } else if purpose.shard().0 >= charter.shards {
            Err(Failure::NoSuchShard(purpose.shard().0))
        } else if !callee.is_open {
            Err(Failure::Starting)
        } else {
            Ok(())
        }
    }
}

pub(super) fn exchange_preambles(link: &mut Link) -> Result<(), Failure> {
    link.send(&[&MAGIC[..], &[VERSION]].concat())?;
    // The first byte alone tells most strangers, and TLS's alert is shorter than a preamble.
    let mut preamble = [0; MAGIC.len() + 1];
    link.receive(&mut preamble[..1])?;
    if preamble[0] == MAGIC[0] {
        link.receive(&mut preamble[1..])?;
    }
    match preamble {
        [magic @ .., _] if magic != MAGIC => Err(Failure::Stranger),
        [.., VERSION] => Ok(()),
        [.., version] => Err(Failure::OtherVersion(version)),
    }
}

pub(super) fn send(link: &mut Link, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_vec(message).expect("it is plain data");
    link.send(&[&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat())
}

pub(super) fn receive<T: DeserializeOwned>(link: &mut Link) -> Result<T, Failure> {
    let mut len = [0; 4];
    link.receive(&mut len)?;
    let len = Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= HELLO_BYTES).ok_or(Failure::Malformed)?;
    let mut bytes = vec![0; len];
    link.receive(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| Failure::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ShardId;

    fn hello(node: u16, cluster: u64, time: Millis) -> Hello {
        let standing = Standing::Member(Charter { cluster, directory: 7, shards: 3, replicas: 3 });
        Hello { node: NodeId(node), standing, is_open: true, time, peers: Addresses::new() }
    }

    #[test]
    fn a_call_is_taken_only_by_the_node_that_was_meant_in_the_same_cluster_at_about_the_same_time() {
        let judge = |purpose, callee| Call { caller: hello(1, 5, 50_000), callee: NodeId(2), purpose }.judge(&callee);
        let raft = |shard| Some(Purpose::Raft(ShardId(shard)));
        assert!(matches!(judge(raft(2), hello(2, 5, 60_000)), Ok(())));
        assert!(matches!(judge(raft(3), hello(2, 5, 50_000)), Err(Failure::NoSuchShard(3))));
        assert!(matches!(judge(raft(0), hello(3, 5, 50_000)), Err(Failure::OtherNode { .. })));
        assert!(matches!(judge(raft(0), hello(2, 6, 50_000)), Err(Failure::OtherCluster)));
        assert!(matches!(judge(raft(0), Hello { is_open: false, ..hello(2, 5, 50_000) }), Err(Failure::Starting)));
        assert!(matches!(judge(None, hello(2, 6, 50_000)), Ok(())));
        for time in [39_999, 60_001] {
            assert!(matches!(judge(None, hello(2, 5, time)), Err(Failure::Clock(10_001))));
        }
    }
}
