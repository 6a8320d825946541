//! Telling operators where transactions stand, of both kinds.

use std::sync::Arc;

use bytes::Bytes;

use super::reads::Purpose;
use super::{Caller, Output, Reply, Search, Shard, Story};
use crate::model::{Action, Envelope, Resource, TxnId, TxnState, Waiting, limits, properties};
use crate::state::{HeldKey, Session, Sleeper, Status};
use crate::storage::Location;

// One page of transactions ends at the first of these.
const STORIES: usize = 256;
const STORY_BYTES: usize = 1 << 20;
const SEARCHED: usize = 4096;
/// A search counts through the keys of the held messages, and from here through the sequences on the shelves, or
/// else those of the open transactions of Kafka's kind.
const SEQUENCES: u64 = 1 << 32;

/// Stories that still need their messages. Each has its place in the search.
pub(super) struct Listing {
    caller: Caller,
    stories: Vec<(u64, Story, Location)>,
    /// Those that need none.
    whole: Vec<(u64, Story)>,
    next: Option<u64>,
    search: Search,
}

impl Search {
    fn takes_in(&self, kind: Resource, owner: &Arc<str>) -> bool {
        self.group.as_ref().is_none_or(|wanted| wanted == owner)
            && self.user.as_ref().is_none_or(|user| user.may(Action::Administer, kind, owner))
    }
}

impl Listing {
    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.stories.iter().map(|&(.., location)| location)
    }

    pub fn finish(self, loaded: Vec<Bytes>) -> Output {
        let Search { topic, label, limit, .. } = &self.search;
        let matches = |envelope: Envelope<'_>| {
            topic.as_deref().is_none_or(|topic| topic == envelope.topic)
                && label.as_deref().is_none_or(|label| properties::has_label(envelope.message.properties, label))
        };
        let stories = self.stories.into_iter().zip(loaded);
        let stories = stories.map(|((place, story, _), envelopes)| (place, Story { envelopes, ..story }));
        let mut found = stories.filter(|(_, it)| Envelope::all_stored(&it.envelopes).any(matches)).chain(self.whole);
        let stories = found.by_ref().take(limit.unwrap_or(usize::MAX)).map(|(_, story)| story).collect();
        let next = found.next().map(|(place, _)| place).or(self.next);
        Output::Reply(self.caller, Ok(Reply::Stories { stories, next }))
    }
}

impl Shard {
    pub(super) fn search(&self, caller: Caller, search: Search) -> Box<Listing> {
        let most = search.limit.filter(|_| search.label.is_none()).unwrap_or(STORIES).min(STORIES);
        let (mut stories, mut bytes, mut next) = (Vec::new(), 0, None);
        for (searched, (place, story)) in self.candidates(&search).enumerate() {
            if stories.len() == most || bytes >= STORY_BYTES || searched == SEARCHED {
                next = Some(place);
                break;
            }
            bytes += story.as_ref().map_or(0, |(_, location)| location.size());
            stories.extend(story.map(|(story, location)| (place, story, location)));
        }
        let mut whole = Vec::new();
        if next.is_none() && search.state.is_none_or(|state| state == TxnState::Pending) && search.label.is_none() {
            let mut open = self.state.coordinator.open_from(search.from.saturating_sub(SEQUENCES));
            let page = open.by_ref().take(most).filter_map(|(id, session)| self.story_of_session(id, session));
            let has_topic =
                |story: &Story, topic: &str| story.partitions.iter().any(|partition| *partition.topic == *topic);
            let page = page.filter(|story| {
                story.group.as_ref().is_some_and(|id| search.takes_in(Resource::TransactionalId, id))
                    && search.topic.as_ref().is_none_or(|topic| has_topic(story, topic))
            });
            whole.extend(page.map(|story| (SEQUENCES + story.txn.sequence, story)));
            next = open.next().and_then(|(_, session)| session.txn()).map(|txn| SEQUENCES + txn.sequence);
        }
        Box::new(Listing { caller, stories, whole, next, search })
    }

    /// Each place that is looked at, with its story unless that is ruled out without its messages.
    fn candidates<'a>(&'a self, search: &'a Search) -> impl Iterator<Item = (u64, Option<(Story, Location)>)> {
        let (transactions, held) = (&self.state.transactions, self.state.transactions.held());
        // Delayed messages are no open transactions, and are listed only on request.
        let has_state = |status: Status| search.state.map_or(status != Status::Delayed, |it| it == status.into());
        let has_group = |group: &Arc<str>| search.takes_in(Resource::Group, group);
        // The table has only the topic of a half message's first part.
        let may_have_topic = move |key| {
            search.topic.as_deref().is_none_or(|wanted| {
                [wanted, ""].contains(&&**held.topic(key)) || transactions.has_several_messages(key)
            })
        };
        let tally = search.group.as_ref().map_or(held.tally(), |group| held.tally_of(group));
        let in_table = held.slots_from(search.from as usize, move |status| tally[status] > 0 && has_state(status));
        let is_wanted =
            move |&key: &HeldKey| has_state(held[key].status) && has_group(held.group(key)) && may_have_topic(key);
        let in_table =
            in_table.map(move |(index, key)| (index as u64, key.filter(is_wanted).map(|key| self.story_of(key))));
        let on_shelves =
            has_state(Status::Delayed).then(|| transactions.shelves().from(search.from.saturating_sub(SEQUENCES)));
        let on_shelves = on_shelves.into_iter().flatten();
        in_table.chain(
            on_shelves
                .map(move |it| (SEQUENCES + it.sequence, has_group(&it.group).then(|| self.story_of_sleeper(it)))),
        )
    }

    pub(super) fn tell_story(&mut self, caller: Caller, txn: TxnId) {
        let open =
            self.state.coordinator.open(txn.sequence).and_then(|(id, session)| self.story_of_session(id, session));
        if let Some(story) = open.filter(|story| story.txn == txn) {
            return self.reply(caller, Ok(Reply::Stories { stories: vec![story], next: None }));
        }
        let transactions = &self.state.transactions;
        let answers = transactions.history().answers(txn.sequence).collect();
        let found = transactions.find(txn.sequence, txn.nonce);
        let in_table = transactions.held().find(txn.sequence).filter(|_| found.is_ok()).map(|key| self.story_of(key));
        let on_shelf = || transactions.shelves().from(txn.sequence).next().map(|it| self.story_of_sleeper(it));
        if let Some((story, location)) = in_table.or_else(on_shelf).filter(|(story, _)| story.txn == txn) {
            let stories = vec![(0, Story { answers, ..story }, location)];
            return self.read(Purpose::Listing(Box::new(Listing {
                caller,
                stories,
                whole: Vec::new(),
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

    fn story_of_session(&self, id: &Arc<str>, session: &Session) -> Option<Story> {
        let open = session.open.as_ref()?;
        Some(Story {
            group: Some(id.clone()),
            sent_at: open.started_at,
            waiting: Some(Waiting::Producer),
            deadline: session.deadline(),
            partitions: open.partitions.values().take(limits::LISTED_PARTITIONS).cloned().collect(),
            ..Story::bare(session.txn()?, TxnState::Pending, self.now)
        })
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
