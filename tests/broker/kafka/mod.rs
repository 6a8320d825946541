//! Kafka's protocol, request by request. `tests/interop/` has the stock clients.

mod admin;
mod bad_input;
mod groups;
mod log;
mod transactions;

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::*;

use crate::support::Broker;
use crate::support::kafka::*;

/// With a partition on each shard.
fn start(flags: &str) -> (Broker, Kafka) {
    let broker = Broker::start(flags);
    let mut client = broker.kafka();
    assert_eq!(client.create(3, &[]), 0);
    (broker, client)
}

fn refused<T>(error: Error) -> Result<T, i16> {
    Err(error.code())
}
