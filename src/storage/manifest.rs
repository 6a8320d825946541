//! The manifest names every live file of a shard. It is replaced as a whole, and that is the only way in which a segment
//! or a checkpoint comes to count.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::block::BlockWriter;
use super::compaction::Progress;
use super::{Blocks, Family, FileId, Folder, Kind, LogFiles, Point, Position, Segment, StorageError};
use crate::runtime::BLOCK;

const TAG: u32 = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub log_file_bytes: u32,
    /// Without one, the log is whole from its first frame.
    pub checkpoint: Option<Checkpoint>,
    /// All that got its offset up to here is in segments. The checkpoint is never later.
    pub sealed: Point,
    /// The sequences of the frames at which the earlier seals behind the checkpoint were made.
    pub(super) earlier_seals: Vec<u64>,
    /// For each family, in the log's order.
    segments: [Vec<Segment>; 3],
    pub(super) compaction: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub number: u64,
    /// Of both its files.
    pub size: u64,
    /// The state is that after this frame.
    pub point: Point,
}

impl Manifest {
    pub fn new(log_file_bytes: u32) -> Self {
        Self { log_file_bytes, ..Self::default() }
    }

    /// Where a restart begins to replay.
    pub fn log_start(&self) -> Point {
        self.checkpoint.map_or_else(Point::default, |checkpoint| checkpoint.point)
    }

    /// A replay forgets what was sealed at the same frames as the first run did, and so comes to the same state.
    pub fn has_seal_at(&self, point: Point) -> bool {
        point.end == self.sealed.end || self.earlier_seals.binary_search(&point.sequence).is_ok()
    }

    pub fn segments(&self, family: Family) -> &[Segment] {
        &self.segments[family as usize]
    }

    pub fn all_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().flatten()
    }

    /// All but those of the log.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.all_segments().map(Segment::id).chain(self.checkpoint.iter().flat_map(Checkpoint::files))
    }

    /// The log files that this one needs and a `later` one does not.
    pub(super) fn log_files_before(&self, later: &Self) -> impl Iterator<Item = FileId> + use<> {
        (self.log_start().end.file..later.log_start().end.file).map(LogFiles::id)
    }

    /// Takes out the segments of a stretch of the log.
    pub(super) fn remove(&mut self, family: Family, log: &Range<Position>) -> Vec<Segment> {
        let segments = &mut self.segments[family as usize];
        let first = segments.partition_point(|segment| segment.span.log.end <= log.start);
        segments.drain(first..segments.partition_point(|segment| segment.span.log.start < log.end).max(first)).collect()
    }

    /// It takes the place of those that cover the same stretch of the log, which are returned.
    pub fn insert(&mut self, segment: Segment) -> Vec<Segment> {
        let replaced = self.remove(segment.span.family, &segment.span.log);
        let segments = &mut self.segments[segment.span.family as usize];
        segments.insert(segments.partition_point(|other| other.span.log.start < segment.span.log.start), segment);
        replaced
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let is_sound = |it: &Self| it.log_file_bytes > 0 && (it.log_file_bytes as usize).is_multiple_of(BLOCK);
        postcard::from_bytes(bytes).ok().filter(is_sound)
    }

    pub async fn read(folder: &Folder) -> Result<Self, StorageError> {
        let id = FileId::single(Kind::Manifest);
        let mut blocks = Blocks::open(folder, id, None).await?;
        let manifest = blocks.next_whole().await?.and_then(|block| Self::decode(&block.payload));
        blocks.next_whole().await?;
        manifest.ok_or_else(|| folder.damaged(id, 0, "it holds no manifest"))
    }

    /// After [`StorageError::Full`] the old one still stands.
    pub async fn write(&self, folder: &Folder) -> Result<(), StorageError> {
        let (next, bytes) = (FileId::single(Kind::NextManifest), postcard::to_vec(self).expect("it is plain data"));
        let mut writer = BlockWriter::create(folder, next, bytes.len() as u64).await?;
        writer.push(TAG, &bytes).await?;
        writer.finish().await?;
        // The names of the files that it lists must not be lost in a crash that it survives.
        folder.sync().await?;
        folder.rename(next, FileId::single(Kind::Manifest)).await
    }
}
