//! Bytes to broker calls, and back.

mod calls;
mod connection;
mod input;
pub mod kafka;
pub mod native;
pub mod rocketmq;

pub use connection::{Progress, Session, serve};
