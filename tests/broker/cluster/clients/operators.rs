use serde_json::{Value, json};

use super::*;
use crate::http::Api;
use crate::start_up::failure;
use crate::support::Broker;
use crate::support::commands::output;
use crate::support::http::Http;

fn run(node: &Node, arguments: &str) -> String {
    let (status, out, errors) = output(&mut node.command(arguments), b"");
    assert_eq!((status, &*errors), (Some(0), ""), "{arguments}");
    out
}

fn rows(node: &Node, kind: &str) -> Vec<Value> {
    let all = run(node, "cluster status --json");
    all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|row| row["kind"] == kind).collect()
}

fn readiness(node: &Node) -> u16 {
    Http::connect(node.address_of("http")).call("GET /readyz", "").status()
}

#[test]
fn the_status_the_api_and_the_metrics_follow_the_cluster_down_to_one_node() {
    let mut cluster = Cluster::start(3, "");
    settled(&cluster);
    let mut api = Api::at(cluster.node(1).address_of("http"));
    let gauges = |api: &mut Api| {
        ["cluster_nodes{state=\"down\"}", "shards_without_leader", "shards_under_replicated"]
            .map(|it| api.metric(it).unwrap())
    };
    api.half("shop", "t", "open");
    let table = run(cluster.node(2), "cluster status");
    assert!(table.ends_with("As node 2 sees it, every shard has a leader and 3 of 3 copies in sync.\n"), "{table}");
    let (nodes, shown) = (rows(cluster.node(1), "node"), api.get("/cluster"));
    assert_eq!((&nodes[2]["address"], &nodes[2]["leads"]), (&json!(cluster.node(3).address), &json!(1)));
    assert_eq!(shown["nodes"][2]["endpoints"]["kafka"], json!(cluster.node(3).address_of("kafka")));
    assert_eq!((gauges(&mut api), api.metric("shards_led")), ([0.0; 3], Some(1.0)));
    for node in &cluster.nodes {
        let pending = Api::at(node.address_of("http")).metric("transactions{state=\"pending\"}");
        assert_eq!((readiness(node), pending), (200, Some(1.0)));
    }

    cluster.node_mut(3).kill();
    wait_for("two copies", || {
        let missing = run(cluster.node(1), "cluster status").matches("3 (missing)").count();
        ((gauges(&mut api), missing, readiness(cluster.node(1))) == ([1.0, 0.0, 3.0], 3, 200)).then_some(())
    });

    lose_quorum(&mut cluster);
    wait_for("no other node", || (gauges(&mut api) == [2.0, 3.0, 3.0]).then_some(()));
    assert_eq!((api.metric("conflicts_total"), readiness(cluster.node(1))), (None, 503));
    assert_eq!(api.get("/overview")["cluster"]["shards_without_leader"], 3);
    assert!(api.get("/cluster")["shards"][0]["leader"].is_null());
    assert!(run(cluster.node(1), "cluster status").contains("Node 1 hears no majority"));
    assert_eq!(api.refused("GET /topics/t", Value::Null), "503 unavailable -");
    assert_eq!(api.refused("GET /topics", Value::Null), "503 unavailable -");
}

#[test]
fn a_node_is_added_and_another_removed() {
    let mut cluster = Cluster::start(3, "");
    let entry = cluster.plan_node("").entry();
    assert!(run(cluster.node(2), &format!("cluster add {entry}")).starts_with("Added node 4"));
    cluster.start_all();
    run(cluster.node(2), "cluster remove 1");
    wait_for("node 4 to replace node 1", || {
        let nodes = Vec::from_iter(rows(cluster.node(3), "node").iter().map(|it| json!([it["id"], it["copies"]])));
        (json!(nodes) == json!([[2, 3], [3, 3], [4, 3]])).then_some(())
    });
    assert!(failure(&mut cluster.node(3).command("cluster remove 9"), 1).contains('9'));
}

#[test]
fn a_lone_broker_says_that_it_is_in_no_cluster_and_a_wrong_entry_is_a_wrong_call() {
    let broker = Broker::start("");
    for command in ["cluster status", "cluster add 2=127.0.0.1:7401", "cluster remove 2"] {
        assert!(failure(&mut broker.command(command), 1).contains("in no cluster"));
    }
    for entry in ["2", "two=127.0.0.1:7401", "2=127.0.0.1", "2=:7401", "2=127.0.0.1:0"] {
        assert!(failure(&mut broker.command(&format!("cluster add {entry}")), 2).contains(entry));
    }
    let mut api = Api::of(&broker);
    assert_eq!(api.refused("GET /cluster", Value::Null), "404 no_cluster -");
    assert_eq!((api.get("/overview")["cluster"].take(), api.metric("shards_led")), (Value::Null, None));
}
