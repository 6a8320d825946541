//! Operators: topics, groups, and the stories of transactions.

use std::sync::Arc;

use flatbuffers::WIPOffset;

use super::message::{self, View};
use super::session::{Native, Then};
use crate::broker::{Bounds, Delivery, Named, Search, Story};
use crate::model::{Conflict, Envelope, PartitionId, Refusal, Topic, names};
use crate::protocol::calls::Halt;
use crate::wire::{self, Builder, Header};

impl Native {
    pub(super) fn get_topic(&mut self, request: Header, get: wire::GetTopic<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| match get.create_partitions() {
            Some(partitions) => {
                client.create_topic(token, get.name(), partitions, get.retention().map(Into::into).unwrap_or_default())
            }
            None => client.look_up_topic(token, get.name(), get.is_use()),
        })
    }

    pub(super) fn delete_topic(&mut self, request: Header, delete: wire::DeleteTopic<'_>) -> Result<(), Halt> {
        let id = topic_id(delete.topic_id())?;
        self.ask(request, Then::Answer, |client, token| {
            client.delete_topic(token, id);
            Ok(())
        })
    }

    pub(super) fn set_retention(&mut self, request: Header, set: wire::SetRetention<'_>) -> Result<(), Halt> {
        let id = topic_id(set.topic_id())?;
        self.ask(request, Then::Answer, |client, token| client.configure_topic(token, id, set.retention().into(), None))
    }

    pub(super) fn find_messages(&mut self, request: Header, find: wire::FindMessages<'_>) -> Result<(), Halt> {
        let topic = self.calls.topic(find.topic(), false)?;
        self.ask(request, Then::Answer, |client, token| client.find_messages(token, find.shard(), &topic, find.label()))
    }

    pub(super) fn get_bounds(&mut self, request: Header, get: wire::GetBounds<'_>) -> Result<(), Halt> {
        let partition = self.placement(get.topic(), None, get.partition())?;
        self.ask(request, Then::Answer, |client, token| {
            client.bounds(token, partition);
            Ok(())
        })
    }

    pub(super) fn list_topics(&mut self, request: Header, list: wire::ListTopics<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| {
            client.list_topics(token, list.after().unwrap_or(""));
            Ok(())
        })
    }

    pub(super) fn list_groups(&mut self, request: Header, list: wire::ListGroups<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| {
            client.list_groups(token, list.shard(), list.after().unwrap_or(""))
        })
    }

    pub(super) fn group_topics(&mut self, request: Header, get: wire::GetGroupTopics<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| client.group_partitions(token, get.group()))
    }

    pub(super) fn get_transaction(&mut self, request: Header, get: wire::GetTransaction<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Stories { in_full: true }, |client, token| client.story(token, get.txn().try_into()?))
    }

    pub(super) fn list_transactions(&mut self, request: Header, list: wire::ListTransactions<'_>) -> Result<(), Halt> {
        list.group().map_or(Ok(()), |group| names::check_free("group", group))?;
        list.topic().map_or(Ok(()), names::check_topic)?;
        list.label().map_or(Ok(()), names::check_label)?;
        let search = Search {
            user: None,
            from: list.from(),
            state: list.state().map(TryInto::try_into).transpose()?,
            group: list.group().map(Arc::from),
            topic: list.topic().map(Box::from),
            label: list.label().map(Box::from),
            limit: None,
        };
        self.ask(request, Then::Stories { in_full: false }, |client, token| {
            client.list_stories(token, list.shard(), search)
        })
    }

    pub(super) fn list_conflicts(&mut self, request: Header, list: wire::ListConflicts<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| client.list_conflicts(token, list.shard()))
    }
}

fn topic_id(id: Option<u32>) -> Result<PartitionId, Refusal> {
    id.map(PartitionId).ok_or_else(|| Refusal::BadRequest("the topic's id is missing".to_owned()))
}

pub(super) fn bounds(builder: &mut Builder, bounds: Bounds) -> WIPOffset<wire::Bounds<'static>> {
    let Bounds { start, stable_end, end, messages_end, messages, blocked_by, .. } = bounds;
    let blocked_by = blocked_by.map(wire::TxnId::from);
    let args = wire::BoundsArgs { start, stable_end, end, messages_end, messages, blocked_by: blocked_by.as_ref() };
    wire::Bounds::create(builder, &args)
}

pub(super) fn found(builder: &mut Builder, found: &[Delivery], has_more: bool) -> WIPOffset<wire::Found<'static>> {
    let (messages, left_out) = found_messages(builder, found);
    wire::Found::create(
        builder,
        &wire::FoundArgs { has_more: has_more || !left_out.is_empty(), messages: Some(messages) },
    )
}

/// With those that are left out: small bodies may inflate to more than a frame takes.
pub(super) fn found_messages<'a>(builder: &mut Builder, found: &'a [Delivery]) -> (message::Messages, &'a [Delivery]) {
    let mut messages = Vec::new();
    for &Delivery { offset, time, ref bytes } in found {
        if builder.unfinished_data().len() < wire::REQUEST_BYTES {
            messages.push(message::build(builder, &Envelope::stored(bytes), View::Found { offset, time }));
        }
    }
    (builder.create_vector(&messages), &found[messages.len()..])
}

pub(super) fn topics(builder: &mut Builder, topics: &[Topic], with_shards: bool) -> WIPOffset<wire::Topics<'static>> {
    let build = |topic: &Topic| {
        let name = Some(builder.create_string(&topic.name));
        let retention = Some(wire::Retention::create(builder, &topic.retention.into()));
        let first = topic.partitions.iter().take(topic.first_partitions as usize);
        let shards = with_shards.then(|| builder.create_vector_from_iter(first.map(|it| it.shard.0)));
        wire::Topic::create(
            builder,
            &wire::TopicArgs { name, id: topic.id().0, partitions: topic.partitions.len() as u32, retention, shards },
        )
    };
    let topics: Vec<_> = topics.iter().map(build).collect();
    let topics = Some(builder.create_vector(&topics));
    wire::Topics::create(builder, &wire::TopicsArgs { topics })
}

pub(super) fn transactions(
    builder: &mut Builder,
    stories: &[Story],
    next: Option<u64>,
    in_full: bool,
) -> WIPOffset<wire::Transactions<'static>> {
    let transactions: Vec<_> = stories.iter().map(|story| transaction(builder, story, in_full)).collect();
    let transactions = Some(builder.create_vector(&transactions));
    wire::Transactions::create(builder, &wire::TransactionsArgs { transactions, next })
}

fn transaction(builder: &mut Builder, story: &Story, in_full: bool) -> WIPOffset<wire::Transaction<'static>> {
    let envelopes = || Envelope::all_stored(&story.envelopes);
    let (shown, view) = if in_full { (usize::MAX, View::Held) } else { (1, View::HeldWithoutBody) };
    let partition = |named: &Named<Box<str>>| {
        let topic = Some(builder.create_string(&named.topic));
        wire::TopicPartition::create(builder, &wire::TopicPartitionArgs { topic, partition: named.number })
    };
    let partitions: Vec<_> = story.partitions.iter().map(partition).collect();
    let args = wire::TransactionArgs {
        partitions: (!partitions.is_empty()).then(|| builder.create_vector(&partitions)),
        txn: Some(&story.txn.into()),
        state: story.state.into(),
        now: story.now,
        group: story.group.as_ref().map(|group| builder.create_string(group)),
        sender: envelopes().next().map(|first| builder.create_string(&first.message.born_host.to_string())),
        sent_at: story.sent_at,
        checks: story.checks,
        waiting: story.waiting.map(Into::into),
        deadline: story.deadline,
        message_count: envelopes().count() as u32,
        messages: Some(message::build_all(builder, envelopes().take(shown), view)),
        answers: Some(builder.create_vector_from_iter(story.answers.iter().map(|&answer| wire::Answer::from(answer)))),
    };
    wire::Transaction::create(builder, &args)
}

pub(super) fn conflicts(builder: &mut Builder, total: u64, latest: &[Conflict]) -> WIPOffset<wire::Conflicts<'static>> {
    let latest = Some(builder.create_vector_from_iter(latest.iter().map(|&conflict| wire::Conflict::from(conflict))));
    wire::Conflicts::create(builder, &wire::ConflictsArgs { total, latest })
}
