//! Searches by time and by key. Only a message that is sure to be there still counts against an answer.

use halfpipe::model::{Millis, PartitionId, Placement};
use halfpipe::shard::{Delivery, Reader};

use super::sends::LetterId;
use super::{Model, Tick};

impl Model {
    /// The time of a letter that had been delivered when a request arrived, and that may not be removed yet.
    fn time_if_kept(&self, id: LetterId, arrived: Tick) -> Option<Millis> {
        let (_, time) =
            self.letters[id].seen.filter(|_| self.letters[id].delivered.is_some_and(|tick| tick < arrived))?;
        (!self.may_have_expired(id) && !self.may_be_compacted(id)).then_some(time)
    }

    pub(super) fn sought_time(&self, id: PartitionId, time: Millis, found: u64, arrived: Tick) {
        let partition = &self.partitions[&id];
        let time_of = |(_, &letter)| self.time_if_kept(letter, arrived);
        let is_right = partition.by_offset.range(..found).rev().take(8).find_map(time_of).is_none_or(|it| it < time)
            && partition.by_offset.range(found..).take(8).find_map(time_of).is_none_or(|it| it >= time)
            && found >= partition.start.at(arrived);
        ensure!(is_right, OffsetsKeepTheirMeaning, "time {time} is said to be at offset {found} of {id:?}");
    }

    pub(super) fn found(&mut self, near: Placement, key: u8, messages: &[Delivery], has_more: bool, arrived: Tick) {
        let (searched, mut found) = (self.topic_of(near).partitions.clone(), Vec::new());
        for delivery in messages {
            let id = self.recognise(&delivery.bytes);
            let (at, has_key) = (self.letters[id].partition, self.letters[id].key == Some(key));
            let is_new = has_key && searched.contains(&at) && !found.contains(&id);
            ensure!(is_new, CommittedExactlyOnce, "a search for key {key} finds message {id}");
            self.ensure_not_deleted(at.id, arrived);
            let has_expired = delivery.offset < self.partitions[&at.id].start.at(arrived);
            ensure!(!has_expired, DeletedStaysDeleted, "a search finds message {id}, which has expired");
            self.read(at.id, delivery, Reader::Messages);
            found.push(id);
        }
        if has_more || self.may_be_deleted(near.id) {
            return;
        }
        let here = searched.iter().filter(|placement| placement.shard == near.shard);
        for &id in here.flat_map(|placement| self.partitions[&placement.id].by_offset.values()) {
            let is_missing = self.letters[id].key == Some(key) && !found.contains(&id);
            let is_owed = is_missing && self.time_if_kept(id, arrived).is_some();
            ensure!(!is_owed, AcknowledgedIsDurable, "a search for key {key} misses message {id}");
        }
    }
}
