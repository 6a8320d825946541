//! Where partitions start and end, where a time lies in them, and moving their starts.

use std::rc::Rc;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::*;

use super::LEADER_EPOCH;
use super::errors::{Failure, fail};
use super::line::{Line, placement, replied};
use crate::broker::{Bounds, Reader, Reply};
use crate::model::{Millis, Placement, Refusal, Topic};

const AT_ONCE: usize = 64;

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

/// The answers for each topic. Several partitions are asked at a time, as each may wait for a write or for a majority.
async fn for_each_partition<'a, Wanted: 'a, Answer>(
    line: &Line,
    wanted: impl Iterator<Item = (&'a TopicName, &'a Vec<Wanted>)>,
    answer: impl AsyncFn(&Result<Rc<Topic>, Failure>, &Wanted) -> Answer,
) -> Vec<Vec<Answer>> {
    let mut topics = Vec::new();
    for (name, partitions) in wanted {
        topics.push((line.topic(name).await, partitions));
    }
    let all = topics.iter().flat_map(|(topic, partitions)| partitions.iter().map(|it| answer(topic, it)));
    let mut answers = stream::iter(all).buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter();
    topics.iter().map(|(_, partitions)| answers.by_ref().take(partitions.len()).collect()).collect()
}

pub async fn list_offsets(line: &Line, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let reader = if request.isolation_level == 0 { Reader::Uncommitted } else { Reader::Committed };
    let wanted = request.topics.iter().map(|it| (&it.name, &it.partitions));
    let answers = for_each_partition(line, wanted, async |topic, it| {
        let found = find(line, placement(topic, it.partition_index), it.timestamp, reader).await;
        let response = ListOffsetsPartitionResponse::default().with_error_code(line.code(&found));
        let (offset, timestamp) = found.ok().flatten().unzip();
        response
            .with_partition_index(it.partition_index)
            .with_offset(offset.map_or(-1, |offset| offset as i64))
            .with_timestamp(timestamp.flatten().map_or(-1, |time| time as i64))
            .with_leader_epoch(offset.filter(|_| line.version() >= 4).map_or(-1, |_| LEADER_EPOCH))
    });
    let topics = answers.await.into_iter().zip(request.topics).map(|(partitions, wanted)| {
        ListOffsetsTopicResponse::default().with_name(wanted.name).with_partitions(partitions)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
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
    let wanted = request.topics.iter().map(|it| (&it.topic, &it.partitions));
    let answers = for_each_partition(line, wanted, async |topic, it| {
        let bounds = bounds(line, placement(topic, it.partition)).await;
        let end = EpochEndOffset::default().with_partition(it.partition).with_error_code(line.code(&bounds));
        match bounds {
            Ok(bounds) => end.with_leader_epoch(LEADER_EPOCH).with_end_offset(bounds.end as i64),
            Err(_) => end,
        }
    });
    let topics = answers.await.into_iter().zip(request.topics).map(|(partitions, wanted)| {
        OffsetForLeaderTopicResult::default().with_topic(wanted.topic).with_partitions(partitions)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

pub async fn delete_records(line: &Line, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let wanted = request.topics.iter().map(|it| (&it.name, &it.partitions));
    let answers = for_each_partition(line, wanted, async |topic, it| {
        let bounds = trim(line, topic, it.partition_index, it.offset).await;
        DeleteRecordsPartitionResult::default()
            .with_partition_index(it.partition_index)
            .with_error_code(line.code(&bounds))
            .with_low_watermark(bounds.map_or(-1, |it| it.start as i64))
    });
    let topics = answers.await.into_iter().zip(request.topics).map(|(partitions, wanted)| {
        DeleteRecordsTopicResult::default().with_name(wanted.name).with_partitions(partitions)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

async fn trim(line: &Line, topic: &Result<Rc<Topic>, Failure>, number: i32, offset: i64) -> Result<Bounds, Failure> {
    let partition = placement(topic, number)?;
    if topic.as_ref().is_ok_and(|topic| topic.retention.compact && topic.retention.time.is_none()) {
        return fail(Error::PolicyViolation, "the topic's cleanup.policy does not delete");
    }
    let to = (offset != LATEST).then(|| u64::try_from(offset)).transpose().or(Err(Refusal::OffsetOutOfRange))?;
    line.tell(|client, token| client.trim(token, partition, to)).await?;
    bounds(line, Ok(partition)).await
}
