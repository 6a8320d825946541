//! Delivered messages: by their place, or by key.

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, page_size};
use super::json;
use super::problem::Blame;
use super::response::{self, Answer};
use crate::broker::{Delivery, FetchLimits};
use crate::model::{Envelope, Refusal, limits, names};

/// Of each body in a list, unless more is asked for.
const USUAL_BODY_BYTES: usize = 64 << 10;
/// Of all bodies in a list.
const LIST_BYTES: usize = limits::INFLATED_BYTES;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stretch {
    #[serde(default)]
    offset: u64,
    limit: Option<usize>,
    body_bytes: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ByKey {
    key: String,
    body_bytes: Option<usize>,
}

fn object(topic: &str, delivery: &Delivery, room: usize) -> Value {
    // The record of a Kafka batch has no topic in it.
    let envelope = Envelope { topic, ..Envelope::stored(&delivery.bytes) };
    json::delivered(&envelope, (delivery.offset, delivery.time), room)
}

pub async fn list(call: &Call<'_>, topic: &str, found: &[Delivery], body_bytes: Option<usize>, rest: Value) -> Answer {
    let room = body_bytes.unwrap_or(USUAL_BODY_BYTES).min(LIST_BYTES / found.len().max(1));
    response::list(call.client, "messages", found.iter().map(|delivery| object(topic, delivery, room)), rest).await
}

pub async fn read(call: &Call<'_>) -> Answer {
    let (Stretch { offset, limit, body_bytes }, topic) = (call.query()?, call.topic().await?);
    let from = topic.partition(call.parsed("partition")?).of("partition")?;
    let limits = FetchLimits { messages: page_size(limit)? as u32, bytes: u32::MAX, wait: 0 };
    let fetched = call.client.read(from, offset, limits).await?;
    let rest = json!({"next_offset": fetched.next_offset, "start_offset": fetched.start_offset, "end_offset": fetched.end_offset});
    list(call, &topic.name, &fetched.messages, body_bytes, rest).await
}

pub async fn show(call: &Call<'_>) -> Answer {
    let (topic, offset) = (call.topic().await?, call.parsed("offset")?);
    let from = topic.partition(call.parsed("partition")?).of("partition")?;
    let fetched = call.client.read(from, offset, FetchLimits::ONE).await?;
    let delivery = fetched.messages.first().filter(|first| first.offset == offset);
    response::ok(&object(&topic.name, delivery.ok_or(Refusal::UnknownMessage).of("offset")?, usize::MAX))
}

pub async fn find(call: &Call<'_>) -> Answer {
    let (ByKey { key, body_bytes }, topic) = (call.query()?, call.topic().await?);
    names::check_label(&key).of("key")?;
    let (found, has_more) = call.client.messages_with_label(&topic, &key).await?;
    list(call, &topic.name, &found, body_bytes, json!({"has_more": has_more})).await
}
