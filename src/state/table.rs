//! A slab in chunks that are copied on write. So it grows without a long step, and a checkpoint takes its picture of
//! millions of entries at once and encodes them at leisure.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

pub(super) const CHUNK: usize = 512;

pub(super) type Chunk<T> = Rc<[Option<T>]>;

pub(super) struct Table<T> {
    chunks: Vec<Chunk<T>>,
    /// The keys below `end` that are not in use.
    free: Vec<u32>,
    end: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), free: Vec::new(), end: 0 }
    }
}

impl<T: Clone> Table<T> {
    pub fn len(&self) -> usize {
        self.end - self.free.len()
    }

    pub fn chunks(&self) -> &[Chunk<T>] {
        &self.chunks
    }

    pub fn keys_from(&self, key: usize) -> impl Iterator<Item = usize> {
        (key..self.end).filter(|key| self.chunks[key / CHUNK][key % CHUNK].is_some())
    }

    pub fn insert_with(&mut self, value: impl FnOnce(usize) -> T) -> usize {
        let key = self.free.pop().map_or(self.end, |key| key as usize);
        self.end = self.end.max(key + 1);
        if key / CHUNK == self.chunks.len() {
            self.chunks.push(std::iter::repeat_n(None, CHUNK).collect());
        }
        *self.slot(key) = Some(value(key));
        key
    }

    pub fn remove(&mut self, key: usize) -> T {
        self.free.push(key as u32);
        self.slot(key).take().expect("the key is in use")
    }

    fn slot(&mut self, key: usize) -> &mut Option<T> {
        &mut Rc::make_mut(&mut self.chunks[key / CHUNK])[key % CHUNK]
    }
}

impl<T> Index<usize> for Table<T> {
    type Output = T;

    fn index(&self, key: usize) -> &T {
        self.chunks[key / CHUNK][key % CHUNK].as_ref().expect("the key is in use")
    }
}

impl<T: Clone> IndexMut<usize> for Table<T> {
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.slot(key).as_mut().expect("the key is in use")
    }
}
