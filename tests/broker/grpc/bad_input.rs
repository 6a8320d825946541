use std::io::{Read, Write};

use bytes::Bytes;
use halfpipe::protocol::grpc::types::message_type::{DELAY, NORMAL, TRANSACTION};
use halfpipe::protocol::grpc::types::*;

use crate::support::Broker;
use crate::support::grpc::*;
use crate::support::native::bodies;

#[tokio::test]
async fn each_bad_message_of_a_send_gets_its_own_code_and_the_good_one_is_stored() {
    let broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    let with_property = |name: &str, value: String| Message {
        properties: vec![Property { name: name.into(), value }],
        ..message("t", "bad", NORMAL)
    };
    let mut far_off = message("t", "bad", DELAY);
    far_off.system.as_mut().unwrap().deliver_at = Some(timestamp(i64::MAX));
    let (messages, expected): (Vec<_>, Vec<_>) = [
        (message("t", "good", NORMAL), OK),
        (message("no spaces", "bad", NORMAL), 40002),
        (message("t", &"x".repeat((4 << 20) + 1), NORMAL), 41301),
        (message("t", "bad", 5), 50100),
        (with_property("TAGS", "x".into()), 40007),
        (with_property("a", "\u{2}TAGS\u{1}x".into()), 40000),
        (with_property("a", "x".repeat(40_000)), 43101),
        (with_property("HALFPIPE_DELAY_MS", "soon".into()), 40012),
        (far_off, 40012),
    ]
    .into_iter()
    .unzip();
    let response = client.try_send(&messages).await;
    assert_eq!(Vec::from_iter(response.results.iter().map(|result| code(&result.status))), expected);
    assert_eq!(code(&response.status), 30000);
    assert_eq!(bodies(&broker.connect().await, "t").await, ["good"]);
}

#[tokio::test]
async fn a_request_that_is_malformed_too_large_or_unsupported_gets_its_code_and_the_connection_goes_on() {
    let broker = Broker::start("");
    let client = Grpc::connect(&broker, "a").await;
    for (method, bytes, expected) in [
        ("SendMessage", &[0, 0, 0, 0, 1, 0xFF][..], 40000),
        ("SendMessage", &[0, 0, 0, 0, 9, 1], 40000),
        ("SendMessage", &[0, 0, 0, 0, 0], 40000),
        ("SendMessage", &[0, 0xFF, 0xFF, 0xFF, 0xFF], 41300),
        ("AckMessage", &[0, 0, 0x10, 0, 0], 41300),
        ("SendMessage", &[1, 0, 0, 0, 0], 50100),
        ("PullMessage", &[0, 0, 0, 0, 0], 50100),
        ("RecallMessage", &[0, 0, 0, 0, 0], 50100),
    ] {
        let outcome: Outcome = client.open(method, Bytes::from_static(bytes)).await.next().await.unwrap();
        assert_eq!(code(&outcome.status), expected, "{method} {bytes:?}");
    }
    let mut unknown = client.open("Teleport", Bytes::new()).await;
    assert_eq!(unknown.responses.trailers().await.unwrap().unwrap()["grpc-status"], "12");
    assert_eq!(client.end("t", "invented", COMMIT, 1).await, 40008);
    let id = client.send(message("t", "half", TRANSACTION)).await.transaction_id;
    assert_eq!(client.end("t", &id, 3, 1).await, 40000);

    for (wish, expected) in [
        (wish("g", "t", Some(13 * 3_600_000), 0), 40011),
        (wish("g", "t", Some(0), 0), 40011),
        (wish("no spaces", "t", None, 0), 40003),
        (wish("g", "missing", None, 0), 40402),
    ] {
        assert_eq!(client.try_receive(&wish).await.0.code, expected, "{wish:?}");
    }
    let mut nameless = client.clone();
    nameless.headers.clear();
    assert_eq!(nameless.status("Heartbeat", &()).await.code, 40017);
}

#[tokio::test]
async fn a_filter_that_does_not_parse_is_refused_in_the_settings_and_in_a_receive_with_its_position() {
    let broker = Broker::start("");
    let (client, filter) =
        (Grpc::connect(&broker, "a").await, Some(FilterExpression { kind: 2, expression: "a > > 1".into() }));
    let entries = vec![SubscriptionEntry { topic: resource("t"), filter: filter.clone() }];
    let subscription = Some(Subscription { group: resource("g"), entries, ..Subscription::default() });
    let in_settings = client.telemetry(Settings { subscription, ..Settings::default() }).await.1.status.unwrap();
    assert_eq!(client.try_receive(&ReceiveRequest { filter, ..wish("g", "t", None, 0) }).await.0, in_settings);
    assert!(in_settings.code == 40010 && in_settings.message.contains(" 5"), "{in_settings:?}");
}

#[tokio::test]
async fn headers_and_unfinished_requests_are_bounded_for_each_connection() {
    let broker = Broker::start("");
    let mut client = Grpc::connect(&broker, "a").await;
    let almost_whole = Bytes::from([&[0, 0, 4, 0, 0][..], &vec![0; (256 << 10) - 1]].concat());
    let mut streams = Vec::new();
    for _ in 0..130 {
        streams.push(client.open("Telemetry", almost_whole.clone()).await);
    }
    let answers = streams.iter_mut().map(|stream| Box::pin(stream.next::<Telemetry>()));
    assert_eq!(code(&futures_util::future::select_all(answers).await.0.unwrap().status), 42900);

    client.headers.push(("x-padding", "x".repeat(17 << 10)));
    assert_eq!(client.begin("Heartbeat", framed(&())).await.0.await.unwrap().status(), 431);
}

#[test]
fn a_client_of_another_protocol_is_closed_and_named_in_the_log() {
    let broker = Broker::start("");
    let mut socket = std::net::TcpStream::connect(broker.address_of("grpc")).unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\nHost: broker\r\n\r\n").unwrap();
    socket.read_to_end(&mut Vec::new()).ok();
    assert_eq!(broker.logged("is the client speaking gRPC?").len(), 1);
}
