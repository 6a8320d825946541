//! Clients of both protocols on one broker: odd requests in any order, while time passes and the broker restarts.

#![no_main]

use halfpipe::model::{ShardId, TxnId};
use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use halfpipe_fuzz::{native, rocketmq};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // No fuzzer can guess a nonce, so requests name the transactions that replies have named.
    let mut txns = vec![TxnId { shard: ShardId(0), sequence: 0, nonce: 0 }];
    let (mut draw, broker) = (Draw(bytes), Broker::default());
    run(&mut draw, &broker, &mut txns);
    // Only one restart, as it takes longer than all the rest.
    if !draw.is_empty() {
        run(&mut draw, &Broker::recover(broker.into_disks()).unwrap(), &mut txns);
    }
});

/// Until the input ends or asks for a restart.
fn run(draw: &mut Draw<'_>, broker: &Broker, txns: &mut Vec<TxnId>) {
    let mut stock = Connection::rocketmq(broker);
    let mut natives = [0, 1].map(|producer| Connection::greeted(broker, producer));
    for id in 4.. {
        if draw.is_empty() {
            break;
        }
        let (step, txn) = (draw.byte(), txns[txns.len() - 1 - draw.below(txns.len())]);
        match step % 32 {
            0..12 => stock.input.extend(rocketmq::request(draw, txn)),
            12..22 => natives[0].input.extend(native::request(draw, id, txn)),
            22..25 => natives[1].input.extend(native::request(draw, id, txn)),
            25..29 => broker.wait(draw.pick(&[7000, 100, 31_000, 130_000, 3_700_000, 400 * 86_400_000])).unwrap(),
            29 => stock = Connection::rocketmq(broker),
            30 => natives[0] = Connection::greeted(broker, 0),
            _ => break,
        }
        // Otherwise the request goes out with the next, and their records share a frame.
        if step < 192 {
            txns.extend(rocketmq::read_replies(&stock.exchange(broker).unwrap()));
            natives.iter_mut().for_each(|each| txns.extend(native::read_replies(&each.exchange(broker).unwrap())));
        }
    }
    rocketmq::read_replies(&stock.finish(broker));
    natives.iter_mut().for_each(|each| drop(native::read_replies(&each.finish(broker))));
}
