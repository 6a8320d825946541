use super::phrase::Phrase;
use super::{Outcome, Resource};

/// Why the broker did not do what a client asked. A refused request changed no message and no offset.
///
/// A client's text gets in here only through [`super::names::excerpt`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Refusal {
    #[error("{name} is not a legal {kind} name: use 1 to {longest} {rule}")]
    IllegalName {
        #[cfg_attr(feature = "broker", serde(deserialize_with = "super::phrase::keep"))]
        kind: Phrase,
        name: String,
        longest: usize,
        #[cfg_attr(feature = "broker", serde(deserialize_with = "super::phrase::keep"))]
        rule: Phrase,
    },
    #[error("illegal message: {0}")]
    IllegalMessage(String),
    #[error("corrupt batch: {0}")]
    CorruptMessage(String),
    #[error("{what} may have at most {limit} bytes")]
    TooLarge {
        #[cfg_attr(feature = "broker", serde(deserialize_with = "super::phrase::keep"))]
        what: Phrase,
        limit: usize,
    },
    #[error("illegal filter: {0}")]
    IllegalFilter(String),
    #[error("bad request: {0}")]
    BadRequest(String),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("this broker has users, and needs a login")]
    NoLogin,
    #[error("the user's name or secret is wrong, or there have been too many failed logins in the last minute")]
    WrongLogin,
    #[error("user {user} lacks the grant {needed}")]
    Denied { user: String, needed: String, resource: Option<Resource> },
    #[error("topic {0} does not exist")]
    UnknownTopic(String),
    #[error("the topic has been deleted")]
    TopicDeleted,
    #[error("this connection has not joined the consumer group, or does not hold the partition")]
    NotMember,
    #[error("no message has this id")]
    UnknownMessage,
    #[error("this receipt names no running lease: the message was acknowledged, or will be delivered again")]
    StaleReceipt,
    #[error("a message can be invisible for 1 ms to 12 hours")]
    IllegalLease,
    #[error("no transaction has this id, or it belongs to another producer group")]
    UnknownTransaction,
    #[error("the transaction was decided too long ago to know its outcome")]
    TooOldToKnow,
    #[error("conflict: the transaction is already {0}")]
    Conflict(Outcome),
    #[error("the broker's disk is full. Sends are taken again when retention, a deletion or an operator has made room")]
    DiskFull,
    #[error("the limit of {limit} {what} is reached")]
    Full {
        #[cfg_attr(feature = "broker", serde(deserialize_with = "super::phrase::keep"))]
        what: Phrase,
        limit: usize,
    },
    #[error("the offset is outside the partition")]
    OffsetOutOfRange,
    #[error("an open transaction has an offset for this group and partition; ask again when it has ended")]
    UnstableOffset,
    #[error("the shard has no leader now, so nothing was done; try again")]
    NoLeader,
    /// The one refusal after which the request may have been carried out.
    #[error("the shard's leader changed or was lost before it answered, so the outcome is unknown")]
    OutcomeUnknown,
    #[error(transparent)]
    Producer(#[from] ProducerFault),
    #[error(transparent)]
    Group(#[from] GroupFault),
}

/// Of a producer that has an id and an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum ProducerFault {
    #[error("this producer is fenced: another has its transactional id, or its transaction timed out or was aborted")]
    Fenced,
    #[error("the transactional id has expired, or belongs to another producer id")]
    UnknownId,
    #[error("the batch's sequence does not follow that of the last one")]
    OutOfOrder,
    #[error("the transaction has ended, or does not take in this partition or group")]
    NotEnlisted,
    #[error("the producer has no such transaction open, or it was decided the other way")]
    IllegalState,
    #[error("the producer's last transaction is still being finished")]
    Concurrent,
    #[error("a transaction's timeout is 1 to {0} ms, which is --transaction-max-timeout")]
    IllegalTimeout(u64),
    #[error("the open transaction was begun on a later connection, so this end may be meant for the one before")]
    OldConnection,
    #[error("nothing of this transaction has reached the broker, so it cannot be committed; abort it and try again")]
    NothingToCommit,
}

/// Of a Kafka consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum GroupFault {
    #[error("the group has no such member")]
    UnknownMember,
    #[error("the group has gone on to another generation")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("another member has taken this instance id")]
    FencedInstance,
    #[error("the group's members speak another protocol, or have no assignor in common with this one")]
    InconsistentProtocol,
    #[error("a session timeout is 1 s to 30 minutes")]
    IllegalSessionTimeout,
    #[error("the group has members")]
    NotEmpty,
    #[error("the group has no members and no offsets")]
    NotFound,
}

impl Refusal {
    /// Any call to a shard may end so in a cluster. It says nothing about what was asked.
    pub fn is_leader_lost(&self) -> bool {
        matches!(self, Self::NoLeader | Self::OutcomeUnknown)
    }

    pub fn no_cluster() -> Self {
        Self::BadRequest("this broker is in no cluster; start it with --node-id and --peers".to_owned())
    }

    /// Refuses one more where there are `count` already.
    pub fn unless_room(count: usize, limit: usize, what: &'static str) -> Result<(), Self> {
        if count < limit { Ok(()) } else { Err(Self::Full { what, limit }) }
    }
}
