//! What can go wrong with a fake disk: crashes, operations that miscarry, and damage to what is stored.

use std::io;

use super::contents::Change;
use super::platter::{Operation, Outcome, Platter, Write};
use super::{Drive, FakeDisk};
use crate::runtime::BLOCK;

/// What a power cut makes of a block, a size or a name that was not yet durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Kept,
    Lost,
    /// With noise from this seed. What is no block is lost.
    Garbled(u64),
}

pub(super) fn broken() -> io::Error {
    io::Error::other("the disk is broken")
}

impl FakeDisk {
    /// The disk as a power cut would leave it. `lands` is asked for each block, size and name that is not durable.
    pub fn after_power_cut(&self, mut lands: impl FnMut() -> bool) -> Self {
        self.after_power_cut_with(|| if lands() { Fate::Kept } else { Fate::Lost })
    }

    pub fn after_power_cut_with(&self, fate: impl FnMut() -> Fate) -> Self {
        self.successor(|platter, in_flight| {
            in_flight.into_iter().for_each(|operation| platter.interrupt(operation, || true));
            platter.cut_power(fate);
        })
    }

    /// The disk as the next process would find it if this one were killed. What was not durable can be read, and is
    /// still not durable. `happens` is asked about what is in flight; a write may also land only later, when its file
    /// is opened for writing.
    pub fn after_kill(&self, mut happens: impl FnMut() -> bool) -> Self {
        self.successor(|platter, in_flight| {
            platter.close_all();
            for operation in in_flight {
                match operation {
                    Operation::Write(write) if happens() => platter.orphan(write),
                    other => platter.interrupt(other, &mut happens),
                }
            }
        })
    }

    fn successor(&self, crash: impl FnOnce(&mut Platter, Vec<Operation>)) -> Self {
        let drive = self.0.borrow();
        let mut platter = drive.platter.clone();
        crash(&mut platter, drive.in_flight.iter().map(|started| started.operation.clone()).collect());
        Self(std::rc::Rc::new(Drive { platter, ..Drive::default() }.into()))
    }

    /// Every write from now on fails.
    pub fn fail_writes(&self) {
        self.0.borrow_mut().fails_writes = true;
    }

    /// Ends the `nth` oldest operation in flight with an error. `happens` is asked for each part of it.
    pub fn fail(&self, nth: usize, happens: impl FnMut() -> bool) {
        self.end(nth, |platter, operation, _| {
            platter.interrupt(operation, happens);
            Err(broken())
        });
    }

    pub fn is_write(&self, nth: usize) -> bool {
        matches!(self.0.borrow().in_flight[nth].operation, Operation::Write(_))
    }

    /// Reports success for a write in flight that never lands.
    pub fn lose(&self, nth: usize) {
        self.end(nth, |_, _, _| Ok(Outcome::Done));
    }

    /// Has a write in flight land at the block that `place` picks, given the last at which it fits in its file.
    pub fn misdirect(&self, nth: usize, place: impl FnOnce(usize) -> usize) {
        self.end(nth, |platter, operation, started| {
            let Operation::Write(write) = operation else { panic!("it is no write") };
            let blocks = platter.size_of(&write.file) as usize / BLOCK;
            let first_block = place(blocks.saturating_sub(write.blocks.len()));
            platter.perform(Operation::Write(Write { first_block, ..write }), started)
        });
    }

    pub fn flip_bit(&self, name: &str, offset: u64) {
        let (number, byte) = (offset as usize / BLOCK, offset as usize % BLOCK);
        self.0.borrow_mut().platter.named(name).damage(|image| image.edit(number, |block| block[byte] ^= 1));
    }

    pub fn zero_block(&self, name: &str, number: u64) {
        self.0.borrow_mut().platter.named(name).damage(|image| image.edit(number as usize, |block| block.fill(0)));
    }

    pub fn truncate(&self, name: &str, size: u64) {
        self.0.borrow_mut().platter.named(name).damage(|image| image.apply(&Change::Size(size)));
    }

    pub fn remove(&self, name: &str) {
        let platter = &mut self.0.borrow_mut().platter;
        let (file, tick) = (platter.names.visible[name], platter.next_tick());
        platter.names.change(file, Some(name.to_owned()), None, tick);
        platter.names.sync_latest();
    }
}
