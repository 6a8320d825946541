//! Reading what a producer sends: the message, and what its properties ask of the broker.

use bytes::Buf;

use super::codes::system_flag;
use super::frame::take_sized;
use crate::broker::{Labels, Outgoing};
use crate::model::names::excerpt;
use crate::model::{Compression, Message, Millis, Refusal, TagHash, delay_of_level, limits, properties};
use crate::runtime::wall_time;

pub fn compression(flag: u32) -> Result<Compression, Refusal> {
    match flag & system_flag::CODEC {
        _ if flag & system_flag::COMPRESSED == 0 => Ok(Compression::None),
        0 | system_flag::ZLIB => Ok(Compression::Zlib),
        system_flag::LZ4 => Ok(Compression::Lz4),
        system_flag::ZSTD => Ok(Compression::Zstd),
        other => Err(Refusal::IllegalMessage(format!("compression type {} is unknown", other >> 8))),
    }
}

/// The properties that mean something to the broker.
#[derive(Default)]
pub struct Known<'a> {
    labels: Labels<'a>,
    sharding_key: Option<&'a str>,
    is_half: bool,
    pub producer_group: Option<&'a str>,
    immunity_seconds: Option<&'a str>,
    delay_level: Option<&'a str>,
    /// By [`TIMERS`].
    timers: [Option<&'a str>; TIMERS.len()],
}

/// The properties that delay a message, the strongest first.
const TIMERS: [&str; 4] = [properties::DELAY_MS, "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"];

impl<'a> Known<'a> {
    pub fn read(text: &'a str) -> Self {
        let mut known = Self::default();
        for (name, value) in properties::pairs(text).filter(|(_, value)| !value.is_empty()) {
            match name {
                properties::MESSAGE_ID => known.labels.message_id = Some(value),
                properties::TAG => known.labels.tag = Some(value),
                properties::KEYS => known.labels.keys = Some(value),
                properties::ORDER_KEY => known.labels.order_key = Some(value),
                "SHARDING_KEY" | "__SHARDINGKEY" => known.sharding_key = Some(value),
                "TRAN_MSG" => known.is_half = value.eq_ignore_ascii_case("true"),
                "PGROUP" => known.producer_group = Some(value),
                "CHECK_IMMUNITY_TIME_IN_SECONDS" => known.immunity_seconds = Some(value),
                "DELAY" => known.delay_level = Some(value),
                _ => {
                    if let Some(index) = TIMERS.iter().position(|timer| *timer == name) {
                        known.timers[index] = Some(value);
                    }
                }
            }
        }
        known
    }

    /// `message` gets its tag hash, and is marked if it is a half message. `queue` is the client's choice.
    pub fn outgoing(&self, message: Message<'a>, queue: Option<u32>) -> Result<Outgoing<'a>, Refusal> {
        // A consumer that fails to send a message back sends it anew, with a delay level and all its old properties.
        let is_retry = message.redeliveries > 0 && self.delay_level.is_some();
        let is_half = self.is_half && !is_retry;
        // For a plain message, the client itself has chosen the queue by its sharding key.
        let order_key = self.labels.order_key.or(self.sharding_key.filter(|_| is_half));
        Ok(Outgoing {
            message: Message { tag_hash: TagHash::of(self.labels.tag), transactional: is_half, ..message },
            labels: Labels { order_key, ..self.labels },
            // A client may name another queue when it retries, which would part a half message from its twin.
            partition: queue.filter(|_| !is_half),
            delay: self.delay()?,
        })
    }

    /// As in the stock broker, -1 and anything else that is no count of seconds stand for the default.
    pub fn check_after(&self) -> Option<Millis> {
        Some(self.immunity_seconds?.trim().parse::<Millis>().ok()?.saturating_mul(1000))
    }

    fn delay(&self) -> Result<Millis, Refusal> {
        let number = |name: &str, text: &str| {
            let bad =
                |_| Refusal::IllegalMessage(format!("property {name} is {}, not a whole number from 0", excerpt(text)));
            text.trim().parse::<u64>().map_err(bad)
        };
        let level = self.delay_level.map_or(Ok(0), |level| number("DELAY", level))?;
        let Some((name, text)) = TIMERS.iter().zip(self.timers).find_map(|(name, text)| Some((*name, text?))) else {
            return Ok(delay_of_level(level as usize));
        };
        match (name, number(name, text)?) {
            _ if level > 0 => Ok(delay_of_level(level as usize)),
            ("TIMER_DELAY_SEC", seconds) => Ok(seconds.saturating_mul(1000)),
            ("TIMER_DELIVER_MS", time) => Ok(time.saturating_sub(wall_time())),
            (_, millis) => Ok(millis),
        }
    }
}

/// Reads the body of a batch. Each message has its own flag, body and properties, and the rest from `whole`.
pub fn batch<'a>(whole: Outgoing<'a>) -> Result<Vec<Outgoing<'a>>, Refusal> {
    let (mut rest, mut messages) = (whole.message.body, Vec::new());
    while !rest.is_empty() && messages.len() <= limits::BATCH_MESSAGES {
        let malformed = || Refusal::IllegalMessage(format!("message {} of the batch is malformed", messages.len() + 1));
        let message = take_message(&mut rest, whole.message).ok_or_else(malformed)?;
        // As in the stock broker: a message that is passed on in a batch may still carry the mark of its first send.
        messages.push(Known { is_half: false, ..Known::read(message.properties) }.outgoing(message, whole.partition)?);
    }
    let is_plain = |each: &Outgoing<'_>| {
        !each.message.transactional && each.delay == 0 && each.message.compression == Compression::None
    };
    match is_plain(&whole) && messages.iter().all(is_plain) {
        true => Ok(messages),
        false => Err(Refusal::IllegalMessage("a batch cannot be transactional, delayed or compressed".to_owned())),
    }
}

fn take_message<'a>(rest: &mut &'a [u8], common: Message<'a>) -> Option<Message<'a>> {
    let size = rest.try_get_u32().ok()? as usize;
    let mut entry = rest.split_off(..size.checked_sub(4)?)?;
    let _magic_and_checksum = entry.split_off(..8)?;
    let user_flag = entry.try_get_i32().ok()?;
    let (body, properties) = (take_sized::<4>(&mut entry)?, take_sized::<2>(&mut entry)?);
    entry.is_empty().then_some(Message { body, properties: str::from_utf8(properties).ok()?, user_flag, ..common })
}
