//! Kafka's record batch, version 2. It is stored and served as it came, but for the two fields that a broker stamps.

mod codec;
mod convert;
mod records;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use zerocopy::big_endian::{I16, I32, I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use codec::Codec;
pub use records::{BatchWriter, Record, Records};

use super::{Millis, Outcome, ProducerEpoch, Refusal, limits};

const MAGIC: u8 = 2;
const CODEC_BITS: u16 = 0x07;
const APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;
/// Where the length counts from, and where the checksum does.
const AFTER_LENGTH: usize = 12;
const AFTER_CHECKSUM: usize = 21;
/// No envelope starts with this, as no topic has so many partitions.
const STORED: [u8; 4] = [0xFF; 4];

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    /// While it is stored: [`STORED`], and the partition's number.
    base_offset: U64,
    length: U32,
    /// While it is stored: whether a record has a key, or was given a message id here.
    leader_epoch: I32,
    magic: u8,
    checksum: U32,
    attributes: U16,
    last_offset_delta: I32,
    base_timestamp: I64,
    max_timestamp: I64,
    producer_id: I64,
    producer_epoch: I16,
    base_sequence: I32,
    count: I32,
}

impl Header {
    fn of(batch: &mut [u8]) -> &mut Self {
        Self::mut_from_prefix(batch).expect("it is a whole batch").0
    }

    fn stamp_stored(&mut self, partition: u32, has_keys: bool) {
        self.base_offset = (u64::from(u32::from_be_bytes(STORED)) << 32 | u64::from(partition)).into();
        self.leader_epoch = i32::from(has_keys).into();
    }
}

/// Sets the length and the checksum.
fn finish(batch: &mut [u8]) {
    let (length, checksum) = ((batch.len() - AFTER_LENGTH) as u32, crc32c::crc32c(&batch[AFTER_CHECKSUM..]));
    let header = Header::of(batch);
    (header.length, header.checksum) = (length.into(), checksum.into());
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    header: &'a Header,
    bytes: &'a [u8],
}

/// A client's batch, all of whose records have been read.
#[derive(Clone, Copy)]
pub struct Checked<'a> {
    pub batch: Batch<'a>,
    max_timestamp: i64,
    has_keys: bool,
    pub lacks_a_key: bool,
}

impl<'a> Batch<'a> {
    pub const HEADER_BYTES: usize = size_of::<Header>();

    /// `bytes` must be exactly one batch.
    pub fn check(bytes: &'a [u8]) -> Result<Checked<'a>, Refusal> {
        Self::check_within(bytes, &mut 1)
    }

    /// What it inflates to is taken off `budget`. Once that is used up, compressed batches are refused unread.
    pub fn check_within(bytes: &'a [u8], budget: &mut usize) -> Result<Checked<'a>, Refusal> {
        let illegal = |cause: &str| Err(Refusal::IllegalMessage(cause.to_owned()));
        let corrupt = |cause: &str| Refusal::CorruptMessage(cause.to_owned());
        if bytes.len() > limits::BATCH_BYTES {
            return Err(Refusal::TooLarge { what: "a batch", limit: limits::BATCH_BYTES });
        }
        if bytes.get(std::mem::offset_of!(Header, magic)).is_some_and(|&magic| magic != MAGIC) {
            return illegal("only version 2 of the record batch is supported");
        }
        let (header, _) = Header::ref_from_prefix(bytes).map_err(|_| corrupt("it is shorter than its header"))?;
        let batch = Self { header, bytes };
        match (header.length.get() as usize + AFTER_LENGTH).cmp(&bytes.len()) {
            std::cmp::Ordering::Less => return illegal("a partition takes exactly one batch at a time"),
            std::cmp::Ordering::Greater => return Err(corrupt("it is shorter than its length says")),
            std::cmp::Ordering::Equal => {}
        }
        if header.checksum != crc32c::crc32c(&bytes[AFTER_CHECKSUM..]) {
            return Err(corrupt("it does not match its checksum"));
        }
        let count = header.count.get();
        if count < 1 || header.last_offset_delta != count - 1 {
            return illegal("a batch's count must be positive, and one more than its last offset delta");
        }
        if count as usize > bytes.len() * limits::RECORDS_PER_BYTE {
            return illegal("the batch has too many records for its size");
        }
        if header.attributes & !(CODEC_BITS | TRANSACTIONAL) != 0 {
            return illegal("only a broker writes markers, append times and delete horizons");
        }
        match batch.producer() {
            Some(producer) if producer.epoch < 0 || batch.sequence().is_none() => {
                illegal("a batch with a producer id needs an epoch and a sequence")
            }
            None if batch.is_transactional() => illegal("a transactional batch needs a producer id"),
            _ => batch.check_records(budget),
        }
    }

    fn check_records(self, budget: &mut usize) -> Result<Checked<'a>, Refusal> {
        let mut checked = Checked { batch: self, max_timestamp: -1, has_keys: false, lacks_a_key: false };
        if *budget == 0 && self.codec() != Some(Codec::None) {
            let limit = limits::INFLATED_BYTES_PER_REQUEST;
            return Err(Refusal::TooLarge { what: "the inflated batches of one request", limit });
        }
        let inflated = self.try_inflate();
        *budget = budget.saturating_sub(inflated.as_ref().map_or(limits::INFLATED_BYTES, |it| it.len()));
        let inflated = inflated?;
        let mut records = self.records(&inflated);
        for delta in 0..self.offsets() {
            let record = records.next().filter(|record| record.offset_delta == delta && record.has_sound_headers());
            let record =
                record.ok_or_else(|| Refusal::IllegalMessage(format!("record {delta} is missing or malformed")))?;
            checked.max_timestamp = checked.max_timestamp.max(record.timestamp);
            *if record.key.is_some() { &mut checked.has_keys } else { &mut checked.lacks_a_key } = true;
        }
        match records.is_at_end() {
            true => Ok(checked),
            false => Err(Refusal::IllegalMessage("the batch has more records than its count says".to_owned())),
        }
    }

    /// The producer, if a batch that has not been checked says that it is in a transaction.
    pub fn claimed_transaction(bytes: &'a [u8]) -> Option<ProducerEpoch> {
        let (header, _) = Header::ref_from_prefix(bytes).ok()?;
        Some(Self { header, bytes }).filter(|batch| header.magic == MAGIC && batch.is_transactional())?.producer()
    }

    /// None for an envelope. The bytes came from storage, which has checked them against their checksum.
    pub fn stored(bytes: &'a [u8]) -> Option<Self> {
        let (header, _) = Header::ref_from_prefix(bytes).ok().filter(|_| bytes.starts_with(&STORED))?;
        Some(Self { header, bytes })
    }

    /// Appends a marker, as it is stored.
    pub fn write_marker(out: &mut Vec<u8>, producer: ProducerEpoch, outcome: Outcome, coordinator: u32, time: Millis) {
        let [a, b, c, d] = coordinator.to_be_bytes();
        let (key, value) = ([0, 0, 0, u8::from(outcome == Outcome::Committed)], [0, 0, a, b, c, d]);
        let mut writer = BatchWriter::new(out, time as i64).by(producer, TRANSACTIONAL | CONTROL);
        writer.push(0, time as i64, Some(&key), Some(&value), std::iter::empty());
        writer.store(0);
    }

    pub fn serve(self, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.bytes);
        let header = Header::of(&mut out[start..]);
        (header.base_offset, header.leader_epoch) = (offset.into(), 0.into());
    }

    /// Compaction may have left fewer records.
    pub fn offsets(self) -> u32 {
        (self.header.last_offset_delta.get() as u32).wrapping_add(1)
    }

    pub fn producer(self) -> Option<ProducerEpoch> {
        let id = self.header.producer_id.get();
        (id >= 0).then_some(ProducerEpoch { id, epoch: self.header.producer_epoch.get() })
    }

    /// Of its first record. The native protocol has another way to find repeats, and gives none.
    pub fn sequence(self) -> Option<u32> {
        self.header.base_sequence.get().try_into().ok()
    }

    pub fn is_transactional(self) -> bool {
        self.header.attributes & TRANSACTIONAL != 0
    }

    pub fn is_marker(self) -> bool {
        self.header.attributes & CONTROL != 0
    }

    pub fn max_timestamp(self) -> i64 {
        self.header.max_timestamp.get()
    }

    pub fn codec(self) -> Option<Codec> {
        Codec::from_bits(self.header.attributes.get() & CODEC_BITS)
    }

    /// Of a stored one.
    pub fn has_keys(self) -> bool {
        self.header.leader_epoch != 0 && !self.is_marker()
    }

    /// The bytes for [`Self::records`], of a stored one.
    pub fn inflate(self) -> Cow<'a, [u8]> {
        self.try_inflate().expect("it was checked before it was stored")
    }

    fn try_inflate(self) -> Result<Cow<'a, [u8]>, Refusal> {
        let codec = self.codec().ok_or_else(|| Refusal::IllegalMessage("its codec is unknown".to_owned()))?;
        codec.inflate(&self.bytes[Self::HEADER_BYTES..])
    }

    pub fn records(self, inflated: &[u8]) -> Records<'_> {
        let append_time = (self.header.attributes & APPEND_TIME != 0).then_some(self.max_timestamp());
        Records::new(inflated, self.header.base_timestamp.get(), append_time)
    }

    /// A stored batch with only the records that `keep` passes, and the same offsets. None if it passes none.
    pub fn retain(self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Option<Cow<'a, [u8]>> {
        let inflated = self.inflate();
        let kept: Vec<_> = self.records(&inflated).filter(|record| keep(record)).collect();
        let max_timestamp = kept.iter().map(|record| record.timestamp).max()?;
        if self.header.count == kept.len() as i32 {
            return Some(self.bytes.into());
        }
        let header = Header { count: (kept.len() as i32).into(), max_timestamp: max_timestamp.into(), ..*self.header };
        let (mut out, kept) = (header.as_bytes().to_vec(), Vec::from_iter(kept.iter().map(|record| record.bytes)));
        self.codec()?.deflate(&kept.concat(), &mut out);
        finish(&mut out);
        Some(out.into())
    }
}

impl Checked<'_> {
    /// Appends it as it is stored. An `append_time` replaces the times of its records.
    pub fn store(&self, partition: u32, append_time: Option<Millis>, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.batch.bytes);
        let header = Header::of(&mut out[start..]);
        header.stamp_stored(partition, self.has_keys);
        // Some clients leave the greatest timestamp to the broker.
        if append_time.is_some() || header.max_timestamp != self.max_timestamp {
            header.max_timestamp = append_time.map_or(self.max_timestamp, |time| time as i64).into();
            header.attributes |= append_time.map_or(0, |_| APPEND_TIME);
            finish(&mut out[start..]);
        }
    }
}
