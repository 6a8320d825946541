//! A connection's calls to the broker that wait for their replies, for any protocol.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;

use slab::Slab;

use crate::broker::{Client, Reply};
use crate::model::{Refusal, Topic};

/// Refusals of one connection that are logged between two ticks.
const LOGGED_REFUSALS: u32 = 100;

/// Why a request's handler did not get to its end.
pub enum Halt {
    Refused(Refusal),
    /// It will be run again, so it must have changed nothing yet.
    WaitsForTopic,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// `P` says what to do with a reply.
pub struct Calls<P> {
    pub client: Client,
    pub peer: SocketAddr,
    /// By token. None for the look-up of a topic.
    pending: Slab<Option<P>>,
    /// The topics that the current request has asked for, and how many of the replies are still to come.
    looked_up: BTreeSet<Box<str>>,
    look_ups: usize,
    look_up_failure: Option<Refusal>,
    /// False if the request that asked has been refused for something else since.
    is_halted: bool,
    refusals: u32,
}

impl<P> Calls<P> {
    pub fn new(client: Client, peer: SocketAddr) -> Self {
        let (pending, looked_up) = Default::default();
        Self { client, peer, pending, looked_up, look_ups: 0, look_up_failure: None, is_halted: false, refusals: 0 }
    }

    /// Makes a call with a fresh token, and keeps what it returns until the reply comes.
    pub fn call(&mut self, call: impl FnOnce(&mut Client, u32) -> Result<P, Refusal>) -> Result<(), Refusal> {
        let entry = self.pending.vacant_entry();
        let pending = call(&mut self.client, entry.key() as u32)?;
        entry.insert(Some(pending));
        Ok(())
    }

    pub fn topic(&mut self, name: &str, is_use: bool) -> Result<Rc<Topic>, Halt> {
        if let Some(topic) = self.client.known_topic(name) {
            return Ok(topic);
        }
        if let Some(refusal) = self.look_up_failure.take() {
            return Err(refusal.into());
        }
        if self.looked_up.insert(name.into()) {
            self.client.look_up_topic(self.pending.vacant_key() as u32, name, is_use)?;
            self.pending.insert(None);
            self.look_ups += 1;
        }
        Err(Halt::WaitsForTopic)
    }

    /// The connection takes no request during a look-up, so that its requests keep their order.
    pub fn waits_for_topic(&self) -> bool {
        self.look_ups > 0
    }

    /// Ends a run of a handler. None if the request is to be handled again.
    pub fn conclude(&mut self, result: Result<(), Halt>) -> Option<Result<(), Refusal>> {
        if !self.looked_up.is_empty() {
            self.looked_up.clear();
        }
        (self.look_up_failure, self.is_halted) = (None, matches!(result, Err(Halt::WaitsForTopic)));
        match result {
            Ok(()) => Some(Ok(())),
            Err(Halt::Refused(refusal)) => Some(Err(refusal)),
            Err(Halt::WaitsForTopic) => None,
        }
    }

    /// What was kept for a reply, unless that was about a topic for the current request.
    pub fn take(&mut self, token: u32, reply: &Result<Reply, Refusal>) -> Option<P> {
        let pending = self.pending.remove(token as usize);
        if pending.is_none() {
            self.look_ups -= 1;
            self.look_up_failure =
                self.look_up_failure.take().or_else(|| reply.as_ref().err().filter(|_| self.is_halted).cloned());
        }
        pending
    }

    /// A shard logs its own conflicts.
    pub fn log_refusal(&mut self, request: impl std::fmt::Debug, refusal: &Refusal) {
        if !matches!(refusal, Refusal::Conflict(_)) && self.refusals < LOGGED_REFUSALS {
            self.refusals += 1;
            tracing::warn!(peer = %self.peer, ?request, "refused a request: {refusal}");
        }
    }

    pub fn tick(&mut self) {
        self.refusals = 0;
        if self.pending.is_empty() {
            self.pending = Slab::new();
        }
    }
}
