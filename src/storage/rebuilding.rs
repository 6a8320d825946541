//! For salvage: making a manifest or a segment anew from what is left.

use std::collections::BTreeMap;

use super::block::Extent;
use super::segment::ROOT;
use super::{
    Blocks, Checkpoint, Contents, Family, FileId, Folder, Found, Kind, Manifest, Mark, Pace, Point, Segment,
    SegmentWriter, Sizes, Span, StorageError,
};
use crate::model::PartitionId;
use crate::runtime::{Access, BLOCK};

/// What a message takes at least, for guessing how many a file has.
const ITEM_BYTES: u64 = 256;

impl Manifest {
    /// From the files that are whole, where a later one replaces an earlier. Its segments are good only for reading from
    /// front to back, and of its `sealed` only the end is known.
    pub async fn rebuild(folder: &Folder) -> Result<Self, StorageError> {
        let (mut files, mut manifest) = (folder.list()?, Self::new(BLOCK as u32));
        let mut announced = None;
        files.sort_by_key(|id| id.number);
        for id in files {
            match id.kind {
                Kind::Log => {
                    let size = u32::try_from(folder.open(id, Access::Read).await?.size()).unwrap_or(0);
                    manifest.log_file_bytes = manifest.log_file_bytes.max(size / BLOCK as u32 * BLOCK as u32);
                }
                Kind::Segment(_) => {
                    let Some((segment, other)) = whole_segment(folder, id).await? else { continue };
                    announced = other.or(announced);
                    manifest.insert(segment);
                }
                Kind::Checkpoint => match Checkpoint::read(folder, id, |_| Some(())).await {
                    Ok(point) => manifest.checkpoint = Some(Checkpoint { number: id.number, size: 0, point }),
                    Err(error) if error.is_damage() => {}
                    Err(error) => return Err(error),
                },
                _ => {}
            }
        }
        announced.into_iter().for_each(|span| manifest.drop_seal_without(&span));
        let (start, spans) = (manifest.log_start(), manifest.all_segments().map(|segment| &segment.span));
        let later = |point: Point, span: &Span| Point {
            end: point.end.max(span.log.end),
            time: point.time.max(*span.times.end()),
            ..point
        };
        manifest.sealed = spans.fold(start, later);
        Ok(manifest)
    }

    /// If the last seal has ended before it wrote that segment, its stretch is taken from the log instead.
    fn drop_seal_without(&mut self, announced: &Span) {
        let is_its_first = |it: &Segment| it.span.family == Family::Messages && it.span.log == announced.log;
        let is_alone = self.all_segments().all(|it| it.span.log.end <= announced.log.start || is_its_first(it));
        if is_alone && self.log_start().end <= announced.log.start {
            self.remove(Family::Messages, &announced.log);
        }
    }
}

/// With the span of the segment that it announces.
async fn whole_segment(folder: &Folder, id: FileId) -> Result<Option<(Segment, Option<Span>)>, StorageError> {
    let (mut blocks, mut spans, mut last_tag) = (Blocks::open(folder, id, None).await?, Vec::new(), 0);
    while let Some(found) = blocks.next().await? {
        let Found::Block(block) = found else { return Ok(None) };
        if let Some(Contents::Span(found)) = Contents::decode(&block) {
            spans.push(found);
        }
        last_tag = block.tag;
    }
    let (number, size) = (id.number, blocks.position());
    let segment = |span| Segment {
        number,
        span,
        size,
        items: size / ITEM_BYTES,
        item_bytes: size,
        timestamp: 0,
        root: Extent::default(),
    };
    let mut spans = spans.into_iter();
    Ok(spans.next().filter(|_| last_tag == ROOT).map(segment).map(|segment| (segment, spans.next())))
}

impl Segment {
    /// Writes its whole blocks into a segment in another folder, with new indexes. `ends` has how far each partition has
    /// come in the family's earlier segments, and is brought up to date.
    pub async fn rebuild(
        &self,
        [from, to]: [&Folder; 2],
        ends: &mut BTreeMap<PartitionId, Mark>,
        progress: &dyn Fn(u64),
    ) -> Result<Self, StorageError> {
        let (pace, likely) = (Pace::unlimited(), (self.items, self.item_bytes));
        let mut writer = SegmentWriter::create(to, self.number, self.span.clone(), likely, Sizes::BLOCK, &pace).await?;
        let (mut blocks, mut open) = (Blocks::open(from, self.id(), None).await?, PartitionId(0));
        while let Some(found) = blocks.next().await? {
            let Found::Block(block) = found else { continue };
            progress(block.payload.len() as u64);
            let Some(Contents::Items(partition, items)) = Contents::decode(&block) else { continue };
            let Some(partition) = partition else {
                for item in items {
                    writer.push_held(item.at.offset, &item.bytes).await?;
                }
                continue;
            };
            for (&earlier, &end) in ends.range(open.min(partition)..partition) {
                writer.end_partition(earlier, end).await?;
            }
            open = partition;
            for item in items {
                writer.push_message(partition, item.at, item.is_void, &item.bytes).await?;
                ends.insert(partition, item.end());
            }
        }
        for (&partition, &end) in ends.range(open..) {
            writer.end_partition(partition, end).await?;
        }
        writer.finish().await
    }
}
