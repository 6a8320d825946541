//! Transactions of Kafka's kind, through the Rust client.

use std::time::Duration;

use futures_util::future::try_join_all;
use halfpipe::client::{Client, Error, ErrorCode, Message, ProducerState, Sent, TransactionalProducer};
use serde_json::json;

use crate::retention::{SMALL, body, send_numbered};
use crate::start_up::failure;
use crate::support::commands::{objects, run};
use crate::support::native::{bodies, open_transactions, read_all, text, until};
use crate::support::relay::Relay;
use crate::support::{Broker, PATIENCE};

pub async fn initialized(client: &Client, id: &str) -> TransactionalProducer {
    let mut producer = client.transactional_producer(id);
    producer.init().await.unwrap();
    producer
}

/// Begins a transaction, with a message for each partition of topic `t` and so for every shard.
async fn write(producer: &mut TransactionalProducer, body: &'static str) -> Vec<Sent> {
    producer.begin().unwrap();
    try_join_all((0..4).map(|partition| producer.send(Message::new("t", body).with_partition(partition))))
        .await
        .unwrap()
}

#[track_caller]
pub fn abortable<T: std::fmt::Debug>(result: Result<T, Error>) -> Option<ErrorCode> {
    let Err(Error::Abortable(cause)) = result else { panic!("{result:?} is not abortable") };
    cause.code()
}

#[track_caller]
fn fatal(result: Result<(), Error>) -> Option<ErrorCode> {
    let Err(Error::Fatal(cause)) = result else { panic!("{result:?} is not fatal") };
    cause.code()
}

#[tokio::test]
async fn readers_get_what_is_committed_never_what_is_aborted_and_wait_behind_what_is_open() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let (mut producer, mut live) =
        (initialized(&client, "id").await, client.consumer(["t"]).subscribe().await.unwrap());
    write(&mut producer, "aborted").await;
    producer.abort().await.unwrap();
    let sent = write(&mut producer, "kept").await;
    assert!(sent.iter().map(|it| (it.partition, it.offset)).eq((0..4).map(|partition| (partition, Some(2)))));
    client.producer("shop").send(&Message::new("t", "plain").with_partition(0)).await.unwrap();
    assert_eq!(bodies(&client, "t").await, [""; 0]);
    producer.commit().await.unwrap();
    write(&mut producer, "open").await;

    let (expected, mut heard) = (["kept", "kept", "kept", "kept", "plain"], Vec::new());
    assert_eq!(bodies(&client, "t").await, expected);
    assert_eq!(broker.client().bodies("t"), expected);
    while heard.len() < expected.len() {
        heard.push(text(&live.recv().await.unwrap()));
    }
    heard.sort();
    assert_eq!(heard, expected);
}

#[tokio::test]
async fn a_message_comes_back_whole_and_can_be_filtered_and_found() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let mut producer = initialized(&client, "id").await;
    let full = Message::new("t", &b"\xff\0"[..]).with_key("key").with_tag("tag").with_message_id("id");
    let full = full.with_order_key("customer").with_property("é", "ü").with_property("empty", "");
    let keyless = Message::new("t", "").with_message_id("other").with_order_key("customer");
    producer.begin().unwrap();
    producer.send(full.clone()).await.unwrap();
    producer.abort().await.unwrap();
    producer.begin().unwrap();
    let sent = producer.send(keyless.clone()).await.and(producer.send(full.clone()).await).unwrap();
    producer.commit().await.unwrap();

    assert_eq!(client.producer("shop").send(&keyless).await.unwrap().partition, sent.partition);
    let all = read_all(&client, "t").await;
    assert_eq!(Vec::from_iter(all.iter().map(|it| &it.message)), [&keyless, &full, &keyless]);
    assert_eq!((all[1].partition, Some(all[1].offset)), (sent.partition, sent.offset));
    let mut tagged = client.consumer(["t"]).tags("tag").subscribe().await.unwrap();
    assert_eq!(tagged.recv_until_end().await.unwrap().as_ref(), Some(&all[1]));
    assert_eq!(tagged.recv_until_end().await.unwrap(), None);
    let find = async |label| Vec::from_iter(client.find("t", label).await.unwrap().messages.iter().map(|it| it.offset));
    assert_eq!(find("key").await, [all[1].offset]);
    assert_eq!(find("other").await, [all[0].offset, all[2].offset]);

    // With its name and two separators, this property is as large as they may be.
    let large = |bytes| Message::new("large", "").with_property("p", "x".repeat(bytes));
    producer.begin().unwrap();
    producer.send(large(32_739)).await.unwrap();
    producer.commit().await.unwrap();
    assert!(read_all(&client, "large").await[0].message == large(32_739));
    producer.begin().unwrap();
    assert_eq!(abortable(producer.send(large(32_740)).await), Some(ErrorCode::IllegalMessage));
}

#[tokio::test]
async fn a_commit_waits_for_the_sends_and_one_that_fails_or_is_dropped_prevents_it() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let mut producer = initialized(&client, "id").await;
    assert!(matches!(producer.send(Message::new("t", "early")).await, Err(Error::IllegalCall { .. })));

    write(&mut producer, "with a delayed one").await;
    let delayed = tokio::spawn(producer.send(Message::new("t", "").with_delay(Duration::from_secs(1))));
    assert_eq!(abortable(producer.commit().await), Some(ErrorCode::Unsupported));
    assert!(delayed.await.unwrap().unwrap_err().to_string().contains("a delay"));
    producer.abort().await.unwrap();

    write(&mut producer, "with a dropped one").await;
    let late = producer.send(Message::new("t", "late"));
    drop(producer.send(Message::new("t", "dropped")));
    assert_eq!(abortable(producer.commit().await), None);
    producer.abort().await.unwrap();

    producer.begin().unwrap();
    (0..200).for_each(|_| drop(tokio::spawn(producer.send(Message::new("t", "kept")))));
    assert!(late.await.is_err());
    producer.commit().await.unwrap();
    assert_eq!(bodies(&client, "t").await, ["kept"; 200]);
}

#[tokio::test]
async fn a_later_producer_of_the_id_aborts_and_fences_the_earlier() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let mut first = initialized(&client, "id").await;
    write(&mut first, "first").await;
    let mut second = initialized(&client, "id").await;
    write(&mut second, "second").await;
    let mut third = initialized(&client, "id").await;
    write(&mut third, "third").await;

    for partition in 0..4 {
        let zombie = Message::new("t", "zombie").with_partition(partition);
        assert!(abortable(first.send(zombie).await).is_some());
    }
    assert_eq!(fatal(first.abort().await), Some(ErrorCode::Fenced));
    assert_eq!(fatal(second.commit().await), Some(ErrorCode::Fenced));
    assert_eq!(fatal(second.begin()), Some(ErrorCode::Fenced));
    third.commit().await.unwrap();
    assert_eq!(bodies(&client, "t").await, ["third"; 4]);
}

#[tokio::test]
async fn a_transaction_is_aborted_at_its_timeout_and_its_producer_can_go_on_after_an_abort() {
    let broker = Broker::start("--transaction-max-timeout 1m");
    let client = broker.connect().await;
    let mut patient = client.transactional_producer("id").with_timeout(Duration::from_secs(61));
    assert_eq!(fatal(patient.init().await), Some(ErrorCode::IllegalTimeout));

    let mut producer = client.transactional_producer("id").with_timeout(Duration::from_millis(200));
    producer.init().await.unwrap();
    for _ in 0..2 {
        producer.begin().unwrap();
        // It has its offset, unless the timeout came sooner still.
        producer.send(Message::new("t", "slow").with_partition(0)).await.ok();
        until("the timeout", async || open_transactions(&client).await.is_empty()).await;
        assert!(abortable(producer.send(Message::new("t", "late").with_partition(1)).await).is_some());
        producer.abort().await.unwrap();
    }
    client.producer("shop").send(&Message::new("t", "plain").with_partition(0)).await.unwrap();
    assert_eq!(bodies(&client, "t").await, ["plain"]);
}

#[tokio::test]
async fn closing_or_dropping_a_producer_aborts_its_transaction() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let mut closed = initialized(&client, "closed").await;
    write(&mut closed, "closed").await;
    closed.close().await.unwrap();
    assert!(open_transactions(&client).await.is_empty());

    let mut dropped = broker.connect().await.transactional_producer("dropped").with_timeout(10 * PATIENCE);
    dropped.init().await.unwrap();
    write(&mut dropped, "dropped").await;
    drop(dropped);
    until("the abort", async || open_transactions(&client).await.is_empty()).await;
    assert_eq!(bodies(&client, "t").await, [""; 0]);
}

#[tokio::test]
async fn an_open_transaction_outlives_a_kill_and_an_acknowledged_end_stands_through_one() {
    let mut broker = Broker::start("");
    let client = broker.connect().await;
    let mut producer = initialized(&client, "id").await;
    write(&mut producer, "before").await;
    broker.restart_in_place("");
    assert_eq!((bodies(&client, "t").await.len(), open_transactions(&client).await.len()), (0, 1));
    producer.send(Message::new("t", "after")).await.unwrap();
    producer.commit().await.unwrap();
    broker.restart_in_place("");
    let expected = ["after", "before", "before", "before", "before"];
    assert_eq!(bodies(&client, "t").await, expected);

    write(&mut producer, "aborted").await;
    broker.restart_in_place("");
    producer.abort().await.unwrap();
    broker.restart_in_place("");
    assert_eq!(bodies(&client, "t").await, expected);
    assert!(open_transactions(&client).await.is_empty());
}

#[tokio::test]
async fn transactions_that_are_open_while_their_messages_are_sealed_keep_their_outcomes_and_counts() {
    let mut broker = Broker::start(SMALL);
    let client = broker.connect().await;
    let (mut kept, mut aborted) = (initialized(&client, "kept").await, initialized(&client, "aborted").await);
    kept.begin().and(aborted.begin()).unwrap();
    for tens in 0..100 {
        let send = |number: usize| {
            let message = Message::new("t", body(number)).with_message_id(number.to_string()).with_partition(0);
            [&kept, &aborted][number % 2].send(message)
        };
        try_join_all((tens * 10..tens * 10 + 10).map(send)).await.unwrap();
    }
    until("a seal", async || !broker.files("messages").is_empty()).await;
    aborted.abort().await.and(kept.commit().await).unwrap();
    for _ in 0..2 {
        assert!(read_all(&client, "t").await.iter().map(text).eq((0..1000).step_by(2).map(body)));
        let found = async |id| client.find("t", id).await.unwrap().messages.len();
        assert_eq!((found("2").await, found("3").await), (1, 0));
        let bounds = client.bounds("t", 0).await.unwrap();
        assert_eq!((bounds.messages, bounds.messages_end, bounds.end), (Some(500), 999, 1002));
        send_numbered(&client, "other", 0..1000).await;
        broker.restart_in_place(SMALL);
    }

    run(&broker, "topic set t --retention 1ms");
    until("all to expire", async || client.bounds("t", 0).await.unwrap().messages == Some(0)).await;
    assert_eq!(bodies(&client, "t").await, [""; 0]);
}

#[tokio::test]
async fn sends_and_a_commit_whose_replies_were_lost_take_effect_once() {
    let broker = Broker::start("");
    let (client, relay) = (broker.connect().await, Relay::to(broker.native).await);
    let mut producer = initialized(&relay.connect(PATIENCE).await, "id").await;
    client.create_topic("t", 4).await.unwrap();
    let offsets = async || try_join_all((0..4).map(|partition| client.bounds("t", partition))).await.unwrap();

    relay.mute();
    producer.begin().unwrap();
    let sends = tokio::spawn(try_join_all(Vec::from_iter((0..20).map(|_| producer.send(Message::new("t", "once"))))));
    until("the sends", async || offsets().await.iter().map(|it| it.end).sum::<u64>() == 20).await;
    relay.cut();
    let mut sent = Vec::from_iter(sends.await.unwrap().unwrap().iter().map(|it| (it.partition, it.offset.unwrap())));

    relay.mute();
    let cut = async {
        until("the commit", async || bodies(&client, "t").await.len() == 20).await;
        relay.cut();
    };
    tokio::join!(producer.commit(), cut).0.unwrap();
    sent.sort();
    assert_eq!(Vec::from_iter(read_all(&client, "t").await.iter().map(|it| (it.partition, it.offset))), sent);
    write(&mut producer, "next").await;
    producer.commit().await.unwrap();
    assert_eq!(bodies(&client, "t").await.len(), 24);
}

#[tokio::test]
async fn after_a_commit_with_an_unknown_outcome_only_that_call_is_allowed() {
    let broker = Broker::start("");
    let relay = Relay::to(broker.native).await;
    let mut producer = initialized(&relay.connect(Duration::from_secs(4)).await, "id").await;
    write(&mut producer, "kept").await;
    relay.mute();
    assert!(matches!(producer.commit().await, Err(Error::Unknown { .. })));
    for refused in [producer.abort().await, producer.begin()] {
        assert!(matches!(refused, Err(Error::IllegalCall { state: ProducerState::Committing, .. })));
    }
    relay.cut();
    producer.commit().await.unwrap();
    assert_eq!(bodies(&broker.connect().await, "t").await, ["kept"; 4]);

    producer.begin().unwrap();
    let _never_polled = producer.send(Message::new("t", ""));
    assert_eq!(abortable(producer.commit().await), None);
}

#[tokio::test]
async fn the_command_line_names_what_blocks_readers_aborts_it_and_counts_no_marker() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let (mut producer, shop) = (initialized(&client, "billing").await, client.producer("shop"));
    write(&mut producer, "kept").await;
    producer.commit().await.unwrap();
    write(&mut producer, "stuck").await;
    shop.send(&Message::new("t", "behind").with_partition(1)).await.unwrap();
    let _half = shop.begin(&[Message::new("halves", "")]).await.unwrap();
    let consume = || run(&broker, "consume t --group g --from-beginning --until-end");
    assert_eq!(consume(), "kept\n".repeat(4));

    let mut kinds = Vec::from_iter(objects(&broker, "txn list").iter().map(|it| it["kind"].to_string()));
    kinds.sort();
    assert_eq!(kinds, [r#""half""#, r#""kafka""#]);
    let [listed] = &objects(&broker, "txn list --topic t")[..] else { panic!("not one") };
    assert_eq!((&listed["group"], &listed["topic"]), (&json!("billing"), &json!("t")));
    assert_eq!(listed["blocks"][1], json!({"topic": "t", "partition": 1, "offset": 2}));
    let id = listed["id"].as_str().unwrap();
    let block = format!("Transaction {id} blocks the readers of t partition 1 at offset 2.");
    for command in ["txn list", "txn show billing", &format!("txn show {id}"), "topic describe t", "group describe g"] {
        assert!(run(&broker, command).contains(&block), "{command}");
    }
    let column = |command, key: &str| json!(Vec::from_iter(objects(&broker, command).iter().map(|row| &row[key])));
    assert_eq!(column("topic describe t", "blocked_by"), json!([id, id, id, id]));
    assert_eq!(column("topic describe t", "messages"), json!([1, 2, 1, 1]));

    assert!(failure(&mut broker.command(&format!("txn commit {id}")), 1).contains("can only be rolled back"));
    assert_eq!(run(&broker, &format!("txn rollback {id}")), format!("Transaction {id} is rolled back.\n"));
    assert!(run(&broker, &format!("txn show {id}")).contains("is rolled back"));
    assert!(failure(&mut broker.command("txn show billing"), 1).contains("transactional id"));
    assert_eq!(fatal(producer.commit().await), Some(ErrorCode::Fenced));
    assert_eq!(column("group describe g", "lag"), json!([0, 2, 0, 0]));
    assert_eq!(consume(), "behind\n");
    assert_eq!(column("group list", "lag"), json!([0]));
    assert_eq!(column("topic describe t", "messages"), json!([1, 2, 1, 1]));
    assert_eq!(column("topic describe t", "end_offset"), json!([4, 5, 4, 4]));
}
