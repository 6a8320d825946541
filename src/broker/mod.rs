//! The one interface that protocols call. It knows no wire format.
//!
//! Each thread has a [`Core`], which runs that thread's shards and routes to the others. Each connection has a
//! [`Client`]. A call on it takes a token and returns at once; the reply comes later as an [`Event`] with that token.

mod admin;
mod client;
mod core;
mod groups;
mod inbox;
mod producers;
mod router;
mod send;

pub use self::core::{Core, CoreError, Settings, TICK};
pub use crate::shard::{
    Bounds, Check, Committer, Delivery, Fetched, GroupCall, GroupOffset, GroupPhase, GroupReply, GroupView, Identity,
    Join, MemberView, Peek, Profile, Reader, Reply, Search, Seek, Story, WriterView,
};
pub use crate::state::change::{Enlist, Named, Speaker};
pub use crate::state::record::Once;
pub use crate::state::{Committed, Sent, Session as TxnSession};
pub use client::{Client, FetchLimits};
pub use inbox::Event;
pub use producers::Within;
pub use router::Router;
pub use send::{Labels, Outgoing, Shipment};
