//! The real disk: direct I/O through io_uring.

use std::cell::Cell;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;
use std::{fs, io};

use bytes::Bytes;
use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{FallocateFlags, FlockOperation, OFlags, fallocate, flock};
use rustix::io::Errno;

use super::{Access, BLOCK, Disk, File, Io, Space, UNFINISHED, WRITE_TIMES};

const ZEROING_SLICES: [usize; 4] = [64 << 10, 256 << 10, 1 << 20, 4 << 20];

pub struct DirectDisk {
    folder: PathBuf,
}

impl DirectDisk {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Has [`Disk::is_being_copied`] say so, in any process, for as long as the result is kept.
    pub fn lock_for_copying(&self) -> io::Result<fs::File> {
        let folder = fs::File::open(&self.folder)?;
        folder.lock_shared()?;
        Ok(folder)
    }
}

impl Disk for DirectDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn space(&self) -> io::Result<Space> {
        let found = rustix::fs::statvfs(&self.folder)?;
        Ok(Space { free: found.f_bavail * found.f_frsize, total: found.f_blocks * found.f_frsize })
    }

    fn is_being_copied(&self) -> io::Result<bool> {
        match fs::File::open(&self.folder)?.try_lock() {
            Ok(()) => Ok(false),
            Err(fs::TryLockError::WouldBlock) => Ok(true),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    fn create_zeroed(&self, name: &str, size: u64, demand: Rc<Cell<usize>>) -> Io<()> {
        let unfinished = format!("{}{UNFINISHED}", name.rfind('-').map_or("", |dash| &name[..=dash]));
        let (unfinished, rename, sync) = (self.path(&unfinished), self.rename(&unfinished, name), self.sync());
        Box::pin(async move {
            let file = create(unfinished, size).await?;
            // Blocks that are merely allocated would make each later write wait for the file system's metadata too.
            write_zeros(&file, size, &demand).await?;
            file.fdatasync().await?;
            file.close().await?;
            rename.await?;
            sync.await
        })
    }

    fn create(&self, name: &str, size: u64) -> Io<Rc<dyn File>> {
        let path = self.path(name);
        Box::pin(async move {
            Ok(Rc::new(DirectFile { file: Rc::new(create(path, size).await?), size, is_durable: false })
                as Rc<dyn File>)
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
            Ok(Rc::new(DirectFile { file: Rc::new(file), size, is_durable: true }) as Rc<dyn File>)
        })
    }

    fn rename(&self, from: &str, to: &str) -> Io<()> {
        let (from, to) = (self.path(from), self.path(to));
        blocking(move || fs::rename(from, to))
    }

    fn remove(&self, name: &str) -> Io<()> {
        let path = self.path(name);
        blocking(move || remove(&path))
    }

    fn sync(&self) -> Io<()> {
        let folder = self.folder.clone();
        blocking(move || fs::File::open(folder)?.sync_all())
    }
}

/// Runs on a thread beside the executor's.
fn blocking(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> Io<()> {
    Box::pin(async move { glommio::executor().spawn_blocking(work).await })
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The file is a new one, so that no write of a killed process can land in it.
async fn create(path: PathBuf, size: u64) -> io::Result<DmaFile> {
    let new = path.clone();
    let allocate = move || {
        remove(&new)?;
        let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&new)?;
        match rustix::io::retry_on_intr(|| fallocate(&file, FallocateFlags::empty(), 0, size)) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT)) => remove(&new).and(Err(full.into())),
            // Any other failure means that the file system does not allocate ahead.
            _ => Ok(()),
        }
    };
    blocking(allocate).await?;
    Ok(OpenOptions::new().write(true).dma_open(path).await?)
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
        expect_whole(file.write_rc_at(zeros.clone(), offset).await?, len, io::ErrorKind::StorageFull)?;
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

fn expect_whole(done: usize, wanted: usize, cause: io::ErrorKind) -> io::Result<()> {
    match done >= wanted {
        true => Ok(()),
        false => Err(io::Error::new(cause, format!("only {done} of {wanted} bytes were transferred"))),
    }
}

struct DirectFile {
    file: Rc<DmaFile>,
    size: u64,
    /// Whether each write is, when it completes.
    is_durable: bool,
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
            expect_whole(blocks.len(), lead + len, io::ErrorKind::UnexpectedEof)?;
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
        let (file, began) = (self.file.clone(), self.is_durable.then(Instant::now));
        Box::pin(async move {
            let written = file.write_at(buffer, offset).await?;
            began.into_iter().for_each(|began| WRITE_TIMES.add(began.elapsed().as_micros() as u64));
            expect_whole(written, padded_len, io::ErrorKind::StorageFull)
        })
    }

    fn truncate(&self, size: u64) -> Io<()> {
        let file = self.file.clone();
        Box::pin(async move { Ok(file.truncate(size).await?) })
    }

    fn flush(&self) -> Io<()> {
        let file = self.file.clone();
        Box::pin(async move { Ok(file.fdatasync().await?) })
    }
}
