//! Where things are: all on this broker, at the address that the client dialled.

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

use super::errors::{Failure, fail, message};
use super::line::{Line, text};
use super::{LEADER_EPOCH, NODE_ID};
use crate::broker::Client;
use crate::model::{Refusal, Topic};

const NODE: BrokerId = BrokerId(NODE_ID);

// Everybody may do all. There is a bit for each operation that applies to such a resource.
const TOPIC_OPERATIONS: i32 = 0b0_1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
pub const GROUP_OPERATIONS: i32 = 0b0_1101_0100_1000;

pub fn operations_if(is_asked_for: bool, operations: i32) -> i32 {
    if is_asked_for { operations } else { i32::MIN }
}

fn cluster_id(line: &Line) -> StrBytes {
    BASE64_URL_SAFE_NO_PAD.encode([*b"halfpipe", line.client(Client::identity).to_be_bytes()].concat()).into()
}

pub async fn metadata(line: &Line, request: MetadataRequest) -> MetadataResponse {
    let mut topics = Vec::new();
    match request.topics.filter(|topics| !topics.is_empty() || line.version() > 0) {
        Some(mut wanted) => {
            let mut seen = BTreeSet::new();
            wanted.retain(|it| seen.insert(it.name.clone().filter(|name| !name.is_empty()).ok_or(it.topic_id)));
            for MetadataRequestTopic { name, topic_id, .. } in wanted {
                let topic = match name.as_deref().filter(|name| !name.is_empty() || topic_id.is_nil()) {
                    Some(name) => find(line, name, request.allow_auto_topic_creation).await,
                    None => line.topic_by_id(topic_id).await,
                };
                let name = name.or((line.version() < 12).then(TopicName::default));
                let missing = MetadataResponseTopic::default().with_name(name).with_topic_id(topic_id);
                topics.push(topic.as_ref().map_or(missing, |it| describe(line, it)).with_error_code(line.code(&topic)));
            }
        }
        None => topics.extend(line.shared.client.all_topics().await.iter().flatten().map(|it| describe(line, it))),
    }
    let operations = operations_if(request.include_topic_authorized_operations, TOPIC_OPERATIONS);
    topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = operations);
    let broker = MetadataResponseBroker::default().with_node_id(NODE).with_host(line.shared.host.clone());
    MetadataResponse::default()
        .with_brokers(vec![broker.with_port(line.shared.port)])
        .with_cluster_id(Some(cluster_id(line)))
        .with_controller_id(NODE)
        .with_cluster_authorized_operations(operations_if(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
        .with_topics(topics)
}

async fn find(line: &Line, name: &str, may_create: bool) -> Result<Rc<Topic>, Failure> {
    match line.current_topic(name, false).await {
        Err(Failure::Refused(Refusal::UnknownTopic(_))) if may_create => line.current_topic(name, true).await,
        found => found,
    }
}

fn describe(line: &Line, topic: &Topic) -> MetadataResponseTopic {
    let partition = MetadataResponsePartition::default().with_leader_id(NODE).with_leader_epoch(LEADER_EPOCH);
    let partition = partition.with_replica_nodes(vec![NODE]).with_isr_nodes(vec![NODE]);
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(line.uuid(topic))
        .with_partitions(
            (0..topic.partitions.len() as i32).map(|it| partition.clone().with_partition_index(it)).collect(),
        )
}

pub async fn find_coordinator(line: &Line, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let found = match request.key_type {
        0 | 1 => Ok((NODE, line.shared.host.clone(), line.shared.port)),
        _ => fail(Error::InvalidRequest, "only groups and transactions have a coordinator"),
    };
    let (code, cause) = (line.code(&found), message(&found));
    let (node, host, port) = found.unwrap_or((BrokerId(-1), StrBytes::new(), -1));
    if line.version() < 4 {
        let response = FindCoordinatorResponse::default().with_error_code(code).with_error_message(cause);
        return response.with_node_id(node).with_host(host).with_port(port);
    }
    let coordinator = Coordinator::default().with_error_code(code).with_error_message(cause);
    let coordinator = coordinator.with_node_id(node).with_host(host).with_port(port);
    let all = request.coordinator_keys.into_iter().map(|key| coordinator.clone().with_key(key));
    FindCoordinatorResponse::default().with_coordinators(all.collect())
}

pub async fn describe_cluster(line: &Line, request: DescribeClusterRequest) -> DescribeClusterResponse {
    const BROKERS: i8 = 1;
    let asked = if request.endpoint_type == BROKERS {
        Ok(())
    } else {
        fail(Error::MismatchedEndpointType, "it has no controllers")
    };
    let broker = DescribeClusterBroker::default().with_broker_id(NODE).with_host(line.shared.host.clone());
    DescribeClusterResponse::default()
        .with_error_code(line.code(&asked))
        .with_error_message(message(&asked))
        .with_cluster_authorized_operations(operations_if(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
        .with_cluster_id(cluster_id(line))
        .with_controller_id(NODE)
        .with_brokers(vec![broker.with_port(line.shared.port)])
}

/// No partition ever moves.
pub async fn list_reassignments(_: &Line, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
