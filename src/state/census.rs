//! How many held messages there are of each status, kept as they change, so that nothing has to count millions.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::{Index, IndexMut};

use super::table::CHUNK;
use super::{Held, HeldKey, Status};
use crate::model::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally([u32; 4]);

impl Tally {
    pub fn has_any(&self, is_wanted: impl Fn(Status) -> bool) -> bool {
        let all = [Status::Pending, Status::Parked, Status::Withdrawn, Status::Delayed];
        all.into_iter().any(|status| self[status] > 0 && is_wanted(status))
    }
}

impl Index<Status> for Tally {
    type Output = u32;

    fn index(&self, status: Status) -> &u32 {
        &self.0[status as usize]
    }
}

impl IndexMut<Status> for Tally {
    fn index_mut(&mut self, status: Status) -> &mut u32 {
        &mut self.0[status as usize]
    }
}

#[derive(Default)]
pub(super) struct Census {
    pub total: Tally,
    /// By the keys of the groups' names.
    pub by_group: Vec<Tally>,
    /// For each chunk of the table.
    pub by_chunk: Vec<Tally>,
    /// The pending ones, by the second of their sending. The latest second is kept apart, as most come and go in it.
    latest: (u64, u32),
    earlier: BTreeMap<u64, u32>,
}

impl Census {
    pub fn add(&mut self, key: HeldKey, group: usize, held: &Held) {
        for (tallies, index) in [(&mut self.by_group, group), (&mut self.by_chunk, key.index() / CHUNK)] {
            if tallies.len() <= index {
                tallies.resize(index + 1, Tally::default());
            }
            tallies[index][held.status] += 1;
        }
        self.total[held.status] += 1;
        if held.status == Status::Pending {
            let second = held.sent_at / 1000;
            if second > self.latest.0 {
                let before = std::mem::replace(&mut self.latest, (second, 0));
                self.earlier.extend(Some(before).filter(|&(_, count)| count > 0));
            }
            *if second == self.latest.0 { &mut self.latest.1 } else { self.earlier.entry(second).or_default() } += 1;
        }
    }

    pub fn remove(&mut self, key: HeldKey, group: usize, held: &Held) {
        for tally in [&mut self.total, &mut self.by_group[group], &mut self.by_chunk[key.index() / CHUNK]] {
            tally[held.status] -= 1;
        }
        if held.status != Status::Pending {
            return;
        }
        if held.sent_at / 1000 == self.latest.0 {
            self.latest.1 -= 1;
        } else if let Entry::Occupied(mut count) = self.earlier.entry(held.sent_at / 1000) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// The last moment of the second in which it was sent.
    pub fn oldest_pending(&self) -> Option<Millis> {
        let second = self.earlier.keys().next().or((self.latest.1 > 0).then_some(&self.latest.0));
        second.map(|second| second * 1000 + 999)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Decider, Envelope, ShardId, Verdict};
    use crate::state::record::{Decide, Hold, Record};
    use crate::state::{Applied, Sent, State};
    use crate::storage::Position;

    #[test]
    fn the_counts_are_what_a_scan_finds_through_any_changes() {
        let (mut random, mut state, mut time, mut txns) =
            (fastrand::Rng::with_seed(7), State::new(ShardId(0)), 0, vec![]);
        for step in 0..6000 {
            let (mut envelopes, mut bytes) = (Vec::new(), Vec::new());
            Envelope { delay: 60_000 * random.u64(0..2), ..Envelope::plain(b"") }.encode(&mut envelopes);
            let hold = Hold {
                group: ["a", "b"][random.usize(..2)],
                nonce: 0,
                fingerprint: crate::state::Fingerprint::NONE,
                check_after: None,
            };
            let verdict = [Verdict::Commit, Verdict::Rollback, Verdict::Unknown][random.usize(..3)];
            let by = [Decider::Checker, Decider::Operator][random.usize(..2)];
            match random.choice(&txns).filter(|_| step > 1500) {
                Some(&sequence) => Record::Decide(Decide { sequence, nonce: 0, verdict, by, check_max: 1 }),
                None => Record::Hold { hold, envelopes: &envelopes },
            }
            .encode(&mut bytes);
            time += random.u64(..300);
            if let Ok(Applied::Sent(Sent::Held(txn))) =
                state.apply(&bytes, Position::default(), time, &mut vec![]).unwrap()
            {
                txns.push(txn.sequence);
            }
            let held = state.transactions.held();
            for status in [Status::Pending, Status::Parked, Status::Withdrawn, Status::Delayed]
                .into_iter()
                .filter(|_| step % 50 == 0)
            {
                let keys = Vec::from_iter(held.keys_from(0).filter(|&key| held[key].status == status));
                let of_a = keys.iter().filter(|&&key| **held.group(key) == *"a").count();
                assert_eq!([held.tally()[status], held.tally_of("a")[status]], [keys.len() as u32, of_a as u32]);
                let likely = held.slots_from(0, |it| it == status).filter_map(|(_, key)| key);
                assert_eq!(Vec::from_iter(likely.filter(|&key| held[key].status == status)), keys);
                let oldest = keys.iter().map(|&key| held[key].sent_at / 1000 * 1000 + 999).min();
                assert!(status != Status::Pending || held.oldest_pending() == oldest);
            }
        }
    }
}
