//! What operators ask that takes several calls: whole lists, and where a group stands.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::{Bounds, Client, Reply, replied};
use crate::model::{Placement, Refusal, Topic};

/// Questions that are under way at a time, so that a wide topic keeps no core for long.
const AT_ONCE: usize = 64;
/// More at a time would use up the core's budget, and so hold up its senders.
pub(super) const LISTS_AT_ONCE: usize = 4;

/// Where a group stands in one topic.
#[derive(Debug)]
pub struct Progress {
    pub topic: Topic,
    /// By their numbers, and also those in which it has no offset.
    pub partitions: Vec<PartitionProgress>,
}

#[derive(Clone, Copy, Debug)]
pub struct PartitionProgress {
    /// The next that the group will read, if it has committed one here.
    pub offset: Option<u64>,
    pub bounds: Bounds,
}

impl PartitionProgress {
    /// The offsets that are left up to the last committed message, with any markers and aborted messages among them.
    pub fn lag(&self) -> u64 {
        self.bounds.messages_end.saturating_sub(self.offset.unwrap_or(0).max(self.bounds.start))
    }
}

impl Progress {
    pub fn lag(&self) -> u64 {
        self.partitions.iter().map(PartitionProgress::lag).sum()
    }
}

impl Client {
    /// One page, by name. The last is empty.
    pub async fn topics_after(&self, name: &str) -> Result<Vec<Topic>, Refusal> {
        replied!(self.tell(|client, token| client.list_topics(token, name)).await, Reply::Topics(page) => page)
    }

    /// By name.
    pub async fn all_topics(&self) -> Result<Vec<Topic>, Refusal> {
        let (mut all, mut pacer) = (Vec::<Topic>::new(), self.pacer());
        loop {
            let page = self.topics_after(all.last().map_or("", |last| &last.name)).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
            pacer.rest().await;
        }
    }

    /// The first of those that come behind `after`, by name.
    pub async fn topics_with_prefix(&self, prefix: &str, after: &str, most: usize) -> Result<Vec<Topic>, Refusal> {
        // A page begins behind a name, so the topic that is called `prefix` would be in none.
        let mut all = Vec::new();
        if after < prefix {
            match self.current_topic(prefix, false).await {
                Err(refusal) if refusal.is_leader_lost() => return Err(refusal),
                found => all.extend(found.map(|topic| Topic::clone(&topic))),
            }
        }
        while all.len() < most {
            let page = self.topics_after(all.last().map_or(after.max(prefix), |last| &last.name)).await?;
            let before = all.len();
            all.extend(page.into_iter().take_while(|topic| topic.name.starts_with(prefix)).take(most - before));
            if all.len() == before {
                break;
            }
        }
        Ok(all)
    }

    pub async fn partition_bounds(&self, partition: Placement) -> Result<Bounds, Refusal> {
        replied!(self.tell(|client, token| client.bounds(token, partition)).await, Reply::Bounds(mut it) => it.remove(0))?
    }

    /// By the numbers of its partitions.
    pub async fn topic_bounds(&self, topic: &Topic) -> Result<Vec<Bounds>, Refusal> {
        let (mut all, mut pacer) = (Vec::new(), self.pacer());
        for some in topic.partitions.chunks(AT_ONCE) {
            pacer.rest().await;
            all.extend(try_join_all(some.iter().map(|&partition| self.partition_bounds(partition))).await?);
        }
        Ok(all)
    }

    /// The consumer groups that have members, offsets or settings, by name.
    pub async fn all_groups(&self) -> Result<Vec<Arc<str>>, Refusal> {
        self.groups_on(0..self.shards()).await
    }

    pub async fn groups_on(&self, shards: impl IntoIterator<Item = u16>) -> Result<Vec<Arc<str>>, Refusal> {
        let (mut all, mut pacer) = (Vec::new(), self.pacer());
        for shard in shards {
            let mut after = Some(Arc::from(""));
            while let Some(name) = after {
                pacer.rest().await;
                let page = self.ask(|client, token| client.list_groups(token, shard, &name)).await;
                let page = replied!(page, Reply::Names(names) => names)?;
                after = page.last().cloned();
                all.extend(page);
            }
        }
        all.sort();
        Ok(all)
    }

    /// Of any protocol: all of them, or those that read `topic`.
    pub async fn member_names(&self, group: &str, topic: Option<&str>) -> Result<Vec<Arc<str>>, Refusal> {
        replied!(self.ask(|client, token| client.members(token, group, topic)).await, Reply::Names(names) => names)
    }

    /// In each topic where the group has an offset, by the topics' names.
    pub async fn group_progress(&self, group: &str) -> Result<Vec<Progress>, Refusal> {
        let offsets = self.ask(|client, token| client.group_offsets(token, group, None)).await;
        let offsets = replied!(offsets, Reply::GroupOffsets(offsets) => offsets)?.into_iter();
        let offsets: BTreeMap<_, _> = offsets.filter_map(|it| Some((it.partition, it.committed?.offset))).collect();
        let topics =
            self.tell(|client, token| client.look_up_topics_of(token, offsets.keys().copied().collect())).await;
        let topics = replied!(topics, Reply::Topics(topics) => topics)?;
        let (mut all, mut pacer) = (Vec::new(), self.pacer());
        for topic in topics {
            pacer.rest().await;
            let bounds = match self.topic_bounds(&topic).await {
                Err(Refusal::TopicDeleted) => continue,
                bounds => bounds?,
            };
            let progress =
                |(it, bounds): (&Placement, _)| PartitionProgress { offset: offsets.get(&it.id).copied(), bounds };
            all.push(Progress { partitions: topic.partitions.iter().zip(bounds).map(progress).collect(), topic });
        }
        Ok(all)
    }

    /// Of each of these groups, in all its topics together.
    pub async fn lags(&self, groups: &[Arc<str>]) -> Result<Vec<u64>, Refusal> {
        let (mut all, mut pacer) = (Vec::new(), self.pacer());
        for some in groups.chunks(LISTS_AT_ONCE) {
            pacer.rest().await;
            let progress = try_join_all(some.iter().map(|group| self.group_progress(group))).await?;
            all.extend(progress.iter().map(|topics| topics.iter().map(Progress::lag).sum::<u64>()));
        }
        Ok(all)
    }
}
