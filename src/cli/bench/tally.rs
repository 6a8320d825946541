//! Which messages were to arrive, and which did.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const STAMP_BYTES: usize = 16;
const NUMBER_BITS: u32 = 44;

/// What a transaction will do follows from its number, so that nobody has to remember it.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Tells this run's messages from others in the topic.
    pub run: u64,
    pub messages: u64,
    pub rollback_percent: f64,
    pub check_back_percent: f64,
}

/// The start of each body.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    /// Counts the messages of all transactions.
    pub number: u64,
    /// Since the run began.
    pub due_nanos: u64,
}

impl Plan {
    pub fn rolls_back(&self, transaction: u64) -> bool {
        draw(transaction, 1, self.rollback_percent)
    }

    pub fn is_left_to_check(&self, transaction: u64) -> bool {
        draw(transaction, 2, self.check_back_percent)
    }

    pub fn write(&self, stamp: Stamp, body: &mut [u8]) {
        let both = u128::from(self.run << NUMBER_BITS | stamp.number) << 64 | u128::from(stamp.due_nanos);
        body[..STAMP_BYTES].copy_from_slice(&both.to_le_bytes());
    }

    /// None for a message that is not of this run.
    pub fn read(&self, body: &[u8]) -> Option<Stamp> {
        let both = u128::from_le_bytes(*body.first_chunk()?);
        let number = (both >> 64) as u64 ^ self.run << NUMBER_BITS;
        (number >> NUMBER_BITS == 0).then_some(Stamp { number, due_nanos: both as u64 })
    }
}

fn draw(transaction: u64, seed: u64, percent: f64) -> bool {
    percent > 0.0 && ((xxh3_64_with_seed(&transaction.to_le_bytes(), seed) % 1_000_000) as f64) < percent * 10_000.0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Faults {
    pub lost: u64,
    pub duplicated: u64,
    /// Delivered although rolled back.
    pub unexpected: u64,
}

pub(super) struct Tally {
    plan: Plan,
    /// A bit for each message.
    seen: Vec<u64>,
    /// How many messages have come of each transaction that is partly here.
    partial: HashMap<u64, u64>,
    arrived: u64,
    faults: Faults,
}

impl Tally {
    pub fn new(plan: Plan) -> Self {
        Self { plan, seen: Vec::new(), partial: HashMap::default(), arrived: 0, faults: Faults::default() }
    }

    /// True if the message completes its transaction.
    pub fn arrive(&mut self, number: u64) -> bool {
        let (word, bit, transaction) = (number as usize / 64, 1 << (number % 64), number / self.plan.messages);
        self.seen.resize(self.seen.len().max(word + 1), 0);
        if self.seen[word] & bit != 0 {
            self.faults.duplicated += 1;
            return false;
        }
        self.seen[word] |= bit;
        if self.plan.rolls_back(transaction) {
            self.faults.unexpected += 1;
            return false;
        }
        self.arrived += 1;
        self.plan.messages == 1 || {
            let count = self.partial.entry(transaction).or_default();
            *count += 1;
            *count == self.plan.messages && self.partial.remove(&transaction).is_some()
        }
    }

    /// As they stand, if that many transactions were to commit.
    pub fn faults(&self, committed: u64) -> Faults {
        Faults { lost: (committed * self.plan.messages).saturating_sub(self.arrived), ..self.faults }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_notices_what_is_lost_doubled_or_should_not_be_there() {
        let plan = Plan { run: 5, messages: 2, rollback_percent: 50.0, check_back_percent: 0.0 };
        let (rolled_back, committed): (Vec<_>, Vec<_>) =
            (0..100).partition(|&transaction| plan.rolls_back(transaction));
        let mut tally = Tally::new(plan);
        let arrivals = [committed[0] * 2 + 1, committed[1] * 2, committed[0] * 2, committed[0] * 2, rolled_back[0] * 2];
        assert_eq!(arrivals.map(|number| tally.arrive(number)), [false, false, true, false, false]);
        assert_eq!(tally.faults(3), Faults { lost: 3, duplicated: 1, unexpected: 1 });
    }

    #[test]
    fn a_stamp_is_read_only_by_its_own_run() {
        let (plan, mut body) = (Plan { run: 5, messages: 1, rollback_percent: 0.0, check_back_percent: 0.0 }, [0; 16]);
        plan.write(Stamp { number: 7, due_nanos: 9 }, &mut body);
        assert_eq!(plan.read(&body).map(|stamp| (stamp.number, stamp.due_nanos)), Some((7, 9)));
        assert!(Plan { run: 6, ..plan }.read(&body).is_none() && plan.read(&body[1..]).is_none());
    }
}
