//! One shard's state machine: the catalog, partitions, held messages and consumer offsets.
//!
//! [`State::apply`] is the only thing that changes it. It does no I/O and reads no clock and no setting, so live
//! traffic and recovery come to the same offsets and ids. It cannot refuse a record for lack of room either: the shard
//! checks limits before the log.

mod catalog;
mod held;
mod names;
mod offsets;
mod outcomes;
mod partitions;
pub mod record;
#[cfg(test)]
mod tests;
mod transactions;

pub use catalog::Catalog;
pub use held::{Held, HeldKey, HeldMessages, Status};
pub use offsets::Offsets;
pub use partitions::{Entry, Partitions, Stored};
pub use transactions::{Conflict, Transactions};

use crate::model::{Message, Millis, Outcome, Refusal, ShardId, Topic, TxnId};
use crate::storage::{Location, Position};
use record::Record;

pub struct State {
    pub catalog: Catalog,
    pub partitions: Partitions,
    pub transactions: Transactions,
    pub offsets: Offsets,
}

/// What a record came to, for the client that asked for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Applied {
    Done,
    Topic(Topic),
    Appended {
        first_offset: u64,
    },
    Held(TxnId),
    /// None while the transaction is still open.
    Decided(Option<Outcome>),
}

/// What the shard has to do after a record. A key in here is valid until the next record is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A partition has new messages.
    Grew(crate::model::PartitionId),
    /// A held message is new, or has another status or deadline.
    Changed(HeldKey),
    /// A held message was delivered or dropped.
    Removed(HeldKey),
    Conflict(Conflict),
}

/// The bytes are no record of this release.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownRecord;

impl State {
    pub fn new(shard: ShardId) -> Self {
        Self {
            catalog: Catalog::default(),
            partitions: Partitions::default(),
            transactions: Transactions::new(shard),
            offsets: Offsets::default(),
        }
    }

    /// Applies the record that is durable at `position`, in a frame of that `time`.
    pub fn apply(
        &mut self,
        bytes: &[u8],
        position: Position,
        time: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<Result<Applied, Refusal>, UnknownRecord> {
        // Messages are always the end of a record.
        let split_message = |messages| {
            let (message, rest) = Message::split_from(messages).ok_or(UnknownRecord)?;
            let encoded: &[u8] = &messages[..messages.len() - rest.len()];
            let location = Location::of(encoded, position.after(bytes.len() - messages.len()));
            Ok((Stored { location, tag_hash: message.tag_hash }, rest))
        };
        let mut step = transactions::Step { partitions: &mut self.partitions, time, effects };
        Ok(match Record::decode(bytes).ok_or(UnknownRecord)? {
            Record::Membership { .. } => Ok(Applied::Done),
            Record::CreateTopic(create) => Ok(Applied::Topic(self.catalog.create(create))),
            Record::Append { partition, mut messages } => {
                let first_offset = step.partitions.entries(partition).len() as u64;
                while !messages.is_empty() {
                    let stored;
                    (stored, messages) = split_message(messages)?;
                    step.deliver(partition, stored);
                }
                Ok(Applied::Appended { first_offset })
            }
            Record::Hold { hold, message } => {
                Ok(Applied::Held(self.transactions.hold(&hold, split_message(message)?.0, &mut step)))
            }
            Record::Decide(decide) => self.transactions.decide(decide, &mut step).map(Applied::Decided),
            Record::Release { sequence } => {
                self.transactions.release(sequence, &mut step);
                Ok(Applied::Done)
            }
            Record::Lapse { sequence } => {
                self.transactions.lapse(sequence, &mut step);
                Ok(Applied::Done)
            }
            Record::CommitOffset(commit) => {
                self.offsets.commit(commit);
                Ok(Applied::Done)
            }
        })
    }
}
