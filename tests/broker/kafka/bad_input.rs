use std::io::Write;

use bytes::BufMut;

use super::*;

/// With a new length and checksum.
fn resealed(mut batch: Vec<u8>) -> Vec<u8> {
    let (length, checksum) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

#[test]
fn a_bad_batch_gets_kafkas_error_and_no_offset_and_nothing_is_appended() {
    let (broker, mut client) = start("");
    let good = batch(&NOBODY.records(-1, &["a", "b"])).to_vec();
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let bomb = [&with(22, &[4])[..61], &zstd::encode_all(&vec![0; 200 << 20][..], 1).unwrap()].concat();
    let stranger = Producer { name: Some("nobody's".to_owned()), id: 5, epoch: 0, is_new: true };
    let cases = [
        (with(70, b"x"), Error::CorruptMessage),
        (good[..30].to_vec(), Error::CorruptMessage),
        (Vec::new(), Error::CorruptMessage),
        (resealed(with(57, &3_i32.to_be_bytes())), Error::InvalidRecord),
        (
            resealed([&with(23, &2_i32.to_be_bytes())[..57], &3_i32.to_be_bytes(), &good[61..]].concat()),
            Error::InvalidRecord,
        ),
        (with(16, &[1]), Error::InvalidRecord),
        (resealed(bomb), Error::MessageTooLarge),
        (batch(&NOBODY.records(-1, &[&"x".repeat(5 << 20)])).to_vec(), Error::MessageTooLarge),
        (batch(&stranger.records(0, &["a"])).to_vec(), Error::InvalidProducerIdMapping),
    ];
    for (index, (bytes, error)) in cases.into_iter().enumerate() {
        assert_eq!(client.send(&stranger, 0, bytes.into()), refused(error), "case {index}");
    }
    let response = client.call(9, &NOBODY.request([(0, good.clone().into())]).with_acks(2));
    assert_eq!(response.responses[0].partition_responses[0].error_code, Error::InvalidRequiredAcks.code());
    assert_eq!(client.offset_at(0, -1, false).0, 0);
    broker.logged("does not match its checksum");

    client.post(9, &NOBODY.request([(0, with(70, b"x").into())]).with_acks(0));
    assert!(client.read_frame().is_err(), "without acks, only the connection's end can tell");
}

#[test]
fn an_unknown_api_or_version_gets_kafkas_error() {
    let (broker, mut client) = start("");
    client.post_bytes(18, 99, 2, &[]);
    let versions = client.response::<ApiVersionsResponse>(0);
    assert!(
        versions.error_code == Error::UnsupportedVersion.code() && versions.api_keys.iter().any(|it| it.api_key == 18)
    );
    assert_eq!(client.call(3, &ApiVersionsRequest::default()).finalized_features[0].max_version_level, 2);
    let mut old = vec![0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, TOPIC.len() as u8];
    old.put_slice(TOPIC.as_bytes());
    [1, 0, 0].into_iter().for_each(|number| old.put_i32(number));
    client.post_bytes(0, 0, 1, &old);
    assert!(client.read_frame().unwrap().ends_with(&[&[0, 35][..], &[0xFF; 8]].concat()));
    for (key, version) in [(29, 1), (999, 0), (3, 99), (1, -1)] {
        let mut client = broker.kafka();
        client.post_bytes(key, version, 1, &[]);
        assert_eq!(client.read_frame().unwrap(), [0, 0, 0, 1, 0, 35][..]);
        assert!(client.read_frame().is_err());
        broker.logged(&format!("version {version} of Kafka's API {key} is not supported"));
    }
}

#[test]
fn a_frame_that_is_too_long_or_malformed_closes_only_its_connection() {
    let (broker, mut client) = start("");
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0x16, 3, 1, 2, 0, 1, 0, 1], &[0xFF; 16], &[0, 0, 0, 2, 0, 3]] {
        let mut stranger = broker.kafka();
        stranger.stream.write_all(bytes).unwrap();
        assert!(stranger.read_frame().is_err());
    }
    broker.logged("is the client speaking TLS or another protocol?");
    for (key, version) in [(0, 3), (1, 4), (3, 1), (11, 0)] {
        let mut liar = broker.kafka();
        liar.post_bytes(key, version, 1, &[0x7F; 40]);
        assert!(liar.read_frame().is_err());
    }
    broker.logged("version 1 of a Metadata request is malformed");
    assert_eq!(client.produce(&NOBODY, 0, -1, &["still served"]), Ok(0));
}

#[test]
fn what_a_small_request_repeats_or_inflates_is_bounded() {
    let (_broker, mut client) = start("");
    let producer = client.init(Some("payments"), 60_000, false);
    let long = metadata_request::MetadataRequestTopic::default().with_name(Some(text(&"t".repeat(249))));
    let repeats = (0..100).map(|id| long.clone().with_topic_id(uuid::Uuid::from_u128(id)));
    let request = MetadataRequest::default().with_topics(Some(repeats.collect())).with_allow_auto_topic_creation(true);
    assert_eq!(client.call(12, &request).topics.len(), 1);

    let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default().with_name(long.name.unwrap());
    let request = AddPartitionsToTxnRequest::default().with_v3_and_below_transactional_id(text("payments"));
    let request = request.with_v3_and_below_producer_id(producer.id.into());
    let response = client.call(3, &request.with_v3_and_below_topics(vec![topic.with_partitions(vec![0; 40_000])]));
    let error = response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code;
    assert_eq!(error, Error::MessageTooLarge.code());

    let large = batch(&NOBODY.records(-1, &[&"x".repeat(7 << 20)]));
    let packed = resealed([&large[..22], &[4], &large[23..61], &zstd::encode_all(&large[61..], 1).unwrap()].concat());
    let response = client.call(9, &NOBODY.request(vec![(0, packed.into()); 1000]));
    assert_eq!(response.responses[0].partition_responses.iter().filter(|it| it.error_code == 0).count(), 19);
}
