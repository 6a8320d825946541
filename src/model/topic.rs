use std::ops::Range;
use std::sync::Arc;

use super::{PartitionId, Refusal, Retention, ShardId, limits};

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Topic {
    pub name: Arc<str>,
    /// By the number that clients know a partition under.
    pub partitions: Arc<[Placement]>,
    /// How many it was created with. The broker chooses among these only, so that adding some moves no key and no repeat.
    pub first_partitions: u32,
    pub retention: Retention,
    /// What Kafka's clients have set besides, in the form of [`super::properties`].
    pub settings: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Placement {
    pub id: PartitionId,
    pub shard: ShardId,
}

impl Topic {
    pub fn check_partitions(count: u32) -> Result<(), Refusal> {
        match (1..=limits::PARTITIONS_PER_TOPIC).contains(&count) {
            true => Ok(()),
            false => Err(Refusal::BadRequest(format!("a topic has 1 to {} partitions", limits::PARTITIONS_PER_TOPIC))),
        }
    }

    /// That of its first partition, which no other topic will ever have.
    pub fn id(&self) -> PartitionId {
        self.partitions[0].id
    }

    /// Its partitions' ids, which are consecutive unless some were added.
    pub fn id_ranges(&self) -> impl Iterator<Item = Range<PartitionId>> {
        let runs = self.partitions.chunk_by(|a, b| a.id.0 + 1 == b.id.0);
        runs.map(|run| run[0].id..PartitionId(run[0].id.0 + run.len() as u32))
    }

    pub fn number_of(&self, id: PartitionId) -> Option<u32> {
        self.partitions.binary_search_by_key(&id, |placement| placement.id).ok().map(|number| number as u32)
    }

    pub fn partition(&self, number: u32) -> Result<Placement, Refusal> {
        self.partitions.get(number as usize).copied().ok_or_else(|| {
            let last = self.partitions.len() - 1;
            Refusal::BadRequest(format!("topic {} has partitions 0 to {last}, and no partition {number}", self.name))
        })
    }
}
