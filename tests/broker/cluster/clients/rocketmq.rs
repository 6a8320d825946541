use std::io::Write;
use std::net::TcpStream;

use halfpipe::protocol::grpc::types::{Address, Endpoints, RouteRequest, RouteResponse};
use serde_json::json;

use super::*;
use crate::fields;
use crate::support::Client;
use crate::support::grpc::{Grpc, resource};
use crate::support::remoting::{COMMIT, frame, queue, send_fields};

fn connect(node: &Node) -> Client {
    Client::connect(node.address_of("rocketmq"))
}

fn broker_for(language: &str, name_server: &Node) -> String {
    let header = json!({"code": 105, "opaque": 1, "flag": 0, "language": language, "extFields": {"topic": "TBW102"}});
    let mut client = connect(name_server);
    client.writer.write_all(&frame(0, header.to_string().as_bytes(), &[])).unwrap();
    client.reply(1).json()["brokerDatas"][0]["brokerAddrs"]["0"].as_str().unwrap().to_owned()
}

#[test]
fn a_route_leads_to_the_node_that_was_asked_and_for_go_to_one_that_all_agree_on() {
    let mut cluster = Cluster::start(3, "");
    settled(&cluster);
    let address = |node: &Node| node.address_of("rocketmq").to_string();
    assert!(cluster.nodes.iter().all(|node| broker_for("JAVA", node) == address(node)));
    let chosen = broker_for("GO", cluster.node(1));
    assert!(cluster.nodes.iter().all(|node| broker_for("GO", node) == chosen));
    drop(cluster.nodes.remove(cluster.nodes.iter().position(|node| address(node) == chosen).unwrap()));
    wait_for("another broker", || {
        let [first, second] = [0, 1].map(|place| broker_for("GO", &cluster.nodes[place]));
        (first == second && first != chosen).then_some(())
    });
}

#[test]
fn a_half_message_is_committed_at_another_node_after_its_own_has_died() {
    let mut cluster = Cluster::start(3, "");
    settled(&cluster);
    let mut sender = connect(cluster.node(1));
    let bodies = ["a", "b", "c", "d", "e", "f"];
    let halves = bodies.map(|body| sender.half("t", body, &[]));
    cluster.node_mut(1).kill();
    let mut heir = connect(cluster.node(2));
    assert_eq!(halves.map(|half| heir.end(&half, COMMIT)), [0; 6]);
    assert_eq!(heir.bodies("t"), bodies);
}

#[test]
fn without_a_leader_no_answer_is_definite_and_a_node_that_is_cut_off_sends_its_clients_on() {
    let mut cluster = Cluster::start(3, "--shards 1 --replicas 1");
    wait_for("all nodes to be up", || {
        chart(cluster.node(2)).nodes.iter().all(|it| it.state == NodeState::Up).then_some(())
    });
    let [mut client, mut router] = [(); 2].map(|()| connect(cluster.node(2)));
    client.send("t", 0, &[], "kept");
    cluster.node_mut(1).kill();
    wait_for("node 2 to miss the leader", || (chart(cluster.node(2)).shards_without_leader() == 1).then_some(()));
    let offset = client.post(14, &queue(0), &[]);
    let lock = json!({"consumerGroup": "readers", "clientId": "a", "mqSet": [{"topic": "other", "queueId": 0}]});
    assert_eq!(client.call(310, &send_fields("t", 0, &[]), b"lost").code, 14);
    assert_eq!(client.call(41, &vec![], lock.to_string().as_bytes()).code, 14);
    assert_eq!(client.unclaimed(), 0, "request {offset} for the group's offset is left to time out");

    cluster.node_mut(3).kill();
    wait_for("node 2 to be cut off", || chart(cluster.node(2)).is_cut_off().then_some(()));
    // Each core's chart may be a moment old.
    std::thread::sleep(std::time::Duration::from_millis(200));
    router.post(105, &fields![topic = "t"], &[]);
    client.post(310, &send_fields("t", 0, &[]), b"lost");
    assert!(router.read().is_err() && client.read().is_err());

    let ports = ["rocketmq", "grpc", "kafka"].map(|listener| cluster.node(2).address_of(listener));
    wait_for("node 2 to refuse", || ports.iter().all(|port| TcpStream::connect(port).is_err()).then_some(()));
    cluster.start_all();
    wait_for("node 2 to listen", || ports.iter().all(|port| TcpStream::connect(port).is_ok()).then_some(()));
    assert_eq!(connect(cluster.node(2)).bodies("t"), ["kept"]);
}

#[tokio::test]
async fn a_grpc_route_keeps_all_the_addresses_that_were_dialled() {
    let cluster = Cluster::start(3, "--advertise 127.0.0.1");
    let address = |node: &Node| Address { host: "127.0.0.1".into(), port: node.address_of("grpc").port().into() };
    let dialled = Endpoints { scheme: 1, addresses: cluster.nodes.iter().map(address).collect() };
    let request = RouteRequest { topic: resource("orders"), endpoints: Some(dialled.clone()) };
    let client = Grpc::at(cluster.node(2).address_of("grpc"), "a").await;
    let route: RouteResponse = client.call("QueryRoute", &request).await;
    assert_eq!(route.queues[0].broker.clone().unwrap().endpoints, Some(dialled));
}
