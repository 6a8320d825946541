//! The memory of idle connections, each of which has made one request.
//!
//! `cargo bench --bench connections [-- NAME]` runs the built broker on one core and this program on another.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/broker/support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use halfpipe::broker::TICK;
use halfpipe::wire;
use kafka_protocol::messages::ApiVersionsRequest;
use support::Broker;
use support::cores::one_core_broker;
use support::grpc::{Grpc, framed};
use support::http::Http;

const COUNT: usize = 10_000;

fn main() {
    halfpipe::runtime::raise_open_file_limit();
    support::cores::run_wanted(&[
        ("rocketmq", || measure(rocketmq)),
        ("grpc", grpc),
        ("kafka", || measure(kafka)),
        ("native", || measure(native)),
        ("http", || measure(http)),
    ]);
}

fn measure<C>(mut connect: impl FnMut(&Broker) -> C) {
    let broker = one_core_broker("--shards 1");
    let before = broker.memory_bytes("VmRSS");
    let grown = || broker.memory_bytes("VmRSS").saturating_sub(before) as f64 / f64::from(1 << 20);
    let _open = Vec::from_iter((0..COUNT).map(|_| connect(&broker)));
    let at_first = grown();
    // A connection gives its buffers back at a tick.
    std::thread::sleep(Duration::from_millis(2 * TICK + 2000));
    let files = std::fs::read_dir(broker.proc("fd")).expect("the broker runs").count();
    assert!(files > COUNT, "the broker has closed connections");
    println!("  {COUNT} connections: {at_first:.1} MiB at first, {:.1} MiB when idle; the target is 100", grown());
}

fn rocketmq(broker: &Broker) -> TcpStream {
    let mut client = broker.client();
    client.call(105, &fields![topic = "t"], b"");
    // It has two descriptors, and this keeps one.
    client.writer.get_ref().try_clone().expect("there are descriptors")
}

fn grpc() {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
    measure(|broker| {
        runtime.block_on(async {
            let client = Grpc::connect(broker, "idle").await;
            client.open("Heartbeat", framed(&())).await.next::<()>().await;
            client
        })
    });
}

fn kafka(broker: &Broker) -> support::kafka::Kafka {
    let mut client = broker.kafka();
    client.call(0, &ApiVersionsRequest::default());
    client
}

fn native(broker: &Broker) -> TcpStream {
    let (mut stream, mut hello) = (TcpStream::connect(broker.native).expect("the broker listens"), Vec::new());
    let args = wire::HelloArgs { version: 1, producer: 7 };
    wire::write(&mut wire::Builder::new(), &mut hello, 0, |builder| wire::Hello::create(builder, &args));
    stream.write_all(&hello).and_then(|()| stream.read_exact(&mut [0; 16])).expect("the broker answers");
    stream
}

fn http(broker: &Broker) -> Http {
    let mut client = Http::connect(broker.address_of("http"));
    assert_eq!(client.call("GET /healthz", "").status(), 200);
    client
}
