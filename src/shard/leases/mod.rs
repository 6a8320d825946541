//! Leases: a group's consumers share all partitions, and each message is lent to one of them until it is acknowledged
//! or its time is up.
//!
//! Leases live on the partition's shard and are not logged, so after a restart all that was not acknowledged is lent
//! again. A *feed* is one group's reading of one topic on this shard. It has a *source* for each partition.

mod calls;
mod feeds;
mod home;
mod ledger;
mod lending;
mod receipts;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

pub use calls::{Baton, LeaseCall, LeaseMail, Leased, Loan, Receive, Term};
pub(super) use home::{Lenders, Opening};

use super::{Caller, Reply, Shard};
use crate::model::{ClientId, Millis, PartitionId, Refusal, ShardId};
use crate::timer::TimerKey;

#[derive(Default)]
pub(super) struct Leases {
    feeds: Slab<Feed>,
    sources: Slab<Source>,
    /// By the topic's id and the group.
    feed_keys: HashMap<PartitionId, HashMap<Arc<str>, u32>>,
    /// By the partition and the group.
    source_keys: BTreeMap<PartitionId, BTreeMap<Arc<str>, u32>>,
    /// The feeds that each connection has used.
    by_client: HashMap<ClientId, BTreeSet<u32>>,
    /// Feeds that may have something to do.
    stirred: Vec<u32>,
    readings: HashMap<(ClientId, u32), lending::Reading>,
    /// Receives that are to be answered with nothing, a moment later.
    paused: Slab<Caller>,
    count: usize,
    last_serial: u64,
}

struct Feed {
    group: Arc<str>,
    home: ShardId,
    topic: PartitionId,
    /// How many of the topic's partitions it has looked at.
    known_partitions: usize,
    sources: Vec<u32>,
    /// Sources that may have something to lend, in their turn.
    ready: VecDeque<u32>,
    has_closed_sources: bool,
    waiters: VecDeque<Waiting>,
    leases: usize,
    last_used: Millis,
    timer: Option<(Millis, TimerKey)>,
    is_stirred: bool,
}

struct Source {
    feed: u32,
    partition: PartitionId,
    /// That of the question to the group's shard, or zero before it is asked. Only its own answer opens the ledger.
    serial: u64,
    ledger: Option<ledger::Ledger>,
    is_ready: bool,
    is_reading: bool,
}

struct Waiting {
    caller: Caller,
    receive: Receive,
    deadline: Millis,
}

impl Leases {
    /// The partition has new messages, or is gone.
    pub fn stir(&mut self, partition: PartitionId) {
        let Self { source_keys, feeds, sources, stirred, .. } = self;
        for &key in source_keys.get(&partition).into_iter().flat_map(BTreeMap::values) {
            mark_ready(key, sources, feeds, stirred);
        }
    }

    fn mark_ready(&mut self, key: u32) {
        mark_ready(key, &mut self.sources, &mut self.feeds, &mut self.stirred);
    }

    fn source_key(&self, group: &str, partition: PartitionId) -> Option<u32> {
        self.source_keys.get(&partition)?.get(group).copied()
    }
}

fn mark_ready(key: u32, sources: &mut Slab<Source>, feeds: &mut Slab<Feed>, stirred: &mut Vec<u32>) {
    let source = &mut sources[key as usize];
    let feed = &mut feeds[source.feed as usize];
    if !std::mem::replace(&mut source.is_ready, true) {
        feed.ready.push_back(key);
    }
    if !feed.waiters.is_empty() && !std::mem::replace(&mut feed.is_stirred, true) {
        stirred.push(source.feed);
    }
}

impl Shard {
    /// None if the reply comes later.
    pub(super) fn call_lease(
        &mut self,
        caller: Caller,
        group: &str,
        call: LeaseCall,
    ) -> Result<Option<Reply>, Refusal> {
        match call {
            LeaseCall::Receive(receive) => self.take_receive(caller, group, receive).map(|()| None),
            LeaseCall::Acknowledge(receipt) => self.acknowledge(caller, group, receipt).map(|()| None),
            LeaseCall::Inspect(receipt) => self.inspect(group, receipt).map(Some),
            LeaseCall::Extend(receipt, term) => self.extend(group, receipt, term).map(|()| Some(Reply::Done)),
            LeaseCall::GiveBack(receipt) => self.give_back(group, receipt).map(|()| Some(Reply::Done)),
        }
    }
}
