//! The one source of chance.

use std::ops::{Deref, DerefMut};

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Never, for zero.
    pub fn one_in(&mut self, cases: u32) -> bool {
        cases > 0 && self.u32(..cases) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())]
    }

    /// None if no choice has any weight.
    pub fn weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> Option<T> {
        let total: u32 = choices.iter().map(|(weight, _)| weight).sum();
        let mut left = self.u32(..total.max(1));
        choices.iter().find(|(weight, _)| left.checked_sub(*weight).map(|rest| left = rest).is_none()).map(|it| it.1)
    }

    /// Below `count`, and most often one of the last few.
    pub fn recent(&mut self, count: usize) -> Option<usize> {
        let reach = if self.one_in(4) { count } else { count.min(4) };
        (count > 0).then(|| self.usize(count - reach..count))
    }
}

impl Deref for Random {
    type Target = fastrand::Rng;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Random {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
