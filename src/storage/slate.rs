//! A few bytes that are written over in place, as a vote must be durable at once. Replacing a file would wait for the file
//! system's journal, and so for whatever else the machine writes.
//!
//! They are there twice, and the second block is written when the first is durable. So a torn write leaves the old bytes or
//! the new, and damage to one block loses nothing.

use std::rc::Rc;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

use super::{FileId, Folder, Kind, StorageError};
use crate::runtime::{Access, BLOCK, File};

const ID: FileId = FileId { kind: Kind::Ballot, number: 0 };
const PLACES: [u64; 2] = [0, BLOCK as u64];
const SIZE: u64 = 2 * BLOCK as u64;

pub struct Slate {
    folder: Folder,
    file: Rc<dyn File>,
}

impl Slate {
    /// In place of any that is there. It has no bytes until it is written.
    pub async fn create(folder: &Folder) -> Result<Self, StorageError> {
        let file = folder.create(ID, SIZE).await?;
        file.write(0, &[0; SIZE as usize]).await.map_err(folder.failed("write", ID))?;
        file.flush().await.map_err(folder.failed("flush", ID))?;
        folder.sync().await?;
        Self::open(folder, Access::Write).await
    }

    pub async fn open(folder: &Folder, access: Access) -> Result<Self, StorageError> {
        Ok(Self { folder: folder.clone(), file: folder.open_sized(ID, access, SIZE).await? })
    }

    pub async fn read(&self) -> Result<Vec<u8>, StorageError> {
        let both = self.file.read(0, SIZE as usize).await.map_err(self.folder.failed("read", ID))?;
        let whole = |place: u64| {
            let (checksum, rest) = U32::read_from_prefix(&both[place as usize..][..BLOCK]).ok()?;
            let (len, bytes) = U32::read_from_prefix(rest).ok()?;
            let is_whole = checksum == self.folder.salted_checksum(ID.number, place, rest);
            bytes.get(..len.get() as usize).filter(|_| is_whole).map(<[u8]>::to_vec)
        };
        PLACES
            .into_iter()
            .find_map(whole)
            .ok_or_else(|| self.folder.damaged(ID, 0, "neither block matches its checksum"))
    }

    pub async fn write(&self, bytes: &[u8]) -> Result<(), StorageError> {
        let mut rest = [U32::new(bytes.len() as u32).as_bytes(), bytes].concat();
        rest.resize(BLOCK - size_of::<U32>(), 0);
        for place in PLACES {
            let block = [U32::new(self.folder.salted_checksum(ID.number, place, &rest)).as_bytes(), &rest].concat();
            self.file.write(place, &block).await.map_err(self.folder.failed("write", ID))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::fake_disk::{FakeDisk, finish};

    #[test]
    fn either_block_is_enough_and_neither_is_damage() {
        for spoiled in [&PLACES[..1], &PLACES[1..], &PLACES] {
            let slate = finish(Slate::create(&Folder::new(Rc::new(FakeDisk::default()), 7))).unwrap();
            assert!(finish(slate.read()).unwrap_err().is_damage());
            [b"old", b"new"].into_iter().for_each(|bytes| finish(slate.write(bytes)).unwrap());
            spoiled.iter().for_each(|&place| finish(slate.file.write(place, &[1; BLOCK])).unwrap());
            assert_eq!(finish(slate.read()).ok(), (spoiled.len() == 1).then(|| b"new".to_vec()));
        }
    }
}
