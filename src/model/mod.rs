//! The words that every layer shares: ids, names, limits, messages and refusals.

mod filter;
mod ids;
pub mod limits;
mod message;
pub mod names;
pub mod properties;
mod refusal;
mod topic;
mod transaction;

pub use filter::TagFilter;
pub use ids::{ClientId, Handle, PartitionId, ShardId, TxnId};
pub use message::{Compression, Message, TagHash};
pub use refusal::Refusal;
pub use topic::{Placement, Topic};
pub use transaction::{Decider, Outcome, Verdict};

/// Milliseconds: a span, or a time since the Unix epoch.
pub type Millis = u64;
