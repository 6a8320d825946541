//! The files of a fake disk, and what each operation does to them when it completes.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};

use bytes::Bytes;

use super::Fate;
use super::contents::{Block, Change, Contents};
use super::names::{FileId, Names};
use crate::runtime::{Access, BLOCK};

/// An open file. While there is one, the file keeps its contents and its room.
pub(super) type Handle = Rc<FileId>;

#[derive(Clone)]
pub(super) enum Operation {
    Create { name: String, size: u64, is_zeroed: bool },
    Open { name: String, access: Access },
    Rename { from: String, to: String },
    Remove { name: String },
    Sync,
    Read { file: Handle, offset: u64, len: usize },
    Write(Write),
    Truncate { file: Handle, size: u64 },
    Flush { file: Handle },
}

#[derive(Clone)]
pub(super) struct Write {
    pub file: Handle,
    pub first_block: usize,
    pub blocks: Vec<Block>,
    /// Whether it is durable when it completes.
    pub is_synchronous: bool,
}

pub(super) enum Outcome {
    Done,
    Opened { file: Handle, size: u64 },
    Read(Bytes),
}

#[derive(Clone, Default)]
pub(super) struct Platter {
    pub names: Names,
    files: BTreeMap<FileId, Contents>,
    handles: Vec<Weak<FileId>>,
    /// Writes of a killed process, which can still land.
    orphans: Vec<Write>,
    pub capacity: Option<u64>,
    /// Orders changes against the start of a flush or a sync, which covers only what had completed by then.
    tick: u64,
}

impl Platter {
    pub fn next_tick(&mut self) -> u64 {
        self.tick += 1;
        self.tick
    }

    pub fn named(&mut self, name: &str) -> &mut Contents {
        self.contents(self.names.visible[name])
    }

    pub fn size_of(&self, file: &FileId) -> u64 {
        self.files[file].visible.size
    }

    pub fn used(&self) -> u64 {
        let takes_room = |file| self.names.name_of(file).is_some() || is_open(&self.handles, file);
        let files = self.files.iter().filter(|(file, _)| takes_room(**file));
        files.map(|(_, contents)| contents.visible.size.next_multiple_of(BLOCK as u64)).sum()
    }

    pub fn perform(&mut self, operation: Operation, started: u64) -> io::Result<Outcome> {
        let tick = self.next_tick();
        match operation {
            Operation::Create { name, size, is_zeroed } => {
                let file = self.create(name, size, is_zeroed)?;
                if !is_zeroed {
                    return Ok(self.open(file));
                }
                self.names.sync_latest();
            }
            Operation::Open { name, access } => {
                let file = self.find(&name)?;
                if access == Access::Write {
                    let earlier: Vec<_> = self.orphans.extract_if(.., |write| *write.file == file).collect();
                    earlier.iter().for_each(|write| self.land(write, || true));
                }
                return Ok(self.open(file));
            }
            Operation::Rename { from, to } => self.names.change(self.find(&from)?, Some(from), Some(to), tick),
            Operation::Remove { name } => self.remove(name),
            Operation::Sync => {
                self.names.sync(started);
                self.forget_the_unreachable();
            }
            Operation::Read { file, offset, len } => {
                let image = &self.contents(*file).visible;
                if offset + len as u64 > image.size {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                return Ok(Outcome::Read(image.read(offset, len).into()));
            }
            Operation::Write(write) => {
                let end = ((write.first_block + write.blocks.len()) * BLOCK) as u64;
                let size = self.size_of(&write.file).next_multiple_of(BLOCK as u64);
                self.need_room(end.saturating_sub(size))?;
                match write.is_synchronous {
                    true => changes(&write).for_each(|change| self.contents(*write.file).change_durably(&change)),
                    false => self.land(&write, || true),
                }
            }
            Operation::Truncate { file, size } => self.contents(*file).change(Change::Size(size), tick),
            Operation::Flush { file } => self.contents(*file).flush(started),
        }
        Ok(Outcome::Done)
    }

    /// Does some of an operation that will never complete. None of it is durable yet.
    pub fn interrupt(&mut self, operation: Operation, mut happens: impl FnMut() -> bool) {
        match operation {
            Operation::Write(write) => self.land(&write, happens),
            Operation::Open { .. } | Operation::Read { .. } | Operation::Sync | Operation::Flush { .. } => {}
            _ if !happens() => {}
            Operation::Create { name, size, is_zeroed } => drop(self.create(name, size, is_zeroed)),
            other => drop(self.perform(other, 0)),
        }
    }

    pub fn orphan(&mut self, write: Write) {
        self.orphans.push(write);
    }

    pub fn close_all(&mut self) {
        self.handles.clear();
    }

    pub fn cut_power(&mut self, mut fate: impl FnMut() -> Fate) {
        std::mem::take(&mut self.orphans).iter().for_each(|write| self.land(write, || true));
        self.names.cut_power(|| fate() == Fate::Kept);
        self.close_all();
        self.forget_the_unreachable();
        self.files.values_mut().for_each(|contents| contents.cut_power(&mut fate));
    }

    fn contents(&mut self, file: FileId) -> &mut Contents {
        self.files.get_mut(&file).expect("a file is kept while it can be reached")
    }

    fn find(&self, name: &str) -> io::Result<FileId> {
        self.names.visible.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn need_room(&self, bytes: u64) -> io::Result<()> {
        let is_full = bytes > 0 && self.capacity.is_some_and(|capacity| self.used() + bytes > capacity);
        if is_full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn create(&mut self, name: String, size: u64, is_zeroed: bool) -> io::Result<FileId> {
        if !is_zeroed {
            self.remove(name.clone());
        }
        self.need_room(size)?;
        let (file, mut contents) = (self.next_tick(), Contents::default());
        match is_zeroed {
            true => contents.change_durably(&Change::Size(size)),
            false => contents.change(Change::Size(size), file),
        }
        self.files.insert(file, contents);
        self.names.change(file, None, Some(name), file);
        Ok(file)
    }

    fn remove(&mut self, name: String) {
        if let Ok(file) = self.find(&name) {
            let tick = self.next_tick();
            self.names.change(file, Some(name), None, tick);
        }
    }

    fn open(&mut self, file: FileId) -> Outcome {
        let handle = Rc::new(file);
        self.handles.retain(|handle| handle.strong_count() > 0);
        self.handles.push(Rc::downgrade(&handle));
        Outcome::Opened { file: handle, size: self.size_of(&file) }
    }

    fn land(&mut self, write: &Write, mut lands: impl FnMut() -> bool) {
        let tick = self.next_tick();
        changes(write).filter(|_| lands()).for_each(|change| self.contents(*write.file).change(change, tick));
    }

    fn forget_the_unreachable(&mut self) {
        let Self { files, names, handles, orphans, .. } = self;
        files.retain(|&file, _| names.may_name(file) || is_open(handles, file));
        orphans.retain(|write| files.contains_key(&write.file));
    }
}

fn is_open(handles: &[Weak<FileId>], file: FileId) -> bool {
    handles.iter().filter_map(Weak::upgrade).any(|open| *open == file)
}

fn changes(write: &Write) -> impl Iterator<Item = Change> {
    (write.first_block..).zip(&write.blocks).map(|(number, block)| Change::Block(number, block.clone()))
}
