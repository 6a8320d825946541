//! The words that every layer shares: ids, names, limits, messages and refusals.

mod envelope;
mod filter;
mod growth;
mod ids;
#[cfg(feature = "broker")]
mod inflate;
pub mod limits;
mod message;
pub mod names;
pub mod properties;
mod refusal;
mod retention;
mod topic;
mod transaction;

pub use envelope::Envelope;
pub use filter::TagFilter;
pub use growth::room_to_reserve;
pub use ids::{ClientId, Handle, PartitionId, ShardId, TxnId};
pub use message::{Compression, Message, TagHash};
pub use refusal::Refusal;
pub use retention::Retention;
pub use topic::{Placement, Topic};
pub use transaction::{Answer, Conflict, Decider, Outcome, TxnState, Verdict, Waiting};

/// Milliseconds: a span, or a time since the Unix epoch.
pub type Millis = u64;
