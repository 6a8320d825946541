use anyhow::ensure;
use clap::{Subcommand, value_parser};
use futures_util::future::try_join_all;
use serde_json::json;

use super::output::Output;
use crate::client::{Client, Error, Position};
use crate::model::limits;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a topic; it is no error if it exists as asked for
    #[command(after_help = "Example:\n  halfpipe topic create orders --partitions 16")]
    Create {
        name: String,
        /// [default: 4]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::PARTITIONS_PER_TOPIC.into()))]
        partitions: Option<u32>,
    },
    /// List the topics
    List,
    /// Show the offsets of each partition
    #[command(after_help = "Example:\n  halfpipe topic describe orders --json")]
    Describe { name: String },
    /// Delete a topic with its messages and offsets; its pending transactions are parked
    Delete { name: String },
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::Create { name, partitions } => {
                let count =
                    client.create_topic(&name, partitions.unwrap_or(limits::NEW_TOPIC_PARTITIONS)).await?.partitions;
                ensure!(
                    partitions.is_none_or(|wanted| wanted == count),
                    "topic {name} exists with {count} partitions, and that cannot be changed. Choose another name, or delete it first"
                );
                output.result(
                    &json!({"name": name, "partitions": count}),
                    format!("Topic {name} has {count} partitions."),
                )?;
            }
            Self::List => {
                let topics = client.topics().await?.into_iter();
                let rows = topics.map(|topic| json!({"name": topic.name, "partitions": topic.partitions}));
                let hint = "No topics. The first send creates one, and so does `halfpipe topic create NAME`.";
                output.table(&[("TOPIC", "name"), ("PARTITIONS", "partitions")], rows, hint)?;
            }
            Self::Describe { name } => {
                let describe = async |partition| {
                    let start = client.offset(&name, partition, Position::Beginning).await?;
                    let end = client.offset(&name, partition, Position::End).await?;
                    let row = json!({"topic": name, "partition": partition, "start_offset": start, "end_offset": end, "messages": end - start});
                    Ok::<_, Error>(row)
                };
                let rows = try_join_all((0..client.topic(&name).await?.partitions).map(describe)).await?;
                let columns = [
                    ("PARTITION", "partition"),
                    ("START", "start_offset"),
                    ("END", "end_offset"),
                    ("MESSAGES", "messages"),
                ];
                output.table(&columns, rows, "")?;
            }
            Self::Delete { name } => {
                client.delete_topic(&name).await?;
                output.result(&json!({"name": name, "deleted": true}), format!("Deleted topic {name}."))?;
            }
        }
        Ok(())
    }
}
