//! `/metrics`, in Prometheus's text format. Only the names of groups come from clients, and their number is bounded.

use std::cmp::Reverse;

use hyper::StatusCode;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};

use super::call::Call;
use super::json::word;
use super::response::{self, Answer};
use crate::broker::{Client, Meters, Operation, Pacer, Vitals};
use crate::model::{Chart, NodeState, Refusal};
use crate::runtime::{BUCKETS, Counter, Times, WRITE_TIMES};

/// Those with the most pending and parked transactions.
const PRODUCER_GROUPS: usize = 100;
/// The first by name. Each takes some questions to the shards.
const CONSUMER_GROUPS: usize = 250;
const DEAD_LETTER_GROUPS: usize = 100;

type Pick = fn(&Meters) -> &Counter;

const COUNTERS: [(&str, &str, Pick); 7] = [
    ("refused_requests_total", "Requests that a shard refused.", |it| &it.refusals),
    ("received_messages_total", "Plain and half messages that producers sent.", |it| &it.received_messages),
    ("received_bytes_total", "Their bytes, as they are stored.", |it| &it.received_bytes),
    ("delivered_messages_total", "Messages that were read for consumers.", |it| &it.delivered_messages),
    ("delivered_bytes_total", "Their bytes, as they are stored.", |it| &it.delivered_bytes),
    ("checks_total", "Checks that were sent to checkers.", |it| &it.checks),
    ("failed_checks_total", "Checks that got no usable answer, and spent none.", |it| &it.failed_checks),
];

struct Page<'a> {
    text: String,
    pacer: Pacer<'a>,
}

pub async fn scrape(call: &Call<'_>) -> Answer {
    let (client, (vitals, is_whole)) = (call.client, call.client.vitals().await?);
    let mut page = Page { text: String::new(), pacer: client.pacer() };
    page.transactions(&vitals).await;
    page.storage(&vitals).await;
    page.traffic(client).await;
    if let Some(chart) = client.chart() {
        page.cluster(&chart).await;
    }
    if is_whole {
        page.totals(&vitals).await;
        page.consumers(client).await.or_else(|refusal| if refusal.is_leader_lost() { Ok(()) } else { Err(refusal) })?;
    }
    let build = gauge(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    page.gauges("build_info", "The broker's release.", [build]).await;
    Ok(response::new(StatusCode::OK, TEXT_FORMAT, page.text))
}

impl Page<'_> {
    async fn transactions(&mut self, vitals: &Vitals) {
        let open = vitals.open;
        let states = [("pending", open.pending), ("parked", open.parked), ("withdrawn", open.withdrawn)];
        let states = states.map(|(state, count)| gauge(&[("state", state)], count as f64));
        self.gauges("transactions", "Open transactions of both kinds.", states).await;
        self.gauge("kafka_transactions", "The pending ones of Kafka's kind.", vitals.open_of_kafka as f64).await;
        self.gauge("delayed_messages", "Messages that wait for their time.", vitals.delayed as f64).await;
        let age = vitals.oldest_pending_age as f64 / 1e3;
        self.gauge("oldest_pending_age_seconds", "The age of the oldest pending transaction, or 0.", age).await;

        let mut groups = Vec::from_iter(&vitals.producer_groups);
        let help = "Producer groups that have pending transactions, and neither a checker nor a check URL.";
        self.gauge("groups_without_checker", help, vitals.groups_without_checker() as f64).await;
        groups.sort_by_key(|(_, group)| Reverse(group.open.pending + group.open.parked));
        groups.truncate(PRODUCER_GROUPS);
        let by_group = groups.iter().flat_map(|(name, group)| {
            let states = [("pending", group.open.pending), ("parked", group.open.parked)];
            states.map(|(state, count)| gauge(&[("group", name), ("state", state)], count as f64))
        });
        self.gauges("group_transactions", "Open half messages of the producer groups that have most.", by_group).await;
    }

    /// Those that would mislead if a shard were left out: a counter that falls is taken to have started anew.
    async fn totals(&mut self, vitals: &Vitals) {
        let conflicts = [counter(&[], vitals.conflicts)];
        self.add("conflicts_total", "Answers that contradicted earlier ones.", MetricType::COUNTER, conflicts).await;
        self.gauge("topics", "Topics.", vitals.topics as f64).await;
        self.gauge("partitions", "Partitions of all topics.", vitals.partitions as f64).await;
    }

    async fn consumers(&mut self, client: &Client) -> Result<(), Refusal> {
        let groups = client.all_groups().await?;
        let lags = client.lags(&groups[..groups.len().min(CONSUMER_GROUPS)]).await?;
        let lags = groups.iter().zip(lags).map(|(name, lag)| gauge(&[("group", name)], lag as f64));
        self.gauges("consumer_lag", "Offsets that a consumer group has yet to read.", lags).await;
        self.gauge("consumer_groups", "Consumer groups that have members or offsets.", groups.len() as f64).await;
        let dead = client.dead_letter_counts("", "", DEAD_LETTER_GROUPS).await?;
        let dead = dead.iter().map(|(name, count)| gauge(&[("group", name)], *count as f64));
        self.gauges("dead_letters", "Dead letters that have not been sent again.", dead).await;
        Ok(())
    }

    async fn cluster(&mut self, chart: &Chart) {
        let nodes = [NodeState::Starting, NodeState::Up, NodeState::Stopping, NodeState::Down].map(|state| {
            gauge(&[("state", &word(state))], chart.nodes.iter().filter(|node| node.state == state).count() as f64)
        });
        self.gauges("cluster_nodes", "The cluster's nodes, as this one sees them.", nodes).await;
        for (name, help, count) in [
            ("shards_led", "Shards that this node leads.", chart.shards_led_by(chart.own)),
            ("shards_without_leader", "Shards that take no requests now.", chart.shards_without_leader()),
            ("shards_under_replicated", "Shards that have too few copies in sync.", chart.under_replicated_shards()),
        ] {
            self.gauge(name, help, count as f64).await;
        }
        let lag = chart.shards.iter().flat_map(|shard| &shard.copies).filter_map(|copy| copy.lag).max().unwrap_or(0);
        self.gauge("replication_lag_frames", "How far the copy that is furthest behind is.", lag as f64).await;
    }

    async fn storage(&mut self, vitals: &Vitals) {
        self.gauge("segment_bytes", "The size of all segments.", vitals.segment_bytes as f64).await;
        if let Some(space) = vitals.disk {
            self.gauge("disk_free_bytes", "Free space on the data's file system.", space.free as f64).await;
            self.gauge("disk_size_bytes", "The size of the data's file system.", space.total as f64).await;
        }
        self.gauge("disk_full", "1 while sends are refused for lack of room.", vitals.is_disk_full.into()).await;
        let writes = [histogram(&[], Times::from_iter([&WRITE_TIMES]))];
        self.add("write_duration_seconds", "Durable writes to the logs.", MetricType::HISTOGRAM, writes).await;
    }

    async fn traffic(&mut self, client: &Client) {
        let all = Vec::from_iter(client.traffic());
        let connections = all.iter().map(|it| gauge(&[("protocol", it.protocol)], it.connections() as f64));
        self.gauges("connections", "Open connections.", connections).await;
        for (name, help, pick) in COUNTERS {
            let counters = all.iter().map(|it| counter(&[("protocol", it.protocol)], it.count(pick)));
            self.add(name, help, MetricType::COUNTER, counters).await;
        }
        let names = Operation::ALL.map(word);
        let each = || {
            let pairs = all.iter().flat_map(|traffic| Operation::ALL.map(|operation| (traffic, operation)));
            pairs.map(|(it, operation)| {
                (it, operation, [("protocol", it.protocol), ("operation", &names[operation as usize])])
            })
        };
        let requests = each().map(|(it, operation, labels)| counter(&labels, it.requests(operation)));
        self.add("requests_total", "Sends and decisions.", MetricType::COUNTER, requests).await;
        let used = each().filter(|&(it, operation, _)| it.requests(operation) > 0);
        let times = used.map(|(it, operation, labels)| histogram(&labels, it.times(operation)));
        let help = "From reading a request to its reply, for a sample of them.";
        self.add("request_duration_seconds", help, MetricType::HISTOGRAM, times).await;
    }

    async fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.gauges(name, help, [gauge(&[], value)]).await;
    }

    async fn gauges(&mut self, name: &str, help: &str, metrics: impl IntoIterator<Item = Metric>) {
        self.add(name, help, MetricType::GAUGE, metrics).await;
    }

    async fn add(&mut self, name: &str, help: &str, kind: MetricType, metrics: impl IntoIterator<Item = Metric>) {
        let mut family = MetricFamily::default();
        family.set_name(format!("halfpipe_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.mut_metric().extend(metrics);
        if !family.get_metric().is_empty() {
            TextEncoder.encode_utf8(&[family], &mut self.text).expect("it has a name and metrics");
        }
        self.pacer.rest().await;
    }
}

fn labelled(pairs: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    Metric::from_label(pairs.iter().map(pair).collect())
}

fn gauge(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut gauge) = (labelled(labels), proto::Gauge::default());
    gauge.set_value(value);
    metric.set_gauge(gauge);
    metric
}

fn counter(labels: &[(&str, &str)], count: u64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), proto::Counter::default());
    counter.set_value(count as f64);
    metric.set_counter(counter);
    metric
}

fn histogram(labels: &[(&str, &str)], times: Times) -> Metric {
    let (mut metric, mut histogram, mut below) = (labelled(labels), proto::Histogram::default(), 0);
    let bucket = |(end, count): (u64, u64)| {
        let mut bucket = proto::Bucket::default();
        below += count;
        bucket.set_upper_bound(end as f64 / 1e6);
        bucket.set_cumulative_count(below);
        bucket
    };
    histogram.set_bucket(BUCKETS.into_iter().zip(times.counts).map(bucket).collect());
    histogram.set_sample_count(times.counts.iter().sum());
    histogram.set_sample_sum(times.micros as f64 / 1e6);
    metric.set_histogram(histogram);
    metric
}
