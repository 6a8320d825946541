//! Retention: finding where each partition should start by now. A record then moves the start, and the cleaner follows.

use std::rc::Rc;
use std::task::Context;

use super::{Lane, Traffic};
use crate::model::{Millis, PartitionId};
use crate::shard::reads::seek;
use crate::state::{Partition, State};
use crate::storage::{Mark, StorageError, Store};

/// The least time between two looks at all partitions.
const LOOK_EVERY: Millis = 1000;
/// A message may stay for this part of its retention longer, so that a partition's start moves in steps.
const STEPS_PER_RETENTION: Millis = 100;
const LONGEST_STEP: Millis = 600_000;
const PARTITIONS_PER_JOB: usize = 64;

pub(super) struct Expiry {
    lane: Lane<Vec<(PartitionId, Mark)>>,
    default_time: Millis,
    looked_at: Millis,
    next_look: Option<Millis>,
    due: Vec<PartitionId>,
}

impl Expiry {
    pub fn new(default_time: Millis) -> Self {
        Self { lane: Lane::default(), default_time, looked_at: 0, next_look: Some(0), due: Vec::new() }
    }

    pub fn note_change(&mut self) {
        self.next_look = Some(self.next_look.unwrap_or(Millis::MAX).min(self.looked_at + LOOK_EVERY));
    }

    /// Under load, a second is too long to let a partition grow past its size.
    pub fn hurry(&mut self) {
        self.next_look = Some(0);
    }

    pub fn deadline(&self, now: Millis) -> Option<Millis> {
        self.lane.deadline(if self.due.is_empty() { self.next_look } else { Some(now) }, now)
    }

    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &Rc<Store>,
        state: &State,
        traffic: Traffic,
        now: Millis,
    ) -> Result<Vec<(PartitionId, Mark)>, StorageError> {
        if self.lane.is_ready(now) && self.due.is_empty() && self.next_look.is_some_and(|time| time <= now) {
            self.look(state, now);
        }
        if self.lane.is_ready(now) && !self.due.is_empty() {
            self.begin(store, state, now);
        }
        Ok(self.lane.poll(cx, traffic, now).transpose()?.unwrap_or_default())
    }

    fn look(&mut self, state: &State, now: Millis) {
        (self.looked_at, self.next_look) = (now, None);
        for (id, partition) in state.partitions.within(..).filter(|(_, partition)| !partition.is_empty()) {
            let time = partition.retention.time_or(self.default_time);
            let step = (time / STEPS_PER_RETENTION).clamp(1, LONGEST_STEP);
            let due = partition.start.time.checked_add(time).and_then(|expiry| expiry.checked_add(step));
            if due.is_some_and(|due| due <= now) || self.target(partition, now).bytes > partition.start.bytes {
                self.due.push(id);
            } else if let Some(due) = due {
                self.next_look = Some(self.next_look.unwrap_or(due).min(due).max(now + LOOK_EVERY));
            }
        }
    }

    fn begin(&mut self, store: &Rc<Store>, state: &State, now: Millis) {
        let ids = self.due.split_off(self.due.len().saturating_sub(PARTITIONS_PER_JOB));
        let plan = |id| {
            let partition = state.partitions.get(id).ok()?;
            Some((id, partition.start, seek(store, id, partition, self.target(partition, now))))
        };
        let (seeks, pace, cost) =
            (Vec::from_iter(ids.into_iter().filter_map(plan)), self.lane.pace.clone(), store.sizes().block);
        self.lane.start(async move {
            let mut trims = Vec::new();
            for (id, start, seek) in seeks {
                let to = seek.await?;
                trims.extend((to.offset > start.offset || to.time > start.time).then_some((id, to)));
                pace.spend(cost / 2).await;
            }
            Ok(trims)
        });
    }

    /// The messages that reach it stay. So does an open transaction, and all behind it.
    fn target(&self, partition: &Partition, now: Millis) -> Mark {
        let open = partition.isolation.first_open().map(|open| open.first);
        let expired = Mark {
            offset: 0,
            time: now.saturating_sub(partition.retention.time_or(self.default_time)),
            bytes: partition.retention.bytes.map_or(0, |most| partition.end.bytes.saturating_sub(most)),
        };
        open.map_or(expired, |open| Mark {
            time: expired.time.min(open.time),
            bytes: expired.bytes.min(open.bytes),
            ..expired
        })
    }
}
