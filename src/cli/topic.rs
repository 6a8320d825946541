use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::{Args, Subcommand, value_parser};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::output::{self, Output, received_object};
use super::txn::tell_block;
use crate::client::{Client, Retention, TopicInfo};
use crate::model::{self, limits};
use crate::server;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a topic; it is no error if it exists as asked for
    #[command(after_help = "Examples:
  halfpipe topic create orders --partitions 16 --retention 30d
  halfpipe topic create prices --compact")]
    Create {
        name: String,
        /// [default: 4]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::PARTITIONS_PER_TOPIC.into()))]
        partitions: Option<u32>,
        #[command(flatten)]
        limits: Limits,
        /// Have a message replace the earlier ones with its key; an empty body deletes the key
        #[arg(long)]
        compact: bool,
    },
    /// Change how long, or how much, a topic keeps; it holds for the messages that are there too
    #[command(after_help = "Example:\n  halfpipe topic set orders --retention 7d --retention-size 10GiB")]
    #[command(mut_group("Limits", |group| group.required(true)))]
    Set {
        name: String,
        #[command(flatten)]
        limits: Limits,
    },
    /// List the topics
    List,
    /// Show the offsets of each partition
    #[command(after_help = "Example:\n  halfpipe topic describe orders --json")]
    Describe { name: String },
    /// Show the delivered messages that have a key or a message id
    #[command(after_help = "Example:\n  halfpipe topic find orders order-7 --json")]
    Find { name: String, key: String },
    /// Delete a topic with its messages and offsets; its pending transactions are parked
    Delete { name: String },
}

#[derive(Args)]
pub(super) struct Limits {
    /// How long to keep a message, "forever", or "default": the broker's --retention, and for a compacted topic forever
    #[arg(long, value_name = "TIME", value_parser = time)]
    retention: Option<Limit<Duration>>,
    /// How much to keep in each partition, or "unlimited" [default: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    retention_size: Option<Limit<u64>>,
}

/// None is the default. The alias keeps the parser from taking a flag without a value.
type Limit<T> = Option<T>;

fn time(text: &str) -> Result<Limit<Duration>, String> {
    if text.eq_ignore_ascii_case("default") {
        return Ok(None);
    }
    let time = server::retention(text)?;
    Ok(Some(if time == model::Retention::FOREVER { Duration::MAX } else { Duration::from_millis(time) }))
}

fn size(text: &str) -> Result<Limit<u64>, String> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(None);
    }
    let size = text.parse().ok().filter(|size: &ByteSize| size.as_u64() > 0);
    size.map(|size| Some(size.as_u64())).ok_or_else(|| "write it like 500MiB or 10GB, or \"unlimited\"".to_owned())
}

impl Limits {
    fn over(&self, base: Retention) -> Retention {
        let (time, partition_bytes) =
            (self.retention.unwrap_or(base.time), self.retention_size.unwrap_or(base.partition_bytes));
        Retention { time, partition_bytes, ..base }
    }
}

/// For people.
fn keeps(Retention { time, partition_bytes, compact }: Retention) -> String {
    let time = match time {
        Some(Duration::MAX) => "forever".to_owned(),
        Some(time) => output::span(time),
        None => if compact { "forever" } else { "default" }.to_owned(),
    };
    let size = partition_bytes.map(|bytes| format!(", {} a partition", ByteSize(bytes)));
    format!("{time}{}{}", size.unwrap_or_default(), if compact { ", compacted" } else { "" })
}

fn topic_object(topic: &TopicInfo) -> Value {
    let Retention { time, partition_bytes, compact } = topic.retention;
    json!({
        "name": topic.name,
        "partitions": topic.partitions,
        "retention": keeps(topic.retention),
        "retention_ms": time.filter(|&time| time != Duration::MAX).map(|time| time.as_millis() as u64),
        "retention_bytes": partition_bytes,
        "compact": compact,
    })
}

fn tell(topic: &TopicInfo, output: &mut Output) -> std::io::Result<()> {
    let TopicInfo { name, partitions, retention, .. } = topic;
    output.result(
        &topic_object(topic),
        format!("Topic {name} has {partitions} partitions. Retention: {}.", keeps(*retention)),
    )
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::Create { name, partitions, limits, compact } => {
                let wanted = limits.over(Retention { compact, ..Retention::default() });
                let topic =
                    client.create_topic_with(&name, partitions.unwrap_or(limits::NEW_TOPIC_PARTITIONS), wanted).await?;
                let (count, found) = (topic.partitions, topic.retention);
                let advice = "and that cannot be changed. Choose another name, or delete it first";
                ensure!(
                    partitions.is_none_or(|wanted| wanted == count),
                    "topic {name} exists with {count} partitions, {advice}"
                );
                ensure!(found.compact || !compact, "topic {name} exists without compaction, {advice}");
                ensure!(
                    limits.over(found) == found,
                    "topic {name} exists with another retention ({}). Change it with `halfpipe topic set`",
                    keeps(found)
                );
                tell(&topic, output)?;
            }
            Self::Set { name, limits } => {
                let topic = client.topic(&name).await?;
                tell(&client.set_retention(&topic, limits.over(topic.retention)).await?, output)?;
            }
            Self::List => {
                let columns = [("TOPIC", "name"), ("PARTITIONS", "partitions"), ("RETENTION", "retention")];
                let hint = "No topics. The first send creates one, and so does `halfpipe topic create NAME`.";
                output.table(&columns, client.topics().await?.iter().map(topic_object), hint)?;
            }
            Self::Describe { name } => describe(client, &name, output).await?,
            Self::Find { name, key } => {
                let found = client.find(&name, &key).await?;
                let columns = [
                    ("TIME", "time"),
                    ("PARTITION", "partition"),
                    ("OFFSET", "offset"),
                    ("KEY", "key"),
                    ("BODY", "body"),
                ];
                let hint = "No delivered message has this key or id. `halfpipe txn list --key` finds undecided ones.";
                output.table(&columns, found.messages.iter().map(received_object), hint)?;
                if found.has_more {
                    eprintln!(
                        "There are more: a look-up returns {} messages or 4 MiB from each shard.",
                        limits::FOUND_MESSAGES
                    );
                }
            }
            Self::Delete { name } => {
                client.delete_topic(&name).await?;
                output.result(&json!({"name": name, "deleted": true}), format!("Deleted topic {name}."))?;
            }
        }
        Ok(())
    }
}

async fn describe(client: &Client, name: &str, output: &mut Output) -> anyhow::Result<()> {
    let partitions = 0..client.topic(name).await?.partitions;
    let all = try_join_all(partitions.clone().map(|partition| client.bounds(name, partition))).await?;
    let rows = partitions.clone().zip(&all).map(|(partition, bounds)| {
        json!({"topic": name, "partition": partition, "start_offset": bounds.start, "end_offset": bounds.end,
            "messages": bounds.messages, "stable_offset": bounds.stable_end,
            "blocked_by": bounds.blocked_by.map(|txn| txn.to_string())})
    });
    let columns =
        [("PARTITION", "partition"), ("START", "start_offset"), ("END", "end_offset"), ("MESSAGES", "messages")];
    output.table(&columns, rows, "")?;
    Ok(partitions.zip(&all).try_for_each(|(partition, bounds)| tell_block(name, partition, bounds, output))?)
}
