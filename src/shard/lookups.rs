//! Finding delivered messages by key, id or timestamp. It may read a lot, so one look-up runs at a time, at the
//! background's pace.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Context;

use bytes::Bytes;

use super::upkeep::{Lane, Traffic};
use super::{Caller, Delivery, Lookup, Output, Reply};
use crate::model::{Batch, Millis, PartitionId, Payload, Topic, limits};
use crate::state::{Partition, State};
use crate::storage::{Archive, Entry, Item, Manifest, Pace, StorageError, Store, next_step};

#[derive(Default)]
pub(super) struct Lookups {
    lane: Lane<Output>,
    waiting: VecDeque<(Caller, Lookup)>,
}

/// The latest first.
#[derive(Default)]
struct Found {
    messages: Vec<Delivery>,
    bytes: usize,
    has_more: bool,
}

impl Found {
    /// Takes the messages with that label, from the offset `start` on. False when there is no more room.
    fn add(&mut self, label: &str, start: u64, Item { at, bytes, .. }: &Item) -> bool {
        let Some(batch) = Batch::stored(bytes) else {
            // A copy, so that it keeps no frame or block in memory.
            return at.offset < start || self.push(at.offset, at.time, || bytes.to_vec());
        };
        let inflated = batch.inflate();
        let records: Vec<_> =
            batch.records(&inflated).filter(|it| it.labels().any(|own| own == label.as_bytes())).collect();
        records.iter().rev().all(|record| {
            let (offset, mut envelope) = (at.offset + u64::from(record.offset_delta), Vec::new());
            batch.write_envelope(record, &mut String::new(), &mut envelope);
            offset < start || self.push(offset, at.time, || envelope)
        })
    }

    fn push(&mut self, offset: u64, time: Millis, envelope: impl FnOnce() -> Vec<u8>) -> bool {
        self.has_more = self.messages.len() >= limits::FOUND_MESSAGES || self.bytes >= limits::FOUND_BYTES;
        if !self.has_more {
            let bytes = Bytes::from(envelope());
            self.bytes += bytes.len();
            self.messages.push(Delivery { offset, time, bytes });
        }
        !self.has_more
    }
}

/// What is not sealed, as it was when a look-up began.
struct Unsealed {
    store: Rc<Store>,
    view: Rc<Manifest>,
    entries: Vec<(PartitionId, u64, Entry)>,
}

impl Unsealed {
    fn new<'a>(store: &Rc<Store>, partitions: impl Iterator<Item = (PartitionId, &'a Partition)>) -> Self {
        let entries = partitions.flat_map(|(id, partition)| {
            let live = partition.runs().flat_map(|run| run.from(partition.start.offset));
            live.map(move |(offset, entry)| (id, offset, *entry))
        });
        Self { store: store.clone(), view: store.view(), entries: entries.collect() }
    }

    /// Until `visit` returns false.
    async fn visit(&self, pace: &Pace, mut visit: impl FnMut(PartitionId, Item) -> bool) -> Result<(), StorageError> {
        let mut entries = self.entries.iter();
        while let Some(step) = next_step(&mut entries, |(.., entry)| &entry.location) {
            let loaded = self.store.load(&self.view, step.iter().map(|(.., entry)| entry.location)).bytes().await?;
            let cost = loaded.iter().map(|bytes| 128 + bytes.len() / 16).sum();
            if !step.into_iter().zip(loaded).all(|(&(id, offset, entry), bytes)| visit(id, entry.item(offset, bytes))) {
                break;
            }
            pace.spend(cost).await;
        }
        Ok(())
    }
}

impl Lookups {
    pub fn add(&mut self, caller: Caller, lookup: Lookup) {
        self.waiting.push_back((caller, lookup));
    }

    pub fn deadline(&self, now: Millis) -> Option<Millis> {
        self.lane.deadline((!self.waiting.is_empty()).then_some(now), now)
    }

    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &Rc<Store>,
        state: &State,
        traffic: Traffic,
        now: Millis,
    ) -> Result<Option<Output>, StorageError> {
        match self.waiting.pop_front_if(|_| self.lane.is_ready(now)) {
            Some((caller, Lookup::Label { topic, label })) => self.find(store, state, caller, *topic, label),
            Some((caller, Lookup::Timestamp { partition, since })) => match state.partitions.get(partition) {
                Ok(found) => self.seek(store, caller, (partition, found), since),
                Err(refusal) => return Ok(Some(Output::Reply(caller, Err(refusal)))),
            },
            None => {}
        }
        self.lane.poll(cx, traffic, now).transpose()
    }

    fn find(&mut self, store: &Rc<Store>, state: &State, caller: Caller, topic: Topic, label: Box<str>) {
        let here = || topic.id_ranges().flat_map(|ids| state.partitions.within(ids));
        let mut unsealed = Unsealed::new(store, here());
        unsealed.entries.reverse();
        let sealed = here().map(|(_, it)| it).find(|it| it.start.offset < it.sealed_end());
        let archive = sealed.map(|partition| Archive::new(store, partition.family()));
        let stable_ends: Vec<_> = here().map(|(id, partition)| (id, partition.stable_end())).collect();
        let (starts, voids, pace) = (state.partitions.starts(), state.partitions.voids(), self.lane.pace.clone());
        self.lane.start(async move {
            let mut found = Found::default();
            let stable_end = |id| stable_ends.binary_search_by_key(&id, |it| it.0).map_or(0, |at| stable_ends[at].1);
            let mut take = |id, item: Item| {
                // A trim can leave the stable end inside an open transaction's batch.
                let is_committed = item.end().offset <= stable_end(id) && !item.is_void && !voids(id, &item);
                !(is_committed && Payload::stored(&item.bytes).has_label(&label))
                    || found.add(&label, starts(id), &item)
            };
            unsealed.visit(&pace, &mut take).await?;
            if let Some(archive) = archive {
                archive.find(|id| topic.number_of(id).is_some(), &label, &pace, take).await?;
            }
            Ok(Output::Reply(caller, Ok(Reply::Found { messages: found.messages, has_more: found.has_more })))
        });
    }

    fn seek(
        &mut self,
        store: &Rc<Store>,
        caller: Caller,
        (id, partition): (PartitionId, &Partition),
        since: Option<Millis>,
    ) {
        let (unsealed, archive) =
            (Unsealed::new(store, [(id, partition)].into_iter()), Archive::new(store, partition.family()));
        let (start, pace) = (partition.start, self.lane.pace.clone());
        self.lane.start(async move {
            let mut timestamp = since.unwrap_or(0);
            if since.is_none() {
                timestamp = archive.latest_timestamp(id, start, &pace).await?;
                let raise = |_, Item { at, bytes, .. }| {
                    timestamp = timestamp.max(Payload::stored(&bytes).timestamp(at.time));
                    true
                };
                unsealed.visit(&pace, raise).await?;
            }
            let mut found = archive.first_since(id, start, timestamp, &pace).await?;
            if found.is_none() {
                let look = |_, Item { at, bytes, .. }| {
                    found = Payload::stored(&bytes).first_since((at.offset, at.time), start.offset, timestamp);
                    found.is_none()
                };
                unsealed.visit(&pace, look).await?;
            }
            Ok(Output::Reply(caller, Ok(Reply::Stamped(found))))
        });
    }
}
