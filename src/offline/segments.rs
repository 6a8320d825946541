//! Which offsets and bodies the damage to a shard's segments has taken.
//!
//! It needs no index. Blocks are in the order of partition and offset, so what a damaged stretch held is what is missing
//! between the whole blocks around it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Finding, Inspection, Loss};
use crate::model::PartitionId;
use crate::storage::{Blocks, Contents, Family, Found, Item, Position, Segment, StorageError};

/// A damaged stretch of a segment.
struct Hole {
    finding: usize,
    log: Range<Position>,
    /// The ids of the partitions that can have had blocks there.
    partitions: Range<u64>,
}

#[derive(Default)]
struct Walk {
    holes: Vec<Hole>,
    /// For each partition: the offset behind its last whole block, and how many holes there were by then.
    seen: BTreeMap<PartitionId, (u64, usize)>,
    /// The lengths of the bodies that the state needs and that have not been found yet.
    missing: BTreeMap<Position, u32>,
}

impl Inspection {
    pub async fn read_segments(&mut self, progress: &dyn Fn(u64)) -> Result<(), StorageError> {
        for family in Family::ALL {
            let mut walk = Walk::default();
            if family == Family::Held {
                let needed = self.state.bodies_in(&(Position::default()..self.manifest.sealed.end));
                walk.missing = needed.iter().map(|body| (body.position, body.len)).collect();
            }
            for segment in self.manifest.segments(family).to_vec() {
                self.read_segment(&segment, &mut walk, progress).await?;
            }
            let own = self.state.partitions.within(..).filter(|(_, partition)| partition.family() == family);
            for (id, end) in Vec::from_iter(own.map(|(id, partition)| (id, partition.sealed_end()))) {
                self.note_gap(&walk, id, end);
            }
            self.give_up_missing(&walk);
        }
        Ok(())
    }

    async fn read_segment(
        &mut self,
        segment: &Segment,
        walk: &mut Walk,
        progress: &dyn Fn(u64),
    ) -> Result<(), StorageError> {
        let mut blocks = Blocks::open(&self.folder, segment.id(), Some(segment.size)).await?;
        // The lowest id that can still come, and the first hole behind the last whole block.
        let (mut lowest, mut open_holes, mut position) = (0, walk.holes.len(), 0);
        while let Some(found) = blocks.next().await? {
            let unknown = || self.folder.damaged(segment.id(), position, "this release does not know the block there");
            let contents = match found {
                Found::Block(block) => Contents::decode(&block).ok_or_else(unknown),
                Found::Damage(damage) => Err(damage),
            };
            progress(blocks.position() - std::mem::replace(&mut position, blocks.position()));
            match self.noting(contents)? {
                None => {
                    let (finding, log) = (self.findings.len() - 1, segment.span.log.clone());
                    walk.holes.push(Hole { finding, log, partitions: lowest..u64::MAX });
                }
                Some(Contents::Items(Some(partition), items)) => {
                    lowest = partition.0.into();
                    walk.holes[open_holes..].iter_mut().for_each(|hole| hole.partitions.end = lowest + 1);
                    open_holes = walk.holes.len();
                    self.note_messages(walk, partition, &items);
                }
                Some(Contents::Items(None, bodies)) => bodies.iter().for_each(|body| walk.note_body(body)),
                Some(Contents::Index) => lowest = u64::MAX,
                Some(Contents::Span(_)) => {}
            }
        }
        Ok(())
    }

    fn note_messages(&mut self, walk: &mut Walk, partition: PartitionId, items: &[Item]) {
        if let Some((first, last)) = items.first().zip(items.last()) {
            self.note_gap(walk, partition, first.at.offset);
            walk.seen.insert(partition, (last.end().offset, walk.holes.len()));
            self.sealed_ends.insert(partition, last.end());
        }
    }

    /// The partition goes on at `next`. A gap that no hole explains was left by compaction, or by an earlier salvage.
    fn note_gap(&mut self, walk: &Walk, id: PartitionId, next: u64) {
        let Ok(partition) = self.state.partitions.get(id) else { return };
        let (seen, holes) = walk.seen.get(&id).copied().unwrap_or_default();
        let offsets = seen.max(partition.start.offset)..next;
        let hole = walk.holes[holes..].iter().find(|hole| hole.partitions.contains(&id.0.into()));
        if let Some(hole) = hole.filter(|_| !offsets.is_empty()) {
            self.findings[hole.finding].losses.push(Loss::Messages { partition: id, offsets });
        }
    }

    fn give_up_missing(&mut self, walk: &Walk) {
        self.lost_bodies.extend(walk.missing.keys());
        if walk.missing.is_empty() {
            return;
        }
        for (position, owner) in self.state.give_up(&self.lost_bodies, self.last.time) {
            // Without a hole, it was decided in a stretch of the log that is lost, or its segment is in no manifest.
            let hole = walk.holes.iter().find(|hole| hole.log.contains(&position));
            let finding = hole.map(|hole| hole.finding).or(self.lost_log.map(|(_, finding)| finding)).unwrap_or(0);
            if self.findings.is_empty() {
                let damage = self.folder.lost_body(position);
                self.findings.push(Finding { damage, losses: Vec::new() });
            }
            self.findings[finding].losses.push(Loss::Body(owner));
        }
    }
}

impl Walk {
    fn note_body(&mut self, body: &Item) {
        let within = Position::from(body.at.offset)..Position::from(body.end().offset);
        let end = within.end;
        self.missing.extract_if(within, |position, len| position.after(*len as usize) <= end).for_each(drop);
    }
}
