//! Which APIs there are, in which versions, and who handles each.

use std::ops::RangeInclusive;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::codec::Reader;
use super::line::{Head, Line};
use super::{
    configs, fetch, group_admin, groups, metadata, offsets, positions, sasl, topics, transaction_admin, transactions,
};

/// It ends with what writes the response.
pub type Handler = LocalBoxFuture<'static, Box<dyn FnOnce(&mut Vec<u8>)>>;

macro_rules! apis {
    ($($api:ident $versions:expr $(=> $handle:path)?,)*) => {
        const VERSIONS: &[(ApiKey, RangeInclusive<i16>)] = &[$((ApiKey::$api, $versions),)*];

        fn plain_handler(line: Line, body: &[u8]) -> Option<Handler> {
            match line.head.api {
                $($(ApiKey::$api => decoded(line, body, $handle),)?)*
                _ => None,
            }
        }
    };
}

// The versions are those of Kafka 4.0. Old librdkafka compresses only if `Produce` starts at 0, which is then refused.
apis! {
    Produce 0..=12,
    Fetch 4..=17,
    JoinGroup 0..=9,
    ApiVersions 0..=4 => api_versions,
    SaslHandshake 0..=1 => sasl::handshake,
    SaslAuthenticate 0..=2 => sasl::authenticate,
    Metadata 0..=13 => metadata::metadata,
    FindCoordinator 0..=6 => metadata::find_coordinator,
    DescribeCluster 0..=2 => metadata::describe_cluster,
    ListPartitionReassignments 0..=0 => metadata::list_reassignments,
    ListOffsets 1..=10 => positions::list_offsets,
    OffsetForLeaderEpoch 2..=4 => positions::offset_for_leader_epoch,
    DeleteRecords 0..=2 => positions::delete_records,
    SyncGroup 0..=5 => groups::sync,
    Heartbeat 0..=4 => groups::heartbeat,
    LeaveGroup 0..=5 => groups::leave,
    OffsetCommit 2..=9 => offsets::commit,
    TxnOffsetCommit 0..=5 => offsets::commit_in_transaction,
    OffsetFetch 1..=9 => offsets::fetch,
    DescribeGroups 0..=6 => group_admin::describe,
    ListGroups 0..=5 => group_admin::list,
    DeleteGroups 0..=2 => group_admin::delete,
    OffsetDelete 0..=0 => group_admin::delete_offsets,
    InitProducerId 0..=5 => transactions::init_producer,
    AddPartitionsToTxn 0..=3 => transactions::add_partitions,
    AddOffsetsToTxn 0..=4 => transactions::add_offsets,
    EndTxn 0..=5 => transactions::end,
    DescribeProducers 0..=0 => transaction_admin::describe_producers,
    DescribeTransactions 0..=0 => transaction_admin::describe,
    ListTransactions 0..=1 => transaction_admin::list,
    WriteTxnMarkers 1..=1 => transaction_admin::abort,
    CreateTopics 2..=7 => topics::create,
    DeleteTopics 1..=6 => topics::delete,
    CreatePartitions 0..=3 => topics::add_partitions,
    DescribeConfigs 1..=4 => configs::describe,
    AlterConfigs 0..=2 => configs::replace,
    IncrementalAlterConfigs 0..=1 => configs::alter,
}

pub fn supports(api: ApiKey, version: i16) -> bool {
    VERSIONS.iter().any(|(known, versions)| *known == api && versions.contains(&version))
}

/// Most are small, as their decoder reserves room for a list by its count.
pub fn frame_limit(key: i16) -> usize {
    match ApiKey::try_from(key) {
        Ok(ApiKey::Produce) => 100 << 20,
        Ok(ApiKey::Fetch | ApiKey::SyncGroup) => 4 << 20,
        _ => 1 << 20,
    }
}

/// None if the request is malformed.
pub fn handler(line: Line, client_id: &str, body: Reader<'_>) -> Option<Handler> {
    match line.head.api {
        ApiKey::Fetch => fetch::handler(line, body),
        ApiKey::JoinGroup => {
            let client_id = groups::client_name(client_id);
            decoded(line, body.rest, async move |line, request| groups::join(line, client_id, request).await)
        }
        _ => plain_handler(line, body.rest),
    }
}

fn decoded<Request: Decodable + 'static, Response: Encodable + 'static>(
    line: Line,
    mut body: &[u8],
    handle: impl AsyncFnOnce(&Line, Request) -> Response + 'static,
) -> Option<Handler> {
    let request = Request::decode(&mut body, line.version()).ok()?;
    let handler = async move {
        let (response, head) = (handle(&line, request).await, line.head);
        let response = (!line.is_hung_up()).then_some(response);
        Box::new(move |out: &mut Vec<u8>| response.iter().for_each(|response| respond(head, response, out))) as Box<_>
    };
    Some(handler.boxed_local())
}

fn respond(head: Head, response: &impl Encodable, out: &mut Vec<u8>) {
    head.respond(out, |body| response.encode(body.out, head.version).expect("it has only what its version has"));
}

fn listed() -> ApiVersionsResponse {
    let list = |(api, versions): &(ApiKey, RangeInclusive<i16>)| {
        ApiVersion::default()
            .with_api_key(*api as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    };
    ApiVersionsResponse::default().with_api_keys(VERSIONS.iter().map(list).collect())
}

async fn api_versions(line: &Line, _: ApiVersionsRequest) -> ApiVersionsResponse {
    const FEATURE: &str = "transaction.version";
    // Clients before version 4 fail on a feature that starts at 0.
    let supported =
        SupportedFeatureKey::default().with_name(FEATURE.into()).with_min_version((line.version() < 4).into());
    let finalized = FinalizedFeatureKey::default().with_name(FEATURE.into()).with_min_version_level(2);
    listed()
        .with_supported_features(vec![supported.with_max_version(2)])
        .with_finalized_features_epoch(0)
        .with_finalized_features(vec![finalized.with_max_version_level(2)])
}

/// In the first version, which every client reads. It then asks again in one that is listed.
pub fn refuse_api_versions(correlation: i32, out: &mut Vec<u8>) {
    let response = listed().with_error_code(ResponseError::UnsupportedVersion.code());
    respond(Head { api: ApiKey::ApiVersions, version: 0, correlation }, &response, out);
}
