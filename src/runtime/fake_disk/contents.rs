//! The bytes of one file: those that can be read, and those that would outlast a power cut.

use std::rc::Rc;

use super::Fate;
use crate::runtime::BLOCK;

/// Shared, so that a copy of a disk costs little.
pub(super) type Block = Rc<[u8; BLOCK]>;

pub(super) fn to_blocks(bytes: &[u8]) -> Vec<Block> {
    let pad = |chunk: &[u8]| {
        let mut block = [0; BLOCK];
        block[..chunk.len()].copy_from_slice(chunk);
        Rc::new(block)
    };
    bytes.chunks(BLOCK).map(pad).collect()
}

#[derive(Clone)]
pub(super) enum Change {
    Block(usize, Block),
    Size(u64),
}

#[derive(Clone, Default)]
pub(super) struct Image {
    pub size: u64,
    /// Zeros where there is none.
    blocks: Vec<Option<Block>>,
}

impl Image {
    pub fn read(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = offset as usize + bytes.len();
            let rest = &self.block(at / BLOCK)[at % BLOCK..];
            bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
        }
        bytes
    }

    /// Changes a block in place, and leaves the size as it is.
    pub fn edit(&mut self, number: usize, edit: impl FnOnce(&mut [u8; BLOCK])) {
        let mut block = *self.block(number);
        edit(&mut block);
        self.put(number, Rc::new(block));
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Block(number, ref block) => {
                self.put(number, block.clone());
                self.size = self.size.max(((number + 1) * BLOCK) as u64);
            }
            Change::Size(size) => {
                let (whole, rest) = (size as usize / BLOCK, size as usize % BLOCK);
                if size < self.size {
                    self.edit(whole, |block| block[rest..].fill(0));
                    self.blocks.truncate(whole + 1);
                }
                self.size = size;
            }
        }
    }

    fn block(&self, number: usize) -> &[u8; BLOCK] {
        self.blocks.get(number).and_then(Option::as_deref).unwrap_or(&[0; BLOCK])
    }

    fn put(&mut self, number: usize, block: Block) {
        self.blocks.resize(self.blocks.len().max(number + 1), None);
        self.blocks[number] = Some(block);
    }

    /// The start of the new block, and then the rest of the old one or noise.
    fn garble(&mut self, number: usize, new: &Block, seed: u64) {
        let (mut random, mut block) = (fastrand::Rng::with_seed(seed), *self.block(number));
        let most = if random.bool() { BLOCK } else { 256 };
        let kept = random.usize(..most);
        block[..kept].copy_from_slice(&new[..kept]);
        if random.bool() {
            random.fill(&mut block[kept..]);
        }
        self.apply(&Change::Block(number, Rc::new(block)));
    }
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub visible: Image,
    durable: Image,
    /// Each with the tick at which it was made.
    unflushed: Vec<(u64, Change)>,
}

impl Contents {
    pub fn change(&mut self, change: Change, tick: u64) {
        self.visible.apply(&change);
        self.unflushed.push((tick, change));
    }

    pub fn change_durably(&mut self, change: &Change) {
        if let Change::Block(number, _) = *change {
            self.unflushed.retain(|(_, earlier)| !matches!(*earlier, Change::Block(other, _) if other == number));
        }
        self.visible.apply(change);
        self.durable.apply(change);
    }

    pub fn flush(&mut self, before: u64) {
        let flushed = self.unflushed.partition_point(|&(tick, _)| tick < before);
        self.unflushed.drain(..flushed).for_each(|(_, change)| self.durable.apply(&change));
    }

    pub fn damage(&mut self, harm: impl Fn(&mut Image)) {
        harm(&mut self.visible);
        harm(&mut self.durable);
    }

    pub fn cut_power(&mut self, fate: &mut impl FnMut() -> Fate) {
        for (_, change) in self.unflushed.drain(..) {
            match (fate(), &change) {
                (Fate::Kept, _) => self.durable.apply(&change),
                (Fate::Garbled(seed), Change::Block(number, new)) => self.durable.garble(*number, new, seed),
                _ => {}
            }
        }
        self.visible = self.durable.clone();
    }
}
