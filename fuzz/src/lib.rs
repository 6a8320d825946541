//! What the fuzz targets share. `docs/fuzzing.md` lists them.

pub mod broker;
pub mod connection;
pub mod draw;
pub mod grpc;
pub mod http;
pub mod kafka;
pub mod native;
pub mod rocketmq;
pub mod sample;
