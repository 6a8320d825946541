//! What lasting costs: restarts, memory, the tail under sealing, catching up, and the bytes written.
//!
//! `cargo bench --bench storage [-- NAME]` runs the built broker on one core and the load on another. It needs 30 GiB.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/broker/support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::process::Signal;
use serde_json::Value;
use support::Broker;
use support::commands::run;
use support::cores::{median, one_core_broker, pin};
use support::remoting::{COMMIT, pull_fields, send_fields, with};

const MIB: f64 = (1 << 20) as f64;
const GIB: u64 = 1 << 30;

fn main() {
    support::cores::run_wanted(&[
        ("restart", restart),
        ("partitions", partitions),
        ("sustained", sustained),
        ("catch_up", catch_up),
        ("written", written),
        ("delayed", delayed),
    ]);
}

fn load(broker: &Broker, flags: &str) -> Value {
    serde_json::from_str(&run(broker, &format!("bench --json {flags}"))).expect("it prints its summary")
}

fn figure(run: &Value, key: &str) -> f64 {
    run[key].as_f64().expect("the summary has it")
}

/// Returns the last run.
fn fill(broker: &Broker, bytes: u64) -> Value {
    loop {
        let run = load(broker, "--topic t --warm-up 0s --duration 1s");
        if broker.bytes_in("messages") >= bytes {
            return run;
        }
    }
}

fn print_memory(broker: &Broker, what: &str) {
    println!("  {what}: at most {:.0} MiB resident, with a cache of 256", broker.memory_bytes("VmHWM") as f64 / MIB);
}

/// Each kill comes under full load, at another point between two checkpoints.
fn restart() {
    let mut broker = one_core_broker("--shards 1");
    let old = broker.client().half("old", "a very old pending message", &[]);
    for gib in [1, 2, 20] {
        fill(&broker, gib * GIB);
        print_memory(&broker, &format!("under full load, up to {gib} GiB"));
        let restart = |round: u64| {
            let mut sender = broker.command("bench --topic t").stderr(Stdio::null()).spawn().expect("it was built");
            sleep(Duration::from_millis(200 + 110 * round));
            broker.stop(Signal::KILL);
            sender.kill().and(sender.wait()).expect("it is ours");
            pin(0);
            let began = Instant::now();
            broker.restart("--cores 1");
            broker.client().send("old", 0, &[], "the first send");
            pin(1);
            began.elapsed().as_secs_f64() * 1e3
        };
        if gib != 2 {
            let millis: Vec<_> = (0..5).map(restart).collect();
            let most = millis.iter().fold(0.0, |most: f64, &it| most.max(it));
            println!(
                "  from a start at {gib} GiB to the first send: median {:.0} ms, at most {most:.0}",
                median(millis)
            );
        }
    }
    assert_eq!(broker.client().end(&old, COMMIT), 0);
}

fn partitions() {
    let broker = one_core_broker("--shards 1");
    run(&broker, "topic create t --partitions 10000");
    for gib in [1, 10] {
        while broker.bytes_in("messages") < gib * GIB {
            let rate = figure(&load(&broker, "--topic t --warm-up 0s --duration 10s"), "txn_per_s");
            print_memory(
                &broker,
                &format!("{rate} a second, {:.1} GiB", broker.bytes_in("messages") as f64 / GIB as f64),
            );
        }
    }
}

/// The two brokers take turns. One seals and expires all the time, and the other never.
fn sustained() {
    for flags in ["--in-flight 1", "--rate 20000", "--rate 200000", "--in-flight 1024", "--size 128 --in-flight 4096"] {
        let run = |broker| {
            load(&one_core_broker(&format!("--shards 1 {broker}")), &format!("{flags} --warm-up 2s --duration 6s"))
        };
        let runs = [(); 3].map(|()| ["--retention 2s", "--segment-size 16GiB"].map(run));
        let of = |side: usize, key| median(runs.iter().map(|pair| figure(&pair[side], key)).collect());
        let [rate, p99] = ["txn_per_s", "p99_us"].map(|key| (of(0, key), of(1, key)));
        println!(
            "  {flags}: {} a second against {}; p99 {} us against {}: {:.2} times",
            rate.0,
            rate.1,
            p99.0,
            p99.1,
            p99.0 / p99.1
        );
    }
}

/// Pulls the topic's four queues side by side, again and again, and drops what comes. Returns MiB a second.
fn pull_until(broker: &Broker, is_done: impl Fn() -> bool) -> f64 {
    let (mut client, began, mut bytes) = (broker.client(), Instant::now(), 0);
    let pull =
        |queue, offset| with(pull_fields("t", queue, offset, 0), fields![maxMsgNums = 4096, maxMsgBytes = 256 << 10]);
    let mut queues: std::collections::HashMap<_, _> =
        (0..4).map(|queue| (client.post(11, &pull(queue, 0), &[]), queue)).collect();
    while !is_done() {
        let reply = client.read().expect("a reply");
        let (queue, next) = (queues.remove(&reply.opaque).expect("ours"), reply.number("nextBeginOffset"));
        bytes += reply.body.len();
        queues.insert(client.post(11, &pull(queue, if reply.body.is_empty() { 0 } else { next as i64 }), &[]), queue);
    }
    bytes as f64 / MIB / began.elapsed().as_secs_f64()
}

fn catch_up() {
    let broker = one_core_broker("--shards 1");
    fill(&broker, 4 * GIB);
    sleep(Duration::from_secs(12));
    let reader = || {
        let began = Instant::now();
        pull_until(&broker, || began.elapsed() > Duration::from_secs(3))
    };
    let runs = [(); 3].map(|()| [reader(), disk_rate(&broker), socket_rate()]);
    let [reader, disk, socket] = [0, 1, 2].map(|index| median(runs.iter().map(|run| run[index]).collect()));
    println!(
        "  {reader:.0} MiB a second: {:.2} of the disk's {disk:.0} or the socket's {socket:.0}",
        reader / disk.min(socket)
    );
    let tail = || figure(&load(&broker, "--rate 2000 --duration 4s"), "p99_us");
    let beside_reader = || {
        let is_done = AtomicBool::new(false);
        scope(|threads| {
            let reading = threads.spawn(|| {
                // It shares its core with the tail's client, and must not stand in for the broker as the cause of delay.
                rustix::process::nice(19).expect("anyone may");
                pull_until(&broker, || is_done.load(Ordering::Relaxed))
            });
            let p99 = tail();
            is_done.store(true, Ordering::Relaxed);
            (p99, reading.join().expect("it ends"))
        })
    };
    let runs = [(); 3].map(|()| (tail(), beside_reader()));
    let [alone, beside, rate] =
        [runs.map(|run| run.0), runs.map(|run| run.1.0), runs.map(|run| run.1.1)].map(|it| median(it.into()));
    println!(
        "  the tail's p99: {alone} us, and {beside} us while {rate:.0} MiB a second are read: {:.2} times",
        beside / alone
    );
}

/// Direct reads of 1 MiB from the segments, in MiB a second.
fn disk_rate(broker: &Broker) -> f64 {
    let (mut buffer, began, mut mebibytes) = (vec![0; 2 << 20], Instant::now(), 0.0);
    let start = buffer.as_ptr().align_offset(4096);
    for path in broker.files("messages") {
        let mut options = std::fs::File::options();
        let file = options.read(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path).expect("it stays");
        let reads = (0..).map(|at| file.read_at(&mut buffer[start..][..1 << 20], at << 20).expect("the disk works"));
        mebibytes += reads.take_while(|&len| len == 1 << 20).count() as f64;
    }
    mebibytes / began.elapsed().as_secs_f64()
}

/// From the broker's core to this one, in MiB a second.
fn socket_rate() -> f64 {
    const MEBIBYTES: usize = 4096;
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback is there");
    let mut client = listener.local_addr().and_then(TcpStream::connect).expect("loopback is there");
    std::thread::spawn(move || {
        pin(0);
        let ((mut server, _), bytes) = (listener.accept()?, vec![7; 1 << 20]);
        (0..MEBIBYTES).try_for_each(|_| server.write_all(&bytes))
    });
    let (mut bytes, began) = (vec![0; 1 << 20], Instant::now());
    (0..MEBIBYTES).for_each(|_| client.read_exact(&mut bytes).expect("it sends"));
    MEBIBYTES as f64 / began.elapsed().as_secs_f64()
}

fn written() {
    let broker = one_core_broker("--shards 1");
    let written = || -> f64 {
        let counts = std::fs::read_to_string(broker.proc("io")).expect("the broker runs");
        counts.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok()).expect("Linux counts them")
    };
    let bodies =
        |duration| figure(&load(&broker, &format!("--topic t --duration {duration}")), "transactions") * 1024.0;
    // The log's files are zeroed only until there are enough to use again.
    let (first, before) = (bodies("10s"), written());
    let second = bodies("20s");
    println!("  written: {:.2} times the bodies", (written() - before) / second);
    sleep(Duration::from_secs(12));
    let all: u64 = ["messages", "held", "log", "checkpoint", "copy"].map(|kind| broker.bytes_in(kind)).iter().sum();
    println!(
        "  stored: {:.2} times the {:.1} GiB of bodies",
        all as f64 / (first + second),
        (first + second) / GIB as f64
    );
}

/// It compares two restarts, as the allocator gives back what a load has used only when it likes.
fn delayed() {
    let mut broker = one_core_broker("--shards 1");
    let mut random = fastrand::Rng::with_seed(1);
    let mut memory_after = |thousands: usize| {
        let mut client = broker.client();
        for _ in 0..thousands {
            for _ in 0..1000 {
                let delay = random.u64(86_400_000..7 * 86_400_000).to_string();
                client.post(310, &send_fields("t", random.i32(0..4), &[("HALFPIPE_DELAY_MS", &delay)]), &[7; 1024]);
            }
            (0..1000).for_each(|_| assert_eq!(client.read().expect("a reply").code, 0));
        }
        sleep(Duration::from_secs(12));
        broker.restart("--cores 1");
        broker.memory_bytes("VmRSS") as f64
    };
    let (before, after) = (memory_after(200), memory_after(1000));
    println!("  {:.0} bytes for each of a million, and {:.0} MiB in all", (after - before) / 1e6, after / MIB);
}
