use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::process::Signal;

use crate::start_up::failure;
use crate::support::commands::output;
use crate::support::process::{BINARY, serve};
use crate::support::remoting::{COMMIT, ROLLBACK, half_fields, pull_fields};
use crate::support::{Broker, Client, Frame, wait_for};

/// The application's database: the messages whose local transaction committed.
type Ledger = Mutex<HashSet<String>>;

fn answer_check(client: &mut Client, check: &Frame, ledger: &Ledger) -> io::Result<i32> {
    let committed = ledger.lock().unwrap().contains(&check.fields["msgId"]);
    client.try_post(37, 2, &check.end(if committed { COMMIT } else { ROLLBACK }), &[])
}

/// Keeps 32 transactions under way until the broker dies. Sends whose reply was lost are retried under their ids.
fn produce(mut client: Client, seed: u64, unanswered: &mut Vec<String>, ledger: &Ledger) -> io::Result<()> {
    let (mut random, mut by_opaque) = (fastrand::Rng::with_seed(seed), HashMap::new());
    let send = |client: &mut Client, id: &str| {
        client.try_post(310, 0, &half_fields("orders", id, &[]), id.repeat(40).as_bytes())
    };
    unanswered.resize_with(32, || random.u64(..).to_string());
    for (slot, id) in unanswered.iter().enumerate() {
        by_opaque.insert(send(&mut client, id)?, slot);
    }
    loop {
        let frame = client.read()?;
        if frame.flag & 1 == 0 {
            answer_check(&mut client, &frame, ledger)?;
            continue;
        }
        assert_eq!(frame.code, 0);
        let slot = by_opaque.remove(&frame.opaque).unwrap();
        let id = std::mem::replace(&mut unanswered[slot], random.u64(..).to_string());
        let commits = random.u8(..4) > 0;
        ledger.lock().unwrap().extend(commits.then_some(id));
        if random.u8(..10) > 0 {
            client.try_post(37, 2, &frame.end(if commits { COMMIT } else { ROLLBACK }), &[])?;
        }
        by_opaque.insert(send(&mut client, &unanswered[slot])?, slot);
    }
}

/// `KILLS=200 cargo test --release kills` runs it for longer.
#[test]
fn after_dozens_of_kills_under_load_the_topic_equals_the_ledger() {
    let kills = std::env::var("KILLS").map_or(36, |kills| kills.parse().unwrap());
    let flags = |cores| format!("--check-after 30ms --check-interval 100ms --segment-size 128KiB --cores {cores}");
    let (mut broker, mut random) = (Broker::start(&flags(2)), fastrand::Rng::with_seed(1));
    let (ledger, mut unanswered) = (Ledger::default(), [Vec::new(), Vec::new()]);
    let mut seen = Vec::new();
    for _ in 0..kills {
        std::thread::scope(|scope| {
            for unanswered in &mut unanswered {
                let (client, seed, ledger) = (broker.client(), random.u64(..), &ledger);
                scope.spawn(move || produce(client, seed, unanswered, ledger));
            }
            std::thread::sleep(Duration::from_micros(random.u64(..80_000)));
            let next = seen.len() as i64;
            seen.extend(broker.client().call(11, &pull_fields("orders", 0, next, 0), &[]).records());
            broker.stop(Signal::KILL);
        });
        broker.restart(&flags(random.u8(1..4)));
    }
    let mut checker = broker.client();
    checker.offer_checks();
    let records = wait_for("the last checks", || {
        let records = checker.read_all("orders");
        while checker.unclaimed() > 0 {
            let check = checker.request(39);
            answer_check(&mut checker, &check, &ledger).unwrap();
        }
        (records.len() >= ledger.lock().unwrap().len()).then_some(records)
    });
    let ledger = ledger.into_inner().unwrap();
    let delivered: HashSet<_> = records.iter().map(|record| record.properties["UNIQ_KEY"].clone()).collect();
    assert!(ledger.len() > 100 && delivered == ledger, "{} in the ledger, {} delivered", ledger.len(), delivered.len());
    assert_eq!(records.len(), ledger.len());
    assert!(
        seen.iter().all(|early| records[early.offset as usize].body == early.body),
        "an offset changed its meaning"
    );
    assert!(!broker.files("messages").is_empty() && !broker.files("checkpoint").is_empty());
    broker.stop(Signal::KILL);
    let (status, said, errors) = output(Command::new(BINARY).arg("verify").arg(broker.data()), b"");
    assert_eq!(status, Some(0), "{said}{errors}");
    eprintln!("{kills} kills, and {} transactions delivered", ledger.len());
}

#[test]
fn each_acknowledged_write_is_direct_synchronous_and_flushed_by_the_device() {
    let broker = Broker::start("--shards 1");
    let mut client = broker.client();
    let (log, before) = (broker.data().join("shard-000/0000000000.log"), broker.device_flushes());
    for number in 0..200 {
        let half = client.half("t", &format!("message {number}"), &[]);
        client.end(&half, COMMIT);
    }
    match before.zip(broker.device_flushes()) {
        Some((before, after)) => assert!(after - before >= 400, "{} flushes for 400 writes", after - before),
        None => eprintln!("this device does not count its flushes"),
    }
    let mut descriptors = fs::read_dir(broker.proc("fd")).unwrap().map(Result::unwrap);
    let descriptor = descriptors.find(|entry| fs::read_link(entry.path()).is_ok_and(|path| path == log)).unwrap();
    let info = fs::read_to_string(broker.proc("fdinfo").join(descriptor.file_name())).unwrap();
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap().trim();
    let flags = OFlags::from_bits_retain(u32::from_str_radix(flags, 8).unwrap());
    let is_tmpfs = rustix::fs::statfs(&log).unwrap().f_type == 0x0102_1994;
    assert!(flags.contains(OFlags::DSYNC) && (flags.contains(OFlags::DIRECT) || is_tmpfs), "{flags:?}");
}

/// Flips a bit of `text` in the first log file, and returns where.
fn damage(broker: &Broker, text: &str) -> usize {
    let path = broker.data().join("shard-000/0000000000.log");
    let at = memchr::memmem::find(&fs::read(&path).unwrap(), text.as_bytes()).unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&[text.as_bytes()[0] ^ 1], at as u64).unwrap();
    file.sync_all().unwrap();
    at
}

#[test]
fn damage_in_the_last_message_of_a_stopped_broker_is_named_and_not_cut_off() {
    let mut broker = Broker::start("--shards 1");
    broker.client().send("t", 0, &[], "precious");
    assert!(broker.stop(Signal::TERM).success());
    let frame_start = damage(&broker, "precious") / 4096 * 4096;
    for _ in 0..2 {
        let message = failure(&mut serve(&broker.data()), 1);
        assert!(message.contains(&format!("shard-000/0000000000.log is damaged at byte {frame_start}:")), "{message}");
    }
}

#[test]
fn damage_under_a_running_broker_is_never_served() {
    let mut broker = Broker::start("--shards 1 --cache-size 0");
    let mut client = broker.client();
    client.send("t", 0, &[], "precious");
    damage(&broker, "precious");
    client.post(11, &pull_fields("t", 0, 0, 0), &[]);
    assert!(client.read().is_err());
    assert_eq!(broker.exit_status().code(), Some(1));
    assert!(broker.log().contains("0000000000.log is damaged at byte"));
}

#[test]
fn a_broker_that_loses_the_cpu_at_any_moment_goes_on() {
    let broker = Broker::start("");
    let mut client = broker.client();
    std::thread::scope(|scope| {
        let pauses = scope.spawn(|| {
            for _ in 0..300 {
                broker.pause(Duration::from_millis(2));
                std::thread::sleep(Duration::from_micros(500));
            }
        });
        while !pauses.is_finished() {
            let half = client.half("t", "body", &[]);
            assert_eq!(client.end(&half, COMMIT), 0);
        }
    });
}
