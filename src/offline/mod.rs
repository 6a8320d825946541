//! Work on a data directory from outside the broker: verifying it, backing it up, and salvaging it.
//!
//! None of it writes to the directory that it reads. Each call takes the folders of all shards, in their order, and tells
//! `progress` the bytes of each step.

mod backup;
mod inspection;
mod salvage;
mod segments;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use crate::state::Owner;
pub use backup::backup;
pub use salvage::salvage;

use crate::model::{Millis, PartitionId, ShardId, TxnId};
use crate::state::Catalog;
use crate::storage::{Folder, StorageError};
use inspection::Inspection;

#[derive(Debug)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// For naming partitions.
    catalog: Catalog,
}

#[derive(Debug)]
pub struct Finding {
    pub damage: StorageError,
    /// Empty if all can be made anew.
    pub losses: Vec<Loss>,
}

#[derive(Debug)]
pub enum Loss {
    /// In a compacted topic, whichever of them were left.
    Messages {
        partition: PartitionId,
        offsets: Range<u64>,
    },
    Body(Owner),
    /// One of Kafka's kind that was open when some log was lost.
    Aborted(TxnId),
    /// How the transactions that were decided before the checkpoint ended. They are then "too old to know".
    Outcomes(ShardId),
    /// All that the shard logged after the frame of that time. That takes in decisions, and consumers' offsets.
    Log {
        shard: ShardId,
        after: Millis,
        readable_records: u64,
    },
    /// A message among those readable records, for [`crate::model::Envelope::stored`].
    Logged {
        partition: PartitionId,
        envelope: Bytes,
        is_half: bool,
    },
    /// Neither file of its checkpoint is whole. Such a shard cannot be salvaged.
    State(ShardId),
}

impl Report {
    fn new(inspections: &mut [Inspection]) -> Self {
        let catalog = inspections[0].state.catalog.clone();
        Self { findings: inspections.iter_mut().flat_map(|shard| shard.findings.drain(..)).collect(), catalog }
    }

    /// Its topic and its number there, if the catalog has it.
    pub fn name_of(&self, partition: PartitionId) -> Option<(&Arc<str>, u32)> {
        let topic = self.catalog.topic_of(partition)?;
        Some((&topic.name, topic.number_of(partition)?))
    }
}

/// Checks every checksum of a stopped broker's shards. The error is for a disk that does not work.
pub async fn verify(folders: &[Folder], progress: &dyn Fn(u64)) -> Result<Report, StorageError> {
    Ok(Report::new(&mut Inspection::of_all(folders, progress).await?))
}
