use super::Outcome;

/// Why the broker did not do what a client asked. A refused request changed no message and no offset.
///
/// A client's text gets in here only through [`super::names::excerpt`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{name} is not a legal {kind} name: use 1 to {longest} letters, digits, '%', '-', '_' or '|'")]
    IllegalName { kind: &'static str, name: String, longest: usize },
    #[error("illegal message: {0}")]
    IllegalMessage(String),
    #[error("illegal filter: {0}")]
    IllegalFilter(String),
    #[error("bad request: {0}")]
    BadRequest(String),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("topic {0} does not exist")]
    UnknownTopic(String),
    #[error("the topic has been deleted")]
    TopicDeleted,
    #[error("this connection has not joined the consumer group, or does not hold the partition")]
    NotMember,
    #[error("no message has this id")]
    UnknownMessage,
    #[error("no transaction has this id, or it belongs to another producer group")]
    UnknownTransaction,
    #[error("the transaction was decided too long ago to know its outcome")]
    TooOldToKnow,
    #[error("conflict: the transaction is already {0}")]
    Conflict(Outcome),
    #[error("the broker's disk is full. Sends are taken again when retention, a deletion or an operator has made room")]
    DiskFull,
    #[error("the limit of {limit} {what} is reached")]
    Full { what: &'static str, limit: usize },
}

impl Refusal {
    /// Refuses one more where there are `count` already.
    pub fn unless_room(count: usize, limit: usize, what: &'static str) -> Result<(), Self> {
        if count < limit { Ok(()) } else { Err(Self::Full { what, limit }) }
    }
}
