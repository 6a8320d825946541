//! What consumer groups have given up on, and sending it again.

use serde::Deserialize;
use serde_json::json;

use super::call::{ByName, Call, page_size};
use super::messages;
use super::problem::Blame;
use super::response::{self, Answer};
use crate::model::names::DEAD_LETTER_PREFIX;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    #[serde(default)]
    offset: u64,
    body_bytes: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Offsets {
    #[serde(default)]
    from: u64,
    to: Option<u64>,
}

pub async fn groups(call: &Call<'_>) -> Answer {
    let ByName { prefix, after, limit } = call.query()?;
    let size = page_size(limit)?;
    let counts = call.client.dead_letter_counts(&prefix, &after, size + 1).await?;
    let rows = counts.iter().take(size).map(|(name, count)| json!({"name": name, "dead_letters": count}));
    let next = (counts.len() > size).then(|| &counts[size - 1].0);
    response::list(call.client, "groups", rows, json!({"next": next})).await
}

pub async fn list(call: &Call<'_>) -> Answer {
    let (Page { offset, body_bytes }, group) = (call.query()?, call.name("group"));
    let page = call.client.dead_letters(group, offset..u64::MAX).await.of("group")?;
    let rest = json!({"next_offset": page.rest.as_ref().map(|rest| rest.start)});
    messages::list(call, &format!("{DEAD_LETTER_PREFIX}{group}"), page.letters(), body_bytes, rest).await
}

pub async fn resend(call: &Call<'_>) -> Answer {
    let Offsets { from, to } = call.body()?;
    let resent = call.client.resend_dead_letters(call.name("group"), from..to.unwrap_or(u64::MAX)).await.of("group")?;
    let rest = resent.rest.map(|rest| json!({"from": rest.start, "to": rest.end}));
    response::ok(&json!({"resent": resent.offsets, "rest": rest}))
}
