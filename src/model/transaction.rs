use std::fmt;

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use super::{Millis, TxnId};

/// An answer about a half message. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(u8)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Verdict {
    Commit = 1,
    Rollback = 2,
    Unknown = 3,
}

/// Who gave a verdict. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(u8)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Decider {
    Sender = 1,
    Checker = 2,
    Operator = 3,
}

/// How a transaction ended, for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Outcome {
    Committed,
    RolledBack,
}

impl Outcome {
    pub fn is_contradicted_by(self, verdict: Verdict) -> bool {
        matches!((self, verdict), (Self::Committed, Verdict::Rollback) | (Self::RolledBack, Verdict::Commit))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TxnState::from(*self).fmt(f)
    }
}

/// Where a transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum TxnState {
    /// Undecided, and checked back.
    Pending,
    /// Undecided, and no longer checked: it has had all its checks, or its topic was deleted.
    Parked,
    /// A checker said rollback, and a commit can still overrule that.
    Withdrawn,
    /// Committed, or never in doubt, and waiting for its time.
    Delayed,
    Committed,
    RolledBack,
}

impl From<Outcome> for TxnState {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Committed => Self::Committed,
            Outcome::RolledBack => Self::RolledBack,
        }
    }
}

impl fmt::Display for TxnState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending => "pending",
            Self::Parked => "parked",
            Self::Withdrawn => "withdrawn",
            Self::Delayed => "delayed",
            Self::Committed => "committed",
            Self::RolledBack => "rolled back",
        })
    }
}

/// What an open transaction waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Waiting {
    /// A time: that of its next check, of its delivery, or of the end of its late-commit window.
    Deadline,
    /// Its check is due, and no checker of its group is connected.
    Checker,
    /// Its check is due, and the checker has too many others to answer first.
    Turn,
    /// A checker has been asked.
    Answer,
    /// It has had all its checks.
    Operator,
    /// A topic of it was deleted, so it can only be rolled back.
    TopicDeleted,
    /// It is of Kafka's kind: its producer ends it, or else it is aborted at its deadline.
    Producer,
}

/// What was said about a transaction. An operator's "unknown" resumes its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Answer {
    pub time: Millis,
    pub verdict: Verdict,
    pub by: Decider,
}

/// An answer that contradicts an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Conflict {
    pub txn: TxnId,
    pub answer: Answer,
    /// What stands.
    pub outcome: Outcome,
}
