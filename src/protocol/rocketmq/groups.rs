//! Heartbeats: the groups that a connection is in, and what its consumers subscribe to.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::codes::response;
use super::fields::{Field, LANGUAGES};
use super::route::TEMPLATE_TOPIC;
use super::session::{Origin, Pending, Request, RocketMq};
use crate::broker::{Client, Consuming, Introduction, Moved, Start, Subscription, TICK};
use crate::model::names::{self, excerpt};
use crate::model::{self, Action, FilterLanguage, Millis, PartitionId, Refusal, Resource, limits};

/// Also the limit for all the subscriptions of one connection together.
const HEARTBEAT_BYTES: usize = 1 << 20;
/// Go's client does not say when one of its consumers stops. It leaves that one out of its heartbeats.
const MEMBERSHIP_LASTS: Millis = 120_000;
/// The most that one heartbeat creates.
const NEW_TOPICS: usize = 64;
/// Every Java client has this producer, and it answers no checks.
const INNER_PRODUCER: &str = "CLIENT_INNER_PRODUCER";
pub(super) const PUSHED: &str = "CONSUME_PASSIVELY";
pub(super) const BROADCAST: &str = "BROADCASTING";

type Filter = Result<Option<Arc<model::Filter>>, Refusal>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<GroupData>>,
    consumer_data_set: Option<Vec<GroupData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupData {
    group_name: String,
    consume_type: Option<String>,
    message_model: Option<String>,
    consume_from_where: Option<String>,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

impl GroupData {
    fn subscriptions(&self) -> &[SubscriptionData] {
        self.subscription_data_set.as_deref().unwrap_or_default()
    }

    fn start(&self) -> Start {
        let is_named = |&start: &Start| self.consume_from_where.as_deref() == Some(start_name(start));
        [Start::First, Start::Time].into_iter().find(is_named).unwrap_or_default()
    }

    fn consuming(&self) -> Consuming {
        let subscription = |data: &SubscriptionData| Subscription {
            topic: data.topic.as_str().into(),
            language: parse_language(data.expression_type.as_deref()).unwrap_or(FilterLanguage::Tags),
            expression: data.sub_string.as_deref().unwrap_or("*").into(),
        };
        Consuming {
            is_pushed: self.consume_type.as_deref() == Some(PUSHED),
            is_broadcast: self.message_model.as_deref() == Some(BROADCAST),
            start: self.start(),
            subscriptions: self.subscriptions().iter().map(subscription).collect(),
        }
    }
}

pub(super) fn start_name(start: Start) -> &'static str {
    match start {
        Start::First => "CONSUME_FROM_FIRST_OFFSET",
        Start::Last => "CONSUME_FROM_LAST_OFFSET",
        Start::Time => "CONSUME_FROM_TIMESTAMP",
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubscriptionData {
    topic: String,
    sub_string: Option<String>,
    #[serde(default)]
    sub_version: i64,
    expression_type: Option<String>,
}

impl SubscriptionData {
    fn filter(&self, client: &Client) -> Filter {
        parse_filter(client, self.expression_type.as_deref(), self.sub_string.as_deref())
    }

    /// A little less than it takes in a heartbeat.
    fn size(&self) -> usize {
        12 + self.topic.len() + self.sub_string.as_ref().map_or(0, String::len)
    }
}

/// Each connection is filtered by its own subscriptions, so members that disagree cannot hide messages from each other.
#[derive(Default)]
pub(super) struct Consumers {
    groups: HashMap<String, Consumer>,
    size: usize,
}

struct Consumer {
    /// By topic, with their versions.
    filters: HashMap<String, (i64, Filter)>,
    size: usize,
    start: Start,
    /// The offsets that an operator has set, until the consumer has been told of them.
    moves: HashMap<PartitionId, u64>,
    unheard_for: Millis,
}

impl Consumers {
    /// None if no heartbeat has told of that version yet.
    pub fn filter(&self, group: &str, topic: &str, version: i64) -> Option<Filter> {
        let (known_version, filter) = self.groups.get(group)?.filters.get(topic)?;
        (*known_version >= version).then(|| filter.clone())
    }

    pub fn start(&self, group: &str) -> Start {
        self.groups.get(group).map(|consumer| consumer.start).unwrap_or_default()
    }

    pub fn note_move(&mut self, moved: &Moved) {
        if let Some(Consumer { moves, .. }) = self.groups.get_mut(&*moved.group) {
            // Those that stay are of queues that it does not read.
            if moves.len() >= limits::FETCHES_PER_CONNECTION {
                moves.clear();
            }
            moves.extend(moved.offsets.iter().copied());
        }
    }

    pub fn has_move(&self, group: &str, partition: PartitionId) -> bool {
        self.groups.get(group).is_some_and(|consumer| consumer.moves.contains_key(&partition))
    }

    pub fn take_move(&mut self, group: &str, partition: PartitionId) -> Option<u64> {
        self.groups.get_mut(group)?.moves.remove(&partition)
    }

    pub fn tick(&mut self, client: &Client) {
        self.groups.values_mut().for_each(|consumer| consumer.unheard_for += TICK);
        for (group, consumer) in self.groups.extract_if(|_, consumer| consumer.unheard_for > MEMBERSHIP_LASTS) {
            self.size -= consumer.size;
            client.leave(&group);
        }
    }

    fn remove(&mut self, group: &str) {
        self.size -= self.groups.remove(group).map_or(0, |consumer| consumer.size);
    }

    fn renew(&mut self, client: &Client, data: &GroupData) -> Result<(), Refusal> {
        let (group, subscriptions) = (&*data.group_name, data.subscriptions());
        let size = subscriptions.iter().map(SubscriptionData::size).sum();
        let earlier = self.groups.get(group).map(|consumer| consumer.size);
        let total = self.size - earlier.unwrap_or(0) + size;
        let others = self.groups.len() - usize::from(earlier.is_some());
        Refusal::unless_room(others, limits::GROUPS_PER_CONNECTION, "consumer groups on one connection")?;
        Refusal::unless_room(total, HEARTBEAT_BYTES, "bytes of subscriptions on one connection")?;
        let filters =
            subscriptions.iter().map(|data| (data.topic.clone(), (data.sub_version, data.filter(client)))).collect();
        let moves = self.groups.remove(group).map(|earlier| earlier.moves).unwrap_or_default();
        self.groups.insert(group.to_owned(), Consumer { filters, size, start: data.start(), moves, unheard_for: 0 });
        self.size = total;
        Ok(())
    }
}

impl RocketMq {
    pub(super) fn heartbeat(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let heartbeat: Heartbeat = parse_body(request.body)?;
        let producers = heartbeat.producer_data_set.unwrap_or_default();
        let mut consumers = heartbeat.consumer_data_set.unwrap_or_default();
        producers.iter().chain(&consumers).try_for_each(|data| names::check_group(&data.group_name))?;
        names::check_client(&heartbeat.client_id)?;
        let (name, address) = (Arc::<str>::from(&*heartbeat.client_id), self.calls.peer);
        let language = request.fields.language.and_then(|code| LANGUAGES.get(code)).unwrap_or(&"OTHER");
        let introduce = |session: &mut Self, group: &str, consuming| {
            let version = request.fields.version;
            let introduction = Arc::new(Introduction { name: name.clone(), address, language, version, consuming });
            session.call(request.origin.silent(), |client, token| {
                client.introduce(token, group, introduction).map(|()| Pending::Acknowledge)
            })
        };
        for producer in producers.iter().filter(|producer| producer.group_name != INNER_PRODUCER) {
            if self.calls.client.offer_checks_if_allowed(&producer.group_name, None)? {
                introduce(self, &producer.group_name, None)?;
            }
        }
        // A group that is refused is named in the answer, and does not keep the others out.
        let mut refusal = None;
        consumers.retain(|consumer| {
            let permit = self.calls.client.check(Action::Consume, Resource::Group, &consumer.group_name);
            permit.map_err(|cause| refusal = Some(cause)).is_ok()
        });
        let mut new_topics = 0;
        for (index, consumer) in consumers.iter().enumerate() {
            self.consumers.renew(&self.calls.client, consumer)?;
            for data in consumer.subscriptions() {
                new_topics +=
                    usize::from(new_topics < NEW_TOPICS && self.use_topic(request.origin, consumer, &data.topic));
            }
            introduce(self, &consumer.group_name, Some(consumer.consuming()))?;
            let origin = if index + 1 == consumers.len() && refusal.is_none() {
                request.origin
            } else {
                request.origin.silent()
            };
            self.call(origin, |client, token| {
                let topics = consumer.subscriptions().iter().map(|data| &*data.topic);
                client.join(token, &consumer.group_name, &name, topics, false).map(|()| Pending::Acknowledge)
            })?;
        }
        refusal.map_or(Ok(()), Err)?;
        if consumers.is_empty() {
            request.origin.succeed(out);
        }
        Ok(())
    }

    /// Creates a topic that a consumer waits for, so that it need not wait for its next route poll too.
    /// False if there is none to create: a long group has no legal retry topic, and can still read its others.
    fn use_topic(&mut self, origin: Origin, consumer: &GroupData, name: &str) -> bool {
        let is_retry = name.strip_prefix(names::RETRY_PREFIX) == Some(&consumer.group_name);
        let is_new = (is_retry || self.calls.client.creates_topics())
            && name != TEMPLATE_TOPIC
            && self.calls.client.known_topic(name).is_none();
        let create = |client: &Client, token| match is_retry {
            true => client.use_retry_topic(token, &consumer.group_name).map(|()| Pending::Acknowledge),
            false => client.look_up_topic(token, name, true).map(|()| Pending::Acknowledge),
        };
        is_new && self.call(origin.silent(), create).is_ok()
    }

    pub(super) fn unregister(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        if let Some(group) = request.fields.optional_text(Field::ProducerGroup) {
            self.calls.client.stop_checks(group);
        }
        if let Some(group) = request.fields.optional_text(Field::ConsumerGroup) {
            self.consumers.remove(group);
            self.calls.client.leave(group);
        }
        request.origin.succeed(out);
        Ok(())
    }

    pub(super) fn members(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let group = request.fields.text(Field::ConsumerGroup)?;
        self.call(request.origin, |client, token| client.peers(token, group).map(|()| Pending::Members))
    }
}

/// On an error a client keeps its queues, where an empty list would make it give them up.
pub(super) fn answer_members(origin: Origin, names: &[Arc<str>], out: &mut Vec<u8>) {
    if names.is_empty() {
        return origin.fail(out, response::FAILURE, "no consumer of this group is connected");
    }
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    origin.succeed_with(out, &json!({"consumerIdList": names}));
}

pub(super) fn check_subscription(client: &Client, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        subscription_data: SubscriptionData,
    }
    parse_body::<Body>(request.body)?.subscription_data.filter(client)?;
    request.origin.succeed(out);
    Ok(())
}

pub(super) fn parse_filter(client: &Client, language: Option<&str>, expression: Option<&str>) -> Filter {
    client.filter(parse_language(language)?, expression.unwrap_or("*"))
}

fn parse_language(name: Option<&str>) -> Result<FilterLanguage, Refusal> {
    match name {
        None | Some("TAG" | "") => Ok(FilterLanguage::Tags),
        Some("SQL92") => Ok(FilterLanguage::Sql),
        Some(other) => Err(Refusal::IllegalFilter(format!("type {} is neither TAG nor SQL92", excerpt(other)))),
    }
}

pub(super) fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    if body.len() > HEARTBEAT_BYTES {
        return Err(Refusal::BadRequest(format!(
            "a body of {} bytes is over the limit of {HEARTBEAT_BYTES}",
            body.len()
        )));
    }
    serde_json::from_slice(body)
        .map_err(|error| Refusal::BadRequest(format!("malformed body: {}", excerpt(&error.to_string()))))
}
