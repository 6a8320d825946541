//! What operators ask about transactions and about the broker's health, over all shards.

use futures_util::future::join_all;

use super::{Bounds, Client, Named, Reply, Search, Story, Vitals, replied};
use crate::model::{Conflict, Grant, Millis, PartitionId, Refusal, ShardId, TxnId};
use crate::shard::{Query, Request};

/// A page of a search ends after this long, however little it has found.
const PAGE_TIME: Millis = 40;
/// It ends too once its transactions' messages have this many bytes.
const PAGE_BYTES: usize = 4 << 20;
/// What one question asks for, so that it takes about a slice.
const STEP_STORIES: usize = 64;

/// Where a search goes on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub shard: u16,
    pub from: u64,
}

impl Client {
    /// Of the shards that have a leader, and whether that is all of them.
    pub async fn vitals(&self) -> Result<(Vitals, bool), Refusal> {
        self.check_role(Grant::Monitor)?;
        let ask = |shard| self.ask(|client, token| client.query_shard(shard, token, Query::Vitals));
        let (mut all, mut missing) = (Vitals::default(), self.shards());
        for reply in join_all((0..self.shards()).filter(|&shard| self.has_leader(ShardId(shard))).map(ask)).await {
            if !reply.as_ref().is_err_and(Refusal::is_leader_lost) {
                all.add(replied!(reply, Reply::Vitals(vitals) => *vitals)?);
                missing -= 1;
            }
        }
        if let Some(station) = &self.core.station {
            all.disk = station.borrow().space().or(all.disk);
        }
        Ok((all, missing == 0))
    }

    /// Returns when every shard has made durable what it had taken in. It tells nothing else, but that one has no leader.
    pub async fn ping_shards(&self) -> Result<(), Refusal> {
        if !(0..self.shards()).all(|shard| self.has_leader(ShardId(shard))) {
            return Err(Refusal::NoLeader);
        }
        let ping = |shard| {
            self.tell(|client, token| {
                client.submit_permitted(ShardId(shard), token, Request::Query(Query::Bounds(PartitionId(0))), &[])
            })
        };
        let replies = join_all((0..self.shards()).map(ping)).await;
        let is_lost = replies.iter().any(|reply| reply.as_ref().is_err_and(Refusal::is_leader_lost));
        if is_lost { Err(Refusal::NoLeader) } else { Ok(()) }
    }

    /// A page, in no order and perhaps empty, and where the next begins.
    pub async fn find_stories(
        &self,
        search: &Search,
        mut cursor: Cursor,
        limit: usize,
    ) -> Result<(Vec<Story>, Option<Cursor>), Refusal> {
        let (mut found, mut bytes, mut pacer) = (Vec::new(), 0, self.pacer());
        loop {
            let step =
                Search { from: cursor.from, limit: Some(STEP_STORIES.min(limit - found.len())), ..search.clone() };
            let reply = self.ask(|client, token| client.list_stories(token, cursor.shard, step)).await;
            let (stories, next) = replied!(reply, Reply::Stories { stories, next } => (stories, next))?;
            bytes += stories.iter().map(|story| story.envelopes.len()).sum::<usize>();
            found.extend(stories);
            cursor = next.map_or(Cursor { shard: cursor.shard + 1, from: 0 }, |from| Cursor { from, ..cursor });
            if cursor.shard == self.shards() {
                return Ok((found, None));
            }
            if found.len() == limit || bytes >= PAGE_BYTES || pacer.elapsed_millis() >= PAGE_TIME {
                return Ok((found, Some(cursor)));
            }
            pacer.rest().await;
        }
    }

    pub async fn story_of(&self, txn: TxnId) -> Result<Story, Refusal> {
        replied!(self.ask(|client, token| client.story(token, txn)).await, Reply::Stories { mut stories, .. } => stories.remove(0))
    }

    /// The partitions whose readers wait for a transaction of Kafka's kind, each with the offset where they do.
    pub async fn blocked_by<'a>(&self, story: &'a Story) -> Result<Vec<(&'a Named<Box<str>>, u64)>, Refusal> {
        let bounds = join_all(story.partitions.iter().map(|named| self.partition_bounds(named.placement))).await;
        if bounds.iter().any(|bounds| bounds.as_ref().is_err_and(Refusal::is_leader_lost)) {
            return Err(Refusal::NoLeader);
        }
        let blocked = |(named, bounds): (_, Result<Bounds, _>)| {
            Some((named, bounds.ok().filter(|bounds| bounds.blocked_by == Some(story.txn))?.stable_end))
        };
        Ok(story.partitions.iter().zip(bounds).filter_map(blocked).collect())
    }

    /// How many there have been, and those that are remembered, the latest first.
    pub async fn all_conflicts(&self) -> Result<(u64, Vec<Conflict>), Refusal> {
        let (mut sum, mut all) = (0, Vec::new());
        for shard in 0..self.shards() {
            let reply = self.ask(|client, token| client.list_conflicts(token, shard)).await;
            let (total, latest) = replied!(reply, Reply::Conflicts { total, latest } => (total, latest))?;
            sum += total;
            all.extend(latest);
        }
        all.sort_by_key(|conflict| conflict.answer.time);
        all.reverse();
        Ok((sum, all))
    }
}
