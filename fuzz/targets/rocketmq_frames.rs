//! Any bytes as a RocketMQ connection's input, or as the header and body of a frame.

#![no_main]

use halfpipe::model::{ShardId, TxnId};
use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::rocketmq;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, broker) = (Draw(bytes), Broker::default());
    let mut connection = Connection::rocketmq(&broker);
    connection.input = match draw.below(4) {
        0 => draw.0.to_vec(),
        1 => rocketmq::frame(false, draw.0, b""),
        2 => rocketmq::frame(draw.flag(), draw.bytes(), draw.0),
        _ => {
            let mut frame = rocketmq::request(&mut draw, TxnId { shard: ShardId(0), sequence: 0, nonce: 0 });
            draw.mangle(&mut frame);
            frame
        }
    };
    rocketmq::read_replies(&connection.finish(&broker));
});
