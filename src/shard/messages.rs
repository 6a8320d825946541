//! What goes into a shard, and what comes out. All of it can cross to another core.

use std::sync::Arc;

use bytes::Bytes;

use super::backlog::{Backlog, Reservation};
use crate::model::{
    ClientId, Decider, Handle, Millis, Outcome, PartitionId, Refusal, TagFilter, Topic, TxnId, Verdict,
};
use crate::state::Applied;

/// Where a reply goes. The shard hands it back untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub client: ClientId,
    pub token: u32,
    /// What the request counts against its core's budget until it is answered.
    pub cost: u32,
}

/// Each gets exactly one reply. It comes with some bytes, so that a name or a record needs no allocation.
#[derive(Debug)]
pub enum Request {
    /// The bytes are a record. Unless it is `urgent` it waits for a frame to ride with.
    Write {
        urgent: bool,
    },
    /// The bytes are the producer group.
    Decide {
        txn: TxnId,
        verdict: Verdict,
        by: Decider,
    },
    Fetch(Fetch),
    Query(Query),
    /// The bytes are the consumer group.
    Join {
        name: Arc<str>,
    },
    /// The bytes are the consumer group.
    Members,
}

/// Answered once all that reached the shard before it has been applied.
#[derive(Debug)]
pub enum Query {
    Topic(Arc<str>),
    TopicOf(PartitionId),
    Offset { partition: PartitionId, seek: Seek },
    GroupOffset { group: Arc<str>, partition: PartitionId },
}

#[derive(Clone, Copy, Debug)]
pub enum Seek {
    Start,
    /// The next offset to be written.
    End,
    /// The first message of this time or later, or else the end.
    Time(Millis),
    Handle(Handle),
}

#[derive(Clone, Debug)]
pub struct Fetch {
    pub partition: PartitionId,
    pub offset: u64,
    pub max_messages: u32,
    /// The first message is returned whatever its size.
    pub max_bytes: u32,
    /// How long to wait if there is nothing to return.
    pub wait: Millis,
    pub filter: Option<Arc<TagFilter>>,
    pub backlog: Backlog,
}

/// News of a client, which gets no reply.
#[derive(Clone, Debug)]
pub enum Notice {
    /// The client can answer checks for a producer group, and has sent to that topic.
    Checker {
        group: Arc<str>,
        topic: Option<Arc<str>>,
        backlog: Backlog,
    },
    CheckerLeft {
        group: Arc<str>,
    },
    MemberLeft {
        group: Arc<str>,
    },
    Disconnected,
}

#[derive(Debug)]
pub enum Reply {
    Done,
    Topic(Topic),
    Appended {
        first_offset: u64,
    },
    Held(TxnId),
    /// None while the transaction is still open.
    Decided(Option<Outcome>),
    Fetched(Fetched),
    /// The client's backlog is full. It is to ask again when there is room.
    Deferred(Fetch),
    Offset(Option<u64>),
    Members(Vec<Arc<str>>),
}

impl From<Applied> for Reply {
    fn from(applied: Applied) -> Self {
        match applied {
            Applied::Done => Self::Done,
            Applied::Topic(topic) => Self::Topic(topic),
            Applied::Appended { first_offset } => Self::Appended { first_offset },
            Applied::Held(txn) => Self::Held(txn),
            Applied::Decided(outcome) => Self::Decided(outcome),
        }
    }
}

#[derive(Debug)]
pub struct Fetched {
    pub messages: Vec<Delivery>,
    /// Where to go on from: behind all that was returned or filtered out, and never outside the partition.
    pub next_offset: u64,
    pub end_offset: u64,
    pub(super) _reservation: Option<Reservation>,
}

#[derive(Debug)]
pub struct Delivery {
    pub offset: u64,
    pub time: Millis,
    /// For [`crate::model::Message::stored`].
    pub message: Bytes,
}

/// The question whether a half message's local transaction committed.
#[derive(Debug)]
pub struct Check {
    pub txn: TxnId,
    pub group: Arc<str>,
    pub topic: Arc<str>,
    pub partition: PartitionId,
    /// Counts from 1, and rises with each answer of "unknown".
    pub attempt: u32,
    pub time: Millis,
    pub message: Bytes,
    pub(super) _reservation: Reservation,
}

#[derive(Debug)]
pub enum Output {
    Reply(Caller, Result<Reply, Refusal>),
    Check(ClientId, Box<Check>),
    /// The members of this consumer group have changed.
    Rebalance(ClientId, Arc<str>),
}

impl Output {
    pub fn client(&self) -> ClientId {
        match self {
            Self::Reply(Caller { client, .. }, _) | Self::Check(client, _) | Self::Rebalance(client, _) => *client,
        }
    }
}
