//! Which partitions a consumer reads, and how far it has come in each.
//!
//! Each member works out its share from the sorted list of members, and claims it. The broker grants a partition only
//! when its last holder has let go, and that one commits first. So a rebalance repeats and skips nothing.
//!
//! A transactional consumer cannot commit by itself. If it lets go of a partition from which it has returned messages,
//! the next holder will read them again, so the transaction that has their results must not commit.
//!
//! Any step here may be cut short by an error, and is then done again from the start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::connection::FIRST_SUBSCRIPTION;
use super::manager::Speaker;
use super::{Client, Error, ErrorCode, Position};
use crate::model::{Refusal, names};
use crate::wire;

/// The bytes that may be on their way to a consumer, shared among its partitions within these bounds.
const CREDIT: usize = 16 << 20;
const CREDIT_PER_PARTITION: std::ops::RangeInclusive<usize> = 4 << 10..=1 << 20;
/// How soon to look again at an offset that an open transaction may change.
const UNSTABLE_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Settings {
    pub topics: Vec<Arc<str>>,
    pub group: Option<String>,
    pub tags: Option<String>,
    pub sql: Option<String>,
    pub start: Position,
    pub is_transactional: bool,
}

type Partition = (Arc<str>, u32);

struct Progress {
    /// Behind the last message that the application was given.
    offset: u64,
    /// Or sent to a transaction.
    committed: Option<u64>,
    /// Where it started, and where the partition ended, when it was taken.
    first: u64,
    first_end: u64,
    subscription: Option<u64>,
}

impl Progress {
    fn is_ahead(&self) -> bool {
        self.offset != self.committed.unwrap_or(self.first)
    }
}

struct Subscription {
    partition: Partition,
    /// Where the application has come to, until that is carried over to the partition.
    offset: Option<u64>,
    credit: usize,
    credit_to_return: usize,
}

pub(super) struct Assignment {
    client: Client,
    settings: Settings,
    member: String,
    /// Of the topics as they were first found. Offsets mean nothing in a later one of the same name.
    topic_ids: HashMap<Arc<str>, u32>,
    held: BTreeMap<Partition, Progress>,
    subscriptions: HashMap<u64, Subscription>,
    /// The subscriptions that have an `offset`.
    advanced: Vec<u64>,
    /// The last that was found short of its first end. The search for such a one goes on from there.
    unfinished: Option<Partition>,
    next_subscription: u64,
    has_joined: bool,
    is_settled: bool,
    /// Whether it holds all of its share.
    is_whole: bool,
    /// Set while a partition of its share has an offset in an open transaction.
    retry_at: Option<Instant>,
    /// Whether it has let go of a partition in which it was ahead of its commits, since the last rewind.
    has_lost_progress: bool,
}

impl Assignment {
    pub fn new(client: Client, settings: Settings) -> Self {
        Self {
            member: format!("native-{}-{:016x}", std::process::id(), client.connection.shared.producer),
            client,
            settings,
            topic_ids: HashMap::default(),
            held: BTreeMap::new(),
            subscriptions: HashMap::default(),
            advanced: Vec::new(),
            unfinished: None,
            next_subscription: FIRST_SUBSCRIPTION,
            has_joined: false,
            is_settled: false,
            is_whole: false,
            retry_at: None,
            has_lost_progress: false,
        }
    }

    pub fn partition_of(&self, subscription: u64) -> Option<Partition> {
        Some(self.subscriptions.get(&subscription)?.partition.clone())
    }

    pub fn advance(&mut self, id: u64, offset: u64) {
        if self.subscriptions.get_mut(&id).is_some_and(|subscription| subscription.offset.replace(offset).is_none()) {
            self.advanced.push(id);
        }
    }

    pub fn return_credit(&mut self, id: u64, bytes: usize) {
        let Some(subscription) = self.subscriptions.get_mut(&id) else { return };
        subscription.credit_to_return += bytes;
        if subscription.credit_to_return >= subscription.credit / 4 {
            let bytes = std::mem::take(&mut subscription.credit_to_return) as u32;
            self.post_credit(&wire::CreditArgs { subscription: id, bytes, cancel: false });
        }
    }

    pub fn is_at_end(&mut self) -> bool {
        self.catch_up();
        let ahead = self.unfinished.take().into_iter().flat_map(|from| self.held.range(from..));
        let unfinished = ahead.chain(&self.held).find(|(_, progress)| progress.offset < progress.first_end);
        self.unfinished = unfinished.map(|(partition, _)| partition.clone());
        self.is_whole && self.unfinished.is_none()
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    pub fn unsettle(&mut self) {
        self.is_settled = false;
    }

    /// When to settle again although nothing has been heard.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn is_transactional(&self) -> bool {
        self.settings.is_transactional
    }

    /// The broker has ended a subscription.
    pub fn lose(&mut self, subscription: u64) {
        self.catch_up();
        if let Some(lost) = self.subscriptions.remove(&subscription) {
            self.has_lost_progress |= self.held.remove(&lost.partition).is_some_and(|progress| progress.is_ahead());
            self.unsettle();
        }
    }

    pub fn reconnected(&mut self) {
        // One whose request was repeated on the new connection exists there.
        self.unsubscribe();
        self.has_joined = false;
        if self.settings.is_transactional {
            let has_lost_progress = self.has_lost_progress || self.held.values().any(Progress::is_ahead);
            self.rewind();
            self.has_lost_progress = has_lost_progress;
        }
    }

    /// The next rebalance goes on from the group's offsets, or else from where each partition was taken.
    pub fn rewind(&mut self) {
        self.unsubscribe();
        self.held.values_mut().for_each(|it| (it.offset, it.committed) = (it.first, Some(it.first)));
        self.has_lost_progress = false;
    }

    fn unsubscribe(&mut self) {
        self.catch_up();
        std::mem::take(&mut self.subscriptions).into_keys().for_each(|id| self.cancel(id));
        self.held.values_mut().for_each(|progress| progress.subscription = None);
        self.unsettle();
    }

    /// Over this connection, so that the broker can check its claims.
    pub async fn send_offsets(&mut self, within: &Speaker) -> Result<(), Error> {
        self.catch_up();
        let Some(group) = self.settings.group.as_ref().filter(|_| self.settings.is_transactional) else {
            return Err(Error::bad_request("only a transactional consumer can send its offsets"));
        };
        if self.has_lost_progress {
            let message = "the consumer has lost a partition that it had read from, and has to be rewound".to_owned();
            return Err(Error::Refused { code: ErrorCode::NotMember, message });
        }
        let moved: Vec<_> = self.held.iter().filter(|(_, it)| it.committed != Some(it.offset)).collect();
        if moved.is_empty() {
            return Ok(());
        }
        let reply = self.client.connection.call(|builder| {
            let offset = |((topic, partition), progress): (&Partition, &Progress)| {
                let (topic_id, topic) = (self.topic_ids.get(topic).copied(), Some(builder.create_shared_string(topic)));
                let args =
                    wire::PartitionOffsetArgs { topic, topic_id, partition: *partition, offset: progress.offset };
                wire::PartitionOffset::create(builder, &args)
            };
            let offsets: Vec<_> = moved.into_iter().map(offset).collect();
            let (offsets, group) = (Some(builder.create_vector(&offsets)), Some(builder.create_string(group)));
            let within = Some(within.build(builder));
            wire::SendOffsets::create(builder, &wire::SendOffsetsArgs { within, group, offsets, needs_claim: true })
        });
        reply.await?.done()?;
        self.held.values_mut().for_each(|progress| progress.committed = Some(progress.offset));
        Ok(())
    }

    /// Does nothing for a transactional consumer.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.catch_up();
        let Some(group) = self.settings.group.as_ref().filter(|_| !self.settings.is_transactional) else {
            return Ok(());
        };
        let (client, mut commits) = (&self.client, Vec::new());
        for ((topic, partition), progress) in self.held.iter_mut().filter(|(_, it)| it.committed != Some(it.offset)) {
            let (partition, offset, topic_id) = (*partition, progress.offset, self.topic_ids.get(topic).copied());
            commits.push(async move {
                let args =
                    wire::CommitOffsetArgs { partition, offset, topic_id, needs_claim: true, ..Default::default() };
                client.commit_with(group, topic, args).await?;
                progress.committed = Some(progress.offset);
                Ok::<_, Error>(())
            });
        }
        try_join_all(commits).await.map(drop)
    }

    pub async fn leave(&self) -> Result<(), Error> {
        self.join(true).await
    }

    /// Does nothing unless something has changed.
    pub async fn rebalance(&mut self) -> Result<(), Error> {
        while !self.is_settled {
            match self.settle().await {
                Ok(()) => self.is_settled = true,
                // The connection was lost on the way.
                Err(error) if error.code() == Some(ErrorCode::NotMember) => self.reconnected(),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), Error> {
        // After a reconnection another member may have come further, so nothing is committed before it is claimed.
        if self.has_joined {
            self.commit().await?;
        } else {
            self.join(false).await?;
        }
        (self.is_whole, self.retry_at) = (true, None);
        for topic in self.settings.topics.clone() {
            let found = self.client.get_topic(&topic, !self.topic_ids.contains_key(&topic), None).await?;
            if *self.topic_ids.entry(topic.clone()).or_insert(found.id) != found.id {
                return Err(Error::refused(&Refusal::TopicDeleted));
            }
            let share = self.share(&topic, found.partitions).await?;
            self.keep_only(&topic, &share);
            let granted = self.claim(&topic, &share).await?;
            self.is_whole &= granted == share;
            self.keep_only(&topic, &granted);
            self.take(&topic, granted).await?;
        }
        self.has_joined = true;
        // A new group's start is durable at once, so that it does not move on if the consumer restarts.
        self.commit().await?;
        self.subscribe().await
    }

    async fn join(&self, leave: bool) -> Result<(), Error> {
        let Some(group) = &self.settings.group else { return Ok(()) };
        let reply = self.client.connection.call(|builder| {
            let (group, member) = (Some(builder.create_string(group)), Some(builder.create_string(&self.member)));
            let topics = Some(wire::strings(builder, &self.settings.topics));
            wire::Join::create(builder, &wire::JoinArgs { group, member, topics, leave })
        });
        reply.await?.done()
    }

    async fn share(&self, topic: &str, partitions: u32) -> Result<BTreeSet<u32>, Error> {
        let Some(group) = &self.settings.group else { return Ok((0..partitions).collect()) };
        let members = self.client.group_members(group, Some(topic)).await?;
        let place = members.iter().position(|member| *member == self.member);
        // Starting at another member for each topic spreads small topics too.
        let first = names::bucket(topic, members.len().max(1));
        Ok((0..partitions)
            .filter(|&partition| place == (first + partition as usize).checked_rem(members.len()))
            .collect())
    }

    async fn claim(&self, topic: &str, share: &BTreeSet<u32>) -> Result<BTreeSet<u32>, Error> {
        let Some(group) = &self.settings.group else { return Ok(share.clone()) };
        let reply = self.client.connection.call(|builder| {
            let (group, topic) = (Some(builder.create_string(group)), Some(builder.create_string(topic)));
            let partitions = Some(builder.create_vector_from_iter(share.iter().copied()));
            wire::Claim::create(builder, &wire::ClaimArgs { group, topic, partitions })
        });
        Ok(reply.await?.read::<wire::Claimed<'_>>()?.partitions().iter().collect())
    }

    fn keep_only(&mut self, topic: &Arc<str>, partitions: &BTreeSet<u32>) {
        let of_topic = (topic.clone(), 0)..=(topic.clone(), u32::MAX);
        let dropped = self.held.extract_if(of_topic, |(_, partition), _| !partitions.contains(partition));
        for (_, progress) in dropped.collect::<Vec<_>>() {
            self.has_lost_progress |= progress.is_ahead();
            if let Some(id) = progress.subscription {
                self.subscriptions.remove(&id);
                self.cancel(id);
            }
        }
    }

    /// Finds where to start in the partitions that have no subscription. One whose offset is unstable is left for later.
    async fn take(&mut self, topic: &Arc<str>, partitions: BTreeSet<u32>) -> Result<(), Error> {
        let (client, settings, mut looks) = (&self.client, &self.settings, Vec::new());
        for partition in partitions {
            let known = self.held.get(&(topic.clone(), partition));
            if known.is_some_and(|progress| progress.subscription.is_some()) {
                continue;
            }
            looks.push(async move {
                let (committed, is_unstable) = match settings.group.as_deref() {
                    None => (None, false),
                    group => client.get_offset(topic, partition, wire::Position::Committed, 0, group).await?,
                };
                if is_unstable {
                    return Ok((partition, None));
                }
                let offset = match committed.max(known.map(|progress| progress.offset)) {
                    Some(offset) => offset,
                    None => client.offset(topic, partition, settings.start).await?,
                };
                let end = client.offset(topic, partition, Position::End).await?;
                let (first, first_end) = known.map_or((offset, end), |progress| (progress.first, progress.first_end));
                Ok::<_, Error>((partition, Some(Progress { offset, committed, first, first_end, subscription: None })))
            });
        }
        for (partition, progress) in try_join_all(looks).await? {
            if let Some(progress) = progress {
                self.held.insert((topic.clone(), partition), progress);
            } else {
                self.held.remove(&(topic.clone(), partition));
                (self.is_whole, self.retry_at) = (false, Some(Instant::now() + UNSTABLE_PAUSE));
            }
        }
        Ok(())
    }

    async fn subscribe(&mut self) -> Result<(), Error> {
        let credit =
            (CREDIT / self.held.len().max(1)).clamp(*CREDIT_PER_PARTITION.start(), *CREDIT_PER_PARTITION.end());
        let (connection, settings, mut requests) = (&self.client.connection, &self.settings, Vec::new());
        let first = self.next_subscription;
        for (partition, progress) in self.held.iter().filter(|(_, progress)| progress.subscription.is_none()) {
            let (id, topic_id) = (self.next_subscription, self.topic_ids.get(&partition.0).copied());
            self.next_subscription += 1;
            requests.push(async move {
                let reply = connection.call(|builder| {
                    let texts = [Some(&*partition.0), settings.tags.as_deref(), settings.sql.as_deref()];
                    let [topic, tags, sql] = texts.map(|text| Some(builder.create_string(text?)));
                    let (partition, offset, credit) = (partition.1, progress.offset, credit as u32);
                    wire::Subscribe::create(
                        builder,
                        &wire::SubscribeArgs {
                            subscription: id,
                            topic,
                            partition,
                            offset,
                            tags,
                            sql,
                            credit,
                            topic_id,
                        },
                    )
                });
                reply.await?.done().map(|()| (id, partition.clone()))
            });
        }
        let subscribed = try_join_all(requests).await;
        for (id, partition) in
            subscribed.inspect_err(|_| (first..self.next_subscription).for_each(|id| self.cancel(id)))?
        {
            self.held.entry(partition.clone()).and_modify(|progress| progress.subscription = Some(id));
            self.subscriptions.insert(id, Subscription { partition, offset: None, credit, credit_to_return: 0 });
        }
        Ok(())
    }

    /// Progress is noted by subscription, which is cheap, and carried over here before it is used.
    fn catch_up(&mut self) {
        for id in self.advanced.drain(..) {
            if let Some(subscription) = self.subscriptions.get_mut(&id)
                && let Some(offset) = subscription.offset.take()
            {
                self.held.entry(subscription.partition.clone()).and_modify(|progress| progress.offset = offset);
            }
        }
    }

    fn cancel(&self, subscription: u64) {
        self.post_credit(&wire::CreditArgs { subscription, bytes: 0, cancel: true });
    }

    fn post_credit(&self, args: &wire::CreditArgs) {
        self.client.connection.post(|builder| wire::Credit::create(builder, args));
    }
}
