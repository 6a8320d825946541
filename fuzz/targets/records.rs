//! The records of the log and the envelopes in them, as if any bytes had passed their checksum.

#![no_main]

use halfpipe::model::{Envelope, ShardId};
use halfpipe::state::change::Change;
use halfpipe::state::record::Record;
use halfpipe::state::{State, UnknownRecord};
use halfpipe::storage::Position;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read_envelopes(bytes);
    // What well-formed records mean is the broker's own word, so only the others are applied.
    if is_malformed(bytes) {
        let applied = State::new(ShardId(0)).apply(bytes, Position::default(), 0, &mut Vec::new());
        assert_eq!(applied, Err(UnknownRecord));
    }
});

/// Whether the bytes are bad before the first thing that they would change.
fn is_malformed(bytes: &[u8]) -> bool {
    let Some(record) = Record::decode(bytes) else { return true };
    let mut encoded = Vec::new();
    record.encode(&mut encoded);
    assert_eq!(Record::decode(&encoded), Some(record));
    match record {
        Record::Append { envelopes, .. } => read_envelopes(envelopes) == 0,
        Record::Hold { envelopes, .. } => read_envelopes(envelopes) < envelopes.len().max(1),
        // These look at the state before they look at what is in them.
        Record::Once { inner, .. } | Record::Marker { inner, .. } => {
            is_malformed(inner);
            false
        }
        Record::Change(bytes) => Change::decode(bytes).is_none(),
        _ => false,
    }
}

/// Returns how many of the bytes are envelopes.
fn read_envelopes(bytes: &[u8]) -> usize {
    let mut encoded = Vec::new();
    Envelope::all_stored(bytes).for_each(|envelope| envelope.encode(&mut encoded));
    assert!(bytes.starts_with(&encoded));
    encoded.len()
}
