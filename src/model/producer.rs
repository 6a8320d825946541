//! The words of Kafka's kind of transaction, whose messages get their offsets as they are written.

use std::fmt;

use super::{Millis, Outcome, ShardId};

/// One incarnation of a producer. A later epoch of the same id fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct ProducerEpoch {
    /// Its lowest byte is the shard that gave it out.
    pub id: i64,
    pub epoch: i16,
}

impl ProducerEpoch {
    pub const NONE: Self = Self { id: -1, epoch: -1 };
    /// The one after it is left for the marker that fences it.
    pub const LAST_EPOCH: i16 = i16::MAX - 1;

    pub fn coordinator(self) -> ShardId {
        ShardId(u16::from(self.id as u8))
    }

    pub fn fenced(self) -> Self {
        Self { epoch: self.epoch.saturating_add(1), ..self }
    }
}

/// The coordinator's word that a transaction takes in some partitions or a group. Each write in it carries one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Ticket {
    pub producer: ProducerEpoch,
    /// Of the transaction. It rises with each, also where the epoch stays.
    pub number: u64,
    pub issued_at: Millis,
    pub version: TxnVersion,
}

/// Which rules a client follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum TxnVersion {
    /// It adds a partition before it writes there, and keeps its epoch.
    One,
    /// A write adds its partition, and each transaction has an epoch of its own.
    Two,
}

/// Where a transactional id stands. The names are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Phase {
    Empty,
    Ongoing,
    /// Decided, with markers that are not confirmed yet.
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
    Dead,
    /// Passed through on the way to an abort that the producer did not ask for.
    PrepareEpochFence,
}

impl Phase {
    pub const ALL: [Self; 8] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
        Self::Dead,
        Self::PrepareEpochFence,
    ];

    /// All legal transitions.
    pub fn may_follow(self, earlier: Self) -> bool {
        match self {
            Self::Empty | Self::Dead => earlier.is_idle(),
            // The second version may end a transaction that has nothing in it.
            Self::Ongoing | Self::PrepareCommit => earlier.is_idle() || earlier == Self::Ongoing,
            Self::PrepareAbort => earlier.is_idle() || matches!(earlier, Self::Ongoing | Self::PrepareEpochFence),
            Self::CompleteCommit => earlier == Self::PrepareCommit,
            Self::CompleteAbort => earlier == Self::PrepareAbort,
            Self::PrepareEpochFence => earlier == Self::Ongoing,
        }
    }

    pub fn is_idle(self) -> bool {
        matches!(self, Self::Empty | Self::CompleteCommit | Self::CompleteAbort)
    }

    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::PrepareCommit | Self::CompleteCommit => Some(Outcome::Committed),
            Self::PrepareAbort | Self::CompleteAbort => Some(Outcome::RolledBack),
            _ => None,
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
