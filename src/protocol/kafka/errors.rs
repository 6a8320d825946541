//! Which of Kafka's errors a refusal is. Clients decide by that whether to retry, to abort or to give up.

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::model::{GroupFault, ProducerFault, Refusal, Resource};

#[derive(Clone, Debug)]
pub enum Failure {
    Refused(Refusal),
    /// What only this protocol has, with its cause.
    Own(Error, String),
}

impl<T: Into<Refusal>> From<T> for Failure {
    fn from(refusal: T) -> Self {
        Self::Refused(refusal.into())
    }
}

pub fn fail<T>(error: Error, cause: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Own(error, cause.into()))
}

/// For a result's `error_message`.
pub fn message<T>(result: &Result<T, Failure>) -> Option<StrBytes> {
    result.as_ref().err().map(|failure| failure.to_string().into())
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Own(_, cause) => cause.fmt(f),
        }
    }
}

impl Failure {
    pub fn is_leader_lost(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.is_leader_lost())
    }

    pub fn error(&self, api: ApiKey, version: i16) -> Error {
        let refusal = match self {
            Self::Own(error, _) => return *error,
            Self::Refused(refusal) => refusal,
        };
        match refusal {
            Refusal::IllegalName { kind: "topic", .. } => Error::InvalidTopicException,
            Refusal::IllegalName { kind: "group", .. } => Error::InvalidGroupId,
            Refusal::IllegalMessage(_) => Error::InvalidRecord,
            Refusal::CorruptMessage(_) => Error::CorruptMessage,
            Refusal::TooLarge { .. } => Error::MessageTooLarge,
            Refusal::UnknownTopic(_) | Refusal::TopicDeleted => Error::UnknownTopicOrPartition,
            Refusal::WrongLogin => Error::SaslAuthenticationFailed,
            Refusal::Denied { resource: Some(Resource::Topic), .. } => Error::TopicAuthorizationFailed,
            Refusal::Denied { resource: Some(Resource::Group), .. } => Error::GroupAuthorizationFailed,
            Refusal::Denied { resource: Some(Resource::TransactionalId), .. } => {
                Error::TransactionalIdAuthorizationFailed
            }
            Refusal::NoLogin if matches!(api, ApiKey::Metadata | ApiKey::Produce | ApiKey::Fetch) => {
                Error::TopicAuthorizationFailed
            }
            Refusal::Denied { resource: None, .. } | Refusal::NoLogin => Error::ClusterAuthorizationFailed,
            Refusal::DiskFull => Error::KafkaStorageError,
            Refusal::Full { .. } => match api {
                ApiKey::Produce => Error::KafkaStorageError,
                ApiKey::JoinGroup => Error::GroupMaxSizeReached,
                ApiKey::InitProducerId | ApiKey::AddPartitionsToTxn | ApiKey::SyncGroup => {
                    Error::CoordinatorNotAvailable
                }
                ApiKey::OffsetCommit | ApiKey::TxnOffsetCommit => Error::InvalidCommitOffsetSize,
                _ => Error::PolicyViolation,
            },
            Refusal::OffsetOutOfRange => Error::OffsetOutOfRange,
            Refusal::UnstableOffset => Error::UnstableOffsetCommit,
            Refusal::NoLeader | Refusal::OutcomeUnknown => of_lost_leader(*refusal == Refusal::OutcomeUnknown, api),
            Refusal::Producer(fault) => of_producer(*fault, api, version),
            Refusal::Group(fault) => of_group(*fault),
            Refusal::Conflict(_) | Refusal::UnknownTransaction | Refusal::TooOldToKnow => Error::InvalidTxnState,
            _ => Error::InvalidRequest,
        }
    }
}

/// What makes clients look the leader up and ask again. None says "not done" of what may have been.
fn of_lost_leader(may_be_done: bool, api: ApiKey) -> Error {
    use ApiKey::*;
    match (api, may_be_done) {
        (Metadata, _) => Error::LeaderNotAvailable,
        (FindCoordinator, _) => Error::CoordinatorNotAvailable,
        (ListGroups | ListTransactions, _) => Error::CoordinatorLoadInProgress,
        (Fetch | ListOffsets | OffsetForLeaderEpoch | DescribeProducers, _)
        | (Produce | DeleteRecords | WriteTxnMarkers, false) => Error::NotLeaderOrFollower,
        (CreateTopics | DeleteTopics | CreatePartitions, false) => Error::NotController,
        (Produce | DeleteRecords | WriteTxnMarkers | CreateTopics | DeleteTopics | CreatePartitions, true)
        | (DescribeConfigs | AlterConfigs | IncrementalAlterConfigs, _) => Error::RequestTimedOut,
        (OffsetFetch, _) | (_, false) => Error::NotCoordinator,
        (_, true) => Error::CoordinatorNotAvailable,
    }
}

fn of_producer(fault: ProducerFault, api: ApiKey, version: i16) -> Error {
    match (fault, api, version) {
        (ProducerFault::Fenced, ApiKey::InitProducerId, 4..)
        | (ProducerFault::Fenced, ApiKey::AddPartitionsToTxn | ApiKey::AddOffsetsToTxn | ApiKey::EndTxn, 2..) => {
            Error::ProducerFenced
        }
        (ProducerFault::Fenced, ..) => Error::InvalidProducerEpoch,
        (ProducerFault::UnknownId, ..) => Error::InvalidProducerIdMapping,
        (ProducerFault::OutOfOrder, ..) => Error::OutOfOrderSequenceNumber,
        (ProducerFault::NothingToCommit, ..)
        | (ProducerFault::NotEnlisted, ApiKey::Produce, 11..)
        | (ProducerFault::NotEnlisted, ApiKey::TxnOffsetCommit, 4..) => Error::TransactionAbortable,
        (ProducerFault::NotEnlisted | ProducerFault::IllegalState, ..) => Error::InvalidTxnState,
        // These two are what every client retries there.
        (ProducerFault::Concurrent, ApiKey::Produce, _) => Error::NotEnoughReplicas,
        (ProducerFault::Concurrent, ApiKey::TxnOffsetCommit, _) => Error::CoordinatorLoadInProgress,
        (ProducerFault::Concurrent, ..) => Error::ConcurrentTransactions,
        (ProducerFault::IllegalTimeout(_), ..) => Error::InvalidTransactionTimeout,
        (ProducerFault::OldConnection, ..) => Error::NotCoordinator,
    }
}

fn of_group(fault: GroupFault) -> Error {
    match fault {
        GroupFault::UnknownMember => Error::UnknownMemberId,
        GroupFault::IllegalGeneration => Error::IllegalGeneration,
        GroupFault::Rebalancing => Error::RebalanceInProgress,
        GroupFault::FencedInstance => Error::FencedInstanceId,
        GroupFault::InconsistentProtocol => Error::InconsistentGroupProtocol,
        GroupFault::IllegalSessionTimeout => Error::InvalidSessionTimeout,
        GroupFault::NotEmpty => Error::NonEmptyGroup,
        GroupFault::NotFound => Error::GroupIdNotFound,
    }
}
