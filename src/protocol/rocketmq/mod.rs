//! RocketMQ's remoting protocol: the name server and the broker in one.

mod admin;
mod codes;
mod consume;
mod fields;
mod frame;
mod groups;
mod json_header;
mod locks;
mod lookups;
mod offsets;
mod outgoing;
mod produce;
mod record;
mod route;
mod send_back;
mod session;
mod signature;
mod writer;

pub use session::RocketMq;
