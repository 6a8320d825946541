use clap::Subcommand;
use serde_json::{Value, json};

use super::output::Output;
use crate::client::{Chart, Client, CopyView, NodeId};
use crate::model::Peer;
use crate::protocol::http::json;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the nodes, and each shard's leader and copies, as the node that is asked knows them
    Status,
    /// Add a node, or give one a new address. Copies of shards then move to it
    #[command(after_help = "Example:\n  halfpipe cluster add 4=10.0.0.4:7401")]
    Add {
        /// Its id, and the address that nodes use among themselves
        #[arg(value_name = "ID=HOST:PORT")]
        node: Peer,
    },
    /// Move a node's copies to the others, and then forget it
    #[command(after_help = "Example:\n  halfpipe cluster remove 2")]
    Remove { id: u16 },
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::Status => status(&client.cluster().await?, output)?,
            Self::Add { node } => {
                let (id, address) = (node.id.0, node.address());
                client.add_node(node.id, &address).await?;
                let text = format!("Added node {id} at {address}. `halfpipe cluster status` shows its copies arrive.");
                output.result(&json!({"id": id, "address": address, "added": true}), text)?;
            }
            Self::Remove { id } => {
                client.remove_node(NodeId(id)).await?;
                let text = format!("Removing node {id}. Stop it once `halfpipe cluster status` no longer lists it.");
                output.result(&json!({"id": id, "removed": true}), text)?;
            }
        }
        Ok(())
    }
}

fn status(chart: &Chart, output: &mut Output) -> std::io::Result<()> {
    let (mut nodes, mut shards) = (Vec::from_iter(json::nodes(chart)), Vec::from_iter(json::shards(chart)));
    if output.is_json {
        let tagged =
            [("node", nodes), ("shard", shards)].map(|(kind, rows)| rows.into_iter().map(move |row| (kind, row)));
        return tagged.into_iter().flatten().try_for_each(|(kind, mut row)| {
            row["kind"] = kind.into();
            output.object(&row)
        });
    }
    for (row, node) in nodes.iter_mut().zip(&chart.nodes) {
        row["native"] = row["endpoints"]["native"].clone();
        if node.is_being_removed {
            row["state"] = format!("{}, being removed", json::word(node.state)).into();
        }
    }
    for (row, shard) in shards.iter_mut().zip(&chart.shards) {
        row["copies"] = Value::from(Vec::from_iter(shard.copies.iter().map(copy_text)).join(", "));
    }
    let columns = [
        ("NODE", "id"),
        ("STATE", "state"),
        ("ADDRESS", "address"),
        ("NATIVE", "native"),
        ("LEADS", "leads"),
        ("COPIES", "copies"),
    ];
    output.table(&columns, nodes, "")?;
    output.say("")?;
    output.table(&[("SHARD", "shard"), ("LEADER", "leader"), ("TERM", "term"), ("COPIES", "copies")], shards, "")?;
    output.say("")?;
    output.say(verdict(chart))
}

fn copy_text(&CopyView { node, is_voter, lag }: &CopyView) -> String {
    let lag = lag.map_or(Some("missing".to_owned()), |lag| (lag > 0).then(|| format!("{lag} behind")));
    match Vec::from_iter((!is_voter).then(|| "learner".to_owned()).into_iter().chain(lag)) {
        notes if notes.is_empty() => node.to_string(),
        notes => format!("{node} ({})", notes.join(", ")),
    }
}

fn verdict(chart: &Chart) -> String {
    let (own, all, wanted) = (chart.own, chart.shards.len(), chart.wanted_copies());
    match (chart.shards_without_leader(), chart.under_replicated_shards()) {
        _ if chart.is_cut_off() => format!("Node {own} hears no majority. Start the other nodes, or ask one of them."),
        (0, 0) => format!("As node {own} sees it, every shard has a leader and {wanted} of {wanted} copies in sync."),
        (0, short) => {
            format!("As node {own} sees it, {short} of {all} shards have fewer than {wanted} copies in sync.")
        }
        (leaderless, _) => format!("As node {own} sees it, {leaderless} of {all} shards have no leader."),
    }
}
