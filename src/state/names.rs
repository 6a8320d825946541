//! Keeps each name once, for as long as anything uses it.

use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

/// Unused names stay while there are this few in all, so that one transaction at a time allocates nothing.
const KEPT_UNUSED: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct NameKey(u32);

impl NameKey {
    /// Small and dense.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Default)]
pub(super) struct Names {
    entries: Slab<Name>,
    keys: HashMap<Arc<str>, NameKey>,
}

#[derive(Clone)]
struct Name {
    text: Arc<str>,
    uses: usize,
}

impl Names {
    pub fn text(&self, key: NameKey) -> &Arc<str> {
        &self.entries[key.0 as usize].text
    }

    pub fn key(&self, text: &str) -> Option<NameKey> {
        self.keys.get(text).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (&Arc<str>, NameKey)> {
        self.entries.iter().map(|(key, name)| (&name.text, NameKey(key as u32)))
    }

    pub fn uses(&self, text: &str) -> usize {
        self.keys.get(text).map_or(0, |key| self.entries[key.0 as usize].uses)
    }

    pub fn acquire(&mut self, text: &str) -> NameKey {
        let key = self.keys.get(text).copied().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            let key = NameKey(self.entries.insert(Name { text: text.clone(), uses: 0 }) as u32);
            self.keys.insert(text, key);
            key
        });
        self.entries[key.0 as usize].uses += 1;
        key
    }

    pub fn release(&mut self, key: NameKey) {
        let name = &mut self.entries[key.0 as usize];
        name.uses -= 1;
        if name.uses == 0 && self.entries.len() > KEPT_UNUSED {
            self.keys.remove(&self.entries.remove(key.0 as usize).text);
        }
    }
}
