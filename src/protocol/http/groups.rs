//! Consumer groups: their members, their lag, and moving their offsets.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::json;

use super::call::{ByName, Call, page_size};
use super::problem::{Blame, Problem};
use super::response::{self, Answer};
use super::topics;
use crate::broker::{self, GroupCall, Progress, ResetTo, Seek};
use crate::model::{GroupFault, Millis, Refusal};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset {
    to: String,
    topic: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    fifo: Option<bool>,
    max_retries: Option<u16>,
}

pub async fn list(call: &Call<'_>) -> Answer {
    let ByName { prefix, after, limit } = call.query()?;
    let (size, all) = (page_size(limit)?, call.client.all_groups().await?);
    let rest = &all[all.partition_point(|name| **name <= *after || **name < *prefix)..];
    let rest = &rest[..rest.partition_point(|name| name.starts_with(&prefix))];
    let page = &rest[..size.min(rest.len())];
    let mut members = Vec::new();
    for some in page.chunks(32) {
        members.extend(try_join_all(some.iter().map(|name| call.client.member_names(name, None))).await?);
    }
    let rows = page.iter().zip(members).zip(call.client.lags(page).await?);
    let rows = rows.map(|((name, members), lag)| json!({"name": name, "member_count": members.len(), "lag": lag}));
    response::list(call.client, "groups", rows, json!({"next": page.last().filter(|_| rest.len() > size)})).await
}

pub async fn show(call: &Call<'_>) -> Answer {
    let name = call.name("group");
    call.client.ask(|client, token| client.call_group(token, name, GroupCall::Describe)).await.of("group")?;
    let ((members, progress), settings) = (survey(call, None).await?, call.client.settings_of_group(name).await?);
    let offsets = progress.iter().flat_map(|Progress { topic, partitions }| {
        partitions.iter().enumerate().map(|(number, progress)| {
            let mut row = topics::partition(number, &progress.bounds);
            (row["topic"], row["offset"]) = ((*topic.name).into(), progress.offset.into());
            row["lag"] = progress.lag().into();
            row
        })
    });
    let lag: u64 = progress.iter().map(Progress::lag).sum();
    let rest = json!({
        "name": name,
        "member_count": members.len(),
        "members": members,
        "lag": lag,
        "fifo": settings.is_fifo,
        "max_retries": settings.max_retries,
    });
    response::list(call.client, "offsets", offsets, rest).await
}

/// With all its members, or those that read `topic`.
async fn survey(call: &Call<'_>, topic: Option<&str>) -> Result<(Vec<Arc<str>>, Vec<Progress>), Problem> {
    let members = call.client.member_names(call.name("group"), topic).await.of("group")?;
    Ok((members, call.client.group_progress(call.name("group")).await?))
}

pub async fn configure(call: &Call<'_>) -> Answer {
    let Change { fifo, max_retries } = call.body()?;
    call.client.adjust_group(call.name("group"), fifo, max_retries).await.of("group")?;
    show(call).await
}

pub async fn delete(call: &Call<'_>) -> Answer {
    call.client.ask(|client, token| client.delete_group(token, call.name("group"))).await.of("group")?;
    response::no_content()
}

pub async fn reset(call: &Call<'_>) -> Answer {
    let Reset { to, topic } = call.body()?;
    let to = position(&to)
        .ok_or_else(|| Problem::bad("give beginning, end, or a time like 2027-01-02T09:00:00Z").of("to"))?;
    let named = match &topic {
        Some(name) => Some(call.client.current_topic(name, false).await.of("topic")?),
        None => None,
    };
    let (members, progress) = survey(call, topic.as_deref()).await?;
    // They would overwrite the new offsets.
    if !members.is_empty() {
        return Err(Refusal::from(GroupFault::NotEmpty)).of("group");
    }
    let topics = named.as_deref().map_or_else(|| progress.iter().map(|it| &it.topic).collect(), |topic| vec![topic]);
    if topics.is_empty() {
        return Err(Problem::bad("the group has no offsets; name a topic to give it some").of("topic"));
    }
    for topic in topics {
        let reset = broker::Reset { partition: None, to: ResetTo::Found(to), may_skip: true };
        call.client.reset_group(call.name("group"), topic, reset).await?;
    }
    show(call).await
}

fn position(text: &str) -> Option<Seek> {
    let time = || humantime::parse_rfc3339_weak(text).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
    match text {
        "beginning" => Some(Seek::Start),
        "end" => Some(Seek::End),
        _ => time().map(|time| Seek::Time(time.as_millis() as Millis)),
    }
}
