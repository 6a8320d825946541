//! Slices background work, so that live traffic keeps its latency.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

/// What handling a message costs besides its bytes.
pub(super) const MESSAGE_COST: usize = 256;

/// An allowance of work, counted in bytes. Nothing wakes a job that has used it up: its owner grants more and polls it.
#[derive(Default)]
pub struct Pace {
    credit: Cell<isize>,
}

impl Pace {
    pub fn unlimited() -> Self {
        Self { credit: Cell::new(isize::MAX) }
    }

    /// What is not used is kept up to `at_most`, so that a job that has waited for the disk comes back in no burst.
    pub fn grant(&self, bytes: usize, at_most: usize) {
        self.credit.set(self.credit.get().saturating_add_unsigned(bytes).min(at_most as isize));
    }

    pub fn is_used_up(&self) -> bool {
        self.credit.get() <= 0
    }

    pub async fn spend(&self, bytes: usize) {
        self.credit.set(self.credit.get().saturating_sub_unsigned(bytes));
        poll_fn(|_| if self.is_used_up() { Poll::Pending } else { Poll::Ready(()) }).await;
    }
}
