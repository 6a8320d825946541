//! The life of a feed: its first receive, its ledgers, the receives that wait at it, and its end.

use std::collections::VecDeque;
use std::sync::Arc;

use super::calls::{LeaseMail, Progress, Receive};
use super::ledger::Ledger;
use super::{Feed, Source, Waiting};
use crate::model::{ClientId, Millis, PartitionId, Refusal, ShardId, limits};
use crate::shard::{Caller, Reply, Shard, Timer};

/// A feed that nobody uses for this long is dropped, unless a lease of it is running.
const IDLE_LIMIT: Millis = 600_000;

impl Shard {
    pub(super) fn take_receive(&mut self, caller: Caller, group: &str, receive: Receive) -> Result<(), Refusal> {
        let key = match self.feed_for(group, &receive) {
            Err(refusal) => return if receive.baton.take() { Err(refusal) } else { Ok(()) },
            Ok(key) => key,
        };
        self.leases.by_client.entry(caller.client).or_default().insert(key);
        let (feed, deadline) = (&mut self.leases.feeds[key as usize], self.now + receive.wait);
        feed.last_used = self.now;
        if feed.waiters.len() == feed.waiters.capacity() {
            feed.waiters.retain(|waiting| !waiting.receive.baton.is_taken());
            feed.waiters.reserve(feed.waiters.len());
        }
        feed.waiters.push_back(Waiting { caller, receive, deadline });
        self.serve(key);
        let impatient = |waiting: &mut Waiting| waiting.caller == caller && deadline == self.now;
        match self.leases.feeds[key as usize].waiters.pop_back_if(impatient) {
            Some(waiting) => self.dismiss(waiting, Ok(Reply::Leased(Box::default()))),
            None if deadline > self.now => self.tend_by(key, deadline),
            None => {}
        }
        Ok(())
    }

    fn feed_for(&mut self, group: &str, Receive { topic, home, .. }: &Receive) -> Result<u32, Refusal> {
        self.state.partitions.get(topic.id())?;
        let known = self.leases.feed_keys.get(&topic.id()).and_then(|feeds| feeds.get(group)).copied();
        let known_partitions = known.map_or(0, |key| self.leases.feeds[key as usize].known_partitions);
        let added = topic.partitions.iter().skip(known_partitions).filter(|it| it.shard == self.state.shard);
        let added: Vec<_> = added.map(|placement| placement.id).collect();
        if known.is_none() || !added.is_empty() {
            let (limit, what) = (limits::LENDING_PARTITIONS_PER_SHARD, "pairs of group and partition with leases");
            Refusal::unless_room(self.leases.sources.len() + added.len(), limit + 1, what)?;
        }
        let key = known.unwrap_or_else(|| self.add_feed(group.into(), *home, topic.id()));
        let leases = &mut self.leases;
        let feed = &mut leases.feeds[key as usize];
        feed.known_partitions = known_partitions.max(topic.partitions.len());
        for partition in added {
            let source = Source { feed: key, partition, serial: 0, ledger: None, is_ready: false, is_reading: false };
            let source = leases.sources.insert(source) as u32;
            leases.source_keys.entry(partition).or_default().insert(feed.group.clone(), source);
            feed.sources.push(source);
            feed.has_closed_sources = true;
        }
        Ok(key)
    }

    fn add_feed(&mut self, group: Arc<str>, home: ShardId, topic: PartitionId) -> u32 {
        let key = self.leases.feeds.insert(Feed {
            group: group.clone(),
            home,
            topic,
            known_partitions: 0,
            sources: Vec::new(),
            ready: VecDeque::new(),
            has_closed_sources: false,
            waiters: VecDeque::new(),
            leases: 0,
            last_used: self.now,
            timer: None,
            is_stirred: false,
        }) as u32;
        self.leases.feed_keys.entry(topic).or_default().insert(group, key);
        self.tend_by(key, self.now + IDLE_LIMIT);
        key
    }

    /// Asks the group's shard where it stands in the partitions that have no ledger.
    pub(super) fn ask_for_progress(&mut self, key: u32) {
        self.leases.last_serial += 1;
        let (serial, feed, mut partitions) =
            (self.leases.last_serial, &mut self.leases.feeds[key as usize], Vec::new());
        feed.has_closed_sources = false;
        for &source in &feed.sources {
            let source = &mut self.leases.sources[source as usize];
            if source.serial == 0 {
                source.serial = serial;
                partitions.push(source.partition);
            }
        }
        let (home, group) = (feed.home, feed.group.clone());
        self.mail(home, group, LeaseMail::Open { lender: self.state.shard, serial, partitions });
    }

    pub(super) fn open_ledgers(&mut self, group: &str, serial: u64, progress: Vec<Progress>) {
        for progress in progress {
            let Some(key) = self.leases.source_key(group, progress.partition) else { continue };
            let source = &mut self.leases.sources[key as usize];
            let (partition, home) = (source.partition, self.leases.feeds[source.feed as usize].home);
            match self.state.partitions.get(partition).map(|partition| partition.end.offset) {
                _ if source.serial != serial => {}
                Ok(end) if end < progress.offset => {
                    self.mail(home, group.into(), LeaseMail::Overshot { partition, end })
                }
                _ => {
                    source.ledger = Some(Ledger::new(progress));
                    self.leases.mark_ready(key);
                }
            }
        }
    }

    /// Voids the group's leases in a partition, which then starts anew from the stored offset.
    pub(super) fn call_in(&mut self, group: &str, partition: PartitionId) {
        let Some(key) = self.leases.source_key(group, partition) else { return };
        let source = &mut self.leases.sources[key as usize];
        let (leases, feed) =
            (source.ledger.take().unwrap_or_default().leases, &mut self.leases.feeds[source.feed as usize]);
        (source.serial, source.is_reading, feed.has_closed_sources) = (0, false, true);
        feed.leases -= leases.len();
        self.leases.count -= leases.len();
        leases.into_values().filter_map(|lease| lease.timer).for_each(|timer| self.wheel.cancel(timer));
        self.leases.mark_ready(key);
    }

    /// For all groups of that shard, which may not know of them any more, or of their acknowledgements.
    pub(in crate::shard) fn call_in_for(&mut self, home: ShardId) {
        let feed = |source: &Source| &self.leases.feeds[source.feed as usize];
        let sources = self.leases.sources.iter().map(|(_, source)| source).filter(|source| feed(source).home == home);
        for (group, partition) in Vec::from_iter(sources.map(|source| (feed(source).group.clone(), source.partition))) {
            self.call_in(&group, partition);
        }
    }

    /// The feed's timer has fired.
    pub(in crate::shard) fn tend(&mut self, key: u32) {
        let (feed, now) = (&mut self.leases.feeds[key as usize], self.now);
        feed.timer = None;
        let is_over = |waiting: &Waiting| waiting.deadline <= now || waiting.receive.baton.is_taken();
        let over: VecDeque<_>;
        (over, feed.waiters) = std::mem::take(&mut feed.waiters).into_iter().partition(is_over);
        let (next, is_idle) = (feed.waiters.iter().map(|it| it.deadline).min(), feed.last_used + IDLE_LIMIT <= now);
        over.into_iter().for_each(|waiting| self.dismiss(waiting, Ok(Reply::Leased(Box::default()))));
        let is_busy = |&source: &u32| {
            let Source { ledger, is_reading, .. } = &self.leases.sources[source as usize];
            *is_reading || ledger.as_ref().is_some_and(|ledger| ledger.lapsed.len() < ledger.leases.len())
        };
        match next {
            None if is_idle && !self.leases.feeds[key as usize].sources.iter().any(is_busy) => self.drop_feed(key),
            next => self.tend_by(key, next.unwrap_or(now + IDLE_LIMIT)),
        }
    }

    fn tend_by(&mut self, key: u32, time: Millis) {
        self.wheel.set_by(&mut self.leases.feeds[key as usize].timer, time, Timer::Feed(key));
    }

    pub(super) fn dismiss(&mut self, waiting: Waiting, reply: Result<Reply, Refusal>) {
        if waiting.receive.baton.take() {
            self.reply(waiting.caller, reply);
        }
    }

    fn drop_feed(&mut self, key: u32) {
        let Feed { group, sources, .. } = &self.leases.feeds[key as usize];
        let partitions: Vec<_> = sources.iter().map(|&it| self.leases.sources[it as usize].partition).collect();
        let group = group.clone();
        partitions.iter().for_each(|&partition| self.call_in(&group, partition));
        let leases = &mut self.leases;
        let feed = leases.feeds.remove(key as usize);
        for source in feed.sources {
            let partition = leases.sources.remove(source as usize).partition;
            leases.source_keys.entry(partition).or_default().remove(&group);
            leases.source_keys.extract_if(partition..=partition, |_, groups| groups.is_empty()).for_each(drop);
        }
        let feeds = leases.feed_keys.entry(feed.topic).or_default();
        feeds.remove(&group);
        if feeds.is_empty() {
            leases.feed_keys.remove(&feed.topic);
        }
        leases.stirred.retain(|&other| other != key);
        self.mail(feed.home, group, LeaseMail::Close(partitions));
    }

    /// The connection has closed, or else only that `consumer` on it has.
    pub(in crate::shard) fn borrower_left(&mut self, client: ClientId, consumer: Option<u32>) {
        let Some(feeds) = self.leases.by_client.get(&client).cloned() else { return };
        if consumer.is_none() {
            self.leases.by_client.remove(&client);
            let abandoned: Vec<_> = self.leases.readings.extract_if(|(reader, _), _| *reader == client).collect();
            abandoned.into_iter().for_each(|(_, reading)| _ = self.leases.end_reading(&reading));
        }
        // A key may have gone to another feed since, which then has nothing of this client's.
        for key in feeds {
            let Some(feed) = self.leases.feeds.get_mut(key as usize) else { continue };
            feed.waiters.retain(|waiting| consumer.is_some() || waiting.caller.client != client);
            for source in feed.sources.clone() {
                self.stop_renewing(source, |holder| holder.0 == client && consumer.is_none_or(|it| it == holder.1));
            }
        }
    }
}
