//! A replica's files are replaced as a whole by a snapshot. The new ones are written beside the old, under names that start
//! with the number of their generation, so the old ones count until the replica's ballot names the new.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::{FileId, Folder, Kind, StorageError};
use crate::runtime::{Access, Disk, File, Io, Space, UNFINISHED};

struct Generation {
    disk: Rc<dyn Disk>,
    number: u32,
}

/// Those of a lone broker are of generation 0.
fn split(name: &str) -> (u32, &str) {
    let numbered = name.split_once('-').and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
    numbered.unwrap_or((0, name))
}

impl Folder {
    pub fn generation(&self, number: u32) -> Self {
        match number {
            0 => self.clone(),
            _ => Self::new(Rc::new(Generation { disk: self.disk.clone(), number }), self.identity),
        }
    }

    /// The generations that have a file of which `counts` holds, in rising order.
    pub fn generations(&self, counts: impl Fn(Kind) -> bool) -> Result<Vec<u32>, StorageError> {
        let names = self.disk.list().map_err(self.folder_failed("list"))?;
        let ours = names
            .iter()
            .map(|name| split(name))
            .filter(|(_, name)| FileId::parse(name).is_some_and(|id| counts(id.kind)));
        Ok(ours.map(|(number, _)| number).collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    /// The latest that has been whole. A snapshot gets its log last but for its manifest.
    pub fn latest_generation(&self) -> Result<Option<u32>, StorageError> {
        let with_log = self.generations(|kind| kind == Kind::Log)?;
        Ok(self.generations(|kind| kind == Kind::Manifest)?.pop().or(with_log.first().copied()))
    }

    /// The ballot stays.
    pub async fn remove_generations(&self, is_unneeded: impl Fn(u32) -> bool) -> Result<(), StorageError> {
        for number in self.generations(|_| true)?.into_iter().filter(|&number| is_unneeded(number)) {
            let folder = self.generation(number);
            let mut files = folder.list()?;
            files.retain(|id| id.kind != Kind::Ballot);
            files.sort_by_key(|id| id.kind != Kind::Manifest);
            for id in files {
                folder.remove(id).await?;
            }
            folder.disk.remove(UNFINISHED).await.map_err(self.folder_failed("tidy"))?;
        }
        Ok(())
    }
}

impl Generation {
    fn name(&self, name: &str) -> String {
        if name.is_empty() { String::new() } else { format!("{}-{name}", self.number) }
    }
}

impl Disk for Generation {
    fn path(&self, name: &str) -> PathBuf {
        self.disk.path(&self.name(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names = self.disk.list()?;
        let own = names.iter().map(|name| split(name)).filter(|&(number, _)| number == self.number);
        Ok(own.map(|(_, name)| name.to_owned()).collect())
    }

    fn space(&self) -> io::Result<Space> {
        self.disk.space()
    }

    fn is_being_copied(&self) -> io::Result<bool> {
        self.disk.is_being_copied()
    }

    fn create_zeroed(&self, name: &str, size: u64, demand: Rc<Cell<usize>>) -> Io<()> {
        self.disk.create_zeroed(&self.name(name), size, demand)
    }

    fn create(&self, name: &str, size: u64) -> Io<Rc<dyn File>> {
        self.disk.create(&self.name(name), size)
    }

    fn open(&self, name: &str, access: Access) -> Io<Rc<dyn File>> {
        self.disk.open(&self.name(name), access)
    }

    fn rename(&self, from: &str, to: &str) -> Io<()> {
        self.disk.rename(&self.name(from), &self.name(to))
    }

    fn remove(&self, name: &str) -> Io<()> {
        self.disk.remove(&self.name(name))
    }

    fn sync(&self) -> Io<()> {
        self.disk.sync()
    }
}
