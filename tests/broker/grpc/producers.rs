use halfpipe::client::TxnState;
use halfpipe::protocol::grpc::types::message_type::{DELAY, FIFO, NORMAL, TRANSACTION};
use halfpipe::protocol::grpc::types::*;

use crate::support::Broker;
use crate::support::grpc::*;
use crate::support::native::{bodies, open_transactions, read_all, until};

fn producer(topics: &[&str]) -> Settings {
    let publishing =
        Publishing { topics: topics.iter().flat_map(|name| resource(name)).collect(), ..Default::default() };
    Settings { publishing: Some(publishing), ..Settings::default() }
}

async fn next_check(stream: &mut Stream) -> CheckCommand {
    stream.next::<Telemetry>().await.unwrap().check.unwrap()
}

#[tokio::test]
async fn a_route_creates_its_topic_and_leads_back_to_what_was_dialled_unless_another_host_is_advertised() {
    let dialled = Endpoints { scheme: 3, addresses: vec![Address { host: "mq.example".into(), port: 7 }] };
    let request = RouteRequest { topic: resource("orders"), endpoints: Some(dialled.clone()) };
    let route =
        async |broker: &Broker| Grpc::connect(broker, "a").await.call::<RouteResponse>("QueryRoute", &request).await;
    let endpoints = |route: &RouteResponse| route.queues[0].broker.clone().unwrap().endpoints.unwrap();
    let found = route(&Broker::start("")).await;
    assert_eq!((found.queues.len(), endpoints(&found)), (4, dialled));
    assert_eq!(found.queues[3].message_types, [NORMAL, FIFO, DELAY, TRANSACTION]);

    let broker = Broker::start("--advertise 10.1.2.3");
    let address = Address { host: "10.1.2.3".into(), port: broker.address_of("grpc").port().into() };
    assert_eq!(endpoints(&route(&broker).await), Endpoints { scheme: 1, addresses: vec![address] });
    assert_eq!(code(&route(&Broker::start("--auto-create-topics false")).await.status), 40402);
}

#[tokio::test]
async fn a_commit_works_after_a_restart_and_twice_and_a_rollback_delivers_nothing() {
    let mut broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    let kept = client.send(message("t", "kept", TRANSACTION)).await.transaction_id;
    let dropped = client.send(message("t", "dropped", TRANSACTION)).await.transaction_id;
    assert_eq!(client.end("t", &dropped, ROLLBACK, 1).await, OK);
    assert_eq!(client.end("t", &kept, 0, 1).await, OK);
    assert_eq!(client.end("other", &kept, COMMIT, 1).await, 40008);
    assert!(bodies(&broker.connect().await, "t").await.is_empty());
    broker.restart("");
    let client = Grpc::connect(&broker, "b").await;
    assert_eq!([client.end("t", &kept, COMMIT, 1).await, client.end("t", &kept, COMMIT, 1).await], [OK; 2]);
    assert_eq!([client.end("t", &kept, ROLLBACK, 1).await, client.end("t", &dropped, COMMIT, 1).await], [42800; 2]);
    assert_eq!(bodies(&broker.connect().await, "t").await, ["kept"]);
}

#[tokio::test]
async fn a_check_reaches_a_producer_that_is_known_only_from_its_sends_and_silence_parks_the_message() {
    let broker = Broker::start("--check-after 10ms --check-interval 200ms --check-max 3");
    let (client, native) = (Grpc::connect(&broker, "a").await, broker.connect().await);
    let (mut stream, answer) = client.telemetry(producer(&[])).await;
    assert_eq!(answer.settings.unwrap().publishing.unwrap().max_body_size, 4 << 20);
    let id = client.send(message("t", "silent", TRANSACTION)).await.transaction_id;
    for _ in 0..3 {
        let check = next_check(&mut stream).await;
        assert_eq!((&check.transaction_id, text(&check.message.unwrap())), (&id, "silent"));
    }
    until("parked", async || open_transactions(&native).await[0].state == TxnState::Parked).await;

    let id = client.send(message("t", "answered", TRANSACTION)).await.transaction_id;
    assert_eq!(next_check(&mut stream).await.transaction_id, id);
    assert_eq!(client.end("t", &id, COMMIT, 2).await, OK);
    assert_eq!(bodies(&native, "t").await, ["answered"]);
}

#[tokio::test]
async fn a_producer_without_a_stream_spends_no_check_and_another_that_declares_the_topic_is_asked() {
    let broker = Broker::start("--check-after 10ms --check-interval 20ms --check-max 1");
    let (sender, native) = (Grpc::connect(&broker, "a").await, broker.connect().await);
    let id = sender.send(message("t", "orphan", TRANSACTION)).await.transaction_id;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert_eq!(open_transactions(&native).await[0].state, TxnState::Pending);
    let heir = Grpc::connect(&broker, "b").await;
    let (mut stream, first) = heir.telemetry(producer(&["t"])).await;
    let check = match first.check {
        Some(check) => check,
        None => next_check(&mut stream).await,
    };
    assert_eq!(check.transaction_id, id);
}

#[tokio::test]
async fn all_that_a_message_carries_comes_back_and_a_message_group_has_one_partition() {
    let broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    let mut sent = message("t", "body", FIFO);
    sent.properties = vec![Property { name: "región".into(), value: "süd".into() }];
    let own = sent.system.as_mut().unwrap();
    (own.tag, own.keys, own.born_at) = (Some("paid".into()), vec!["k1".into(), "k2".into()], Some(timestamp(1234)));
    (own.message_group, own.trace_context) = (Some("customer-7".into()), Some("00-ab".into()));
    let results = client.try_send(&vec![sent.clone(); 20]).await.results;
    assert!(results.iter().map(|result| result.offset).eq(0..20));
    assert_eq!(read_all(&broker.connect().await, "t").await[0].message.key.as_deref(), Some("k1 k2"));

    let got = client.gather(&wish("g", "t", Some(60_000), 0), 20).await.remove(0);
    assert_eq!((&got.topic, &got.properties, &got.body), (&sent.topic, &sent.properties, &sent.body));
    let (got, sent) = (system(&got), system(&sent));
    let carried = |it: &SystemProperties| {
        let it = it.clone();
        (it.tag, it.keys, it.message_id, it.message_type, it.born_at, it.message_group, it.trace_context)
    };
    assert_eq!(carried(got), carried(sent));
    assert_eq!(got.digest.as_ref().unwrap().checksum, "841A2D689AD86BD1611447453C22C6FC");
}

#[tokio::test]
async fn a_delayed_message_is_not_delivered_before_its_time() {
    let broker = Broker::start("");
    let (client, mut delayed) = (Grpc::connect(&broker, "a").await, message("t", "later", DELAY));
    let time = halfpipe::runtime::wall_time() + 500;
    delayed.system.as_mut().unwrap().deliver_at = Some(timestamp(time as i64));
    client.send(delayed).await;
    let got = client.gather(&wish("g", "t", Some(60_000), 0), 1).await.remove(0);
    assert!(halfpipe::runtime::wall_time() >= time);
    assert_eq!((system(&got).message_type, system(&got).deliver_at), (DELAY, Some(timestamp(time as i64))));
}
