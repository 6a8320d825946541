//! What the members of a Kafka consumer group ask, and what they are told.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::Millis;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// Empty for one that has none yet.
    pub member: Arc<str>,
    /// A static member's name, which outlasts its process.
    pub instance: Option<Arc<str>>,
    /// Negative for one that is no member.
    pub generation: i32,
}

/// What a member says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub client_id: Arc<str>,
    pub host: Arc<str>,
    pub session_timeout: Millis,
    pub rebalance_timeout: Millis,
    /// Its assignors, best first, each with its subscription.
    pub protocols: Vec<(Arc<str>, Bytes)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Join {
    pub identity: Identity,
    /// The id that it gets if it has none.
    pub fresh_id: Arc<str>,
    /// Whether it can be told its id first, so that a join that it gives up leaves no member behind.
    pub takes_invitation: bool,
    pub protocol_type: Arc<str>,
    pub profile: Profile,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GroupCall {
    Join(Join),
    /// The leader brings the assignments. A member may say which protocol type and protocol it takes them to be for.
    Sync {
        identity: Identity,
        assignments: Vec<(Arc<str>, Bytes)>,
        expects: [Option<Arc<str>>; 2],
    },
    Heartbeat(Identity),
    Leave(Identity),
    Describe,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum GroupReply {
    /// It is to join again with this id.
    Invited(Arc<str>),
    Joined {
        member: Arc<str>,
        /// The members are listed only for the leader.
        group: GroupView,
        /// If it replaces a static leader in a group that keeps its assignments: the id that the leader had.
        replaced_leader: Option<Arc<str>>,
    },
    Assigned {
        protocol_type: Arc<str>,
        protocol: Arc<str>,
        assignment: Bytes,
    },
    Described(GroupView),
}

/// The names are Kafka's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupPhase {
    #[default]
    Empty,
    /// It waits for its members to join again.
    PreparingRebalance,
    /// It waits for the leader's assignments.
    CompletingRebalance,
    Stable,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GroupView {
    pub phase: GroupPhase,
    pub generation: i32,
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub leader: Arc<str>,
    pub members: Vec<MemberView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberView {
    pub id: Arc<str>,
    pub instance: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub host: Arc<str>,
    pub subscription: Bytes,
    pub assignment: Bytes,
}
