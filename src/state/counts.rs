use std::sync::Arc;

use foldhash::HashMap;

/// Counts messages, in all and by group.
#[derive(Default)]
pub(super) struct Counts {
    total: usize,
    by_group: HashMap<Arc<str>, usize>,
}

impl Counts {
    pub fn of(&self, group: Option<&str>) -> usize {
        group.map_or(self.total, |group| self.by_group.get(group).copied().unwrap_or(0))
    }

    /// The name as it is kept here, so that its uses share one allocation.
    pub fn name(&self, group: &str) -> Arc<str> {
        self.by_group.get_key_value(group).map_or_else(|| group.into(), |(name, _)| name.clone())
    }

    pub fn add(&mut self, group: &Arc<str>, count: usize) {
        self.total += count;
        *self.by_group.entry(group.clone()).or_default() += count;
    }

    pub fn remove(&mut self, group: &str, count: usize) {
        self.total -= count;
        let of_group = self.by_group.get_mut(group).expect("they were added");
        *of_group -= count;
        if *of_group == 0 {
            self.by_group.remove(group);
        }
    }
}
