use kafka_protocol::records::RecordBatchDecoder;

use super::*;
use crate::model::{Envelope, Message, Payload, properties};

type KeyAndValue<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

const PRODUCER: ProducerEpoch = ProducerEpoch { id: 7, epoch: 1 };

/// Record `n` has the timestamp 1000 + `n`.
fn batch(codec: Codec, records: &[KeyAndValue<'_>]) -> Vec<u8> {
    let mut plain = Vec::new();
    let mut writer = BatchWriter::new(&mut plain, 1000).in_transaction(PRODUCER).from_sequence(0);
    for (delta, &(key, value)) in (0..).zip(records) {
        writer.push(delta, 1000 + i64::from(delta), key, value, [(&b"TAGS"[..], &b"t"[..])].into_iter());
    }
    writer.serve(0);
    compressed(codec, &plain[..Batch::HEADER_BYTES], &plain[Batch::HEADER_BYTES..])
}

fn compressed(codec: Codec, header: &[u8], records: &[u8]) -> Vec<u8> {
    let mut bytes = header.to_vec();
    codec.deflate(records, &mut bytes);
    changed(&bytes, |header| header.attributes |= codec as u16)
}

fn changed(bytes: &[u8], change: impl FnOnce(&mut Header)) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    change(Header::of(&mut bytes));
    finish(&mut bytes);
    bytes
}

fn stored(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Batch::check(bytes).unwrap().store(3, None, &mut out);
    out
}

fn refusal(bytes: &[u8]) -> String {
    Batch::check(bytes).err().unwrap().to_string()
}

const THREE: &[KeyAndValue<'_>] = &[(Some(b"a"), Some(b"1")), (None, Some(b"")), (Some(b"b"), None)];

#[test]
fn another_implementation_reads_what_is_written() {
    let (mut bytes, mut marker) = (batch(Codec::None, THREE), Vec::new());
    Batch::write_marker(&mut marker, PRODUCER, Outcome::Committed, 9, 2000);
    Batch::stored(&marker).unwrap().serve(3, &mut bytes);
    let sets = RecordBatchDecoder::decode_all(&mut &bytes[..]).unwrap();
    let records = sets.iter().flat_map(|set| &set.records);
    let read: Vec<_> =
        records.map(|it| (it.offset, it.timestamp, it.control, it.key.as_deref(), it.value.as_deref())).collect();
    let written = (0..).zip(THREE).map(|(offset, &(key, value))| (offset, 1000 + offset, false, key, value));
    let marker = (3, 2000, true, Some(&[0, 0, 0, 1][..]), Some(&[0, 0, 0, 0, 0, 9][..]));
    assert_eq!(read, Vec::from_iter(written.chain([marker])));
}

#[test]
fn a_batch_of_any_codec_is_served_as_it_came_and_keeps_its_offsets_through_compaction() {
    for codec in Codec::ALL {
        let (sent, mut served) = (batch(codec, THREE), Vec::new());
        let stored = stored(&sent);
        Batch::stored(&stored).unwrap().serve(0, &mut served);
        assert_eq!(served, sent, "{codec:?}");
        let kept = Batch::stored(&stored).unwrap().retain(|record| record.key.is_none()).unwrap();
        let kept = Batch::stored(&kept).unwrap();
        let deltas: Vec<_> = kept.records(&kept.inflate()).map(|record| record.offset_delta).collect();
        assert_eq!((kept.offsets(), kept.codec(), kept.max_timestamp(), deltas), (3, Some(codec), 1001, vec![1]));
        assert!(kept.retain(|_| false).is_none());
    }
}

#[test]
fn snappy_comes_in_javas_blocks_too() {
    let plain = batch(Codec::None, THREE);
    let (header, records) = plain.split_at(Batch::HEADER_BYTES);
    let mut bytes = [header, b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"].concat();
    for block in records.chunks(10).map(|part| snap::raw::Encoder::new().compress_vec(part).unwrap()) {
        bytes.extend([&(block.len() as u32).to_be_bytes()[..], &block].concat());
    }
    let bytes = changed(&bytes, |header| header.attributes |= Codec::Snappy as u16);
    assert_eq!(&*Batch::check(&bytes).unwrap().batch.inflate(), records);
}

#[test]
fn what_lies_about_itself_is_refused_by_name() {
    let good = batch(Codec::None, THREE);
    let counted =
        |count: i32| changed(&good, |it| (it.count, it.last_offset_delta) = (count.into(), (count - 1).into()));
    let cases = [
        (good[..good.len() - 1].to_vec(), "shorter than its length"),
        ([&good[..good.len() - 1], b"x"].concat(), "checksum"),
        (good.repeat(2), "exactly one batch"),
        (counted(4), "record 3 is missing"),
        (counted(2), "more records than its count"),
        (counted(0), "must be positive"),
        (counted(i32::MAX), "too many records"),
        (changed(&good, |it| it.magic = 1), "only version 2"),
        (changed(&good, |it| it.attributes |= CONTROL), "only a broker"),
        (changed(&good, |it| it.attributes |= 5), "codec is unknown"),
        (changed(&good, |it| it.attributes |= 1), "do not inflate"),
        (changed(&good, |it| it.base_sequence = (-1).into()), "needs an epoch and a sequence"),
        (changed(&good, |it| it.producer_id = (-1).into()), "needs a producer id"),
    ];
    cases.iter().for_each(|(bytes, cause)| assert!(refusal(bytes).contains(cause), "{}", refusal(bytes)));
    for codec in &Codec::ALL[1..] {
        let bomb = compressed(*codec, &good[..Batch::HEADER_BYTES], &vec![0; limits::INFLATED_BYTES + 1]);
        assert!(refusal(&bomb).contains("inflated records may have at most"), "{codec:?}");
    }
}

#[test]
fn the_greatest_timestamp_is_put_right_and_finds_its_record() {
    let stored = stored(&changed(&batch(Codec::Zstd, THREE), |header| header.max_timestamp = 0.into()));
    let first = |from, timestamp| Payload::stored(&stored).first_since((10, 0), from, timestamp);
    assert_eq!(
        [first(0, 0), first(0, 1002), first(11, 0), first(0, 1003)],
        [Some((10, 1000)), Some((12, 1002)), Some((11, 1001)), None]
    );
}

#[test]
fn a_record_becomes_a_message_with_all_that_text_can_hold_and_says_when_that_is_not_all() {
    let large = vec![b'x'; 40_000];
    let bytes =
        stored(&batch(Codec::None, &[(Some(b"k"), Some(b"v")), (Some(&[0, 1, 255]), None), (Some(&large), None)]));
    let batch = Batch::stored(&bytes).unwrap();
    let convert = |record| {
        let mut out = Vec::new();
        batch.write_envelope(&record, &mut String::new(), &mut out);
        let Envelope { partition, message, .. } = Envelope::stored(&out);
        format!("{partition} {:?} {:?}", message.body, Vec::from_iter(properties::pairs(message.properties)))
    };
    let expected = [
        r#"3 [118] [("KEYS", "k"), ("TAGS", "t")]"#,
        r#"3 [] [("KEYS.base64", "AAH/"), ("TAGS", "t")]"#,
        r#"3 [] [("TAGS", "t"), ("HALFPIPE_INCOMPLETE", "true")]"#,
    ];
    assert_eq!(Vec::from_iter(batch.records(&batch.inflate()).map(convert)), expected);
}

#[test]
fn a_message_becomes_a_record_without_rocketmqs_own_properties() {
    let (mut bytes, properties) = (Vec::new(), "KEYS\u{1}k\u{2}TAGS\u{1}t\u{2}PGROUP\u{1}g\u{2}mine\u{1}1\u{2}");
    let mut writer = BatchWriter::new(&mut bytes, 5);
    [false, true].into_iter().zip(0..).for_each(|(compacted, delta)| {
        writer.push_message(delta, 5, &Message { properties, ..Message::plain(b"") }, compacted);
    });
    writer.serve(0);
    let batch = Batch::check(&bytes).unwrap().batch;
    let read = |it: Record<'_>| {
        format!("{:?} {:?} {:?}", it.key, it.value, Vec::from_iter(it.headers().map(|(name, _)| name.len())))
    };
    assert_eq!(
        Vec::from_iter(batch.records(&batch.inflate()).map(read)),
        ["Some([107]) Some([]) [4, 4]", "Some([107]) None [4, 4]"]
    );
}
