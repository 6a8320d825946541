use bytes::BufMut;

use crate::fields;
use crate::support::remoting::{GROUP, properties, put_sized, send_fields, with};
use crate::support::{Broker, Client};

pub fn batch(messages: &[(&str, &[(&str, &str)])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, (body, pairs)) in messages.iter().enumerate() {
        let properties = properties(pairs);
        [22 + body.len() + properties.len(), 0, 0, index].into_iter().for_each(|number| out.put_u32(number as u32));
        put_sized(&mut out, 4, body.as_bytes());
        put_sized(&mut out, 2, properties.as_bytes());
    }
    out
}

fn broker_address(client: &mut Client, topic: &str) -> String {
    let route = client.ok(105, &fields![topic = topic], &[]).json();
    assert_eq!(route["queueDatas"][0]["writeQueueNums"], 4);
    route["brokerDatas"][0]["brokerAddrs"]["0"].as_str().unwrap().to_owned()
}

#[test]
fn a_topic_is_created_by_its_first_send_and_kept() {
    let mut broker = Broker::start("");
    let mut client = broker.client();
    assert_eq!(client.call(105, &fields![topic = "orders"], &[]).code, 17);
    assert_eq!(broker_address(&mut client, "TBW102"), broker.address.to_string());
    let sent: Vec<_> = (0..50).map(|n| client.post(310, &send_fields("orders", 2, &[]), &[n])).collect();
    let offsets: Vec<_> = sent.into_iter().map(|opaque| client.reply(opaque).number("queueOffset")).collect();
    assert!(offsets.into_iter().eq(0..50), "sends that wait for their topic keep their order");

    broker.restart("--auto-create-topics false --advertise broker.example");
    let mut client = broker.client();
    assert_eq!(broker_address(&mut client, "orders"), format!("broker.example:{}", broker.address.port()));
    assert_eq!(client.call(105, &fields![topic = "TBW102"], &[]).code, 17);
    assert_eq!(client.call(310, &send_fields("another", 0, &[]), b"body").code, 17);
    assert_eq!(client.send("orders", 2, &[], "body").number("queueOffset"), 50);
}

#[test]
fn a_message_comes_back_whole_from_the_cache_and_from_the_disk() {
    let mut broker = Broker::start("");
    let body: Vec<u8> = (0..4 << 20).map(|index: u32| (index % 251) as u8).collect();
    let long = "é".repeat(16_000);
    let properties = properties(&[("TAGS", "a"), ("long", &long)]);
    let fields =
        fields![producerGroup = GROUP, topic = "t", queueId = 1, sysFlag = 0x101, flag = -5, bornTimestamp = 77];
    let sent = broker.client().ok(10, &with(fields, fields![properties = properties]), &body);
    broker.client().send("t", -1, &[], "");
    for _ in 0..2 {
        let mut records = broker.client().read_all("t");
        records.sort_by_key(|record| record.body.len());
        let [empty, record] = &records[..] else { panic!() };
        assert!(empty.body.is_empty() && record.body == body && record.properties["long"] == long);
        assert_eq!(
            (record.queue, record.offset, record.system_flag, record.flag, record.born_at),
            (1, 0, 0x101, -5, 77)
        );
        assert!(sent.fields["msgId"].ends_with(&format!("{:016X}", record.physical_offset)));
        broker.restart("");
    }
}

#[test]
fn a_batch_gets_consecutive_offsets_and_an_id_for_each_message() {
    let broker = Broker::start("");
    let mut client = broker.client();
    client.send("t", 3, &[], "first");
    let body = batch(&[("a", &[("TAGS", "x")]), ("b", &[]), ("c", &[("TRAN_MSG", "true")])]);
    let sent = client.ok(320, &with(send_fields("t", 3, &[]), fields![m = true]), &body);
    let records = &client.read_all("t")[1..];
    let found: Vec<_> =
        records.iter().map(|record| (record.offset, record.text(), record.flag, record.properties.len())).collect();
    assert_eq!((found, sent.number("queueOffset")), (vec![(1, "a", 0, 1), (2, "b", 1, 0), (3, "c", 2, 1)], 1));
    let ids: Vec<_> = sent.fields["msgId"].split(',').map(|id| u64::from_str_radix(&id[16..], 16).unwrap()).collect();
    assert_eq!(ids, records.iter().map(|record| record.physical_offset).collect::<Vec<_>>());
}

#[test]
fn a_one_way_send_just_before_a_close_is_kept() {
    let broker = Broker::start("");
    broker.client().try_post(310, 2, &send_fields("t", 0, &[]), b"last words").unwrap();
    crate::support::wait_for("the message", || (broker.client().bodies("t") == ["last words"]).then_some(()));
}

#[test]
fn a_log_that_spans_many_files_reads_back_after_a_restart() {
    let mut broker = Broker::start("--shards 1 --cache-size 1MiB");
    let mut client = broker.client();
    for number in 0..14 {
        client.ok(310, &send_fields("t", 0, &[]), &vec![number; 3 << 20]);
    }
    for _ in 0..2 {
        let records = broker.client().read_all("t");
        assert!(records.len() == 14 && records.iter().all(|record| record.body == vec![record.offset as u8; 3 << 20]));
        broker.restart("");
    }
}
