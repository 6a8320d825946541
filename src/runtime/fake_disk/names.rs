//! The names in the folder: those that can be listed, and those that would outlast a power cut.

use std::collections::{BTreeMap, BTreeSet};

pub(super) type FileId = u64;

#[derive(Clone)]
struct Change {
    file: FileId,
    /// None for a creation.
    from: Option<String>,
    /// None for a removal.
    to: Option<String>,
    tick: u64,
    is_durable: bool,
}

impl Change {
    fn apply(&self, names: &mut BTreeMap<String, FileId>) {
        names.retain(|_, file| *file != self.file);
        names.extend(self.to.clone().map(|name| (name, self.file)));
    }
}

#[derive(Clone, Default)]
pub(super) struct Names {
    pub visible: BTreeMap<String, FileId>,
    durable: BTreeMap<String, FileId>,
    unsynced: Vec<Change>,
}

impl Names {
    pub fn change(&mut self, file: FileId, from: Option<String>, to: Option<String>, tick: u64) {
        let change = Change { file, from, to, tick, is_durable: false };
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    /// Makes the latest change durable, and no other.
    pub fn sync_latest(&mut self) {
        self.unsynced.last_mut().expect("a name was changed").is_durable = true;
    }

    pub fn sync(&mut self, before: u64) {
        let synced = self.unsynced.partition_point(|change| change.tick < before);
        self.unsynced.drain(..synced).for_each(|change| change.apply(&mut self.durable));
    }

    pub fn name_of(&self, file: FileId) -> Option<&str> {
        self.visible.iter().find(|(_, other)| **other == file).map(|(name, _)| name.as_str())
    }

    /// Whether the file has a name, or could have one after a power cut.
    pub fn may_name(&self, file: FileId) -> bool {
        self.durable.values().any(|&other| other == file) || self.unsynced.iter().any(|change| change.file == file)
    }

    pub fn cut_power(&mut self, mut keeps: impl FnMut() -> bool) {
        let (mut kept, mut taken) = (Vec::new(), BTreeSet::new());
        for change in self.unsynced.drain(..).rev() {
            // A renamed file has one of its names, so it cannot go back to one that another file has taken since.
            let is_forced = change.to.is_some() && change.from.as_ref().is_some_and(|from| taken.contains(from));
            if change.is_durable || is_forced || keeps() {
                taken.extend(change.to.clone());
                kept.push(change);
            }
        }
        kept.iter().rev().for_each(|change| change.apply(&mut self.durable));
        self.visible = self.durable.clone();
    }
}
