//! The native protocol, through `halfpipe bench`.
//!
//! `cargo bench --bench native [-- NAME]` runs the built broker on one core and the load on another, and prints the
//! median of three runs.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/broker/support/mod.rs"]
mod support;

use std::alloc::System;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::process::Command;
use std::time::Instant;

use halfpipe::server::{Server, Settings};
use rustix::fs::OFlags;
use serde_json::Value;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use support::cores::{median, one_core_broker, pin};
use support::process::{BINARY, scratch};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() {
    support::cores::run_wanted(&[("pipelined", pipelined), ("latency", latency), ("allocations", allocations)]);
}

fn bench(address: std::net::SocketAddr, flags: &str) -> Value {
    let flags = format!("bench --json --duration 3s --server {address} {flags}");
    let output = Command::new(BINARY).args(flags.split_whitespace()).output().expect("it was built");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).expect("it prints its summary")
}

/// Prints the medians of some runs, and returns the one of `key`.
fn summarise(flags: &str, runs: &[Value], key: &str) -> f64 {
    let of = |key: &str| median(runs.iter().filter_map(|run| run[key].as_f64()).collect());
    println!("  {flags}: {} a second, p50 {} us, p99 {} us", of("txn_per_s"), of("p50_us"), of("p99_us"));
    of(key)
}

fn pipelined() {
    let broker = one_core_broker("--shards 1");
    let rate = |flags: &str| summarise(flags, &[(); 3].map(|()| bench(broker.native, flags)), "txn_per_s");
    let capacity = rate("--size 1KiB --in-flight 1024");
    rate(&format!("--size 1KiB --rate {}", (capacity / 2.0).round()));
    rate("--size 128 --in-flight 4096");
    rate("--size 1KiB --connections 256 --in-flight 1");
}

fn latency() {
    let broker = one_core_broker("--shards 2");
    let (one, four) = ("--in-flight 1", "--in-flight 1 --messages 4");
    let runs = [(); 3].map(|()| (floor(), bench(broker.native, one), bench(broker.native, four)));
    let floor = median(runs.iter().map(|run| run.0).collect());
    let one = summarise(one, &runs.clone().map(|run| run.1), "commit_p50_us");
    let four = summarise(four, &runs.map(|run| run.2), "commit_p50_us");
    println!("  until the commit's answer: {one} us, which is {:.2} times the floor of {floor:.0} us", one / floor);
    println!("  over 4 partitions on 2 shards: {four} us, which is {:.2} times that of one message", four / one);
}

/// The median time of two round trips, each with one durable write, to a server that does nothing else.
fn floor() -> f64 {
    const BLOCK: usize = 4096;
    const WRITES: u64 = 10_000;
    let (folder, listener) = (scratch(), TcpListener::bind("127.0.0.1:0").expect("loopback is there"));
    let path = folder.path().join("log");
    let prepare = || {
        std::fs::write(&path, vec![0; WRITES as usize * BLOCK])?;
        let file = std::fs::File::options()
            .write(true)
            .custom_flags((OFlags::DIRECT | OFlags::DSYNC).bits() as i32)
            .open(&path)?;
        let (client, (server, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
        file.sync_all().and(client.set_nodelay(true)).and(server.set_nodelay(true)).map(|()| (file, client, server))
    };
    let (file, mut client, mut server) = prepare().expect("the disk and loopback work");
    std::thread::spawn(move || -> std::io::Result<()> {
        pin(0);
        let mut buffer = vec![0; 2 * BLOCK];
        let start = buffer.as_ptr().align_offset(BLOCK);
        let block = &mut buffer[start..start + BLOCK];
        (0..WRITES).try_for_each(|number| {
            server.read_exact(&mut block[..1024])?;
            file.write_all_at(block, number * BLOCK as u64)?;
            server.write_all(&[0; 32])
        })
    });
    let mut transaction = || {
        let began = Instant::now();
        (0..2).try_for_each(|_| client.write_all(&[7; 1024]).and(client.read_exact(&mut [0; 32]))).expect("it answers");
        began.elapsed().as_secs_f64() * 1e6
    };
    median((0..WRITES / 2).map(|_| transaction()).collect())
}

/// The broker runs in this process, and the load in another.
fn allocations() {
    let folder = scratch();
    pin(0);
    let settings = Settings { shards: Some(1), ..Settings::for_trial(folder.path()) };
    let server = Server::start(settings).expect("the broker starts");
    pin(1);
    for in_flight in [1, 64, 1024, 4096] {
        let region = Region::new(ALLOCATOR);
        let run = bench(server.addresses()[0].1, &format!("--size 128 --in-flight {in_flight}"));
        let count = region.change().allocations + region.change().reallocations;
        println!(
            "  {in_flight} in flight: {:.3} for each transaction",
            count as f64 / run["transactions"].as_f64().unwrap_or(0.0)
        );
    }
    server.stop();
    server.wait().expect("the broker stops");
}
