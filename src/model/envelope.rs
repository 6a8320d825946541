//! A message with its destination, which is how the log holds every message.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Message, Millis, PartitionId, Placement, ShardId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub topic: &'a str,
    /// The partition's number within the topic.
    pub partition: u32,
    pub placement: Placement,
    /// From the send to the earliest delivery.
    pub delay: Millis,
    pub message: Message<'a>,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    partition: U32,
    partition_id: U32,
    shard: U16,
    delay: U64,
    topic_len: u8,
}

impl<'a> Envelope<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let header = Header {
            partition: self.partition.into(),
            partition_id: self.placement.id.0.into(),
            shard: self.placement.shard.0.into(),
            delay: self.delay.into(),
            topic_len: self.topic.len().try_into().expect("a topic has a legal name"),
        };
        out.extend_from_slice(header.as_bytes());
        out.extend_from_slice(self.topic.as_bytes());
        self.message.encode(out);
    }

    /// Reads the envelope at the start of `bytes`, and returns what follows it.
    pub fn split_from(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
        let (topic, rest) = rest.split_at_checked(header.topic_len.into())?;
        let (message, rest) = Message::split_from(rest)?;
        let envelope = Self {
            topic: str::from_utf8(topic).ok()?,
            partition: header.partition.get(),
            placement: Placement { id: PartitionId(header.partition_id.get()), shard: ShardId(header.shard.get()) },
            delay: header.delay.get(),
            message,
        };
        Some((envelope, rest))
    }

    /// Reads envelopes that stand end to end. They came from storage, which has checked them against their checksum.
    pub fn all_stored(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let envelope;
            (envelope, bytes) = Self::split_from(bytes)?;
            Some(envelope)
        })
    }

    /// Those of envelopes that stand end to end, read without the messages.
    pub fn topics(mut bytes: &'a [u8]) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || {
            let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
            let (topic, rest) = rest.split_at_checked(header.topic_len.into())?;
            bytes = Message::skip(rest)?;
            str::from_utf8(topic).ok()
        })
    }

    /// The first of [`Self::all_stored`].
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self::split_from(bytes).expect("only well-formed envelopes are indexed").0
    }

    #[cfg(test)]
    pub fn plain(body: &'a [u8]) -> Self {
        let placement = Placement { id: PartitionId(0), shard: ShardId(0) };
        Self { topic: "orders", partition: 0, placement, delay: 0, message: Message::plain(body) }
    }
}
