use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::ProducerState;
use crate::model::{Outcome, Refusal};
pub use crate::wire::ErrorCode;
use crate::wire::{self, WireError};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot reach a broker at {address}: {source}")]
    Connect { address: String, source: io::Error },
    /// The request changed nothing.
    #[error("{message}")]
    Refused { code: ErrorCode, message: String },
    /// The transaction had been decided the other way, and that stands.
    #[error("conflict: the transaction is already {0}")]
    Conflict(Outcome),
    /// The request may or may not have taken effect.
    #[error("the broker at {address} did not answer within {timeout:?}, so the outcome is unknown ({cause})")]
    Unknown { address: String, timeout: Duration, cause: String },
    #[error("the broker's answer makes no sense: {0}")]
    Protocol(String),
    /// A transactional producer's transaction cannot commit. Abort it, and go on with the next.
    #[error("the transaction has to be aborted: {0}")]
    Abortable(Arc<Error>),
    /// A transactional producer can do nothing more. From a commit, this does not say that the transaction was aborted:
    /// a first attempt whose answer was lost may have gone through.
    #[error("the transactional producer cannot go on: {0}")]
    Fatal(Arc<Error>),
    /// The call changed nothing.
    #[error("`{call}` cannot be called while the producer's state is {state:?}")]
    IllegalCall { call: &'static str, state: ProducerState },
    /// Only as the cause in [`Self::Abortable`].
    #[error("a send was dropped, or had not finished when the commit stopped waiting for it")]
    UnfinishedSend,
}

impl Error {
    /// Of a refusal, also where that is the cause of an abortable or fatal error.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Abortable(cause) | Self::Fatal(cause) => cause.code(),
            _ => None,
        }
    }

    pub(super) fn refused(refusal: &Refusal) -> Self {
        Self::Refused { code: refusal.into(), message: refusal.to_string() }
    }

    pub(super) fn bad_request(cause: impl Into<String>) -> Self {
        Self::refused(&Refusal::BadRequest(cause.into()))
    }

    /// For a value in a reply that the model does not know.
    pub(super) fn senseless(cause: Refusal) -> Self {
        Self::Protocol(cause.to_string())
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        Self::Protocol(error.to_string())
    }
}

impl From<wire::Failure<'_>> for Error {
    fn from(failure: wire::Failure<'_>) -> Self {
        match failure.code() {
            ErrorCode::AlreadyCommitted => Self::Conflict(Outcome::Committed),
            ErrorCode::AlreadyRolledBack => Self::Conflict(Outcome::RolledBack),
            code => Self::Refused { code, message: failure.message().to_owned() },
        }
    }
}
