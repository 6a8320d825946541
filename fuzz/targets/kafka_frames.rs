//! Any bytes as a Kafka connection's input, or as the body of a request.

#![no_main]

use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::kafka::{Known, frame, read_responses};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let &[key, version, ref body @ ..] = bytes else { return };
    let broker = Broker::default();
    let mut connection = Connection::kafka(&broker);
    connection.input = if key == u8::MAX { body.to_vec() } else { frame(key.into(), (version % 20).into(), body) };
    let responses = connection.finish(&broker);
    if key != u8::MAX {
        read_responses(&responses, &mut Known::default());
    }
});
