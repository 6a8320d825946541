use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const FULL_BYTES: usize = 4 << 20;

/// The bytes that are on their way to one client. While it is full no shard reads a message for that client, so one
/// that stops reading cannot grow the broker's memory.
#[derive(Clone, Debug, Default)]
pub struct Backlog(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    reserved: AtomicUsize,
    unsent: AtomicUsize,
}

impl Backlog {
    pub fn is_full(&self) -> bool {
        self.bytes() >= FULL_BYTES
    }

    pub fn bytes(&self) -> usize {
        self.0.reserved.load(Relaxed) + self.0.unsent.load(Relaxed)
    }

    /// The connection says how much it has encoded and not yet written.
    pub fn set_unsent(&self, bytes: usize) {
        self.0.unsent.store(bytes, Relaxed);
    }

    pub fn reserve(&self, bytes: usize) -> Reservation {
        self.0.reserved.fetch_add(bytes, Relaxed);
        Reservation { backlog: self.clone(), bytes }
    }
}

/// Counts messages against a [`Backlog`] from when their read is planned until they are encoded.
#[derive(Debug)]
pub struct Reservation {
    backlog: Backlog,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.backlog.0.reserved.fetch_sub(self.bytes, Relaxed);
    }
}
