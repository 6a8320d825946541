//! A Kafka batch whose length and checksum are right. What passes the check must bear all that is done with it later.

#![no_main]

use halfpipe::model::batch::Codec;
use halfpipe::model::{Batch, Envelope, Payload};

/// What each codec's bytes start with, Java's form of snappy too.
const STARTS: [&[u8]; 5] =
    [b"", b"\x1F\x8B\x08\0\0\0\0\0\0\0", b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", b"\x04\x22\x4D\x18", b"\x28\xB5\x2F\xFD"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let &[codec, form, count, ref records @ ..] = bytes else { return };
    let (codec, mut batch) =
        (usize::from(codec) % Codec::ALL.len(), [&[0; 43][..], &[0xFF; 14], &[0, 0, 0, count]].concat());
    (batch[16], batch[22], batch[26]) = (2, codec as u8, count.wrapping_sub(1));
    match form % 4 {
        0 => Codec::ALL[codec].deflate(records, &mut batch),
        1 => batch.extend([STARTS[codec], records].concat()),
        2 => batch.extend(records),
        _ => batch = [&batch[..21], records].concat(),
    }
    let (length, checksum) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    let (Ok(checked), mut stored, mut served) = (Batch::check(&batch), Vec::new(), Vec::new()) else { return };

    checked.store(0, None, &mut stored);
    let (batch, payload) = (Batch::stored(&stored).unwrap(), Payload::stored(&stored));
    batch.serve(0, &mut served);
    assert!(Batch::check(&served).is_ok());
    payload.for_each_label(|_| {});
    assert!(payload.first_since((0, 0), 0, payload.timestamp(0)).is_some() || batch.max_timestamp() < 0);
    for record in batch.records(&batch.inflate()) {
        let mut envelope = Vec::new();
        batch.write_envelope(&record, &mut String::new(), &mut envelope);
        assert_eq!(Envelope::stored(&envelope).message.body, record.value.unwrap_or_default());
    }
    let kept = batch.retain(|record| record.offset_delta % 2 == 0).unwrap();
    let kept = Batch::stored(&kept).unwrap();
    assert_eq!(kept.records(&kept.inflate()).count() as u32, batch.offsets().div_ceil(2));
});
