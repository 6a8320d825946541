//! The native protocol: FlatBuffers, as `schema/halfpipe.fbs` and `docs/native-protocol.md` have it.

mod admin;
mod cluster;
mod consume;
mod groups;
mod message;
mod produce;
mod session;
mod transact;
mod users;

pub use session::Native;
