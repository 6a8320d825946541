use std::sync::Arc;

use super::{PartitionId, Refusal, Retention, ShardId};

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Topic {
    pub name: Arc<str>,
    /// By the number that clients know a partition under.
    pub partitions: Arc<[Placement]>,
    pub retention: Retention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Placement {
    pub id: PartitionId,
    pub shard: ShardId,
}

impl Topic {
    /// That of its first partition, which no other topic will ever have.
    pub fn id(&self) -> PartitionId {
        self.partitions[0].id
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
