//! Any bytes as a gRPC connection's input, as its frames, or as the body or the message of a call.

#![no_main]

use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::grpc::{self, Caller, Known};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, broker, mut caller) = (Draw(bytes), Broker::default(), Caller::default());
    let mut connection = Connection::grpc(&broker);
    match draw.below(4) {
        0 if draw.rarely() => connection.input = draw.0.to_vec(),
        0 => connection.input.extend(draw.0),
        1 => {
            // The answer is not read as this call's, since the other frames may change it.
            connection.input.extend(Caller::default().call(&mut draw, &Known::default()));
            while !draw.is_empty() {
                connection.input.extend(grpc::frame(draw.byte() % 11, draw.byte(), draw.number() as u32, draw.bytes()));
            }
        }
        _ => connection.input.extend(caller.raw_call(&mut draw)),
    }
    caller.read(&connection.finish(&broker), &mut Known::default());
});
