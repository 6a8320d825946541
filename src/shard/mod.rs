//! A shard: one log, one state machine and one timer wheel, owned by one core.
//!
//! Its owner gives it requests and notices, polls it, takes its outputs, and polls again by its deadline. It spawns no
//! task and reads no clock, so tests run it on a fake disk with the time in their hands.
//!
//! A change is staged in the log, and applied only when its frame is durable. Replies and reads come from applied
//! state alone, so nothing that leaves a shard can be undone by a crash.

mod backlog;
mod check_back;
mod checkers;
mod courier;
mod fetches;
mod members;
mod messages;
mod queries;
mod reads;
mod requests;
#[cfg(test)]
mod tests;
mod turn;
mod watches;
mod window;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

pub use backlog::Backlog;
pub use messages::{
    Caller, Check, Delivery, Fetch, Fetched, Member, Notice, Output, PeerMessage, Query, Reply, Request, Search, Seek,
    Story,
};
pub use window::Pulse;

use crate::model::{ClientId, Millis, ShardId, TxnId};
use crate::state::record::Record;
use crate::state::{Effect, HeldKey, State};
use crate::storage::{self, Location, Log, LogFiles, Reader, StorageError};
use crate::timer::Wheel;
use check_back::{CheckBack, Scope};

const LONE_NODE: u64 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub check_after: Millis,
    pub check_interval: Millis,
    pub check_max: u16,
    pub late_commit_window: Millis,
    /// For this shard alone.
    pub cache_bytes: usize,
    /// How many shards the broker has.
    pub shards: u16,
}

#[derive(Clone, Copy, Debug)]
enum Timer {
    Held(HeldKey),
    Fetch(u32),
    Checker(checkers::CheckerId),
}

/// A message that has just been parked, and is to be named in the log.
struct Parked {
    txn: TxnId,
    group: Arc<str>,
    checks: u16,
    location: Location,
}

pub struct Shard {
    settings: Settings,
    log: Log,
    state: State,
    wheel: Wheel<Timer>,
    /// How far the log's time was ahead of the owner's clock at the start. Time in a shard never goes back.
    ahead: Millis,
    now: Millis,
    /// No timer fires any more.
    is_stopping: bool,

    /// Who waits for each record that is staged or being written, in the log's order.
    callers: VecDeque<Option<Caller>>,
    applied_records: u64,
    /// Each waits until that many records have been applied.
    queries: VecDeque<(u64, Caller, Query)>,
    reads: reads::Reads,
    waiters: fetches::Waiters,
    check_back: CheckBack,
    courier: courier::Courier,
    parked: VecDeque<Parked>,
    members: members::Members,
    outputs: Vec<Output>,

    // Kept for their capacity.
    record: Vec<u8>,
    effects: Vec<Effect>,
    woken: Vec<fetches::Waiter>,
}

impl Shard {
    /// Makes a new log, and returns when its first record is durable.
    pub async fn create(id: ShardId, files: LogFiles, settings: Settings, now: Millis) -> Result<Self, StorageError> {
        let mut shard = Self::new(State::new(id), Log::create(files.clone()).await?, files, settings, now);
        shard.stage(Record::Membership { node: LONE_NODE }, None);
        poll_fn(|cx| match shard.poll(cx, now) {
            Ok(()) if !shard.callers.is_empty() => Poll::Pending,
            done => Poll::Ready(done),
        })
        .await?;
        Ok(shard)
    }

    pub async fn recover(id: ShardId, files: LogFiles, settings: Settings, now: Millis) -> Result<Self, StorageError> {
        let (mut state, mut effects) = (State::new(id), Vec::new());
        let log = storage::recover(files.clone(), |frame| {
            frame.records().try_for_each(|(record, position)| {
                effects.clear();
                state.apply(record, position, frame.time, &mut effects).map(drop).map_err(|_| position)
            })
        });
        let log = log.await?;
        Ok(Self::new(state, log, files, settings, now))
    }

    fn new(state: State, log: Log, files: LogFiles, settings: Settings, now: Millis) -> Self {
        let (mut wheel, mut check_back) = (Wheel::default(), CheckBack::new(settings));
        let (held, ahead) = (state.transactions.held(), log.time().saturating_sub(now));
        // Oldest first, so that messages with one deadline keep their order.
        let mut keys: Vec<_> = held.keys_from(0).collect();
        keys.sort_by_cached_key(|&key| held[key].sequence);
        for key in keys {
            check_back.watch(key, ClientId::NOBODY, &mut Scope { held, wheel: &mut wheel, now: now + ahead });
        }
        Self {
            settings,
            log,
            state,
            wheel,
            ahead,
            now: now + ahead,
            is_stopping: false,
            callers: VecDeque::new(),
            applied_records: 0,
            queries: VecDeque::new(),
            reads: reads::Reads::new(Reader::new(files, settings.cache_bytes)),
            waiters: fetches::Waiters::default(),
            check_back,
            courier: courier::Courier::default(),
            parked: VecDeque::new(),
            members: members::Members::default(),
            outputs: Vec::new(),
            record: Vec::new(),
            effects: Vec::new(),
            woken: Vec::new(),
        }
    }

    pub fn outputs(&mut self) -> impl Iterator<Item = Output> {
        self.outputs.drain(..)
    }

    /// When to poll again, unless a request or the disk comes first. It has passed already while there is work left.
    pub fn deadline(&self) -> Option<Millis> {
        let timers = self.wheel.next_deadline().filter(|_| !self.is_stopping);
        let checks = self.check_back.has_work().then_some(self.now);
        Some([self.log.deadline(), timers, checks].into_iter().flatten().min()?.saturating_sub(self.ahead))
    }

    /// For a clean stop. True once all records are durable and witnessed.
    pub fn poll_stop(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<bool, StorageError> {
        self.is_stopping = true;
        self.poll(cx, now)?;
        self.log.settle();
        self.poll(cx, now)?;
        Ok(self.log.is_settled())
    }

    fn stage(&mut self, record: Record<'_>, caller: Option<Caller>) {
        self.stage_lazily(record, caller);
        self.log.hurry();
    }

    fn stage_lazily(&mut self, record: Record<'_>, caller: Option<Caller>) {
        let mut bytes = std::mem::take(&mut self.record);
        bytes.clear();
        record.encode(&mut bytes);
        self.stage_bytes(&bytes, caller);
        self.record = bytes;
    }

    fn stage_bytes(&mut self, record: &[u8], caller: Option<Caller>) {
        self.log.append(record);
        self.callers.push_back(caller);
    }

    fn check_back(&mut self) -> (&mut CheckBack, Scope<'_>) {
        (&mut self.check_back, Scope { held: self.state.transactions.held(), wheel: &mut self.wheel, now: self.now })
    }
}
