//! Requests of the JSON API in any order while time passes, and then perhaps any bytes.

#![no_main]

use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::http;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, broker, mut ids) = (Draw(bytes), Broker::default(), vec!["0".to_owned()]);
    let mut connection = Connection::http(&broker);
    while !draw.is_empty() {
        let id = &ids[ids.len() - 1 - draw.below(ids.len())];
        match draw.byte() % 32 {
            0..28 => connection.input.extend(http::request(&mut draw, id)),
            28..31 => broker.wait(draw.pick(&[7000, 31_000, 3_700_000, 400 * 86_400_000])).unwrap(),
            _ => {
                connection.input = http::request(&mut draw, id);
                draw.rewrite(&mut connection.input);
                // The answer is not read, as one to HEAD has a length and no body.
                connection.finish(&broker);
                return;
            }
        }
        ids.extend(http::read_responses(&connection.finish(&broker)));
        if connection.is_closed {
            connection = Connection::http(&broker);
        }
    }
});
