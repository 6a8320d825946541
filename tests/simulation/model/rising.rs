use super::Tick;

/// A lower bound that only rises, and that remembers what it was.
#[derive(Default)]
pub struct Rising(Vec<(Tick, u64)>);

impl Rising {
    pub fn raise(&mut self, tick: Tick, value: u64) {
        if value > self.latest() {
            self.0.push((tick, value));
        }
    }

    pub fn latest(&self) -> u64 {
        self.0.last().map_or(0, |&(_, value)| value)
    }

    pub fn at(&self, tick: Tick) -> u64 {
        self.0[..self.0.partition_point(|&(since, _)| since < tick)].last().map_or(0, |&(_, value)| value)
    }
}
