//! Places in a log. Bytes keep theirs as their address even after sealing has moved them into a segment.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub(super) file: u32,
    pub(super) offset: u32,
}

impl Position {
    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }

    pub fn before(self, bytes: usize) -> Self {
        Self { offset: self.offset - bytes as u32, ..self }
    }

    pub fn next_file(self) -> Self {
        Self::start_of(self.file + 1)
    }

    pub(super) fn start_of(file: u32) -> Self {
        Self { file, offset: 0 }
    }
}

impl From<Position> for u64 {
    fn from(position: Position) -> Self {
        Self::from(position.file) << 32 | Self::from(position.offset)
    }
}

impl From<u64> for Position {
    fn from(number: u64) -> Self {
        Self { file: (number >> 32) as u32, offset: number as u32 }
    }
}

/// Where some bytes are, with the checksum that they must have when they are read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub position: Position,
    pub len: u32,
    pub checksum: u32,
}

impl Location {
    pub fn of(bytes: &[u8], position: Position) -> Self {
        Self { position, len: bytes.len() as u32, checksum: crc32c::crc32c(bytes) }
    }

    pub fn size(&self) -> usize {
        self.len as usize
    }
}
