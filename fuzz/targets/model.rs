//! The small parsers of text that every layer shares: properties, names, ids and receipts.

#![no_main]

use halfpipe::model::{Handle, Receipt, TxnId, names, properties};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &*String::from_utf8_lossy(bytes);

    let pairs: Vec<_> = properties::pairs(text).collect();
    let rewritten = properties::with(text, &[]);
    assert!(properties::pairs(&rewritten).eq(pairs.iter().copied()));
    for &(name, value) in pairs.iter().take(4) {
        let mut pushed = String::new();
        if properties::push(&mut pushed, name, value).is_ok() {
            assert!(properties::pairs(&pushed).eq([(name, value)]));
        }
        assert!(value.is_empty() || properties::get(text, name).is_some());
    }

    assert!(!names::excerpt(text).contains(char::is_control));
    if names::check_topic(text).is_ok() {
        assert!(names::check_group(text).is_ok() && !text.contains('/') && !matches!(text, "." | ".."));
    }

    if let Ok(txn) = text.parse::<TxnId>() {
        assert_eq!(txn.to_string(), text.to_uppercase());
    }
    if let Ok(receipt) = text.parse::<Receipt>() {
        assert_eq!(receipt.to_string().parse(), Ok(receipt));
    }
    if let [handle, end, ..] = bytes.as_chunks().0 {
        let (handle, end) = (Handle(u64::from_le_bytes(*handle)), u64::from_le_bytes(*end));
        if let Some(offset) = handle.offset_below(end) {
            assert!(offset < end && Handle::new(handle.partition(), offset) == handle);
        }
    }
});
