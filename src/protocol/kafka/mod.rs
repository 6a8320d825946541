//! Kafka's protocol. Each node is a broker, which leads the partitions and coordinates the groups and transactions of
//! the shards that it leads.
//!
//! `Produce` and `Fetch` are read and written in place. The other messages come from the `kafka-protocol` crate.

mod apis;
mod brokers;
mod codec;
mod configs;
mod errors;
mod fetch;
mod fetch_session;
mod group_admin;
mod groups;
mod line;
mod metadata;
mod offsets;
mod positions;
mod produce;
mod sasl;
mod session;
mod topics;
mod transaction_admin;
mod transactions;

pub use session::Kafka;

/// Epochs let a reader find that a new leader has dropped what it read. Here it reads only what every later leader has.
const LEADER_EPOCH: i32 = 0;
