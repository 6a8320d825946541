use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use halfpipe::client::{Client, Compression, Error, ErrorCode, Message, Options, Outcome, TxnState, Verdict, Waiting};
use rustix::process::Signal;
use tokio::task::JoinSet;

use crate::fields;
use crate::support::Broker;
use crate::support::native::{bodies, open_transactions, read_all, text, until};
use crate::support::remoting::{COMMIT, GROUP, half_fields, send_fields, with};

/// One for each partition of two topics, and so for every shard.
fn everywhere(body: &str) -> Vec<Message> {
    (0..8).map(|place| Message::new(["a", "b"][place / 4], body.to_owned()).with_partition(place as u32 % 4)).collect()
}

#[tokio::test]
async fn a_transaction_over_many_topics_is_all_there_when_its_commit_returns_or_never() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let producer = client.producer("shop");
    let (kept, dropped) =
        (producer.begin(&everywhere("kept")).await.unwrap(), producer.begin(&everywhere("no")).await.unwrap());
    assert_eq!(bodies(&client, "a").await, [""; 0]);
    dropped.rollback().await.unwrap();
    kept.commit().await.unwrap();
    assert_eq!([bodies(&client, "a").await, bodies(&client, "b").await], [["kept"; 4]; 2]);
}

#[tokio::test]
async fn order_keys_hold_across_owners_and_a_delay_holds_back_only_its_message() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let producer = client.producer("shop");
    for number in 0..40 {
        let ordered = Message::new("ordered", number.to_string()).with_order_key("customer");
        let owner = Message::new("owner", "").with_partition(number % 4);
        producer.begin(&[owner, ordered]).await.unwrap().commit().await.unwrap();
    }
    assert!(read_all(&client, "ordered").await.iter().map(text).eq((0..40).map(|number| number.to_string())));

    let (mut consumer, began) = (client.consumer(["timed"]).subscribe().await.unwrap(), Instant::now());
    let later = Message::new("timed", "later").with_delay(Duration::from_millis(700)).with_partition(1);
    producer.begin(&[Message::new("timed", "now").with_partition(0), later]).await.unwrap().commit().await.unwrap();
    while text(&consumer.recv().await.unwrap()) != "later" {}
    assert!(began.elapsed() >= Duration::from_millis(700));
}

#[tokio::test]
async fn a_dropped_transaction_is_checked_with_all_its_messages_and_conflicts_are_reported() {
    let broker = Broker::start("--check-after 10ms");
    let client = broker.connect().await;
    let producer = client.producer("shop");
    let (slow, dropped) = (
        producer.begin(&everywhere("slow")).await.unwrap(),
        producer.begin(&everywhere("dropped")).await.unwrap().id(),
    );
    until("the check to be due", async || client.transaction(dropped).await.unwrap().waiting == Some(Waiting::Checker))
        .await;
    let checker = producer.check_with(async |check| {
        let body = String::from_utf8(check.messages[0].body.to_vec()).unwrap();
        if check.messages == everywhere(&body) { Verdict::Commit } else { Verdict::Rollback }
    });
    let _checker = checker.await.unwrap();
    assert!(
        producer.check_with(async |_| Verdict::Rollback).await.is_err(),
        "a second checker would double the answers"
    );
    until("both commits", async || bodies(&client, "b").await.len() == 8).await;
    assert!(matches!(slow.rollback().await, Err(Error::Conflict(Outcome::Committed))));

    let overruled = client.producer("other").begin(&everywhere("overruled")).await.unwrap();
    client.settle(overruled.id(), Outcome::RolledBack).await.unwrap();
    assert!(matches!(overruled.commit().await, Err(Error::Conflict(Outcome::RolledBack))));
    assert_eq!(client.conflicts().await.unwrap().0, 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_kills_under_load_no_call_fails_nothing_doubles_and_no_transaction_is_split() {
    let flags = |cores| format!("--check-after 300ms --check-interval 100ms --cores {cores}");
    let (mut broker, mut random) = (Broker::start(&flags(2)), fastrand::Rng::with_seed(2));
    let client = broker.connect().await;
    let (producer, ledger, is_done) =
        (client.producer("shop"), Arc::new(Mutex::new(HashSet::new())), Arc::new(AtomicBool::new(false)));
    let rows = ledger.clone();
    let checker = producer.check_with(move |check| {
        std::future::ready(if rows.lock().unwrap().contains(&check.id) { Verdict::Commit } else { Verdict::Unknown })
    });
    let _checker = checker.await.unwrap();
    let mut tasks = JoinSet::new();
    for task in 0..24 {
        let (producer, ledger, is_done) = (producer.clone(), ledger.clone(), is_done.clone());
        tasks.spawn(async move {
            let (mut plain, mut committed) = (Vec::new(), Vec::new());
            for number in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let body = format!("{task} {number}");
                let sent = producer.send(&Message::new("plain", body.clone())).await.unwrap();
                plain.push((sent.partition, sent.offset.unwrap(), body.clone()));
                let transaction = producer.begin(&everywhere(&body)).await.unwrap();
                if number % 3 == 0 {
                    transaction.rollback().await.unwrap();
                    continue;
                }
                ledger.lock().unwrap().insert(transaction.id());
                committed.extend(std::iter::repeat_n(body, 4));
                if number % 7 > 0 {
                    transaction.commit().await.unwrap();
                }
            }
            (plain, committed)
        });
    }
    for _ in 0..25 {
        tokio::time::sleep(Duration::from_millis(random.u64(20..120))).await;
        tokio::task::block_in_place(|| broker.restart_in_place(&flags(random.u8(1..4))));
    }
    is_done.store(true, Ordering::Relaxed);
    let (plain, committed): (Vec<_>, Vec<_>) = tasks.join_all().await.into_iter().unzip();
    let (mut plain, mut committed) = (plain.concat(), committed.concat());
    plain.sort();
    committed.sort();
    let stored: Vec<_> =
        read_all(&client, "plain").await.iter().map(|each| (each.partition, each.offset, text(each))).collect();
    assert!(plain.len() > 50 && stored == plain, "{} sent, {} stored", plain.len(), stored.len());
    until("every check, and no orphan", async || open_transactions(&client).await.is_empty()).await;
    until("the last markers", async || {
        bodies(&client, "a").await == committed && bodies(&client, "b").await == committed
    })
    .await;
}

#[tokio::test]
async fn without_a_broker_a_call_ends_as_unknown_and_the_client_recovers() {
    let mut broker = Broker::start("");
    let mut options = Options::default();
    options.timeout = Duration::from_secs(1);
    let client = Client::connect_with(broker.native.to_string(), options).await.unwrap();
    broker.stop(Signal::KILL);
    let error = client.producer("shop").send(&Message::new("t", "given up")).await.unwrap_err();
    assert!(
        matches!(error, Error::Unknown { .. }) && error.to_string().contains(&broker.native.to_string()),
        "{error}"
    );
    broker.restart_in_place("");
    until("the reconnection", async || client.topics().await.is_ok()).await;
    assert_eq!(bodies(&broker.connect().await, "t").await, [""; 0]);
}

#[tokio::test]
async fn each_protocol_reads_the_others_messages_whole() {
    let broker = Broker::start("");
    let (client, mut remoting) = (broker.connect().await, broker.client());
    let message = Message::new("t", &b"\x00\xff"[..])
        .with_key("k1 k2")
        .with_tag("tag")
        .with_message_id("id")
        .with_property("é", "\n");
    client.producer("shop").begin(std::slice::from_ref(&message)).await.unwrap().commit().await.unwrap();
    let record = remoting.read_all("t").remove(0);
    let properties: BTreeSet<_> = record.properties.iter().map(|(name, value)| (&**name, &**value)).collect();
    assert_eq!(properties, [("KEYS", "k1 k2"), ("TAGS", "tag"), ("UNIQ_KEY", "id"), ("é", "\n")].into());
    assert_eq!((&record.body[..], &read_all(&client, "t").await[0].message), (&message.body[..], &message));

    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let body = vec![7; 3 << 20];
    zlib.write_all(&body).unwrap();
    let (compressed, pairs) =
        (zlib.finish().unwrap(), [("KEYS", "k"), ("TAGS", "tag"), ("WAIT", "true"), ("mine", "é")]);
    for id in ["1", "2", "3"] {
        let half = remoting.ok(310, &with(half_fields("z", id, &pairs), fields![f = 0x305]), &compressed);
        remoting.end(&half, COMMIT);
    }
    let received = read_all(&client, "z").await;
    for each in &received {
        let id = each.message.message_id.clone().unwrap();
        assert!(
            each.message
                == Message::new("z", body.clone())
                    .with_key("k")
                    .with_tag("tag")
                    .with_message_id(id)
                    .with_property("mine", "é")
        );
    }
    remoting.ok(310, &with(send_fields("broken", 0, &[]), fields![f = 1]), b"not zlib");
    let broken = read_all(&client, "broken").await.remove(0);
    assert_eq!((received.len(), text(&broken), broken.compression), (3, "not zlib".to_owned(), Compression::Zlib));
}

#[tokio::test]
async fn a_native_checker_answers_for_a_rocketmq_producer_of_its_group() {
    let broker = Broker::start("--check-after 10ms");
    broker.client().half("t", "left behind", &[]);
    let client = broker.connect().await;
    let _checker = client.producer(GROUP).check_with(async |_| Verdict::Commit).await.unwrap();
    until("the commit", async || bodies(&client, "t").await == ["left behind"]).await;
}

#[tokio::test]
async fn deleting_a_topic_parks_its_transactions_on_any_shard_and_a_new_one_starts_empty() {
    let mut broker = Broker::start("");
    let client = broker.connect().await;
    let producer = client.producer("shop");
    producer.begin(&everywhere("old")).await.unwrap().commit().await.unwrap();
    let (pending, mut consumer) =
        (producer.begin(&everywhere("pending")).await.unwrap(), client.consumer(["b"]).subscribe().await.unwrap());
    let id = pending.id();
    client.delete_topic("b").await.unwrap();
    assert_eq!(pending.commit().await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    while consumer.recv().await.is_ok() {}
    drop(consumer);
    for round in 1..3 {
        let parked = client.transaction(id).await.unwrap();
        assert_eq!(
            (parked.state, parked.waiting, parked.messages.len()),
            (TxnState::Parked, Some(Waiting::TopicDeleted), 8)
        );
        producer.send(&Message::new("b", "new")).await.unwrap();
        assert_eq!(
            (bodies(&client, "a").await, bodies(&client, "b").await),
            (vec!["old".to_owned(); 4], vec!["new".to_owned(); round])
        );
        broker.restart_in_place("");
    }
}

#[tokio::test]
async fn the_largest_transaction_works_and_what_is_larger_or_illegal_is_refused_by_name() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let producer = client.producer("shop");
    let message = |size| Message::new("t".repeat(127), vec![7; size]);
    let largest: Vec<_> = (0..10_000).map(|number| message(419).with_partition(number % 4)).collect();
    producer.begin(&largest).await.unwrap().commit().await.unwrap();
    assert_eq!(read_all(&client, &largest[0].topic).await.len(), 10_000);
    let cases = [
        (vec![], "1 to 10000 messages"),
        (vec![message(0); 10_001], "1 to 10000 messages"),
        (vec![message(3 << 20); 2], "over the limit of 4194304"),
        (vec![message(17 << 20)], "over the limit of 16777216"),
        (vec![message(0).with_property("TAGS", "x")], "\"TAGS\" is reserved"),
        (vec![message(0).with_key("a\u{2}TRAN_MSG\u{1}true")], "contains U+0001 or U+0002"),
        (vec![message(0).with_property("p", "x".repeat(40_000))], "bytes of properties"),
        (vec![message(0).with_partition(4)], "no partition 4"),
        (vec![message(0).with_delay(Duration::MAX)], "a delay of"),
        (vec![message(0), Message::new("a b", "")], "not a legal topic name"),
    ];
    for (messages, cause) in cases {
        let error = producer.begin(&messages).await.err().unwrap();
        assert!(error.code().is_some() && error.to_string().contains(cause), "{cause}: {error}");
    }
    assert!(open_transactions(&client).await.is_empty());
}
