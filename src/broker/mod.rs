//! The one interface that protocols call. It knows no wire format.
//!
//! Each thread has a [`Core`], which runs that thread's shards and routes to the others. Each connection has a
//! [`Client`]. A call on it takes a token and returns at once; the reply comes later as an [`Event`] with that token.

mod client;
mod core;
mod inbox;
mod router;
mod send;

pub use self::core::{Core, CoreError, Settings, TICK};
pub use crate::shard::{Check, Delivery, Fetched, Reply, Seek};
pub use client::{Client, FetchLimits};
pub use inbox::Event;
pub use router::Router;
pub use send::{Labels, Outgoing, Timing};
