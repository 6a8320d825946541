use std::collections::BTreeSet;

use super::*;
use crate::support::commands::{feed, run};
use crate::support::kafka::TOPIC;
use crate::support::remoting::{COMMIT, GROUP, ROLLBACK};

const NONE: Value = Value::Null;

#[test]
fn a_message_comes_back_with_all_its_fields_through_http_and_rocketmq() {
    let broker = Broker::start("");
    let mut api = Api::of(&broker);
    let given = json!({"partition": 2, "key": "k <b>", "tag": "t", "message_id": "m", "properties": {"région": "é"}, "body": "Zürich"});
    assert_eq!(api.ok("POST /topics/t/messages", given.clone()), json!({"topic": "t", "partition": 2, "offset": 0}));
    let read = api.get("/topics/t/partitions/2/messages/0");
    given.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(read[name], *value));
    assert_eq!(api.get("/topics/t/messages?key=k+%3Cb%3E")["messages"], json!([read]));
    assert_eq!(broker.client().bodies("t"), ["Zürich"]);

    api.ok("POST /topics/t/messages", json!({"partition": 2, "body_base64": "/wAB"}));
    let cut = api.get("/topics/t/partitions/2/messages?body_bytes=2");
    assert_eq!((&cut["messages"][0]["body"], &cut["messages"][1]["body_base64"]), (&json!("Z"), &json!("/wA=")));
    assert_eq!(
        (column(&cut["messages"], "body_bytes"), &cut["next_offset"]),
        (vec!["7".into(), "3".into()], &json!(2))
    );
    assert_eq!(column(&cut["messages"], "body_truncated"), ["true", "true"]);
    assert_eq!(column(&api.get("/topics/t/partitions/2/messages?offset=1&limit=1")["messages"], "offset"), ["1"]);

    assert_eq!(api.ok("POST /topics/t/messages", json!({"body": "", "delay_ms": 3_600_000}))["offset"], NONE);
    assert_eq!(column(&api.get("/transactions?state=delayed")["transactions"], "group"), ["http"]);
}

#[test]
fn a_transaction_is_unseen_until_its_commit_and_a_contradiction_is_a_listed_conflict() {
    let broker = Broker::start("");
    let (mut api, shop) = (Api::of(&broker), json!({"group": "shop"}));
    let messages = json!([{"topic": "orders", "body": "order"}, {"topic": "mails", "body": "mail"}]);
    let id =
        api.ok("POST /transactions", json!({"group": "shop", "messages": messages, "check_after_ms": 0}))["id"].take();
    let (id, other) = (id.as_str().unwrap(), api.half("shop", "orders", "dropped"));
    let story = wait_for("its check", || Some(api.story(id)).filter(|story| story["waiting_for"] == "checker"));
    assert_eq!(
        (column(&story["messages"], "body"), api.bodies("orders")),
        (vec!["order".into(), "mail".into()], vec![])
    );

    let commit = format!("POST /transactions/{id}/commit");
    assert_eq!(api.refused(&commit, json!({"group": "another"})), "404 unknown_transaction id");
    for _ in 0..2 {
        assert_eq!(api.ok(&commit, shop.clone()), json!({"id": id, "state": "committed"}));
    }
    assert_eq!(api.ok(&format!("POST /transactions/{other}/rollback"), shop.clone())["state"], "rolled_back");
    assert_eq!([api.bodies("orders"), api.bodies("mails")], [["order"], ["mail"]]);
    assert_eq!(api.story(id)["answers"], json!([]));

    assert_eq!(api.refused(&format!("POST /transactions/{id}/rollback"), NONE), "409 conflict id");
    assert_eq!(api.refused(&format!("POST /transactions/{id}/resume"), NONE), "409 conflict id");
    let conflicts = api.get("/conflicts?limit=5");
    let fields = ["id", "by", "verdict", "state"].map(|field| column(&conflicts["conflicts"], field).concat());
    assert_eq!((fields, &conflicts["total"]), ([id, "operator", "rollback", "committed"].map(String::from), &json!(1)));
}

#[test]
fn a_repeated_half_message_with_an_id_is_delivered_once() {
    let broker = Broker::start("");
    let mut api = Api::of(&broker);
    let half = json!({"group": "shop", "messages": [{"topic": "t", "message_id": "order-7", "body": "once"}]});
    for id in [(); 2].map(|()| api.ok("POST /transactions", half.clone())["id"].take()) {
        api.ok(&format!("POST /transactions/{}/commit", id.as_str().unwrap()), json!({"group": "shop"}));
    }
    assert_eq!(api.bodies("t"), ["once"]);
    // A late repeat has no sender any more.
    let late = api.ok("POST /transactions", half)["id"].take();
    api.ok(&format!("POST /transactions/{}/commit", late.as_str().unwrap()), json!({}));
    assert_eq!(api.bodies("t"), ["once"]);
}

#[test]
fn an_operator_resumes_a_withdrawn_message_and_its_story_says_so() {
    let broker = Broker::start("--check-after 1ms");
    let (mut api, mut checker) = (Api::of(&broker), broker.client());
    let id = api.half(GROUP, "t", "doubtful");
    checker.offer_checks();
    for (verdict, state) in [(ROLLBACK, "withdrawn"), (COMMIT, "committed")] {
        let check = checker.request(39);
        checker.end(&check, verdict);
        api.await_state(&id, state);
        api.call(&format!("POST /transactions/{id}/resume"), NONE);
    }
    let answers = api.story(&id)["answers"].take();
    assert_eq!(column(&answers, "by"), ["checker", "operator", "checker"]);
    assert_eq!(column(&answers, "verdict"), ["rollback", "unknown", "commit"]);
}

#[test]
fn the_pages_of_each_filter_have_what_matches_once() {
    let broker = Broker::start("--check-after 1h");
    let (mut api, mut kafka) = (Api::of(&broker), broker.kafka());
    let mut all = Vec::new();
    for number in 0..300 {
        let labels = [format!("g{}", number % 2), format!("t{}", number % 3), format!("k{}", number % 5)];
        all.push((api.half(&labels[0], &labels[1], &labels[2]), labels.to_vec()));
    }
    let second = json!([{"topic": "t0", "body": ""}, {"topic": "t1", "key": "k1", "body": ""}]);
    let id = api.ok("POST /transactions", json!({"group": "g0", "messages": second}))["id"].take();
    all.push((id.as_str().unwrap().to_owned(), ["g0", "t0", "t1", "k1"].map(String::from).into()));
    kafka.create(3, &[]);
    for name in ["g1", "billing"] {
        let producer = kafka.init(Some(name), 600_000, true);
        kafka.write(&producer, 0, 0, &["open"]);
        let id = std::iter::repeat_with(|| api.get(&format!("/transactions?group={name}&topic={TOPIC}")));
        // A page ends early when the machine is slow.
        let id = id.map(|page| column(&page["transactions"], "id")).find(|found| !found.is_empty()).unwrap();
        all.push((id.concat(), vec![name.to_owned(), TOPIC.to_owned()]));
    }
    for filter in ["", "state=pending", "group=g1", "topic=t1", "key=k1", "group=g0&topic=t1&key=k1", "group=nobody"] {
        let wanted = filter.split('&').filter_map(|pair| pair.split_once('=')).filter(|(name, _)| *name != "state");
        let matches = |labels: &[String]| wanted.clone().all(|(_, value)| labels.iter().any(|label| label == value));
        let expected = BTreeSet::from_iter(all.iter().filter(|(_, labels)| matches(labels)).map(|(id, _)| id.clone()));
        for limit in [1, 7, 1000] {
            let (mut found, mut next) = (Vec::new(), Some(String::new()));
            while let Some(cursor) = next {
                let page = api.get(&format!("/transactions?{filter}&limit={limit}&cursor={cursor}"));
                let ids = column(&page["transactions"], "id");
                assert!(ids.len() <= limit);
                found.extend(ids);
                next = page["next"].as_str().map(String::from);
            }
            found.sort();
            assert_eq!(found, Vec::from_iter(expected.clone()), "{filter} by {limit}");
        }
    }
    assert_eq!(api.get("/transactions?state=parked"), json!({"transactions": [], "next": null}));
}

#[test]
fn a_transaction_of_kafkas_kind_is_named_where_it_blocks_and_can_only_be_rolled_back() {
    let broker = Broker::start("");
    let (mut api, mut kafka) = (Api::of(&broker), broker.kafka());
    kafka.create(4, &[]);
    let producer = kafka.init(Some("billing"), 600_000, true);
    kafka.write(&producer, 1, 0, &["open"]);
    api.ok(&format!("POST /topics/{TOPIC}/messages"), json!({"partition": 1, "body": "behind it"}));
    let id = column(&api.get(&format!("/topics/{TOPIC}"))["partitions"], "blocked_by").remove(1);
    let story = api.story(&id);
    assert_eq!((&story["kind"], &story["group"]), (&json!("kafka"), &json!("billing")));
    assert_eq!(story["blocks"], json!([{"topic": TOPIC, "partition": 1, "offset": 0}]));
    assert_eq!((api.metric("transactions{state=\"pending\"}"), api.bodies(TOPIC)), (Some(1.0), vec![]));
    assert_eq!(api.refused(&format!("POST /transactions/{id}/commit"), NONE), "400 bad_request id");
    api.ok(&format!("POST /transactions/{id}/rollback"), NONE);
    assert_eq!(api.bodies(TOPIC), ["behind it"]);
}

#[test]
fn topics_are_created_listed_changed_and_deleted() {
    let broker = Broker::start("--retention 1h");
    let mut api = Api::of(&broker);
    for name in ["a", "b", "b.1", "b.2", "c", "b"] {
        assert_eq!(api.call("POST /topics", json!({"name": name, "partitions": 2, "retention_bytes": 5000})).0, 201);
    }
    assert_eq!(api.refused("POST /topics", json!({"name": "b"})), "409 topic_exists name");
    let mut names = |query: &str| {
        let page = api.get(&format!("/topics?{query}"));
        format!("{} {}", column(&page["topics"], "name").join(" "), page["next"])
    };
    assert_eq!([names(""), names("after=b.1")], ["a b b.1 b.2 c null", "b.2 c null"]);
    assert_eq!([names("prefix=b&limit=2"), names("prefix=b&after=b.1")], ["b b.1 \"b.1\"", "b.2 null"]);
    let mut change = |change| {
        let topic = api.ok("PATCH /topics/b", change);
        ["retention_ms", "retention_bytes"].map(|field| topic[field].as_i64().unwrap())
    };
    assert_eq!(change(json!({"retention_ms": -1})), [-1, 5000]);
    assert_eq!(change(json!({"retention_ms": null, "retention_bytes": -1})), [3_600_000, -1]);

    let id = api.half("shop", "b", "stranded");
    assert_eq!(api.call("DELETE /topics/b", NONE), (204, NONE));
    assert_eq!(api.refused("GET /topics/b", NONE), "404 unknown_topic topic");
    assert_eq!(api.await_state(&id, "parked")["waiting_for"], "topic_deleted");
    assert_eq!(api.refused(&format!("POST /transactions/{id}/commit"), NONE), "409 topic_deleted id");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_shows_its_lag_and_is_reset_or_deleted_only_without_members() {
    let broker = Broker::start("");
    let mut api = Api::of(&broker);
    feed(&broker, "produce t", b"1\n2\n");
    run(&broker, "consume t --group a/b? --from-beginning --until-end");
    feed(&broker, "produce t", b"3\n");
    let path = "/groups/a%2Fb%3F";
    wait_for("the consumer to leave", || (api.get(path)["member_count"] == 0).then_some(()));
    assert_eq!(
        api.get("/groups?prefix=a"),
        json!({"groups": [{"name": "a/b?", "member_count": 0, "lag": 1}], "next": null})
    );
    assert_eq!(api.get("/groups?after=b")["groups"], json!([]));
    assert_eq!(column(&api.get(path)["offsets"], "lag"), ["1", "0", "0", "0"]);
    for (to, lag) in [("beginning", 3), ("end", 0), ("2020-01-01T00:00:00Z", 3)] {
        assert_eq!(api.ok(&format!("POST {path}/reset"), json!({"to": to}))["lag"], lag);
    }
    assert_eq!(api.metric("consumer_lag{group=\"a/b?\"}"), Some(3.0));
    api.ok(&format!("DELETE {path}"), NONE);
    assert_eq!(api.refused(&format!("GET {path}"), NONE), "404 unknown_group group");

    let _consumer = broker.connect().await.consumer(["t"]).group("busy").subscribe().await.unwrap();
    assert_eq!(
        api.refused("POST /groups/busy/reset", json!({"to": "end", "topic": "t"})),
        "409 group_has_members group"
    );
    assert_eq!(api.refused("DELETE /groups/busy", NONE), "409 group_has_members group");
}

#[test]
fn a_group_that_has_only_settings_is_shown_with_them() {
    let broker = Broker::start("");
    let mut api = Api::of(&broker);
    api.ok("PATCH /groups/g", json!({"fifo": true}));
    api.ok("PATCH /groups/g", json!({"max_retries": 3}));
    let group = api.get("/groups/g");
    assert_eq!([&group["fifo"], &group["max_retries"]], [&json!(true), &json!(3)]);
}

#[test]
fn dead_letters_are_counted_listed_and_sent_again_in_pages() {
    let broker = crate::dead_letters::with_dead_letters(300);
    let (mut api, resend) = (Api::of(&broker), "POST /groups/readers/dead-letters/resend");
    assert_eq!(api.ok(resend, json!({"from": 1, "to": 2})), json!({"resent": [1], "rest": null}));
    assert_eq!(api.get("/dead-letters"), json!({"groups": [{"name": "readers", "dead_letters": 299}], "next": null}));
    let page = api.get("/groups/readers/dead-letters?offset=0");
    assert_eq!(
        (&column(&page["messages"], "offset")[..2], &page["next_offset"]),
        (&["0", "2"].map(String::from)[..], &json!(256))
    );
    let rest = api.ok(resend, NONE)["rest"].take();
    assert_eq!(api.metric("dead_letters{group=\"readers\"}"), Some(44.0));
    assert_eq!(api.ok(resend, rest)["rest"], NONE);
    assert_eq!(api.get("/groups/readers/dead-letters"), json!({"messages": [], "next_offset": null}));
    assert_eq!(api.get("/topics/%25RETRY%25readers")["messages"], 300);
}
