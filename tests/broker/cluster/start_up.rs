use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::start_up::{assert_says, failure};
use crate::support::cluster::{Cluster, Node};
use crate::support::commands::output;
use crate::support::process::{BINARY, lines_with, scratch, serve};
use crate::support::{Broker, Client, PATIENCE, wait_for};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

fn secret_flag(folder: &Path, name: &str, text: &str) -> String {
    fs::write(folder.join(name), text).unwrap();
    format!("--cluster-secret-file {}", folder.join(name).display())
}

fn file(node: &Node, name: &str) -> String {
    fs::read_to_string(node.data().join(name)).unwrap()
}

/// The directory's identity, and the cluster's id and replicas.
fn charter(node: &Node) -> (String, String, i64) {
    let membership: toml::Table = file(node, "node.toml").parse().unwrap();
    (file(node, "identity.toml"), membership["cluster"].to_string(), membership["replicas"].as_integer().unwrap())
}

fn give_lone_data(node: &Node) {
    fs::create_dir(node.data()).unwrap();
    let mut broker = Broker::start_on(&node.data(), "--shards 2");
    broker.client().send("t", 0, &[], "kept");
    broker.stop(Signal::TERM);
}

#[test]
fn a_wrong_flag_or_entry_is_named_and_makes_no_directory() {
    let folder = scratch();
    let (data, short) = (folder.path().join("data"), secret_flag(folder.path(), "short", &SECRET[1..]));
    for (entry, cause) in [
        ("127.0.0.1:2", "ID=HOST:PORT"),
        ("2=localhost", "ID=HOST:PORT"),
        ("2=[::1]", "ID=HOST:PORT"),
        ("0=localhost:2", "from 1 to 255"),
        ("256=localhost:2", "from 1 to 255"),
        ("2=localhost:0", "from 1 to 65535"),
        ("2=::1:2", "in brackets"),
        ("2=:2", "a host is"),
        ("2=127.0.0.256:2", "a host is"),
        ("2=0.0.0.0:2", "the other nodes reach"),
    ] {
        let peers = format!("1=127.0.0.1:1,{entry}");
        assert_says(&failure(serve(&data).args(["--node-id", "1", "--peers", &peers]), 2), &[entry, cause]);
    }
    for (flags, cause) in [
        ("--node-id 1", "--node-id needs --peers"),
        ("--peers 1=localhost:1", "--peers needs --node-id"),
        ("--replicas 3", "--replicas needs --node-id"),
        (&short, "--cluster-secret-file needs --node-id"),
        ("--node-id 2 --peers 1=localhost:1", "whose --node-id is 2"),
        ("--node-id 1 --peers 1=[::1]:1,1=[::1]:2", "1=[::1]:1 and 1=[::1]:2 of --peers have the same id"),
        ("--node-id 1 --peers 1=localhost:1,2=LocalHost:1", "2=localhost:1 of --peers have the same address"),
        ("--node-id 1 --peers 1=localhost:1,2=b.invalid:1", "2=b.invalid:1 of --peers is not on loopback"),
        (&format!("--node-id 1 --peers 1=localhost:1 {short}"), "fewer than 32 bytes"),
    ] {
        let message = failure(serve(&data).args(flags.split(' ')), 1);
        assert_says(&message, &[cause]);
        assert!(!message.contains(&SECRET[1..]));
    }
    let cluster = Cluster::plan(1, "");
    let _taken = TcpListener::bind(cluster.node(1).address).unwrap();
    assert_says(&failure(&mut cluster.node(1).serve(), 1), &["cannot listen", &cluster.node(1).entry()]);
    assert!(!data.exists() && !cluster.node(1).data().exists());
}

#[test]
fn nodes_with_one_secret_form_one_cluster_with_the_founders_shards_and_replicas() {
    let (folder, mut cluster) = (scratch(), Cluster::plan(3, ""));
    cluster.node_mut(1).flags = secret_flag(folder.path(), "clean", SECRET);
    let from_windows = secret_flag(folder.path(), "windows", &format!("\u{feff} {SECRET}\r\n"));
    cluster.node_mut(2).flags = format!("{from_windows} --shards 5 --replicas 1 --cores 1");
    cluster.node_mut(3).flags = from_windows;
    cluster.node_mut(3).peers = format!(" {} ", cluster.peers().replace(',', " , ").replace('=', " = "));
    cluster.start_all();
    cluster.node(1).logged("founded the cluster");
    cluster.node(2).logged("--shards is for a new cluster: this one keeps its 3");
    cluster.node(2).logged("--replicas is for a new cluster: this one keeps its 3");
    for node in &cluster.nodes {
        assert_eq!((charter(node), node.output().lines().count()), (charter(cluster.node(1)), 6));
        assert!(!node.log().contains(SECRET));
    }
    for node in &mut cluster.nodes {
        assert_eq!(node.stop(Signal::TERM).code(), Some(0));
    }
}

#[test]
fn a_new_node_waits_for_all_its_peers_and_takes_no_clients_until_a_signal_ends_it() {
    let mut cluster = Cluster::plan(3, "");
    cluster.nodes[..2].iter_mut().for_each(Node::launch);
    let awaited = format!("waiting for {}", cluster.node(3).entry());
    for node in &cluster.nodes[..2] {
        node.logged(&awaited);
        assert!(TcpStream::connect(node.address_of("native")).is_err());
    }
    for node in &mut cluster.nodes[..2] {
        assert_eq!((node.stop(Signal::TERM).code(), node.output()), (Some(0), String::new()));
        assert_eq!(fs::read_dir(node.data()).unwrap().count(), 0);
    }
}

#[test]
fn another_secret_no_secret_and_a_stranger_are_refused_with_one_line_each() {
    let folder = scratch();
    let mut cluster = Cluster::plan(3, &secret_flag(folder.path(), "right", SECRET));
    cluster.node_mut(2).flags = secret_flag(folder.path(), "wrong", &SECRET.to_uppercase());
    cluster.node_mut(3).flags.clear();
    cluster.nodes.iter_mut().for_each(Node::launch);
    for (caller, callee, cause) in
        [(1, 2, "different secrets"), (2, 1, "different secrets"), (1, 3, "only one of"), (3, 1, "only one of")]
    {
        let lines = cluster.node(caller).logged(&format!("cannot use the peer {}", cluster.node(callee).entry()));
        assert_says(&lines[0], &[cause]);
    }
    for node in &cluster.nodes {
        for _ in 0..50 {
            let mut stranger = TcpStream::connect(node.address).unwrap();
            stranger.set_read_timeout(Some(PATIENCE)).unwrap();
            stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            let mut answer = Vec::new();
            stranger.read_to_end(&mut answer).ok();
            assert!(answer.len() <= 8, "{answer:?}");
        }
        assert!(node.logged("refused a connection from 127.0.0.1").len() < 10);
        assert_eq!(fs::read_dir(node.data()).unwrap().count(), 0);
    }
}

#[test]
fn lists_that_differ_or_name_the_wrong_node_found_nothing() {
    let mut cluster = Cluster::plan(3, "");
    // It waits for the third for ever, and so is there to be asked.
    cluster.node_mut(2).launch();
    let (first, second) = (cluster.node(1).entry(), cluster.node(2).address);
    cluster.node_mut(1).peers = format!("{first},2={second}");
    let message = failure(&mut cluster.node(1).serve(), 1);
    assert_says(&message, &["no node 3 here", &format!("{} on node 2", cluster.node(3).entry())]);
    cluster.node_mut(1).peers = format!("{first},3={second}");
    assert_says(&failure(&mut cluster.node(1).serve(), 1), &[&format!("3={second}"), "node 2 is at that address"]);
    assert_eq!(fs::read_dir(cluster.node(1).data()).unwrap().count(), 0);
}

#[test]
fn the_one_node_with_data_founds_the_cluster_and_a_second_is_refused() {
    let mut cluster = Cluster::plan(3, "");
    cluster.nodes[1..].iter().for_each(give_lone_data);
    let (second, third) = (cluster.node(2).entry(), cluster.node(3).entry());
    cluster.nodes.iter_mut().for_each(Node::launch);
    // Whichever hears from both others first says so, and the rest may then wait for it.
    let log = || cluster.nodes.iter().map(Node::log).collect();
    lines_with(&format!("both {second} and {third} have"), log);
    cluster.nodes.iter_mut().for_each(Node::kill);

    let (aside, identity) = (scratch(), file(cluster.node(2), "identity.toml"));
    fs::rename(cluster.node(3).data(), aside.path().join("lone")).unwrap();
    cluster.start_all();
    cluster.node(2).logged("founded the cluster");
    assert!(cluster.nodes.iter().all(|node| file(node, "identity.toml") == identity));
    assert_eq!(Client::connect(cluster.node(1).address_of("rocketmq")).read_all("t").len(), 1);

    cluster.node_mut(3).wipe();
    fs::rename(aside.path().join("lone"), cluster.node(3).data()).unwrap();
    assert_says(&failure(&mut cluster.node(3).serve(), 1), &["has a lone broker's data", "empty --data-dir"]);
    assert_eq!(Broker::start_on(&cluster.node(3).data(), "").client().read_all("t").len(), 1);
}

#[test]
fn a_wiped_founder_waits_for_a_member_and_joins_it_also_after_a_join_that_was_cut_short() {
    let mut cluster = Cluster::start(3, "");
    let before = charter(cluster.node(1));
    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.node_mut(1).wipe();
    let data = cluster.node(2).data();
    fs::rename(data.join("identity.toml"), data.join("identity.unfinished")).unwrap();
    cluster.nodes[..2].iter_mut().for_each(Node::launch);
    cluster.node(1).logged(&format!("waiting for {}", cluster.node(3).entry()));
    cluster.node_mut(3).launch();
    cluster.node(1).logged("joined the cluster");
    wait_for("the second to join", || data.join("identity.toml").exists().then_some(()));
    assert!(cluster.nodes.iter().all(|node| charter(node) == before));
}

#[test]
fn a_list_of_one_founds_a_cluster_that_can_grow_and_then_founds_no_second() {
    let mut cluster = Cluster::start(1, "--shards 1");
    cluster.node(1).logged("founded the cluster");
    Client::connect(cluster.node(1).address_of("rocketmq")).send("t", 0, &[], "kept");
    let second = cluster.plan_node("").entry();
    let (status, _, errors) = output(&mut cluster.node(1).command(&format!("cluster add {second}")), b"");
    assert_eq!(status, Some(0), "{errors}");
    cluster.start_all();
    assert_eq!(charter(cluster.node(2)), charter(cluster.node(1)));
    assert_eq!(Client::connect(cluster.node(2).address_of("rocketmq")).bodies("t"), ["kept"]);

    cluster.node_mut(1).wipe();
    assert_says(&failure(&mut cluster.node(1).serve(), 1), &["node 2 of a cluster", "--peers does not list it"]);
    assert_eq!(fs::read_dir(cluster.node(1).data()).unwrap().count(), 0);
}

#[test]
fn a_cluster_that_lets_other_machines_in_is_founded_only_with_a_user() {
    let mut cluster = Cluster::plan(1, "--host 0.0.0.0");
    let node = cluster.node_mut(1);
    assert_says(&failure(&mut node.serve(), 1), &["there are no users", "--data-dir"]);
    let add_user = ["user", "add", "root", "admin", "--data-dir"];
    assert_eq!(output(Command::new(BINARY).args(add_user).arg(node.data()), b"").0, Some(0));
    // Once as the founder, and once as a member.
    for _ in 0..2 {
        node.restart();
        assert_eq!(output(&mut node.command("topic list"), b"").0, Some(1));
    }
}

#[test]
fn peers_of_another_cluster_are_refused() {
    let (mut ours, theirs) = (Cluster::start(1, ""), Cluster::start(2, ""));
    let (first, second) = (ours.node(1).entry(), theirs.node(2).entry());
    let mut newcomers = Cluster::plan(3, "");
    newcomers.node_mut(3).peers = format!("{first},{second},{}", newcomers.node(3).entry());
    assert_says(&failure(&mut newcomers.node(3).serve(), 1), &[&first, &second, "two different clusters"]);
    ours.node_mut(1).kill();
    ours.node_mut(1).peers = format!("{first},{second}");
    assert_says(&failure(&mut ours.node(1).serve(), 1), &[&second, "is of another cluster"]);
}

#[test]
fn a_nodes_directory_serves_that_node_alone_and_its_copies_serve_a_lone_broker() {
    let (mut cluster, copies) = (Cluster::start(1, ""), scratch());
    let node = cluster.node_mut(1);
    Client::connect(node.address_of("rocketmq")).send("t", 0, &[], "kept");
    node.stop(Signal::TERM);
    let data = node.data();
    assert_says(&failure(&mut serve(&data), 1), &["belongs to node 1 of a cluster", "--node-id 1 and --peers"]);
    let as_second = ["--node-id", "2", "--peers", &format!("2={}", node.address)];
    assert_says(&failure(serve(&data).args(as_second), 1), &["belongs to node 1", "--node-id is 2"]);
    let add_user = ["user", "add", "root", "admin", "--data-dir"];
    assert_says(&failure(Command::new(BINARY).args(add_user).arg(&data), 1), &["add users through a node"]);

    fs::write(data.join("node.toml"), file(node, "node.toml").replace("replicas = 3", "replicas = 2")).unwrap();
    assert_says(&failure(&mut node.serve(), 1), &["node.toml is damaged", "checksum"]);
    let copy = copies.path().join("copy");
    assert_says(
        &failure(Command::new(BINARY).arg("backup").args([&data, &copy]), 1),
        &["a node of a cluster", "salvage"],
    );
    let (status, _, errors) = output(Command::new(BINARY).arg("salvage").args([&data, &copy]), b"");
    assert_eq!(status, Some(0), "{errors}");
    assert_eq!(Broker::start_on(&copy, "").client().read_all("t").len(), 1);
}
