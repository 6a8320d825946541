//! Numbers that one thread keeps and any thread may read.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The upper ends of a histogram's buckets, in microseconds. One more takes the rest.
pub const BUCKETS: [u64; 16] = [
    50, 100, 200, 350, 500, 1_000, 2_000, 3_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000,
];

/// How long the durable writes of all logs took.
pub static WRITE_TIMES: Histogram = Histogram::new();

/// For a single writer, which so needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.store(self.get() + amount as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Histogram {
    counts: [AtomicU64; BUCKETS.len() + 1],
    micros: AtomicU64,
}

/// What some histograms held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub counts: [u64; BUCKETS.len() + 1],
    /// Their sum.
    pub micros: u64,
}

impl Histogram {
    const fn new() -> Self {
        Self { counts: [const { AtomicU64::new(0) }; _], micros: AtomicU64::new(0) }
    }

    pub fn add(&self, micros: u64) {
        self.counts[BUCKETS.partition_point(|&end| end < micros)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }
}

impl<'a> FromIterator<&'a Histogram> for Times {
    fn from_iter<I: IntoIterator<Item = &'a Histogram>>(histograms: I) -> Self {
        let mut all = Self::default();
        for histogram in histograms {
            all.counts.iter_mut().zip(&histogram.counts).for_each(|(sum, count)| *sum += count.load(Relaxed));
            all.micros += histogram.micros.load(Relaxed);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_upper_end_and_the_last_has_none() {
        let histograms = [Histogram::new(), Histogram::new()];
        [0, 50, 51].into_iter().for_each(|micros| histograms[0].add(micros));
        [50, 9_000_000].into_iter().for_each(|micros| histograms[1].add(micros));
        let Times { counts, micros } = histograms.iter().collect();
        assert_eq!((counts[0], counts[1], counts[BUCKETS.len()], micros), (3, 1, 1, 9_000_151));
    }
}
