//! Bytes to broker calls, and back.

mod calls;
mod connection;
pub mod grpc;
mod handlers;
pub mod http;
mod input;
pub mod kafka;
pub mod native;
mod refusals;
pub mod rocketmq;
mod tasks;
mod transport;
pub mod web;

pub use connection::{Progress, Session, serve};
pub use transport::{Offer, Transport, crypto_provider};
