//! Bytes to broker calls, and back.

mod calls;
mod connection;
mod input;
pub mod kafka;
pub mod native;
pub mod rocketmq;
mod tasks;
pub mod web;

pub use connection::{Progress, Session, serve};
