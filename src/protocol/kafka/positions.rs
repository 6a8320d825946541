//! Where partitions start and end, where a time lies in them, and moving their starts.

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::*;

use super::LEADER_EPOCH;
use super::errors::{Failure, fail};
use super::line::{Line, placement, replied};
use crate::broker::{Bounds, Reader, Reply};
use crate::model::{Millis, Placement, Refusal};

// What may stand in place of a timestamp.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const GREATEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

async fn bounds(line: &Line, partition: Result<Placement, Failure>) -> Result<Bounds, Failure> {
    let partition = partition?;
    let asked = line.tell(|client, token| client.bounds(token, partition)).await;
    Ok(replied!(asked, Reply::Bounds(mut all) => all.remove(0))??)
}

pub async fn list_offsets(line: &Line, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let reader = if request.isolation_level == 0 { Reader::Uncommitted } else { Reader::Committed };
    let mut topics = Vec::new();
    for wanted in request.topics {
        let (topic, mut partitions) = (line.topic(&wanted.name).await, Vec::new());
        for it in wanted.partitions {
            let found = find(line, placement(&topic, it.partition_index), it.timestamp, reader).await;
            let response = ListOffsetsPartitionResponse::default().with_error_code(line.code(&found));
            let (offset, timestamp) = found.ok().flatten().unzip();
            let response = response
                .with_partition_index(it.partition_index)
                .with_offset(offset.map_or(-1, |offset| offset as i64))
                .with_timestamp(timestamp.flatten().map_or(-1, |time| time as i64))
                .with_leader_epoch(offset.filter(|_| line.version() >= 4).map_or(-1, |_| LEADER_EPOCH));
            partitions.push(response);
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(wanted.name).with_partitions(partitions));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn find(
    line: &Line,
    partition: Result<Placement, Failure>,
    timestamp: i64,
    reader: Reader,
) -> Result<Option<(u64, Option<Millis>)>, Failure> {
    let (bounds, partition) = (bounds(line, partition.clone()).await?, partition?);
    let since = match timestamp {
        LATEST => return Ok(Some((bounds.end_for(reader), None))),
        EARLIEST | EARLIEST_LOCAL => return Ok(Some((bounds.start, None))),
        LATEST_TIERED => return Ok(None),
        GREATEST_TIMESTAMP => None,
        ..0 => return fail(Error::UnsupportedVersion, format!("{timestamp} is no timestamp")),
        _ => Some(timestamp as Millis),
    };
    let found = replied!(line.tell(|client, token| client.seek_timestamp(token, partition, since)).await, Reply::Stamped(it) => it)?;
    Ok(found.filter(|&(offset, _)| offset < bounds.end_for(reader)).map(|(offset, time)| (offset, Some(time))))
}

pub async fn offset_for_leader_epoch(
    line: &Line,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut topics = Vec::new();
    for wanted in request.topics {
        let (topic, mut partitions) = (line.topic(&wanted.topic).await, Vec::new());
        for it in wanted.partitions {
            let bounds = bounds(line, placement(&topic, it.partition)).await;
            let end = EpochEndOffset::default().with_partition(it.partition).with_error_code(line.code(&bounds));
            partitions.push(match bounds {
                Ok(bounds) => end.with_leader_epoch(LEADER_EPOCH).with_end_offset(bounds.end as i64),
                Err(_) => end,
            });
        }
        topics.push(OffsetForLeaderTopicResult::default().with_topic(wanted.topic).with_partitions(partitions));
    }
    OffsetForLeaderEpochResponse::default().with_topics(topics)
}

pub async fn delete_records(line: &Line, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut topics = Vec::new();
    for wanted in request.topics {
        let (topic, mut partitions) = (line.topic(&wanted.name).await, Vec::new());
        for it in wanted.partitions {
            let trim = async {
                let partition = placement(&topic, it.partition_index)?;
                if topic.as_ref().is_ok_and(|topic| topic.retention.compact && topic.retention.time.is_none()) {
                    return fail(Error::PolicyViolation, "the topic's cleanup.policy does not delete");
                }
                let to = (it.offset != LATEST)
                    .then(|| u64::try_from(it.offset))
                    .transpose()
                    .or(Err(Refusal::OffsetOutOfRange))?;
                line.tell(|client, token| client.trim(token, partition, to)).await?;
                bounds(line, Ok(partition)).await
            };
            let bounds = trim.await;
            let result = DeleteRecordsPartitionResult::default().with_partition_index(it.partition_index);
            partitions.push(
                result.with_error_code(line.code(&bounds)).with_low_watermark(bounds.map_or(-1, |it| it.start as i64)),
            );
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(wanted.name).with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}
