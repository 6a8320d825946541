//! Any bytes as a native connection's input, or as the table of a frame after the hello, or in a valid frame.

#![no_main]

use halfpipe::model::{ShardId, TxnId};
use halfpipe::wire::Kind;
use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::native;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, broker) = (Draw(bytes), Broker::default());
    let mut connection = Connection::native(&broker);
    connection.input = match draw.byte() {
        u8::MAX => draw.0.to_vec(),
        0 => native::frame(Kind::Hello, 0, draw.0),
        128.. => {
            let mut frame = native::request(&mut draw, 1, TxnId { shard: ShardId(0), sequence: 0, nonce: 0 });
            draw.mangle(&mut frame);
            [native::hello(0), frame].concat()
        }
        kind => [native::hello(0), native::frame(Kind(kind.into()), 1, draw.0)].concat(),
    };
    native::read_replies(&connection.finish(&broker));
});
