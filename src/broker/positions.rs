//! Offsets and their times: where a group starts, and moving it.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Client, FetchLimits, Moved, Reply, Role, Seek, Start, replied};
use crate::model::{Action, Grant, Millis, Placement, Refusal, Resource, Topic, names};
use crate::shard::RosterCall;

/// Partitions that are asked at a time. Each answer may take a disk read.
const AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub struct Reset {
    /// None for all.
    pub partition: Option<u32>,
    pub to: ResetTo,
    /// Whether the group may pass over messages that it has not read.
    pub may_skip: bool,
}

#[derive(Clone, Copy)]
pub enum ResetTo {
    Found(Seek),
    Offset(u64),
}

impl Client {
    pub async fn offset_at(&self, partition: Placement, seek: Seek) -> Result<u64, Refusal> {
        replied!(self.tell(|client, token| client.seek(token, partition, seek)).await, Reply::Offset(Some(it)) => it)
    }

    /// For each partition: when the first message from that offset on was stored, if there is an offset and a message.
    pub async fn times_at(
        &self,
        places: impl Iterator<Item = (Placement, Option<u64>)>,
    ) -> Result<Vec<Option<Millis>>, Refusal> {
        // Only the times leave here, so the caller need not be allowed to read the messages.
        let reader = self.trusted();
        let time_at = async |(partition, offset): (Placement, Option<u64>)| {
            let Some(offset) = offset else { return Ok(None) };
            self.check_partition(Action::Describe, partition.id)?;
            let fetched = reader.read(partition, offset, FetchLimits::ONE).await?;
            Ok(fetched.messages.first().map(|first| first.time))
        };
        self.gather(places.map(&time_at)).await
    }

    /// In their order.
    async fn gather<T>(
        &self,
        steps: impl Iterator<Item = impl Future<Output = Result<T, Refusal>>>,
    ) -> Result<Vec<T>, Refusal> {
        let (mut all, mut under_way, mut pacer) = (Vec::new(), stream::iter(steps).buffered(AT_ONCE), self.pacer());
        while let Some(done) = under_way.try_next().await? {
            all.push(done);
            pacer.rest().await;
        }
        Ok(all)
    }

    pub async fn stored_offset(&self, group: &str, partition: Placement) -> Result<Option<u64>, Refusal> {
        let reply = self.ask(|client, token| client.committed_offset(token, group, partition.id)).await;
        replied!(reply, Reply::Offset(offset) => offset)
    }

    /// Where a RocketMQ consumer goes on, or None if it is to follow its own `start`. A new group reads all its retries,
    /// and all of a partition that has lost nothing yet, or it would miss the message that created its topic.
    pub async fn starting_offset(
        &self,
        group: &str,
        (topic, partition): (&Topic, Placement),
        start: Start,
    ) -> Result<Option<u64>, Refusal> {
        Ok(match self.stored_offset(group, partition).await? {
            Some(stored) => Some(stored),
            None if topic.name.starts_with(names::RETRY_PREFIX) => Some(0),
            None if start == Start::Time => None,
            None => Some(self.offset_at(partition, Seek::Start).await?).filter(|&first| first == 0),
        })
    }

    /// Moves the group's offsets and its running RocketMQ consumers. Returns the offsets, with their partitions' numbers.
    pub async fn reset_group(&self, group: &str, topic: &Topic, reset: Reset) -> Result<Vec<(u32, u64)>, Refusal> {
        let readers = self.member_names(group, Some(&topic.name)).await?;
        let movable = self.connections(Role::Consumer, group).await?;
        let movable: foldhash::HashSet<_> = movable.iter().map(|it| &it.name).collect();
        if !readers.iter().all(|reader| movable.contains(reader)) {
            let cause =
                "the group has native or Kafka consumers, which would overwrite the new offsets; stop them first";
            return Err(Refusal::BadRequest(cause.to_owned()));
        }
        let needed = Grant::On(Action::Administer, Resource::Group, group.into());
        let which = reset.partition.map_or(String::new(), |number| format!(", partition {number},"));
        let to = match reset.to {
            ResetTo::Found(seek) => format!("{seek:?}"),
            ResetTo::Offset(offset) => format!("offset {offset}"),
        };
        self.audit(needed, format!("move group {group:?} in topic {}{which} to {to}", topic.name)).await?;
        let numbers = reset.partition.map_or(0..=topic.partitions.len() as u32 - 1, |number| number..=number);
        let reset_one = async |number| {
            let offset = self.reset_partition(group, topic.partition(number)?, reset).await?;
            Ok::<_, Refusal>((number, offset))
        };
        let offsets = self.gather(numbers.map(&reset_one)).await?;
        let by_id = offsets.iter().map(|&(number, offset)| (topic.partitions[number as usize].id, offset));
        let moved = Arc::new(Moved { group: group.into(), offsets: by_id.collect() });
        self.ask(|client, token| client.call_roster(token, group, RosterCall::Announce(moved))).await?;
        Ok(offsets)
    }

    async fn reset_partition(&self, group: &str, partition: Placement, reset: Reset) -> Result<u64, Refusal> {
        let mut offset = match reset.to {
            ResetTo::Found(seek) => self.offset_at(partition, seek).await?,
            ResetTo::Offset(offset) => {
                let bounds = self.partition_bounds(partition).await?;
                Some(offset)
                    .filter(|it| (bounds.start..=bounds.stable_end).contains(it))
                    .ok_or(Refusal::OffsetOutOfRange)?
            }
        };
        if !reset.may_skip {
            offset = offset.min(self.stored_offset(group, partition).await?.unwrap_or(0));
        }
        self.ask(|client, token| client.commit_offset(token, group, partition.id, offset, true)).await?;
        Ok(offset)
    }

    /// The groups that have an offset in the topic or are known to subscribe to it, by name.
    pub async fn groups_reading(&self, topic: &Topic) -> Result<Vec<Arc<str>>, Refusal> {
        let (mut readers, mut pacer) = (Vec::new(), self.pacer());
        for group in self.all_groups().await? {
            let read = self.ask(|client, token| client.group_partitions(token, &group)).await;
            let has_offset =
                replied!(read, Reply::Partitions(read) => read.iter().any(|&it| topic.number_of(it).is_some()))?;
            let connections = self.connections(Role::Consumer, &group).await?;
            let mut subscriptions = connections.iter().flat_map(|it| &it.consuming).flat_map(|it| &it.subscriptions);
            if has_offset || subscriptions.any(|it| *it.topic == *topic.name) {
                readers.push(group);
            }
            pacer.rest().await;
        }
        Ok(readers)
    }
}
