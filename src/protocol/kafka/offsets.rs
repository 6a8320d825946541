//! A group's offsets: committing them, alone or in a transaction, and reading them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::errors::{Failure, fail};
use super::groups::identity;
use super::line::{Line, placement, replied, text, unless_leader_lost};
use super::transactions::speaker;
use crate::broker::{Committed, Committer, Enlist, GroupOffset, Identity, Reply, Speaker, Within};
use crate::model::{PartitionId, Refusal, limits};

/// For each topic, something for each partition's number.
type ByTopic<T> = Vec<(TopicName, Vec<(i32, T)>)>;

/// A negative offset says that there is none.
fn committed(offset: i64, leader_epoch: i32, metadata: Option<StrBytes>) -> Result<Option<Committed>, Failure> {
    let metadata: Option<Box<str>> = metadata.filter(|it| !it.is_empty()).map(|it| it.as_str().into());
    if metadata.as_ref().is_some_and(|it| it.len() > limits::OFFSET_METADATA_BYTES) {
        return fail(
            Error::OffsetMetadataTooLarge,
            format!("an offset's metadata has at most {} bytes", limits::OFFSET_METADATA_BYTES),
        );
    }
    Ok(offset.try_into().ok().map(|offset| Committed {
        offset,
        leader_epoch: Some(leader_epoch).filter(|&it| it >= 0),
        metadata,
    }))
}

/// The two requests that commit have the same fields in types of their own.
macro_rules! commit_with {
    ($line:ident, $request:ident, $by:expr, $topic:ident, $partition:ident) => {{
        let who =
            identity(&$request.member_id, $request.group_instance_id.as_ref(), $request.generation_id_or_member_epoch);
        let offsets = $request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter();
            let read = partitions.map(|it| {
                (it.partition_index, committed(it.committed_offset, it.committed_leader_epoch, it.committed_metadata))
            });
            (topic.name, read.collect())
        });
        let codes = commit_all($line, &$request.group_id, who, $by, offsets.collect()).await;
        let partition = |(number, code)| $partition::default().with_partition_index(number).with_error_code(code);
        let topic = |(name, codes): (_, Vec<_>)| {
            $topic::default().with_name(name).with_partitions(codes.into_iter().map(partition).collect())
        };
        codes.into_iter().map(topic).collect()
    }};
}

pub async fn commit(line: &Line, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let topics = commit_with!(line, request, Ok(None), OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    OffsetCommitResponse::default().with_topics(topics)
}

pub async fn commit_in_transaction(line: &Line, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let by = speaker(line, &request.transactional_id, request.producer_id, request.producer_epoch).map(Some);
    let topics = commit_with!(line, request, by, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
    TxnOffsetCommitResponse::default().with_topics(topics)
}

async fn commit_all(
    line: &Line,
    group: &str,
    identity: Identity,
    by: Result<Option<Speaker<'_>>, Failure>,
    wanted: ByTopic<Result<Option<Committed>, Failure>>,
) -> ByTopic<i16> {
    let (mut offsets, mut checked) = (Vec::new(), Vec::new());
    for (name, partitions) in wanted {
        let topic = line.topic(&name).await;
        let check = |(number, committed): (i32, Result<_, _>)| {
            let offset = placement(&topic, number).and_then(|placement| Ok((placement.id, committed?)));
            (number, offset.map(|offset| offsets.push(offset)))
        };
        checked.push((name, Vec::from_iter(partitions.into_iter().map(check))));
    }
    let code = line.code(&store(line, group, identity, by, offsets).await);
    let code_of = |(number, own): (i32, Result<(), _>)| (number, if own.is_ok() { code } else { line.code(&own) });
    checked.into_iter().map(|(name, partitions)| (name, partitions.into_iter().map(code_of).collect())).collect()
}

async fn store(
    line: &Line,
    group: &str,
    identity: Identity,
    by: Result<Option<Speaker<'_>>, Failure>,
    offsets: Vec<(PartitionId, Option<Committed>)>,
) -> Result<Reply, Failure> {
    let shard = line.client().shard_of_group(group)?;
    let within = match by?.map(|by| Enlist::for_write(by, &[], Some(shard))) {
        None => None,
        Some(enlist) if line.client().is_local(&enlist) => Some(Within::Local(enlist.by)),
        Some(enlist) => Some(
            replied!(line.tell(|client, token| client.enlist(token, enlist)).await, Reply::Ticket(it) => Within::Remote(it))?,
        ),
    };
    let committer = Committer::Member { group: group.into(), identity, in_transaction: within.is_some() };
    line.shared.has_committed.set(within.is_none());
    line.ask(|client, token| client.commit_offsets(token, (group, Some(committer)), within, offsets)).await
}

/// The versions for one group and for many have the same fields in types of their own.
macro_rules! fetch_with {
    ($line:ident, $group:expr, $topics:expr, $stable:expr, $topic:ident, $partition:ident) => {{
        let wanted = $topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
        let found = fetch_all($line, &$group, wanted).await;
        let partition = |(number, found): (i32, Option<GroupOffset>)| {
            let (code, Committed { offset, leader_epoch, metadata }) = told($line, found, $stable);
            let partition = $partition::default().with_partition_index(number).with_error_code(code);
            let partition = partition
                .with_committed_offset(offset.cast_signed())
                .with_metadata(Some(text(metadata.as_deref().unwrap_or(""))));
            partition.with_committed_leader_epoch(leader_epoch.unwrap_or(-1))
        };
        let topic = |(name, found): (_, Vec<_>)| {
            $topic::default().with_name(name).with_partitions(found.into_iter().map(partition).collect())
        };
        ($line.code(&found), found.unwrap_or_default().into_iter().map(topic).collect())
    }};
}

pub async fn fetch(line: &Line, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let stable = request.require_stable;
    if line.version() < 8 {
        let (code, topics) = fetch_with!(
            line,
            request.group_id,
            request.topics,
            stable,
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        );
        // The first version has no place for the error, and would seem to say that there are no offsets.
        if line.version() < 2 && code == Error::NotCoordinator.code() {
            line.hang_up(Refusal::NoLeader);
        }
        return OffsetFetchResponse::default().with_error_code(code).with_topics(topics);
    }
    let mut groups = Vec::new();
    for (id, topics) in BTreeMap::from_iter(request.groups.into_iter().map(|group| (group.group_id, group.topics))) {
        let (code, topics) =
            fetch_with!(line, id, topics, stable, OffsetFetchResponseTopics, OffsetFetchResponsePartitions);
        groups.push(OffsetFetchResponseGroup::default().with_group_id(id).with_error_code(code).with_topics(topics));
    }
    OffsetFetchResponse::default().with_groups(groups)
}

fn told(line: &Line, found: Option<GroupOffset>, must_be_stable: bool) -> (i16, Committed) {
    let none = Committed::at((-1_i64).cast_unsigned());
    match found {
        Some(found) if found.is_unstable && must_be_stable => {
            (line.code::<()>(&Err(Refusal::UnstableOffset.into())), none)
        }
        found => (0, found.and_then(|found| found.committed).unwrap_or(none)),
    }
}

/// In the `wanted` partitions, or else in all where the group has one. A partition that does not exist has none.
async fn fetch_all(
    line: &Line,
    group: &str,
    wanted: Option<Vec<(TopicName, Vec<i32>)>>,
) -> Result<ByTopic<Option<GroupOffset>>, Failure> {
    let (mut places, mut seen) = (ByTopic::new(), std::collections::BTreeSet::new());
    for (name, numbers) in wanted.iter().flatten() {
        let topic = unless_leader_lost(line.topic(name).await)?;
        let numbers = numbers.iter().filter(|&&number| seen.insert((name, number)));
        places.push((
            name.clone(),
            numbers.map(|&number| (number, placement(&topic, number).ok().map(|it| it.id))).collect(),
        ));
    }
    let ids = wanted
        .as_ref()
        .map(|_| places.iter().flat_map(|(_, partitions)| partitions).filter_map(|(_, id)| *id).collect());
    let found = replied!(line.ask(|client, token| client.group_offsets(token, group, ids)).await, Reply::GroupOffsets(it) => it)?;
    let mut found: BTreeMap<_, _> = found.into_iter().map(|it| (it.partition, it)).collect();
    if wanted.is_none() {
        let topics = line.tell(|client, token| client.look_up_topics_of(token, found.keys().copied().collect())).await;
        for topic in replied!(topics, Reply::Topics(it) => it)? {
            let own = (0..).zip(topic.partitions.iter()).filter(|(_, it)| found.contains_key(&it.id));
            places.push((text(&topic.name).into(), own.map(|(number, it)| (number, Some(it.id))).collect()));
        }
    }
    let mut look_up = |(number, id): (i32, Option<PartitionId>)| (number, id.and_then(|id| found.remove(&id)));
    Ok(places
        .into_iter()
        .map(|(name, partitions)| (name, partitions.into_iter().map(&mut look_up).collect()))
        .collect())
}
