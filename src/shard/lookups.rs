//! Finding delivered messages by key or id. It may read a lot, so one look-up runs at a time, at the background's pace.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Context;

use super::upkeep::{Lane, Traffic};
use super::{Caller, Delivery, Lookup, Output, Reply};
use crate::model::{Envelope, Millis, limits, properties};
use crate::state::State;
use crate::storage::{Archive, Item, StorageError, Store, next_step};

const FOUND_BYTES: usize = 4 << 20;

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
    /// False when there is no room for it.
    fn add(&mut self, offset: u64, time: Millis, envelope: &[u8]) -> bool {
        self.has_more = self.messages.len() >= limits::FOUND_MESSAGES || self.bytes >= FOUND_BYTES;
        if !self.has_more {
            self.bytes += envelope.len();
            // A copy, so that it keeps no frame or block in memory.
            self.messages.push(Delivery { offset, time, envelope: envelope.to_vec().into() });
        }
        !self.has_more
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
        if let Some((caller, lookup)) = self.waiting.pop_front_if(|_| self.lane.is_ready(now)) {
            self.begin(store, state, caller, lookup);
        }
        self.lane.poll(cx, traffic, now).transpose()
    }

    fn begin(&mut self, store: &Rc<Store>, state: &State, caller: Caller, Lookup { partitions, label }: Lookup) {
        let here = || state.partitions.within(partitions.clone()).map(|(_, partition)| partition);
        let entries = here().flat_map(|it| it.runs().flat_map(|run| run.from(it.start.offset)));
        let unsealed: Vec<_> = entries.map(|(offset, entry)| (offset, *entry)).collect();
        let archive = here().find(|it| it.start.offset < it.sealed_end()).map(|it| Archive::new(store, it.family()));
        let (store, view, starts, pace) =
            (store.clone(), store.view(), state.partitions.starts(), self.lane.pace.clone());
        self.lane.start(async move {
            let (mut found, mut unsealed) = (Found::default(), unsealed.into_iter().rev());
            while let Some(step) = next_step(&mut unsealed, |(_, entry)| &entry.location).filter(|_| !found.has_more) {
                let loaded = store.load(&view, step.iter().map(|(_, entry)| entry.location)).bytes().await?;
                for ((offset, entry), envelope) in step.iter().zip(&loaded) {
                    if properties::has_label(Envelope::stored(envelope).message.properties, &label) {
                        found.add(*offset, entry.time(), envelope);
                    }
                }
                pace.spend(loaded.iter().map(|envelope| 128 + envelope.len() / 4).sum()).await;
            }
            if let Some(archive) = archive.filter(|_| !found.has_more) {
                let take = |id, it: Item| it.at.offset < starts(id) || found.add(it.at.offset, it.at.time, &it.bytes);
                archive.find(partitions, &label, &pace, take).await?;
            }
            Ok(Output::Reply(caller, Ok(Reply::Found { messages: found.messages, has_more: found.has_more })))
        });
    }
}
