use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A set of offsets, as the ends of its runs by their starts. No two runs touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spans(BTreeMap<u64, u64>);

impl Spans {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn runs(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, Range { start, end }: Range<u64>) {
        if start < end {
            let start = self.0.range(..start).next_back().filter(|&(_, &its)| its >= start).map_or(start, |it| *it.0);
            let end = self.0.extract_if(start..=end, |_, _| true).map(|(_, its)| its).fold(end, u64::max);
            self.0.insert(start, end);
        }
    }

    /// How many of these are not in the set.
    pub fn missing_of(&self, Range { start, end }: Range<u64>) -> u64 {
        let present = self.0.range(..end).map(|(&from, &to)| to.min(end).saturating_sub(from.max(start)));
        end.saturating_sub(start) - present.sum::<u64>()
    }

    /// The first offset from this one on that is not in the set. Those below it leave the set.
    pub fn pass(&mut self, offset: u64) -> u64 {
        self.0.extract_if(..=offset, |_, _| true).map(|(_, end)| end).fold(offset, u64::max)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_single_offsets() {
        for seed in 0..200 {
            let (mut random, mut spans, mut model) =
                (fastrand::Rng::with_seed(seed), Spans::default(), BTreeSet::new());
            for start in Vec::from_iter((0..20).map(|_| random.u64(0..60))) {
                let run = start..start + random.u64(0..6);
                model.extend(run.clone());
                spans.insert(run);
            }
            assert_eq!(spans.missing_of(10..50), (10..50).filter(|it| !model.contains(it)).count() as u64);
            let mut offset = 0;
            while offset < 70 {
                let expected = (offset..).find(|it| !model.contains(it)).unwrap();
                assert_eq!(spans.pass(offset), expected, "seed {seed}");
                offset = expected + random.u64(1..4);
            }
            assert!(spans.is_empty());
        }
    }
}
