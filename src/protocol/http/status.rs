//! How the broker is doing, for probes and for the console.

use std::cmp::Reverse;

use hyper::StatusCode;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::json::{self, word};
use super::problem::Problem;
use super::response::{self, Answer};
use super::routes::DESCRIPTION;
use crate::broker::{OpenCounts, Operation, Traffic};
use crate::model::{Grant, NodeState};
use crate::runtime::{BUCKETS, Times, WRITE_TIMES};

pub async fn health(_: &Call<'_>) -> Answer {
    response::ok(&json!({"status": "alive"}))
}

/// A full disk leaves it ready, as decisions and reads go on.
pub async fn readiness(call: &Call<'_>) -> Answer {
    if call.client.chart().is_some_and(|chart| chart.is_stopping()) {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "this node is stopping"));
    }
    call.client.ping_shards().await?;
    response::ok(&json!({"status": "ready"}))
}

pub async fn description(_: &Call<'_>) -> Answer {
    Ok(response::new(StatusCode::OK, response::JSON, DESCRIPTION))
}

pub async fn overview(call: &Call<'_>) -> Answer {
    let (vitals, _) = call.client.vitals().await?;
    let cluster = call.client.chart().map(|chart| {
        json!({
            "node": chart.own.0,
            "nodes": chart.nodes.len(),
            "nodes_down": chart.nodes.iter().filter(|node| node.state == NodeState::Down).count(),
            "shards_without_leader": chart.shards_without_leader(),
            "under_replicated_shards": chart.under_replicated_shards(),
        })
    });
    let mut transactions = counts(vitals.open);
    transactions["delayed"] = vitals.delayed.into();
    let rest = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "time_ms": call.client.now(),
        "shards": call.client.shards(),
        "cluster": cluster,
        "topics": vitals.topics,
        "partitions": vitals.partitions,
        "transactions": transactions,
        "oldest_pending_age_ms": vitals.oldest_pending_age,
        "groups_without_checker": vitals.groups_without_checker(),
        "conflicts": vitals.conflicts,
        "disk": {
            "free_bytes": vitals.disk.map(|space| space.free),
            "total_bytes": vitals.disk.map(|space| space.total),
            "segment_bytes": vitals.segment_bytes,
            "is_full": vitals.is_disk_full,
        },
        "latency_buckets_us": BUCKETS,
        "write_latency": Times::from_iter([&WRITE_TIMES]).counts,
    });
    response::list(call.client, "protocols", call.client.traffic().map(|it| protocol(&it)), rest).await
}

pub async fn cluster(call: &Call<'_>) -> Answer {
    call.client.check_role(Grant::Monitor)?;
    let alone = || Problem::new(StatusCode::NOT_FOUND, "no_cluster", "this broker is in no cluster");
    let chart = call.client.chart().ok_or_else(alone)?;
    let rest = json!({"node": chart.own.0, "replicas": chart.replicas, "nodes": Vec::from_iter(json::nodes(&chart))});
    response::list(call.client, "shards", json::shards(&chart), rest).await
}

fn protocol(traffic: &Traffic<'_>) -> Value {
    let each = |value: &dyn Fn(Operation) -> Value| Map::from_iter(Operation::ALL.map(|it| (word(it), value(it))));
    json!({
        "name": traffic.protocol,
        "connections": traffic.connections(),
        "requests": each(&|operation| traffic.requests(operation).into()),
        "latency": each(&|operation| traffic.times(operation).counts.into()),
        "received_messages": traffic.count(|it| &it.received_messages),
        "delivered_messages": traffic.count(|it| &it.delivered_messages),
        "checks": traffic.count(|it| &it.checks),
        "failed_checks": traffic.count(|it| &it.failed_checks),
    })
}

fn counts(OpenCounts { pending, parked, withdrawn }: OpenCounts) -> Value {
    json!({"pending": pending, "parked": parked, "withdrawn": withdrawn})
}

pub async fn producer_groups(call: &Call<'_>) -> Answer {
    let mut groups = Vec::from_iter(call.client.vitals().await?.0.producer_groups);
    groups.sort_by_key(|(_, group)| Reverse((group.lacks_checker(), group.open.parked, group.open.pending)));
    let rows = groups.iter().map(|(name, group)| {
        let mut row = counts(group.open);
        (row["name"], row["checkers"]) = ((**name).into(), group.checkers.into());
        (row["has_check_url"], row["lacks_checker"]) = (group.has_stand_in.into(), group.lacks_checker().into());
        row
    });
    response::list(call.client, "producer_groups", rows, Value::Null).await
}
