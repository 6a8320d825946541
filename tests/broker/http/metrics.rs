use super::*;
use crate::support::commands::{feed, run};
use crate::support::kafka::TOPIC;
use crate::support::remoting::{COMMIT, GROUP, ROLLBACK, UNKNOWN};

fn states(api: &mut Api) -> [f64; 3] {
    ["pending", "parked", "withdrawn"].map(|state| api.metric(&format!("transactions{{state=\"{state}\"}}")).unwrap())
}

#[test]
fn the_counts_of_transactions_follow_each_change_and_outlast_a_crash() {
    let flags = "--check-after 1ms --check-max 1";
    let mut broker = Broker::start(flags);
    let (mut api, mut checker) = (Api::of(&broker), broker.client());
    assert_eq!((states(&mut api), api.metric("oldest_pending_age_seconds")), ([0.0; 3], Some(0.0)));
    let lonely = api.half("lonely", "t", "unasked");
    (0..4).for_each(|_| _ = api.half(GROUP, "t", "asked"));
    api.ok("POST /topics/t/messages", json!({"body": "", "delay_ms": 60_000}));
    api.ok("POST /topics/t/messages", json!({"body": "", "delay_ms": 86_400_000}));
    assert_eq!((states(&mut api), api.metric("groups_without_checker")), ([5.0, 0.0, 0.0], Some(2.0)));

    checker.offer_checks();
    for verdict in [COMMIT, ROLLBACK, UNKNOWN, UNKNOWN] {
        let check = checker.request(39);
        checker.end(&check, verdict);
    }
    wait_for("an age", || api.metric("oldest_pending_age_seconds").filter(|&age| age > 0.0));
    let groups = api.get("/producer-groups")["producer_groups"].take();
    assert_eq!([column(&groups, "name"), column(&groups, "checkers")], [["lonely", GROUP], ["0", "1"]]);
    for _ in 0..2 {
        assert_eq!(states(&mut api), [1.0, 2.0, 1.0]);
        assert_eq!(api.metric(&format!("group_transactions{{group=\"{GROUP}\",state=\"parked\"}}")), Some(2.0));
        assert_eq!(["groups_without_checker", "delayed_messages"].map(|name| api.metric(name)), [Some(1.0), Some(2.0)]);
        assert_eq!(
            api.get("/overview")["transactions"],
            json!({"pending": 1, "parked": 2, "withdrawn": 1, "delayed": 2})
        );
        broker.restart(flags);
        api = Api::of(&broker);
    }
    api.ok(&format!("POST /transactions/{lonely}/rollback"), Value::Null);
    api.call(&format!("POST /transactions/{lonely}/commit"), Value::Null);
    let settled = ["oldest_pending_age_seconds", "groups_without_checker", "conflicts_total"];
    assert_eq!(settled.map(|name| api.metric(name).unwrap()), [0.0, 0.0, 1.0]);
}

#[test]
fn each_protocol_has_its_own_rates_and_latencies() {
    let broker = Broker::start("");
    let (mut api, mut kafka, mut rocketmq) = (Api::of(&broker), broker.kafka(), broker.client());
    kafka.create(4, &[]);
    let producer = kafka.init(Some("billing"), 60_000, true);
    kafka.write(&producer, 0, 0, &["1", "2", "3"]);
    kafka.end(&producer, true).unwrap();
    assert_eq!(kafka.values(0, true).len(), 3);
    let half = rocketmq.half(TOPIC, "4", &[]);
    rocketmq.end(&half, ROLLBACK);
    feed(&broker, &format!("produce {TOPIC}"), b"5\n");
    run(&broker, &format!("consume {TOPIC} --from-beginning --until-end"));
    api.half("shop", TOPIC, "6");

    let used = [
        ("kafka", "send"),
        ("kafka", "commit"),
        ("rocketmq", "half"),
        ("rocketmq", "rollback"),
        ("native", "send"),
        ("http", "half"),
    ];
    for (protocol, operation) in used {
        let labels = format!("{{protocol=\"{protocol}\",operation=\"{operation}\"}}");
        let [requests, samples, seconds] =
            ["requests_total", "request_duration_seconds_count", "request_duration_seconds_sum"]
                .map(|name| api.metric(&format!("{name}{labels}")).unwrap());
        assert!(requests == 1.0 && samples == 1.0 && seconds > 0.0, "{labels}: {requests} {samples} {seconds}");
    }
    let mut of = |name: &str, protocol: &str| api.metric(&format!("{name}{{protocol=\"{protocol}\"}}")).unwrap();
    assert_eq!(["kafka", "rocketmq", "grpc"].map(|protocol| of("received_messages_total", protocol)), [3.0, 1.0, 0.0]);
    assert_eq!(["kafka", "native"].map(|protocol| of("delivered_messages_total", protocol)), [3.0, 4.0]);
    assert_eq!(of("connections", "kafka"), 1.0);
    wait_for("the commands' connections to close", || (of("connections", "native") == 0.0).then_some(()));
    assert!(api.metric("write_duration_seconds_count").unwrap() > 5.0 && api.metric("disk_free_bytes").unwrap() > 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_number_of_series_is_bounded_and_names_stay_text() {
    let broker = Broker::start("");
    let (mut api, client) = (Api::of(&broker), broker.connect().await);
    for number in 0..300 {
        api.half(&format!("p{number}"), "t", "");
        client.commit_offset(&format!("c{number}"), "t", 0, 0).await.unwrap();
    }
    client.commit_offset("a\"} 1 \\n", "t", 0, 0).await.unwrap();
    let text = api.0.call("GET /metrics", "").body;
    let series = |name: &str| text.lines().filter(|line| line.starts_with(&format!("halfpipe_{name}{{"))).count();
    assert_eq!([series("group_transactions"), series("consumer_lag")], [200, 250]);
    assert!(text.contains(r#"halfpipe_consumer_lag{group="a\"} 1 \\n"} 0"#), "{text}");
    assert_eq!(["groups_without_checker", "consumer_groups"].map(|name| api.metric(name).unwrap()), [300.0, 301.0]);
}

#[test]
fn a_json_log_has_one_object_on_each_line_up_to_its_last_words() {
    let broker = Broker::start("--log-format json");
    let (mut api, key) = (Api::of(&broker), "a\n\"key\"\u{1b}[2J");
    api.half("shop", "t", key);
    api.ok("DELETE /topics/t", Value::Null);
    broker.logged("parked a half message");
    let lines = Vec::from_iter(broker.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let parked = lines.iter().find(|line| line["level"] == "WARN").unwrap();
    assert_eq!([&parked["keys"], &parked["group"]], [key, "shop"]);
    let refusal = crate::start_up::failure(crate::support::process::serve(&broker.data()).arg("--log-format=json"), 1);
    assert_eq!(serde_json::from_str::<Value>(&refusal).unwrap()["level"], "ERROR");
}
