use std::io::IsTerminal;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::output::{Output, printable, received_object};
use crate::client::{Client, Position, Received};

#[derive(Args)]
#[command(after_help = "Control characters other than tabs, and bytes that are not UTF-8, are printed as escapes.

Examples:
  halfpipe consume orders
  halfpipe consume orders --from-beginning --until-end --json
  halfpipe consume orders --group warehouse --tags 'books || games'
  halfpipe consume orders --sql \"region = 'eu' AND amount > 100\"")]
pub(super) struct Consume {
    topic: String,
    /// Share the topic with this group's other members, and go on from its offsets
    #[arg(long)]
    group: Option<String>,
    /// Where there is no offset to go on from, start with the oldest message instead of the next
    #[arg(long)]
    from_beginning: bool,
    /// Stop at the end that the topic has now
    #[arg(long)]
    until_end: bool,
    /// Only messages with one of these tags, joined by "||"
    #[arg(long)]
    tags: Option<String>,
    /// Only messages whose properties meet this SQL92 condition
    #[arg(long, value_name = "CONDITION", conflicts_with = "tags")]
    sql: Option<String>,
    /// Write bodies byte for byte; the output must not be a terminal
    #[arg(long)]
    raw: bool,
}

impl Consume {
    pub async fn run(self, client: Client, output: &mut Output) -> anyhow::Result<()> {
        if self.raw && std::io::stdout().is_terminal() {
            super::wrong_call("--raw does not write to a terminal. Redirect the output");
        }
        if self.until_end {
            // Nothing would come of creating it, and its name is probably a slip.
            client.topic(&self.topic).await?;
        }
        let mut builder = client.consumer([&self.topic]).start_at(if self.from_beginning {
            Position::Beginning
        } else {
            Position::End
        });
        builder = self.group.iter().fold(builder, |builder, group| builder.group(group));
        builder = self.tags.iter().fold(builder, |builder, tags| builder.tags(tags));
        builder = self.sql.iter().fold(builder, |builder, condition| builder.sql(condition));
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut consumer = builder.subscribe().await?;
        loop {
            // What the consumer may commit next must have reached the reader.
            if consumer.ready() == 0 {
                output.flush()?;
            }
            let next = async {
                if self.until_end { consumer.recv_until_end().await } else { consumer.recv().await.map(Some) }
            };
            let received = tokio::select! {
                biased;
                _ = interrupt.recv() => None,
                _ = terminate.recv() => None,
                received = next => received?,
            };
            let Some(received) = received else { break };
            self.print(&received, output)?;
        }
        output.flush()?;
        Ok(consumer.close().await?)
    }

    fn print(&self, received: &Received, output: &mut Output) -> std::io::Result<()> {
        let body = &received.message.body;
        if output.is_json {
            output.object(&received_object(received))
        } else if self.raw || body.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            output.raw_line(body)
        } else {
            output.raw_line(printable(body).as_bytes())
        }
    }
}
