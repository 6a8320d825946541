//! Planning the read for a fetch, and keeping the fetches that wait for messages.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use slab::Slab;

use super::{Caller, Delivery, Fetch, Fetched, Reader, Timer};
use crate::model::{ClientId, Filter, FilterLanguage, Millis, PartitionId, Payload};
use crate::state::{Aborted, Partition};
use crate::storage::{Archive, Entry, Item, Location, StorageError, Store, Wanted};
use crate::timer::{TimerKey, Wheel};

/// A filter that passes nothing gives the shard back after this many entries.
const SCAN_ENTRIES: usize = 16_384;
/// What a read of segments counts against a backlog at least, while its size is not known.
const LEAST_RESERVED: usize = 256 << 10;
const FETCHES_AHEAD: usize = 8;

pub(super) type Warming = LocalBoxFuture<'static, Result<(), StorageError>>;

impl Fetch {
    /// How far it may go.
    pub(super) fn end_in(&self, partition: &Partition) -> u64 {
        if self.reader == Reader::Uncommitted { partition.end.offset } else { partition.stable_end() }
    }

    pub(super) fn wanted(&self, end: u64) -> Wanted<'_> {
        let (messages, bytes) = (self.max_messages as usize, self.max_bytes as usize);
        Wanted { messages, bytes, filter: self.filter.as_deref(), with_void: self.reader == Reader::Uncommitted, end }
    }

    /// The index cannot tell what an SQL92 filter passes, so that has to look at each message.
    fn scanning_filter(&self) -> Option<&Filter> {
        self.filter.as_deref().filter(|filter| filter.language() == FilterLanguage::Sql)
    }

    /// For one whose first message is in a segment. With it comes the job of reading on while the reader takes these.
    pub(super) fn read_sealed(
        self,
        store: &Rc<Store>,
        partition: &Partition,
    ) -> impl Future<Output = Result<(Raw, Option<Warming>), StorageError>> + use<> {
        let (start_offset, sealed_end, end_offset) =
            (partition.start.offset, partition.sealed_end(), self.end_in(partition));
        let (archive, aborted) = (Archive::new(store, partition.family()), partition.isolation.aborted.clone());
        let estimate = self.backlog.reserve((self.max_bytes as usize).clamp(LEAST_RESERVED, 4 * LEAST_RESERVED));
        async move {
            let (items, next) =
                archive.read(self.partition, self.offset.max(start_offset), self.wanted(end_offset)).await?;
            let bytes = items.iter().map(|item| item.bytes.len()).sum();
            let _reservation = Some(self.backlog.reserve(bytes));
            let onward = next.filter(|&next| next < end_offset && self.filter.is_none());
            let warming = onward.map(|next| archive.warm(self.partition, next, FETCHES_AHEAD * bytes).boxed_local());
            drop(estimate);
            let deliver = |item: Item| Delivery { offset: item.at.offset, time: item.at.time, bytes: item.bytes };
            let (messages, next_offset) =
                (items.into_iter().map(deliver).collect(), next.unwrap_or(sealed_end.min(end_offset)));
            let fetched = Fetched { messages, next_offset, start_offset, end_offset, _reservation };
            Ok((Raw { fetch: self, aborted, fetched }, warming))
        }
    }
}

/// What a fetch has read, as it is stored.
pub(super) struct Raw {
    pub fetch: Fetch,
    /// As it was when the fetch was planned.
    pub aborted: Aborted,
    pub fetched: Fetched,
}

/// What a fetch of unsealed messages will return, taken from the index so that nothing is borrowed while the disk reads.
pub(super) struct Plan {
    raw: Raw,
    entries: Vec<(u64, Entry)>,
}

impl Plan {
    pub fn new(fetch: Fetch, partition: &Partition, store: &Store, scans: &mut Scans) -> Self {
        let (start_offset, end_offset) = (partition.start.offset, fetch.end_in(partition));
        let (start, wanted) = (fetch.offset.clamp(start_offset, partition.end.offset), fetch.wanted(end_offset));
        let mut entries = Vec::with_capacity(end_offset.saturating_sub(start).min(fetch.max_messages.into()) as usize);
        let (mut next_offset, mut bytes, mut spent, mut hint) = (start, 0, 0, 0);
        let readable =
            partition.runs().flat_map(|run| run.from(start)).take_while(|(_, entry)| entry.end() <= end_offset);
        for (offset, entry) in readable.take(SCAN_ENTRIES) {
            if spent >= Filter::SLICE {
                break;
            }
            let size = entry.location.size();
            let may_pass = |filter: &Filter| {
                let look = |bytes: &[u8]| Payload::stored(bytes).may_pass(filter, &mut spent);
                // One that is not in the cache is filtered when it has been read.
                store.inspect(&entry.location, &mut hint, look).unwrap_or_else(|| {
                    spent += filter.cost(size);
                    true
                })
            };
            if (wanted.with_void || !entry.is_void())
                && wanted.filter.is_none_or(|filter| entry.may_pass(filter))
                && fetch.scanning_filter().is_none_or(may_pass)
            {
                if wanted.ends_before(size, entries.len(), bytes) {
                    break;
                }
                entries.push((offset, *entry));
                bytes += size;
            }
            next_offset = entry.end();
        }
        scans.spent += spent;
        let _reservation = (bytes > 0).then(|| fetch.backlog.reserve(bytes));
        let fetched = Fetched { messages: Vec::new(), next_offset, start_offset, end_offset, _reservation };
        Self { raw: Raw { fetch, aborted: partition.isolation.aborted.clone(), fetched }, entries }
    }

    /// Whether the fetch has come as far as it may with nothing to show.
    pub fn found_nothing_yet(&self) -> bool {
        let Fetched { next_offset, end_offset, .. } = self.raw.fetched;
        self.entries.is_empty() && self.raw.fetch.offset <= next_offset && next_offset >= end_offset
    }

    pub fn into_fetch_from_end(self) -> Fetch {
        Fetch { offset: self.raw.fetched.next_offset, ..self.raw.fetch }
    }

    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.entries.iter().map(|(_, entry)| entry.location)
    }

    pub fn finish(mut self, loaded: Vec<Bytes>) -> Raw {
        let deliver = |((offset, entry), bytes): ((u64, Entry), Bytes)| Delivery { offset, time: entry.time(), bytes };
        self.raw.fetched.messages = self.entries.into_iter().zip(loaded).map(deliver).collect();
        self.raw
    }
}

pub(super) struct Waiter {
    pub caller: Caller,
    pub fetch: Fetch,
    pub deadline: Millis,
}

/// Fetches that scan take turns, so that many of them hold the shard no longer than one.
#[derive(Default)]
pub(super) struct Scans {
    waiting: VecDeque<Waiter>,
    /// In this turn, by [`Filter::cost`].
    spent: usize,
}

impl Scans {
    pub fn must_wait(&self, fetch: &Fetch) -> bool {
        self.spent >= Filter::SLICE && fetch.scanning_filter().is_some()
    }

    pub fn add(&mut self, waiter: Waiter) {
        self.waiting.push_back(waiter);
    }

    pub fn has_work(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn begin_turn(&mut self) {
        self.spent = 0;
    }

    pub fn take_next(&mut self) -> Option<Waiter> {
        self.waiting.pop_front_if(|_| self.spent < Filter::SLICE)
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    waiters: Slab<(Waiter, TimerKey)>,
    by_partition: BTreeSet<(PartitionId, u32)>,
    by_client: BTreeSet<(ClientId, u32)>,
}

impl Waiters {
    pub fn add(&mut self, waiter: Waiter, wheel: &mut Wheel<Timer>) {
        let key = self.waiters.vacant_key() as u32;
        self.by_partition.insert((waiter.fetch.partition, key));
        self.by_client.insert((waiter.caller.client, key));
        let timer = wheel.set(waiter.deadline, Timer::Fetch(key));
        self.waiters.insert((waiter, timer));
    }

    pub fn remove(&mut self, key: u32, wheel: &mut Wheel<Timer>) -> Waiter {
        let (waiter, timer) = self.waiters.remove(key as usize);
        wheel.cancel(timer);
        self.by_partition.remove(&(waiter.fetch.partition, key));
        self.by_client.remove(&(waiter.caller.client, key));
        waiter
    }

    /// Moves those that wait for a partition to `woken`.
    pub fn wake(&mut self, partition: PartitionId, wheel: &mut Wheel<Timer>, woken: &mut Vec<Waiter>) {
        while let Some(&(_, key)) = self.by_partition.range((partition, 0)..=(partition, u32::MAX)).next() {
            woken.push(self.remove(key, wheel));
        }
    }

    pub fn disconnect(&mut self, client: ClientId, wheel: &mut Wheel<Timer>) {
        while let Some(&(_, key)) = self.by_client.range((client, 0)..=(client, u32::MAX)).next() {
            self.remove(key, wheel);
        }
    }
}
