//! Kafka's protocol. Clients see one broker, which leads every partition and coordinates every group and transaction.
//!
//! `Produce` and `Fetch` are read and written in place. The other messages come from the `kafka-protocol` crate.

mod apis;
mod codec;
mod configs;
mod errors;
mod fetch;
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

const NODE_ID: i32 = 1;
/// A lone broker leads for ever.
const LEADER_EPOCH: i32 = 0;
