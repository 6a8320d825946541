//! The last step of a fetch: leaving out what was aborted, and turning Kafka's batches into messages for other readers.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::Bytes;

use super::fetches::Raw;
use super::{Delivery, Fetch, Fetched, Reader};
use crate::model::batch::Codec;
use crate::model::{Batch, Envelope, Filter, PartitionId};

const INFLATED_BYTES: usize = 8 << 20;
const INFLATED_BATCHES: usize = 256;
/// Of making a message from a record, beside [`Filter::cost`].
const CONVERSION_COST: usize = 100;

/// Keeps the compressed batches that readers have stopped in, so that one who takes a few messages at a time does not
/// inflate a batch again and again.
#[derive(Default)]
pub(super) struct Unpacker {
    /// By partition and next offset: all the batch's records, and where those from that offset start.
    stopped: VecDeque<((PartitionId, u64), Bytes, usize)>,
    bytes: usize,
}

impl Unpacker {
    pub fn finish(&mut self, Raw { ref fetch, aborted, mut fetched }: Raw) -> Fetched {
        if fetch.reader != Reader::Uncommitted && !aborted.is_empty() {
            fetched.messages.retain(|it| !aborted.contains(it.offset, &it.bytes));
        }
        if fetch.reader == Reader::Messages && fetched.messages.iter().any(|it| Batch::stored(&it.bytes).is_some()) {
            let (mut taken, from) = (Taken::default(), fetch.offset.max(fetched.start_offset));
            let mut stored = std::mem::take(&mut fetched.messages).into_iter();
            let stop = stored.find_map(|delivery| self.unpack(fetch, from, delivery, &mut taken));
            (fetched.messages, fetched.next_offset) = (taken.messages, stop.unwrap_or(fetched.next_offset));
        } else if let Some(filter) = &fetch.filter {
            fetched.messages.retain(|delivery| filter.passes(&Envelope::stored(&delivery.bytes).message));
        }
        fetched
    }

    /// Returns the offset at which the fetch's limits were reached, if they were.
    fn unpack(&mut self, fetch: &Fetch, from: u64, stored: Delivery, taken: &mut Taken) -> Option<u64> {
        let Some(batch) = Batch::stored(&stored.bytes) else {
            let offset = stored.offset;
            return (!taken.add(fetch, stored)).then_some(offset);
        };
        if batch.is_marker() {
            return None;
        }
        let known = self.stopped.iter().position(|(key, ..)| *key == (fetch.partition, from) && from > stored.offset);
        let (inflated, start) = match known.and_then(|index| self.stopped.remove(index)) {
            Some((_, inflated, start)) => {
                self.bytes -= inflated.len();
                (inflated, start)
            }
            None => match batch.inflate() {
                Cow::Borrowed(records) => (stored.bytes.slice_ref(records), 0),
                Cow::Owned(records) => (records.into(), 0),
            },
        };
        let (mut records, mut text) = (batch.records(&inflated[start..]), String::new());
        loop {
            let (rest, record) = (records.rest(), records.next()?);
            let (offset, mut bytes) = (stored.offset + u64::from(record.offset_delta), Vec::new());
            if offset >= from {
                batch.write_envelope(&record, &mut text, &mut bytes);
                if !taken.add(fetch, Delivery { offset, time: stored.time, bytes: bytes.into() }) {
                    if offset > stored.offset && batch.codec() != Some(Codec::None) {
                        self.keep((fetch.partition, offset), inflated.clone(), inflated.len() - rest.len());
                    }
                    return Some(offset);
                }
            }
        }
    }

    fn keep(&mut self, key: (PartitionId, u64), inflated: Bytes, start: usize) {
        self.bytes += inflated.len();
        self.stopped.push_back((key, inflated, start));
        while self.bytes > INFLATED_BYTES || self.stopped.len() > INFLATED_BATCHES {
            self.bytes -= self.stopped.pop_front().map_or(0, |(_, oldest, _)| oldest.len());
        }
    }
}

#[derive(Default)]
struct Taken {
    messages: Vec<Delivery>,
    bytes: usize,
    /// By [`Filter::cost`].
    spent: usize,
}

impl Taken {
    /// False if the fetch ends before it.
    fn add(&mut self, fetch: &Fetch, delivery: Delivery) -> bool {
        if self.spent >= Filter::SLICE {
            return false;
        }
        if let Some(filter) = &fetch.filter {
            let message = Envelope::stored(&delivery.bytes).message;
            self.spent += CONVERSION_COST + filter.cost(message.properties.len());
            if !filter.passes(&message) {
                self.spent += message.body.len() / 16;
                return true;
            }
        }
        let has_room = !fetch.wanted(u64::MAX).ends_before(delivery.bytes.len(), self.messages.len(), self.bytes);
        if has_room {
            self.bytes += delivery.bytes.len();
            self.messages.push(delivery);
        }
        has_room
    }
}
