use serde_json::{Value, json};

use crate::fields;
use crate::support::commands::{output, run};
use crate::support::kafka::{NOBODY, TOPIC};
use crate::support::remoting::{pull_fields, with};
use crate::support::{Broker, Client};

fn subscription(condition: &str, version: u32) -> Value {
    json!({"topic": "t", "subString": condition, "expressionType": "SQL92", "subVersion": version})
}

/// Each has its number as its body and as the property `n`.
fn with_numbers(count: u32) -> (Broker, Client) {
    let broker = Broker::start("");
    let mut client = broker.client();
    for number in (0..count).map(|number| number.to_string()) {
        client.send("t", 0, &[("n", &number), ("TAGS", "a")], &number);
    }
    (broker, client)
}

#[test]
fn a_condition_filters_from_the_pull_the_heartbeat_or_the_command_line() {
    let (broker, mut client) = with_numbers(100);
    let pull = with(pull_fields("t", 0, 0, 0), fields![expressionType = "SQL92", maxMsgNums = 2]);
    let pulled = client.ok(11, &with(pull.clone(), fields![subscription = "TAGS = 'a' AND n > 96"]), &[]);
    assert_eq!((pulled.texts(), pulled.number("nextBeginOffset")), (vec!["97".to_owned(), "98".to_owned()], 99));
    client.subscribe("c", json!([subscription("n IN ('7', '70')", 5)]), json!({}));
    assert_eq!(client.ok(11, &with(pull, fields![sysFlag = 2, subVersion = 5]), &[]).texts(), ["7", "70"]);
    assert_eq!(run(&broker, "consume t --from-beginning --until-end --sql n>97"), "98\n99\n");
}

#[test]
fn a_pull_gets_nothing_before_the_heartbeat_with_its_condition() {
    let (_broker, mut client) = with_numbers(3);
    let pull = |client: &mut Client, language: &str, version: u32| {
        let fields = fields![sysFlag = 2, expressionType = language, subVersion = version];
        client.call(11, &with(pull_fields("t", 0, 0, 0), fields), &[])
    };
    // The second is how Go's client asks.
    assert_eq!([pull(&mut client, "SQL92", 5).code, pull(&mut client, "TAG", 0).code], [24, 24]);
    client.subscribe("c", json!([subscription("n = 1", 5)]), json!({}));
    assert_eq!(pull(&mut client, "SQL92", 6).code, 24);
    assert_eq!([pull(&mut client, "SQL92", 5).texts(), pull(&mut client, "TAG", 0).texts()], [["1"], ["1"]]);
}

#[test]
fn a_bad_condition_is_refused_with_the_position_of_its_fault() {
    let (broker, mut client) = with_numbers(1);
    let (deep, long) = ("(".repeat(10_000), format!("n = '{}'", "x".repeat(20_000)));
    for (condition, position) in [("n > 1 AND", 10), ("n LIKE 'x'", 3), (&deep, 33), (&long, 16_385)] {
        let check =
            client.call(46, &vec![], json!({"subscriptionData": subscription(condition, 1)}).to_string().as_bytes());
        client.subscribe("c", json!([subscription(condition, 1)]), json!({}));
        let pull = client.call(11, &with(pull_fields("t", 0, 0, 0), fields![sysFlag = 2]), &[]);
        for reply in [check, pull] {
            assert!(reply.code == 23 && reply.remark.contains(&format!("position {position} ")), "{reply:?}");
        }
    }
    let unknown = with(pull_fields("t", 0, 0, 0), fields![expressionType = "REGEX"]);
    assert_eq!(client.call(11, &unknown, &[]).code, 23);
    let (status, _, errors) = output(&mut broker.command("consume t --sql n>>1"), b"");
    assert!(status == Some(1) && errors.contains("position 3"), "{errors}");
}

#[test]
fn a_condition_sees_each_record_of_a_kafka_batch_and_the_limit_counts_those_that_pass() {
    let broker = Broker::start("");
    let (mut kafka, mut client) = (broker.kafka(), broker.client());
    kafka.create(1, &[]);
    let values: Vec<_> = (0..5000).map(|number| format!("{number}:body")).collect();
    kafka.produce(&NOBODY, 0, -1, &values.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
    let filter = fields![expressionType = "SQL92", subscription = "KEYS ENDSWITH '999'", maxMsgNums = 2];
    let (mut found, mut offset, mut pulls) = (Vec::new(), 0, 0);
    while offset < 5000 {
        let pulled = client.call(11, &with(pull_fields(TOPIC, 0, offset, 0), filter.clone()), &[]);
        found.extend(pulled.records().iter().map(|record| record.offset));
        (offset, pulls) = (pulled.number("nextBeginOffset") as i64, pulls + 1);
    }
    assert!(found == [999, 1999, 2999, 3999, 4999] && (2..20).contains(&pulls), "{found:?} in {pulls} pulls");
}
