//! Where things are: the brokers, the leaders of partitions, and the coordinators.

use std::collections::BTreeSet;
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::LEADER_EPOCH;
use super::brokers::{Broker, Brokers};
use super::errors::{Failure, fail, message};
use super::line::{Line, text};
use crate::model::Action::{self, Administer, Consume, Describe, Produce};
use crate::model::{Grant, Placement, Refusal, Resource, ShardId, Topic};

const NO_BROKER: BrokerId = BrokerId(-1);

// Kafka's operations, a bit each, by the action that allows them.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const DESCRIBE: i32 = 1 << 8 | 1 << 10;
const ON_TOPICS: [(Action, i32); 4] =
    [(Consume, READ), (Produce, WRITE), (Describe, DESCRIBE), (Administer, 0b1000_1110_0000)];
const ON_GROUPS: [(Action, i32); 3] = [(Consume, READ), (Describe, DESCRIBE), (Administer, 0b1000_0100_0000)];
const ON_CLUSTER: i32 = 0b1_1111_1010_0000;
const IDEMPOTENT_WRITE: i32 = 1 << 12;
const NOT_ASKED_FOR: i32 = i32::MIN;

pub fn operations(line: &Line, is_asked_for: bool, resource: Resource, name: &str) -> i32 {
    let all = if resource == Resource::Topic { &ON_TOPICS[..] } else { &ON_GROUPS };
    let allowed = all.iter().filter(|&&(action, _)| line.client().may(action, resource, name));
    if is_asked_for { allowed.map(|(_, bits)| bits).sum() } else { NOT_ASKED_FOR }
}

fn cluster_operations(line: &Line, is_asked_for: bool) -> i32 {
    match line.client().check_role(Grant::Admin) {
        _ if !is_asked_for => NOT_ASKED_FOR,
        Ok(()) => ON_CLUSTER,
        Err(Refusal::NoLogin) => 0,
        Err(_) => DESCRIBE | IDEMPOTENT_WRITE,
    }
}

fn cluster_id(line: &Line) -> StrBytes {
    BASE64_URL_SAFE_NO_PAD.encode([*b"halfpipe", line.client().identity().to_be_bytes()].concat()).into()
}

pub async fn metadata(line: &Line, request: MetadataRequest) -> MetadataResponse {
    line.hang_up_if_cut_off();
    let mut found = Vec::new();
    match request.topics.filter(|topics| !topics.is_empty() || line.version() > 0) {
        _ if line.is_hung_up() => {}
        Some(mut wanted) => {
            let mut seen = BTreeSet::new();
            wanted.retain(|it| seen.insert(it.name.clone().filter(|name| !name.is_empty()).ok_or(it.topic_id)));
            for MetadataRequestTopic { name, topic_id, .. } in wanted {
                let topic = match name.as_deref().filter(|name| !name.is_empty() || topic_id.is_nil()) {
                    Some(name) => find(line, name, request.allow_auto_topic_creation).await,
                    None => line.topic_by_id(topic_id).await,
                };
                // Kafka Streams would take any error for a missing topic, and shut down.
                if let Err(Failure::Refused(refusal)) = &topic
                    && refusal.is_leader_lost()
                {
                    line.hang_up(refusal.clone());
                    break;
                }
                let (name, code) = (name.or((line.version() < 12).then(TopicName::default)), line.code(&topic));
                let missing = MetadataResponseTopic::default().with_name(name).with_topic_id(topic_id);
                found.push(topic.or(Err(missing.with_error_code(code))));
            }
        }
        None => match line.client().all_topics().await {
            Ok(all) => found.extend(all.into_iter().map(|topic| Ok(Rc::new(topic)))),
            Err(refusal) if refusal.is_leader_lost() => line.hang_up(refusal),
            // The response has no place for an error, and an empty list would be false.
            Err(refusal) => {
                let code = line.code::<()>(&Err(refusal.into()));
                found.push(Err(MetadataResponseTopic::default()
                    .with_name(Some(text("*").into()))
                    .with_error_code(code)));
            }
        },
    }
    // Only now, as a look-up may have waited for an election.
    line.hang_up_if_cut_off();
    let brokers = Brokers::of(line);
    let mut topics =
        Vec::from_iter(found.into_iter().map(|it| it.map_or_else(|it| it, |it| describe(line, &brokers, &it))));
    for topic in &mut topics {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        topic.topic_authorized_operations =
            operations(line, request.include_topic_authorized_operations, Resource::Topic, name);
    }
    let list =
        |Broker { id, host, port }| MetadataResponseBroker::default().with_node_id(id).with_host(host).with_port(port);
    MetadataResponse::default()
        .with_controller_id(brokers.controller())
        .with_brokers(brokers.all.into_iter().map(list).collect())
        .with_cluster_id(Some(cluster_id(line)))
        .with_cluster_authorized_operations(cluster_operations(line, request.include_cluster_authorized_operations))
        .with_topics(topics)
}

async fn find(line: &Line, name: &str, may_create: bool) -> Result<Rc<Topic>, Failure> {
    // The other shards' clients go on while the catalog has no leader.
    let has_catalog = line.client().has_leader(ShardId::CATALOG);
    match if has_catalog { line.current_topic(name, false).await } else { line.topic(name).await } {
        Err(Failure::Refused(Refusal::UnknownTopic(_))) if may_create => line.current_topic(name, true).await,
        found => found,
    }
}

fn describe(line: &Line, brokers: &Brokers, topic: &Topic) -> MetadataResponseTopic {
    let partition = |(number, &Placement { shard, .. })| {
        let (leader, replicas) = (brokers.leader(shard), brokers.replicas(shard));
        MetadataResponsePartition::default()
            .with_partition_index(number)
            .with_error_code(if leader.is_some() { 0 } else { Error::LeaderNotAvailable.code() })
            .with_leader_id(leader.map_or(NO_BROKER, |leader| leader.id))
            .with_leader_epoch(LEADER_EPOCH)
            .with_replica_nodes(replicas.all)
            .with_isr_nodes(replicas.in_sync)
            .with_offline_replicas(replicas.offline)
    };
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(line.uuid(topic))
        .with_partitions((0..).zip(topic.partitions.iter()).map(partition).collect())
}

pub async fn find_coordinator(line: &Line, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    line.hang_up_if_cut_off();
    let brokers = Brokers::of(line);
    let find = |key: StrBytes| {
        let found = match request.key_type {
            0 | 1 => brokers.leader(line.client().shard_of_slot(&key)).cloned().ok_or(Refusal::NoLeader.into()),
            _ => fail(Error::InvalidRequest, "only groups and transactions have a coordinator"),
        };
        let coordinator = Coordinator::default().with_error_code(line.code(&found)).with_error_message(message(&found));
        let Broker { id, host, port } = found.unwrap_or(Broker { id: NO_BROKER, host: StrBytes::new(), port: -1 });
        coordinator.with_key(key).with_node_id(id).with_host(host).with_port(port)
    };
    if line.version() < 4 {
        let Coordinator { error_code, error_message, node_id, host, port, .. } = find(request.key);
        let response = FindCoordinatorResponse::default().with_error_code(error_code).with_error_message(error_message);
        return response.with_node_id(node_id).with_host(host).with_port(port);
    }
    FindCoordinatorResponse::default().with_coordinators(request.coordinator_keys.into_iter().map(find).collect())
}

pub async fn describe_cluster(line: &Line, request: DescribeClusterRequest) -> DescribeClusterResponse {
    const BROKERS: i8 = 1;
    let asked = if request.endpoint_type == BROKERS {
        line.check_login()
    } else {
        fail(Error::MismatchedEndpointType, "it has no controllers")
    };
    line.hang_up_if_cut_off();
    let brokers = Brokers::of(line);
    let list =
        |Broker { id, host, port }| DescribeClusterBroker::default().with_broker_id(id).with_host(host).with_port(port);
    DescribeClusterResponse::default()
        .with_error_code(line.code(&asked))
        .with_error_message(message(&asked))
        .with_cluster_authorized_operations(cluster_operations(line, request.include_cluster_authorized_operations))
        .with_cluster_id(cluster_id(line))
        .with_controller_id(brokers.controller())
        .with_brokers(brokers.all.into_iter().map(list).collect())
}

/// No partition ever leaves its shard.
pub async fn list_reassignments(_: &Line, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
