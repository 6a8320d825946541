//! What real nodes keep through the loss of a leader, a disk or a majority, and as nodes come and go.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use halfpipe::client::{Chart, Client, Message, NodeId, Verdict};
use rustix::process::Signal;

use crate::support::Broker;
use crate::support::cluster::{Cluster, Node};
use crate::support::commands::output;
use crate::support::native::{bodies, open_transactions, until};
use crate::support::process::{BINARY, scratch};
use crate::support::remoting::{self, send_fields};

async fn connect(cluster: &Cluster) -> Client {
    Client::connect(cluster.addresses("native")).await.unwrap()
}

/// Each is a transaction over all shards. Returns the bodies that the topic gets.
async fn commit(client: &Client, name: &str, count: u32, padding: usize) -> Vec<String> {
    let mut sent = Vec::new();
    for number in 0..count {
        let bodies = [0, 1, 2, 3].map(|partition| format!("{name} {number} {partition}{}", " ".repeat(padding)));
        let messages = (0..).zip(&bodies).map(|(at, body)| Message::new("t", body.clone()).with_partition(at));
        client.producer("shop").begin(&Vec::from_iter(messages)).await.unwrap().commit().await.unwrap();
        sent.extend(bodies);
    }
    sent
}

async fn assert_has(client: &Client, parts: &[&[String]]) {
    let (mut expected, found) = (parts.concat(), bodies(client, "t").await);
    expected.sort();
    assert!(found == expected, "{} messages instead of {}", found.len(), expected.len());
}

fn voters(chart: &Chart, shard: usize) -> BTreeSet<u16> {
    chart.shards[shard].copies.iter().filter(|it| it.is_voter && it.lag == Some(0)).map(|it| it.node.0).collect()
}

/// Until each shard has these voters, and they have all of it.
async fn until_voters(node: &Node, wanted: &[&[u16]]) {
    let client = node.connect().await;
    until("the copies to be in place", async || {
        let chart = client.cluster().await.unwrap();
        wanted.iter().enumerate().all(|(shard, wanted)| voters(&chart, shard) == wanted.iter().copied().collect())
    })
    .await;
}

async fn until_whole(node: &Node) {
    until_voters(node, &[&[1, 2, 3], &[1, 2, 3], &[1, 2, 3]]).await;
}

fn files(node: &Node, shard: u16, ending: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(node.data().join(format!("shard-{shard:03}"))).unwrap().map(|file| file.unwrap().path());
    all.filter(|path| path.to_string_lossy().ends_with(ending)).collect()
}

/// What a lone broker finds in this stopped node's directory.
async fn assert_alone_has(node: &Node, parts: &[&[String]]) {
    let (status, _, errors) = output(Command::new(BINARY).arg("verify").arg(node.data()), b"");
    assert_eq!(status, Some(0), "{errors}");
    let folder = scratch();
    let (status, _, errors) = output(Command::new(BINARY).arg("salvage").arg(node.data()).arg(folder.path()), b"");
    assert_eq!(status, Some(0), "{errors}");
    assert_has(&Broker::start_on(folder.path(), "").connect().await, parts).await;
}

#[tokio::test]
async fn a_half_message_of_a_dead_leader_is_checked_and_committed_under_the_next() {
    let mut cluster = Cluster::start(3, "--shards 1 --check-after 10ms --check-interval 100ms");
    until_voters(cluster.node(1), &[&[1, 2, 3]]).await;
    let sender = cluster.node(1).connect().await;
    drop(sender.producer("shop").begin(&[Message::new("t", "open")]).await.unwrap());
    drop(sender);
    cluster.node_mut(1).kill();

    let client = cluster.node(3).connect().await;
    let _checker = client.producer("shop").check_with(async |_| Verdict::Commit).await.unwrap();
    until("the commit", async || open_transactions(&client).await.is_empty()).await;
    assert_eq!(bodies(&client, "t").await, ["open"]);
}

#[tokio::test]
async fn all_nodes_can_die_at_once() {
    let mut cluster = Cluster::start(3, "");
    let sent = commit(&connect(&cluster).await, "before", 20, 0).await;
    cluster.nodes.iter_mut().for_each(|node| node.signal(Signal::KILL));
    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.start_all();
    assert_has(&connect(&cluster).await, &[&sent]).await;
}

#[tokio::test]
async fn a_follower_that_has_sealed_nothing_since_its_snapshot_can_be_salvaged() {
    let mut cluster = Cluster::start(3, "");
    until_whole(cluster.node(2)).await;
    let sent = commit(&connect(&cluster).await, "young", 3, 0).await;
    until_whole(cluster.node(2)).await;
    assert!(cluster.node_mut(2).stop(Signal::TERM).success());
    assert_alone_has(cluster.node(2), &[&sent]).await;
}

#[tokio::test]
async fn each_node_in_turn_can_lose_its_disk() {
    let mut cluster = Cluster::start(3, "--segment-size 64KiB");
    let (client, mut sent) = (connect(&cluster).await, Vec::new());
    for id in 1..=3 {
        until_whole(cluster.node(id)).await;
        cluster.node_mut(id).wipe();
        sent.extend(commit(&client, &format!("without {id}"), 10, 4000).await);
        cluster.start_all();
    }
    until_whole(cluster.node(3)).await;
    assert_has(&client, &[&sent]).await;
    assert!(cluster.node_mut(1).stop(Signal::TERM).success());
    assert_alone_has(cluster.node(1), &[&sent]).await;
}

#[tokio::test]
async fn damage_is_repaired_from_the_others_whether_a_start_or_a_reader_finds_it() {
    let mut cluster = Cluster::start(3, "--shards 1 --segment-size 64KiB");
    let client = connect(&cluster).await;
    let sent = commit(&client, "old", 20, 4000).await;
    for ending in ["manifest", "ballot", ".messages"] {
        until_voters(cluster.node(1), &[&[1, 2, 3]]).await;
        cluster.node_mut(1).stop(Signal::TERM);
        let damaged = files(cluster.node(1), 0, ending);
        damaged
            .iter()
            .for_each(|path| File::options().write(true).open(path).unwrap().write_all_at(&[b'!'; 4100], 20).unwrap());
        let repairs = || cluster.node(1).log().matches("took a snapshot").count();
        let before = repairs();
        cluster.node_mut(1).launch();
        until("the repair", async || {
            assert_has(&client, &[&sent]).await;
            cluster.node(1).log().matches("took a snapshot").count() > before
        })
        .await;
        cluster.node_mut(1).wait_until_ready();
    }
    assert_eq!(cluster.node(1).logged("This copy no longer counts").len(), 3);
    until_voters(cluster.node(1), &[&[1, 2, 3]]).await;
    cluster.node_mut(1).stop(Signal::TERM);
    assert_alone_has(cluster.node(1), &[&sent]).await;
}

#[tokio::test]
async fn a_frozen_leader_comes_back_as_a_follower_without_what_it_alone_had_written() {
    let mut cluster = Cluster::start(3, "--shards 1");
    until_voters(cluster.node(1), &[&[1, 2, 3]]).await;
    let before = commit(&connect(&cluster).await, "before", 3, 0).await;
    let mut stranded = remoting::Client::connect(cluster.node(1).address_of("rocketmq"));
    stranded.send("other", 0, &[], "known");
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    assert_ne!(stranded.call(310, &send_fields("other", 0, &[]), b"never acknowledged").code, 0);
    cluster.node_mut(1).signal(Signal::STOP);
    cluster.nodes[1..].iter_mut().for_each(Node::launch);
    cluster.nodes[1..].iter_mut().for_each(Node::wait_until_ready);
    let client = cluster.node(2).connect().await;
    let after = commit(&client, "after", 3, 0).await;

    cluster.node_mut(1).signal(Signal::CONT);
    until_voters(cluster.node(2), &[&[1, 2, 3]]).await;
    cluster.node_mut(1).restart();
    until("node 1 to lead", async || client.cluster().await.unwrap().shards[0].leader == Some(NodeId(1))).await;
    assert_has(&client, &[&before, &after]).await;
    assert_eq!(bodies(&client, "other").await, ["known"]);
}

#[tokio::test]
async fn with_more_nodes_than_replicas_each_keeps_its_share_and_the_catalog() {
    let mut cluster = Cluster::start(3, "--shards 4");
    let client = connect(&cluster).await;
    let before = commit(&client, "before", 5, 0).await;
    let address = cluster.plan_node("").address.to_string();
    cluster.node_mut(4).launch();
    client.add_node(NodeId(4), &address).await.unwrap();
    cluster.node_mut(4).wait_until_ready();
    until_voters(cluster.node(4), &[&[1, 2, 3], &[2, 3, 4], &[3, 4, 1], &[4, 1, 2]]).await;
    let leaders = async || Vec::from_iter(client.cluster().await.unwrap().shards.iter().map(|shard| shard.leader));
    until("even leaders", async || leaders().await == [1, 2, 3, 4].map(|id| Some(NodeId(id)))).await;
    until("the files to go", async || (1..4).all(|id| files(cluster.node(id), id, ".log").is_empty())).await;
    assert!(!files(cluster.node(4), 0, ".log").is_empty());

    let after = commit(&cluster.node(4).connect().await, "after", 5, 0).await;
    cluster.node_mut(2).kill();
    client.remove_node(NodeId(2)).await.unwrap();
    until_voters(cluster.node(4), &[&[1, 3, 4], &[1, 3, 4], &[1, 3, 4], &[1, 3, 4]]).await;
    until("node 2 to be forgotten", async || client.cluster().await.unwrap().node(NodeId(2)).is_none()).await;
    assert_has(&client, &[&before, &after]).await;
}

#[tokio::test]
async fn a_user_counts_on_every_node_and_on_one_that_was_away() {
    let mut cluster = Cluster::start(3, "");
    cluster.node_mut(3).kill();
    let (status, _, errors) = output(&mut cluster.node(2).command("user add root admin"), b"");
    assert_eq!(status, Some(0), "{errors}");
    cluster.start_all();
    for node in &cluster.nodes {
        let is_refused = async || output(&mut node.command("topic list"), b"").2.contains("needs a login");
        until("the node to want a login", is_refused).await;
    }
}
