//! Kafka clients on one broker: odd requests in any order, while time passes and the broker restarts.

#![no_main]

use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::kafka::{Known, read_responses, request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, broker, mut known) = (Draw(bytes), Broker::default(), [(); 3].map(|()| Known::default()));
    run(&mut draw, &broker, &mut known);
    if !draw.is_empty() {
        run(&mut draw, &Broker::recover(broker.into_disks()).unwrap(), &mut known);
    }
});

/// Until the input ends or asks for a restart.
fn run(draw: &mut Draw<'_>, broker: &Broker, known: &mut [Known; 3]) {
    let mut clients = [(); 3].map(|()| Connection::kafka(broker));
    while !draw.is_empty() {
        let (step, who) = (draw.byte(), draw.pick(&[0, 0, 0, 1, 2]));
        match step % 32 {
            0..26 => clients[who].input.extend(request(draw, &known[who])),
            26..30 => broker.wait(draw.pick(&[600, 6000, 61_000, 3_700_000, 8 * 86_400_000])).unwrap(),
            30 => clients[who] = Connection::kafka(broker),
            _ => break,
        }
        // Otherwise the request goes out with the next, and their records share a frame.
        for (client, known) in clients.iter_mut().zip(&mut *known).filter(|_| step < 192) {
            read_responses(&client.exchange(broker).unwrap(), known);
        }
    }
    clients.iter_mut().zip(known).for_each(|(client, known)| _ = read_responses(&client.finish(broker), known));
}
