//! Halfpipe is a message broker whose messages commit together with the sender's database transaction.
//!
//! Applications use [`client`]. With `default-features = false` this crate is the client alone.
//!
//! The other modules are the broker's insides, and no stable interface. They are listed from the top down, and each
//! imports only those below it; `docs/architecture.md` says how they work together.

pub mod client;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod cli;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod server;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod protocol;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod offline;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod broker;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod cluster;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod shard;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod state;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod storage;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod runtime;

#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod timer;

#[doc(hidden)]
pub mod wire;

#[doc(hidden)]
pub mod model;
