//! Answering questions from the applied state: offsets, the catalog, groups, and the stories of transactions.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::reads::Purpose;
use super::{Caller, Output, Query, Reply, Search, Seek, Shard, Story};
use crate::model::names::excerpt;
use crate::model::{Envelope, PartitionId, Refusal, TxnId, TxnState, Waiting, properties};
use crate::state::{HeldKey, Status};
use crate::storage::Location;

/// The most names in one reply.
const PAGE: usize = 1000;
// One page of transactions ends at the first of these.
const STORIES: usize = 256;
const STORY_BYTES: usize = 1 << 20;
const SEARCHED: usize = 16_384;

/// Stories that still need their messages.
pub(super) struct Listing {
    caller: Caller,
    stories: Vec<(Story, Location)>,
    next: Option<u32>,
    search: Search,
}

impl Listing {
    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.stories.iter().map(|&(_, location)| location)
    }

    pub fn finish(self, loaded: Vec<Bytes>) -> Output {
        let Search { topic, label, .. } = &self.search;
        let matches = |envelope: Envelope<'_>| {
            let property = |name| properties::get(envelope.message.properties, name);
            let has = |label: &str| {
                let has_key = |keys: &str| keys == label || keys.split(' ').any(|key| key == label);
                property(properties::MESSAGE_ID) == Some(label) || property(properties::KEYS).is_some_and(has_key)
            };
            topic.as_deref().is_none_or(|topic| topic == envelope.topic) && label.as_deref().is_none_or(has)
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
            Query::Offset { partition, seek } => self.seek(partition, seek).map(|offset| Reply::Offset(Some(offset))),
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
        self.outputs.push(Output::Reply(caller, reply));
    }

    fn seek(&self, partition: PartitionId, seek: Seek) -> Result<u64, Refusal> {
        let entries = self.state.partitions.entries(partition)?;
        match seek {
            Seek::Start => Ok(0),
            Seek::End => Ok(entries.end()),
            Seek::Time(time) => Ok(entries.partition_point(|entry| entry.time() < time)),
            Seek::Handle(handle) => handle.offset_below(entries.end()).ok_or(Refusal::UnknownMessage),
        }
    }

    fn search(&self, caller: Caller, search: Search) -> Box<Listing> {
        let held = self.state.transactions.held();
        let (mut stories, mut bytes, mut next) = (Vec::new(), 0, None);
        for (searched, key) in held.keys_from(search.from as usize).enumerate() {
            if stories.len() == STORIES || bytes >= STORY_BYTES || searched == SEARCHED {
                next = Some(key.index() as u32);
                break;
            }
            // Delayed messages are no open transactions, and are listed only on request.
            let state = TxnState::from(held[key].status);
            let is_wanted = search.state.map_or(state != TxnState::Delayed, |wanted| wanted == state);
            if is_wanted && search.group.as_ref().is_none_or(|group| group == held.group(key)) {
                bytes += held[key].envelopes.location.size();
                stories.push(self.story_of(key));
            }
        }
        Box::new(Listing { caller, stories, next, search })
    }

    fn tell_story(&mut self, caller: Caller, txn: TxnId) {
        let transactions = &self.state.transactions;
        let answers = transactions.history().answers(txn.sequence).collect();
        let reply = match (transactions.find(txn.sequence, txn.nonce), transactions.held().find(txn.sequence)) {
            (Ok(_), Some(key)) => {
                let (story, location) = self.story_of(key);
                let stories = vec![(Story { answers, ..story }, location)];
                return self.read(Purpose::Listing(Box::new(Listing {
                    caller,
                    stories,
                    next: None,
                    search: Search::default(),
                })));
            }
            (found, _) => found.map(|found| {
                let state = found.expect_err("it is not held").into();
                Reply::Stories { stories: vec![Story { answers, ..Story::bare(txn, state, self.now) }], next: None }
            }),
        };
        self.outputs.push(Output::Reply(caller, reply));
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
