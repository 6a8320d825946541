//! The one interface that protocols call. It knows no wire format.
//!
//! Each thread has a [`Core`], which runs that thread's shards and routes to the others. Each connection has a
//! [`Client`]. A call on it takes a token and returns at once; the reply comes later as an [`Event`] with that token.
//! [`Client::ask`] makes a future of that.

mod admin;
mod asking;
mod checks;
mod client;
mod core;
mod dead_letters;
mod filters;
mod finding;
mod gate;
mod groups;
mod inbox;
mod inquiries;
mod labels;
mod leases;
mod login;
mod meters;
mod nodes;
mod pacing;
mod permits;
mod positions;
mod producers;
mod provisioning;
mod retries;
mod roster;
mod router;
mod send;
mod sequels;
mod surveys;
mod users;

pub use self::core::{Core, CoreError, Settings, TICK};
pub use crate::shard::{
    Bounds, Check, CheckerKind, Committer, Delivery, Fetched, GroupCall, GroupOffset, GroupPhase, GroupReply,
    GroupView, Identity, Join, MemberView, Peek, Profile, Reader, Reply, Search, Seek, Story, Term, WriterView,
};
pub use crate::shard::{Consuming, Introduction, Moved, Role, Start, Subscription};
pub use crate::shard::{OpenCounts, ProducerGroup, Vitals};
pub use crate::state::change::{Enlist, Named, Speaker};
pub use crate::state::record::Once;
pub use crate::state::{AuditEntry, Committed, Sent, Session as TxnSession, User, UserEdit};
pub use asking::Asked;
pub(crate) use asking::replied;
pub use client::{Client, FetchLimits};
pub use dead_letters::{DeadLetters, Resent};
pub use gate::Gate;
pub use inbox::Event;
pub use inquiries::Cursor;
pub use labels::Labels;
pub use leases::{LeaseGroup, Lent, Received, Wish};
pub use meters::{Meters, Operation, Traffic};
pub use pacing::Pacer;
pub use positions::{Reset, ResetTo};
pub use producers::Within;
pub use retries::{Fate, Original};
pub use router::Router;
pub use send::{Outgoing, Shipment};
pub use surveys::{PartitionProgress, Progress};
pub use users::describe_edit;
