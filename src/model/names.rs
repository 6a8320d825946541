//! What topics and groups may be called.

use super::{Refusal, limits};

/// With a consumer group's name behind them, these name its topics for retries and for dead letters.
pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// A connection without a login has the grants of the user with this name, if there is one.
pub const ANONYMOUS: &str = "anonymous";

/// A table, because every send has its group's name checked.
const ALLOWED: [bool; 256] = {
    let (mut allowed, mut byte) = ([false; 256], 0_u8);
    while byte < 128 {
        allowed[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'%' | b'-' | b'_' | b'|' | b'.');
        byte += 1;
    }
    allowed
};

pub fn check_topic(name: &str) -> Result<(), Refusal> {
    check("topic", name, limits::TOPIC_NAME_BYTES)
}

/// Kafka's clients take any text for a consumer group or a transactional id.
pub fn check_free(kind: &'static str, name: &str) -> Result<(), Refusal> {
    if (1..=limits::GROUP_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    let rule = "bytes without control characters";
    Err(Refusal::IllegalName { kind, name: excerpt(name), longest: limits::GROUP_NAME_BYTES, rule })
}

pub fn check_consumer_group(name: &str) -> Result<(), Refusal> {
    check_free("group", name)
}

pub fn check_client(name: &str) -> Result<(), Refusal> {
    match (1..=limits::CLIENT_NAME_BYTES).contains(&name.len()) {
        true => Ok(()),
        false => Err(Refusal::BadRequest(format!("a client id has 1 to {} bytes", limits::CLIENT_NAME_BYTES))),
    }
}

pub fn check_label(label: &str) -> Result<(), Refusal> {
    match label.len() <= limits::PROPERTY_BYTES {
        true => Ok(()),
        false => Err(Refusal::BadRequest(format!("no key or id is longer than {} bytes", limits::PROPERTY_BYTES))),
    }
}

pub fn check_group(name: &str) -> Result<(), Refusal> {
    check("group", name, limits::GROUP_NAME_BYTES)
}

pub fn check(kind: &'static str, name: &str, longest: usize) -> Result<(), Refusal> {
    if (1..=longest).contains(&name.len())
        && name.bytes().all(|byte| ALLOWED[usize::from(byte)])
        && !matches!(name, "." | "..")
    {
        return Ok(());
    }
    Err(Refusal::IllegalName { kind, name: excerpt(name), longest, rule: "letters, digits, '.', '%', '-', '_' or '|'" })
}

/// The start of a client's text, quoted and escaped, so that it is safe in an error or a log line.
pub fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(140)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// Maps a name to one of `buckets`. Stored data depends on it: it must never change.
pub fn bucket(name: &str, buckets: usize) -> usize {
    (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) % buckets as u64) as usize
}

/// Kafka's `partitionFor`, which places groups and transactional ids. Stored data depends on it.
pub fn partition_for(name: &str, slots: u32) -> u32 {
    let hash = name.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).cast_unsigned() % slots
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_has_a_name_that_rocketmq_or_kafka_allows() {
        for legal in ["orders", "%RETRY%a-b_c|9", "shop.orders", &"t".repeat(249)] {
            assert_eq!(check_topic(legal), Ok(()));
        }
        for illegal in ["", "a b", "../a", "..", "é", &"t".repeat(250)] {
            assert!(check_topic(illegal).is_err(), "{illegal}");
        }
    }

    #[test]
    fn a_refused_name_is_shown_short_and_without_control_characters() {
        let message = check_group(&"\x1b[2J\n".repeat(1000)).unwrap_err().to_string();
        assert!(message.len() < 500 && !message.contains(char::is_control), "{message}");
    }

    #[test]
    fn buckets_never_move() {
        // XXH3's published value for no input is 0x2D06800538D394C2.
        assert_eq!(bucket("", 1 << 16), 0x94C2);
        // The hash of the last is the lowest number, which has no absolute value.
        assert_eq!(["a", "😀", "polygenelubricants"].map(|name| partition_for(name, 50)), [47, 49, 0]);
    }
}
