use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use halfpipe::client::{Client, Consumer, ErrorCode, Message, Position};
use tokio::sync::{mpsc, oneshot};

use crate::support::native::{text, until};
use crate::support::{Broker, PATIENCE};

async fn send(client: &Client, topic: &str, numbers: std::ops::Range<u32>) {
    let producer = client.producer("shop");
    let messages: Vec<_> =
        numbers.map(|number| Message::new(topic, number.to_string()).with_partition(number % 4)).collect();
    try_join_all(messages.iter().map(|message| producer.send(message))).await.unwrap();
}

async fn numbers(consumer: &mut Consumer) -> Vec<u32> {
    let mut numbers = Vec::new();
    while let Some(received) = consumer.recv_until_end().await.unwrap() {
        numbers.push(text(&received).parse().unwrap());
    }
    numbers.sort();
    numbers
}

#[tokio::test]
async fn a_group_goes_on_where_it_stopped_also_after_a_kill_and_keeps_its_first_start() {
    let mut broker = Broker::start("");
    let client = broker.connect().await;
    let subscribe =
        async |group| client.consumer(["t"]).group(group).start_at(Position::End).subscribe().await.unwrap();
    send(&client, "t", 0..10).await;
    drop(subscribe("g").await);
    send(&client, "t", 10..20).await;
    let mut consumer = subscribe("g").await;
    let mut read: Vec<u32> = Vec::new();
    for _ in 0..3 {
        read.push(text(&consumer.recv().await.unwrap()).parse().unwrap());
    }
    consumer.close().await.unwrap();
    broker.restart_in_place("");
    read.extend(numbers(&mut subscribe("g").await).await);
    read.sort();
    assert!(read.into_iter().eq(10..20));
    assert_eq!(client.groups().await.unwrap(), ["g"]);
}

#[tokio::test]
async fn members_that_come_and_go_under_load_share_the_partitions_and_repeat_and_skip_nothing() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let (heard, mut hearing) = mpsc::unbounded_channel();
    let member = |name: u32| {
        let (builder, heard, (stop, mut stopped)) =
            (client.consumer(["t"]).group("g"), heard.clone(), oneshot::channel::<()>());
        let task = tokio::spawn(async move {
            let mut consumer = builder.subscribe().await.unwrap();
            loop {
                tokio::select! {
                    received = consumer.recv() => heard.send((name, received.unwrap())).unwrap(),
                    _ = &mut stopped => return consumer.close().await.unwrap(),
                    // Dropping `recv` at any moment must lose nothing.
                    () = tokio::time::sleep(Duration::from_millis(3)) => {}
                }
            }
        });
        (stop, task)
    };
    // A member that reads another topic must not be given any of this one.
    let _bystander = client.consumer(["other"]).group("g").subscribe().await.unwrap();
    let (mut members, mut seen, mut sent) = (Vec::new(), BTreeSet::new(), 0);
    for (name, size) in (0..).zip([1, 2, 3, 4, 2, 1, 3]) {
        members.extend((members.len()..size).map(|index| member(10 * name + index as u32)));
        members.drain(..members.len() - size).for_each(drop);
        let mut readers = BTreeSet::new();
        let working = async {
            while readers.len() != size {
                send(&client, "t", sent..sent + 200).await;
                sent += 200;
                readers.clear();
                while seen.len() < sent as usize {
                    let (reader, received) = hearing.recv().await.unwrap();
                    assert!(seen.insert(text(&received)), "{} came twice", text(&received));
                    readers.insert(reader);
                }
            }
        };
        tokio::time::timeout(PATIENCE, working).await.unwrap();
    }
    until("the offsets", async || {
        client.group_offsets("g").await.unwrap().iter().all(|it| it.offset == Some(it.end_offset))
    })
    .await;
}

#[tokio::test]
async fn a_consumer_reads_on_through_restarts_without_a_repeat() {
    let mut broker = Broker::start("");
    let client = broker.connect().await;
    let mut consumers = [
        client.consumer(["t"]).subscribe().await.unwrap(),
        client.consumer(["t"]).group("g").subscribe().await.unwrap(),
    ];
    for round in 0..3 {
        send(&client, "t", round * 20..round * 20 + 20).await;
        for consumer in &mut consumers {
            let mut read = BTreeSet::new();
            for _ in 0..20 {
                read.insert(text(&consumer.recv().await.unwrap()).parse::<u32>().unwrap());
            }
            assert!(read.into_iter().eq(round * 20..round * 20 + 20));
        }
        broker.restart_in_place("");
    }
}

#[tokio::test]
async fn tags_filter_and_the_offset_passes_what_they_drop() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    for (number, tag) in ["a", "b", "c", "a", "c"].into_iter().enumerate() {
        client
            .producer("shop")
            .send(&Message::new("t", number.to_string()).with_tag(tag).with_partition(0))
            .await
            .unwrap();
    }
    let mut consumer = client.consumer(["t"]).group("g").tags("a || b").subscribe().await.unwrap();
    assert_eq!(numbers(&mut consumer).await, [0, 1, 3]);
    consumer.close().await.unwrap();
    assert_eq!(client.committed_offset("g", "t", 0).await.unwrap(), Some(5));
}

#[tokio::test]
async fn lists_go_on_over_their_pages() {
    let broker = Broker::start("--shards 1");
    let client = broker.connect().await;
    let names: Vec<_> = (0..1100).map(|number| format!("n{number:04}")).collect();
    try_join_all(names.iter().map(|name| client.create_topic(name, 1))).await.unwrap();
    try_join_all(names.iter().map(|name| client.commit_offset(name, "n0000", 0, 0))).await.unwrap();
    let (producer, messages) = (
        client.producer("shop"),
        names.iter().map(|name| [Message::new("n0000", "").with_key(name)]).collect::<Vec<_>>(),
    );
    drop(try_join_all(messages.iter().map(|messages| producer.begin(messages))).await.unwrap());
    assert!(client.topics().await.unwrap().iter().map(|topic| &topic.name).eq(&names));
    assert_eq!(client.groups().await.unwrap(), names);
    let open = crate::support::native::open_transactions(&client).await;
    assert!(open.iter().map(|txn| txn.messages[0].key.as_ref().unwrap()).eq(&names));
}

#[tokio::test]
async fn a_member_that_was_cut_off_cannot_rewind_its_heir() {
    let mut broker = Broker::start("");
    let client = broker.connect().await;
    send(&client, "t", 0..40).await;
    let mut stale = client.consumer(["t"]).group("g").subscribe().await.unwrap();
    stale.recv().await.unwrap();
    broker.restart_in_place("");
    let mut heir = client.consumer(["t"]).group("g").subscribe().await.unwrap();
    assert_eq!(numbers(&mut heir).await.len(), 40);
    heir.close().await.unwrap();
    stale.close().await.unwrap();
    assert!(client.group_offsets("g").await.unwrap().iter().all(|it| it.offset == Some(10)));
}

#[tokio::test]
async fn offsets_of_a_deleted_topic_never_reach_its_successor() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    send(&client, "t", 0..40).await;
    let mut consumer = client.consumer(["t"]).group("g").subscribe().await.unwrap();
    assert_eq!(numbers(&mut consumer).await.len(), 40);
    client.delete_topic("t").await.unwrap();
    send(&client, "t", 0..8).await;
    for _ in 0..2 {
        assert_eq!(consumer.recv().await.unwrap_err().code(), Some(ErrorCode::UnknownTopic));
    }
    assert!(consumer.close().await.is_err());
    until("it to leave", async || client.group_members("g", None).await.unwrap().is_empty()).await;
    assert_eq!(numbers(&mut client.consumer(["t"]).group("g").subscribe().await.unwrap()).await.len(), 8);
}

#[tokio::test]
async fn a_consumer_whose_every_wait_is_dropped_at_once_still_gets_its_messages() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    let mut consumer = client.consumer(["t"]).group("g").subscribe().await.unwrap();
    send(&client, "t", 0..8).await;
    let mut count = 0;
    until("all eight", async || {
        count += futures_util::FutureExt::now_or_never(consumer.recv()).map(Result::unwrap).iter().count();
        count == 8
    })
    .await;
}

#[tokio::test]
async fn a_group_takes_no_native_member_while_it_has_a_rocketmq_one() {
    let broker = Broker::start("");
    let (client, mut remoting) = (broker.connect().await, broker.client());
    remoting.heartbeat(serde_json::json!({"clientID": "java", "consumerDataSet": [{"groupName": "g"}]}));
    let error = client.consumer(["t"]).group("g").subscribe().await.err().unwrap();
    assert!(error.to_string().contains("cannot share a group"), "{error}");
}
