//! What operators ask that takes several calls: whole lists, and where a group stands.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::{Bounds, Client, Reply, replied};
use crate::model::{Placement, Refusal, Topic};

/// Questions that are under way at a time, so that a wide topic keeps no core for long.
const AT_ONCE: usize = 256;

/// Where a group stands in one topic.
#[derive(Debug)]
pub struct Progress {
    pub topic: Topic,
    /// By their numbers, and also those in which it has no offset.
    pub partitions: Vec<Standing>,
}

#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// The next that the group will read, if it has committed one here.
    pub offset: Option<u64>,
    pub bounds: Bounds,
}

impl Standing {
    /// The offsets that are left up to the last committed message, with any markers and aborted messages among them.
    pub fn lag(&self) -> u64 {
        self.bounds.messages_end.saturating_sub(self.offset.unwrap_or(0).max(self.bounds.start))
    }
}

impl Progress {
    pub fn lag(&self) -> u64 {
        self.partitions.iter().map(Standing::lag).sum()
    }
}

impl Client {
    /// One page, by name. The last is empty.
    pub async fn topics_after(&self, name: &str) -> Result<Vec<Topic>, Refusal> {
        replied!(self.tell(|client, token| client.list_topics(token, name)).await, Reply::Topics(page) => page)
    }

    /// By name.
    pub async fn all_topics(&self) -> Result<Vec<Topic>, Refusal> {
        let mut all = Vec::<Topic>::new();
        loop {
            let page = self.topics_after(all.last().map_or("", |last| &last.name)).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    pub async fn partition_bounds(&self, partition: Placement) -> Result<Bounds, Refusal> {
        replied!(self.tell(|client, token| client.bounds(token, partition)).await, Reply::Bounds(mut it) => it.remove(0))?
    }

    /// By the numbers of its partitions.
    pub async fn topic_bounds(&self, topic: &Topic) -> Result<Vec<Bounds>, Refusal> {
        let mut all = Vec::new();
        for some in topic.partitions.chunks(AT_ONCE) {
            all.extend(try_join_all(some.iter().map(|&partition| self.partition_bounds(partition))).await?);
        }
        Ok(all)
    }

    /// The consumer groups that have members, offsets or settings, by name.
    pub async fn all_groups(&self) -> Result<Vec<Arc<str>>, Refusal> {
        let mut all = Vec::new();
        for shard in 0..self.shards() {
            let mut after = Some(Arc::from(""));
            while let Some(name) = after {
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
        let mut topics = replied!(topics, Reply::Topics(topics) => topics)?;
        // A topic comes twice if partitions were added to it.
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        topics.dedup_by_key(|topic| topic.id());
        let mut all = Vec::new();
        for topic in topics {
            let bounds = match self.topic_bounds(&topic).await {
                Err(Refusal::TopicDeleted) => continue,
                bounds => bounds?,
            };
            let standing = |(it, bounds): (&Placement, _)| Standing { offset: offsets.get(&it.id).copied(), bounds };
            all.push(Progress { partitions: topic.partitions.iter().zip(bounds).map(standing).collect(), topic });
        }
        Ok(all)
    }
}
