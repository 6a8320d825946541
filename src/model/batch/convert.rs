//! Between Kafka's records and the other protocols' messages: the key is `KEYS`, and headers are properties.

use std::net::{Ipv4Addr, SocketAddr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Batch, BatchWriter, Record};
use crate::model::{Compression, Envelope, Message, PartitionId, Placement, ShardId, limits, properties};

/// Ends the name of a property whose bytes were no legal text.
const BASE64_SUFFIX: &str = ".base64";
/// Says that some headers had no room, or no name that a property can have.
const INCOMPLETE: (&str, &str) = ("HALFPIPE_INCOMPLETE", "true");
/// Names the codec of a body that does not inflate.
const COMPRESSION: &str = "HALFPIPE_COMPRESSION";

impl Batch<'_> {
    /// How much of a record's key and headers reaches the other protocols, as properties.
    pub const PROPERTY_BYTES: usize = limits::PROPERTY_BYTES - INCOMPLETE.0.len() - INCOMPLETE.1.len() - 2;

    /// Appends one of this stored batch's records as an envelope, which names only the partition's number.
    pub fn write_envelope(self, record: &Record<'_>, text: &mut String, out: &mut Vec<u8>) {
        text.clear();
        let key = record.key.map(|key| (properties::KEYS.as_bytes(), Some(key)));
        let headers = record.headers().filter(|(name, _)| key.is_none() || *name != properties::KEYS.as_bytes());
        let left_out = key.into_iter().chain(headers).filter(|&(name, value)| !push_property(text, name, value));
        if left_out.count() > 0 {
            properties::push(text, INCOMPLETE.0, INCOMPLETE.1).expect("it is plain text");
        }
        let (tag, nowhere) = (properties::get(text, properties::TAG), SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)));
        let message = Message::new(record.value.unwrap_or_default(), text, tag, record.timestamp, nowhere);
        let (partition, placement) =
            (self.header.base_offset.get() as u32, Placement { id: PartitionId(0), shard: ShardId(0) });
        Envelope { topic: "", partition, placement, delay: 0, message }.encode(out);
    }
}

/// False if it is left out.
fn push_property(text: &mut String, name: &[u8], value: Option<&[u8]>) -> bool {
    const ROOM: usize = Batch::PROPERTY_BYTES;
    let (start, value) = (text.len(), value.unwrap_or_default());
    let Some(name) = str::from_utf8(name).ok().filter(|_| start + name.len() + value.len() <= ROOM) else {
        return false;
    };
    let is_pushed = str::from_utf8(value).is_ok_and(|value| properties::push(text, name, value).is_ok())
        || properties::push(text, &format!("{name}{BASE64_SUFFIX}"), &BASE64_STANDARD.encode(value)).is_ok();
    let fits = text.len() <= ROOM;
    text.truncate(if fits { text.len() } else { start });
    is_pushed && fits
}

impl BatchWriter<'_> {
    /// In a `compacted` topic an empty body is a tombstone, which Kafka writes as no value.
    pub fn push_message(&mut self, offset_delta: u32, timestamp: i64, message: &Message<'_>, compacted: bool) {
        let mut inflated = Vec::new();
        let (body, codec) = match message.compression {
            Compression::None => (message.body, None),
            _ if message.inflate(&mut inflated) => (&inflated[..], None),
            Compression::Zlib => (message.body, Some("zlib")),
            Compression::Lz4 => (message.body, Some("lz4")),
            Compression::Zstd => (message.body, Some("zstd")),
        };
        let is_header = |name: &str| {
            matches!(name, properties::TAG | properties::MESSAGE_ID | properties::ORDER_KEY)
                || !properties::is_reserved(name)
        };
        let headers = properties::pairs(message.properties).filter(|(name, _)| is_header(name));
        let headers: smallvec::SmallVec<_, 8> = headers.chain(codec.map(|codec| (COMPRESSION, codec))).collect();
        self.push(
            offset_delta,
            timestamp,
            properties::get(message.properties, properties::KEYS).map(str::as_bytes),
            Some(body).filter(|body| !(compacted && body.is_empty())),
            headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())),
        );
    }
}
