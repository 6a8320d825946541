//! What has offsets in a partition. It is kept as it came, and converted only when another protocol reads it.

use super::{Batch, Envelope, Filter, Millis, properties};

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Message(Envelope<'a>),
    Batch(Batch<'a>),
}

impl<'a> Payload<'a> {
    /// The bytes came from storage, which has checked them against their checksum.
    pub fn stored(bytes: &'a [u8]) -> Self {
        Batch::stored(bytes).map_or_else(|| Self::Message(Envelope::stored(bytes)), Self::Batch)
    }

    pub fn offsets(&self) -> u32 {
        match self {
            Self::Message(_) => 1,
            Self::Batch(batch) => batch.offsets(),
        }
    }

    /// The [`super::TagHash::bit`] of each tag that it may have.
    pub fn tag_bits(&self) -> u64 {
        match self {
            Self::Message(envelope) => envelope.message.tag_hash.bit(),
            Self::Batch(_) => u64::MAX,
        }
    }

    /// A batch's records are filtered when they have become messages. It adds its [`Filter::cost`] to `spent`.
    pub fn may_pass(&self, filter: &Filter, spent: &mut usize) -> bool {
        match self {
            Self::Message(Envelope { message, .. }) => {
                *spent += filter.cost(message.properties.len());
                filter.passes(message)
            }
            Self::Batch(_) => true,
        }
    }

    pub fn for_each_label(&self, mut each: impl FnMut(&str)) {
        match self {
            Self::Message(envelope) => properties::for_each_label(envelope.message.properties, each),
            Self::Batch(batch) if batch.has_keys() => {
                let inflated = batch.inflate();
                let labels = batch.records(&inflated).flat_map(|record| record.labels());
                labels.filter_map(|label| str::from_utf8(label).ok()).for_each(&mut each);
            }
            Self::Batch(_) => {}
        }
    }

    pub fn has_label(&self, wanted: &str) -> bool {
        let mut found = false;
        self.for_each_label(|label| found |= label == wanted);
        found
    }

    /// The latest timestamp that Kafka's readers see in it. For a message that is the `time` when it got its offset.
    pub fn timestamp(&self, time: Millis) -> Millis {
        match self {
            Self::Message(_) => time,
            Self::Batch(batch) if batch.is_marker() => 0,
            Self::Batch(batch) => batch.max_timestamp().max(0) as Millis,
        }
    }

    /// The offset and timestamp of its first record at `from` or behind with that timestamp or a later one. It has its
    /// own offsets from `offset`, since `time`.
    pub fn first_since(&self, (offset, time): (u64, Millis), from: u64, timestamp: Millis) -> Option<(u64, Millis)> {
        let is_wanted = |&(offset, own): &(u64, Millis)| offset >= from && own >= timestamp;
        match self {
            Self::Message(_) => Some((offset, time)).filter(is_wanted),
            Self::Batch(batch) if batch.is_marker() || self.timestamp(time) < timestamp => None,
            Self::Batch(batch) => {
                let inflated = batch.inflate();
                let records = batch.records(&inflated).filter(|record| record.timestamp >= 0);
                records
                    .map(|record| (offset + u64::from(record.offset_delta), record.timestamp as Millis))
                    .find(is_wanted)
            }
        }
    }
}
