//! A segment's index by key: pages that each cover a range of hashes, and say which blocks hold a key with such a hash.

use xxhash_rust::xxh3::xxh3_64;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{IndexEntry, KEYS, Mark, Segment};
use crate::storage::{StorageError, Store};

const MESSAGES_PER_PAGE: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct KeyEntry {
    hash: U32,
    /// The number of the block's entry in the index.
    block: U32,
}

pub(super) fn all_in(page: &[u8]) -> Option<&[KeyEntry]> {
    <[KeyEntry]>::ref_from_bytes(page).ok()
}

fn hash(key: &str) -> u32 {
    xxh3_64(key.as_bytes()) as u32
}

/// Needs no sorting, so building it has no long step.
pub(super) struct KeyPages {
    pages: Vec<Vec<KeyEntry>>,
    /// How many low bits of a hash do not choose its page.
    shift: u32,
}

impl KeyPages {
    pub fn for_messages(count: u64) -> Self {
        let bits = (count / MESSAGES_PER_PAGE).next_power_of_two().ilog2().min(u32::BITS / 2);
        Self { pages: vec![Vec::new(); 1 << bits], shift: u32::BITS - bits }
    }

    pub fn add(&mut self, key: &str, block: usize) {
        let entry = KeyEntry { hash: hash(key).into(), block: (block as u32).into() };
        let page = &mut self.pages[(u64::from(entry.hash) >> self.shift) as usize];
        if page.last() != Some(&entry) {
            page.push(entry);
        }
    }

    /// Each with its mark in the index, whose offset is the end of its range of hashes.
    pub fn into_pages(self) -> impl Iterator<Item = (Mark, Vec<KeyEntry>)> {
        let mark = move |number: u64| Mark { offset: number << self.shift, time: 0, bytes: 1 };
        (1..).map(mark).zip(self.pages).filter(|(_, page)| !page.is_empty())
    }
}

impl Store {
    /// The blocks that may have a message with this key, in their order.
    pub(in crate::storage) async fn blocks_with_key(
        &self,
        segment: &Segment,
        key: &str,
    ) -> Result<Vec<IndexEntry>, StorageError> {
        let (hash, mut blocks) = (hash(key), Vec::new());
        let pages = self.entries_from(segment, KEYS, Mark::at(hash.into())).await?;
        let Some(extent) = pages.first().map(IndexEntry::extent) else { return Ok(blocks) };
        let page = self.cached_block(segment, extent, &[]).await?;
        let entries = all_in(&page).ok_or_else(|| self.malformed(segment, extent))?;
        let mut numbers: Vec<_> = entries.iter().filter(|it| it.hash == hash).map(|it| it.block.get()).collect();
        numbers.dedup();
        for number in numbers {
            blocks.push(self.entry(segment, number).await?);
        }
        Ok(blocks)
    }
}
