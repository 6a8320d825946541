//! Planning the read for a fetch, and keeping the fetches that wait for messages.

use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
use slab::Slab;

use super::backlog::Reservation;
use super::{Caller, Delivery, Fetch, Fetched, Reply, Timer};
use crate::model::{ClientId, Envelope, Millis, PartitionId};
use crate::state::Partition;
use crate::storage::{Archive, Entry, Item, Location, StorageError, Store, Wanted};
use crate::timer::{TimerKey, Wheel};

/// A filter that passes nothing gives the shard back after this many entries.
const SCAN_ENTRIES: usize = 16_384;
/// What a read of segments counts against a backlog at least, while its size is not known.
const LEAST_RESERVED: usize = 256 << 10;

impl Fetch {
    fn wanted(&self) -> Wanted<'_> {
        Wanted { messages: self.max_messages as usize, bytes: self.max_bytes as usize, filter: self.filter.as_deref() }
    }

    /// For one whose first message is in a segment.
    pub(super) fn read_sealed(
        self,
        store: &Rc<Store>,
        partition: &Partition,
    ) -> impl Future<Output = Result<Reply, StorageError>> + use<> {
        let (start_offset, sealed_end, end_offset) =
            (partition.start.offset, partition.sealed_end(), partition.end.offset);
        let archive = Archive::new(store, partition.family());
        let estimate = self.backlog.reserve((self.max_bytes as usize).clamp(LEAST_RESERVED, 4 * LEAST_RESERVED));
        async move {
            let (items, next) = archive.read(self.partition, self.offset.max(start_offset), self.wanted()).await?;
            let _reservation = Some(self.backlog.reserve(items.iter().map(|item| item.bytes.len()).sum()));
            drop(estimate);
            let deliver = |item: Item| Delivery { offset: item.at.offset, time: item.at.time, envelope: item.bytes };
            let (messages, next_offset) = (items.into_iter().map(deliver).collect(), next.unwrap_or(sealed_end));
            Ok(Reply::Fetched(Fetched { messages, next_offset, start_offset, end_offset, _reservation }))
        }
    }
}

/// What a fetch of unsealed messages will return, taken from the index so that nothing is borrowed while the disk reads.
pub(super) struct Plan {
    fetch: Fetch,
    entries: Vec<(u64, Entry)>,
    next_offset: u64,
    start_offset: u64,
    end_offset: u64,
    reservation: Option<Reservation>,
}

impl Plan {
    pub fn new(fetch: Fetch, partition: &Partition) -> Self {
        let (start_offset, end_offset) = (partition.start.offset, partition.end.offset);
        let start = fetch.offset.clamp(start_offset, end_offset);
        let mut entries = Vec::with_capacity((end_offset - start).min(fetch.max_messages.into()) as usize);
        let (mut next_offset, mut bytes) = (start, 0);
        for (_, entry) in partition.runs().flat_map(|run| run.from(start)).take(SCAN_ENTRIES) {
            if fetch.filter.as_ref().is_none_or(|filter| filter.may_pass(entry.tag_hash())) {
                let size = entry.location.size();
                if fetch.wanted().ends_before(size, entries.len(), bytes) {
                    break;
                }
                entries.push((next_offset, *entry));
                bytes += size;
            }
            next_offset += 1;
        }
        let reservation = (bytes > 0).then(|| fetch.backlog.reserve(bytes));
        Self { fetch, entries, next_offset, start_offset, end_offset, reservation }
    }

    /// Whether the fetch has come to the partition's end with nothing to show.
    pub fn found_nothing_yet(&self) -> bool {
        self.entries.is_empty() && self.fetch.offset <= self.end_offset && self.next_offset == self.end_offset
    }

    pub fn into_fetch_from_end(self) -> Fetch {
        Fetch { offset: self.end_offset, ..self.fetch }
    }

    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.entries.iter().map(|(_, entry)| entry.location)
    }

    pub fn finish(self, loaded: Vec<Bytes>) -> Fetched {
        let Self { fetch, entries, next_offset, start_offset, end_offset, reservation } = self;
        let deliver =
            |((offset, entry), envelope): ((u64, Entry), Bytes)| Delivery { offset, time: entry.time(), envelope };
        let mut messages: Vec<_> = entries.into_iter().zip(loaded).map(deliver).collect();
        if let Some(filter) = fetch.filter {
            messages.retain(|delivery| filter.passes(&Envelope::stored(&delivery.envelope).message));
        }
        Fetched { messages, next_offset, start_offset, end_offset, _reservation: reservation }
    }
}

pub(super) struct Waiter {
    pub caller: Caller,
    pub fetch: Fetch,
    pub deadline: Millis,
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
