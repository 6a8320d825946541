//! RocketMQ's producers compress large bodies. Readers of other protocols get them as they were before.

use std::io::{self, Read};

use super::{Compression, Message, limits};

impl Message<'_> {
    /// Appends the uncompressed body to `out`. False if it is malformed or over the limit.
    pub fn inflate(&self, out: &mut Vec<u8>) -> bool {
        let fits = match self.compression {
            Compression::None => read_bounded(self.body, out),
            Compression::Zlib => read_bounded(flate2::bufread::ZlibDecoder::new(self.body), out),
            Compression::Lz4 => read_bounded(lz4_flex::frame::FrameDecoder::new(self.body), out),
            Compression::Zstd => zstd::Decoder::with_buffer(self.body).and_then(|decoder| read_bounded(decoder, out)),
        };
        fits.unwrap_or(false)
    }
}

/// False if there is more than the limit.
pub(super) fn read_bounded(decoder: impl Read, out: &mut Vec<u8>) -> io::Result<bool> {
    Ok(decoder.take(limits::INFLATED_BYTES as u64 + 1).read_to_end(out)? <= limits::INFLATED_BYTES)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn compressed(body: &[u8]) -> [(Compression, Vec<u8>); 3] {
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        zlib.write_all(body).and(lz4.write_all(body)).unwrap();
        let zstd = zstd::encode_all(body, 1).unwrap();
        [
            (Compression::Zlib, zlib.finish().unwrap()),
            (Compression::Lz4, lz4.finish().unwrap()),
            (Compression::Zstd, zstd),
        ]
    }

    #[test]
    fn each_codec_inflates_up_to_the_limit_and_refuses_what_is_larger_or_broken() {
        let inflate = |compression, body: &[u8]| {
            let mut out = Vec::new();
            Message { compression, ..Message::plain(body) }.inflate(&mut out).then_some(out)
        };
        let largest = vec![7; limits::INFLATED_BYTES];
        for (compression, bytes) in compressed(&largest) {
            assert!(inflate(compression, &bytes) == Some(largest.clone()), "{compression:?}");
            assert!(inflate(compression, &bytes[..bytes.len() / 2]).is_none(), "{compression:?}");
            assert!(inflate(compression, b"not compressed").is_none(), "{compression:?}");
        }
        for (compression, bytes) in compressed(&[&largest[..], &[7]].concat()) {
            assert!(inflate(compression, &bytes).is_none(), "{compression:?}");
        }
    }
}
