//! Heartbeats: the groups that a connection is in, and what its consumers subscribe to.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::codes::response;
use super::fields::Field;
use super::route::TEMPLATE_TOPIC;
use super::session::{Origin, Pending, Request, RocketMq};
use crate::broker::{Client, TICK};
use crate::model::names::{self, excerpt};
use crate::model::{self, FilterLanguage, Millis, Refusal, limits};

/// Also the limit for all the subscriptions of one connection together.
const HEARTBEAT_BYTES: usize = 1 << 20;
/// Go's client does not say when one of its consumers stops. It leaves that one out of its heartbeats.
const MEMBERSHIP_LASTS: Millis = 120_000;
/// The most that one heartbeat creates.
const NEW_TOPICS: usize = 64;
/// Every Java client has this producer, and it answers no checks.
const INNER_PRODUCER: &str = "CLIENT_INNER_PRODUCER";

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
    subscription_data_set: Option<Vec<SubscriptionData>>,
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
    unheard_for: Millis,
}

impl Consumers {
    /// None if no heartbeat has told of that version yet.
    pub fn filter(&self, group: &str, topic: &str, version: i64) -> Option<Filter> {
        let (known_version, filter) = self.groups.get(group)?.filters.get(topic)?;
        (*known_version >= version).then(|| filter.clone())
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

    fn renew(&mut self, client: &Client, group: &str, subscriptions: &[SubscriptionData]) -> Result<(), Refusal> {
        let size = subscriptions.iter().map(SubscriptionData::size).sum();
        let earlier = self.groups.get(group).map(|consumer| consumer.size);
        let total = self.size - earlier.unwrap_or(0) + size;
        let others = self.groups.len() - usize::from(earlier.is_some());
        Refusal::unless_room(others, limits::GROUPS_PER_CONNECTION, "consumer groups on one connection")?;
        Refusal::unless_room(total, HEARTBEAT_BYTES, "bytes of subscriptions on one connection")?;
        let filters =
            subscriptions.iter().map(|data| (data.topic.clone(), (data.sub_version, data.filter(client)))).collect();
        self.groups.insert(group.to_owned(), Consumer { filters, size, unheard_for: 0 });
        self.size = total;
        Ok(())
    }
}

impl RocketMq {
    pub(super) fn heartbeat(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let heartbeat: Heartbeat = parse_body(request.body)?;
        let producers = heartbeat.producer_data_set.unwrap_or_default();
        let consumers = heartbeat.consumer_data_set.unwrap_or_default();
        producers.iter().chain(&consumers).try_for_each(|data| names::check_group(&data.group_name))?;
        for producer in producers.iter().filter(|producer| producer.group_name != INNER_PRODUCER) {
            self.calls.client.offer_checks(&producer.group_name, None)?;
        }
        let mut new_topics = 0;
        for (index, consumer) in consumers.iter().enumerate() {
            let subscriptions = consumer.subscription_data_set.as_deref().unwrap_or_default();
            self.consumers.renew(&self.calls.client, &consumer.group_name, subscriptions)?;
            for data in subscriptions {
                new_topics += usize::from(new_topics < NEW_TOPICS && self.use_topic(request.origin, &data.topic));
            }
            let origin = if index + 1 == consumers.len() { request.origin } else { request.origin.silent() };
            self.call(origin, |client, token| {
                let topics = subscriptions.iter().map(|data| &*data.topic);
                client
                    .join(token, &consumer.group_name, &heartbeat.client_id, topics, false)
                    .map(|()| Pending::Acknowledge)
            })?;
        }
        if consumers.is_empty() {
            request.origin.succeed(out);
        }
        Ok(())
    }

    /// Creates a topic that a consumer waits for, so that it need not wait for its next route poll too.
    /// False if there is none to create: a long group has no legal retry topic, and can still read its others.
    fn use_topic(&mut self, origin: Origin, name: &str) -> bool {
        let is_new = self.calls.client.creates_topics()
            && name != TEMPLATE_TOPIC
            && self.calls.client.known_topic(name).is_none();
        let create = |client: &Client, token| client.look_up_topic(token, name, true).map(|()| Pending::Acknowledge);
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
        self.call(request.origin, |client, token| client.members(token, group, None).map(|()| Pending::Members))
    }
}

/// On an error a client keeps its queues, where an empty list would make it give them up.
pub(super) fn answer_members(origin: Origin, names: &[Arc<str>], out: &mut Vec<u8>) {
    if names.is_empty() {
        return origin.fail(out, response::FAILURE, "no consumer of this group is connected");
    }
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    origin.answer(out, response::SUCCESS, |frame| frame.finish_with_json(&json!({"consumerIdList": names})));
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
    match language {
        None | Some("TAG" | "") => client.filter(FilterLanguage::Tags, expression.unwrap_or("*")),
        Some("SQL92") => client.filter(FilterLanguage::Sql, expression.unwrap_or("")),
        Some(other) => Err(Refusal::IllegalFilter(format!("type {} is neither TAG nor SQL92", excerpt(other)))),
    }
}

fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    if body.len() > HEARTBEAT_BYTES {
        return Err(Refusal::BadRequest(format!(
            "a body of {} bytes is over the limit of {HEARTBEAT_BYTES}",
            body.len()
        )));
    }
    serde_json::from_slice(body)
        .map_err(|error| Refusal::BadRequest(format!("malformed body: {}", excerpt(&error.to_string()))))
}
