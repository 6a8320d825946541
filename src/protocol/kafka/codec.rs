//! Kafka's primitive types, in their classic form and in the compact one of the flexible versions.

use bytes::BufMut;

use crate::model::varint;

/// Each call gives None for what is malformed.
pub struct Reader<'a> {
    pub rest: &'a [u8],
    pub is_flexible: bool,
}

impl<'a> Reader<'a> {
    /// The most topics or partitions of one request.
    pub const LIST_ITEMS: usize = 100_000;

    pub fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    /// Passes over fields that only some versions have.
    pub fn skip_if(&mut self, is_there: bool, bytes: usize) -> Option<()> {
        self.rest.split_off(..if is_there { bytes } else { 0 }).map(drop)
    }

    /// A null one is empty.
    pub fn string(&mut self) -> Option<&'a str> {
        let len = if self.is_flexible { self.len()? } else { self.i16()?.max(0) as usize };
        str::from_utf8(self.rest.split_off(..len)?).ok()
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.len()?;
        self.rest.split_off(..len)
    }

    /// Room is made for the items that are really there, not for the count.
    pub fn list(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<usize> {
        let count = self.len().filter(|&count| count <= Self::LIST_ITEMS)?;
        (0..count).try_for_each(|_| item(self)).map(|()| count)
    }

    /// None of those that may end a structure concerns this broker.
    pub fn skip_tags(&mut self) -> Option<()> {
        for _ in 0..if self.is_flexible { varint::take(&mut self.rest)? } else { 0 } {
            let (_tag, len) = (varint::take(&mut self.rest)?, varint::take(&mut self.rest)?);
            self.rest.split_off(..usize::try_from(len).ok()?)?;
        }
        Some(())
    }

    fn len(&mut self) -> Option<usize> {
        match self.is_flexible {
            true => varint::take(&mut self.rest)?.saturating_sub(1).try_into().ok(),
            false => Some(self.i32()?.max(0) as usize),
        }
    }
}

pub struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    pub is_flexible: bool,
}

impl Writer<'_> {
    /// Of a list or of bytes.
    pub fn len(&mut self, len: Option<usize>) {
        match self.is_flexible {
            true => varint::put(self.out, len.map_or(0, |len| len as u64 + 1)),
            false => self.out.put_i32(len.map_or(-1, |len| len as i32)),
        }
    }

    pub fn string(&mut self, text: Option<&str>) {
        match self.is_flexible {
            true => self.len(text.map(str::len)),
            false => self.out.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.out.extend_from_slice(text.unwrap_or("").as_bytes());
    }

    /// For bytes whose length is known only afterwards. The compact form is padded to the same four bytes.
    pub fn bytes_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.out.len();
        self.out.put_i32(0);
        write(self.out);
        let len = self.out.len() - start - 4;
        let compact = [0, 1, 2, 3].map(|index| ((len + 1) >> (7 * index)) as u8 & 0x7F | u8::from(index < 3) << 7);
        self.out[start..start + 4].copy_from_slice(&if self.is_flexible {
            compact
        } else {
            (len as u32).to_be_bytes()
        });
        len
    }

    pub fn no_tags(&mut self) {
        self.out.extend(self.is_flexible.then_some(0));
    }
}
