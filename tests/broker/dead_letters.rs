use serde_json::{Value, json};

use crate::fields;
use crate::support::commands::{objects, output, run};
use crate::support::remoting::Record;
use crate::support::{Broker, Client};

const RETRIES: &str = "%RETRY%readers";

fn give_up(client: &mut Client, records: &[Record]) {
    let fields = |record: &Record| fields![offset = record.physical_offset, group = "readers", delayLevel = -1];
    let posted: Vec<_> = records.iter().map(|record| client.post(36, &fields(record), &[])).collect();
    posted.into_iter().for_each(|opaque| assert_eq!(client.reply(opaque).code, 0));
}

/// Each has its number as its body.
pub fn with_dead_letters(count: usize) -> Broker {
    let broker = Broker::start("");
    let mut client = broker.client();
    for number in 0..count {
        client.send("t", 1, &[("KEYS", "k"), ("TAGS", "a")], &number.to_string());
    }
    client.read_all("t").chunks(1).for_each(|record| give_up(&mut client, record));
    broker
}

fn listed(broker: &Broker, flags: &str) -> Vec<u64> {
    let letters = objects(broker, format!("dead-letter list readers {flags}").trim());
    letters.iter().map(|letter| letter["offset"].as_u64().unwrap()).collect()
}

fn fails(broker: &Broker, arguments: &str, status: i32, text: &str) {
    let (found, _, errors) = output(&mut broker.command(arguments), b"");
    assert!(found == Some(status) && errors.contains(text), "{arguments}: {found:?} {errors}");
}

#[test]
fn a_letter_that_is_sent_again_reaches_only_its_group_and_stays_off_the_list_after_a_kill() {
    let mut broker = with_dead_letters(4);
    let first = objects(&broker, "dead-letter list readers").remove(0);
    assert_eq!(["original_topic", "key", "body"].map(|name| &first[name]), ["t", "k", "0"]);
    assert_eq!(objects(&broker, "dead-letter resend readers 2 0 2"), [json!({"group": "readers", "resent": 2})]);
    broker.restart("");
    assert_eq!(listed(&broker, ""), [1, 3]);
    let mut client = broker.client();
    let copies = client.read_all(RETRIES);
    assert_eq!(copies.iter().map(|copy| (copy.text(), copy.redeliveries)).collect::<Vec<_>>(), [("0", 0), ("2", 0)]);
    assert_eq!(["RETRY_TOPIC", "TAGS"].map(|name| &copies[0].properties[name]), ["t", "a"]);
    assert_eq!(client.bodies("t").len(), 4);
    give_up(&mut client, &copies[..1]);
    assert_eq!(listed(&broker, "--from 2"), [3, 4]);
}

#[test]
fn all_letters_are_listed_and_sent_again_once_over_several_pages() {
    let broker = with_dead_letters(600);
    run(&broker, "dead-letter resend readers 255 256");
    assert_eq!(listed(&broker, ""), (0..255).chain(257..600).collect::<Vec<_>>());
    fails(&broker, "dead-letter list readers --limit 255", 0, "--from 257");
    for count in [598, 0] {
        assert_eq!(objects(&broker, "dead-letter resend readers --all")[0]["resent"], count);
    }
    assert!(run(&broker, "dead-letter list readers").contains("no dead letters"));
    assert_eq!(broker.client().bodies(RETRIES), broker.client().bodies("t"));
}

#[test]
fn a_wrong_offset_or_group_sends_nothing() {
    let broker = with_dead_letters(2);
    run(&broker, "dead-letter resend readers 1");
    for arguments in ["readers 0 1", "readers 0 2", "readers 18446744073709551615", "others 0"] {
        fails(&broker, &format!("dead-letter resend {arguments}"), 1, "no dead letter at offset");
    }
    fails(&broker, "dead-letter resend readers", 2, "required");
    fails(&broker, "dead-letter resend readers 0 --all", 2, "--all");
    fails(&broker, &format!("dead-letter list {}", "g".repeat(256)), 1, "not a legal group name");
    assert_eq!((listed(&broker, ""), broker.client().bodies(RETRIES)), (vec![0], vec!["1".to_owned()]));
}

#[test]
fn a_groups_settings_are_set_one_by_one_survive_a_kill_and_go_with_the_group() {
    let mut broker = Broker::start("");
    let settings = |fifo, retries| -> [Value; 1] { [json!({"group": "g", "fifo": fifo, "max_retries": retries})] };
    assert_eq!(objects(&broker, "group configure g --fifo true"), settings(true, 16));
    assert_eq!(objects(&broker, "group configure g --max-retries 0"), settings(true, 0));
    broker.restart("");
    assert_eq!(objects(&broker, "group describe g"), settings(true, 0));
    fails(&broker, "group configure g", 2, "--fifo");
    fails(&broker, "group configure g --max-retries 65536", 2, "65535");
    let mut member = broker.client();
    member.heartbeat(json!({"clientID": "c", "consumerDataSet": [{"groupName": "g"}]}));
    fails(&broker, "group delete g", 1, "has members");
    member.ok(35, &fields![consumerGroup = "g"], &[]);
    member.call(38, &fields![consumerGroup = "g"], &[]);
    run(&broker, "group delete g");
    fails(&broker, "group delete g", 1, "no members, offsets or settings");
    assert_eq!(objects(&broker, "group configure g --max-retries 3"), settings(false, 3));
}
