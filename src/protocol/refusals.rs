use std::cell::Cell;
use std::fmt::{Debug, Display};
use std::net::SocketAddr;

/// Between two ticks.
const LOGGED_REFUSALS: u32 = 100;

/// Logs one connection's refused requests, but not so many that it could fill the log.
pub struct RefusalLog {
    peer: SocketAddr,
    count: Cell<u32>,
}

impl RefusalLog {
    pub fn new(peer: SocketAddr) -> Self {
        Self { peer, count: Cell::new(0) }
    }

    pub fn log(&self, request: impl Debug, cause: &impl Display) {
        if self.count.get() < LOGGED_REFUSALS {
            self.count.update(|count| count + 1);
            tracing::warn!(peer = %self.peer, ?request, "refused a request: {cause}");
        }
    }

    pub fn tick(&self) {
        self.count.set(0);
    }
}
