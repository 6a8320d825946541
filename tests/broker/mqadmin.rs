use serde_json::{Value, json};

use crate::fields;
use crate::support::commands::{objects, run};
use crate::support::remoting::{Fields, GROUP, pull_fields, queue, with};
use crate::support::{Broker, Client, wait_for};

fn topic(queues: i32) -> Fields {
    fields![topic = "t", readQueueNums = queues, writeQueueNums = queues, perm = 6, topicSysFlag = 0]
}

fn readers() -> Fields {
    fields![consumerGroup = "readers"]
}

fn reset(time: i64) -> Fields {
    fields![topic = "t", group = "readers", timestamp = time, isForce = true, queueId = -1, offset = -1]
}

fn commit(client: &mut Client, number: u32, offset: u64) {
    client.ok(15, &with(queue(number), fields![commitOffset = offset]), &[]);
}

/// Topic "t" has two queues, with three messages in the first, of which the group has read two.
fn with_progress() -> (Broker, Client) {
    let broker = Broker::start("--shards 2");
    let mut client = broker.client();
    client.ok(17, &topic(2), &[]);
    (0..3).for_each(|_| drop(client.send("t", 0, &[], "body")));
    commit(&mut client, 0, 2);
    (broker, client)
}

fn column(rows: &[Value], name: &str) -> Vec<u64> {
    rows.iter().map(|row| row[name].as_u64().unwrap()).collect()
}

#[test]
fn a_topic_is_created_grown_and_deleted_and_what_cannot_be_honoured_changes_nothing() {
    let broker = Broker::start("");
    let mut client = broker.client();
    for (queues, more) in [(2, fields![]), (2, fields![order = true]), (3, fields![attributes = "+message.type=FIFO"])]
    {
        client.ok(17, &with(topic(queues), more), &[]);
    }
    for (more, code) in [
        (topic(2), 29),
        (topic(0), 29),
        (topic(-1), 29),
        (topic(10_001), 29),
        (fields![topic = "a b"], 29),
        (fields![topic = "TBW102"], 3),
        (fields![readQueueNums = 9], 3),
        (fields![perm = 4], 3),
        (fields![topicSysFlag = 1], 3),
        (fields![attributes = "+message.type=FIFO,+reserve.time=1"], 3),
    ] {
        assert_eq!(client.call(17, &with(topic(8), more.clone()), &[]).code, code, "{more:?}");
    }
    assert_eq!(client.ok(351, &topic(0), &[]).json()["readQueueNums"], 3);
    let order = |space: &str, value: &str| fields![namespace = space, key = "t", value = value];
    let settings =
        [order("ORDER_TOPIC_CONFIG", "halfpipe:3"), order("ORDER_TOPIC_CONFIG", "b:3"), order("X", "halfpipe:3")];
    assert_eq!(settings.map(|setting| client.call(100, &setting, &[]).code), [0, 3, 3]);
    assert_eq!(client.ok(206, &vec![], &[]).json(), json!({"topicList": ["t"]}));
    assert_eq!([215, 216, 105, 202, 351].map(|code| client.call(code, &topic(0), &[]).code), [0, 0, 17, 17, 17]);
}

#[test]
fn a_groups_settings_are_taken_or_refused_whole_and_its_offsets_go_only_on_request() {
    let (broker, mut client) = with_progress();
    let mut update = |mut config: Value| {
        config["groupName"] = "readers".into();
        client.call(200, &vec![], config.to_string().as_bytes()).code
    };
    assert_eq!(
        update(json!({"consumeMessageOrderly": true, "retryMaxTimes": 3, "groupRetryPolicy": {"type": "CUSTOMIZED"}})),
        0
    );
    for (config, code) in [
        (json!({"retryMaxTimes": -1}), 29),
        (json!({"consumeEnable": false}), 3),
        (json!({"retryQueueNums": 0}), 3),
        (json!({"brokerId": 1}), 3),
        (json!({"groupRetryPolicy": {"type": "EXPONENTIAL"}}), 3),
        (json!({"attributes": {"+a": "b"}}), 3),
    ] {
        assert_eq!(update(config.clone()), code, "{config}");
    }
    let described =
        || ["fifo", "max_retries", "offset"].map(|name| objects(&broker, "group describe readers")[0][name].clone());
    assert_eq!(described(), [json!(true), json!(3), json!(2)]);
    client.ok(207, &fields![groupName = "readers", cleanOffset = false], &[]);
    assert_eq!(described(), [json!(false), json!(16), json!(2)]);
    let delete = fields![groupName = "readers", cleanOffset = true];
    client.subscribe("c", json!([]), json!({}));
    assert_eq!(client.call(207, &delete, &[]).code, 29);
    client.ok(35, &readers(), &[]);
    client.ok(207, &delete, &[]);
    assert!(objects(&broker, "group list").is_empty());
}

#[test]
fn status_and_progress_give_the_offsets_and_times_of_each_queue() {
    let (_broker, mut client) = with_progress();
    let first = client.ok(32, &queue(0), &[]).number("timestamp");
    let status = client.ok(202, &topic(0), &[]).offset_table();
    assert_eq!([column(&status, "minOffset"), column(&status, "maxOffset")], [[0, 0], [3, 0]]);
    let progress = client.ok(208, &readers(), &[]).offset_table();
    assert_eq!([column(&progress, "consumerOffset"), column(&progress, "brokerOffset")], [[2, 0], [3, 0]]);
    let (read, written) = (column(&progress, "lastTimestamp"), column(&status, "lastUpdateTimestamp"));
    assert!((first..=written[0]).contains(&read[0]) && [read[1], written[1]] == [0, 0]);
    assert!(client.ok(208, &with(readers(), fields![topic = "other"]), &[]).offset_table().is_empty());
    assert_eq!(client.ok(300, &topic(0), &[]).json(), json!({"groupList": ["readers"]}));
}

#[test]
fn connections_are_listed_from_their_heartbeat_until_they_leave_or_vanish() {
    let broker = Broker::start("--shards 2");
    let (mut admin, mut client, producers) = (broker.client(), broker.client(), fields![producerGroup = GROUP]);
    client.binary = true;
    for vanishes in [false, true] {
        client.offer_checks();
        client.subscribe("c", json!([{"topic": "t", "subString": "a || b"}]), json!({"messageModel": "BROADCASTING"}));
        let consumers = admin.ok(203, &readers(), &[]).json();
        let connection = ["clientId", "language", "version"].map(|name| consumers["connectionSet"][0][name].clone());
        assert_eq!(connection, [json!("c"), json!("JAVA"), json!(479)]);
        assert_eq!(
            (&consumers["messageModel"], &consumers["subscriptionTable"]["t"]["tagsSet"]),
            (&json!("BROADCASTING"), &json!(["a", "b"]))
        );
        assert_eq!(client.ok(204, &producers, &[]).json()["connectionSet"][0]["clientId"], "producer");
        match vanishes {
            true => client = broker.client(),
            false => drop(client.ok(35, &with(readers(), producers.clone()), &[])),
        }
        wait_for("both to be gone", || {
            ([admin.call(203, &readers(), &[]).code, admin.call(204, &producers, &[]).code] == [206, 1]).then_some(())
        });
    }
}

#[test]
fn a_reset_is_durable_and_goes_forward_only_by_force_and_never_outside_the_queue() {
    let (mut broker, mut client) = with_progress();
    let mut moved = |fields| client.ok(222, &fields, &[]).offset_table();
    assert_eq!(moved(with(reset(-1), fields![isForce = false])), [2, 0]);
    assert_eq!([moved(reset(-1)), moved(reset(0))], [[3, 0], [0, 0]]);
    assert_eq!(moved(with(reset(0), fields![queueId = 0, offset = 1, isForce = false])), [1]);
    for (bad, code) in
        [(fields![queueId = 0, offset = 4], 29), (fields![queueId = 2], 29), (fields![topic = "missing"], 17)]
    {
        assert_eq!(client.call(222, &with(reset(0), bad), &[]).code, code);
    }
    broker.restart("");
    assert_eq!(broker.client().ok(14, &queue(0), &[]).number("offset"), 1);
}

#[test]
fn a_running_consumer_is_moved_once_by_its_waiting_or_next_pull_and_cannot_undo_that_meanwhile() {
    let (broker, mut admin) = with_progress();
    let mut consumer = broker.client();
    consumer.subscribe("c", json!([{"topic": "t"}]), json!({}));
    admin.send("t", 1, &[], "body");
    let waiting = consumer.post(11, &pull_fields("t", 0, 3, 50_000), &[]);
    consumer.ok(30, &queue(0), &[]);
    admin.ok(222, &reset(0), &[]);
    let moved = consumer.reply(waiting);
    assert_eq!((moved.code, moved.number("nextBeginOffset")), (21, 0));
    commit(&mut consumer, 1, 1);
    let moved = consumer.call(11, &with(pull_fields("t", 1, 1, 0), fields![sysFlag = 5, commitOffset = 1]), &[]);
    assert_eq!((moved.code, moved.number("nextBeginOffset")), (21, 0));
    assert_eq!(consumer.ok(14, &queue(1), &[]).number("offset"), 0);
    assert_eq!(consumer.bodies("t").len(), 4);
}

#[tokio::test]
async fn a_native_consumer_is_listed_and_keeps_its_group_from_being_reset() {
    let (broker, mut admin) = with_progress();
    let consumer = broker.connect().await.consumer(["t"]).group("readers").subscribe().await.unwrap();
    assert_eq!(admin.ok(203, &readers(), &[]).json()["connectionSet"].as_array().unwrap().len(), 1);
    assert!(admin.call(222, &reset(0), &[]).remark.contains("stop them first"));
    consumer.close().await.unwrap();
    assert!(run(&broker, "group describe readers").contains("Members: none"));
    admin.ok(222, &reset(0), &[]);
}

#[test]
fn a_request_without_its_fields_is_refused_and_an_unknown_one_is_unsupported() {
    let broker = Broker::start("");
    let mut client = broker.client();
    for code in [12, 17, 32, 33, 100, 101, 200, 202, 203, 204, 207, 208, 215, 216, 222, 300, 323, 351] {
        assert_eq!(client.call(code, &vec![], &[]).code, 29, "request {code}");
    }
    assert_eq!([21, 26, 307, 309].map(|code| client.call(code, &vec![], &[]).code), [3; 4]);
}
