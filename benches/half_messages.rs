//! What `tools/compare` does not measure: start-up, idling, and check-back and the console at scale.
//!
//! `cargo bench --bench half_messages [-- NAME]` runs the built broker on one core and this program on another.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/broker/support/mod.rs"]
mod support;

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use support::http::Http;
use support::remoting::{COMMIT, half_fields, pull_fields, with};
use support::{Broker, Client};

const BODY: [u8; 1024] = [7; 1024];
const HEARTBEAT: &[u8] = br#"{"clientID":"checker","producerDataSet":[{"groupName":"payments"}]}"#;
const MIB: f64 = (1 << 20) as f64;

fn main() {
    support::cores::run_wanted(&[
        ("start", start),
        ("flushes", flushes),
        ("pending", pending),
        ("all_due", all_due),
        ("console", console),
        ("slow_checker", || live_traffic(50_000, Duration::from_micros(200))),
        ("fast_checker", || live_traffic(1_000_000, Duration::ZERO)),
    ]);
}

fn one_core_broker(flags: &str) -> Broker {
    support::cores::one_core_broker(&format!("--shards 1 {flags}"))
}

fn report(what: &str, micros: &Histogram<u64>) {
    let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| micros.value_at_quantile(quantile));
    println!(
        "  {what}: p50 {p50} us, p99 {p99} us, p99.9 {p999} us, max {} us ({} samples)",
        micros.max(),
        micros.len()
    );
}

fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are allowed")
}

/// Sends half messages that get no answer, as fast as the broker takes them.
fn send_unknown(broker: &Broker, count: usize, properties: &[(&str, &str)]) {
    let mut client = broker.client();
    for first in (0..count).step_by(1000) {
        for number in first..first + 1000 {
            client.post(310, &half_fields("backlog", &format!("{number:032}"), properties), &BODY);
        }
        (0..1000).for_each(|_| assert_eq!(client.read().expect("a reply").code, 0));
    }
}

fn start() {
    let mut micros = histogram();
    for _ in 0..11 {
        let began = Instant::now();
        let _broker = Broker::start("--shards 2");
        micros += began.elapsed().as_micros() as u64;
    }
    report("until ready, on a new directory with two shards", &micros);
    let broker = Broker::start("--shards 2");
    let mut client = broker.client();
    client.send("t", 0, &[], "one message, and a consumer that waits");
    client.post(11, &pull_fields("t", 0, 1, 60_000), &[]);
    client.writer.flush().expect("the broker is there");
    let cpu_nanos = || -> u64 {
        let threads = std::fs::read_dir(broker.proc("task")).expect("the broker runs").flatten();
        let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).sum()
    };
    let (before, span) = (cpu_nanos(), Duration::from_secs(20));
    sleep(span);
    let percent = (cpu_nanos() - before) as f64 * 100.0 / span.as_nanos() as f64;
    println!("  idle: {:.1} MiB resident, {percent:.4}% of a core", broker.memory_bytes("VmRSS") as f64 / MIB);
}

fn flushes() {
    let broker = one_core_broker("");
    let mut client = broker.client();
    for writes in [0, 1000, 10_000] {
        let Some(before) = broker.device_flushes() else { return println!("  this device does not count them") };
        (0..writes).for_each(|_| drop(client.send("t", 0, &[], "body")));
        println!(
            "  {writes} acknowledged writes, one at a time: {} flushes",
            broker.device_flushes().unwrap_or(0) - before
        );
    }
}

/// Sends halves at a fixed rate and commits each when it is checked. A check is late by the time from its half's
/// send, plus the delay of the first check, until it is read here: that includes the way in and the way out.
fn check_lateness(broker: &Broker, count: u32, per_second: u32, check_after: Duration) -> Histogram<u64> {
    let (mut sender, mut micros, began) = (broker.client(), histogram(), Instant::now());
    let mut checker = broker.client();
    checker.send("timed", 0, &[], "creates the topic, and makes this a checker");
    scope(|threads| {
        threads.spawn(|| {
            for number in 0..count {
                if let Some(ahead) = (Duration::from_secs(1) * number / per_second).checked_sub(began.elapsed()) {
                    sender.writer.flush().expect("the broker is there");
                    sleep(ahead.max(Duration::from_micros(300)));
                }
                // It is sent in another group's name, so that the checks go to the other connection.
                let id = format!("{} {number}", began.elapsed().as_micros());
                let fields = with(half_fields("timed", &id, &[]), fields![a = "senders"]);
                sender.try_post(310, 2, &fields, &BODY).expect("the broker is there");
            }
            sender.writer.flush().expect("the broker is there");
        });
        for _ in 0..count {
            let check = checker.read().expect("a check");
            let sent = check.fields["msgId"].split(' ').next().and_then(|micros| micros.parse().ok()).expect("our id");
            micros += (began.elapsed() - Duration::from_micros(sent) - check_after).as_micros() as u64;
            checker.try_post(37, 2, &check.end(COMMIT), &[]).expect("the broker is there");
        }
    });
    micros
}

fn pending() {
    const COUNT: usize = 1_000_000;
    let broker = one_core_broker("--check-after 1s --cache-size 4MiB");
    report("checks late, with none pending", &check_lateness(&broker, 10_000, 2000, Duration::from_secs(1)));
    let before = broker.memory_bytes("VmRSS");
    send_unknown(&broker, COUNT, &[("CHECK_IMMUNITY_TIME_IN_SECONDS", "3600")]);
    println!("  memory: {} bytes for each of a million pending", (broker.memory_bytes("VmRSS") - before) / COUNT);
    report("checks late, with a million pending", &check_lateness(&broker, 20_000, 2000, Duration::from_secs(1)));
}

/// A million are pending at once, most of them out of the cache, and then each falls due.
fn all_due() {
    let broker = one_core_broker("--check-after 40s");
    report("checks late, at 25,000 a second", &check_lateness(&broker, 1_000_000, 25_000, Duration::from_secs(40)));
}

/// One transaction at a time, from its send until its commit is acknowledged.
fn live_latency(client: &mut Client, until: impl Fn() -> bool) -> Histogram<u64> {
    let mut micros = histogram();
    while !until() {
        let began = Instant::now();
        let half = client.ok(310, &with(half_fields("live", "id", &[]), fields![a = "senders"]), &BODY);
        assert_eq!(client.end(&half, COMMIT), 0);
        micros += began.elapsed().as_micros() as u64;
        sleep(Duration::from_micros(500));
    }
    micros
}

/// Each page is asked for five times a second, which is more than any console or scraper does.
fn console() {
    const SPELL: Duration = Duration::from_secs(4);
    let broker = one_core_broker("--check-after 1h");
    send_unknown(&broker, 1_000_000, &[]);
    // So that the sealer has caught up.
    sleep(Duration::from_secs(5));
    let (mut live, mut http) = (broker.client(), Http::connect(broker.address_of("http")));
    let mut senders = || {
        let began = Instant::now();
        live_latency(&mut live, || began.elapsed() > SPELL)
    };
    report("senders alone", &senders());
    let lists =
        ["", "state=parked", "group=senders", "topic=live", "key=none"].map(|it| format!("/api/v1/transactions?{it}"));
    for path in ["/metrics", "/api/v1/overview"].into_iter().chain(lists.iter().map(String::as_str)) {
        let (mut pages, began) = (histogram(), Instant::now());
        let meanwhile = scope(|threads| {
            threads.spawn(|| {
                while began.elapsed() < SPELL {
                    let asked = Instant::now();
                    assert_eq!(http.call(&format!("GET {path}"), "").status(), 200);
                    pages += asked.elapsed().as_micros() as u64;
                    sleep(Duration::from_millis(200).saturating_sub(asked.elapsed()));
                }
            });
            senders()
        });
        report(path, &pages);
        report("  senders meanwhile", &meanwhile);
    }
    report("senders alone", &senders());
}

/// A checker appears for a backlog of overdue messages, and takes `think` over each.
fn live_traffic(backlog: usize, think: Duration) {
    let broker = one_core_broker("--check-after 30s");
    send_unknown(&broker, backlog, &[]);
    sleep(Duration::from_secs(27));
    let (mut live, began, done) = (broker.client(), Instant::now(), AtomicBool::new(false));
    report("live traffic before", &live_latency(&mut live, || began.elapsed() > Duration::from_secs(4)));
    scope(|threads| {
        threads.spawn(|| {
            let (mut checker, began) = (broker.client(), Instant::now());
            checker.post(34, &vec![], HEARTBEAT);
            for _ in 0..backlog {
                let check = std::iter::from_fn(|| checker.read().ok()).find(|frame| frame.code == 39).expect("a check");
                sleep(think);
                checker.try_post(37, 2, &check.end(COMMIT), &[]).expect("the broker is there");
            }
            done.store(true, Ordering::Relaxed);
            println!("  {backlog} checks answered in {:.1?}", began.elapsed());
        });
        report("live traffic meanwhile", &live_latency(&mut live, || done.load(Ordering::Relaxed)));
    });
    println!("  most memory: {:.0} MiB", broker.memory_bytes("VmHWM") as f64 / MIB);
}
