//! The fake disk as storage sees it.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::FakeDisk;
use super::contents::to_blocks;
use super::platter::{Handle, Operation, Outcome, Write};
use crate::runtime::{Access, BLOCK, Disk, File, Io, Space};

const UNLIMITED: u64 = 1 << 40;

impl FakeDisk {
    fn run(&self, operation: Operation) -> Io<()> {
        let running = self.clone().start(operation);
        Box::pin(async { running.await.map(drop) })
    }

    fn run_to_file(&self, operation: Operation, access: Option<Access>) -> Io<Rc<dyn File>> {
        let disk = self.clone();
        Box::pin(async move {
            let Outcome::Opened { file, size } = disk.clone().start(operation).await? else { unreachable!() };
            Ok(Rc::new(FakeFile { disk, file, size, access }) as Rc<dyn File>)
        })
    }
}

impl Disk for FakeDisk {
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().platter.names.visible.keys().cloned().collect())
    }

    fn space(&self) -> io::Result<Space> {
        let total = self.0.borrow().platter.capacity.unwrap_or(UNLIMITED);
        Ok(Space { free: total.saturating_sub(self.used()), total })
    }

    fn is_being_copied(&self) -> io::Result<bool> {
        Ok(self.0.borrow().is_being_copied)
    }

    fn create_zeroed(&self, name: &str, size: u64, _: Rc<Cell<usize>>) -> Io<()> {
        self.run(Operation::Create { name: name.to_owned(), size, is_zeroed: true })
    }

    fn create(&self, name: &str, size: u64) -> Io<Rc<dyn File>> {
        self.run_to_file(Operation::Create { name: name.to_owned(), size, is_zeroed: false }, None)
    }

    fn open(&self, name: &str, access: Access) -> Io<Rc<dyn File>> {
        self.run_to_file(Operation::Open { name: name.to_owned(), access }, Some(access))
    }

    fn rename(&self, from: &str, to: &str) -> Io<()> {
        self.run(Operation::Rename { from: from.to_owned(), to: to.to_owned() })
    }

    fn remove(&self, name: &str) -> Io<()> {
        self.run(Operation::Remove { name: name.to_owned() })
    }

    fn sync(&self) -> Io<()> {
        self.run(Operation::Sync)
    }
}

struct FakeFile {
    disk: FakeDisk,
    file: Handle,
    size: u64,
    /// None if it was created.
    access: Option<Access>,
}

impl File for FakeFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, len: usize) -> Io<Bytes> {
        assert!(self.access.is_some(), "the real disk creates a file for writing only");
        let reading = self.disk.clone().start(Operation::Read { file: self.file.clone(), offset, len });
        Box::pin(async {
            let Outcome::Read(bytes) = reading.await? else { unreachable!() };
            Ok(bytes)
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Io<()> {
        assert!(offset.is_multiple_of(BLOCK as u64), "unaligned write");
        assert!(self.access != Some(Access::Read), "the file was opened for reading");
        self.disk.run(Operation::Write(Write {
            file: self.file.clone(),
            first_block: offset as usize / BLOCK,
            blocks: to_blocks(bytes),
            is_synchronous: self.access.is_some(),
        }))
    }

    fn truncate(&self, size: u64) -> Io<()> {
        self.disk.run(Operation::Truncate { file: self.file.clone(), size })
    }

    fn flush(&self) -> Io<()> {
        self.disk.run(Operation::Flush { file: self.file.clone() })
    }
}
