//! RocketMQ 5's gRPC service, `apache.rocketmq.v2.MessagingService`.

mod authority;
mod consume;
mod framing;
mod message;
mod peers;
mod produce;
mod route;
mod session;
mod signature;
mod status;
mod telemetry;
pub mod types;

pub use session::Grpc;
