//! gRPC's C library, under Python's SDK, sends its whole list of addresses as the `:authority`. That is no URI's, so hyper
//! would reset each stream. Nothing here reads that header, and so its value is blanked on the way to hyper.
//!
//! The library spells out the name and the value. Their lengths stay, and with them both ends' tables of headers.

const PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
/// Behind its length, which is a line feed and so is in no other header's text.
const NAME: &[u8] = b"\x0a:authority";
/// Of each byte of a length. The high bit of the first says that the string is compressed, and of the others that more follow.
const LOW_BITS: u8 = 0x7f;

/// Follows a connection's frames.
pub(super) struct Blanker {
    head: [u8; HEAD_BYTES],
    head_len: usize,
    /// Of the frame's payload.
    left: usize,
    place: Place,
}

/// In a block of headers.
#[derive(Clone, Copy)]
enum Place {
    /// Behind that many bytes of the name.
    Name(usize),
    Length,
    LongLength {
        len: usize,
        shift: u8,
    },
    /// With the bytes that are left.
    Value(usize),
}

impl Default for Blanker {
    fn default() -> Self {
        Self { head: [0; HEAD_BYTES], head_len: 0, left: PREFACE_BYTES, place: Place::Name(0) }
    }
}

impl Blanker {
    /// Takes all that the client sends, in pieces of any size.
    pub fn blank(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let wanted = if self.left == 0 { HEAD_BYTES - self.head_len } else { self.left };
            let piece = bytes.split_off_mut(..wanted.min(bytes.len())).expect("it is no longer");
            if self.left == 0 {
                self.take_head(piece);
                continue;
            }
            self.left -= piece.len();
            if matches!(self.head[3], HEADERS | CONTINUATION) {
                piece.iter_mut().for_each(|byte| self.place = self.place.pass(byte));
            }
        }
    }

    fn take_head(&mut self, piece: &[u8]) {
        self.head[self.head_len..][..piece.len()].copy_from_slice(piece);
        self.head_len = (self.head_len + piece.len()) % HEAD_BYTES;
        if self.head_len == 0 {
            let [high, middle, low, kind, ..] = self.head;
            self.left = u32::from_be_bytes([0, high, middle, low]) as usize;
            if kind != CONTINUATION {
                self.place = Place::Name(0);
            }
        }
    }
}

impl Place {
    fn pass(self, byte: &mut u8) -> Self {
        let value = |len| if len == 0 { Self::Name(0) } else { Self::Value(len) };
        match (self, *byte) {
            (Self::Name(matched), other) if other != NAME[matched] => Self::Name((other == NAME[0]).into()),
            (Self::Name(matched), _) if matched + 1 < NAME.len() => Self::Name(matched + 1),
            (Self::Name(_), _) => Self::Length,
            (Self::Length, len @ ..LOW_BITS) => value(len.into()),
            (Self::Length, LOW_BITS) => Self::LongLength { len: LOW_BITS.into(), shift: 0 },
            (Self::LongLength { len, shift: shift @ ..=7 }, part) => {
                let len = len + (usize::from(part & LOW_BITS) << shift);
                if part > LOW_BITS { Self::LongLength { len, shift: shift + 7 } } else { value(len) }
            }
            // It is compressed, or longer than all headers may be.
            (Self::Length | Self::LongLength { .. }, _) => Self::Name(0),
            (Self::Value(left), _) => {
                *byte = b'x';
                value(left - 1)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 0, 0, 0, 0, 1], payload].concat()
    }

    /// Only the two values that are spelt out in a block of headers are made of `filler`.
    fn connection(filler: u8) -> Vec<u8> {
        let header = |len: &[u8], value: &[u8]| [b"\n\n:a\x40", NAME, len, value, b"\x00\x01a\x01:"].concat();
        let long = header(&[0x7f, 0x81, 0x01], &[filler; 256]);
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            frame(4, &[]),
            frame(HEADERS, &header(&[3], &[filler; 3])),
            frame(0, &header(&[3], b":::")),
            frame(
                HEADERS,
                &[header(&[0x83], b":::"), header(&[0], b""), header(&[0x7f, 0xff, 0xff, 1], b":")].concat(),
            ),
            frame(HEADERS, &long[..100]),
            frame(CONTINUATION, &long[100..]),
        ]
        .concat()
    }

    #[test]
    fn only_the_authority_changes_however_the_bytes_arrive() {
        for size in (1..30).chain([1000]) {
            let (mut bytes, mut blanker) = (connection(b':'), Blanker::default());
            bytes.chunks_mut(size).for_each(|piece| blanker.blank(piece));
            assert_eq!(bytes, connection(b'x'), "in pieces of {size}");
        }
    }
}
