//! Finding messages by key or id, and half messages by their number alone.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Client, Cursor, Delivery, Reply, Search, Story, replied};
use crate::model::{Decider, Refusal, Topic, TxnId, TxnState, Verdict, limits, names};
use crate::shard::Query;

impl Client {
    /// The latest delivered messages with this key or id, the latest first, and whether there are more.
    pub async fn messages_with_label(&self, topic: &Topic, label: &str) -> Result<(Vec<Delivery>, bool), Refusal> {
        let (mut all, mut is_cut) = (Vec::new(), false);
        for shard in BTreeSet::from_iter(topic.partitions.iter().map(|partition| partition.shard.0)) {
            let found = self.ask(|client, token| client.find_messages(token, shard, topic, label)).await;
            let (messages, has_more) = replied!(found, Reply::Found { messages, has_more } => (messages, has_more))?;
            all.extend(messages);
            all.sort_by_key(|delivery| Reverse((delivery.time, delivery.offset)));
            is_cut |= has_more || all.len() > limits::FOUND_MESSAGES;
            all.truncate(limits::FOUND_MESSAGES);
        }
        Ok((all, is_cut))
    }

    /// The latest `limit` of the topic's delivered messages that have this key or id and are wanted, the latest first.
    pub async fn find_delivered(
        &self,
        topic: &Topic,
        label: &str,
        limit: usize,
        is_wanted: impl Fn(&Delivery) -> bool,
    ) -> Result<Vec<Delivery>, Refusal> {
        let (mut found, _) = self.messages_with_label(topic, label).await?;
        found.retain(is_wanted);
        cut(&mut found, limit, |found| found.bytes.len());
        Ok(found)
    }

    /// Up to `limit` of the parked half messages that have this key or id.
    pub async fn find_parked(&self, label: &str, limit: usize) -> Result<Vec<Story>, Refusal> {
        names::check_label(label)?;
        let search = Search { state: Some(TxnState::Parked), label: Some(label.into()), ..Search::default() };
        let (mut all, mut next, limit) = (Vec::new(), Some(Cursor::default()), limit.min(limits::FOUND_MESSAGES));
        while let Some(cursor) = next.filter(|_| all.len() < limit) {
            let page;
            (page, next) = self.find_stories(&search, cursor, limit - all.len()).await?;
            all.extend(page);
            cut(&mut all, limit, |story| story.envelopes.len());
        }
        Ok(all)
    }

    /// For an operator who has only [`TxnId::number`], as RocketMQ's ids do. Its nonce must not be handed on.
    pub async fn held_by_number(&self, number: u64) -> Result<Story, Refusal> {
        let txn =
            TxnId::from_number(number, 0).filter(|txn| txn.shard.0 < self.shards()).ok_or(Refusal::UnknownMessage)?;
        let told =
            self.tell(|client, token| client.query(txn.shard, token, Query::StoryOfSequence(txn.sequence))).await;
        replied!(told, Reply::Stories { mut stories, .. } => stories.remove(0))
    }

    /// Gives that half message all its checks anew.
    pub async fn resume_by_number(&self, number: u64) -> Result<(), Refusal> {
        let txn = self.held_by_number(number).await?.txn;
        let decided =
            self.ask(|client, token| client.decide(token, "", txn, Verdict::Unknown, Decider::Operator)).await;
        replied!(decided, Reply::Decided(outcome) => outcome)?.map_or(Ok(()), |outcome| Err(Refusal::Conflict(outcome)))
    }
}

fn cut<T>(found: &mut Vec<T>, limit: usize, size: impl Fn(&T) -> usize) {
    let bytes_before = found.iter().scan(0, |sum, it| Some(std::mem::replace(sum, *sum + size(it))));
    found.truncate(bytes_before.take_while(|&bytes| bytes < limits::FOUND_BYTES).count().min(limit));
}
