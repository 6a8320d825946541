//! A producer's calls to its coordinator.

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::*;

use super::errors::{Failure, fail};
use super::line::{Line, named, replied};
use super::session::Fault;
use crate::broker::{Enlist, Reply, Speaker};
use crate::model::{Millis, Outcome, ProducerEpoch, ProducerFault, Refusal, TxnVersion};

pub fn speaker<'a>(line: &Line, id: &'a str, producer: ProducerId, epoch: i16) -> Result<Speaker<'a>, Failure> {
    // Only `EndTxn` and `TxnOffsetCommit` come so far.
    let version = if line.version() >= 5 { TxnVersion::Two } else { TxnVersion::One };
    Ok(line.client().speaker(id, ProducerEpoch { id: producer.0, epoch }, version)?)
}

pub async fn init_producer(line: &Line, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let current = ProducerEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let reply = match &request.transactional_id {
        None => match line.tell(|client, token| client.new_producer(token)).await {
            // It has no coordinator to look for.
            Err(failure) if failure.is_leader_lost() => fail(Error::CoordinatorLoadInProgress, failure.to_string()),
            reply => reply,
        },
        Some(_) if (current.id < 0) != (current.epoch < 0) => {
            fail(Error::InvalidRequest, "give a producer id and an epoch, or neither")
        }
        Some(id) => {
            let (timeout, current) =
                (request.transaction_timeout_ms.max(0) as Millis, Some(current).filter(|it| it.id >= 0));
            line.ask(|client, token| client.init_producer(token, id, timeout, current)).await
        }
    };
    let (code, producer) = (line.code(&reply), going_on(reply));
    InitProducerIdResponse::default()
        .with_error_code(code)
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
}

pub async fn add_partitions(line: &Line, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let (wanted, mut topics) = (&request.v3_and_below_topics, Vec::new());
    for topic in wanted {
        topics.push(line.topic(&topic.name).await);
    }
    let all = wanted
        .iter()
        .zip(&topics)
        .flat_map(|(wanted, topic)| wanted.partitions.iter().map(|&number| named(topic, number)));
    let add = async {
        let Ok(partitions) = all.collect() else {
            return fail(Error::OperationNotAttempted, "another partition does not exist");
        };
        let (producer, epoch) = (request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
        let by = speaker(line, &request.v3_and_below_transactional_id, producer, epoch)?;
        line.tell(|client, token| client.enlist(token, Enlist { by, adds: true, partitions, group: None })).await
    };
    let code = line.code(&add.await);
    let results = wanted.iter().zip(&topics).map(|(wanted, topic)| {
        let result = |&number: &i32| {
            let own = Some(line.code(&named(topic, number))).filter(|&own| own != 0);
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(number)
                .with_partition_error_code(own.unwrap_or(code))
        };
        let partitions = wanted.partitions.iter().map(result).collect();
        AddPartitionsToTxnTopicResult::default().with_name(wanted.name.clone()).with_results_by_partition(partitions)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

pub async fn add_offsets(line: &Line, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let add = async {
        let by = speaker(line, &request.transactional_id, request.producer_id, request.producer_epoch)?;
        let group = Some(line.client().shard_of_group(&request.group_id)?);
        line.tell(|client, token| {
            client.enlist(token, Enlist { by, adds: true, partitions: Default::default(), group })
        })
        .await
    };
    AddOffsetsToTxnResponse::default().with_error_code(line.code(&add.await))
}

pub async fn end(line: &Line, request: EndTxnRequest) -> EndTxnResponse {
    let outcome = if request.committed { Outcome::Committed } else { Outcome::RolledBack };
    let reply = match speaker(line, &request.transactional_id, request.producer_id, request.producer_epoch) {
        Ok(by) => line.tell(|client, token| client.end_opened_transaction(token, by, outcome)).await,
        Err(failure) => Err(failure),
    };
    // A client that is alive and means it comes back on a new connection. One that has given this request up does not.
    if let Err(failure @ Failure::Refused(Refusal::Producer(ProducerFault::OldConnection))) = &reply {
        line.shared.fault.set(Some(Fault::Refused(failure.to_string())));
    }
    let (code, producer) = (line.code(&reply), going_on(reply));
    EndTxnResponse::default()
        .with_error_code(code)
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
}

fn going_on(reply: Result<Reply, Failure>) -> ProducerEpoch {
    replied!(reply, Reply::Producer(producer) => producer).unwrap_or(ProducerEpoch::NONE)
}
