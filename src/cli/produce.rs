use std::io::{self, BufRead, IsTerminal, Read};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::Args;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde_json::json;
use tokio::sync::mpsc;

use super::output::{Output, counter};
use crate::client::{Client, Message, Producer};
use crate::model::limits;

const GROUP: &str = "halfpipe-produce";
/// Well within the client's window, so that no send waits for room and lets a later one pass.
const LINES_IN_FLIGHT: usize = 4096;
const BYTES_IN_FLIGHT: usize = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Args)]
#[command(after_help = "Line ends, a byte-order mark and empty lines are not sent.

Examples:
  echo hello | halfpipe produce greetings
  halfpipe produce orders --tag import --transaction < orders.jsonl")]
pub(super) struct Produce {
    topic: String,
    /// Lines keep their order within a partition
    #[arg(long, value_name = "N", default_value = "0")]
    partition: u32,
    /// Spread the lines over all partitions
    #[arg(long, conflicts_with = "partition")]
    spread: bool,
    /// Choose the partition by this key
    #[arg(long, value_name = "KEY", conflicts_with_all = ["partition", "spread"])]
    order_key: Option<String>,
    #[arg(long)]
    key: Option<String>,
    #[arg(long)]
    tag: Option<String>,
    /// May be given more than once
    #[arg(long, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<(String, String)>,
    /// Deliver each message this long after its send
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Send all the lines or none, in one transaction
    #[arg(long)]
    transaction: bool,
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

/// A line's number and text.
type Lines = mpsc::Receiver<anyhow::Result<(u64, Vec<u8>)>>;

impl Produce {
    pub async fn run(self, client: Client, output: &mut Output) -> anyhow::Result<()> {
        let mut model = Message::new(&*self.topic, "");
        (model.key, model.tag, model.order_key) = (self.key, self.tag, self.order_key);
        (model.partition, model.delay) = ((!self.spread).then_some(self.partition), self.delay.unwrap_or_default());
        model.properties.extend(self.property);
        let message = |body: Vec<u8>| {
            let mut message = model.clone();
            message.body = body.into();
            message
        };
        let (producer, lines) = (client.producer(GROUP), read_lines());
        let sent = match self.transaction {
            true => send_together(&producer, lines, message).await?,
            false => send_each(&producer, lines, message).await?,
        };
        let text = format!("Sent {sent} message{} to {}.", if sent == 1 { "" } else { "s" }, self.topic);
        Ok(output.result(&json!({"topic": self.topic, "sent": sent}), text)?)
    }
}

/// After a failure it takes no more lines, and waits for those under way, so that it can say how many were sent.
async fn send_each(producer: &Producer, mut lines: Lines, message: impl Fn(Vec<u8>) -> Message) -> anyhow::Result<u64> {
    let progress = if io::stdin().is_terminal() { indicatif::ProgressBar::hidden() } else { counter("messages sent") };
    let (mut under_way, mut bytes, mut sent, mut failure) = (FuturesOrdered::new(), 0, 0, None);
    loop {
        let has_room = failure.is_none() && under_way.len() < LINES_IN_FLIGHT && bytes < BYTES_IN_FLIGHT;
        tokio::select! {
            biased;
            Some(line) = lines.recv(), if has_room => match line {
                Ok((number, body)) => {
                    let (size, message) = (body.len(), message(body));
                    bytes += size;
                    under_way.push_back(async move { (number, size, producer.send(&message).await) });
                }
                Err(error) => failure = Some(error),
            },
            Some((number, size, result)) = under_way.next() => {
                bytes -= size;
                sent += u64::from(result.is_ok());
                progress.inc(1);
                failure = failure.or(result.err().map(|error| anyhow!("line {number}: {error}")));
            }
            else => return failure.map_or(Ok(sent), |error| Err(anyhow!("{error}. Messages sent: {sent}"))),
        }
    }
}

async fn send_together(
    producer: &Producer,
    mut lines: Lines,
    message: impl Fn(Vec<u8>) -> Message,
) -> anyhow::Result<u64> {
    let (mut messages, mut bytes) = (Vec::new(), 0);
    while let Some((number, body)) = lines.recv().await.transpose()? {
        bytes += body.len();
        messages.push(message(body));
        let (most, most_bytes) = (limits::BATCH_MESSAGES, limits::BODY_BYTES);
        ensure!(
            messages.len() <= most && bytes <= most_bytes,
            "line {number}: a transaction holds at most {most} messages and {most_bytes} bytes. Nothing was sent"
        );
    }
    if !messages.is_empty() {
        producer.begin(&messages).await?.commit().await?;
    }
    Ok(messages.len() as u64)
}

fn read_lines() -> Lines {
    let (sender, lines) = mpsc::channel(64);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        let read = (1..).map_while(|number| read_line(&mut input, number).transpose());
        for line in read.filter(|line| !line.as_ref().is_ok_and(|(_, body)| body.is_empty())) {
            if line.is_err() | sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    lines
}

fn read_line(input: &mut impl BufRead, number: u64) -> anyhow::Result<Option<(u64, Vec<u8>)>> {
    let (mut line, room) = (Vec::new(), limits::BODY_BYTES + BYTE_ORDER_MARK.len() + "\r\n".len());
    if input
        .take(room as u64 + 1)
        .read_until(b'\n', &mut line)
        .map_err(|error| anyhow!("cannot read line {number}: {error}"))?
        == 0
    {
        return Ok(None);
    }
    line.pop_if(|last| *last == b'\n');
    line.pop_if(|last| *last == b'\r');
    if number == 1 && line.starts_with(BYTE_ORDER_MARK) {
        line.drain(..BYTE_ORDER_MARK.len());
    }
    ensure!(
        line.len() <= limits::BODY_BYTES,
        "line {number} is longer than a message may be: {} bytes",
        limits::BODY_BYTES
    );
    Ok(Some((number, line)))
}
