//! What clients have sent and have been told, and whether each new answer can be true as well.
//!
//! The model shares no logic with the broker and never looks inside it. A request that has reached a shard and has no
//! answer may or may not have taken effect. An answer is held only against what was known when its request arrived.

mod group_offsets;
mod halves;
mod losses;
mod partitions;
mod removal;
mod rising;
mod searches;
mod sends;
mod topics;

use std::collections::BTreeMap;

use halfpipe::model::{Millis, PartitionId, Refusal, ShardId, TxnId};
use halfpipe::shard::Reply;
pub use sends::{Draft, Send, SendId, key_name};

use crate::command::Command;
use crate::plan::Plan;
use crate::totals::Totals;
use crate::world::Answer;

/// Puts all that clients do and hear in one order.
pub type Tick = u64;

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    tick: Tick,
    time: Millis,
}

pub struct Model {
    pub plan: Plan,
    pub may_be_full: bool,
    pub sends: Vec<Send>,
    /// The ids of half messages, as they became known.
    pub transactions: Vec<TxnId>,
    pub group_offsets: BTreeMap<(ShardId, PartitionId), group_offsets::GroupOffset>,
    letters: Vec<sends::Letter>,
    producers: BTreeMap<u64, sends::Producer>,
    /// The copies of repeatable sends that have reached a shard and have no answer.
    waiting_copies: Vec<SendId>,
    halves: BTreeMap<(ShardId, u64), halves::Half>,
    topics: BTreeMap<PartitionId, topics::KnownTopic>,
    partitions: BTreeMap<PartitionId, partitions::Partition>,
    losses: losses::Losses,
    tick: Tick,
    now: Millis,
    /// The broker's clock can go back at a restart, and what it did before that was rightly done.
    latest_clock: Millis,
}

impl Model {
    pub fn new(plan: Plan, now: Millis) -> Self {
        let (sends, transactions, group_offsets, letters, producers, waiting_copies, halves, topics, partitions) =
            Default::default();
        Self {
            plan,
            may_be_full: false,
            sends,
            transactions,
            group_offsets,
            letters,
            producers,
            waiting_copies,
            halves,
            topics,
            partitions,
            losses: losses::Losses::default(),
            tick: 0,
            now,
            latest_clock: now,
        }
    }

    pub fn set_clock(&mut self, now: Millis) {
        (self.now, self.latest_clock) = (now, self.latest_clock.max(now));
    }

    pub fn latest_clock(&self) -> Millis {
        self.latest_clock
    }

    pub fn moment(&self) -> Moment {
        Moment { tick: self.tick, time: self.now }
    }

    pub fn restarted(&mut self) {
        self.waiting_copies.clear();
    }

    /// A request has reached its shard, and may take effect from now on.
    pub fn arrived(&mut self, command: Command) -> Tick {
        self.tick += 1;
        match command {
            Command::ConfigureTopic(id, retention) => self.retention_arrived(id, retention),
            Command::DeleteTopic(id) => self.deletion_arrived(id),
            Command::Send(id) => self.send_arrived(id),
            Command::Decide { txn, verdict, by, .. } => self.verdict_arrived(txn, verdict, by),
            Command::CommitOffset { shard, partition, offset, .. } => {
                self.group_offsets.entry((shard, partition)).or_default().arrived(self.tick, offset);
            }
            _ => {}
        }
        self.tick
    }

    pub fn answered(&mut self, command: Command, arrived: Tick, answer: &Answer) {
        self.tick += 1;
        match (command, answer) {
            (Command::CreateTopic(name), Ok(Reply::Topic(topic))) => self.topic_created(name, topic, arrived),

            (Command::ConfigureTopic(id, _), Ok(Reply::Topic(_))) => self.ensure_not_deleted(id, arrived),
            (Command::ConfigureTopic(id, _), Err(Refusal::TopicDeleted)) => self.ensure_may_be_deleted([id]),
            (Command::DeleteTopic(id), Ok(Reply::Done)) => self.topic_deleted(id),
            (Command::DeleteTopic(_), Err(Refusal::TopicDeleted)) => {}
            (Command::ListTopics, Ok(Reply::Topics(topics))) => self.topics_listed(topics, arrived),
            (Command::Send(id), &Ok(Reply::Sent(sent))) => self.send_acknowledged(id, sent, arrived),
            (Command::Send(id), Err(refusal)) => self.send_refused(id, refusal),
            (Command::Decide { txn, verdict, by, .. }, &Ok(Reply::Decided(outcome))) => {
                self.verdict_accepted(txn, verdict, by, outcome, arrived);
            }
            (Command::Decide { txn, verdict, .. }, Err(refusal)) => self.verdict_refused(txn, verdict, refusal),
            (Command::Story(_) | Command::ListOpen { .. }, Ok(Reply::Stories { stories, .. })) => {
                stories.iter().for_each(|story| self.story_told(story, arrived));
            }
            (Command::Story(txn), Err(refusal)) => self.transaction_not_found(txn, refusal),
            (Command::Fetch { partition, offset, .. }, Ok(Reply::Fetched(fetched))) => {
                self.fetched(partition.id, offset, fetched, arrived);
            }
            (Command::Seek { partition, seek }, &Ok(Reply::Offset(Some(offset)))) => {
                self.sought(partition.id, seek, offset, arrived);
            }
            (Command::Find { partition, key }, Ok(Reply::Found { messages, has_more })) => {
                self.found(partition, key, messages, *has_more, arrived);
            }
            (Command::Fetch { partition, .. } | Command::Seek { partition, .. }, Err(Refusal::TopicDeleted)) => {
                self.ensure_may_be_deleted([partition.id]);
            }
            (Command::CommitOffset { shard, partition, .. }, Ok(Reply::Done)) => {
                self.ensure_not_deleted(partition, arrived);
                self.group_offsets.entry((shard, partition)).or_default().acknowledged(self.tick, arrived);
            }
            (Command::CommitOffset { shard, partition, .. }, Err(Refusal::TopicDeleted)) => {
                self.ensure_may_be_deleted([partition]);
                self.group_offsets.entry((shard, partition)).or_default().refused(arrived);
            }
            (Command::GroupOffset { shard, partition }, &Ok(Reply::Offset(offset))) => {
                self.group_offset_told(shard, partition, offset, arrived);
            }
            _ => broken!(RefusalsAreTrue, "{command:?} gets {answer:?}"),
        }
    }

    pub fn count_into(&self, totals: &mut Totals) {
        let seen = self.letters.iter().filter(|letter| letter.seen.is_some());
        totals.add("messages read", seen.count() as u64);
        totals.add("transactions", self.transactions.len() as u64);
    }
}
