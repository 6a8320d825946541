use std::collections::BTreeSet;

use futures_util::future::join_all;
use halfpipe::protocol::grpc::types::message_type::{FIFO, NORMAL};
use halfpipe::protocol::grpc::types::*;

use crate::support::Broker;
use crate::support::commands::{objects, run};
use crate::support::grpc::*;
use crate::support::native::bodies;

const LONG: Option<u64> = Some(3_600_000);
const STALE: i32 = 40013;

async fn fill(client: &Grpc, topic: &str, count: usize) {
    let messages: Vec<_> = (0..count).map(|number| message(topic, &format!("{number:04}"), NORMAL)).collect();
    assert_eq!(code(&client.try_send(&messages).await.status), OK);
}

fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(text).collect()
}

fn lag(broker: &Broker, group: &str) -> u64 {
    objects(broker, &format!("group describe {group}")).iter().filter_map(|line| line["lag"].as_u64()).sum()
}

#[tokio::test]
async fn consumers_share_all_partitions_and_each_message_goes_to_one_of_them() {
    let broker = Broker::start("");
    let producer = Grpc::connect(&broker, "p").await;
    fill(&producer, "t", 500).await;
    let seen = std::cell::RefCell::new(BTreeSet::new());
    let consume = async |number: u32| {
        let client = Grpc::connect(&broker, &format!("c{number}")).await;
        while seen.borrow().len() < 1000 {
            for message in client.receive(&wish("g", "t", LONG, 100)).await {
                assert_eq!(client.ack("g", &message).await, OK);
                assert!(seen.borrow_mut().insert((system(&message).queue_id, system(&message).queue_offset)));
            }
        }
    };
    tokio::join!(join_all((0..4).map(consume)), fill(&producer, "t", 500));
    assert_eq!(lag(&broker, "g"), 0);
    assert_eq!(producer.gather(&wish("other", "t", LONG, 0), 1000).await.len(), 1000);
}

#[tokio::test]
async fn what_was_acknowledged_out_of_order_stays_so_after_a_kill_and_the_rest_comes_again() {
    let mut broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    fill(&client, "t", 60).await;
    let all = client.gather(&wish("g", "t", LONG, 0), 60).await;
    let (done, open): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| text(it).parse::<u32>().unwrap() % 3 > 0);
    assert_eq!(join_all(done.iter().rev().map(|message| client.ack("g", message))).await, [OK; 40]);
    broker.restart("");
    let client = Grpc::connect(&broker, "a").await;
    assert_eq!(client.ack("g", &open[0]).await, STALE);
    let again = client.gather(&wish("g", "t", LONG, 0), 20).await;
    assert_eq!(texts(&again), texts(&open));
    assert_eq!(join_all(again.iter().map(|message| client.ack("g", message))).await, [OK; 20]);
    assert!(client.receive(&wish("g", "t", LONG, 200)).await.is_empty());
    assert_eq!(lag(&broker, "g"), 0);
}

#[tokio::test]
async fn a_lapsed_lease_delivers_again_and_only_the_current_receipt_of_its_own_group_acknowledges() {
    let broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    fill(&client, "t", 1).await;
    let first = client.gather(&wish("g", "t", Some(50), 0), 1).await.remove(0);
    let second = client.gather(&wish("g", "t", LONG, 0), 1).await.remove(0);
    assert_eq!([&first, &second].map(|it| system(it).attempt()), [1, 2]);
    let receipt = system(&second).receipt();
    for digit in 0..receipt.len() {
        let mut invented = receipt.to_owned();
        invented.replace_range(digit..=digit, if &receipt[digit..=digit] == "1" { "2" } else { "1" });
        assert_eq!(client.ack_handle("g", &invented).await, STALE, "{invented}");
    }
    assert_eq!(
        [client.ack("g", &first).await, client.ack("h", &second).await, client.ack_handle("g", "é").await],
        [STALE; 3]
    );
    assert_eq!((client.postpone("g", &first, 0).await, client.postpone("g", &second, 0).await), (STALE, OK));
    let third = client.gather(&wish("g", "t", Some(500), 0), 1).await.remove(0);
    if client.postpone("g", &third, 3_600_000).await == OK {
        assert!(client.receive(&wish("g", "t", LONG, 700)).await.is_empty());
        assert_eq!([client.ack("g", &third).await, client.ack("g", &third).await], [OK, STALE]);
    }
}

#[tokio::test]
async fn a_push_consumers_failure_is_durable_and_ends_as_a_dead_letter_as_do_leases_that_keep_lapsing() {
    let mut broker = Broker::start("");
    run(&broker, "group configure g --max-retries 1");
    fill(&Grpc::connect(&broker, "p").await, "t", 1).await;
    for attempt in 1..=2 {
        let client = Grpc::connect(&broker, "a").await;
        let got = client.gather(&wish("g", "t", None, 0), 1).await.remove(0);
        assert_eq!((name_of(&got.topic), system(&got).attempt(), &*system(&got).message_id), ("t", attempt, "id-0000"));
        assert_eq!(client.postpone("g", &got, 50).await, OK);
        broker.restart("");
    }
    let (client, native) = (Grpc::connect(&broker, "a").await, broker.connect().await);
    assert_eq!(bodies(&native, "%DLQ%g").await, ["0000"]);

    client.send(message("t", "crashes its consumer", NORMAL)).await;
    for attempt in 1..=2 {
        assert_eq!(system(&client.gather(&wish("g", "t", Some(1), 0), 1).await[0]).attempt(), attempt);
    }
    while bodies(&native, "%DLQ%g").await.len() < 2 {
        assert!(client.receive(&wish("g", "t", LONG, 100)).await.is_empty());
    }
    let dead = client.gather(&wish("undertaker", "%DLQ%g", LONG, 0), 2).await;
    assert_eq!((system(&dead[0]).attempt(), &*system(&dead[0]).dead_letter_of.as_ref().unwrap().topic), (1, "t"));
}

#[tokio::test]
async fn a_fifo_group_gets_nothing_behind_an_open_lease_and_goes_on_after_a_dead_letter() {
    let broker = Broker::start("");
    run(&broker, "group configure g --fifo true");
    let client = Grpc::connect(&broker, "a").await;
    for body in ["a", "b", "c"] {
        let mut ordered = message("t", body, FIFO);
        ordered.system.as_mut().unwrap().message_group = Some("customer".into());
        client.send(ordered).await;
    }
    let one = ReceiveRequest { batch_size: 1, ..wish("g", "t", None, 200) };
    let first = client.gather(&one, 1).await.remove(0);
    assert!(client.receive(&one).await.is_empty());
    assert_eq!(client.postpone("g", &first, 10).await, OK);
    let again = client.gather(&one, 1).await.remove(0);
    assert_eq!((text(&first), text(&again), system(&again).attempt()), ("a", "a", 2));
    let forward = ForwardRequest { group: resource("g"), receipt: system(&again).receipt().into() };
    assert_eq!(client.status("ForwardMessageToDeadLetterQueue", &forward).await.code, OK);
    assert_eq!(texts(&client.gather(&wish("g", "t", None, 0), 2).await), ["b", "c"]);
    assert_eq!(bodies(&broker.connect().await, "%DLQ%g").await, ["a"]);
}

#[tokio::test]
async fn messages_that_never_reached_their_consumer_come_again_with_no_attempt_spent() {
    let broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    fill(&client, "t", 1).await;
    let repeated = ReceiveRequest { attempt_id: "same".into(), ..wish("g", "t", None, 0) };
    client.gather(&repeated, 1).await;
    let again = client.gather(&repeated, 1).await.remove(0);
    assert_eq!((system(&again).attempt(), client.ack("g", &again).await), (1, OK));

    let (_response, mut given_up) = client.begin("ReceiveMessage", framed(&wish("g", "t", None, 50_000))).await;
    assert_eq!(client.status("Heartbeat", &()).await.code, OK);
    given_up.send_reset(h2::Reason::CANCEL);
    assert_eq!(client.status("Heartbeat", &()).await.code, OK);
    fill(&client, "t", 1).await;
    assert_eq!(system(&client.gather(&wish("g", "t", None, 0), 1).await[0]).attempt(), 1);
}

#[tokio::test]
async fn renewed_leases_run_out_when_their_consumer_ends_and_not_those_of_another_on_its_connection() {
    let broker = Broker::start("");
    let stays = Grpc::connect(&broker, "stays").await;
    let (mut leaves, closes) = (stays.clone(), Grpc::connect(&broker, "closes").await);
    leaves.headers[0].1 = "leaves".into();
    for (client, body) in [(&stays, "stays"), (&leaves, "leaves"), (&closes, "closes")] {
        client.send(message("t", body, NORMAL)).await;
        client.gather(&wish("g", "t", None, 0), 1).await;
    }
    assert_eq!(leaves.status("NotifyClientTermination", &()).await.code, OK);
    drop(closes);
    assert_eq!(texts(&stays.gather(&wish("g", "t", None, 0), 2).await), ["closes", "leaves"]);
    assert!(stays.receive(&wish("g", "t", None, 200)).await.is_empty());
}

#[tokio::test]
async fn a_new_offset_voids_the_leases_and_a_filter_moves_the_offset_past_what_it_leaves_out() {
    let broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    run(&broker, "topic create t --partitions 1");
    fill(&client, "t", 3).await;
    let all = client.gather(&wish("g", "t", LONG, 0), 3).await;
    assert_eq!([client.ack("g", &all[0]).await, client.ack("g", &all[2]).await], [OK; 2]);
    let fields = [("consumerGroup", "g"), ("topic", "t"), ("queueId", "0"), ("commitOffset", "0")];
    broker.client().ok(15, &fields.map(|(name, value)| (name, value.to_owned())).into(), &[]);
    assert_eq!(client.ack("g", &all[1]).await, STALE);
    assert_eq!(
        broker.client().ok(203, &vec![("consumerGroup", "g".into())], &[]).json()["connectionSet"][0]["clientId"],
        "a"
    );
    assert!(!broker.command("group delete g").output().unwrap().status.success());
    assert_eq!(texts(&client.gather(&wish("g", "t", LONG, 0), 3).await), texts(&all));

    let filter = Some(FilterExpression { kind: 1, expression: "rare".into() });
    while {
        assert!(
            client
                .receive(&ReceiveRequest { filter: filter.clone(), ..wish("picky", "t", LONG, 100) })
                .await
                .is_empty()
        );
        lag(&broker, "picky") > 0
    } {}
}

#[tokio::test]
async fn a_receive_that_waits_learns_that_its_topic_was_deleted() {
    let broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    run(&broker, "topic create t");
    assert!(client.receive(&wish("g", "t", LONG, 100)).await.is_empty());
    let (waiting, native) = (wish("g", "t", LONG, 50_000), broker.connect().await);
    let ((status, _), deleted) = tokio::join!(client.try_receive(&waiting), native.delete_topic("t"));
    assert_eq!((status.code, deleted.is_ok()), (40402, true));
}
