//! How often each thing happened, to show what a run has covered.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Default)]
pub struct Totals(BTreeMap<&'static str, u64>);

impl Totals {
    pub fn count(&mut self, what: &'static str) {
        self.add(what, 1);
    }

    pub fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    /// What storage does in the background shows only on the disk.
    pub fn count_operation(&mut self, operation: &str, name: &str) {
        self.count("disk operations");
        match (operation, name.rsplit(['.', '-']).next().unwrap_or(name)) {
            ("create", "log") => self.count("storage: log files made"),
            ("rename to", "log") => self.count("storage: log files recycled, with their stale data"),
            ("create", "messages") => self.count("storage: segments of messages written"),
            ("create", "compacted") => self.count("storage: segments of compacted topics written"),
            ("create", "held") => self.count("storage: segments of held messages written"),
            ("remove", "messages" | "compacted" | "held") => self.count("storage: segments removed"),
            ("create", "checkpoint") => self.count("storage: checkpoints"),
            ("rename to", "manifest") => self.count("storage: manifests, one for each seal or cleaning"),
            ("remove", "reserve") => self.count("storage: reserves given up"),
            _ => {}
        }
    }

    pub fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, &count)| self.add(what, count));
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}
