//! Open transactions: finding them, their stories, and deciding them.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, page_size};
use super::json::{self, time, word};
use super::problem::{Blame, Problem};
use super::response::{self, Answer};
use crate::broker::{Cursor, Reply, Search, Story};
use crate::model::{Decider, Envelope, Refusal, TxnId, TxnState, Verdict, Waiting, limits, names, properties};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    state: Option<State>,
    group: Option<Arc<str>>,
    topic: Option<Box<str>>,
    key: Option<Box<str>>,
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Pending,
    Parked,
    Withdrawn,
    Delayed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    /// A sender names its group, and an operator none.
    group: Option<String>,
}

pub async fn list(call: &Call<'_>) -> Answer {
    let Filter { state, group, topic, key, cursor, limit } = call.query()?;
    group.as_deref().map_or(Ok(()), |group| names::check_free("group", group)).of("group")?;
    topic.as_deref().map_or(Ok(()), names::check_topic).of("topic")?;
    key.as_deref().map_or(Ok(()), names::check_label).of("key")?;
    let state = state.map(|state| match state {
        State::Pending => TxnState::Pending,
        State::Parked => TxnState::Parked,
        State::Withdrawn => TxnState::Withdrawn,
        State::Delayed => TxnState::Delayed,
    });
    let cursor =
        cursor.map_or(Some(Cursor::default()), |text| read_cursor(&text).filter(|it| it.shard < call.client.shards()));
    let cursor = cursor.ok_or_else(|| Problem::bad("give the `next` of the page before").of("cursor"))?;
    let search = Search { state, group, topic, label: key, ..Search::default() };
    let (mut stories, next) = call.client.find_stories(&search, cursor, page_size(limit)?).await?;
    stories.sort_by_key(|story| (story.sent_at, story.txn.number()));
    let next = next.map(|Cursor { shard, from }| format!("{shard}-{from}"));
    response::list(call.client, "transactions", stories.iter().map(summary), json!({"next": next})).await
}

fn read_cursor(text: &str) -> Option<Cursor> {
    let (shard, from) = text.split_once('-')?;
    Some(Cursor { shard: shard.parse().ok()?, from: from.parse().ok()? })
}

pub async fn show(call: &Call<'_>) -> Answer {
    let story = call.client.story_of(call.parsed("id")?).await.of("id")?;
    let blocked = call.client.blocked_by(&story).await?.into_iter();
    let mut object = summary(&story);
    object["answers"] = story.answers.iter().map(json::answer).collect();
    object["partitions"] =
        story.partitions.iter().map(|it| json!({"topic": it.topic, "partition": it.number})).collect();
    object["blocks"] =
        blocked.map(|(it, offset)| json!({"topic": it.topic, "partition": it.number, "offset": offset})).collect();
    let mut room = limits::INFLATED_BYTES;
    let messages = Envelope::all_stored(&story.envelopes).map(|envelope| json::message(&envelope, &mut room));
    response::list(call.client, "messages", messages, object).await
}

fn summary(story: &Story) -> Value {
    let first = Envelope::all_stored(&story.envelopes).next();
    let label = |name| properties::get(first?.message.properties, name);
    // Of a decided one, only the outcome is left.
    let sent_at = story.group.as_ref().map(|_| story.sent_at);
    json!({
        "id": story.txn.to_string(),
        "kind": sent_at.map(|_| if story.waiting == Some(Waiting::Producer) { "kafka" } else { "half" }),
        "state": word(story.state),
        "topic": first.map(|first| first.topic).or(story.partitions.first().map(|named| &*named.topic)),
        "group": story.group,
        "key": label(properties::KEYS),
        "message_id": label(properties::MESSAGE_ID),
        "message_count": Envelope::all_stored(&story.envelopes).count(),
        "sender": first.map(|first| first.message.born_host.to_string()),
        "sent_at": sent_at.map(time),
        "age_ms": sent_at.map(|sent_at| story.now.saturating_sub(sent_at)),
        "checks": story.checks,
        "waiting_for": story.waiting.map(word),
        "due_in_ms": story.deadline.map(|deadline| deadline.saturating_sub(story.now)),
    })
}

pub async fn commit(call: &Call<'_>) -> Answer {
    decide(call, call.body()?, Verdict::Commit).await
}

pub async fn rollback(call: &Call<'_>) -> Answer {
    decide(call, call.body()?, Verdict::Rollback).await
}

pub async fn resume(call: &Call<'_>) -> Answer {
    decide(call, Decision { group: None }, Verdict::Unknown).await
}

async fn decide(call: &Call<'_>, Decision { group }: Decision, verdict: Verdict) -> Answer {
    group.as_deref().map_or(Ok(()), names::check_group).of("group")?;
    let (txn, by): (TxnId, _) = (call.parsed("id")?, if group.is_some() { Decider::Sender } else { Decider::Operator });
    let reply = call.client.ask(|client, token| client.decide(token, group.as_deref().unwrap_or(""), txn, verdict, by));
    let state = match (verdict, reply.await.of("id")?) {
        (Verdict::Unknown, Reply::Decided(Some(outcome))) => return Err(Refusal::Conflict(outcome)).of("id"),
        (Verdict::Unknown, _) => TxnState::Pending,
        (Verdict::Commit, _) => TxnState::Committed,
        (Verdict::Rollback, _) => TxnState::RolledBack,
    };
    response::ok(&json!({"id": txn.to_string(), "state": word(state)}))
}

pub async fn conflicts(call: &Call<'_>) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Page {
        limit: Option<usize>,
    }
    let size = page_size(call.query::<Page>()?.limit)?;
    let (total, latest) = call.client.all_conflicts().await?;
    let rows = latest.iter().take(size).map(|conflict| {
        let mut row = json::answer(&conflict.answer);
        (row["id"], row["state"]) = (conflict.txn.to_string().into(), word(conflict.outcome).into());
        row
    });
    response::list(call.client, "conflicts", rows, json!({"total": total})).await
}
