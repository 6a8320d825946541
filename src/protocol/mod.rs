//! Bytes to broker calls, and back.

mod connection;
mod input;
pub mod rocketmq;

pub use connection::{Progress, Session, serve};
