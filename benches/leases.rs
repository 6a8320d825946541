//! Leases at scale: their memory, and how late one lapses among many.
//!
//! `cargo bench --bench leases [-- NAME]` runs the built broker on one core and this program on another.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/broker/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use halfpipe::protocol::grpc::types::{ReceiveRequest, message_type};
use hdrhistogram::Histogram;
use support::grpc::{Grpc, OK, code, message, wish};

const OPEN: usize = 100_000;
const HOUR: u64 = 3_600_000;
const MIB: f64 = (1 << 20) as f64;

fn main() {
    support::cores::run_wanted(&[("open", || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime").block_on(open());
    })]);
}

async fn open() {
    let broker = support::cores::one_core_broker("--shards 1");
    let client = Grpc::connect(&broker, "bench").await;
    let batch = vec![message("backlog", &"x".repeat(1024), message_type::NORMAL); 1000];
    for _ in 0..OPEN / batch.len() {
        assert_eq!(code(&client.try_send(&batch).await.status), OK);
    }
    let resident = |name| broker.memory_bytes(name) as f64 / MIB;
    let (before, began) = (resident("VmRSS"), Instant::now());
    let leased = client.gather(&ReceiveRequest { batch_size: 32, ..wish("g", "backlog", Some(HOUR), 0) }, OPEN).await;
    println!("  {OPEN} messages of 1 KiB lent in {:.2?}, 32 at a time", began.elapsed());
    println!(
        "  resident: {before:.0} MiB before, {:.0} with the leases, at most {:.0}",
        resident("VmRSS"),
        resident("VmHWM")
    );

    let (mut micros, term) = (Histogram::<u64>::new(3).expect("three digits are allowed"), Duration::from_millis(20));
    for lent in &leased[..500] {
        let asked = Instant::now();
        assert_eq!(client.postpone("g", lent, term.as_millis() as u64).await, OK);
        client.gather(&wish("g", "backlog", Some(HOUR), 0), 1).await;
        micros += asked.elapsed().saturating_sub(term).as_micros() as u64;
    }
    let [p50, p99] = [0.5, 0.99].map(|quantile| micros.value_at_quantile(quantile));
    println!("  from a lease's end to its message's next delivery: p50 {p50} us, p99 {p99} us");
}
