use serde_json::json;

use crate::fields;
use crate::support::commands::{objects, run};
use crate::support::remoting::{pull_fields, queue, send_fields, with};
use crate::support::{Broker, Client, wait_for};

const MEMBERS_CHANGED: i32 = 40;

fn subscribe(client: &mut Client, name: &str, expression: &str, version: u32) {
    let subscription = json!({"topic": "t", "subString": expression, "subVersion": version, "codeSet": ["1", 2]});
    let consumer =
        json!({"groupName": "readers", "consumeFromWhere": "UNKNOWN", "subscriptionDataSet": [subscription]});
    client.heartbeat(json!({"clientID": name, "consumerDataSet": [consumer], "producerDataSet": null}));
}

#[test]
fn a_pull_waits_for_a_message_and_says_where_to_go_on() {
    let broker = Broker::start("");
    let mut client = broker.client();
    assert_eq!(client.call(11, &pull_fields("t", 0, 0, 0), &[]).code, 17);
    subscribe(&mut client, "c", "*", 1);
    let waiting: Vec<_> = (0..4).map(|queue| client.post(361, &pull_fields("t", queue, 0, 50_000), &[])).collect();
    for (queue, opaque) in waiting.into_iter().enumerate() {
        assert_eq!(client.call(11, &pull_fields("t", queue as u64, 0, 20), &[]).code, 19);
        broker.client().send("t", queue as i32, &[], "news");
        assert_eq!(client.reply(opaque).texts(), ["news"]);
    }
    for (offset, code, next) in [(0, 0, 1), (1, 19, 1), (2, 21, 1), (-1, 21, 0)] {
        let pulled = client.call(11, &pull_fields("t", 0, offset, 1), &[]);
        let offsets =
            ["nextBeginOffset", "minOffset", "maxOffset", "suggestWhichBrokerId"].map(|name| pulled.number(name));
        assert_eq!((pulled.code, offsets), (code, [next, 0, 1, 0]));
    }
}

#[test]
fn tags_filter_by_the_pull_or_else_by_the_heartbeat_unless_that_is_stale() {
    let broker = Broker::start("");
    let mut client = broker.client();
    for tag in ["a", "b", "c", ""] {
        client.send("t", 0, &[("TAGS", tag)], tag);
    }
    let pull = |client: &mut Client, changes| client.call(11, &with(pull_fields("t", 0, 0, 50_000), changes), &[]);
    assert_eq!(pull(&mut client, fields![subscription = "c || a"]).texts(), ["a", "c"]);
    let nothing = pull(&mut client, fields![subscription = "z"]);
    assert_eq!((nothing.code, nothing.number("nextBeginOffset")), (20, 4));
    assert_eq!(pull(&mut client, fields![subscription = "a >", expressionType = "SQL92"]).code, 23);
    assert_eq!(pull(&mut client, fields![sysFlag = 2]).code, 24);
    subscribe(&mut client, "c", "b", 5);
    assert_eq!(pull(&mut client, fields![sysFlag = 2, subVersion = 5]).texts(), ["b"]);
    assert_eq!(pull(&mut client, fields![sysFlag = 2, subVersion = 6]).texts(), ["a", "b", "c", ""]);
}

#[test]
fn members_are_listed_and_told_when_one_joins_leaves_or_vanishes() {
    let broker = Broker::start("");
    let (mut first, mut second, mut third) = (broker.client(), broker.client(), broker.client());
    let group = fields![consumerGroup = "readers"];
    assert_eq!(first.call(38, &group, &[]).code, 1);
    subscribe(&mut first, "one", "*", 1);
    let mut expect = |members: &[&str]| {
        assert_eq!(first.request(MEMBERS_CHANGED).fields["consumerGroup"], "readers");
        assert_eq!(first.ok(38, &group, &[]).json(), json!({"consumerIdList": members}));
    };
    expect(&["one"]);
    subscribe(&mut second, "two", "*", 1);
    expect(&["one", "two"]);
    subscribe(&mut third, "three", "*", 1);
    expect(&["one", "three", "two"]);
    second.ok(35, &group, &[]);
    expect(&["one", "three"]);
    drop(third);
    expect(&["one"]);
}

#[test]
fn offsets_survive_a_kill() {
    let mut broker = Broker::start("");
    let mut client = broker.client();
    client.send("t", 1, &[], "body");
    assert_eq!(client.ok(14, &queue(0), &[]).number("offset"), 0);
    assert_eq!(client.call(14, &with(queue(0), fields![setZeroIfNotFound = false]), &[]).code, 22);
    client.ok(15, &with(queue(0), fields![commitOffset = 7]), &[]);
    client.call(11, &with(pull_fields("t", 1, 1, 0), fields![sysFlag = 5, commitOffset = 1]), &[]);
    for _ in 0..2 {
        assert_eq!([0, 1, 2].map(|number| broker.client().ok(14, &queue(number), &[]).number("offset")), [7, 1, 0]);
        broker.restart("");
    }
    let mut client = broker.client();
    let mut offset =
        |code, time: i64| client.ok(code, &with(queue(1), fields![timestamp = time]), &[]).number("offset");
    assert_eq!([offset(31, 0), offset(30, 0), offset(29, 0), offset(29, i64::MAX)], [0, 1, 0, 1]);
}

#[test]
fn a_message_that_is_sent_back_returns_on_the_retry_topic_and_in_the_end_is_a_dead_letter() {
    let broker = Broker::start("");
    let mut client = broker.client();
    let sent = client.send("t", 2, &[("TAGS", "a")], "body");
    let mut record = client.read_all("t").remove(0);
    for (redeliveries, topic) in [(1, "%RETRY%readers"), (2, "%DLQ%readers")] {
        client.ok(
            36,
            &fields![offset = record.physical_offset, group = "readers", delayLevel = 1, maxReconsumeTimes = 1],
            &[],
        );
        record = wait_for(topic, || client.read_all(topic).pop());
        assert_eq!((record.text(), record.redeliveries, &*record.properties["TAGS"]), ("body", redeliveries, "a"));
        assert_eq!(
            [&record.properties["RETRY_TOPIC"], &record.properties["ORIGIN_MESSAGE_ID"]],
            ["t", &sent.fields["msgId"]]
        );
    }
}

#[test]
fn without_a_limit_of_the_consumers_own_the_groups_holds() {
    let broker = Broker::start("");
    let mut client = broker.client();
    client.send("t", 0, &[], "body");
    run(&broker, "group configure readers --max-retries 0");
    let back = fields![offset = client.read_all("t")[0].physical_offset, group = "readers"];
    client.ok(36, &with(back.clone(), fields![maxReconsumeTimes = -1]), &[]);
    assert_eq!(client.bodies("%DLQ%readers"), ["body"]);
    client.ok(36, &with(back, fields![maxReconsumeTimes = 1]), &[]);
    let waiting = objects(&broker, "txn list --state delayed");
    assert_eq!((waiting.len(), waiting[0]["topic"].as_str()), (1, Some("%RETRY%readers")));
}

#[test]
fn a_copy_that_is_sent_to_the_retry_topic_past_its_limit_is_a_dead_letter_at_once() {
    let broker = Broker::start("");
    let mut client = broker.client();
    for (body, level, counts) in [
        ("at the limit", "1", fields![j = 2, l = 2]),
        ("past the limit", "18", fields![j = 3, l = 2]),
        ("past the group's", "18", fields![j = 17]),
    ] {
        client.ok(310, &with(send_fields("%RETRY%readers", 0, &[("DELAY", level)]), counts), body.as_bytes());
    }
    assert_eq!(client.bodies("%DLQ%readers"), ["past the group's", "past the limit"]);
    assert_eq!(wait_for("the retry", || client.bodies("%RETRY%readers").pop()), "at the limit");
    assert_eq!(client.call(310, &send_fields("%RETRY%a b", 0, &[]), b"body").code, 29);
}

#[test]
fn a_retry_topic_has_a_route_at_once_and_one_queue_from_the_first_heartbeat() {
    let broker = Broker::start("--auto-create-topics false");
    let mut client = broker.client();
    assert_eq!(client.ok(105, &fields![topic = "%RETRY%readers"], &[]).json()["queueDatas"][0]["readQueueNums"], 1);
    assert!(objects(&broker, "topic list").is_empty());
    client.subscribe("c", json!([{"topic": "t"}, {"topic": "%RETRY%readers"}, {"topic": "%RETRY%others"}]), json!({}));
    assert_eq!(client.ok(206, &vec![], &[]).json(), json!({"topicList": ["%RETRY%readers"]}));
    assert_eq!(objects(&broker, "topic list")[0]["partitions"], 1);
}

#[test]
fn a_new_group_follows_its_own_setting_if_that_is_a_time_or_the_queue_has_lost_its_start() {
    let broker = Broker::start("");
    let mut client = broker.client();
    run(&broker, "topic create t --retention 1s");
    client.send("t", 1, &[], "expires");
    wait_for("the expiry", || (client.ok(31, &queue(1), &[]).number("offset") == 1).then_some(()));
    for (start, codes) in [("LAST_OFFSET", [0, 22, 0]), ("FIRST_OFFSET", [0, 22, 0]), ("TIMESTAMP", [22, 22, 0])] {
        let start = json!({"consumeFromWhere": format!("CONSUME_FROM_{start}")});
        client.subscribe("c", json!([{"topic": "%RETRY%readers"}]), start);
        let queues = [queue(0), queue(1), with(queue(0), fields![topic = "%RETRY%readers"])];
        assert_eq!(queues.map(|queue| client.call(14, &queue, &[]).code), codes);
    }
    client.ok(15, &with(queue(0), fields![commitOffset = 0]), &[]);
    assert_eq!(client.ok(14, &queue(0), &[]).number("offset"), 0);
}

#[test]
fn a_time_has_a_lower_and_an_upper_boundary() {
    let broker = Broker::start("");
    let mut client = broker.client();
    for body in ["first", "second"] {
        client.send("t", 0, &[], body);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!(client.ok(32, &queue(1), &[]).fields["timestamp"], "-1");
    let first = client.ok(32, &queue(0), &[]).number("timestamp");
    let mut at =
        |time: u64, side: &str| client.ok(29, &with(queue(0), fields![timestamp = time, boundaryType = side]), &[]);
    let times = [first - 1, first, first + 1, i64::MAX as u64];
    assert_eq!(times.map(|time| at(time, "LOWER").number("offset")), [0, 0, 1, 2]);
    assert_eq!(times.map(|time| at(time, "UPPER").number("offset")), [0, 0, 0, 1]);
}
