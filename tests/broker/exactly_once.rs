//! Consume, transform, produce: a consumer's offsets inside a producer's transaction.

use std::time::Duration;

use futures_util::future::try_join_all;
use halfpipe::client::{Client, Consumer, Error, ErrorCode, GroupOffset, Message, TransactionalProducer};
use tokio::time::{sleep, timeout};

use crate::support::native::{bodies, text, until};
use crate::support::relay::Relay;
use crate::support::{Broker, PATIENCE};
use crate::transactional::{abortable, initialized};

/// Long enough for what must not happen to show, most of the time.
const MOMENT: Duration = Duration::from_millis(300);

/// Spreads numbers over the partitions of topic `in`, and returns them sorted as text.
async fn fill(client: &Client, partitions: u32, count: u32) -> Vec<String> {
    client.create_topic("in", partitions).await.unwrap();
    let (shop, numbers) = (client.producer("shop"), Vec::from_iter((0..count).map(|number| format!("{number:04}"))));
    for (number, body) in (0..).zip(&numbers) {
        shop.send(&Message::new("in", body.clone()).with_partition(number % partitions)).await.unwrap();
    }
    numbers
}

async fn member(client: &Client) -> Consumer {
    client.consumer(["in"]).group("g").transactional().subscribe().await.unwrap()
}

/// Begins a transaction, and copies that many messages to topic `out`.
async fn copy(consumer: &mut Consumer, producer: &mut TransactionalProducer, count: usize) -> Result<(), Error> {
    let mut sends = Vec::new();
    producer.begin()?;
    for _ in 0..count {
        let Ok(received) = timeout(MOMENT, consumer.recv()).await else { break };
        sends.push(producer.send(Message::new("out", received?.message.body)));
    }
    try_join_all(sends).await.map(drop)
}

async fn take(consumer: &mut Consumer) -> String {
    text(&timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap())
}

#[tokio::test]
async fn offsets_move_only_with_a_commit_which_a_kill_does_not_undo() {
    let mut broker = Broker::start("");
    let client = broker.connect().await;
    fill(&client, 1, 3).await;
    let committed = async || client.committed_offset("g", "in", 0).await.unwrap();
    // Their coordinators are on the group's shard, and on others.
    for id in ["a", "b", "c"] {
        let (mut producer, mut consumer) = (initialized(&client, id).await, member(&client).await);
        let (before, first) = (committed().await, take(&mut consumer).await);
        assert_eq!(consumer.commit().await.unwrap_err().code(), Some(ErrorCode::BadRequest));
        producer.begin().unwrap();
        producer.send_offsets(&mut consumer).await.unwrap();
        assert_eq!(committed().await, before);
        producer.abort().await.unwrap();
        consumer.rewind();
        assert_eq!((committed().await, &take(&mut consumer).await), (before, &first));

        producer.begin().unwrap();
        producer.send(Message::new("out", first.clone())).await.unwrap();
        producer.send_offsets(&mut consumer).await.unwrap();
        producer.commit().await.unwrap();
        drop(consumer);
        broker.restart_in_place("");
        assert_eq!(committed().await, Some(before.unwrap_or(0) + 1));
        assert_eq!(bodies(&client, "out").await.last(), Some(&first));
    }
}

#[tokio::test]
async fn a_consumer_that_commits_by_itself_cannot_send_offsets_and_a_transactional_one_commits_nothing_at_close() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    fill(&client, 1, 1).await;
    let (mut producer, mut consumer) = (initialized(&client, "id").await, member(&client).await);
    take(&mut consumer).await;
    consumer.close().await.unwrap();
    assert_eq!(client.committed_offset("g", "in", 0).await.unwrap(), None);

    assert!(
        client.consumer(["in"]).transactional().subscribe().await.is_err_and(|it| it.to_string().contains("group"))
    );
    let mut plain = client.consumer(["in"]).group("g").subscribe().await.unwrap();
    producer.begin().unwrap();
    assert_eq!(abortable(producer.send_offsets(&mut plain).await), Some(ErrorCode::BadRequest));
}

#[tokio::test]
async fn a_transaction_whose_consumer_has_returned_nothing_commits() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    fill(&client, 1, 0).await;
    let (mut producer, mut consumer) = (initialized(&client, "id").await, member(&client).await);
    producer.begin().unwrap();
    producer.send_offsets(&mut consumer).await.unwrap();
    assert!(producer.commit().await.is_ok());
}

#[tokio::test]
async fn the_next_holder_of_a_partition_waits_for_the_transaction_that_has_its_offset() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    fill(&client, 1, 3).await;
    let mut producer = initialized(&client, "id").await;
    for commits in [false, true] {
        let mut first = member(&client).await;
        assert_eq!(take(&mut first).await, "0000");
        producer.begin().unwrap();
        producer.send_offsets(&mut first).await.unwrap();
        first.close().await.unwrap();

        let mut next = member(&client).await;
        assert!(timeout(MOMENT, next.recv_until_end()).await.is_err());
        if commits { producer.commit().await } else { producer.abort().await }.unwrap();
        assert_eq!(take(&mut next).await, if commits { "0001" } else { "0000" });
        next.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_consumer_that_has_handed_over_what_it_read_makes_the_transaction_abortable() {
    let broker = Broker::start("");
    let client = broker.connect().await;
    fill(&client, 2, 2).await;
    let (mut producer, mut first) = (initialized(&client, "id").await, member(&client).await);
    let read = [take(&mut first).await, take(&mut first).await];
    producer.begin().unwrap();
    let mut second = member(&client).await;
    let handed_over = tokio::select! {
        body = take(&mut second) => body,
        body = take(&mut first) => panic!("{body} came twice"),
    };
    assert_eq!(abortable(producer.send_offsets(&mut first).await), Some(ErrorCode::NotMember));
    producer.abort().await.unwrap();

    first.rewind();
    let kept = take(&mut first).await;
    assert!(read.contains(&kept) && kept != handed_over);
    producer.begin().unwrap();
    producer.send_offsets(&mut first).await.unwrap();
    producer.commit().await.unwrap();
    assert_eq!(client.group_offsets("g").await.unwrap().iter().map(GroupOffset::lag).sum::<u64>(), 1);
}

#[tokio::test]
async fn the_broker_refuses_the_offsets_of_a_consumer_that_has_lost_its_connection() {
    let broker = Broker::start("");
    let (client, relay) = (broker.connect().await, Relay::to(broker.native).await);
    fill(&client, 1, 1).await;
    let (mut producer, mut consumer) = (initialized(&client, "id").await, member(&relay.connect(PATIENCE).await).await);
    take(&mut consumer).await;
    relay.cut();
    until("the member to be gone", async || client.group_members("g", None).await.unwrap().is_empty()).await;
    producer.begin().unwrap();
    assert_eq!(abortable(producer.send_offsets(&mut consumer).await), Some(ErrorCode::NotMember));
    producer.abort().await.unwrap();
    consumer.rewind();
    assert_eq!(take(&mut consumer).await, "0000");
}

/// A producer that is not dropped, and so aborts nothing, as in a process that is killed.
type Doomed = std::mem::ManuallyDrop<TransactionalProducer>;

async fn work(client: Client, id: &str) -> Result<(), Error> {
    let mut producer = Doomed::new(client.transactional_producer(id));
    producer.init().await?;
    let mut consumer = client.consumer(["in"]).group("g").transactional().subscribe().await?;
    loop {
        let round = async {
            copy(&mut consumer, &mut producer, 3).await?;
            producer.send_offsets(&mut consumer).await?;
            producer.commit().await
        };
        match round.await {
            Err(Error::Abortable(_)) => producer.abort().await.map(|()| consumer.rewind())?,
            result => result?,
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_message_is_copied_once_through_crashing_workers_lost_connections_and_kills() {
    let (mut broker, mut random) = (Broker::start(""), fastrand::Rng::with_seed(6));
    let (client, relay) = (broker.connect().await, Relay::to(broker.native).await);
    let numbers = fill(&client, 4, 900).await;
    let start = async |id: &'static str| tokio::spawn(work(relay.connect(PATIENCE).await, id));
    let done = async || client.group_offsets("g").await.unwrap().iter().flat_map(|it| it.offset).sum::<u64>();
    let mut workers = [("a", start("a").await), ("b", start("b").await)];
    for mishap in 0..24 {
        until("progress", async || done().await >= mishap * 36).await;
        sleep(Duration::from_millis(random.u64(..10))).await;
        let (id, worker) = &mut workers[random.usize(..2)];
        match mishap % 6 {
            2 => relay.cut(),
            5 => broker.restart_in_place(""),
            _ => {
                worker.abort();
                // A worker that has ended by itself has failed.
                (&mut *worker).await.into_iter().for_each(|result| result.unwrap());
                *worker = start(id).await;
            }
        }
    }
    until("the last commit", async || done().await == 900 && bodies(&client, "out").await.len() >= 900).await;
    assert_eq!(bodies(&client, "out").await, numbers);
    assert!(workers.iter().all(|(_, worker)| !worker.is_finished()));
}
