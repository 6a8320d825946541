//! The real disk: direct I/O through io_uring.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::{fs, io};

use bytes::Bytes;
use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{FlockOperation, OFlags, flock};

use super::{Access, BLOCK, Disk, File, Io};

const UNFINISHED: &str = "unfinished";
const ZEROING_SLICES: [usize; 4] = [64 << 10, 256 << 10, 1 << 20, 4 << 20];

pub struct DirectDisk {
    folder: PathBuf,
}

impl DirectDisk {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }
}

impl Disk for DirectDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create_zeroed(&self, name: &str, size: u64, demand: Rc<Cell<usize>>) -> Io<()> {
        let (folder, unfinished, path) = (self.folder.clone(), self.path(UNFINISHED), self.path(name));
        Box::pin(async move {
            let file = OpenOptions::new().write(true).create(true).mode(0o600).dma_open(&unfinished).await?;
            wait_for_earlier_writes(&file)?;
            // This only keeps the file in one piece: a file system that cannot do it, or is full, will say so below.
            file.pre_allocate(size, false).await.ok();
            file.truncate(size).await?;
            // Blocks that are merely allocated would make each later write wait for the file system's metadata too.
            write_zeros(&file, size, &demand).await?;
            file.fdatasync().await?;
            file.close().await?;
            let publish = move || {
                fs::rename(unfinished, path)?;
                fs::File::open(folder)?.sync_all()
            };
            glommio::executor().spawn_blocking(publish).await
        })
    }

    fn open(&self, name: &str, access: Access) -> Io<Rc<dyn File>> {
        let path = self.path(name);
        Box::pin(async move {
            let mut options = OpenOptions::new();
            options.read(true).write(access == Access::Write).custom_flags(OFlags::DSYNC.bits() as i32);
            let file = options.dma_open(path).await?;
            if access == Access::Write {
                wait_for_earlier_writes(&file)?;
            }
            let size = file.file_size().await?;
            Ok(Rc::new(DirectFile { file: Rc::new(file), size }) as Rc<dyn File>)
        })
    }
}

async fn write_zeros(file: &DmaFile, size: u64, demand: &Cell<usize>) -> io::Result<()> {
    let (mut buffers, mut offset) = (ZEROING_SLICES.map(|_| None), 0);
    while offset < size {
        let (wanted, left) = (demand.take(), (size - offset) as usize);
        let enough = ZEROING_SLICES.partition_point(|&len| len < wanted);
        let index = enough.min(ZEROING_SLICES.partition_point(|&len| len <= left) - 1);
        let len = ZEROING_SLICES[index];
        let zeros = buffers[index].get_or_insert_with(|| {
            let mut zeros = glommio::allocate_dma_buffer_global(len);
            zeros.as_bytes_mut().fill(0);
            Rc::new(zeros)
        });
        expect_whole(file.write_rc_at(zeros.clone(), offset).await?, len)?;
        demand.set(demand.get().saturating_add(wanted.saturating_sub(len)));
        offset += len as u64;
    }
    Ok(())
}

/// A write that a killed process had submitted can land after that process is gone. It keeps its file open, and so
/// its lock, until then. The directory's lock rules out a living rival, so this blocks only briefly, at start-up.
fn wait_for_earlier_writes(file: &DmaFile) -> io::Result<()> {
    Ok(rustix::io::retry_on_intr(|| flock(file, FlockOperation::LockExclusive))?)
}

fn expect_whole(done: usize, wanted: usize) -> io::Result<()> {
    match done >= wanted {
        true => Ok(()),
        false => Err(io::Error::other(format!("only {done} of {wanted} bytes were transferred"))),
    }
}

struct DirectFile {
    file: Rc<DmaFile>,
    size: u64,
}

impl File for DirectFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, len: usize) -> Io<Bytes> {
        let file = self.file.clone();
        Box::pin(async move {
            let lead = offset as usize % BLOCK;
            let blocks = file.read_at_aligned(offset - lead as u64, (lead + len).next_multiple_of(BLOCK)).await?;
            expect_whole(blocks.len(), lead + len)?;
            Ok(Bytes::copy_from_slice(&blocks[lead..lead + len]))
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Io<()> {
        // tmpfs accepts what a real disk would refuse.
        assert!(offset.is_multiple_of(BLOCK as u64), "unaligned write");
        let padded_len = bytes.len().next_multiple_of(BLOCK);
        let mut buffer = self.file.alloc_dma_buffer(padded_len);
        let (data, padding) = buffer.as_bytes_mut().split_at_mut(bytes.len());
        data.copy_from_slice(bytes);
        padding.fill(0);
        let file = self.file.clone();
        Box::pin(async move { expect_whole(file.write_at(buffer, offset).await?, padded_len) })
    }

    fn flush(&self) -> Io<()> {
        let file = self.file.clone();
        Box::pin(async move { Ok(file.fdatasync().await?) })
    }
}
