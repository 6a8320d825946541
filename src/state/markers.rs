//! Markers carry a decision from the shard that made it to the others that it concerns.
//!
//! The owner numbers its markers and keeps each until it is confirmed, so it sends them again after any crash. They
//! reach a shard in the order of their numbers, and that shard passes over those at or below the last one it applied.
//! So each takes effect exactly once. They carry the epoch of the owner's coordinator, and one from an earlier epoch than
//! the last is refused: the coordinator that has taken over sends it again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::change::Closing;
use crate::model::{Millis, PartitionId, Retention, ShardId, Topic};
use crate::storage::Location;

#[derive(Clone, Serialize, Deserialize)]
pub struct Marker {
    pub number: u64,
    pub content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    /// The envelopes of a committed transaction that belong to one shard.
    Envelopes {
        group: Arc<str>,
        sent_at: Millis,
        locations: Arc<[Location]>,
    },
    DropPartitions {
        first: PartitionId,
        count: u32,
    },
    SetRetention {
        partitions: Arc<[PartitionId]>,
        retention: Retention,
    },
    /// The end of a transaction of Kafka's kind, and when it was decided.
    Close {
        closing: Box<Closing>,
        time: Millis,
    },
}

impl Marker {
    pub fn locations(&self) -> &[Location] {
        match &self.content {
            Content::Envelopes { locations, .. } => locations,
            Content::DropPartitions { .. } | Content::SetRetention { .. } | Content::Close { .. } => &[],
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Markers {
    last_number: u64,
    unconfirmed: BTreeMap<ShardId, VecDeque<Marker>>,
    /// With its epoch.
    last_applied: BTreeMap<ShardId, (u32, u64)>,
}

impl Markers {
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    /// For each shard that has any, in the order of their numbers.
    pub fn unconfirmed(&self) -> &BTreeMap<ShardId, VecDeque<Marker>> {
        &self.unconfirmed
    }

    /// For each shard, the number of the last unconfirmed marker with that topic's retention.
    pub fn with_retention_of(&self, topic: &Topic) -> impl Iterator<Item = (ShardId, u64)> {
        self.unconfirmed.iter().filter_map(|(&to, markers)| {
            let first = topic.partitions.iter().find(|placement| placement.shard == to)?.id;
            let is_its = |marker: &&Marker| {
                matches!(&marker.content, Content::SetRetention { partitions, .. } if partitions.first() == Some(&first))
            };
            Some((to, markers.iter().rfind(is_its)?.number))
        })
    }

    pub(super) fn first_unconfirmed(&self) -> u64 {
        self.unconfirmed.values().filter_map(VecDeque::front).map(|marker| marker.number).min().unwrap_or(u64::MAX)
    }

    /// The latest that a marker from that shard has had.
    pub fn epoch_of(&self, from: ShardId) -> u32 {
        self.last_applied.get(&from).map_or(0, |&(epoch, _)| epoch)
    }

    pub(super) fn is_stale(&self, from: ShardId, epoch: u32) -> bool {
        epoch < self.epoch_of(from)
    }

    pub(super) fn send(&mut self, to: ShardId, content: Content) {
        self.last_number += 1;
        self.unconfirmed.entry(to).or_default().push_back(Marker { number: self.last_number, content });
    }

    pub(super) fn confirm(&mut self, by: ShardId, number: u64) {
        let Some(markers) = self.unconfirmed.get_mut(&by) else { return };
        while markers.pop_front_if(|marker| marker.number <= number).is_some() {}
        if markers.is_empty() {
            self.unconfirmed.remove(&by);
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(ShardId, &Marker) -> bool) {
        self.unconfirmed.retain(|&to, markers| {
            markers.retain(|marker| keep(to, marker));
            !markers.is_empty()
        });
    }

    pub(super) fn skip(&mut self, numbers: u64) {
        self.last_number += numbers;
    }

    /// False for a marker that has been applied before.
    pub(super) fn accept(&mut self, from: ShardId, epoch: u32, number: u64) -> bool {
        let (latest_epoch, last) = self.last_applied.entry(from).or_default();
        *latest_epoch = epoch;
        std::mem::replace(last, number.max(*last)) < number
    }
}
