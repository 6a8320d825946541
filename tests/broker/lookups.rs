use crate::fields;
use crate::support::commands::objects;
use crate::support::remoting::{COMMIT, Fields, UNKNOWN, with};
use crate::support::{Broker, Frame, wait_for};

const FIND: i32 = 12;
const VIEW: i32 = 33;
const RESUME: i32 = 323;

fn by_id(sent: &Frame) -> Fields {
    fields![offset = u64::from_str_radix(&sent.fields["msgId"][16..], 16).unwrap()]
}

fn by_key(topic: &str, key: &str) -> Fields {
    fields![topic = topic, key = key, maxNum = 32, beginTimestamp = 0, endTimestamp = i64::MAX]
}

#[test]
fn a_message_is_found_by_its_offset_id_its_own_id_and_each_of_its_keys() {
    let mut broker = Broker::start("--shards 2");
    let mut client = broker.client();
    let sent = [(0, "x y"), (1, "y"), (2, "y id0")].map(|(queue, keys)| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        client.send("t", queue, &[("KEYS", keys), ("UNIQ_KEY", &format!("id{queue}"))], &queue.to_string())
    });
    broker.restart("");
    let mut client = broker.client();
    let viewed = client.ok(VIEW, &by_id(&sent[2]), &[]).records().remove(0);
    assert_eq!((viewed.text(), &*viewed.topic, viewed.queue), ("2", "t", 2));
    assert_eq!(client.ok(FIND, &by_key("t", "id2"), &[]).records()[0].physical_offset, viewed.physical_offset);
    let second = client.ok(32, &fields![topic = "t", queueId = 1], &[]).number("timestamp");
    let mut find = |key, more| client.ok(FIND, &with(by_key("t", key), more), &[]).texts();
    assert_eq!(find("y", fields![]), ["0", "1", "2"]);
    assert_eq!(find("y", fields![maxNum = 2]), ["1", "2"]);
    assert_eq!(find("y", fields![beginTimestamp = second, endTimestamp = second]), ["1"]);
    assert_eq!(find("id0", fields![_UNIQUE_KEY_QUERY = true]), ["0"]);
}

#[test]
fn a_look_up_of_what_is_not_there_says_so() {
    let broker = Broker::start("");
    let mut client = broker.client();
    client.send("t", 0, &[("KEYS", "k")], "body");
    client.half("t", "undecided", &[]);
    for offset in [1, 1 << 50, -1, i64::MAX, (1 << 62) + 77] {
        assert_eq!(client.call(VIEW, &fields![offset = offset], &[]).code, 1, "{offset}");
    }
    for (fields, code) in [
        (by_key("t", "other"), 22),
        (by_key("t", "undecided"), 22),
        (by_key("missing", "k"), 17),
        (by_key("t", &"k".repeat(40_000)), 29),
        (with(by_key("t", "k"), fields![maxNum = -1]), 29),
    ] {
        assert_eq!(client.call(FIND, &fields, &[]).code, code);
    }
    for (id, code) in [("", 29), ("zz", 29), ("7F00000100002694", 29), ("7F000001000026940000000000000000", 1)] {
        assert_eq!(client.call(RESUME, &fields![msgId = id], &[]).code, code, "{id}");
    }
}

#[test]
fn a_parked_message_is_found_where_the_stock_broker_keeps_it_and_is_checked_again_when_resumed() {
    let broker = Broker::start("--check-after 10ms --check-interval 50ms --check-max 1");
    let mut client = broker.client();
    let sent = client.half("t", "order", &[]);
    let check = client.request(39);
    client.end(&check, UNKNOWN);
    client.ok(105, &fields![topic = "TRANS_CHECK_MAX_TIME_TOPIC"], &[]);
    let parked =
        wait_for("parking", || client.call(FIND, &by_key("TRANS_CHECK_MAX_TIME_TOPIC", "order"), &[]).records().pop());
    let viewed = client.ok(VIEW, &by_id(&sent), &[]).records().remove(0);
    assert_eq!((viewed.text(), viewed.physical_offset), ("order", parked.physical_offset));
    assert!(![viewed.offset, parked.offset].contains(&sent.number("queueOffset")), "the nonce stays secret");
    let resume = fields![msgId = sent.fields["msgId"]];
    client.ok(RESUME, &resume, &[]);
    assert_eq!(objects(&broker, "txn list")[0]["state"], "pending");
    let check = client.request(39);
    client.end(&check, COMMIT);
    assert_eq!((client.bodies("t"), client.call(RESUME, &resume, &[]).code), (vec!["order".to_owned()], 1));
}
