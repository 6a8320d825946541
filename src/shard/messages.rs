//! What goes into a shard, and what comes out. All of it can cross to another core.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Pulse;
use super::backlog::{Backlog, Reservation};
use crate::model::{
    Answer, ClientId, Conflict, Decider, Handle, Millis, Outcome, PartitionId, Refusal, ShardId, TagFilter, Topic,
    TxnId, TxnState, Verdict, Waiting,
};
use crate::state::{Applied, Sent};

/// Where a reply goes. The shard hands it back untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub client: ClientId,
    pub token: u32,
    /// What the request counts against its core's budget until it is answered.
    pub cost: u32,
}

/// Each gets exactly one reply. It comes with some bytes, so that it needs no allocation: the record of a `Write`, or
/// else the name of the group that it is about.
#[derive(Debug)]
pub enum Request {
    /// Unless it is `urgent` it waits for a frame to ride with.
    Write {
        urgent: bool,
    },
    Decide {
        txn: TxnId,
        verdict: Verdict,
        by: Decider,
    },
    Fetch(Fetch),
    Query(Query),
    CommitClaimed {
        partition: PartitionId,
        offset: u64,
    },
    Join(Member),
    Members {
        topic: Option<Arc<str>>,
    },
    Claim {
        topic: Box<Topic>,
        wanted: BTreeSet<u32>,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Member {
    pub name: Arc<str>,
    pub topics: BTreeSet<Box<str>>,
    /// Whether it claims its partitions, as native consumers do. RocketMQ's share them out by another rule.
    pub claims: bool,
}

/// Answered once all that reached the shard before it has been applied. A list by name comes in pages, and ends with
/// an empty one.
#[derive(Debug)]
pub enum Query {
    Topic(Arc<str>),
    TopicOf(PartitionId),
    /// Of ids in rising order.
    TopicsOf(Vec<PartitionId>),
    Topics {
        after: Arc<str>,
    },
    Offset {
        partition: PartitionId,
        seek: Seek,
    },
    GroupOffset {
        group: Arc<str>,
        partition: PartitionId,
    },
    /// Those in which the group has an offset.
    GroupPartitions(Arc<str>),
    Groups {
        after: Arc<str>,
    },
    Story(TxnId),
    Stories(Box<Search>),
    Conflicts,
    Find(Lookup),
}

/// The delivered messages of some partitions that have a key or an id.
#[derive(Debug)]
pub struct Lookup {
    pub partitions: Range<PartitionId>,
    pub label: Box<str>,
}

#[derive(Clone, Copy, Debug)]
pub enum Seek {
    /// What lay below it has expired.
    Start,
    /// The next offset to be written.
    End,
    /// The first message of this time or later, or else the end.
    Time(Millis),
    Handle(Handle),
}

/// Which held transactions to list.
#[derive(Debug, Default)]
pub struct Search {
    /// Zero, or the `next` of the page before.
    pub from: u64,
    pub state: Option<TxnState>,
    pub group: Option<Arc<str>>,
    pub topic: Option<Box<str>>,
    /// A key or a message id.
    pub label: Option<Box<str>>,
}

#[derive(Clone, Debug)]
pub struct Fetch {
    pub partition: PartitionId,
    /// One below the partition's start reads from the start.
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
        pulse: Pulse,
    },
    CheckerLeft {
        group: Arc<str>,
    },
    MemberLeft {
        group: Arc<str>,
    },
    Disconnected,
}

/// From one shard to another. They arrive in order, and are lost only with the process.
#[derive(Debug)]
pub enum PeerMessage {
    /// Marker records.
    Markers(Vec<Vec<u8>>),
    Confirmed {
        by: ShardId,
        number: u64,
    },
}

#[derive(Debug)]
pub enum Reply {
    Done,
    Topic(Topic),
    Topics(Vec<Topic>),
    Sent(Sent),
    /// None while the transaction is still open.
    Decided(Option<Outcome>),
    Fetched(Fetched),
    /// The client's backlog is full. It is to ask again when there is room.
    Deferred(Fetch),
    Offset(Option<u64>),
    Names(Vec<Arc<str>>),
    Partitions(Vec<PartitionId>),
    Claimed(Vec<u32>),
    Stories {
        stories: Vec<Story>,
        next: Option<u64>,
    },
    Found {
        messages: Vec<Delivery>,
        has_more: bool,
    },
    Conflicts {
        total: u64,
        latest: Vec<Conflict>,
    },
}

impl From<Applied> for Reply {
    fn from(applied: Applied) -> Self {
        match applied {
            Applied::Done => Self::Done,
            Applied::Topic(topic) => Self::Topic(topic),
            Applied::Sent(sent) => Self::Sent(sent),
            Applied::Decided(outcome) => Self::Decided(outcome),
        }
    }
}

#[derive(Debug)]
pub struct Fetched {
    pub messages: Vec<Delivery>,
    /// Where to go on from: behind all that was returned or filtered out, and never outside the partition.
    pub next_offset: u64,
    pub start_offset: u64,
    pub end_offset: u64,
    pub(super) _reservation: Option<Reservation>,
}

#[derive(Debug)]
pub struct Delivery {
    pub offset: u64,
    pub time: Millis,
    /// For [`crate::model::Envelope::stored`].
    pub envelope: Bytes,
}

/// The question whether a half message's local transaction committed.
#[derive(Debug)]
pub struct Check {
    pub txn: TxnId,
    pub group: Arc<str>,
    /// Counts from 1, and rises with each answer of "unknown".
    pub attempt: u32,
    pub sent_at: Millis,
    pub envelopes: Bytes,
    pub(super) _reservation: Reservation,
}

/// What is known of a transaction. Of a decided one, that is its outcome and the answers that are still remembered.
#[derive(Debug)]
pub struct Story {
    pub txn: TxnId,
    pub state: TxnState,
    /// The shard's time when it told this.
    pub now: Millis,
    pub group: Option<Arc<str>>,
    pub sent_at: Millis,
    pub checks: u16,
    pub waiting: Option<Waiting>,
    pub deadline: Option<Millis>,
    /// Left out of lists.
    pub answers: Vec<Answer>,
    pub envelopes: Bytes,
}

impl Story {
    pub(super) fn bare(txn: TxnId, state: TxnState, now: Millis) -> Self {
        let (group, sent_at, checks, waiting, deadline, answers, envelopes) = Default::default();
        Self { txn, state, now, group, sent_at, checks, waiting, deadline, answers, envelopes }
    }
}

#[derive(Debug)]
pub enum Output {
    Reply(Caller, Result<Reply, Refusal>),
    Check(ClientId, Box<Check>),
    /// The members or claims of this consumer group have changed.
    Rebalance(ClientId, Arc<str>),
    Peer(ShardId, PeerMessage),
    /// For every core.
    TopicDeleted(Arc<str>),
}
