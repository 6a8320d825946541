//! One connection's way into the broker: topics, fetches, groups and flow control. Sending is in `send.rs`.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use foldhash::{HashMap, HashSet};

use super::Core;
use super::inbox::{Event, Inbox};
use crate::model::{ClientId, Millis, PartitionId, Placement, Refusal, ShardId, TagFilter, Topic, limits, names};
use crate::shard::{Backlog, Caller, Fetch, Notice, Query, Reply, Request, Seek};
use crate::state::record::{CommitOffset, CreateTopic, Record};

const CATALOG: ShardId = ShardId(0);
/// Consumer groups hash to these, and they are dealt out to the shards in turn. Stored data depends on it.
const GROUP_SLOTS: usize = 1024;

/// The cost of unanswered requests at which one client waits.
const BUDGET: usize = 8 << 20;
/// What a request costs besides its bytes: the memory of its reply, roughly.
const REQUEST_COST: usize = 256;
const MEMBERS_COST: usize = 64 << 10;

const FETCH_MESSAGES: u32 = 4096;
const FETCH_BYTES: u32 = 1 << 20;
const FETCH_WAIT: Millis = 300_000;
/// Deferred fetches that go out again each time that there is room.
const REFETCHES: usize = 16;
/// Past this a checker is still asked, but is not known to use any further topic.
const TOPICS_PER_CHECKER: usize = 1024;

/// What a client would like of a fetch. The broker may return less, and sooner.
#[derive(Clone, Copy)]
pub struct FetchLimits {
    pub messages: u32,
    pub bytes: u32,
    pub wait: Millis,
}

pub struct Client {
    pub(super) core: Rc<Core>,
    id: ClientId,
    inbox: Rc<Inbox>,
    backlog: Backlog,
    /// The shard of each unanswered fetch, by its token.
    fetches: HashMap<u32, ShardId>,
    deferred: VecDeque<(u32, Fetch)>,
    /// The topics that it has sent to, for each producer group that it checks for.
    producer_groups: HashMap<Arc<str>, HashSet<Arc<str>>>,
}

impl Client {
    pub fn connect(core: Rc<Core>) -> Self {
        let (id, inbox) = core.connect();
        let (backlog, fetches, deferred, producer_groups) = Default::default();
        Self { core, id, inbox, backlog, fetches, deferred, producer_groups }
    }

    /// Has the task woken when an event comes, or when there is room again.
    pub fn listen(&self, cx: &Context<'_>) {
        self.inbox.bell.listen(cx.waker());
    }

    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let event = self.inbox.events.borrow_mut().pop_front()?;
            match event {
                Event::Reply(token, Ok(Reply::Deferred(fetch))) => self.deferred.push_back((token, fetch)),
                Event::Reply(token, Ok(Reply::Fetched(_))) => {
                    self.fetches.remove(&token);
                    return Some(event);
                }
                // Clients also rebalance by the clock.
                Event::Rebalance(_) if self.backlog.is_full() => {}
                event => return Some(event),
            }
        }
    }

    pub fn has_events(&self) -> bool {
        !self.inbox.events.borrow().is_empty()
    }

    /// Whether to take another request from the connection.
    pub fn may_submit(&self) -> bool {
        self.inbox.in_flight.get() < BUDGET && self.core.admits(&self.inbox)
    }

    /// Whether every request but a fetch has had its reply.
    pub fn is_answered(&self) -> bool {
        self.inbox.in_flight.get() == 0 && !self.has_events()
    }

    /// Tells the broker how many bytes wait for the socket.
    pub fn set_unsent(&self, bytes: usize) {
        self.backlog.set_unsent(bytes);
    }

    /// Asks again for fetches that found the backlog full, if it no longer is.
    pub fn resume_fetches(&mut self) {
        for _ in 0..REFETCHES {
            let Some((token, fetch)) = self.deferred.pop_front_if(|_| !self.backlog.is_full()) else { break };
            self.submit(self.fetches[&token], token, Request::Fetch(fetch), &[]);
        }
    }

    pub fn creates_topics(&self) -> bool {
        self.core.settings.auto_create_topics
    }

    /// None also for a topic that this core has yet to look up.
    pub fn known_topic(&self, name: &str) -> Option<Rc<Topic>> {
        self.core.topic(name)
    }

    /// Replies with the topic, which is then known. `is_use` creates a missing one, unless that is turned off.
    pub fn look_up_topic(&self, token: u32, name: &str, is_use: bool) -> Result<(), Refusal> {
        if is_use && self.creates_topics() {
            return self.ensure_topic(token, name);
        }
        names::check_topic(name)?;
        self.query(CATALOG, token, Query::Topic(name.into()));
        Ok(())
    }

    /// Like [`Self::look_up_topic`], but a missing topic is always created.
    pub fn ensure_topic(&self, token: u32, name: &str) -> Result<(), Refusal> {
        names::check_topic(name)?;
        let create = CreateTopic { name, partitions: limits::NEW_TOPIC_PARTITIONS, shards: self.core.settings.shards };
        self.write(CATALOG, token, true, |record| Record::CreateTopic(create).encode(record));
        Ok(())
    }

    pub fn look_up_topic_of(&self, token: u32, partition: PartitionId) {
        self.query(CATALOG, token, Query::TopicOf(partition));
    }

    pub fn fetch(
        &mut self,
        token: u32,
        from: Placement,
        offset: u64,
        filter: Option<Arc<TagFilter>>,
        wanted: FetchLimits,
    ) -> Result<(), Refusal> {
        Refusal::unless_room(self.fetches.len(), limits::FETCHES_PER_CONNECTION, "open fetches on one connection")?;
        self.fetches.insert(token, from.shard);
        let fetch = Fetch {
            partition: from.id,
            offset,
            max_messages: wanted.messages.min(FETCH_MESSAGES),
            max_bytes: wanted.bytes.min(FETCH_BYTES),
            wait: wanted.wait.min(FETCH_WAIT),
            filter,
            backlog: self.backlog.clone(),
        };
        self.submit(from.shard, token, Request::Fetch(fetch), &[]);
        Ok(())
    }

    pub fn seek(&self, token: u32, partition: Placement, seek: Seek) {
        self.query(partition.shard, token, Query::Offset { partition: partition.id, seek });
    }

    /// Unless it is `urgent`, the offset rides with the next write of its shard.
    pub fn commit_offset(
        &self,
        token: u32,
        group: &str,
        partition: PartitionId,
        offset: u64,
        urgent: bool,
    ) -> Result<(), Refusal> {
        let record = Record::CommitOffset(CommitOffset { group, partition, offset });
        self.write(self.shard_of_group(group)?, token, urgent, |bytes| record.encode(bytes));
        Ok(())
    }

    pub fn committed_offset(&self, token: u32, group: &str, partition: PartitionId) -> Result<(), Refusal> {
        self.query(self.shard_of_group(group)?, token, Query::GroupOffset { group: group.into(), partition });
        Ok(())
    }

    /// Makes the connection a member of a consumer group, until it leaves or closes.
    pub fn join(&self, token: u32, group: &str, name: &str) -> Result<(), Refusal> {
        if !(1..=limits::CLIENT_NAME_BYTES).contains(&name.len()) {
            return Err(Refusal::BadRequest(format!("a client id has 1 to {} bytes", limits::CLIENT_NAME_BYTES)));
        }
        self.submit(self.shard_of_group(group)?, token, Request::Join { name: name.into() }, group.as_bytes());
        Ok(())
    }

    pub fn leave(&self, group: &str) -> Result<(), Refusal> {
        self.core.notify(self.shard_of_group(group)?, self.id, Notice::MemberLeft { group: group.into() });
        Ok(())
    }

    pub fn members(&self, token: u32, group: &str) -> Result<(), Refusal> {
        self.submit(self.shard_of_group(group)?, token, Request::Members, group.as_bytes());
        Ok(())
    }

    /// Makes the connection a checker for a producer group, which has just used `topic`.
    pub fn offer_checks(&mut self, group: &str, topic: Option<&Arc<str>>) -> Result<(), Refusal> {
        let is_news =
            |known: &HashSet<_>| topic.is_some_and(|new| !known.contains(new) && known.len() < TOPICS_PER_CHECKER);
        match self.producer_groups.get(group) {
            Some(topics) if !is_news(topics) => return Ok(()),
            Some(_) => {}
            None => {
                names::check_group(group)?;
                let what = "producer groups on one connection";
                Refusal::unless_room(self.producer_groups.len(), limits::GROUPS_PER_CONNECTION, what)?;
            }
        }
        let group = Arc::<str>::from(group);
        self.producer_groups.entry(group.clone()).or_default().extend(topic.cloned());
        self.tell_all(&Notice::Checker { group, topic: topic.cloned(), backlog: self.backlog.clone() });
        Ok(())
    }

    pub fn stop_checks(&mut self, group: &str) {
        if let Some((group, _)) = self.producer_groups.remove_entry(group) {
            self.tell_all(&Notice::CheckerLeft { group });
        }
    }

    fn shard_of_group(&self, group: &str) -> Result<ShardId, Refusal> {
        names::check_group(group)?;
        Ok(ShardId(names::bucket(group, GROUP_SLOTS) as u16 % self.core.settings.shards))
    }

    fn query(&self, shard: ShardId, token: u32, query: Query) {
        self.submit(shard, token, Request::Query(query), &[]);
    }

    pub(super) fn write(&self, shard: ShardId, token: u32, urgent: bool, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut record = self.core.record.borrow_mut();
        record.clear();
        encode(&mut record);
        self.submit(shard, token, Request::Write { urgent }, &record);
    }

    pub(super) fn submit(&self, shard: ShardId, token: u32, request: Request, bytes: &[u8]) {
        let cost = match request {
            // It may wait for minutes, so it is limited by count.
            Request::Fetch(_) => 0,
            Request::Members => MEMBERS_COST,
            _ => REQUEST_COST + bytes.len(),
        };
        self.inbox.in_flight.set(self.inbox.in_flight.get() + cost);
        self.core.submit(shard, Caller { client: self.id, token, cost: cost as u32 }, request, bytes);
    }

    fn tell_all(&self, notice: &Notice) {
        (0..self.core.settings.shards).for_each(|shard| self.core.notify(ShardId(shard), self.id, notice.clone()));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.core.disconnect(self.id);
        self.tell_all(&Notice::Disconnected);
    }
}
