use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::start_up::failure;
use crate::support::commands::{feed, objects, output, run};
use crate::support::process::{BINARY, scratch};
use crate::support::remoting::{ROLLBACK, UNKNOWN};
use crate::support::{Broker, wait_for};

#[test]
fn the_demo_delivers_what_was_saved_and_leaves_nothing_behind() {
    let folder = scratch();
    let (status, out, _) =
        output(Command::new(BINARY).arg("demo").env("TMPDIR", folder.path()).env("HALFPIPE_HOST", "bad"), b"");
    let received: Vec<_> = out.lines().filter_map(|line| line.trim().strip_prefix("The warehouse receives ")).collect();
    assert_eq!((status, received), (Some(0), vec!["order 1.", "order 3."]));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn topics_are_created_listed_described_and_deleted() {
    let broker = Broker::start("");
    run(&broker, "topic create orders --partitions 2");
    run(&broker, "topic create orders");
    assert!(failure(&mut broker.command("topic create orders --partitions 3"), 1).contains("exists with 2 partitions"));
    feed(&broker, "produce a-longer-name --partition 1", b"a\nb\n");
    assert_eq!(
        run(&broker, "topic list"),
        "TOPIC          PARTITIONS  RETENTION\na-longer-name  4           default\norders         2           default\n"
    );
    assert!(
        objects(&broker, "topic describe a-longer-name")
            .iter()
            .map(|row| &row["messages"])
            .eq([0, 2, 0, 0].map(Value::from).iter())
    );
    run(&broker, "topic delete a-longer-name");
    let listed = objects(&broker, "topic list");
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| (&it["name"], &it["partitions"]))),
        [(&json!("orders"), &json!(2))]
    );
    for command in ["topic describe gone", "topic delete gone", "consume gone --until-end"] {
        assert!(failure(&mut broker.command(command), 1).contains("\"gone\" does not exist\n`halfpipe topic list`"));
    }
}

#[test]
fn lines_come_back_in_order_however_they_were_saved_and_never_with_raw_control_characters() {
    let broker = Broker::start("");
    let lines: String = (0..10_000).map(|number| format!("line {number}\té\\\n")).collect();
    let saved = format!("\u{feff}{}", lines.replace('\n', "\r\n\r\n").trim_end());
    for (topic, input) in [("clean", &lines), ("saved", &saved)] {
        assert_eq!(
            feed(&broker, &format!("produce {topic}"), input.as_bytes()),
            format!("Sent 10000 messages to {topic}.\n")
        );
        assert!(run(&broker, &format!("consume {topic} --from-beginning --until-end")) == lines);
    }
    feed(&broker, "produce wild --transaction --key k --property a=\u{9b}", b"\x1b[2J\xc2\x9b\x7f\n\xff\n");
    assert_eq!(run(&broker, "consume wild --from-beginning --until-end"), "\\u{1b}[2J\\u{9b}\\u{7f}\n\\xff\n");
    let wild = objects(&broker, "consume wild --from-beginning --until-end");
    assert_eq!(
        [&wild[0]["body"], &wild[1]["body_base64"], &wild[1]["properties"]["a"]],
        ["\x1b[2J\u{9b}\x7f", "/w==", "\u{9b}"]
    );
    assert_eq!(run(&broker, "consume wild --until-end"), "");

    let (status, _, errors) =
        output(&mut broker.command("produce long"), &[b"short\n", &vec![b'x'; 5 << 20][..]].concat());
    assert!(
        status == Some(1) && errors.contains("line 2 is longer") && errors.contains("Messages sent: 1"),
        "{errors}"
    );
}

#[test]
fn consume_ends_quietly_at_a_closed_pipe_and_commits_at_a_signal() {
    let broker = Broker::start("");
    feed(&broker, "produce t", "a line\n".repeat(30_000).as_bytes());
    let start = |arguments| broker.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut child = start("consume t --from-beginning");
    child.stdout.take().unwrap().read_exact(&mut [0; 7]).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), vec![]));

    let mut child = start("consume t --from-beginning --group g");
    child.stdout.as_mut().unwrap().read_exact(&mut vec![0; 7 * 30_000]).unwrap();
    assert!(failure(&mut broker.command("group reset g"), 1).contains("Stop them first"));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(objects(&broker, "group list"), [json!({"group": "g", "members": 0, "lag": 0})]);
    run(&broker, "group reset g");
    assert_eq!(objects(&broker, "group describe g")[0]["lag"], 30_000);
    run(&broker, "group reset g --topic t --to 2999-01-01T00:00:00Z");
    assert_eq!(run(&broker, "consume t --group g --until-end"), "");
}

#[test]
fn an_operator_finds_a_stock_clients_transaction_reads_its_story_and_settles_it() {
    let mut broker = Broker::start("--check-after 10ms --check-interval 10ms --check-max 2");
    let mut client = broker.client();
    let java_id = "7F0000010A1B18B4AAC21A2B3C4D0000";
    client.half("orders", java_id, &[("KEYS", "order-7 \x1b[2J")]);
    // On a slow machine a check is repeated before its answer, and only one answer to those counts.
    while objects(&broker, "txn list")[0]["state"] != "parked" {
        let check = client.request(39);
        client.end(&check, UNKNOWN);
    }
    client.half("other", "second", &[]);
    let check = std::iter::repeat_with(|| client.request(39)).find(|check| check.fields["topic"] == "other").unwrap();
    client.end(&check, ROLLBACK);
    broker.restart("");

    let listed = objects(&broker, "txn list");
    let summary =
        |row: &Value| json!([row["state"], row["topic"], row["group"], row["checks"], row["age_ms"].is_u64()]);
    assert_eq!(
        listed.iter().map(summary).collect::<Value>(),
        json!([["parked", "orders", "payments", 2, true], ["withdrawn", "other", "payments", 0, true]])
    );
    for (filter, count) in
        [("--state parked", 1), ("--state pending", 0), ("--topic other", 1), ("--group x", 0), ("--key order-7", 1)]
    {
        assert_eq!(objects(&broker, &format!("txn list {filter}")).len(), count, "{filter}");
    }
    assert!(run(&broker, "txn list").contains("order-7 \\u{1b}[2J"));
    let [parked, withdrawn] = [0, 1].map(|index| listed[index]["id"].as_str().unwrap());
    for name in [parked, "order-7", java_id] {
        let story = run(&broker, &format!("txn show {name}"));
        assert!(story.contains("sent from 127.0.0.1:") && story.contains("It has had all its checks"), "{story}");
        assert_eq!(story.matches("a checker answered: unknown").count(), 2);
    }
    run(&broker, &format!("txn resume {parked}"));
    wait_for("its check", || {
        run(&broker, &format!("txn show {parked}")).contains("no checker of group payments is connected").then_some(())
    });
    run(&broker, &format!("txn commit {parked}"));
    run(&broker, &format!("txn rollback {withdrawn}"));
    assert!(failure(&mut broker.command(&format!("txn commit {withdrawn}")), 1).contains("already rolled back"));
    broker.restart("");
    let story = run(&broker, &format!("txn show {parked}"));
    assert!(
        ["is committed", "an operator resumed its checks", "an operator decided: commit"]
            .iter()
            .all(|part| story.contains(part)),
        "{story}"
    );
    let conflict = objects(&broker, "txn conflicts").remove(0);
    assert_eq!([&conflict["id"], &conflict["by"], &conflict["state"]], [withdrawn, "operator", "rolled_back"]);
    assert_eq!((broker.client().bodies("orders"), objects(&broker, "txn list")), (vec![java_id.to_owned()], vec![]));
}

#[test]
fn bench_accounts_for_every_transaction_and_keeps_only_a_named_topic() {
    let (broker, folder) = (Broker::start(""), scratch());
    let (svg, hgrm) = (folder.path().join("curve.svg"), folder.path().join("curve.hgrm"));
    let common = "bench --duration 500ms --warm-up 0s --size 16 --in-flight 8 --connections 2";
    let mixed =
        objects(&broker, &format!("{common} --topic kept --messages 3 --rollbacks 20 --check-backs 20")).remove(0);
    let count = |key| mixed[key].as_u64().unwrap();
    assert_eq!((count("lost"), count("duplicated")), (0, 0));
    assert_eq!(broker.client().read_all("kept").len() as u64, 3 * (count("transactions") - count("rolled_back")));
    let mut paced = broker.command(&format!("{common} --rate 200 --json"));
    let (status, out, _) = output(paced.arg("--svg").arg(&svg).arg("--hgrm").arg(&hgrm), b"");
    let paced: Value = serde_json::from_str(&out).unwrap();
    assert!(
        status == Some(0) && ["txn_per_s", "p50_us", "p99_us", "p999_us"].iter().all(|key| paced[key].is_number()),
        "{out}"
    );
    assert!(
        std::fs::read_to_string(svg).unwrap().contains("<polyline")
            && std::fs::read_to_string(hgrm).unwrap().contains("#[Max")
    );
    assert_eq!(Vec::from_iter(objects(&broker, "topic list").iter().map(|topic| &topic["name"])), ["kept"]);
}

#[test]
fn a_missing_broker_and_a_wrong_call_are_told_apart_and_say_what_to_do() {
    let mut broker = Broker::start("");
    let mut wrong_port = Command::new(BINARY);
    assert!(
        failure(wrong_port.args(["topic", "list", "--server", &broker.address.to_string()]), 1)
            .contains("is this a native port")
    );
    failure(&mut broker.command("bench --size 4MiB --messages 2"), 2);
    broker.stop(Signal::TERM);
    let message = failure(&mut broker.command("txn list"), 1);
    assert!(message.contains(&broker.native.to_string()) && message.contains("`halfpipe serve`"), "{message}");
    for wrong in [
        "txn commit 12",
        "txn list --state lost",
        "bench --size 3",
        "topic create t --partitions 0",
        "group reset g --to soon",
    ] {
        failure(&mut broker.command(wrong), 2);
    }
    assert!(output(Command::new(BINARY).args(["completions", "bash"]), b"").1.contains("--from-beginning"));
}
