//! What one shard does while another, for which it has a marker, is down.

use serde_json::json;

use crate::http::Api;
use crate::support::cluster::Cluster;
use crate::support::wait_for;

#[test]
fn a_commit_stops_waiting_for_a_shard_that_is_down_and_topics_are_found_meanwhile() {
    let mut cluster = Cluster::start(2, "--shards 2 --replicas 1");
    let mut api = Api::at(cluster.node(1).address_of("http"));
    wait_for("node 2 to lead shard 1", || (api.get("/cluster")["shards"][1]["leader"] == 2).then_some(()));
    api.ok("POST /topics", json!({"name": "t"}));
    let messages = [0, 1].map(|partition| json!({"topic": "t", "partition": partition, "body": "whole"}));
    let half = api.ok("POST /transactions", json!({"group": "shop", "messages": messages}));
    let commit = format!("POST /transactions/{}/commit", half["id"].as_str().unwrap());

    cluster.node_mut(2).kill();
    assert_eq!(api.refused(&commit, json!({"group": "shop"})), "504 outcome_unknown -");
    let mut sender = crate::support::Client::connect(cluster.node(1).address_of("rocketmq"));
    sender.send("new", 0, &[], "its first partition is on shard 0");

    cluster.start_all();
    api.ok(&commit, json!({"group": "shop"}));
    assert_eq!(api.bodies("t"), ["whole", "whole"]);
}
