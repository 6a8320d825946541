//! A shard: one log, one state machine and one timer wheel, owned by one core.
//!
//! Its owner gives it requests and notices, polls it, takes its outputs, and polls again by its deadline. It spawns no
//! task and reads no clock, so tests run it on a fake disk with the time in their hands.
//!
//! A change is staged in the log, and applied only when its frame is durable. Replies and reads come from applied
//! state alone, so nothing that leaves a shard can be undone by a crash.

mod admission;
mod backlog;
mod check_back;
mod checkers;
mod coordination;
mod courier;
mod fetches;
mod groups;
mod held_topics;
mod journal;
mod leases;
mod locks;
mod lookups;
mod members;
mod messages;
mod opening;
mod peeks;
mod queries;
mod reads;
mod replication;
mod requests;
mod roster;
mod stories;
#[cfg(test)]
pub(crate) mod tests;
mod turn;
mod unpacking;
mod upkeep;
mod vitals;
mod watches;
mod window;

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Context;

pub use backlog::{Backlog, Reservation};
pub use checkers::CheckerKind;
pub use groups::{GroupCall, GroupPhase, GroupReply, GroupView, Identity, Join, MemberView, Profile};
pub use leases::{Baton, LeaseCall, LeaseMail, Leased, Loan, Receive, Term};
pub use messages::{
    Bounds, Caller, Check, Committer, Delivery, Fetch, Fetched, GroupOffset, Lookup, Member, Notice, Output, Peek,
    PeerMessage, Query, Reader, Reply, Request, Search, Seek, Story, WriterView,
};
pub use roster::{Consuming, Introduction, Moved, Role, RosterCall, Start, Subscription};
pub use vitals::{OpenCounts, ProducerGroup, Vitals};
pub use window::Pulse;

use crate::model::Millis;
use crate::state::record::Record;
use crate::state::{Effect, HeldKey, State};
use crate::storage::{Sizes, StorageError, Store};
use crate::timer::Wheel;
use check_back::{CheckBack, Scope};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub check_after: Millis,
    pub check_interval: Millis,
    pub check_max: u16,
    pub late_commit_window: Millis,
    /// For topics that set none.
    pub retention: Millis,
    pub transactions: TxnSettings,
    pub sizes: Sizes,
    /// How many shards the broker has.
    pub shards: u16,
}

/// For transactions of Kafka's kind.
#[derive(Clone, Copy, Debug)]
pub struct TxnSettings {
    pub longest_timeout: Millis,
    /// How long an idle transactional id is kept, and what a partition knows of an idle producer.
    pub id_expiry: Millis,
    pub producer_expiry: Millis,
}

#[derive(Clone, Copy, Debug)]
enum Timer {
    Held(HeldKey),
    Fetch(u32),
    Checker(checkers::CheckerId),
    Peek(u32),
    Group(u32),
    Transaction(u64),
    Sweep,
    /// The markers up to this one should have been confirmed.
    Markers(u64),
    Feed(u32),
    Pause(u32),
    /// With its source and its offset.
    Lease(u32, u64),
}

pub struct Shard {
    settings: Settings,
    journal: journal::Journal,
    store: Rc<Store>,
    upkeep: upkeep::Upkeep,
    state: State,
    wheel: Wheel<Timer>,
    /// It never goes back.
    now: Millis,
    /// No timer fires any more, and the background work is left where it is.
    is_stopping: bool,
    is_in_doubt: bool,
    are_followers_short: bool,
    /// A lone broker's shard always is. All the fields below are empty while it is not.
    is_leading: bool,

    /// Who waits for each record that is staged or being written, in the log's order.
    callers: VecDeque<Option<Caller>>,
    applied_records: u64,
    /// The last records that wake shelves have been applied when that many have.
    wakes_until: u64,
    /// Each waits until that many records have been applied.
    queries: VecDeque<(u64, Caller, requests::Postponed)>,
    reads: reads::Reads,
    lookups: lookups::Lookups,
    waiters: fetches::Waiters,
    scans: fetches::Scans,
    peeks: peeks::Peeks,
    leases: leases::Leases,
    lenders: leases::Lenders,
    unpacker: unpacking::Unpacker,
    check_back: CheckBack,
    coordination: coordination::Coordination,
    groups: groups::Groups,
    courier: courier::Courier,
    /// The sequences of messages that have just been parked, and are to be named in the log.
    parked: VecDeque<u64>,
    members: members::Members,
    roster: roster::Roster,
    locks: locks::Locks,
    outputs: Vec<Output>,

    // Kept for their capacity.
    record: Vec<u8>,
    effects: Vec<Effect>,
    woken: Vec<fetches::Waiter>,
}

impl Shard {
    /// The latest that it knows of.
    pub fn time(&self) -> Millis {
        self.now
    }

    pub fn users(&self) -> &crate::state::Users {
        &self.state.users
    }

    pub fn outputs(&mut self) -> impl Iterator<Item = Output> {
        self.outputs.drain(..)
    }

    /// When to poll again, unless a request or the disk comes first. It has passed already while there is work left.
    pub fn deadline(&self) -> Option<Millis> {
        let has_work = self.has_checks() || self.reads.has_far_to_start() || self.scans.has_work();
        let background = (!self.is_stopping).then(|| [self.timers_deadline(), self.upkeep.deadline(self.now)]);
        let always = [self.journal.deadline(), has_work.then_some(self.now), self.lookups.deadline(self.now)];
        always.into_iter().chain(background.into_iter().flatten()).flatten().min()
    }

    /// For a clean stop. True once all records are durable and witnessed.
    pub fn poll_stop(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<bool, StorageError> {
        self.is_stopping = true;
        self.poll(cx, now)?;
        self.journal.log.settle();
        self.poll(cx, now)?;
        Ok(self.journal.log.is_settled())
    }

    fn stage(&mut self, record: Record<'_>, caller: Option<Caller>) {
        self.stage_lazily(record, caller);
        self.journal.hurry();
    }

    fn stage_lazily(&mut self, record: Record<'_>, caller: Option<Caller>) {
        self.stage_with(caller, |bytes| record.encode(bytes));
    }

    fn stage_with(&mut self, caller: Option<Caller>, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = std::mem::take(&mut self.record);
        bytes.clear();
        encode(&mut bytes);
        self.stage_bytes(&bytes, caller);
        self.record = bytes;
    }

    fn stage_bytes(&mut self, record: &[u8], caller: Option<Caller>) {
        self.journal.append(record);
        self.callers.push_back(caller);
    }

    fn check_back(&mut self) -> (&mut CheckBack, Scope<'_>) {
        (&mut self.check_back, Scope { held: self.state.transactions.held(), wheel: &mut self.wheel, now: self.now })
    }
}
