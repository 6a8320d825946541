//! A frame is one group commit: a header, then records that each follow their length, then zeros to a block's end.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::LogFiles;
use crate::model::Millis;
use crate::runtime::BLOCK;
use crate::storage::{FORMAT, Position};

const MAGIC: [u8; 2] = *b"HP";
/// That of a lone broker, whose frames are committed as soon as they are durable. A cluster's terms come after it.
pub const LONE_TERM: u64 = 1;

pub(super) const HEADER_BYTES: usize = size_of::<FrameHeader>();
const LENGTH_BYTES: usize = size_of::<U32>();

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct FrameHeader {
    /// Of the rest of the header, the log's identity and the frame's position.
    checksum: U32,
    magic: [u8; 2],
    format: U16,
    payload_len: U32,
    payload_checksum: U32,
    /// Counts the frames of this log from 1.
    pub sequence: U64,
    /// Every frame up to this sequence was durable before this one was submitted.
    pub durable_sequence: U64,
    term: U64,
    /// Counts the frames that have records: each is one entry of a replicated log.
    pub index: U64,
    commit_index: U64,
    pub time: U64,
}

/// How far a log has come with one of its frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub sequence: u64,
    pub index: u64,
    pub time: Millis,
    /// Behind the frame and its padding.
    pub end: Position,
}

/// What a frame says of its place in a replicated log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub term: u64,
    /// The entries up to this index, as they were when the frame was staged, will never be replaced.
    pub committed: u64,
}

impl FrameHeader {
    pub fn new(payload: &[u8], point: Point, stamp: Stamp, durable: u64, files: &LogFiles, at: Position) -> Self {
        let mut header = Self {
            checksum: 0.into(),
            magic: MAGIC,
            format: FORMAT.into(),
            payload_len: (payload.len() as u32).into(),
            payload_checksum: crc32c::crc32c(payload).into(),
            sequence: point.sequence.into(),
            durable_sequence: durable.into(),
            term: stamp.term.into(),
            index: point.index.into(),
            commit_index: stamp.committed.into(),
            time: point.time.into(),
        };
        header.checksum = header.salted_checksum(files, at).into();
        header
    }

    /// The header at the start of `bytes`, if this log wrote one at this very position.
    pub fn read(bytes: &[u8], files: &LogFiles, at: Position) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let ours = header.magic == MAGIC && header.checksum == header.salted_checksum(files, at);
        (ours && header.padded_len() <= files.bytes_left(at)).then_some(header)
    }

    pub fn point(&self, at: Position) -> Point {
        let end = at.after(self.padded_len());
        Point { sequence: self.sequence.get(), index: self.index.get(), time: self.time.get(), end }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { term: self.term.get(), committed: self.commit_index.get() }
    }

    pub fn payload_len(&self) -> usize {
        self.payload_len.get() as usize
    }

    pub fn padded_len(&self) -> usize {
        (HEADER_BYTES + self.payload_len()).next_multiple_of(BLOCK)
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        self.payload_checksum == crc32c::crc32c(payload)
    }

    fn salted_checksum(&self, files: &LogFiles, at: Position) -> u32 {
        files.folder.salted_checksum(at.file.into(), at.offset.into(), &self.as_bytes()[size_of::<U32>()..])
    }
}

pub fn push_record(payload: &mut Vec<u8>, record: &[u8]) {
    payload.extend_from_slice(U32::new(record.len() as u32).as_bytes());
    payload.extend_from_slice(record);
}

/// The first of the records that [`push_record`] has put together.
pub fn first_record(payload: &[u8]) -> Option<&[u8]> {
    U32::read_from_prefix(payload).ok().and_then(|(len, rest)| rest.get(..len.get() as usize))
}

/// A frame that is durable.
#[derive(Clone)]
pub struct Frame {
    pub point: Point,
    pub stamp: Stamp,
    pub(in crate::storage) payload: Bytes,
    /// Of the payload.
    pub(in crate::storage) position: Position,
}

impl Frame {
    /// What it takes in the log.
    pub fn size(&self) -> usize {
        (HEADER_BYTES + self.payload.len()).next_multiple_of(BLOCK)
    }

    /// A copy that does not keep the whole read in memory with which this frame came.
    pub fn to_keep(&self) -> Self {
        Self { payload: Bytes::copy_from_slice(&self.payload), ..*self }
    }

    /// Zero for a witness.
    pub fn payload_len(&self) -> usize {
        self.payload.len()
    }

    pub fn records(&self) -> impl Iterator<Item = (&[u8], Position)> {
        let mut rest = &self.payload[..];
        std::iter::from_fn(move || {
            let position = self.position.after(self.payload.len() - rest.len() + LENGTH_BYTES);
            let (len, after_len) = U32::read_from_prefix(rest).ok()?;
            let record;
            (record, rest) = after_len.split_at_checked(len.get() as usize).expect("the checksum covers the lengths");
            Some((record, position))
        })
    }
}
