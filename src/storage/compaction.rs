//! Key compaction. A pass notes the latest offset of each key in segments that are new, and then writes all segments up
//! to those anew, oldest first, without the messages that a later one replaces.
//!
//! An empty body is a tombstone. It goes only a day after the pass that removed the earlier messages of its key, so that
//! a reader who has seen one of those has that long to come to it.

use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::pace::MESSAGE_COST;
use super::rewrite::Source;
use super::store::Draft;
use super::{Family, Item, Manifest, Pace, Position, Segment, Starts, StorageError, Store};
use crate::model::{Envelope, Millis, PartitionId, properties};

const KEEP_TOMBSTONES: Millis = 24 * 3_600_000;
/// A pass takes in no further segment once it has this many keys. That is about 25 MiB.
const KEYS_PER_PASS: usize = 400_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The segments up to here hold no key twice.
    compacted: Position,
    /// Tombstones from before this time can go.
    tombstones_before: Millis,
    /// The next such time, and when it comes into force.
    next_tombstones: Option<(Millis, Millis)>,
}

impl Manifest {
    /// The compacted family's segments that a pass has been through, and the others.
    fn clean_and_new(&self) -> (&[Segment], &[Segment]) {
        let segments = self.segments(Family::Compacted);
        segments.split_at(segments.partition_point(|segment| segment.span.log.end <= self.compaction.compacted))
    }

    /// A pass rewrites all, so it waits until as much is new as was left by the last.
    pub fn needs_compaction(&self) -> bool {
        let (clean, new) = self.clean_and_new();
        let bytes = |segments: &[Segment]| segments.iter().map(|segment| segment.item_bytes).sum::<u64>();
        !new.is_empty() && bytes(new) >= bytes(clean)
    }
}

/// The hash of a message's partition and key, if it has one, and whether it is a tombstone.
fn key_of(partition: PartitionId, item: &Item) -> Option<([u64; 2], bool)> {
    let message = Envelope::stored(&item.bytes).message;
    let hash =
        xxh3_128_with_seed(properties::get(message.properties, properties::KEYS)?.as_bytes(), partition.0.into());
    Some(([hash as u64, (hash >> 64) as u64], message.body.is_empty()))
}

impl Store {
    /// One pass. `now` is asked for the time at its start and at its end.
    pub async fn compact(
        self: &Rc<Self>,
        starts: &Starts,
        now: impl Fn() -> Millis,
        pace: &Pace,
    ) -> Result<(), StorageError> {
        // A copy and no view, which would keep the log from being recycled for as long as the pass takes.
        let manifest = Manifest::clone(&self.view());
        let ((clean, new), mut progress) = (manifest.clean_and_new(), manifest.compaction);
        if let Some((before, _)) = progress.next_tombstones.take_if(|(_, from)| *from <= now()) {
            progress.tombstones_before = before;
        }
        let (latest, taken) = self.latest_offsets(new, starts, pace).await?;
        let keep = |partition, item: &Item| {
            key_of(partition, item).is_none_or(|(key, is_tombstone)| {
                latest.get(&key).is_none_or(|&latest| latest == item.at.offset)
                    && !(is_tombstone && item.at.time < progress.tombstones_before)
            })
        };
        let segments = &manifest.segments(Family::Compacted)[..clean.len() + taken];
        for segment in segments {
            self.rewrite(std::slice::from_ref(segment), starts, keep, pace).await?;
        }
        let Some(last) = segments.last().map(|last| &last.span) else { return Ok(()) };
        progress.compacted = last.log.end;
        progress.next_tombstones.get_or_insert((*last.times.end(), now() + KEEP_TOMBSTONES));
        let change = |manifest: &mut Manifest| {
            manifest.compaction = progress;
            Vec::new()
        };
        self.publish(Draft::new(self), change).await
    }

    /// For the keys in the first of the segments, and how many of those that is.
    async fn latest_offsets(
        &self,
        segments: &[Segment],
        starts: &Starts,
        pace: &Pace,
    ) -> Result<(HashMap<[u64; 2], u64>, usize), StorageError> {
        let (mut latest, mut taken) = (HashMap::default(), 0);
        // Growing the table later would stall the shard.
        latest.reserve((segments.iter().map(|segment| segment.items).sum::<u64>() as usize).min(KEYS_PER_PASS));
        for segment in segments {
            if taken > 0 && latest.len() + segment.items as usize > KEYS_PER_PASS {
                break;
            }
            let mut source = Source::open(self, segment, starts, pace).await?;
            while let Some((entry, items)) = source.next().await? {
                let keyed = items.iter().filter_map(|item| Some((key_of(entry.partition(), item)?.0, item.at.offset)));
                latest.extend(keyed);
                pace.spend(entry.extent().len as usize / 2 + items.len() * MESSAGE_COST).await;
            }
            taken += 1;
        }
        Ok((latest, taken))
    }
}
