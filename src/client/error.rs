use std::io;
use std::time::Duration;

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
}

impl Error {
    pub fn code(&self) -> Option<ErrorCode> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    pub(super) fn refused(refusal: &Refusal) -> Self {
        Self::Refused { code: refusal.into(), message: refusal.to_string() }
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
