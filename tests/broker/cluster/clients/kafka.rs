use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use super::*;
use crate::support::kafka::*;

fn connect(node: &Node) -> Kafka {
    Kafka::connect(node.address_of("kafka"))
}

fn metadata_request() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(TOPIC)))]))
}

fn sorted(ids: &[BrokerId]) -> Vec<i32> {
    BTreeSet::from_iter(ids.iter().map(|id| id.0)).into_iter().collect()
}

#[test]
fn metadata_names_the_nodes_that_are_up_and_each_partitions_copies() {
    let mut cluster = Cluster::start(3, "");
    let (chart, mut client) = (settled(&cluster), connect(cluster.node(1)));
    assert_eq!(client.create(3, &[]), 0);
    let found = client.call(12, &metadata_request());
    let brokers = Vec::from_iter(found.brokers.iter().map(|it| format!("{}:{}", it.host, it.port)));
    assert_eq!((brokers.join(","), found.controller_id.0), (cluster.addresses("kafka"), leaders(&chart)[0].into()));
    let partitions = &found.topics[0].partitions;
    assert_eq!(sorted(&Vec::from_iter(partitions.iter().map(|it| it.leader_id))), [1, 2, 3]);
    assert!(partitions.iter().all(|it| sorted(&it.replica_nodes) == [1, 2, 3] && sorted(&it.isr_nodes) == [1, 2, 3]));
    let other = connect(cluster.node(2)).call(12, &metadata_request());
    assert_eq!((other.cluster_id, other.topics[0].topic_id), (found.cluster_id, found.topics[0].topic_id));

    cluster.node_mut(3).kill();
    wait_for("node 3 to be left out", || {
        let found = client.call(12, &metadata_request());
        let partitions = &found.topics[0].partitions;
        assert!(
            partitions.iter().all(|it| it.error_code != 0 || found.brokers.iter().any(|up| up.node_id == it.leader_id))
        );
        let has_moved = |it: &metadata_response::MetadataResponsePartition| {
            it.error_code == 0 && sorted(&it.isr_nodes) == [1, 2] && sorted(&it.offline_replicas) == [3]
        };
        (found.brokers.len() == 2 && partitions.len() == 3 && partitions.iter().all(has_moved)).then_some(())
    });
    assert_eq!(client.call(2, &DescribeClusterRequest::default()).brokers.len(), 2);
}

#[tokio::test]
async fn each_group_and_transactional_id_is_listed_by_its_coordinator_alone() {
    let cluster = Cluster::start(3, "");
    settled(&cluster);
    let (native, mut client) = (cluster.node(1).connect().await, connect(cluster.node(1)));
    assert_eq!(client.create(1, &[]), 0);
    let names = Vec::from_iter((0..9).map(|number| format!("name-{number}")));
    for name in &names {
        native.commit_offset(name, TOPIC, 0, 0).await.unwrap();
        client.init(Some(name), 60_000, true);
    }
    let keys = names.iter().map(|name| text(name)).collect();
    let coordinators = client.call(4, &FindCoordinatorRequest::default().with_coordinator_keys(keys)).coordinators;
    for node in &cluster.nodes {
        let own = coordinators.iter().filter(|it| it.node_id == i32::from(node.id));
        assert!(own.clone().all(|it| it.port == i32::from(node.address_of("kafka").port())));
        let (own, mut client) = (BTreeSet::from_iter(own.map(|it| it.key.clone())), connect(node));
        let groups = client.call(5, &ListGroupsRequest::default()).groups.into_iter().map(|it| it.group_id.0);
        let ids = client.call(1, &ListTransactionsRequest::default()).transaction_states.into_iter();
        assert_eq!((own.len(), &groups.collect(), &ids.map(|it| it.transactional_id.0).collect()), (3, &own, &own));
    }
}

#[test]
fn a_transaction_goes_on_at_any_node_through_a_rolling_restart() {
    let mut cluster = Cluster::start(3, "");
    settled(&cluster);
    let mut client = connect(cluster.node(1));
    assert_eq!(client.create(3, &[]), 0);
    let producer = client.init(Some("billing"), 600_000, true);
    for id in 1..=3 {
        cluster.node_mut(id).stop(Signal::TERM);
        let mut client = connect(cluster.node(id % 3 + 1));
        for partition in 0..3 {
            assert_eq!(client.write(&producer, partition, i32::from(id) - 1, &[&id.to_string()]), i64::from(id) - 1);
        }
        cluster.node_mut(id).restart();
        settled(&cluster);
    }
    let mut client = connect(cluster.node(3));
    client.end(&producer, true).unwrap();
    (0..3).for_each(|partition| assert_eq!(client.values(partition, true), ["1", "2", "3"]));
}

#[test]
fn without_a_quorum_every_answer_is_one_that_clients_retry() {
    let mut cluster = Cluster::start(3, "");
    settled(&cluster);
    let mut client = connect(cluster.node(1));
    assert_eq!(client.create(3, &[]), 0);
    let producer = client.init(Some("billing"), 600_000, true);
    // No core of node 1 has this one among the topics that it knows.
    let uncached = || text::<TopicName>("never.used");
    type Ask<'a> = &'a (dyn Fn(&mut Kafka) -> i16 + Sync);
    let checks: &[(Ask<'_>, Error)] = &[
        (&|it| it.fetch(0, 0, true).error_code, Error::NotLeaderOrFollower),
        (&|it| it.end(&producer, true).unwrap_err(), Error::NotCoordinator),
        (&|it| it.create(1, &[]), Error::NotController),
        (&|it| it.call(5, &ListGroupsRequest::default()).error_code, Error::CoordinatorLoadInProgress),
        (&|it| it.call(1, &ListTransactionsRequest::default()).error_code, Error::CoordinatorLoadInProgress),
        (
            &|it| it.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).error_code,
            Error::CoordinatorLoadInProgress,
        ),
        (
            &|it| {
                let topic = OffsetFetchRequestTopic::default().with_name(uncached()).with_partition_indexes(vec![0]);
                it.call(7, &OffsetFetchRequest::default().with_group_id(text(GROUP)).with_topics(Some(vec![topic])))
                    .error_code
            },
            Error::NotCoordinator,
        ),
        (
            &|it| {
                let mut request = fetch_request(&[(0, 0)], true, 0);
                (request.topics[0].topic, request.topics[0].topic_id) =
                    (TopicName::default(), uuid::Uuid::from_u128(99));
                it.call(13, &request).responses[0].partitions[0].error_code
            },
            Error::NotLeaderOrFollower,
        ),
        (
            &|it| {
                let error = it.produce(&NOBODY, 0, -1, &["lost"]).unwrap_err();
                assert!(it.read_frame().is_err(), "a later batch could overtake its repeat");
                error
            },
            Error::NotLeaderOrFollower,
        ),
    ];
    let mut clients = Vec::from_iter(checks.iter().map(|_| connect(cluster.node(1))));
    // The answer shows that it has been let in.
    clients.iter_mut().for_each(|client| _ = client.call(0, &ApiVersionsRequest::default()));
    lose_quorum(&mut cluster);
    std::thread::scope(|scope| {
        for (place, ((check, error), mut client)) in checks.iter().zip(clients).enumerate() {
            scope.spawn(move || assert_eq!(check(&mut client), error.code(), "check {place}"));
        }
    });
    client.post(12, &metadata_request());
    assert!(client.read_frame().is_err());
}

#[test]
fn a_node_that_is_losing_its_majority_never_names_itself_as_the_only_broker() {
    let mut cluster = Cluster::start(3, "");
    settled(&cluster);
    let mut client = connect(cluster.node(1));
    assert_eq!(client.create(3, &[]), 0);
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    wait_for("node 1 to hang up", || {
        client.post(12, &metadata_request());
        let has_ended = client.stream.peek(&mut [0]).is_ok_and(|bytes| bytes == 0);
        assert!(has_ended || client.response::<MetadataResponse>(12).brokers.len() > 1);
        has_ended.then_some(())
    });
}
