//! Key compaction. A pass notes the latest offset of each key in segments that are new, and then writes all segments up
//! to those anew, oldest first, without the messages that a later one replaces.
//!
//! An empty body, or in a batch no value, is a tombstone. It goes only a day after the pass that removed the earlier messages of its key, so that
//! a reader who has seen one of those has that long to come to it. What is void replaces nothing, and goes.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::pace::MESSAGE_COST;
use super::rewrite::Source;
use super::store::Draft;
use super::{Family, Item, Manifest, Pace, Position, Segment, Starts, StorageError, Store, Voids};
use crate::model::{Millis, PartitionId, Payload, properties};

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
    /// The compacted family's segments that a pass has been through, and the others that ended before that time.
    fn clean_and_new(&self, before: Millis) -> (&[Segment], &[Segment]) {
        let segments = self.segments(Family::Compacted);
        let (clean, new) =
            segments.split_at(segments.partition_point(|it| it.span.log.end <= self.compaction.compacted));
        (clean, &new[..new.partition_point(|segment| *segment.span.times.end() < before)])
    }

    /// A pass rewrites all, so it waits until as much is new as was left by the last. What came at the time `unsettled`
    /// or later may still become void.
    pub fn needs_compaction(&self, unsettled: Millis) -> bool {
        let (clean, new) = self.clean_and_new(unsettled);
        let bytes = |segments: &[Segment]| segments.iter().map(|segment| segment.item_bytes).sum::<u64>();
        !new.is_empty() && bytes(new) >= bytes(clean)
    }
}

/// A hash of a partition and a key.
type Key = [u64; 2];

/// What is left of an item. `keep` is given the key and offset of each message that has one, and whether it is a tombstone.
fn retain(partition: PartitionId, item: Item, mut keep: impl FnMut(Key, u64, bool) -> bool) -> Option<Item> {
    let mut keep = |key: Option<&[u8]>, delta: u32, is_tombstone| {
        let hash = key.map(|key| xxh3_128_with_seed(key, partition.0.into()));
        hash.is_none_or(|hash| {
            keep([hash as u64, (hash >> 64) as u64], item.at.offset + u64::from(delta), is_tombstone)
        })
    };
    let left = match Payload::stored(&item.bytes) {
        Payload::Message(envelope) => {
            let key = properties::get(envelope.message.properties, properties::KEYS).map(str::as_bytes);
            keep(key, 0, envelope.message.body.is_empty()).then_some(Cow::Borrowed(&item.bytes[..]))
        }
        Payload::Batch(batch) if batch.is_marker() => None,
        Payload::Batch(batch) => batch.retain(|record| keep(record.key, record.offset_delta, record.value.is_none())),
    };
    Some(match left? {
        Cow::Borrowed(_) => item,
        Cow::Owned(bytes) => Item { bytes: bytes.into(), ..item },
    })
}

impl Store {
    /// One pass. `now` is asked for the time at its start and at its end.
    pub async fn compact(
        self: &Rc<Self>,
        (starts, voids, unsettled): (&Starts, &Voids, Millis),
        now: impl Fn() -> Millis,
        pace: &Pace,
    ) -> Result<(), StorageError> {
        // A copy and no view, which would keep the log from being recycled for as long as the pass takes.
        let manifest = Manifest::clone(&self.view());
        let ((clean, new), mut progress) = (manifest.clean_and_new(unsettled), manifest.compaction);
        if let Some((before, _)) = progress.next_tombstones.take_if(|(_, from)| *from <= now()) {
            progress.tombstones_before = before;
        }
        let counts = |partition, item: &Item| !item.is_void && !voids(partition, item);
        let (latest, taken) = self.latest_offsets(new, starts, counts, pace).await?;
        let keep = |partition, item: Item| {
            let is_old = item.at.time < progress.tombstones_before;
            let is_latest = |key, offset| latest.get(&key).is_none_or(|&latest| latest == offset);
            let item = Some(item).filter(|item| counts(partition, item))?;
            retain(partition, item, |key, offset, is_tombstone| is_latest(key, offset) && !(is_tombstone && is_old))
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
        counts: impl Fn(PartitionId, &Item) -> bool,
        pace: &Pace,
    ) -> Result<(HashMap<Key, u64>, usize), StorageError> {
        let (mut latest, mut taken) = (HashMap::default(), 0);
        // Growing the table later would stall the shard.
        latest.reserve((segments.iter().map(|segment| segment.items).sum::<u64>() as usize).min(KEYS_PER_PASS));
        for segment in segments {
            if taken > 0 && latest.len() + segment.items as usize > KEYS_PER_PASS {
                break;
            }
            let mut source = Source::open(self, segment, starts, pace).await?;
            while let Some((entry, items)) = source.next().await? {
                pace.spend(entry.extent().len as usize / 2 + items.len() * MESSAGE_COST).await;
                for item in items.into_iter().filter(|item| counts(entry.partition(), item)) {
                    retain(entry.partition(), item, |key, offset, _| {
                        latest.insert(key, offset);
                        true
                    });
                }
            }
            taken += 1;
        }
        Ok((latest, taken))
    }
}
