//! Sealing: packing what a stretch of the log left into segments, perhaps with a checkpoint at its end.

use std::collections::BTreeSet;
use std::rc::Rc;

use smallvec::SmallVec;

use super::cache::TailCache;
use super::store::Draft;
use super::{
    Checkpoint, Family, Location, Manifest, Mark, Pace, Point, Position, Run, Scan, Segment, Snapshot, Span,
    StorageError, Store, next_step,
};
use crate::model::PartitionId;

/// What the state holds after one frame.
pub struct Seal {
    pub point: Point,
    /// For every partition with live messages, in the order of their ids.
    pub batches: Vec<Unsealed>,
    /// The bodies behind the last seal that have no offset, in the log's order.
    pub held: Vec<Location>,
    pub snapshot: Option<Snapshot>,
    /// The bodies that salvage has given up.
    pub lost: BTreeSet<Position>,
}

/// A partition's messages since the last seal.
pub struct Unsealed {
    pub partition: PartitionId,
    pub family: Family,
    /// Those below it have expired.
    pub start: u64,
    pub end: Mark,
    pub runs: SmallVec<Rc<Run>, 1>,
}

impl Store {
    /// Must be called when the state is at the seal's point. The new manifest counts from the moment in which the job
    /// ends, and its owner must have the state forget the runs in that moment too.
    pub fn seal(self: &Rc<Self>, seal: Seal, pace: Rc<Pace>) -> impl Future<Output = Result<(), StorageError>> + use<> {
        let (store, view, cached) = (self.clone(), self.view(), self.tail.borrow().clone());
        async move {
            let Seal { point, batches, held, snapshot, lost } = seal;
            // A salvage that has lost the whole log has no frames to read.
            let has_bodies = !held.is_empty() || batches.iter().any(|batch| !batch.runs.is_empty());
            let frames = if has_bodies { store.frames_to(point, view.sealed, cached, &pace).await? } else { cached };
            let job = Job { draft: Draft::new(&store), store: &store, view, point, frames, lost, pace: &pace };
            let mut segments = Vec::new();
            for family in [Family::Messages, Family::Compacted] {
                segments.extend(job.write_messages(family, &batches).await?);
            }
            segments.extend(job.write_held(&held).await?);
            let (draft, mut checkpoint) = (job.draft, job.view.checkpoint);
            drop((job.view, job.frames));
            if let Some(snapshot) = snapshot {
                checkpoint = Some(Checkpoint::write(&draft, point, snapshot, &pace).await?);
            }
            let change = |manifest: &mut Manifest| {
                manifest.earlier_seals.push(manifest.sealed.sequence);
                (manifest.sealed, manifest.checkpoint) = (point, checkpoint);
                let start = manifest.log_start().sequence;
                manifest.earlier_seals.retain(|&sequence| sequence > start);
                segments.into_iter().flat_map(|segment| manifest.insert(segment)).collect()
            };
            store.publish(draft, change).await
        }
    }

    /// All frames behind `sealed`. Those that are not cached are read in one pass, and not partition by partition.
    async fn frames_to(
        &self,
        end: Point,
        sealed: Point,
        cached: TailCache,
        pace: &Pace,
    ) -> Result<TailCache, StorageError> {
        let uncached_end = cached.frames().front().map_or(end.sequence, |first| first.point.sequence - 1);
        if uncached_end <= sealed.sequence {
            return Ok(cached);
        }
        let (mut scan, mut all) = (Scan::within(&self.log_files, sealed, end.end.file + 1), TailCache::new(usize::MAX));
        while scan.last().sequence < uncached_end {
            let Some(frame) = scan.next().await? else {
                let cause = format!("frame {} is unreadable", scan.last().sequence + 1);
                return Err(self.log_files.damaged(scan.last().end, cause));
            };
            pace.spend(frame.size() / 2).await;
            all.push(frame.to_keep());
        }
        cached.frames().iter().for_each(|frame| all.push(frame.clone()));
        Ok(all)
    }
}

struct Job<'a> {
    store: &'a Rc<Store>,
    draft: Draft,
    view: Rc<Manifest>,
    point: Point,
    frames: TailCache,
    lost: BTreeSet<Position>,
    pace: &'a Pace,
}

impl Job<'_> {
    fn span(&self, family: Family) -> Span {
        Span { family, log: self.view.sealed.end..self.point.end, times: self.view.sealed.time..=self.point.time }
    }

    async fn write_messages(&self, family: Family, batches: &[Unsealed]) -> Result<Option<Segment>, StorageError> {
        let batches = |family| batches.iter().filter(move |batch| batch.family == family);
        let live = |batch: &Unsealed| {
            let first = batch.runs.first().map_or(batch.end, |run| run.first);
            let (all, live) = (batch.end.offset - first.offset, batch.end.offset - first.offset.max(batch.start));
            (live, (batch.end.bytes - first.bytes).div_ceil(all.max(1)) * live)
        };
        let likely = batches(family).map(live).fold((0, 0), |sum, (items, bytes)| (sum.0 + items, sum.1 + bytes));
        if likely.0 == 0 {
            return Ok(None);
        }
        let (mut writer, mut hint) = (self.draft.segment(self.span(family), likely, self.pace).await?, 0);
        if family == Family::Messages && batches(Family::Compacted).any(|batch| live(batch).0 > 0) {
            writer.announce(&self.span(Family::Compacted)).await?;
        }
        for batch in batches(family) {
            let all = batch.runs.iter().flat_map(|run| run.marked()).map(|(at, _, entry)| (at, entry));
            let mut live = all.filter(|(_, it)| it.end() > batch.start && !self.lost.contains(&it.location.position));
            while let Some(step) = next_step(&mut live, |(_, entry)| &entry.location) {
                let older = step.iter().map(|(_, it)| it.location).filter(|it| it.position < self.view.sealed.end);
                let mut older = self.store.load(&self.view, older).bytes().await?.into_iter();
                for (at, entry) in step {
                    let loaded;
                    let bytes = match self.frames.get(&entry.location, &mut hint) {
                        Some((_, bytes)) => bytes,
                        None => {
                            loaded = older.next().expect("it was loaded");
                            &loaded[..]
                        }
                    };
                    writer.push_message(batch.partition, at, entry.is_void(), bytes).await?;
                }
            }
            writer.end_partition(batch.partition, batch.end).await?;
        }
        writer.finish().await.map(Some)
    }

    async fn write_held(&self, held: &[Location]) -> Result<Option<Segment>, StorageError> {
        if held.is_empty() {
            return Ok(None);
        }
        let (mut writer, mut hint) = (self.draft.segment(self.span(Family::Held), total(held), self.pace).await?, 0);
        for location in held {
            let (_, body) = self.frames.get(location, &mut hint).expect("it lies behind the last seal");
            writer.push_held(location.position.into(), body).await?;
        }
        writer.finish().await.map(Some)
    }
}

/// How many there are, and their bytes.
pub(super) fn total(locations: &[Location]) -> (u64, u64) {
    (locations.len() as u64, locations.iter().map(|location| u64::from(location.len)).sum())
}
