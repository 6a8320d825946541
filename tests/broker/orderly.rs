use serde_json::{Value, json};

use crate::fields;
use crate::support::remoting::{send_fields, with};
use crate::support::{Broker, Client};

const LOCK: i32 = 41;
const UNLOCK: i32 = 42;

fn body(group: &str, holder: &str, queues: &[(&str, u32)]) -> Vec<u8> {
    let queue = |(topic, id): &(&str, u32)| json!({"topic": topic, "brokerName": "halfpipe", "queueId": id});
    json!({"consumerGroup": group, "clientId": holder, "mqSet": Value::from_iter(queues.iter().map(queue))})
        .to_string()
        .into()
}

fn lock(client: &mut Client, group: &str, holder: &str, queues: &[(&str, u32)]) -> Vec<u64> {
    let held = client.ok(LOCK, &vec![], &body(group, holder, queues)).json();
    held["lockOKMQSet"].as_array().unwrap().iter().map(|queue| queue["queueId"].as_u64().unwrap()).collect()
}

#[test]
fn a_queue_has_one_holder_in_a_group_whatever_its_connection_until_that_lets_go() {
    let broker = Broker::start("");
    let (mut first, mut second) = (broker.client(), broker.client());
    first.send("t", 0, &[], "creates the topic");
    assert_eq!(lock(&mut first, "readers", "one", &[("gone", 3), ("t", 0), ("t", 1), ("t", 4)]), [0, 1]);
    drop(first);
    second.subscribe("two", json!([{"topic": "t"}]), json!({}));
    second.request(40);
    second.ok(UNLOCK, &vec![], &body("readers", "two", &[("t", 1)]));
    assert_eq!(lock(&mut second, "readers", "two", &[("t", 1), ("t", 2)]), [2]);
    assert_eq!(lock(&mut second, "others", "two", &[("t", 1)]), [1]);
    let mut first = broker.client();
    assert_eq!(lock(&mut first, "readers", "one", &[("t", 0), ("t", 1), ("t", 2)]), [0, 1]);
    first.ok(UNLOCK, &vec![], &body("readers", "one", &[("t", 1)]));
    second.request(40);
    assert_eq!(lock(&mut second, "readers", "two", &[("t", 0), ("t", 1)]), [1]);
}

#[test]
fn what_an_orderly_group_sends_to_its_retry_topic_is_a_dead_letter() {
    let broker = Broker::start("");
    let mut client = broker.client();
    client.send("t", 0, &[], "creates the topic");
    let retry = with(send_fields("%RETRY%readers", 0, &[]), fields![j = 1, l = 5]);
    lock(&mut client, "readers", "one", &[("t", 0)]);
    client.ok(310, &retry, b"locked");
    client.ok(UNLOCK, &vec![], &body("readers", "one", &[("t", 0)]));
    client.ok(310, &retry, b"unlocked");
    assert_eq!([client.bodies("%DLQ%readers"), client.bodies("%RETRY%readers")], [["locked"], ["unlocked"]]);
}

#[test]
fn a_malformed_lock_is_refused_and_locks_nothing() {
    let broker = Broker::start("");
    let mut client = broker.client();
    client.send("t", 0, &[], "creates the topic");
    let negative = br#"{"consumerGroup":"readers","clientId":"c","mqSet":[{"topic":"t","queueId":-1}]}"#.to_vec();
    let (long, queues) = ("x".repeat(256), [("t", 0)]);
    for bad in [vec![], b"{}".to_vec(), negative, body("readers", &long, &queues), body("", "c", &queues)] {
        assert_eq!([LOCK, UNLOCK].map(|code| client.call(code, &vec![], &bad).code), [29, 29]);
    }
    assert_eq!(lock(&mut client, "readers", "other", &queues), [0]);
}
