//! The records of a batch, read in place and written.

use zerocopy::{FromZeros, IntoBytes};

use super::{Header, MAGIC, TRANSACTIONAL, finish};
use crate::model::{ProducerEpoch, properties, varint};

pub struct Record<'a> {
    pub offset_delta: u32,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    header_count: usize,
    headers: &'a [u8],
    /// All of it, with its length.
    pub(super) bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// A name may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || take_header(&mut rest))
    }

    /// What it can be looked up by: its key, and the message id that the other protocols give it.
    pub fn labels(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let ids = self.headers().filter(|(name, _)| *name == properties::MESSAGE_ID.as_bytes());
        self.key.into_iter().chain(ids.filter_map(|(_, id)| id))
    }

    pub(super) fn has_sound_headers(&self) -> bool {
        let mut rest = self.headers;
        (0..self.header_count).all(|_| take_header(&mut rest).is_some()) && rest.is_empty()
    }
}

/// It ends before a record that is malformed.
pub struct Records<'a> {
    rest: &'a [u8],
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl<'a> Records<'a> {
    pub(super) fn new(rest: &'a [u8], base_timestamp: i64, append_time: Option<i64>) -> Self {
        Self { rest, base_timestamp, append_time }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    /// The bytes of the records that are still to come.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let mut after = self.rest;
        let (_attributes, mut fields) = take_bytes(&mut after)??.split_first()?;
        let own_time = self.base_timestamp.wrapping_add(varint::take_signed(&mut fields)?);
        let record = Record {
            timestamp: self.append_time.unwrap_or(own_time),
            offset_delta: take_int(&mut fields)?.try_into().ok()?,
            key: take_bytes(&mut fields)?,
            value: take_bytes(&mut fields)?,
            header_count: take_int(&mut fields)?.try_into().ok()?,
            headers: fields,
            bytes: &self.rest[..self.rest.len() - after.len()],
        };
        self.rest = after;
        Some(record)
    }
}

/// Clients read no more than five bytes for one.
fn take_int(bytes: &mut &[u8]) -> Option<i32> {
    let before = bytes.len();
    varint::take_signed(bytes).filter(|_| before - bytes.len() <= 5)?.try_into().ok()
}

fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_int(bytes)? {
        -1 => Some(None),
        len => bytes.split_off(..len.try_into().ok()?).map(Some),
    }
}

fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_bytes(bytes)??, take_bytes(bytes)?))
}

fn len_of(bytes: Option<&[u8]>) -> i64 {
    bytes.map_or(-1, |bytes| bytes.len() as i64)
}

/// Appends one uncompressed batch.
pub struct BatchWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    header: Header,
    has_keys: bool,
}

impl<'a> BatchWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, base_timestamp: i64) -> Self {
        let header = Header {
            magic: MAGIC,
            base_timestamp: base_timestamp.into(),
            max_timestamp: base_timestamp.into(),
            producer_id: (-1).into(),
            producer_epoch: (-1).into(),
            base_sequence: (-1).into(),
            ..Header::new_zeroed()
        };
        let start = out.len();
        out.extend_from_slice(header.as_bytes());
        Self { out, start, header, has_keys: false }
    }

    /// Makes it a part of that producer's transaction.
    pub fn in_transaction(self, producer: ProducerEpoch) -> Self {
        self.by(producer, TRANSACTIONAL)
    }

    pub fn by(mut self, producer: ProducerEpoch, attributes: u16) -> Self {
        (self.header.producer_id, self.header.producer_epoch) = (producer.id.into(), producer.epoch.into());
        self.header.attributes = attributes.into();
        self
    }

    pub fn from_sequence(mut self, sequence: u32) -> Self {
        self.header.base_sequence = sequence.cast_signed().into();
        self
    }

    pub fn size(&self) -> usize {
        self.out.len() - self.start
    }

    pub fn push<'h>(
        &mut self,
        offset_delta: u32,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'h [u8], &'h [u8])> + Clone,
    ) {
        self.has_keys |= key.is_some() || headers.clone().any(|(name, _)| name == properties::MESSAGE_ID.as_bytes());
        let numbers = [timestamp - self.header.base_timestamp.get(), offset_delta.into()];
        let (count, texts) =
            (headers.clone().count() as i64, headers.flat_map(|(name, value)| [Some(name), Some(value)]));
        let size = |bytes: Option<&[u8]>| varint::signed_len(len_of(bytes)) + bytes.map_or(0, <[u8]>::len);
        let fixed = 1 + [numbers[0], numbers[1], count].map(varint::signed_len).iter().sum::<usize>();
        varint::put_signed(self.out, (fixed + size(key) + size(value) + texts.clone().map(size).sum::<usize>()) as i64);
        self.out.push(0);
        numbers.into_iter().for_each(|number| varint::put_signed(self.out, number));
        [key, value].into_iter().for_each(|bytes| self.put_bytes(bytes));
        varint::put_signed(self.out, count);
        texts.for_each(|bytes| self.put_bytes(bytes));
        self.header.count += 1;
        self.header.last_offset_delta = offset_delta.cast_signed().into();
        self.header.max_timestamp = self.header.max_timestamp.get().max(timestamp).into();
    }

    /// Ends it as a client sends or gets it.
    pub fn serve(mut self, offset: u64) {
        self.header.base_offset = offset.into();
        self.finish();
    }

    /// Ends it as it is stored.
    pub fn store(mut self, partition: u32) {
        self.header.stamp_stored(partition, self.has_keys);
        self.finish();
    }

    fn finish(self) {
        *Header::of(&mut self.out[self.start..]) = self.header;
        finish(&mut self.out[self.start..]);
    }

    fn put_bytes(&mut self, bytes: Option<&[u8]>) {
        varint::put_signed(self.out, len_of(bytes));
        self.out.extend_from_slice(bytes.unwrap_or_default());
    }
}
