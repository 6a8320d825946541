//! Consumers: subscriptions that are pushed under credit, groups and offsets.

use std::sync::Arc;

use super::message::{self, View};
use super::session::{Native, Then};
use crate::broker::{FetchLimits, Fetched, Named, Reply, Seek};
use crate::model::{Envelope, Filter, FilterLanguage, Millis, Placement, Refusal, limits};
use crate::protocol::calls::Halt;
use crate::wire::{self, Header, Kind};

/// A fetch is renewed this often, so that one whose subscription has ended does not stay for long.
const FETCH_WAIT: Millis = 30_000;
/// A delivery ends with the message that takes it past this, or past its credit.
const DELIVERY_BYTES: i64 = 256 << 10;
/// Of one connection.
pub(super) const SUBSCRIPTIONS: usize = limits::FETCHES_PER_CONNECTION / 2;

pub(super) struct Subscription {
    from: Placement,
    offset: u64,
    filter: Option<Arc<Filter>>,
    /// The last delivery may overdraw it, so that no message is too large to be sent.
    credit: i64,
    is_fetching: bool,
    generation: u32,
    /// What the next fetch may hold. Bodies that inflate a lot make it small, so that they are not read again and again.
    messages: u32,
}

impl Native {
    pub(super) fn subscribe(
        &mut self,
        request: Header,
        subscribe: wire::Subscribe<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Halt> {
        let from = self.placement(subscribe.topic(), subscribe.topic_id(), subscribe.partition())?;
        let filter = match (subscribe.tags(), subscribe.sql()) {
            (tags, None) => self.calls.client.filter(FilterLanguage::Tags, tags.unwrap_or("*")),
            (None, Some(condition)) => self.calls.client.filter(FilterLanguage::Sql, condition),
            _ => Err(Refusal::IllegalFilter("give tags or a condition, which can name them as TAGS".to_owned())),
        }?;
        Refusal::unless_room(self.subscriptions.len(), SUBSCRIPTIONS, "subscriptions on one connection")?;
        self.generations = self.generations.wrapping_add(1);
        let (offset, credit, generation) = (subscribe.offset(), subscribe.credit().into(), self.generations);
        let subscription =
            Subscription { from, offset, filter, credit, is_fetching: false, generation, messages: u32::MAX };
        self.subscriptions.insert(subscribe.subscription(), subscription);
        self.fetch(subscribe.subscription())?;
        self.done(request, out);
        Ok(())
    }

    /// Credit for a subscription that has ended is no mistake: the two may have crossed.
    pub(super) fn credit(&mut self, request: Header, credit: wire::Credit<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        if credit.cancel() {
            self.subscriptions.remove(&credit.subscription());
        } else if let Some(subscription) = self.subscriptions.get_mut(&credit.subscription()) {
            subscription.credit = subscription.credit.saturating_add(credit.bytes().into());
            self.fetch(credit.subscription())?;
        }
        self.done(request, out);
        Ok(())
    }

    pub(super) fn deliver(
        &mut self,
        id: u64,
        generation: u32,
        reply: Result<Reply, Refusal>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let Some(subscription) = self.subscriptions.get_mut(&id).filter(|current| current.generation == generation)
        else {
            return Ok(());
        };
        let pushed = reply.and_then(|reply| match reply {
            Reply::Fetched(fetched) => subscription.push(id, &fetched, &mut self.builder, out),
            other => unreachable!("a fetch cannot get the reply {other:?}"),
        });
        pushed.and_then(|()| self.fetch(id)).inspect_err(|_| drop(self.subscriptions.remove(&id)))
    }

    fn fetch(&mut self, id: u64) -> Result<(), Refusal> {
        let Some(subscription) = self.subscriptions.get_mut(&id).filter(|it| !it.is_fetching && it.credit > 0) else {
            return Ok(());
        };
        let bytes = subscription.credit.min(DELIVERY_BYTES) as u32;
        let wanted = FetchLimits { messages: subscription.messages, bytes, wait: FETCH_WAIT };
        self.calls.call(|client, token| {
            client.fetch(token, subscription.from, subscription.offset, subscription.filter.clone(), wanted)?;
            subscription.is_fetching = true;
            Ok((Header::new(0, Kind::Subscribe, id), Then::Deliver { generation: subscription.generation }))
        })
    }

    pub(super) fn join(&mut self, request: Header, join: wire::Join<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        if join.leave() {
            self.calls.client.leave(join.group());
            self.done(request, out);
            return Ok(());
        }
        let (member, topics) = (join.member().unwrap_or(""), join.topics().into_iter().flatten());
        self.ask(request, Then::Answer, |client, token| client.join(token, join.group(), member, topics, true))
    }

    pub(super) fn members(&mut self, request: Header, get: wire::GetMembers<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| client.members(token, get.group(), get.topic()))
    }

    pub(super) fn claim(&mut self, request: Header, claim: wire::Claim<'_>) -> Result<(), Halt> {
        let topic = self.calls.topic(claim.topic(), false)?;
        self.ask(request, Then::Answer, |client, token| {
            client.claim(token, claim.group(), &topic, claim.partitions().iter())
        })
    }

    pub(super) fn offset(&mut self, request: Header, get: wire::GetOffset<'_>) -> Result<(), Halt> {
        let partition = self.placement(get.topic(), None, get.partition())?;
        self.ask(request, Then::Answer, |client, token| {
            let seek = match get.position() {
                wire::Position::Start => Seek::Start,
                wire::Position::End => Seek::End,
                wire::Position::Time => Seek::Time(get.time()),
                wire::Position::Committed => {
                    return client.group_offsets(token, get.group().unwrap_or(""), Some(vec![partition.id]));
                }
                other => return Err(Refusal::BadRequest(format!("{} is no Position", other.0))),
            };
            client.seek(token, partition, seek);
            Ok(())
        })
    }

    pub(super) fn commit_offset(&mut self, request: Header, commit: wire::CommitOffset<'_>) -> Result<(), Halt> {
        let (topic, number, group) = (commit.topic(), commit.partition(), commit.group());
        let (placement, offset) = (self.placement(topic, commit.topic_id(), number)?, legal_offset(commit.offset())?);
        self.ask(request, Then::Answer, |client, token| match (commit.needs_claim(), commit.is_reset()) {
            (true, _) => client.commit_claimed(token, group, placement.id, offset),
            (_, true) => client.reset_offset(token, group, Named { topic, number, placement }, offset),
            _ => client.commit_offset(token, group, placement.id, offset, true),
        })
    }

    pub(super) fn placement(&mut self, name: &str, id: Option<u32>, partition: u32) -> Result<Placement, Halt> {
        let topic = Some(self.calls.topic(name, false)?).filter(|topic| id.is_none_or(|id| id == topic.id().0));
        Ok(topic.ok_or(Refusal::TopicDeleted)?.partition(partition)?)
    }
}

/// The clients of the other protocols read it as a signed number.
pub(super) fn legal_offset(offset: u64) -> Result<u64, Refusal> {
    i64::try_from(offset).map(|_| offset).map_err(|_| Refusal::BadRequest("an offset is below 2^63".to_owned()))
}

impl Subscription {
    fn push(
        &mut self,
        id: u64,
        fetched: &Fetched,
        builder: &mut wire::Builder,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        self.is_fetching = false;
        if fetched.next_offset < self.offset {
            return Err(Refusal::BadRequest(format!(
                "offset {} is past the partition's end, {}",
                self.offset, fetched.end_offset
            )));
        }
        if fetched.next_offset == self.offset {
            return Ok(());
        }
        let len = wire::write(builder, out, id, |builder| {
            let mut messages = Vec::with_capacity(fetched.messages.len());
            self.offset = fetched.next_offset;
            self.messages = self.messages.saturating_mul(2);
            for delivery in &fetched.messages {
                if builder.unfinished_data().len() as i64 > 2 * self.credit.min(DELIVERY_BYTES) {
                    (self.offset, self.messages) = (delivery.offset, messages.len() as u32);
                    break;
                }
                let view = View::Delivered { offset: delivery.offset, time: delivery.time };
                messages.push(message::build(builder, &Envelope::stored(&delivery.bytes), view));
            }
            let messages = Some(builder.create_vector(&messages));
            wire::Delivery::create(
                builder,
                &wire::DeliveryArgs { messages, next_offset: self.offset, end_offset: fetched.end_offset },
            )
        });
        self.credit -= len as i64;
        Ok(())
    }
}
