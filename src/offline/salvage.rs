//! Making a new directory of all that is left of a damaged one.
//!
//! Each offset keeps its meaning: a lost message leaves a gap. Behind damage in a log nothing can be applied, as its
//! offsets and ids would come out wrong, so that shard goes on from numbers beyond any that it can have given out.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Inspection, Loss, Report};
use crate::model::{PartitionId, limits};
use crate::state::{Catalog, State};
use crate::storage::{Family, Folder, Log, Manifest, Pace, Point, Seal, Sizes, StorageError, Store};

/// Writes into the empty folders `to`, and returns what it gave up.
pub async fn salvage(folders: &[Folder], to: &[Folder], progress: &dyn Fn(u64)) -> Result<Report, StorageError> {
    let mut shards = Inspection::of_all(folders, progress).await?;
    for shard in &mut shards {
        if let Some(fatal) = shard.findings.iter().position(|it| matches!(it.losses[..], [Loss::State(_), ..])) {
            return Err(shard.findings.swap_remove(fatal).damage);
        }
        if shard.is_replica {
            shard.doubt_the_end()?;
        }
    }
    if let Some(first) = shards.iter().position(|shard| shard.lost_log.is_some()) {
        let last_id =
            shards.iter().filter_map(|it| it.sealed_ends.keys().next_back()).fold(PartitionId(0), |a, &b| a.max(b));
        let time = shards.iter().map(|shard| shard.last.time).max().unwrap_or(0);
        let mut states = Vec::from_iter(shards.iter_mut().map(|shard| &mut shard.state));
        let (orphans, aborted) = (State::reconcile(&mut states, last_id, time), State::abort_open(&mut states, time));
        let (_, finding) = shards[first].lost_log.expect("it was found so");
        let losses = orphans.into_iter().map(|(partition, offsets)| Loss::Messages { partition, offsets });
        shards[first].findings[finding].losses.extend(losses.chain(aborted.into_iter().map(Loss::Aborted)));
    }
    let report = Report::new(&mut shards);
    for (shard, folder) in shards.into_iter().zip(to) {
        write(shard, folder, &report.catalog, progress).await?;
    }
    Ok(report)
}

async fn write(shard: Inspection, to: &Folder, catalog: &Catalog, progress: &dyn Fn(u64)) -> Result<(), StorageError> {
    let Inspection { folder, manifest: old, mut state, last, frames, lost_log, lost_bodies, sealed_ends, .. } = shard;
    let mut manifest = Manifest::new(old.log_file_bytes);
    // The new folder has no log to read from, and a node's may begin with witnesses or superseded frames.
    let sequence = frames.first().map_or(old.sealed.sequence, |first| first.point.sequence - 1);
    manifest.sealed = Point { sequence, ..old.sealed };
    for family in Family::ALL {
        let mut ends = BTreeMap::new();
        for segment in old.segments(family) {
            manifest.insert(segment.rebuild([&folder, to], &mut ends, progress).await?);
        }
    }
    let store = Store::new(to.clone(), manifest, Sizes::for_cache(usize::MAX / 2))?;
    frames.into_iter().for_each(|frame| store.remember(frame));

    // All goes into segments and a checkpoint, and a new log starts behind the old.
    let end = if last.end > old.sealed.end { last } else { old.sealed };
    let point = Point { sequence: end.sequence.max(1), end: end.end.next_file(), ..end };
    let (held, batches) = (state.bodies_in(&(old.sealed.end..point.end)), state.partitions.freeze(point.end));
    if let Some((bytes, _)) = lost_log {
        // Each new offset needs a body that was held, or else one in the lost stretch.
        let offsets = state.transactions.message_count(None) as u64 + bytes * limits::RECORDS_PER_BYTE as u64;
        let own =
            catalog.topics_after("").flat_map(|topic| topic.partitions.iter()).filter(|it| it.shard == state.shard);
        let own: Vec<_> = own.map(|it| (it.id, sealed_ends.get(&it.id).copied().unwrap_or_default())).collect();
        state.skip_ahead(own.into_iter(), offsets);
    }
    Log::create(store.log_files().clone(), point).await?;
    let seal = Seal { point, batches, held, snapshot: Some(state.snapshot()), lost: lost_bodies };
    store.seal(seal, Rc::new(Pace::unlimited())).await
}
