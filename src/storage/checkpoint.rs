//! A checkpoint's file: its point in the log, and then the pieces of the state, which storage does not look into.
//!
//! The point and the first piece are also kept in a second file, so that salvage can do without either.

use super::block::BlockWriter;
use super::store::Draft;
use super::{Block, Blocks, Checkpoint, FileId, Folder, Kind, Pace, Point, StorageError};

const POINT: u32 = 0;
const PIECE: u32 = 1;

/// The state at one frame. The first piece is what the others cannot do without; they are encoded as they are taken.
pub struct Snapshot {
    pub core: Vec<u8>,
    pub pieces: Box<dyn Iterator<Item = Vec<u8>>>,
}

impl Checkpoint {
    /// The whole one, and the copy.
    pub fn files(&self) -> [FileId; 2] {
        [Kind::Checkpoint, Kind::CheckpointCopy].map(|kind| FileId { kind, number: self.number })
    }

    pub fn point_in(block: &Block) -> Option<Point> {
        postcard::from_bytes(&block.payload).ok().filter(|_| block.tag == POINT)
    }

    pub fn piece_in(block: &Block) -> Option<&[u8]> {
        (block.tag == PIECE).then_some(&block.payload)
    }

    pub(super) async fn write(
        draft: &Draft,
        point: Point,
        snapshot: Snapshot,
        likely_size: u64,
        pace: &Pace,
    ) -> Result<Self, StorageError> {
        let (whole, folder) = (draft.add(Kind::Checkpoint), draft.folder());
        let copy = draft.add_beside(whole, Kind::CheckpointCopy);
        let begin = async |id, likely_size| {
            let mut writer = BlockWriter::create(folder, id, likely_size).await?;
            writer.push(POINT, &postcard::to_stdvec(&point).expect("it is plain data")).await?;
            writer.push(PIECE, &snapshot.core).await?;
            pace.spend(snapshot.core.len()).await;
            Ok::<_, StorageError>(writer)
        };
        begin(copy, snapshot.core.len() as u64).await?.finish().await?;
        let mut writer = begin(whole, likely_size).await?;
        for piece in snapshot.pieces {
            writer.push(PIECE, &piece).await?;
            pace.spend(piece.len()).await;
        }
        Ok(Self { number: whole.number, size: writer.finish().await?, point })
    }

    /// Gives each piece to `restore`, which returns None for one that it does not know.
    pub async fn read(
        &self,
        folder: &Folder,
        mut restore: impl FnMut(&[u8]) -> Option<()>,
    ) -> Result<(), StorageError> {
        let [id, _] = self.files();
        let (mut blocks, mut position) = (Blocks::open(folder, id, Some(self.size)).await?, 0);
        while let Some(block) = blocks.next_whole().await? {
            let known = Self::piece_in(&block).map_or(Some(()), &mut restore);
            known.ok_or_else(|| folder.damaged(id, position, "this release does not know the state there"))?;
            position = blocks.position();
        }
        Ok(())
    }
}
