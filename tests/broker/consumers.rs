use serde_json::json;

use crate::fields;
use crate::support::remoting::{Fields, pull_fields, with};
use crate::support::{Broker, Client, Frame, wait_for};

const MEMBERS_CHANGED: i32 = 40;

fn subscribe(client: &mut Client, name: &str, expression: &str, version: u32) {
    let subscription = json!({"topic": "t", "subString": expression, "subVersion": version, "codeSet": ["1", 2]});
    let consumer =
        json!({"groupName": "readers", "consumeFromWhere": "UNKNOWN", "subscriptionDataSet": [subscription]});
    client.heartbeat(json!({"clientID": name, "consumerDataSet": [consumer], "producerDataSet": null}));
}

fn texts(pulled: &Frame) -> Vec<String> {
    pulled.records().iter().map(|record| record.text().to_owned()).collect()
}

fn queue(number: u32) -> Fields {
    fields![consumerGroup = "readers", topic = "t", queueId = number]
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
        assert_eq!(texts(&client.reply(opaque)), ["news"]);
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
    assert_eq!(texts(&pull(&mut client, fields![subscription = "c || a"])), ["a", "c"]);
    let nothing = pull(&mut client, fields![subscription = "z"]);
    assert_eq!((nothing.code, nothing.number("nextBeginOffset")), (20, 4));
    assert_eq!(pull(&mut client, fields![subscription = "a >", expressionType = "SQL92"]).code, 23);
    assert_eq!(pull(&mut client, fields![sysFlag = 2]).code, 24);
    subscribe(&mut client, "c", "b", 5);
    assert_eq!(texts(&pull(&mut client, fields![sysFlag = 2, subVersion = 5])), ["b"]);
    assert_eq!(texts(&pull(&mut client, fields![sysFlag = 2, subVersion = 6])), ["a", "b", "c", ""]);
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
