//! What operators ask about transactions and producers, and their abort.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::*;
use kafka_protocol::messages::*;

use super::brokers::Brokers;
use super::errors::{Failure, fail, message};
use super::line::{Line, placement, replied, text};
use crate::broker::{Reply, TxnSession, WriterView};
use crate::model::{Decider, Phase, Placement, ProducerFault, Verdict};

async fn writers(line: &Line, partition: Result<Placement, Failure>) -> Result<Vec<WriterView>, Failure> {
    let partition = partition?;
    replied!(line.tell(|client, token| client.list_writers(token, partition)).await, Reply::Writers(it) => it)
}

pub async fn describe_producers(line: &Line, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let describe = |writer: WriterView| {
        ProducerState::default()
            .with_producer_id(writer.producer.id.into())
            .with_producer_epoch(writer.producer.epoch.into())
            .with_last_sequence(writer.last_sequence.map_or(-1, u32::cast_signed))
            .with_last_timestamp(writer.last_used as i64)
            .with_coordinator_epoch(writer.coordinator_epoch.cast_signed())
            .with_current_txn_start_offset(writer.open.map_or(-1, |(_, first)| first as i64))
    };
    let (mut topics, mut seen) = (Vec::new(), BTreeSet::new());
    for wanted in &request.topics {
        let (topic, mut partitions) = (line.topic(&wanted.name).await, Vec::new());
        for &number in wanted.partition_indexes.iter().filter(|&&number| seen.insert((&wanted.name, number))) {
            let found = writers(line, placement(&topic, number)).await;
            let partition =
                PartitionResponse::default().with_partition_index(number).with_error_code(line.code(&found));
            let partition = partition.with_error_message(message(&found));
            partitions.push(partition.with_active_producers(found.into_iter().flatten().map(describe).collect()));
        }
        topics.push(TopicResponse::default().with_name(wanted.name.clone()).with_partitions(partitions));
    }
    DescribeProducersResponse::default().with_topics(topics)
}

pub async fn describe(line: &Line, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    for id in BTreeSet::from_iter(request.transactional_ids) {
        let found =
            replied!(line.ask(|client, token| client.session(token, &id)).await, Reply::Sessions(mut it) => it.pop());
        let found = found
            .and_then(|it| it.map_or_else(|| fail(Error::TransactionalIdNotFound, "no such transactional id"), Ok));
        let state = TransactionState::default().with_transactional_id(id).with_error_code(line.code(&found));
        states.push(if let Ok((_, session)) = found { described(state, &session) } else { state });
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

fn described(state: TransactionState, session: &TxnSession) -> TransactionState {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for partition in session.open.iter().flat_map(|open| open.partitions.values()) {
        topics.entry(&partition.topic).or_default().push(partition.number.cast_signed());
    }
    let topics = topics
        .into_iter()
        .map(|(name, numbers)| TopicData::default().with_topic(text(name).into()).with_partitions(numbers));
    state
        .with_transaction_state(session.phase().to_string().into())
        .with_transaction_timeout_ms(session.timeout.try_into().unwrap_or(i32::MAX))
        .with_transaction_start_time_ms(session.open.as_ref().map_or(-1, |open| open.started_at as i64))
        .with_producer_id(session.producer.id.into())
        .with_producer_epoch(session.producer.epoch)
        .with_topics(topics.collect())
}

pub async fn list(line: &Line, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let phase_of = |name: &str| Phase::ALL.into_iter().find(|phase| phase.to_string() == name);
    let phases =
        Phase::ALL.map(|phase| request.state_filters.iter().any(|it| phase_of(it) == Some(phase)).then_some(phase));
    let (producers, now) = (BTreeSet::from_iter(request.producer_id_filters), line.client().now());
    let is_wanted = |session: &TxnSession| {
        let age = session.open.as_ref().map_or(0, |open| now.saturating_sub(open.started_at));
        (request.state_filters.is_empty() || phases.contains(&Some(session.phase())))
            && (producers.is_empty() || producers.contains(&session.producer.id))
            && age as i64 > request.duration_filter
    };
    let mut states = Vec::new();
    let list = async {
        line.check_login()?;
        for shard in Brokers::of(line).own_shards(line.client().shards())? {
            let all = line.ask(|client, token| client.list_sessions(token, shard)).await;
            let all = replied!(all, Reply::Sessions(it) => it)?;
            states.extend(all.into_iter().filter(|(_, session)| is_wanted(session)).map(|(id, session)| {
                list_transactions_response::TransactionState::default()
                    .with_transactional_id(text(&id).into())
                    .with_producer_id(session.producer.id.into())
                    .with_transaction_state(session.phase().to_string().into())
            }));
        }
        Ok(())
    };
    let code = line.code(&list.await);
    let unknown = request.state_filters.iter().filter(|name| phase_of(name).is_none()).cloned().collect();
    ListTransactionsResponse::default()
        .with_error_code(code)
        .with_unknown_state_filters(unknown)
        .with_transaction_states(states)
}

/// Kafka writes the marker into the one partition. Here the whole transaction is aborted, so that it cannot be torn.
pub async fn abort(line: &Line, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut markers = Vec::new();
    for marker in &request.markers {
        let mut topics = Vec::new();
        for wanted in &marker.topics {
            let (topic, mut partitions) = (line.topic(&wanted.name).await, Vec::new());
            for &number in &wanted.partition_indexes {
                let code = line.code(&abort_in(line, marker, placement(&topic, number)).await);
                partitions.push(
                    WritableTxnMarkerPartitionResult::default().with_partition_index(number).with_error_code(code),
                );
            }
            topics.push(
                WritableTxnMarkerTopicResult::default().with_name(wanted.name.clone()).with_partitions(partitions),
            );
        }
        markers.push(WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics));
    }
    WriteTxnMarkersResponse::default().with_markers(markers)
}

async fn abort_in(
    line: &Line,
    marker: &WritableTxnMarker,
    partition: Result<Placement, Failure>,
) -> Result<Reply, Failure> {
    if marker.transaction_result {
        return fail(Error::InvalidRequest, "only its producer can commit a transaction");
    }
    let writer = writers(line, partition).await?.into_iter().find(|writer| writer.producer.id == marker.producer_id.0);
    let writer = writer.ok_or(ProducerFault::IllegalState)?;
    if marker.producer_epoch != writer.producer.epoch {
        return Err(ProducerFault::Fenced.into());
    }
    if marker.coordinator_epoch < writer.coordinator_epoch.cast_signed() {
        return fail(Error::TransactionCoordinatorFenced, "the marker is of an earlier coordinator");
    }
    let (txn, _) = writer.open.ok_or(ProducerFault::IllegalState)?;
    line.ask(|client, token| client.decide(token, "", txn, Verdict::Rollback, Decider::Operator)).await
}
