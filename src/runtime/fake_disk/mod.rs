//! A disk in memory, on which a test decides when each operation completes and what a crash leaves of it.
//!
//! It is as harsh as [`super::Disk`] allows. An operation starts when it is first polled, and takes effect when it
//! completes, even if nobody waits for it any more. By default that is at once.

mod access;
mod contents;
mod faults;
mod names;
mod platter;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

pub use faults::Fate;
use futures_channel::oneshot;
use platter::{Operation, Outcome, Platter};

#[derive(Clone, Default)]
pub struct FakeDisk(Rc<RefCell<Drive>>);

#[derive(Default)]
struct Drive {
    platter: Platter,
    /// Oldest first.
    in_flight: Vec<Started>,
    writes: u64,
    reads: u64,
    holds_writes: bool,
    holds_others: bool,
    fails_writes: bool,
    is_being_copied: bool,
}

struct Started {
    operation: Operation,
    tick: u64,
    done: oneshot::Sender<io::Result<Outcome>>,
}

impl FakeDisk {
    /// While writes are held, each stays in flight until [`Self::complete`].
    pub fn hold_writes(&self, hold: bool) {
        self.0.borrow_mut().holds_writes = hold;
        while !hold && self.in_flight() > 0 {
            self.complete(0);
        }
    }

    /// As [`Self::hold_writes`], for every operation.
    pub fn hold_all(&self, hold: bool) {
        self.0.borrow_mut().holds_others = hold;
        self.hold_writes(hold);
    }

    pub fn set_capacity(&self, bytes: u64) {
        self.0.borrow_mut().platter.capacity = Some(bytes);
    }

    pub fn set_being_copied(&self, is_being_copied: bool) {
        self.0.borrow_mut().is_being_copied = is_being_copied;
    }

    /// The bytes of all files that have a name or are open, in whole blocks.
    pub fn used(&self) -> u64 {
        self.0.borrow().platter.used()
    }

    /// What a file holds now.
    pub fn bytes_of(&self, name: &str) -> Vec<u8> {
        let mut drive = self.0.borrow_mut();
        let image = &drive.platter.named(name).visible;
        image.read(0, image.size as usize)
    }

    /// How many writes and reads there have been.
    pub fn counts(&self) -> (u64, u64) {
        (self.0.borrow().writes, self.0.borrow().reads)
    }

    pub fn in_flight(&self) -> usize {
        self.0.borrow().in_flight.len()
    }

    /// What the `nth` oldest operation in flight does, and the name of its file, if that has one.
    pub fn describe(&self, nth: usize) -> (&'static str, String) {
        let drive = self.0.borrow();
        let name_of = |file: &u64| drive.platter.names.name_of(*file).unwrap_or_default().to_owned();
        match &drive.in_flight[nth].operation {
            Operation::Create { name, .. } => ("create", name.clone()),
            Operation::Open { name, .. } => ("open", name.clone()),
            Operation::Rename { to, .. } => ("rename to", to.clone()),
            Operation::Remove { name } => ("remove", name.clone()),
            Operation::Sync => ("sync", String::new()),
            Operation::Read { file, .. } => ("read", name_of(file)),
            Operation::Write(write) => ("write", name_of(&write.file)),
            Operation::Truncate { file, .. } => ("truncate", name_of(file)),
            Operation::Flush { file } => ("flush", name_of(file)),
        }
    }

    /// Completes the `nth` oldest operation in flight.
    pub fn complete(&self, nth: usize) {
        self.end(nth, Platter::perform);
    }

    fn end(&self, nth: usize, how: impl FnOnce(&mut Platter, Operation, u64) -> io::Result<Outcome>) {
        let Started { operation, tick, done } = self.0.borrow_mut().in_flight.remove(nth);
        let outcome = how(&mut self.0.borrow_mut().platter, operation, tick);
        done.send(outcome).ok();
    }

    async fn start(self, operation: Operation) -> io::Result<Outcome> {
        let completion = {
            let mut drive = self.0.borrow_mut();
            let (is_write, tick) = (matches!(operation, Operation::Write(_)), drive.platter.next_tick());
            if is_write && drive.fails_writes {
                return Err(faults::broken());
            }
            drive.writes += u64::from(is_write);
            drive.reads += u64::from(matches!(operation, Operation::Read { .. }));
            let is_held = if is_write { drive.holds_writes } else { drive.holds_others };
            if !is_held {
                return drive.platter.perform(operation, tick);
            }
            let (done, completion) = oneshot::channel();
            drive.in_flight.push(Started { operation, tick, done });
            completion
        };
        completion.await.expect("the disk outlives its operations")
    }
}

/// Runs a future that waits for nothing but a fake disk whose operations are not held.
pub fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    let mut cx = Context::from_waker(Waker::noop());
    let done = (0..100_000).find_map(|_| match future.as_mut().poll(&mut cx) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    });
    done.expect("it waits for something")
}
