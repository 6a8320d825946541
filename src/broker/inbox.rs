use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::Refusal;
use crate::runtime::Bell;
use crate::shard::{Check, Moved, Reply};

#[derive(Debug)]
pub enum Event {
    Reply(u32, Result<Reply, Refusal>),
    /// Some of the calls that were made through [`super::Client::ask`] have their replies.
    Answered,
    Check(Box<Check>),
    /// The members of this consumer group have changed.
    Rebalance(Arc<str>),
    /// Only for a member that has joined without claims.
    Moved(Arc<Moved>),
    /// Comes once in each [`super::TICK`], for housekeeping.
    Tick,
}

/// What has come for one connection.
#[derive(Default)]
pub(super) struct Inbox {
    pub events: RefCell<VecDeque<Event>>,
    /// The cost of its requests that have no reply yet.
    pub in_flight: Cell<usize>,
    /// Whether it is in its core's list of those that wait for room.
    pub is_throttled: Cell<bool>,
    /// Whether it has lost a request or a claim to a change of leader.
    pub is_interrupted: Cell<bool>,
    pub bell: Bell,
}

impl Inbox {
    pub fn interrupt(&self) {
        self.is_interrupted.set(true);
        self.bell.ring();
    }
}
