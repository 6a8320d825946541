//! Segments as users meet them: reading what is sealed, retention, compaction and look-up by key.

use std::time::Duration;

use futures_util::future::try_join_all;
use halfpipe::client::{Client, Message, Position, Retention, TxnFilter, TxnState};
use rustix::process::Signal;
use serde_json::json;

use crate::start_up::failure;
use crate::support::commands::{feed, objects, run};
use crate::support::native::{open_transactions, read_all, text, until};
use crate::support::remoting::pull_fields;
use crate::support::{Broker, wait_for};

pub const SMALL: &str = "--segment-size 128KiB";

/// A body of 1,000 bytes that starts with the number.
pub fn body(number: usize) -> String {
    format!("{number:<1000}")
}

pub async fn send_all(client: &Client, messages: impl Iterator<Item = Message>) {
    let producer = client.producer("shop");
    for some in Vec::from_iter(messages).chunks(50) {
        try_join_all(some.iter().map(|message| producer.send(message))).await.unwrap();
    }
}

/// To partition 0, each with the key `key-N`.
pub async fn send_numbered(client: &Client, topic: &str, numbers: std::ops::Range<usize>) {
    let message = |number| Message::new(topic, body(number)).with_key(format!("key-{number}")).with_partition(0);
    send_all(client, numbers.map(message)).await;
}

#[tokio::test]
async fn sealed_messages_are_read_by_offset_time_tag_and_key_through_both_protocols_and_a_restart() {
    let mut broker = Broker::start(SMALL);
    let client = broker.connect().await;
    let message = |number: usize| {
        let message = Message::new("t", body(number)).with_key(format!("order-{number} customer-{}", number % 500));
        message.with_tag(if number % 400 == 7 { "rare" } else { "common" }).with_partition(number as u32 % 2)
    };
    send_all(&client, (0..2000).map(message)).await;
    let before = read_all(&client, "t").await;
    until("a checkpoint", async || broker.files("checkpoint").len() >= 2 && broker.files("messages").len() > 4).await;
    broker.restart_in_place(SMALL);

    assert!(read_all(&client, "t").await == before && before.len() == 2000);
    assert_eq!(broker.client().read_all("t").len(), 2000);
    for wanted in before.iter().step_by(97) {
        let first = before.iter().find(|it| it.partition == wanted.partition && it.time >= wanted.time).unwrap();
        assert_eq!(client.offset("t", wanted.partition, Position::Time(wanted.time)).await.unwrap(), first.offset);
    }
    let rare = run(&broker, "consume t --from-beginning --until-end --tags rare");
    assert!(rare.split_whitespace().eq(["7", "407", "807", "1207", "1607"]));
    let found = async |key| Vec::from_iter(client.find("t", key).await.unwrap().messages.iter().map(text));
    assert_eq!(found("customer-499").await, [499, 999, 1499, 1999].map(body));
    assert_eq!((found("order-3").await, found("order-").await), (vec![body(3)], vec![]));
    let shown = objects(&broker, "topic find t order-1001");
    assert_eq!((shown.len(), &shown[0]["partition"], &shown[0]["offset"]), (1, &json!(1), &json!(500)));
}

#[tokio::test]
async fn a_look_up_says_when_it_has_more_than_it_returns() {
    let broker = Broker::start(SMALL);
    let client = broker.connect().await;
    send_all(&client, (0..400).map(|number| Message::new("t", body(number)).with_key("same").with_partition(0))).await;
    let found = client.find("t", "same").await.unwrap();
    assert!(found.has_more && found.messages.iter().map(|it| it.offset).eq(300..400));
}

#[tokio::test]
async fn retention_frees_the_disk_and_spares_what_is_undecided_delayed_or_of_another_topic() {
    let flags = format!("{SMALL} --retention 1s --shards 1");
    let mut broker = Broker::start(&flags);
    let client = broker.connect().await;
    run(&broker, "topic create kept --retention forever");
    let producer = client.producer("shop");
    let pending = producer.begin(&[Message::new("t", "pending").with_partition(0)]).await.unwrap();
    producer.send(&Message::new("t", "later").with_delay(Duration::from_secs(86_400))).await.unwrap();
    for round in 0..10 {
        send_numbered(&client, "kept", round..round + 1).await;
        send_numbered(&client, "t", round * 300..(round + 1) * 300).await;
    }
    until("all to expire", async || client.offset("t", 0, Position::Beginning).await.unwrap() == 3000).await;
    until("the disk to be freed", async || broker.bytes_in("messages") + broker.bytes_in("held") < 100_000).await;
    broker.restart_in_place(&flags.replace("1s", "1h"));

    assert_eq!((read_all(&client, "kept").await.len(), open_transactions(&client).await.len()), (10, 1));
    let delayed = TxnFilter { state: Some(TxnState::Delayed), ..TxnFilter::default() };
    let delayed = client.transactions(&delayed, |_| {}).await.unwrap();
    assert_eq!(client.transaction(delayed[0].id).await.unwrap().messages[0].body, "later");
    pending.commit().await.unwrap();
    assert_eq!(
        Vec::from_iter(read_all(&client, "t").await.iter().map(|it| (it.offset, text(it)))),
        [(3000, "pending".into())]
    );
    // A consumer whose offset has expired goes on with the oldest message that is left.
    let pulled = broker.client().ok(11, &pull_fields("t", 0, 5, 0), &[]);
    assert_eq!((pulled.records()[0].offset, pulled.number("minOffset")), (3000, 3000));
    client.commit_offset("slow", "t", 0, 5).await.unwrap();
    assert_eq!(objects(&broker, "group list")[0]["lag"], 1);
}

#[tokio::test]
async fn a_size_limit_that_is_set_later_holds_on_every_shard_and_deleting_frees_the_rest() {
    let broker = Broker::start(SMALL);
    let client = broker.connect().await;
    send_all(&client, (0..4000).map(|number| Message::new("t", body(number)).with_partition(number as u32 % 4))).await;
    assert!(run(&broker, "topic set t --retention-size 100KB").contains("a partition"));
    until("the limit to hold", async || read_all(&client, "t").await.len() <= 400).await;
    let left = read_all(&client, "t").await;
    assert!(
        left.len() >= 360 && left.iter().all(|it| text(it) == body(it.offset as usize * 4 + it.partition as usize))
    );
    run(&broker, "topic delete t");
    wait_for("the segments to go", || broker.files("messages").is_empty().then_some(()));
}

#[tokio::test]
async fn compaction_keeps_the_latest_of_each_key_with_its_offset_and_all_without_a_key() {
    let broker = Broker::start(&format!("{SMALL} --retention 1ms"));
    let client = broker.connect().await;
    client.create_topic_with("t", 2, Retention { compact: true, ..Retention::default() }).await.unwrap();
    let message = |number: usize| match Message::new("t", body(number)).with_partition(1) {
        message if number.is_multiple_of(1000) => message,
        message if number < 20 => message.with_key(format!("once-{number}")),
        message => message.with_key(format!("key-{}", number % 10)),
    };
    send_all(&client, (0..3000).map(message)).await;
    until("compaction", async || read_all(&client, "t").await.len() < 400).await;
    let left = read_all(&client, "t").await;
    assert!(left.iter().all(|it| text(it) == body(it.offset as usize)));
    let has = |offset| left.iter().any(|it| it.offset == offset);
    assert!((0..20).chain([1000, 2000]).chain(2990..3000).all(has) && !has(20));
    assert_eq!(broker.client().ok(11, &pull_fields("t", 1, 20, 0), &[]).records()[0].offset, 1000);
}

#[test]
fn a_topics_retention_is_shown_checked_and_kept() {
    let mut broker = Broker::start("");
    run(&broker, "topic create t --retention 7d --retention-size 1GiB --compact");
    run(&broker, "topic create t --retention 7days");
    run(&broker, "topic create plain");
    for (arguments, status, cause) in [
        ("topic create t --retention 1d", 1, "halfpipe topic set"),
        ("topic create plain --compact", 1, "cannot be changed"),
        ("topic set t", 2, "--retention"),
        ("topic set t --retention 0s", 2, "forever"),
        ("topic set t --retention 7", 2, "72h"),
        ("topic set t --retention-size 0", 2, "unlimited"),
        ("topic set gone --retention 1h", 1, "does not exist"),
    ] {
        let message = failure(&mut broker.command(arguments), status);
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    run(&broker, "topic set t --retention Default");
    feed(&broker, "produce t --key k", b"value\n");
    broker.stop(Signal::TERM);
    broker.restart("");
    let expected = json!({"name": "t", "partitions": 4, "retention": "forever, 1.0 GiB a partition, compacted",
        "retention_ms": null, "retention_bytes": 1 << 30, "compact": true});
    assert_eq!(objects(&broker, "topic list")[1], expected);
}
