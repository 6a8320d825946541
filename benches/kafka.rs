//! The memory of Kafka's transactions, and its batches on small and large inputs. `tools/compare kafka` has the speed
//! beside Kafka itself.
//!
//! `cargo bench --bench kafka [-- NAME]` runs the built broker on one core and the load on another.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/broker/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceResponse};
use support::Broker;
use support::cores::one_core_broker;
use support::kafka::{NOBODY, Producer, batch, fetch_request, text};

const MIB: f64 = (1 << 20) as f64;

fn main() {
    support::cores::run_wanted(&[("ids", ids), ("batches", batches)]);
}

fn most_memory(broker: &Broker) -> f64 {
    broker.memory_bytes("VmHWM") as f64 / MIB
}

/// Each id runs one transaction of one record. The cache is small, so that what remains is the state.
fn ids() {
    const CONNECTIONS: usize = 250;
    let broker = one_core_broker("--shards 1 --cache-size 16MiB");
    let (mut keeper, mut clients) = (broker.kafka(), Vec::from_iter((0..CONNECTIONS).map(|_| broker.kafka())));
    keeper.create(4, &[]);
    let (open, began) = (keeper.init(Some("open"), 3_600_000, true), Instant::now());
    keeper.write(&open, 0, 0, &["open"]);
    for round in 0..1_000_000 / CONNECTIONS {
        let name = |index| format!("a-short-lived-transactional-id-{round:06}-{index:03}");
        for (index, client) in clients.iter_mut().enumerate() {
            let request = InitProducerIdRequest::default().with_transactional_id(Some(text(&name(index))));
            client.post(4, &request.with_transaction_timeout_ms(60_000));
        }
        for (index, client) in clients.iter_mut().enumerate() {
            let InitProducerIdResponse { producer_id, producer_epoch: epoch, .. } = client.response(4);
            let producer = Producer { name: Some(name(index)), id: producer_id.0, epoch, is_new: true };
            client.post(12, &producer.request([(index as i32 % 4, batch(&producer.records(0, &["record"])))]));
            client.post(5, &producer.end_request(true));
        }
        for client in &mut clients {
            client.response::<ProduceResponse>(12);
            assert_eq!(client.response::<kafka_protocol::messages::EndTxnResponse>(5).error_code, 0);
        }
    }
    keeper.end(&open, true).expect("an open transaction is never forgotten");
    println!(
        "  a million in {:.0?}: at most {:.0} MiB resident, with a cache of 16",
        began.elapsed(),
        most_memory(&broker)
    );
}

/// Five requests are under way, as a stock producer has them. Then all is read back, most of it from the disk.
fn batches() {
    for (records, bytes) in [(1, 100), (150, 100), (16, 1000), (1000, 1000), (10_000, 100)] {
        let broker = one_core_broker("--shards 1");
        let (mut client, value) = (broker.kafka(), format!("key:{}", "x".repeat(bytes - 7)));
        client.create(1, &[]);
        let request = NOBODY.request([(0, batch(&NOBODY.records(-1, &vec![&*value; records])))]);
        let (began, mut sent) = (Instant::now(), 0);
        (0..5).for_each(|_| client.post(9, &request));
        while began.elapsed() < Duration::from_secs(4) {
            assert_eq!(client.response::<ProduceResponse>(9).responses[0].partition_responses[0].error_code, 0);
            client.post(9, &request);
            sent += records;
        }
        let (written, began, mut reader, mut read) = (began.elapsed(), Instant::now(), broker.kafka(), 0);
        while read < sent {
            let fetched = reader.call(12, &fetch_request(&[(0, read as i64)], true, 0)).responses.remove(0);
            let size = request.topic_data[0].partition_data[0].records.as_ref().map_or(1, |batch| batch.len());
            read += fetched.partitions[0].records.as_ref().map_or(0, |batches| batches.len()) / size * records;
        }
        let [written, read] = [written, began.elapsed()].map(|time| sent as f64 / time.as_secs_f64());
        println!(
            "  {records} records of {bytes} bytes: {written:.0} a second written and {read:.0} read, at most {:.0} MiB resident",
            most_memory(&broker)
        );
    }
}
