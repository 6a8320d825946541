//! The index of one partition, in chunks, so that growing it never copies millions of entries at once.

use super::Entry;

const CHUNK: usize = 4096;

#[derive(Default)]
pub struct Entries {
    /// All but the last are full.
    chunks: Vec<Vec<Entry>>,
}

impl Entries {
    pub(super) const EMPTY: &Self = &Self { chunks: Vec::new() };

    /// The next offset to be given.
    pub fn end(&self) -> u64 {
        self.chunks.last().map_or(0, |last| (self.chunks.len() - 1) * CHUNK + last.len()) as u64
    }

    pub fn from(&self, offset: u64) -> impl Iterator<Item = &Entry> {
        let offset = offset.min(self.end()) as usize;
        self.chunks[offset / CHUNK..].iter().flatten().skip(offset % CHUNK)
    }

    /// The offset of the first entry for which `is_before` is false, as it is for all behind it.
    pub fn partition_point(&self, is_before: impl Fn(&Entry) -> bool) -> u64 {
        let chunk = self.chunks.partition_point(|chunk| is_before(&chunk[0])).saturating_sub(1);
        (chunk * CHUNK + self.chunks.get(chunk).map_or(0, |chunk| chunk.partition_point(is_before))) as u64
    }

    pub(super) fn push(&mut self, entry: Entry) {
        match self.chunks.last_mut().filter(|last| last.len() < CHUNK) {
            Some(last) => last.push(entry),
            None => self.chunks.push(vec![entry]),
        }
    }
}
