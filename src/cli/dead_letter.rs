use std::collections::BTreeSet;

use anyhow::ensure;
use clap::Subcommand;
use serde_json::json;

use super::output::{Output, received_object};
use crate::client::{Client, Received};
use crate::model::properties;

#[derive(Subcommand)]
pub(super) enum Command {
    /// List a group's dead letters that have not been sent again, oldest first
    #[command(after_help = "Example:\n  halfpipe dead-letter list warehouse")]
    List {
        group: String,
        /// Start at this offset
        #[arg(long, value_name = "OFFSET", default_value_t = 0)]
        from: u64,
        /// List at most so many
        #[arg(long, value_name = "N", default_value_t = 1000)]
        limit: usize,
    },
    /// Give dead letters to the group's consumers again, with all their retries
    #[command(after_help = "Examples:
  halfpipe dead-letter resend warehouse 4 7
  halfpipe dead-letter resend warehouse --all")]
    Resend {
        group: String,
        /// As `halfpipe dead-letter list` shows them
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        offsets: Vec<u64>,
        /// All that it has now
        #[arg(long)]
        all: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::List { group, from, limit } => list(client, &group, from, limit, output).await,
            Self::Resend { group, offsets, all } => {
                let mut resent = if all { client.resend_dead_letters(&group, 0..u64::MAX).await? } else { Vec::new() };
                let alone = |offset: u64| offset..offset.saturating_add(1);
                let offsets = BTreeSet::from_iter(offsets);
                for &offset in &offsets {
                    ensure!(
                        !client.dead_letters(&group, alone(offset), 1).await?.is_empty(),
                        "group {group} has no dead letter at offset {offset}, so none was sent. \
                         `halfpipe dead-letter list` shows those that it has"
                    );
                }
                for offset in offsets {
                    resent.extend(client.resend_dead_letters(&group, alone(offset)).await?);
                }
                let text = format!("Sent {} of the dead letters of group {group} again.", resent.len());
                Ok(output.result(&json!({"group": group, "resent": resent.len()}), text)?)
            }
        }
    }
}

async fn list(client: &Client, group: &str, from: u64, limit: usize, output: &mut Output) -> anyhow::Result<()> {
    let letters = client.dead_letters(group, from..u64::MAX, limit.saturating_add(1)).await?;
    let row = |letter: &Received| {
        let mut row = received_object(letter);
        row["original_topic"] = json!(letter.message.properties.get(properties::FIRST_TOPIC));
        row["redeliveries"] = letter.redeliveries.into();
        row
    };
    let columns =
        [("OFFSET", "offset"), ("TIME", "time"), ("TOPIC", "original_topic"), ("KEY", "key"), ("BODY", "body")];
    output.table(&columns, letters.iter().take(limit).map(row), &format!("Group {group} has no dead letters."))?;
    if let Some(next) = letters.get(limit) {
        eprintln!("There are more: go on with --from {}.", next.offset);
    }
    Ok(())
}
