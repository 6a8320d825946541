//! Between the schema's types and the model's. The schema's enums may hold any number, so that way can fail.

use std::ops::Range;

use crate::model::{self, GroupFault, ProducerFault, Refusal};
use crate::wire;

macro_rules! same_variants {
    ($($name:ident { $($variant:ident)* })*) => {$(
        impl From<model::$name> for wire::$name {
            fn from(value: model::$name) -> Self {
                match value { $(model::$name::$variant => Self::$variant,)* }
            }
        }

        impl TryFrom<wire::$name> for model::$name {
            type Error = Refusal;

            fn try_from(value: wire::$name) -> Result<Self, Refusal> {
                match value {
                    $(wire::$name::$variant => Ok(Self::$variant),)*
                    other => Err(Refusal::BadRequest(format!("{} is no {}", other.0, stringify!($name)))),
                }
            }
        }
    )*};
}

same_variants! {
    Verdict { Unknown Commit Rollback }
    Decider { Sender Checker Operator }
    TxnState { Pending Parked Withdrawn Delayed Committed RolledBack }
    Waiting { Deadline Checker Turn Answer Operator TopicDeleted Producer }
    NodeState { Starting Up Stopping Down }
    Compression { None Zlib Lz4 Zstd }
}

impl From<model::TxnId> for wire::TxnId {
    fn from(txn: model::TxnId) -> Self {
        Self::new(txn.number(), txn.nonce)
    }
}

impl TryFrom<&wire::TxnId> for model::TxnId {
    type Error = Refusal;

    fn try_from(txn: &wire::TxnId) -> Result<Self, Refusal> {
        Self::from_number(txn.number(), txn.nonce()).ok_or(Refusal::UnknownTransaction)
    }
}

impl From<model::ProducerEpoch> for wire::ProducerEpoch {
    fn from(producer: model::ProducerEpoch) -> Self {
        Self::new(producer.id, producer.epoch)
    }
}

impl From<&wire::ProducerEpoch> for model::ProducerEpoch {
    fn from(producer: &wire::ProducerEpoch) -> Self {
        Self { id: producer.id(), epoch: producer.epoch() }
    }
}

impl From<model::Outcome> for wire::TxnState {
    fn from(outcome: model::Outcome) -> Self {
        model::TxnState::from(outcome).into()
    }
}

impl TryFrom<wire::TxnState> for model::Outcome {
    type Error = Refusal;

    fn try_from(state: wire::TxnState) -> Result<Self, Refusal> {
        match state {
            wire::TxnState::Committed => Ok(Self::Committed),
            wire::TxnState::RolledBack => Ok(Self::RolledBack),
            other => Err(Refusal::BadRequest(format!("{other:?} is no outcome"))),
        }
    }
}

impl From<model::Answer> for wire::Answer {
    fn from(answer: model::Answer) -> Self {
        Self::new(answer.time, answer.verdict.into(), answer.by.into())
    }
}

impl TryFrom<&wire::Answer> for model::Answer {
    type Error = Refusal;

    fn try_from(answer: &wire::Answer) -> Result<Self, Refusal> {
        Ok(Self { time: answer.time(), verdict: answer.verdict().try_into()?, by: answer.by().try_into()? })
    }
}

impl From<model::Conflict> for wire::Conflict {
    fn from(conflict: model::Conflict) -> Self {
        Self::new(&conflict.txn.into(), &conflict.answer.into(), conflict.outcome.into())
    }
}

impl TryFrom<&wire::Conflict> for model::Conflict {
    type Error = Refusal;

    fn try_from(conflict: &wire::Conflict) -> Result<Self, Refusal> {
        let (txn, answer) = (conflict.txn().try_into()?, conflict.answer().try_into()?);
        Ok(Self { txn, answer, outcome: conflict.outcome().try_into()? })
    }
}

impl From<model::Retention> for wire::RetentionArgs {
    fn from(retention: model::Retention) -> Self {
        Self { time_ms: retention.time, bytes: retention.bytes, compact: retention.compact }
    }
}

impl From<wire::Retention<'_>> for model::Retention {
    fn from(retention: wire::Retention<'_>) -> Self {
        Self { time: retention.time_ms(), bytes: retention.bytes(), compact: retention.compact() }
    }
}

impl From<Range<u64>> for wire::Span {
    fn from(offsets: Range<u64>) -> Self {
        Self::new(offsets.start, offsets.end)
    }
}

impl From<&wire::Span> for Range<u64> {
    fn from(span: &wire::Span) -> Self {
        span.start()..span.end()
    }
}

impl From<&Refusal> for wire::ErrorCode {
    fn from(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::BadRequest(_) | Refusal::UnknownMessage | Refusal::StaleReceipt | Refusal::IllegalLease => {
                Self::BadRequest
            }
            Refusal::NoLogin | Refusal::WrongLogin => Self::Unauthenticated,
            Refusal::Denied { .. } => Self::Denied,
            Refusal::Unsupported(_) => Self::Unsupported,
            Refusal::IllegalName { .. } => Self::IllegalName,
            Refusal::IllegalMessage(_) => Self::IllegalMessage,
            Refusal::IllegalFilter(_) => Self::IllegalFilter,
            Refusal::UnknownTopic(_) | Refusal::TopicDeleted => Self::UnknownTopic,
            Refusal::UnknownTransaction => Self::UnknownTransaction,
            Refusal::TooOldToKnow => Self::TooOldToKnow,
            Refusal::Conflict(model::Outcome::Committed) => Self::AlreadyCommitted,
            Refusal::Conflict(model::Outcome::RolledBack) => Self::AlreadyRolledBack,
            Refusal::NotMember => Self::NotMember,
            Refusal::DiskFull => Self::DiskFull,
            Refusal::Full { .. } => Self::Full,
            Refusal::CorruptMessage(_) | Refusal::TooLarge { .. } => Self::IllegalMessage,
            Refusal::OffsetOutOfRange => Self::OffsetOutOfRange,
            Refusal::UnstableOffset => Self::TryAgain,
            Refusal::NoLeader => Self::NoLeader,
            Refusal::OutcomeUnknown => Self::OutcomeUnknown,
            Refusal::Producer(fault) => match fault {
                ProducerFault::Fenced => Self::Fenced,
                ProducerFault::UnknownId => Self::UnknownProducer,
                ProducerFault::Concurrent => Self::TryAgain,
                ProducerFault::IllegalTimeout(_) => Self::IllegalTimeout,
                ProducerFault::OutOfOrder
                | ProducerFault::NotEnlisted
                | ProducerFault::IllegalState
                | ProducerFault::NothingToCommit
                | ProducerFault::OldConnection => Self::IllegalTxnState,
            },
            Refusal::Group(fault) => match fault {
                GroupFault::InconsistentProtocol | GroupFault::NotEmpty => Self::GroupInUse,
                GroupFault::Rebalancing => Self::TryAgain,
                GroupFault::IllegalSessionTimeout => Self::IllegalTimeout,
                GroupFault::UnknownMember
                | GroupFault::IllegalGeneration
                | GroupFault::FencedInstance
                | GroupFault::NotFound => Self::NotMember,
            },
        }
    }
}
