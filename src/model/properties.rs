//! A message's properties, as one text: name, U+0001, value, U+0002, and so on.

use super::Refusal;
use super::names::excerpt;

pub const MESSAGE_ID: &str = "UNIQ_KEY";
pub const TAG: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const ORDER_KEY: &str = "HALFPIPE_ORDER_KEY";
pub const DELAY_MS: &str = "HALFPIPE_DELAY_MS";
/// Of a retry or a dead letter: the topic and the id of the message that it is a copy of.
pub const FIRST_TOPIC: &str = "RETRY_TOPIC";
pub const FIRST_ID: &str = "ORIGIN_MESSAGE_ID";

const AFTER_NAME: u8 = 1;
const AFTER_VALUE: u8 = 2;

pub fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut start = 0;
    memchr::memchr_iter(AFTER_VALUE, text.as_bytes()).chain([text.len()]).filter_map(move |end| {
        let pair = &text[std::mem::replace(&mut start, end + 1)..end];
        let name_end = pair.bytes().position(|byte| byte == AFTER_NAME)?;
        Some((&pair[..name_end], &pair[name_end + 1..]))
    })
}

/// Where a name repeats the last value counts, and an empty one is none, as in RocketMQ's clients.
pub fn get<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    pairs(text).filter(|(other, value)| *other == name && !value.is_empty()).map(|(_, value)| value).last()
}

/// What a message can be looked up by: its id, its key, and the words of that, as RocketMQ's clients join keys by spaces.
pub fn for_each_label(text: &str, mut each: impl FnMut(&str)) {
    for (name, value) in pairs(text).filter(|(name, value)| matches!(*name, MESSAGE_ID | KEYS) && !value.is_empty()) {
        each(value);
        if name == KEYS && value.contains(' ') {
            value.split(' ').filter(|key| !key.is_empty()).take(super::limits::KEYS).for_each(&mut each);
        }
    }
}

pub fn has_label(text: &str, wanted: &str) -> bool {
    let mut found = false;
    for_each_label(text, |label| found |= label == wanted);
    found
}

/// Those that are no user's: they have a field of their own, or are part of RocketMQ's protocol.
pub fn is_reserved(name: &str) -> bool {
    matches!(name, MESSAGE_ID | TAG | KEYS | ORDER_KEY | DELAY_MS | "WAIT" | "DELAY" | "TRAN_MSG" | "PGROUP")
}

/// Clients set the first after a send, and tracing agents set the others anew for each attempt.
pub fn may_change_on_retry(name: &str) -> bool {
    matches!(name, "__transactionId__" | "traceparent" | "tracestate" | "b3" | "uber-trace-id")
        || ["sw8", "X-B3-", "x-datadog-"].iter().any(|prefix| name.starts_with(prefix))
}

pub fn push(text: &mut String, name: &str, value: &str) -> Result<(), Refusal> {
    if [name, value].iter().any(|part| memchr::memchr2(AFTER_NAME, AFTER_VALUE, part.as_bytes()).is_some()) {
        return Err(Refusal::IllegalMessage(format!("property {} contains U+0001 or U+0002", excerpt(name))));
    }
    text.extend([name, "\u{1}", value, "\u{2}"]);
    Ok(())
}

/// `text` with the `additions`, which replace properties of the same names. If they do not fit, `text` as it is.
pub fn with(text: &str, additions: &[(&str, &str)]) -> String {
    let kept = pairs(text).filter(|(name, _)| additions.iter().all(|(added, _)| added != name));
    let mut joined = String::with_capacity(text.len() + 64);
    for (name, value) in kept.chain(additions.iter().copied()) {
        joined.extend([name, "\u{1}", value, "\u{2}"]);
    }
    if joined.len() <= super::limits::PROPERTY_BYTES { joined } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_separator_is_optional_and_broken_pairs_are_passed_over() {
        let found: Vec<_> = pairs("a\u{1}é\u{2}broken\u{2}empty\u{1}\u{2}\u{2}b\u{1}2").collect();
        assert_eq!(found, [("a", "é"), ("empty", ""), ("b", "2")]);
        assert_eq!(pairs("").count(), 0);
    }

    #[test]
    fn additions_replace_their_namesakes_unless_they_do_not_fit() {
        assert_eq!(with("a\u{1}1\u{2}b\u{1}2", &[("a", "3")]), "b\u{1}2\u{2}a\u{1}3\u{2}");
        let full = format!("a\u{1}{}", "x".repeat(32_765));
        assert_eq!(with(&full, &[("b", "2")]), full);
    }
}
