use halfpipe::client::Message;

use super::*;
use crate::support::native::read_all;
use crate::support::remoting::COMMIT;
use crate::support::wait_for;

#[test]
fn a_repeated_batch_is_stored_once_also_after_a_crash_and_a_gap_is_refused() {
    let (mut broker, mut client) = start("");
    let producer = client.init(None, 0, false);
    (0..6).for_each(|number| {
        assert_eq!(client.produce(&producer, 1, 2 * number, &["a", "b"]), Ok(2 * i64::from(number)))
    });
    broker.restart("");
    let mut client = broker.kafka();
    let sent = [2, 10, 0, 13].map(|sequence| client.produce(&producer, 1, sequence, &["a", "b"]));
    assert_eq!(
        sent,
        [Ok(2), Ok(10), refused(Error::OutOfOrderSequenceNumber), refused(Error::OutOfOrderSequenceNumber)]
    );
    let raised = Producer { epoch: 1, ..producer.clone() };
    let sent =
        [(&raised, 12), (&raised, 0), (&producer, 12)].map(|(by, sequence)| client.produce(by, 1, sequence, &["c"]));
    assert_eq!(sent, [refused(Error::OutOfOrderSequenceNumber), Ok(12), refused(Error::InvalidProducerEpoch)]);
    assert_ne!(client.init(None, 0, false).id, producer.id);
}

#[test]
fn requests_that_do_not_wait_for_each_other_are_answered_in_order_and_see_those_before() {
    let (_broker, mut client) = start("");
    let request = |number: i32| {
        NOBODY.request([(number % 3, batch(&NOBODY.records(-1, &["v"]))), (9, batch(&NOBODY.records(-1, &["v"])))])
    };
    client.post(9, &NOBODY.request([(0, batch(&NOBODY.records(-1, &["v"])))]).with_acks(0));
    client.skip_response();
    (1..60).for_each(|number| client.post(3 + number as i16 % 10, &request(number)));
    client.post(4, &fetch_request(&[(2, 0)], false, 0));
    for number in 1..60 {
        let results =
            client.response::<ProduceResponse>(3 + number as i16 % 10).responses.remove(0).partition_responses;
        assert_eq!(
            (results[0].base_offset, results[1].error_code),
            (number / 3, Error::UnknownTopicOrPartition.code())
        );
    }
    assert_eq!(records(&client.response::<FetchResponse>(4).responses[0].partitions[0]).len(), 20);
}

#[test]
fn every_version_of_fetch_keeps_to_its_limits_and_starves_no_partition() {
    let (_broker, mut client) = start("");
    let large = "x".repeat(5000);
    (0..6).for_each(|number| _ = client.produce(&NOBODY, number % 3, -1, &[&large]).unwrap());
    let id = client.call(12, &MetadataRequest::default().with_topics(None)).topics[0].topic_id;
    for version in 4..=17 {
        let mut request = fetch_request(&[(0, 0), (1, 0), (2, 0), (0, 3)], true, 0).with_max_bytes(1);
        request.topics[0].topic_id = id;
        let mut counts = [0; 3];
        for _ in 0..3 {
            let partitions = client.call(version, &request).responses.remove(0).partitions;
            (0..3).for_each(|number| counts[number] += records(&partitions[number]).len());
            assert_eq!((partitions[0].high_watermark, partitions[3].error_code), (2, Error::OffsetOutOfRange.code()));
        }
        assert_eq!(counts, [1; 3], "version {version}");
    }
    let unknown = client.call(13, &fetch_request(&[(0, 0)], true, 300_000));
    assert_eq!(unknown.responses[0].partitions[0].error_code, Error::UnknownTopicId.code());
}

#[test]
fn a_timestamp_finds_its_record_sealed_or_not_and_deleted_records_stay_deleted() {
    let (mut broker, mut client) = start("--segment-size 64KiB");
    let (filler, timestamp) = ("x".repeat(1000), |offset: i64| if offset == 100 { 9000 } else { 10 * offset });
    for first in (0..300).step_by(3) {
        let mut records = NOBODY.records(-1, &[&*filler; 3]);
        (first..).zip(&mut records).for_each(|(offset, record)| record.timestamp = timestamp(offset));
        client.send(&NOBODY, 0, batch(&records)).unwrap();
    }
    wait_for("segments", || (broker.files("messages").len() > 1).then_some(()));
    let found = [0, 35, 2000, 9001, -3].map(|timestamp| client.offset_at(0, timestamp, true));
    assert_eq!(found, [(0, 0), (4, 40), (100, 9000), (-1, -1), (100, 9000)]);

    let partition = delete_records_request::DeleteRecordsPartition::default();
    let partitions = [101, 50, 301].map(|offset| partition.clone().with_offset(offset)).into();
    let topic =
        delete_records_request::DeleteRecordsTopic::default().with_name(text(TOPIC)).with_partitions(partitions);
    let results = client.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic])).topics.remove(0).partitions;
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| (it.low_watermark, it.error_code))),
        [(101, 0), (101, 0), (-1, 1)]
    );
    broker.restart("");
    let mut client = broker.kafka();
    assert_eq!([0, 2985].map(|timestamp| client.offset_at(0, timestamp, true)), [(101, 1010), (299, 2990)]);
    assert_eq!(
        (client.fetch(0, 100, true).error_code, client.read(0, true).len()),
        (Error::OffsetOutOfRange.code(), 199)
    );
    assert_eq!(broker.client().bodies(TOPIC).len(), 199);
}

#[test]
fn compaction_keeps_the_latest_committed_record_of_each_key() {
    let broker = Broker::start("--segment-size 64KiB");
    let mut client = broker.kafka();
    client.create(1, &[("cleanup.policy", "compact"), ("retention.ms", "1")]);
    assert_eq!(client.produce(&NOBODY, 0, -1, &["no key"]), refused(Error::InvalidRecord));
    let (mut producer, filler) = (client.init(Some("prices"), 60_000, true), format!("filler:{}", "x".repeat(9000)));
    for (values, commits) in
        [(["a:1", "b:1", "c:1"], true), (["a:2", "a:3", "d:1"], true), (["a:4", "b:2", "e:1"], false)]
    {
        client.write(&producer, 0, 0, &values);
        producer = client.end(&producer, commits).unwrap();
    }
    let left = wait_for("a pass", || {
        client.produce(&NOBODY, 0, -1, &[&filler]).unwrap();
        Some(Vec::from_iter(client.read(0, true).into_iter().take(4).map(|it| it.offset)))
            .filter(|offsets| offsets[0] > 0)
    });
    assert_eq!(
        (left, &client.values(0, true)[..4]),
        (vec![1, 2, 5, 6], &["b:1", "c:1", "a:3", "d:1"].map(String::from)[..])
    );
}

#[tokio::test]
async fn each_protocol_reads_the_others_keys_tags_and_properties() {
    let broker = Broker::start("");
    let (mut client, mut stock, native) = (broker.kafka(), broker.client(), broker.connect().await);
    client.create(1, &[]);
    let mut sent = NOBODY.records(-1, &["k:tagged", "bare"]);
    sent[0].headers.extend([(text("TAGS"), Some("t".into())), (text("mine"), Some("1".into()))]);
    client.send(&NOBODY, 0, batch(&sent)).unwrap();
    stock.half(TOPIC, "undecided", &[]);
    let half = stock.half(TOPIC, "committed", &[("KEYS", "k"), ("TAGS", "t"), ("mine", "1")]);
    stock.end(&half, COMMIT);

    let read = client.read(0, true).pop().unwrap();
    assert_eq!((read.offset, read.key, read.value), (2, Some("k".into()), Some("committed".into())));
    assert!(sent[0].headers.iter().all(|(name, value)| read.headers[name] == *value));
    let expected = Message::new(TOPIC, "k:tagged").with_key("k").with_tag("t").with_property("mine", "1");
    assert_eq!(read_all(&native, TOPIC).await[0].message, expected);
    let mut tagged = native.consumer([TOPIC]).tags("t").subscribe().await.unwrap();
    assert_eq!([tagged.recv().await.unwrap().offset, tagged.recv().await.unwrap().offset], [0, 2]);
    assert_eq!(stock.bodies(TOPIC), ["bare", "committed", "k:tagged"]);
}

#[test]
fn a_fetch_session_names_only_what_has_changed_and_ends_at_a_wrong_epoch() {
    let (broker, mut client) = start("");
    let producer = client.init(None, 0, false);
    let mut reader = broker.kafka();
    let mut fetch = |(id, epoch), from: &[(i32, i64)], forgotten: &[i32]| {
        let gone = fetch_request::ForgottenTopic::default().with_topic(text(TOPIC)).with_partitions(forgotten.into());
        let request = fetch_request(from, true, 0).with_session_id(id).with_session_epoch(epoch);
        let response = reader.call(12, &request.with_forgotten_topics_data(vec![gone]));
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let named = partitions.map(|it| (it.partition_index, it.error_code, records(it).len()));
        (response.error_code, response.session_id, Vec::from_iter(named))
    };
    let (_, id, named) = fetch((0, 0), &[(1, 0), (0, 0)], &[]);
    assert_eq!((id > 0, named), (true, vec![(1, 0, 0), (0, 0, 0)]));
    assert_eq!(fetch((id, 1), &[], &[]), (0, id, vec![]));
    client.produce(&producer, 1, 0, &["a", "b"]).unwrap();
    // Records come again until the reader has moved on, as it may have dropped them.
    assert_eq!([2, 3].map(|epoch| fetch((id, epoch), &[], &[]).2), [[(1, 0, 2)]; 2]);
    assert_eq!(fetch((id, 4), &[(1, 2), (2, 0)], &[0]).2, [(2, 0, 0)]);
    client.produce(&producer, 0, 0, &["c"]).unwrap();
    let out_of_range = (2, Error::OffsetOutOfRange.code(), 0);
    assert_eq!([fetch((id, 5), &[(2, 9)], &[]).2, fetch((id, 6), &[], &[]).2], [[out_of_range]; 2]);
    assert_eq!(fetch((id, 6), &[], &[]), (Error::InvalidFetchSessionEpoch.code(), 0, vec![]));
    assert_eq!(fetch((id, 7), &[], &[]), (Error::FetchSessionIdNotFound.code(), 0, vec![]));
    assert_eq!(fetch((id, -1), &[(0, 0)], &[]), (0, 0, vec![(0, 0, 1)]));
}
