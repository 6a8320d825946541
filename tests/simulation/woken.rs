//! Whether something has asked for a poll.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Wake, Waker};

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Woken(Arc<Flag>);

impl Woken {
    /// It starts set.
    pub fn new() -> Self {
        Self(Arc::new(Flag(true.into())))
    }

    pub fn set(&self) {
        self.0.0.store(true, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.0.load(Relaxed)
    }

    /// Returns the waker that sets it again.
    pub fn clear(&self) -> Waker {
        self.0.0.store(false, Relaxed);
        Waker::from(self.0.clone())
    }
}
