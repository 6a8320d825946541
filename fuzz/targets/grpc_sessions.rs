//! A gRPC client's calls in any order, while streams are reset, time passes and the broker restarts.

#![no_main]

use halfpipe::model::limits;
use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::grpc::{Caller, Known};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, broker, mut known) = (Draw(bytes), Broker::default(), Known::default());
    run(&mut draw, &broker, &mut known);
    if !draw.is_empty() {
        run(&mut draw, &Broker::recover(broker.into_disks()).unwrap(), &mut known);
    }
});

/// Until the input ends or asks for a restart.
fn run(draw: &mut Draw<'_>, broker: &Broker, known: &mut Known) {
    let connect = || (Connection::grpc(broker), Caller::default());
    let (mut connection, mut caller) = connect();
    while !draw.is_empty() {
        let step = draw.byte();
        match step % 32 {
            0..24 => connection.input.extend(caller.call(draw, known)),
            24..28 => broker.wait(draw.pick(&[7000, 100, 1100, 31_000, 130_000, 4 * 3_600_000])).unwrap(),
            28 | 29 => connection.input.extend(caller.reset(draw)),
            30 => (connection, caller) = connect(),
            _ => break,
        }
        if step < 192 {
            caller.read(&connection.exchange(broker).unwrap(), known);
        }
    }
    caller.read(&connection.exchange(broker).unwrap(), known);
    broker.wait(limits::RECEIVE_WAIT).unwrap();
    caller.read(&connection.finish(broker), known);
    assert!(caller.is_answered(), "a call has no answer");
}
