//! Halfpipe is a message broker whose messages commit together with the sender's database transaction.
//!
//! The modules are listed from the top down, and each imports only those below it. `docs/architecture.md` says how
//! they work together. They are the broker's insides, and no stable interface.

pub mod cli;
pub mod server;

pub mod protocol;

pub mod broker;

pub mod shard;

pub mod state;

pub mod storage;

pub mod runtime;
pub mod timer;

pub mod model;
