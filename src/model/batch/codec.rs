//! The compression of a batch's records.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::model::inflate::read_bounded;
use crate::model::{Refusal, limits};

/// Java's library writes this, a version, and then blocks that each follow their length. Others write one bare block.
const SNAPPY_BLOCKS: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_bits(bits: u16) -> Option<Self> {
        Self::ALL.get(usize::from(bits)).copied()
    }

    pub(super) fn inflate(self, bytes: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
        let mut out = Vec::new();
        let fits = match self {
            Self::None => return Ok(bytes.into()),
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(bytes), &mut out),
            Self::Snappy => inflate_snappy(bytes, &mut out),
            Self::Lz4 => read_bounded(lz4_flex::frame::FrameDecoder::new(bytes), &mut out),
            Self::Zstd => zstd::Decoder::with_buffer(bytes).and_then(|decoder| read_bounded(decoder, &mut out)),
        };
        match fits {
            Ok(true) => Ok(out.into()),
            Ok(false) => Err(Refusal::TooLarge { what: "a batch's inflated records", limit: limits::INFLATED_BYTES }),
            Err(error) => Err(Refusal::IllegalMessage(format!("its records do not inflate as {self:?}: {error}"))),
        }
    }

    pub fn deflate(self, bytes: &[u8], out: &mut Vec<u8>) {
        let mut write = || match self {
            Self::None => out.write_all(bytes),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(&mut *out, flate2::Compression::fast());
                encoder.write_all(bytes).and_then(|()| encoder.try_finish())
            }
            Self::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(bytes)?),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(&mut *out);
                encoder.write_all(bytes).and_then(|()| Ok(encoder.try_finish()?))
            }
            Self::Zstd => out.write_all(&zstd::bulk::compress(bytes, 1)?),
        };
        write().expect("it writes to memory");
    }
}

fn inflate_snappy(bytes: &[u8], out: &mut Vec<u8>) -> io::Result<bool> {
    let mut inflate = |block: &[u8]| {
        let (start, len) = (out.len(), snap::raw::decompress_len(block)?);
        let fits = start + len <= limits::INFLATED_BYTES;
        if fits {
            out.resize(start + len, 0);
            snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
        }
        Ok(fits)
    };
    let Some(mut rest) = bytes.get(SNAPPY_HEADER_BYTES..).filter(|_| bytes.starts_with(SNAPPY_BLOCKS)) else {
        return inflate(bytes);
    };
    while !rest.is_empty() {
        let split =
            rest.split_first_chunk().and_then(|(len, rest)| rest.split_at_checked(u32::from_be_bytes(*len) as _));
        let block;
        (block, rest) = split.ok_or(io::ErrorKind::UnexpectedEof)?;
        if !inflate(block)? {
            return Ok(false);
        }
    }
    Ok(true)
}
