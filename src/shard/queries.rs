//! Answering questions from the applied state: offsets, the catalog, groups, and the stories of transactions.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::reads::{Purpose, seek};
use super::{Caller, Output, Query, Reply, Search, Seek, Shard, Story};
use crate::model::names::excerpt;
use crate::model::{Envelope, PartitionId, Refusal, TxnId, TxnState, Waiting, properties};
use crate::state::{HeldKey, Sleeper, Status};
use crate::storage::{Location, Mark};

/// The most names in one reply.
const PAGE: usize = 1000;
// One page of transactions ends at the first of these.
const STORIES: usize = 256;
const STORY_BYTES: usize = 1 << 20;
const SEARCHED: usize = 16_384;
/// A search counts through the keys of the held messages, and from here through the sequences on the shelves.
const SHELVES: u64 = 1 << 32;

/// Stories that still need their messages.
pub(super) struct Listing {
    caller: Caller,
    stories: Vec<(Story, Location)>,
    next: Option<u64>,
    search: Search,
}

impl Listing {
    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.stories.iter().map(|&(_, location)| location)
    }

    pub fn finish(self, loaded: Vec<Bytes>) -> Output {
        let Search { topic, label, .. } = &self.search;
        let matches = |envelope: Envelope<'_>| {
            topic.as_deref().is_none_or(|topic| topic == envelope.topic)
                && label.as_deref().is_none_or(|label| properties::has_label(envelope.message.properties, label))
        };
        let stories = self.stories.into_iter().zip(loaded).map(|((story, _), envelopes)| Story { envelopes, ..story });
        let stories = stories.filter(|story| Envelope::all_stored(&story.envelopes).any(matches)).collect();
        Output::Reply(self.caller, Ok(Reply::Stories { stories, next: self.next }))
    }
}

impl Shard {
    /// The frames that have been applied must be in the cache or on the disk.
    pub(super) fn answer(&mut self, caller: Caller, query: Query) {
        let (catalog, offsets) = (&self.state.catalog, &self.state.offsets);
        let reply = match query {
            Query::Topic(name) => {
                catalog.topic(&name).cloned().map(Reply::Topic).ok_or_else(|| Refusal::UnknownTopic(excerpt(&name)))
            }
            Query::TopicOf(partition) => {
                catalog.topic_of(partition).cloned().map(Reply::Topic).ok_or(Refusal::UnknownMessage)
            }
            Query::TopicsOf(partitions) => {
                let mut topics: Vec<_> = partitions.into_iter().filter_map(|id| catalog.topic_of(id)).collect();
                topics.dedup_by_key(|topic| &topic.name);
                Ok(Reply::Topics(topics.into_iter().cloned().collect()))
            }
            Query::Topics { after } => Ok(Reply::Topics(catalog.topics_after(&after).take(PAGE).cloned().collect())),
            Query::Offset { partition, seek } => match self.seek(caller, partition, seek).transpose() {
                Some(offset) => offset.map(|offset| Reply::Offset(Some(offset))),
                None => return,
            },
            Query::Find(lookup) => return self.lookups.add(caller, lookup),
            Query::GroupOffset { group, partition } => Ok(Reply::Offset(offsets.get(&group, partition))),
            Query::GroupPartitions(group) => Ok(Reply::Partitions(offsets.partitions_of(&group).collect())),
            Query::Groups { after } => {
                let both = offsets.groups_after(&after).take(PAGE).chain(self.members.groups_after(&after).take(PAGE));
                Ok(Reply::Names(both.collect::<BTreeSet<_>>().into_iter().take(PAGE).cloned().collect()))
            }
            Query::Conflicts => {
                let (total, latest) = self.state.transactions.history().conflicts();
                Ok(Reply::Conflicts { total, latest: latest.iter().copied().collect() })
            }
            Query::Stories(search) => return self.read(Purpose::Listing(self.search(caller, *search))),
            Query::Story(txn) => return self.tell_story(caller, txn),
        };
        self.reply(caller, reply);
    }

    /// None if the reply comes later.
    fn seek(&mut self, caller: Caller, id: PartitionId, to: Seek) -> Result<Option<u64>, Refusal> {
        let partition = self.state.partitions.get(id)?;
        let (start, end) = (partition.start.offset, partition.end.offset);
        Ok(Some(match to {
            Seek::Start => start,
            Seek::End => end,
            Seek::Handle(handle) => {
                handle.offset_below(end).filter(|&it| it >= start).ok_or(Refusal::UnknownMessage)?
            }
            Seek::Time(time) => {
                let found = seek(&self.store, id, partition, Mark { time, ..Mark::default() });
                self.reads.answer(caller, async { Ok(Reply::Offset(Some(found.await?.offset))) });
                return Ok(None);
            }
        }))
    }

    fn search(&self, caller: Caller, search: Search) -> Box<Listing> {
        let (held, shelves) = (self.state.transactions.held(), self.state.transactions.shelves());
        // Delayed messages are no open transactions, and are listed only on request.
        let is_wanted = |state, group| {
            search.state.map_or(state != TxnState::Delayed, |wanted| wanted == state)
                && search.group.as_ref().is_none_or(|wanted| *wanted == group)
        };
        let in_table = held.keys_from(search.from as usize).map(|key| {
            (
                key.index() as u64,
                is_wanted(held[key].status.into(), held.group(key).clone()).then(|| self.story_of(key)),
            )
        });
        let on_shelves =
            (search.state == Some(TxnState::Delayed)).then(|| shelves.from(search.from.saturating_sub(SHELVES)));
        let on_shelves = on_shelves.into_iter().flatten().map(|it| {
            (SHELVES + it.sequence, is_wanted(TxnState::Delayed, it.group.clone()).then(|| self.story_of_sleeper(it)))
        });
        let (mut stories, mut bytes, mut next) = (Vec::new(), 0, None);
        for (searched, (place, story)) in in_table.chain(on_shelves).enumerate() {
            if stories.len() == STORIES || bytes >= STORY_BYTES || searched == SEARCHED {
                next = Some(place);
                break;
            }
            bytes += story.as_ref().map_or(0, |(_, location)| location.size());
            stories.extend(story);
        }
        Box::new(Listing { caller, stories, next, search })
    }

    fn tell_story(&mut self, caller: Caller, txn: TxnId) {
        let transactions = &self.state.transactions;
        let answers = transactions.history().answers(txn.sequence).collect();
        let found = transactions.find(txn.sequence, txn.nonce);
        let in_table = transactions.held().find(txn.sequence).filter(|_| found.is_ok()).map(|key| self.story_of(key));
        let on_shelf = || transactions.shelves().from(txn.sequence).next().map(|it| self.story_of_sleeper(it));
        if let Some((story, location)) = in_table.or_else(on_shelf).filter(|(story, _)| story.txn == txn) {
            let stories = vec![(Story { answers, ..story }, location)];
            return self.read(Purpose::Listing(Box::new(Listing {
                caller,
                stories,
                next: None,
                search: Search::default(),
            })));
        }
        let reply = found.map(|found| {
            let state = found.expect_err("it is not held").into();
            Reply::Stories { stories: vec![Story { answers, ..Story::bare(txn, state, self.now) }], next: None }
        });
        self.outputs.push(Output::Reply(caller, reply));
    }

    fn story_of_sleeper(&self, sleeper: Sleeper) -> (Story, Location) {
        let txn = TxnId { shard: self.state.shard, sequence: sleeper.sequence, nonce: 0 };
        let story = Story {
            group: Some(sleeper.group),
            sent_at: sleeper.sent_at,
            waiting: Some(Waiting::Deadline),
            deadline: Some(sleeper.release_at),
            ..Story::bare(txn, TxnState::Delayed, self.now)
        };
        (story, sleeper.stored.location)
    }

    fn story_of(&self, key: HeldKey) -> (Story, Location) {
        let transactions = &self.state.transactions;
        let held = &transactions.held()[key];
        let waiting = match held.status {
            Status::Parked if transactions.is_stranded(key, &self.state.partitions) => Waiting::TopicDeleted,
            Status::Parked => Waiting::Operator,
            _ => self.check_back.waiting(key, transactions.held()),
        };
        let story = Story {
            group: Some(transactions.held().group(key).clone()),
            sent_at: held.sent_at,
            checks: held.checks,
            waiting: Some(waiting),
            deadline: self.check_back.deadline(held).filter(|_| waiting == Waiting::Deadline),
            ..Story::bare(transactions.id(key), held.status.into(), self.now)
        };
        (story, held.envelopes.location)
    }
}
