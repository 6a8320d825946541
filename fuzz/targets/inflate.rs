//! A body that a RocketMQ producer has marked as compressed.

#![no_main]

use halfpipe::model::{Compression, Message, TagHash, limits};

/// Each with the bytes that its format starts with.
const CODECS: [(Compression, &[u8]); 3] = [
    (Compression::Zlib, b"\x78\x01"),
    (Compression::Lz4, b"\x04\x22\x4D\x18"),
    (Compression::Zstd, b"\x28\xB5\x2F\xFD"),
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, rest)) = bytes.split_first() else { return };
    let (compression, magic) = CODECS[usize::from(choice) % CODECS.len()];
    let message = Message {
        body: &[if choice < 128 { magic } else { b"" }, rest].concat(),
        compression,
        properties: "",
        tag_hash: TagHash::of(None),
        transactional: false,
        user_flag: 0,
        redeliveries: 0,
        born_at: 0,
        born_host: ([127, 0, 0, 1], 1).into(),
    };
    let mut out = Vec::new();
    let is_whole = message.inflate(&mut out);
    assert!(out.len() <= limits::INFLATED_BYTES + usize::from(!is_whole));
});
