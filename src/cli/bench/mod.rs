//! `halfpipe bench`: transactions through the public client, counted when they are delivered.

mod curve;
mod load;
mod tally;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use clap::{Args, value_parser};
use hdrhistogram::Histogram;
use serde_json::json;
use tokio::signal::ctrl_c;

use super::output::Output;
use super::wrong_call;
use crate::client::Client;
use crate::model::limits;

const BYTES_IN_FLIGHT: u64 = 64 << 20;

#[derive(Args)]
#[command(
    after_help = "Each transaction waits for its half message's acknowledgement before it commits, and counts when a \
consumer has it. Latency runs from the send, or with --rate from when the send was due. The exit status is 1 if a message \
was lost, duplicated, or delivered after a rollback.

Examples:
  halfpipe bench
  halfpipe bench --in-flight 1 --duration 30s
  halfpipe bench --rate 100000 --rollbacks 10 --check-backs 1 --svg latency.svg"
)]
pub(super) struct Bench {
    /// The size of a body, from 16 bytes
    #[arg(long, value_name = "BYTES", default_value = "1KiB", value_parser = size)]
    size: usize,
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..=20_000))]
    connections: u32,
    /// Transactions under way on each connection, up to 64 MiB of them
    #[arg(long, value_name = "N", default_value = "1024", value_parser = value_parser!(u32).range(1..=30_000))]
    in_flight: u32,
    /// Transactions a second, in all [default: as many as it can]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    rate: Option<u64>,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// How long to run before that
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    warm_up: Duration,
    /// A topic to use and keep [default: one of its own, which it deletes]
    #[arg(long)]
    topic: Option<String>,
    /// Messages in a transaction, each for the next partition
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u64).range(1..=limits::BATCH_MESSAGES as u64))]
    messages: u64,
    /// The share of transactions that roll back
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percent)]
    rollbacks: f64,
    /// The share that leave their decision to a check, which comes after 100 ms
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percent)]
    check_backs: f64,
    /// Draw the latency curve
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write the latency curve in HdrHistogram's format
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,
}

fn size(text: &str) -> Result<usize, String> {
    let (bytes, allowed) = (text.parse::<ByteSize>()?.as_u64() as usize, tally::STAMP_BYTES..=limits::BODY_BYTES);
    allowed
        .contains(&bytes)
        .then_some(bytes)
        .ok_or_else(|| format!("give {} to {} bytes", allowed.start(), allowed.end()))
}

fn duration(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_millis(crate::server::span(text)?.min(limits::DELAY)))
}

fn percent(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or("give a number from 0 to 100")
}

impl Bench {
    pub async fn run(mut self, client: Client, output: &mut Output) -> anyhow::Result<()> {
        let bytes = self.size as u64 * self.messages;
        if self.duration.is_zero() || bytes > limits::BODY_BYTES as u64 {
            wrong_call(format!(
                "--duration must be at least 1ms, and --size times --messages at most {}",
                limits::BODY_BYTES
            ));
        }
        // More could not be under way at once, and would only take memory.
        self.in_flight = self.in_flight.min((BYTES_IN_FLIGHT / (bytes + 256 * self.messages)).max(1) as u32);
        let own_name = format!("bench-{:010x}", getrandom::u64()? >> 24);
        let topic = client.create_topic(self.topic.as_ref().unwrap_or(&own_name), limits::NEW_TOPIC_PARTITIONS).await?;
        // Interrupted, it stops sending and reports on what it has, so that it leaves no transaction open.
        let measured = load::run(&self, &client, &topic, &own_name, async { drop(ctrl_c().await) }).await;
        let deleted = if self.topic.is_none() { client.delete_topic(&topic.name).await } else { Ok(()) };
        let report = measured?;
        deleted?;

        self.print(&report, output)?;
        for (path, render) in [(&self.svg, curve::svg as fn(&Histogram<u64>) -> _), (&self.hgrm, curve::hgrm)] {
            if let Some(path) = path {
                std::fs::write(path, render(&report.delivery)?)
                    .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;
            }
        }
        let tally::Faults { lost, duplicated, unexpected } = report.faults;
        ensure!(
            lost + duplicated + unexpected == 0,
            "{lost} messages were lost, {duplicated} duplicated and {unexpected} delivered after a rollback"
        );
        Ok(())
    }

    fn print(&self, report: &load::Report, output: &mut Output) -> std::io::Result<()> {
        let quantiles =
            |micros: &Histogram<u64>| [0.5, 0.99, 0.999, 1.0].map(|quantile| micros.value_at_quantile(quantile));
        let ([p50, p99, p999, max], commit) = (quantiles(&report.delivery), quantiles(&report.commit));
        let rate = (report.delivery.len() as f64 / report.measured.as_secs_f64().max(1e-3)).round();
        let tally::Faults { lost, duplicated, unexpected } = report.faults;
        if output.is_json {
            return output.object(&json!({
                "txn_per_s": rate, "p50_us": p50, "p99_us": p99, "p999_us": p999, "max_us": max,
                "commit_p50_us": commit[0], "commit_p99_us": commit[1],
                "lost": lost, "duplicated": duplicated, "unexpected": unexpected,
                "transactions": report.begun, "rolled_back": report.rolled_back, "checked": report.checked,
                "size": self.size, "connections": self.connections, "in_flight": self.in_flight, "rate": self.rate,
            }));
        }
        output.say(format!(
            "{rate} transactions a second were delivered, each with {} x {} bytes.",
            self.messages, self.size
        ))?;
        let row = |until, [p50, p99, p999, max]: [u64; 4]| json!({"until": until, "p50": p50, "p99": p99, "p999": p999, "max": max});
        let columns =
            [("MICROSECONDS UNTIL", "until"), ("P50", "p50"), ("P99", "p99"), ("P99.9", "p999"), ("MAX", "max")];
        output.table(&columns, [row("the commit's answer", commit), row("the delivery", [p50, p99, p999, max])], "")?;
        let load::Report { begun, rolled_back, checked, .. } = report;
        output.say(format!("Of {begun} in all, {rolled_back} rolled back and {checked} were left to a check. Lost {lost}, duplicated {duplicated}."))
    }
}
