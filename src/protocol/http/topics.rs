//! Topics and their settings.

use hyper::StatusCode;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::call::{ByName, Call, page_size};
use super::problem::{Blame, Problem};
use super::response::{self, Answer};
use crate::broker::Bounds;
use crate::model::{Refusal, Retention, Topic, limits, names};

/// Stands for no limit, as it does in Kafka.
const UNLIMITED: i64 = -1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct New {
    name: String,
    partitions: Option<u32>,
    #[serde(default)]
    compact: bool,
    retention_ms: Option<i64>,
    retention_bytes: Option<i64>,
}

/// What is left out stays, and null is the default.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    #[serde(default, deserialize_with = "given")]
    retention_ms: Option<Option<i64>>,
    #[serde(default, deserialize_with = "given")]
    retention_bytes: Option<Option<i64>>,
}

fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<i64>>, D::Error> {
    Option::deserialize(from).map(Some)
}

impl Change {
    fn apply(self, old: Retention) -> Result<Retention, Problem> {
        let read = |given: Option<i64>, field, unlimited| match given {
            None => Ok(None),
            Some(UNLIMITED) => Ok(unlimited),
            Some(limit @ 1..) => Ok(Some(limit.cast_unsigned())),
            Some(_) => Err(Problem::bad("give at least 1, or -1 for no limit").of(field)),
        };
        let time = self.retention_ms.map_or(Ok(old.time), |it| read(it, "retention_ms", Some(Retention::FOREVER)))?;
        let bytes = self.retention_bytes.map_or(Ok(old.bytes), |it| read(it, "retention_bytes", None))?;
        Ok(Retention { time, bytes, ..old })
    }
}

pub async fn list(call: &Call<'_>) -> Answer {
    let wanted: ByName = call.query()?;
    let size = page_size(wanted.limit)?;
    let topics = call.client.topics_with_prefix(&wanted.prefix, &wanted.after, size + 1).await?;
    let (mut rows, mut pacer) = (Vec::new(), call.client.pacer());
    for topic in topics.iter().take(size) {
        match call.client.topic_bounds(topic).await {
            Err(Refusal::TopicDeleted) => {}
            bounds => rows.push(summary(call, topic, &bounds?)),
        }
        pacer.rest().await;
    }
    let next = (topics.len() > size).then(|| &topics[size - 1].name);
    response::list(call.client, "topics", rows.into_iter(), json!({"next": next})).await
}

fn summary(call: &Call<'_>, topic: &Topic, bounds: &[Bounds]) -> Value {
    let limit = |limit: u64| i64::try_from(limit).unwrap_or(UNLIMITED);
    json!({
        "name": topic.name,
        "partition_count": topic.partitions.len(),
        "compact": topic.retention.compact,
        "retention_ms": limit(topic.retention.time_or(call.client.default_retention())),
        "retention_bytes": topic.retention.bytes.map_or(UNLIMITED, limit),
        "messages": bounds.iter().map(|it| messages(topic, it)).sum::<Option<u64>>(),
    })
}

/// Compaction leaves gaps that nobody counts.
fn messages(topic: &Topic, bounds: &Bounds) -> Option<u64> {
    bounds.messages.filter(|_| !topic.retention.compact)
}

/// The fields that a partition has wherever it is shown.
pub fn partition(number: usize, bounds: &Bounds) -> Value {
    json!({
        "partition": number,
        "start_offset": bounds.start,
        "stable_offset": bounds.stable_end,
        "end_offset": bounds.end,
        "blocked_by": bounds.blocked_by.map(|txn| txn.to_string()),
    })
}

async fn describe(call: &Call<'_>, topic: &Topic) -> Answer {
    let bounds = call.client.topic_bounds(topic).await?;
    let partitions = bounds.iter().enumerate().map(|(number, bounds)| {
        let mut object = partition(number, bounds);
        object["messages"] = messages(topic, bounds).into();
        object
    });
    response::list(call.client, "partitions", partitions, summary(call, topic, &bounds)).await
}

pub async fn show(call: &Call<'_>) -> Answer {
    describe(call, &*call.topic().await?).await
}

pub async fn create(call: &Call<'_>) -> Answer {
    let New { name, partitions, compact, retention_ms, retention_bytes } = call.body()?;
    let partitions = partitions.unwrap_or(limits::NEW_TOPIC_PARTITIONS);
    names::check_topic(&name).of("name")?;
    Topic::check_partitions(partitions).of("partitions")?;
    let change = Change { retention_ms: Some(retention_ms), retention_bytes: Some(retention_bytes) };
    let retention = change.apply(Retention { compact, ..Retention::default() })?;
    let topic =
        call.client.ask(|client, token| client.create_topic(token, &name, partitions, retention)).topic().await?;
    if (topic.partitions.len(), topic.retention) != (partitions as usize, retention) {
        let cause = format!("topic {name} exists, with other partitions or another retention");
        return Err(Problem::new(StatusCode::CONFLICT, "topic_exists", cause).of("name"));
    }
    let mut response = describe(call, &topic).await?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(response)
}

pub async fn configure(call: &Call<'_>) -> Answer {
    let (change, topic) = (call.body::<Change>()?, call.topic().await?);
    let retention = change.apply(topic.retention)?;
    let changed = call.client.ask(|client, token| client.configure_topic(token, topic.id(), retention, None));
    describe(call, &*changed.topic().await?).await
}

pub async fn delete(call: &Call<'_>) -> Answer {
    let topic = call.topic().await?;
    call.client.tell(|client, token| client.delete_topic(token, topic.id())).await?;
    response::no_content()
}
