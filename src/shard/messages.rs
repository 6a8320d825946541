//! What goes into a shard, and what comes out. All of it can cross to another core, and to another node.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::backlog::{Backlog, Reservation};
use super::roster::{Introduction, Moved, RosterCall};
use super::{CheckerKind, GroupCall, GroupReply, Identity, LeaseCall, LeaseMail, Leased, Pulse, Vitals};
use crate::model::{
    Answer, ClientId, Conflict, Decider, Filter, GroupSettings, Handle, Millis, NodeChange, Outcome, PartitionId,
    ProducerEpoch, Refusal, ShardId, Ticket, Topic, TxnId, TxnState, Verdict, Waiting,
};
use crate::state::change::Named;
use crate::state::{Applied, AuditEntry, Committed, Sent, Session, Spans, User, Users};

/// Where a reply goes. The shard hands it back untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub client: ClientId,
    pub token: u32,
    /// What the request counts against its core's budget until it is answered.
    pub cost: u32,
}

impl Caller {
    /// For what a shard waits for on its own behalf.
    pub(super) const NOBODY: Self = Self { client: ClientId::NOBODY, token: 0, cost: 0 };
}

/// Each gets exactly one reply. It comes with some bytes, so that it needs no allocation: the record of a `Write` or a `Commit`, or
/// else the name of the group that it is about.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Unless it is `urgent` it waits for a frame to ride with.
    Write {
        urgent: bool,
    },
    /// An urgent `Write` of a transaction's end, from a client that waits for its writes and never commits without any.
    EndIfOpened,
    Decide {
        txn: TxnId,
        verdict: Verdict,
        by: Decider,
    },
    Fetch(Fetch),
    Peek(Peek),
    Query(Query),
    /// Its record has offsets of that group.
    Commit(Box<Committer>),
    Group(Box<GroupCall>),
    Lease(Box<LeaseCall>),
    /// Moves a partition's start up to that offset, or else to its end.
    Trim {
        partition: PartitionId,
        to: Option<u64>,
    },
    CommitClaimed {
        partition: PartitionId,
        offset: u64,
    },
    Join(Member),
    Roster(Box<RosterCall>),
    Members {
        topic: Option<Arc<str>>,
    },
    Claim {
        topic: Box<Topic>,
        wanted: BTreeSet<u32>,
    },
    /// The cluster takes this before it reaches shard 0.
    Nodes(NodeChange),
}

impl Request {
    /// Leases aside.
    pub fn may_be_logged(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Write { .. } | EndIfOpened | Decide { .. } | Commit(_) | CommitClaimed { .. } | Trim { .. } | Nodes(_)
        )
    }
}

/// Who commits offsets. One that has lost its place in the group must not.
#[derive(Debug, Serialize, Deserialize)]
pub enum Committer {
    Member {
        group: Box<str>,
        identity: Identity,
        in_transaction: bool,
    },
    /// A connection that has to hold these partitions.
    Claimant {
        group: Box<str>,
        partitions: Vec<PartitionId>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: Arc<str>,
    pub topics: BTreeSet<Box<str>>,
    /// Whether it claims its partitions, as native consumers do. RocketMQ's share them out by another rule.
    pub claims: bool,
}

/// Answered once all that reached the shard before it has been applied. A list by name comes in pages, and ends with
/// an empty one.
#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    Topic(Arc<str>),
    TopicOf(PartitionId),
    /// Each once, by name.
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
    /// In these partitions, or else in all where it has one.
    GroupOffsets {
        group: Arc<str>,
        partitions: Option<Vec<PartitionId>>,
    },
    /// Those in which the group has an offset.
    GroupPartitions(Arc<str>),
    GroupSettings(Arc<str>),
    /// All that the group is done with there.
    Acknowledged {
        group: Arc<str>,
        partition: PartitionId,
    },
    Groups {
        after: Arc<str>,
    },
    Story(TxnId),
    /// Of the undecided half message with this sequence, whatever its nonce.
    StoryOfSequence(u64),
    Stories(Box<Search>),
    Conflicts,
    Vitals,
    Find(Lookup),
    Bounds(PartitionId),
    /// Of one transactional id, or of all.
    Sessions(Option<Box<str>>),
    Writers(PartitionId),
    Audit {
        after: u64,
    },
}

impl Query {
    /// Whether a consumer may act on its answer in a way that an old one would make wrong.
    pub fn is_of_offsets(&self) -> bool {
        matches!(self, Self::Offset { .. } | Self::Bounds(_) | Self::GroupOffset { .. } | Self::GroupOffsets { .. })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Lookup {
    /// The topic's delivered messages that have a key or an id.
    Label { topic: Box<Topic>, label: Box<str> },
    /// The first message with this timestamp or a later one, or else the first with the latest.
    Timestamp { partition: PartitionId, since: Option<Millis> },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Seek {
    /// What lay below it has expired.
    Start,
    /// The next offset to be written, or the first of an open transaction.
    End,
    /// The first message of this time or later, or else the end.
    Time(Millis),
    Handle(Handle),
}

/// Which held transactions to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    /// Zero, or the `next` of the page before.
    pub from: u64,
    pub state: Option<TxnState>,
    pub group: Option<Arc<str>>,
    pub topic: Option<Box<str>>,
    /// A key or a message id.
    pub label: Option<Box<str>>,
    /// If fewer than a whole page are wanted.
    pub limit: Option<usize>,
    /// Only those that this user may administer.
    pub user: Option<Arc<User>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub partition: PartitionId,
    /// One below the partition's start reads from the start.
    pub offset: u64,
    pub max_messages: u32,
    /// The first message is returned whatever its size.
    pub max_bytes: u32,
    /// How long to wait if there is nothing to return.
    pub wait: Millis,
    pub reader: Reader,
    /// Only for a reader of messages.
    pub filter: Option<Arc<Filter>>,
    #[serde(skip)]
    pub backlog: Backlog,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reader {
    /// Gets envelopes, of what is committed.
    Messages,
    /// Gets what is stored, up to the first open transaction and without the batches of aborted ones.
    Committed,
    Uncommitted,
}

/// Asks for the bounds of some partitions, as soon as they have something behind these offsets.
#[derive(Debug, Serialize, Deserialize)]
pub struct Peek {
    pub from: Vec<(PartitionId, u64)>,
    pub reader: Reader,
    pub min_bytes: u32,
    pub wait: Millis,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Bounds {
    pub start: u64,
    /// The first offset of the oldest open transaction, or else the end.
    pub stable_end: u64,
    pub end: u64,
    /// Behind the last committed message. A reader that has come this far has no lag.
    pub messages_end: u64,
    /// Those that are committed, if that is known.
    pub messages: Option<u64>,
    /// On average.
    pub bytes_per_offset: u64,
    pub blocked_by: Option<TxnId>,
}

impl Bounds {
    pub fn end_for(&self, reader: Reader) -> u64 {
        if reader == Reader::Uncommitted { self.end } else { self.stable_end }
    }

    /// About how much there is to read. None if the offset is outside the partition.
    pub fn bytes_from(&self, offset: u64, reader: Reader) -> Option<u64> {
        let offsets = (self.start..=self.end).contains(&offset).then(|| self.end_for(reader).saturating_sub(offset))?;
        Some(offsets.saturating_mul(self.bytes_per_offset.max(1)).min(u32::MAX.into()))
    }
}

/// News of a client, which gets no reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The client can answer checks for a producer group, and has sent to that topic.
    Checker {
        group: Arc<str>,
        topic: Option<Arc<str>>,
        #[serde(skip)]
        backlog: Backlog,
        #[serde(skip)]
        pulse: Pulse,
        kind: CheckerKind,
    },
    CheckFailed {
        group: Arc<str>,
    },
    CheckerLeft {
        group: Arc<str>,
    },
    MemberLeft {
        group: Arc<str>,
    },
    /// Its peeks are to be answered now.
    StopWaiting,
    /// One of its consumers, whose leases were renewed under that number.
    BorrowerLeft(u32),
    Disconnected,
}

/// From one shard to another. They arrive in order. In a cluster they may be lost, from some point on up to a greeting.
#[derive(Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    /// Marker records.
    Markers(Vec<Bytes>),
    Confirmed {
        by: ShardId,
        number: u64,
    },
    /// About that group.
    Lease(Arc<str>, LeaseMail),
    Greeting {
        from: ShardId,
    },
}

#[derive(Debug, Serialize, Deserialize)]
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
    Leased(Box<Leased>),
    Lease {
        attempts: u32,
        is_renewed: bool,
    },
    Offset(Option<u64>),
    Names(Vec<Arc<str>>),
    Partitions(Vec<PartitionId>),
    Claimed(Vec<u32>),
    Connections(Vec<Arc<Introduction>>),
    HasLocks(bool),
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
    Vitals(Box<Vitals>),
    Producer(ProducerEpoch),
    Ticket(Ticket),
    /// For each partition that was asked about.
    Bounds(Vec<Result<Bounds, Refusal>>),
    /// An offset and its timestamp.
    Stamped(Option<(u64, Millis)>),
    GroupOffsets(Vec<GroupOffset>),
    GroupSettings(GroupSettings),
    Acknowledged(Spans),
    Group(Box<GroupReply>),
    Sessions(Vec<(Arc<str>, Session)>),
    Writers(Vec<WriterView>),
    Audit(Vec<AuditEntry>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GroupOffset {
    pub partition: PartitionId,
    pub committed: Option<Committed>,
    /// Whether an open transaction may change it.
    pub is_unstable: bool,
}

/// What a partition knows of a producer.
#[derive(Debug, Serialize, Deserialize)]
pub struct WriterView {
    pub producer: ProducerEpoch,
    pub last_sequence: Option<u32>,
    pub last_used: Millis,
    /// The latest that a marker of its coordinator has had.
    pub coordinator_epoch: u32,
    /// Its open transaction, and the first offset of that.
    pub open: Option<(TxnId, u64)>,
}

impl From<Applied> for Reply {
    fn from(applied: Applied) -> Self {
        match applied {
            Applied::Done => Self::Done,
            Applied::Topic(topic) => Self::Topic(topic),
            Applied::Producer(producer) => Self::Producer(producer),
            Applied::Ticket(ticket) => Self::Ticket(ticket),
            Applied::Sent(sent) => Self::Sent(sent),
            Applied::Decided(outcome) => Self::Decided(outcome),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fetched {
    pub messages: Vec<Delivery>,
    /// Where to go on from: behind all that was returned or filtered out, and never outside the partition.
    pub next_offset: u64,
    pub start_offset: u64,
    /// As far as its reader may go.
    pub end_offset: u64,
    #[serde(skip)]
    pub(super) _reservation: Option<Reservation>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub offset: u64,
    pub time: Millis,
    /// For [`crate::model::Payload::stored`]. A reader of messages gets only envelopes.
    pub bytes: Bytes,
}

/// The question whether a half message's local transaction committed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check {
    pub txn: TxnId,
    pub group: Arc<str>,
    /// Counts from 1, and rises with each answer of "unknown".
    pub attempt: u32,
    pub sent_at: Millis,
    pub envelopes: Bytes,
    #[serde(skip)]
    pub(super) _reservation: Option<Reservation>,
}

/// What is known of a transaction. Of a decided one, that is its outcome and the answers that are still remembered.
#[derive(Debug, Serialize, Deserialize)]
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
    /// Those of an open one of Kafka's kind, whose `group` is its transactional id. It has no envelopes.
    pub partitions: Vec<Named<Box<str>>>,
}

impl Story {
    pub(super) fn bare(txn: TxnId, state: TxnState, now: Millis) -> Self {
        let (group, sent_at, checks, waiting, deadline, answers, envelopes, partitions) = Default::default();
        Self { txn, state, now, group, sent_at, checks, waiting, deadline, answers, envelopes, partitions }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Output {
    Reply(Caller, Result<Reply, Refusal>),
    Check(ClientId, Box<Check>),
    /// The members or claims of this consumer group have changed.
    Rebalance(ClientId, Arc<str>),
    Moved(ClientId, Arc<Moved>),
    Peer(ShardId, PeerMessage),
    /// For every core: what it knows of the topic is out of date.
    TopicChanged(Arc<str>),
    /// For every core: these are the users now.
    Users(Users),
}
