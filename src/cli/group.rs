use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use clap::Subcommand;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::output::Output;
use super::txn::tell_block;
use crate::client::{Client, Error, GroupOffset, GroupSettings, Position};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the consumer groups that have members, offsets or settings
    List,
    /// Show a group's members and settings, and its lag in each partition
    #[command(after_help = "Example:\n  halfpipe group describe warehouse")]
    Describe { group: String },
    /// Set how a group's RocketMQ consumers get messages and retry them
    #[command(after_help = "Example:\n  halfpipe group configure warehouse --fifo true --max-retries 5")]
    Configure {
        group: String,
        /// Whether gRPC consumers get each partition's messages in order
        #[arg(long, value_name = "BOOL", required_unless_present = "max_retries")]
        fifo: Option<bool>,
        /// How often a failed message comes again before it is a dead letter, unless the consumer has its own limit
        #[arg(long, value_name = "N")]
        max_retries: Option<u16>,
    },
    /// Delete the offsets and settings of a group whose consumers are stopped
    Delete { group: String },
    /// Move the offsets of a group whose consumers are stopped
    #[command(after_help = "Examples:
  halfpipe group reset warehouse --to end
  halfpipe group reset warehouse --topic orders --to 2027-01-02T09:00:00Z")]
    Reset {
        group: String,
        /// Only this one [default: all that the group has read]
        #[arg(long)]
        topic: Option<String>,
        /// "beginning", "end", or a time in UTC
        #[arg(long, value_name = "WHERE", default_value = "beginning", value_parser = position)]
        to: Position,
    },
}

fn position(text: &str) -> Result<Position, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "beginning" => Ok(Position::Beginning),
        "end" => Ok(Position::End),
        _ => humantime::parse_rfc3339_weak(text)
            .map(Position::Time)
            .map_err(|_| "give beginning, end, or a time like 2027-01-02T09:00:00Z"),
    }
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::List => {
                let mut rows = Vec::new();
                for group in client.groups().await? {
                    let (members, offsets) =
                        (client.group_members(&group, None).await?, client.group_offsets(&group).await?);
                    rows.push(
                        json!({"group": group, "members": members.len(), "lag": offsets.iter().map(GroupOffset::lag).sum::<u64>()}),
                    );
                }
                let hint = "No consumer groups. `halfpipe consume TOPIC --group NAME` starts one.";
                output.table(&[("GROUP", "group"), ("MEMBERS", "members"), ("LAG", "lag")], rows, hint)?;
            }
            Self::Describe { group } => {
                let (members, offsets) =
                    (client.group_members(&group, None).await?, client.group_offsets(&group).await?);
                if members.is_empty() && offsets.is_empty() {
                    ensure_exists(client, &group).await?;
                }
                let settings = client.group_settings(&group).await?;
                output.say(settings_text(settings))?;
                output.say(format!(
                    "Members: {}",
                    if members.is_empty() { "none".to_owned() } else { members.join(", ") }
                ))?;
                let rows = offsets.iter().map(|offset| {
                    let GroupOffset { topic, partition, end_offset, bounds, .. } = offset;
                    json!({"group": group, "topic": topic, "partition": partition, "offset": offset.offset,
                        "end_offset": end_offset, "lag": offset.lag(), "members": members.len(),
                        "fifo": settings.is_fifo, "max_retries": settings.max_retries,
                        "stable_offset": bounds.stable_end, "blocked_by": bounds.blocked_by.map(|txn| txn.to_string())})
                });
                let columns = [
                    ("TOPIC", "topic"),
                    ("PARTITION", "partition"),
                    ("OFFSET", "offset"),
                    ("END", "end_offset"),
                    ("LAG", "lag"),
                ];
                if offsets.is_empty() {
                    output.result(&settings_object(&group, settings), "It has committed no offset yet.")?;
                } else {
                    output.table(&columns, rows, "")?;
                }
                offsets.iter().try_for_each(|it| tell_block(&it.topic, it.partition, &it.bounds, output))?;
            }
            Self::Configure { group, fifo, max_retries } => {
                let settings = client.configure_group(&group, fifo, max_retries).await?;
                output.result(&settings_object(&group, settings), settings_text(settings))?;
            }
            Self::Delete { group } => {
                ensure_exists(client, &group).await?;
                client.delete_group(&group).await?;
                output.result(&json!({"group": group, "deleted": true}), format!("Deleted group {group}."))?;
            }
            Self::Reset { group, topic, to } => reset(client, &group, topic, to, output).await?,
        }
        Ok(())
    }
}

async fn ensure_exists(client: &Client, group: &str) -> anyhow::Result<()> {
    ensure!(
        client.groups().await?.iter().any(|other| other == group),
        "group {group} has no members, offsets or settings. `halfpipe group list` shows those that do"
    );
    Ok(())
}

fn settings_object(group: &str, settings: GroupSettings) -> Value {
    json!({"group": group, "fifo": settings.is_fifo, "max_retries": settings.max_retries})
}

fn settings_text(settings: GroupSettings) -> String {
    format!("Settings: fifo {}, max-retries {}", settings.is_fifo, settings.max_retries)
}

async fn reset(
    client: &Client,
    group: &str,
    topic: Option<String>,
    to: Position,
    output: &mut Output,
) -> anyhow::Result<()> {
    if let members @ [_, ..] = &client.group_members(group, topic.as_deref()).await?[..] {
        bail!(
            "group {group} has members, which would overwrite the new offsets. Stop them first: {}",
            members.join(", ")
        );
    }
    let topics: BTreeSet<_> = match topic {
        Some(topic) => [topic].into(),
        None => client.group_offsets(group).await?.into_iter().map(|offset| offset.topic).collect(),
    };
    ensure!(!topics.is_empty(), "group {group} has no offsets. Name a topic with --topic to give it some");
    let mut rows = Vec::new();
    for topic in topics {
        let move_offset = async |partition| {
            let (was, offset) =
                (client.committed_offset(group, &topic, partition).await?, client.offset(&topic, partition, to).await?);
            client.reset_offset(group, &topic, partition, offset).await?;
            Ok::<_, Error>(
                json!({"group": group, "topic": topic, "partition": partition, "was": was, "offset": offset}),
            )
        };
        rows.extend(try_join_all((0..client.topic(&topic).await?.partitions).map(move_offset)).await?);
    }
    Ok(output.table(&[("TOPIC", "topic"), ("PARTITION", "partition"), ("WAS", "was"), ("NOW", "offset")], rows, "")?)
}
