//! A checkpoint's file: the pieces of the state, which storage does not look into, and last its point in the log.
//!
//! Without the state nothing else could be salvaged, so a second file repeats all of it that cannot be forgotten.

use super::block::BlockWriter;
use super::store::Draft;
use super::{Blocks, Checkpoint, FileId, Folder, Kind, Pace, Point, StorageError};

const PIECE: u32 = 0;
const POINT: u32 = 1;

/// The state at one frame. Its pieces may be encoded as they are taken.
pub struct Snapshot {
    pub vital: Box<dyn Iterator<Item = Vec<u8>>>,
    pub forgettable: Box<dyn Iterator<Item = Vec<u8>>>,
}

impl Checkpoint {
    /// The whole one, and the copy.
    pub fn files(&self) -> [FileId; 2] {
        [Kind::Checkpoint, Kind::CheckpointCopy].map(|kind| FileId { kind, number: self.number })
    }

    pub(super) async fn write(
        draft: &Draft,
        point: Point,
        snapshot: Snapshot,
        pace: &Pace,
    ) -> Result<Self, StorageError> {
        let (id, folder) = (draft.add(Kind::Checkpoint), draft.folder());
        let mut whole = BlockWriter::create(folder, id, 0).await?;
        let mut copy = BlockWriter::create(folder, draft.add_beside(id, Kind::CheckpointCopy), 0).await?;
        for piece in snapshot.vital {
            whole.push(PIECE, &piece).await?;
            copy.push(PIECE, &piece).await?;
            pace.spend(3 * piece.len()).await;
        }
        for piece in snapshot.forgettable {
            whole.push(PIECE, &piece).await?;
            pace.spend(piece.len()).await;
        }
        let mut size = 0;
        for mut file in [whole, copy] {
            file.push(POINT, &postcard::to_vec(&point).expect("it is plain data")).await?;
            size += file.finish().await?;
        }
        Ok(Self { number: id.number, size, point })
    }

    /// Gives each piece of either file to `restore`, which returns None for one that it does not know.
    pub async fn read(
        folder: &Folder,
        id: FileId,
        mut restore: impl FnMut(&[u8]) -> Option<()>,
    ) -> Result<Point, StorageError> {
        let (mut blocks, mut position, mut point) = (Blocks::open(folder, id, None).await?, 0, None);
        while let Some(block) = blocks.next_whole().await? {
            let known = match block.tag {
                PIECE => restore(&block.payload),
                _ => postcard::from_bytes(&block.payload).ok().map(|found| point = Some(found)),
            };
            known.ok_or_else(|| folder.damaged(id, position, "this release does not know the state there"))?;
            position = blocks.position();
        }
        point.ok_or_else(|| folder.damaged(id, position, "it has been cut short"))
    }
}
