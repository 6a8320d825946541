//! Telling what damage was found, and what is lost to it.

use std::io;

use serde_json::{Value, json};

use super::output::Output;
use crate::model::{Envelope, PartitionId, properties};
use crate::offline::{Loss, Owner, Report};
use crate::protocol::http::json::{self, set_body};
use crate::storage::StorageError;

pub(super) fn print_findings(report: &Report, output: &mut Output) -> io::Result<()> {
    for finding in &report.findings {
        let (path, position) = match &finding.damage {
            StorageError::Damaged { path, offset, .. } => (path, Some(offset)),
            StorageError::Missing { path }
            | StorageError::OneCopy { path }
            | StorageError::NoCopy { path }
            | StorageError::Full { path }
            | StorageError::Io { path, .. } => (path, None),
        };
        let file = path.to_string_lossy();
        output.result(
            &json!({"file": file, "position": position, "damage": finding.damage.to_string()}),
            &finding.damage,
        )?;
        if finding.losses.is_empty() {
            output.say("  Nothing is lost to this.")?;
        }
        for (mut object, text) in finding.losses.iter().map(|loss| describe(report, loss)) {
            object["file"] = file.clone().into();
            output.result(&object, format!("  Lost: {text}"))?;
        }
    }
    Ok(())
}

/// For scripts, and for people.
fn describe(report: &Report, loss: &Loss) -> (Value, String) {
    let messages = |id: PartitionId, first: u64, last: u64| {
        let (topic, partition) = report.name_of(id).map(|(topic, number)| (&**topic, number)).unzip();
        let object = json!({"lost": "messages", "topic": topic, "partition": partition, "first_offset": first, "last_offset": last});
        (object, format!("offsets {first} to {last} of {}", place(report, id)))
    };
    match loss {
        Loss::Messages { partition, offsets } => messages(*partition, offsets.start, offsets.end - 1),
        Loss::Body(Owner::Offsets { partition, offsets }) => messages(*partition, offsets.start, offsets.end - 1),
        Loss::Aborted(txn) => (
            json!({"lost": "transaction", "id": txn.to_string(), "state": "pending"}),
            format!("the open transaction {txn} of producer {}, which counts as aborted", txn.nonce),
        ),
        Loss::Body(Owner::Transaction { txn, state, group, partition }) => (
            json!({"lost": "transaction", "id": txn.to_string(), "state": state.to_string(), "group": &**group}),
            format!("the {state} transaction {txn} of group {group}, for {}", place(report, *partition)),
        ),
        Loss::Body(Owner::Marker { to, messages }) => (
            json!({"lost": "marker", "shard": to.0, "messages": messages}),
            format!("{messages} messages of a committed transaction, unless shard {} had got them", to.0),
        ),
        Loss::Outcomes(shard) => (
            json!({"lost": "outcomes", "shard": shard.0}),
            format!("how the earlier transactions of shard {} ended; no message is lost to that", shard.0),
        ),
        Loss::State(shard) => (
            json!({"lost": "state", "shard": shard.0}),
            format!("the state of shard {}, which only a backup can bring back", shard.0),
        ),
        Loss::Log { shard, after, readable_records } => {
            let after = json::time(*after);
            let text = format!(
                "all that shard {} logged after {after}, of which {readable_records} records are still readable. \
                 What was decided or consumed since then is open again, and may be delivered again",
                shard.0
            );
            (json!({"lost": "log", "shard": shard.0, "after": after, "readable_records": readable_records}), text)
        }
        Loss::Logged { partition: id, envelope, is_half } => {
            let Envelope { topic, partition, message, .. } = Envelope::stored(envelope);
            let topic = report.name_of(*id).map_or(topic, |(topic, _)| topic);
            let [key, id] =
                [properties::KEYS, properties::MESSAGE_ID].map(|name| properties::get(message.properties, name));
            let mut object = json!({"lost": "logged", "topic": topic, "partition": partition, "half": is_half, "key": key, "message_id": id});
            let mut inflated = Vec::new();
            set_body(&mut object, if message.inflate(&mut inflated) { &inflated } else { message.body });
            let (kind, [key, id]) =
                (if *is_half { "half message" } else { "message" }, [key, id].map(|it| it.unwrap_or("-")));
            (object, format!("a {kind} for topic {topic}, partition {partition}, with key {key} and id {id}"))
        }
    }
}

fn place(report: &Report, id: PartitionId) -> String {
    match report.name_of(id) {
        Some((topic, number)) => format!("topic {topic}, partition {number}"),
        None => format!("partition id {}, whose topic is gone", id.0),
    }
}
