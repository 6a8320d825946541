//! The records of Kafka's model (producers with epochs, their transactions, consumer groups) and of users. Their heads vary in
//! size, so they are in postcard's encoding. Some are followed by a batch or an inner record.
//!
//! These bytes are stored, and their meaning never changes. A new rule is a new variant, at the end.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::record::Record;
use super::{Committed, Deed, UserEdit};
use crate::model::{
    GroupSettings, Millis, Outcome, PartitionId, Placement, ProducerEpoch, ShardId, Ticket, TxnVersion,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change<'a> {
    /// The shard's coordinator starts a new epoch.
    Elect,
    /// A producer without a transactional id.
    NewProducer,
    /// Fences the id's earlier producers. `current` is given by one that raises its own epoch. A marker follows, if a
    /// transaction seemed to be open.
    Init {
        id: &'a str,
        timeout: Millis,
        current: Option<ProducerEpoch>,
    },
    /// An inner record may follow, which is then a part of the transaction.
    Enlist(#[serde(borrow)] Enlist<'a>),
    /// The decision. A marker follows.
    End(#[serde(borrow)] End<'a>),
    /// By the timeout or an operator. It fences the producer, and a marker follows.
    Abort {
        number: u64,
    },
    /// An inner record follows, which is a part of a transaction that another shard coordinates.
    Under(Ticket),
    /// A batch follows.
    Produce(PartitionId),
    /// None forgets an offset.
    CommitOffsets {
        group: &'a str,
        offsets: Vec<(PartitionId, Option<Committed>)>,
    },
    /// What a decision means for a shard that takes part. A marker follows.
    Close(Closing),
    /// Forgets what has been idle since before these times.
    Expire(Cutoffs),
    /// A consumer group's members follow, in a form that the state does not look into.
    SaveGroup(&'a str),
    DeleteGroup(&'a str),
    AddPartitions {
        topic: PartitionId,
        total: u32,
        shards: u16,
    },
    ConfigureGroup {
        group: &'a str,
        settings: GroupSettings,
    },
    /// The group needs none of these offsets again. Its stored offset moves over them once it reaches them.
    Acknowledge {
        group: &'a str,
        partition: PartitionId,
        offsets: Range<u64>,
    },
    EditUser {
        name: &'a str,
        edit: UserEdit,
    },
    Audit(Deed),
}

/// Who speaks for a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Speaker<'a> {
    pub id: &'a str,
    pub producer: ProducerEpoch,
    pub version: TxnVersion,
    /// It is greater for each later connection.
    pub connection: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enlist<'a> {
    #[serde(borrow)]
    pub by: Speaker<'a>,
    /// If not, they must be in the transaction already.
    pub adds: bool,
    pub partitions: SmallVec<Named<&'a str>, 1>,
    /// The shard of a consumer group.
    pub group: Option<ShardId>,
}

/// A partition as its clients know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Named<Text> {
    pub topic: Text,
    pub number: u32,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End<'a> {
    #[serde(borrow)]
    pub by: Speaker<'a>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closing {
    /// With the epoch that the transaction's end gives it.
    pub producer: ProducerEpoch,
    pub number: u64,
    pub outcome: Outcome,
    pub partitions: SmallVec<PartitionId, 4>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutoffs {
    pub ids: Millis,
    /// For what is kept of producers where they write: those with a transactional id, and the others.
    pub transactional: Millis,
    pub idempotent: Millis,
}

impl<'a> Change<'a> {
    /// As a whole record. What follows it is to be encoded behind.
    pub fn encode(&self, out: &mut Vec<u8>) {
        Record::Change(&[]).encode(out);
        postcard::to_extend(self, out).expect("it is plain data");
    }

    /// Reads the inside of [`Record::Change`], and returns what follows too.
    pub fn decode(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        postcard::take_from_bytes(bytes).ok()
    }

    /// None unless the record is one that may end a transaction, and so needs a marker.
    pub fn of_ending(record: &'a [u8]) -> Option<Self> {
        let Record::Change(bytes) = Record::decode(record)? else { return None };
        Some(Self::decode(bytes)?.0).filter(|it| matches!(it, Self::Init { .. } | Self::End(_) | Self::Abort { .. }))
    }
}
