//! The words that every layer shares: ids, names, limits, messages and refusals.

mod access;
#[cfg(feature = "broker")]
pub mod batch;
mod cluster;
mod envelope;
mod filter;
mod group;
mod growth;
mod ids;
#[cfg(feature = "broker")]
mod inflate;
pub mod limits;
mod message;
pub mod names;
#[cfg(feature = "broker")]
mod payload;
mod peer;
pub mod phrase;
mod producer;
pub mod properties;
mod random;
mod receipt;
mod refusal;
mod retention;
#[cfg(feature = "broker")]
pub mod secret_file;
mod topic;
mod transaction;
pub mod varint;

pub use access::{Action, Grant, Resource, Secret};
#[cfg(feature = "broker")]
pub use batch::Batch;
pub use cluster::{Chart, CopyView, Endpoints, NodeChange, NodeId, NodeState, NodeView, ShardView};
pub use envelope::Envelope;
pub use filter::{Filter, FilterLanguage};
pub use group::{DELAY_LEVELS, GroupSettings, delay_of_level};
pub use growth::room_to_reserve;
pub use ids::{ClientId, Handle, PartitionId, ShardId, TxnId};
pub use message::{Compression, Message, TagHash};
#[cfg(feature = "broker")]
pub use payload::Payload;
pub use peer::{Peer, advertised_host};
pub use producer::{Phase, ProducerEpoch, Ticket, TxnVersion};
pub use random::random_bytes;
pub use receipt::Receipt;
pub use refusal::{GroupFault, ProducerFault, Refusal};
pub use retention::Retention;
pub use topic::{Placement, Topic};
pub use transaction::{Answer, Conflict, Decider, Outcome, TxnState, Verdict, Waiting};

/// Milliseconds: a span, or a time since the Unix epoch.
pub type Millis = u64;
