//! The adapters that openraft runs on: a shard as its storage, and links as its network.

mod replica;
mod rpc;
#[cfg(test)]
mod rpc_tests;
mod storage;
#[cfg(test)]
mod tests;
mod transfer;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{Config, EntryPayload, SnapshotPolicy};
use serde::{Deserialize, Serialize};

pub use replica::found;
pub(super) use replica::{Ballot, Replica};
pub(super) use rpc::{Dialer, serve};
pub(super) use storage::Storage;

use super::tasks::Runtime;
use crate::model::{Millis, NodeId};
use crate::state::RaftState;
use crate::state::record::Record;
use crate::storage::{LogEntry, first_record, push_record};

/// A follower votes for no other for this long after it has heard from its leader. Then it waits for at least
/// [`ELECTION_AFTER`] more, and stands for election.
pub(super) const LEASE: Millis = 600;
const ELECTION_AFTER: Millis = 300;
const HEARTBEAT_EVERY: Millis = 100;
/// How long a change of the members is waited for.
pub(super) const CHANGE_LIMIT: Millis = 10_000;

openraft::declare_raft_types!(
    pub(super) Types:
        D = Proposal,
        R = (),
        NodeId = ReplicaId,
        Node = Seat,
        LeaderId = LeaderId<u64, ReplicaId>,
        AsyncRuntime = Runtime,
);

pub(super) type Raft = openraft::Raft<Types, Storage>;
pub(super) type Membership = StoredMembershipOf<Types>;
pub(super) type CommittedLeaderId = openraft::type_config::alias::CommittedLeaderIdOf<Types>;
type Entry = EntryOf<Types>;
type LogId = LogIdOf<Types>;
type Vote = VoteOf<Types>;
type SnapshotMeta = SnapshotMetaOf<Types>;

/// One life of a shard's copy on a node. A copy that has lost its data has lost its votes and its promises too, so it takes
/// a new id, and Raft meets it as a stranger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct ReplicaId(u64);

impl ReplicaId {
    pub fn new(node: NodeId, random: u64) -> Self {
        Self(u64::from(node.0) << 48 | random >> 16 | 1)
    }

    /// Holds a node's place in the list until it has been heard from. No copy answers to it.
    pub fn placeholder(node: NodeId) -> Self {
        Self(u64::from(node.0) << 48)
    }

    pub fn node(self) -> NodeId {
        NodeId((self.0 >> 48) as u16)
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:012x}", self.node(), self.0 << 16 >> 16)
    }
}

/// Every node has a copy of shard 0, whose members' seats are the list of the cluster's nodes. Other shards' are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seat {
    pub address: String,
    pub is_being_removed: bool,
}

/// A frame's records, and its time.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Proposal {
    pub time: Millis,
    pub records: Bytes,
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.records.len())
    }
}

pub(super) fn config() -> Arc<Config> {
    let config = Config {
        election_timeout_min: ELECTION_AFTER,
        election_timeout_max: LEASE,
        heartbeat_interval: HEARTBEAT_EVERY,
        heartbeat_min_interval: Some(HEARTBEAT_EVERY / 2),
        enable_pre_vote: Some(true),
        // Its pauses would break off a snapshot at each late heartbeat. A leader that cannot receive loses its links anyway.
        quorum_loss_probe_interval: None,
        // The steward says when to purge, and a snapshot is made only when it is sent.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        // Damage to a follower's last frames cannot be told from a torn write.
        allow_log_reversion: Some(true),
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        backoff: Some("100ms 100ms 100ms".to_owned()),
        ..Config::default()
    };
    Arc::new(config.validate().expect("these are constants"))
}

fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(CommittedLeaderId::new(term), index)
}

fn encode_membership(membership: &Membership) -> Vec<u8> {
    postcard::to_vec(membership).expect("it is plain data")
}

fn decode_membership(bytes: &[u8]) -> Membership {
    if bytes.is_empty() { Membership::default() } else { postcard::from_bytes(bytes).expect("this release wrote it") }
}

/// Of a shard whose last applied entry has that index.
fn snapshot_meta(state: &RaftState, index: u64) -> SnapshotMeta {
    let last_log_id = (!state.replicas.is_empty()).then(|| log_id(state.term, index));
    SnapshotMeta { last_log_id, last_membership: decode_membership(&state.replicas) }
}

/// An entry that Raft has made itself gets the time of the one before, which is the same on every replica.
fn to_stored(Entry { log_id, payload }: Entry, last_time: Millis) -> LogEntry {
    let (term, index) = (log_id.leader_id.term, log_id.index);
    let replicas = match payload {
        EntryPayload::Normal(Proposal { time, records }) => return LogEntry { term, index, time, records },
        EntryPayload::Blank => Vec::new(),
        EntryPayload::Membership(membership) => encode_membership(&Membership::new(Some(log_id), membership)),
    };
    let (mut record, mut records) = (Vec::new(), Vec::new());
    Record::Raft { term, replicas: &replicas }.encode(&mut record);
    push_record(&mut records, &record);
    LogEntry { term, index, time: last_time, records: records.into() }
}

fn from_stored(LogEntry { term, index, time, records }: LogEntry) -> Entry {
    let payload = match first_record(&records).and_then(Record::decode) {
        Some(Record::Raft { replicas: [], .. }) => EntryPayload::Blank,
        Some(Record::Raft { replicas, .. }) => {
            EntryPayload::Membership(decode_membership(replicas).membership().clone())
        }
        _ => EntryPayload::Normal(Proposal { time, records }),
    };
    Entry { log_id: log_id(term, index), payload }
}
