//! A block of items: the mark of the first, and then each behind a small header that counts from there.

use bytes::{Buf, Bytes};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Mark;

pub(super) const HEADER_BYTES: usize = size_of::<Header>();

const IS_VOID: u32 = 1 << 31;

/// A message in its envelope, a batch, or a held body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub at: Mark,
    /// How many offsets it takes.
    pub offsets: u32,
    /// See [`crate::storage::Entry::is_void`].
    pub is_void: bool,
    pub bytes: Bytes,
}

impl Item {
    pub fn end(&self) -> Mark {
        self.at.after(self.offsets, self.bytes.len())
    }
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    offset_after_base: U32,
    time_after_base: U32,
    /// With those of the messages that compaction has removed.
    bytes_after_base: U32,
    /// With [`IS_VOID`].
    offsets: U32,
    len: U32,
}

impl Header {
    /// None if the item is too far from the block's first.
    pub fn new(base: Mark, at: Mark, offsets: u32, is_void: bool, len: usize) -> Option<Self> {
        let [offset_after_base, time_after_base, bytes_after_base] =
            [at.offset - base.offset, at.time - base.time, at.bytes - base.bytes].map(u32::try_from);
        Some(Self {
            offset_after_base: offset_after_base.ok()?.into(),
            time_after_base: time_after_base.ok()?.into(),
            bytes_after_base: bytes_after_base.ok()?.into(),
            offsets: (offsets | if is_void { IS_VOID } else { 0 }).into(),
            len: (len as u32).into(),
        })
    }
}

pub(super) fn encode_base(base: Mark, out: &mut Vec<u8>) {
    out.extend_from_slice([base.offset, base.time, base.bytes].map(U64::new).as_bytes());
}

/// Gives None for an item that is malformed, and then ends.
pub struct Items {
    base: Mark,
    rest: Bytes,
}

impl Items {
    pub fn new(mut payload: Bytes) -> Option<Self> {
        let [offset, time, bytes] = <[U64; 3]>::read_from_prefix(&payload).ok()?.0.map(U64::get);
        payload.advance(size_of::<[U64; 3]>());
        Some(Self { base: Mark { offset, time, bytes }, rest: payload })
    }

    fn take(&mut self) -> Option<Item> {
        let (header, rest) = Header::read_from_prefix(&self.rest).ok()?;
        let len = Some(header.len.get() as usize).filter(|&len| len <= rest.len())?;
        let at = Mark {
            offset: self.base.offset.checked_add(header.offset_after_base.get().into())?,
            time: self.base.time.checked_add(header.time_after_base.get().into())?,
            bytes: self.base.bytes.checked_add(header.bytes_after_base.get().into())?,
        };
        self.rest.advance(HEADER_BYTES);
        let (offsets, is_void) = (header.offsets.get() & !IS_VOID, header.offsets & IS_VOID != 0);
        Some(Item { at, offsets, is_void, bytes: self.rest.split_to(len) })
    }
}

impl Iterator for Items {
    type Item = Option<Item>;

    fn next(&mut self) -> Option<Option<Item>> {
        let item = (!self.rest.is_empty()).then(|| self.take())?;
        if item.is_none() {
            self.rest.clear();
        }
        Some(item)
    }
}
