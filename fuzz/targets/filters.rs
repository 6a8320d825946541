//! Any text as a filter of either language, and any properties against it.

#![no_main]

use halfpipe::model::{Compression, Filter, FilterLanguage, Message, TagHash, properties};
use halfpipe_fuzz::draw::Draw;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut draw = Draw(bytes);
    let pair = |draw: &mut Draw<'_>| {
        format!("{}\u{1}{}", draw.text(&["a", "b", properties::TAG]), draw.text(&["a", "1", "-2.5", "true", ""]))
    };
    let (text, expression) = (draw.few(pair).join("\u{2}"), String::from_utf8_lossy(draw.0));
    let tag = TagHash::of(properties::get(&text, properties::TAG));
    let message = Message {
        body: b"",
        compression: Compression::None,
        properties: &text,
        tag_hash: tag,
        transactional: false,
        user_flag: 0,
        redeliveries: 0,
        born_at: 0,
        born_host: ([0; 4], 0).into(),
    };
    let passes = |language, expression: &str| {
        let filter = Filter::parse(language, expression).ok()??;
        let passes = filter.passes(&message);
        assert!(!passes || (filter.may_pass(tag) && filter.bits() & tag.bit() != 0), "the index rules it out");
        Some(passes)
    };
    passes(FilterLanguage::Tags, &expression);
    if let Some(plain) = passes(FilterLanguage::Sql, &expression) {
        // A comment at its end stops at the line break. Either may be too deep.
        assert_ne!(passes(FilterLanguage::Sql, &format!("({expression}\n)")), Some(!plain));
        assert!(!plain || passes(FilterLanguage::Sql, &format!("NOT ({expression}\n)")) != Some(true));
    }
});
