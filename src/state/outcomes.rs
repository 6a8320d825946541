//! How recent transactions ended, at four bytes each. Forgetting is safe: a forgotten one is "too old to know".

use std::collections::BTreeMap;
use std::rc::Rc;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

use crate::model::{Millis, Outcome, Refusal};

const PAGE_OUTCOMES: u64 = 1024;
pub(super) const PAGES: usize = 4096;
pub(super) const REMEMBER_FOR: Millis = 24 * 3_600_000;

const COMMITTED: u32 = 1;
const ROLLED_BACK: u32 = 2;
const OUTCOME_BITS: u32 = 2;

/// The outcomes of a run of sequences, each below the low bits of its nonce. Zero where there is none.
#[derive(Clone)]
pub(super) struct Page {
    /// Copied on write while a checkpoint has it.
    outcomes: Rc<PageOutcomes>,
    pub last_decision: Millis,
}

type PageOutcomes = [U32; PAGE_OUTCOMES as usize];

impl Page {
    pub fn as_bytes(&self) -> &[u8] {
        self.outcomes.as_bytes()
    }
}

#[derive(Default)]
pub(super) struct Outcomes {
    pages: BTreeMap<u64, Page>,
}

impl Outcomes {
    pub fn remember(&mut self, sequence: u64, nonce: u64, outcome: Outcome, time: Millis) {
        let number = sequence / PAGE_OUTCOMES;
        let page = match self.pages.get_mut(&number) {
            Some(page) => page,
            None => self.add_page(number, time),
        };
        let bits = if outcome == Outcome::Committed { COMMITTED } else { ROLLED_BACK };
        Rc::make_mut(&mut page.outcomes)[(sequence % PAGE_OUTCOMES) as usize]
            .set((nonce as u32) << OUTCOME_BITS | bits);
        page.last_decision = time;
    }

    /// For a sequence that was given out and is not held.
    pub fn recall(&self, sequence: u64, nonce: u64) -> Result<Outcome, Refusal> {
        let stored = self.stored(sequence);
        match stored ^ (nonce as u32) << OUTCOME_BITS {
            _ if stored == 0 => Err(Refusal::TooOldToKnow),
            COMMITTED => Ok(Outcome::Committed),
            ROLLED_BACK => Ok(Outcome::RolledBack),
            _ => Err(Refusal::UnknownTransaction),
        }
    }

    /// Whatever its nonce is.
    pub fn recall_any(&self, sequence: u64) -> Option<Outcome> {
        self.recall(sequence, (self.stored(sequence) >> OUTCOME_BITS).into()).ok()
    }

    fn stored(&self, sequence: u64) -> u32 {
        let page = self.pages.get(&(sequence / PAGE_OUTCOMES));
        page.map_or(0, |page| page.outcomes[(sequence % PAGE_OUTCOMES) as usize].get())
    }

    pub fn snapshot(&self) -> impl Iterator<Item = (u64, Page)> + use<> {
        self.pages.clone().into_iter()
    }

    pub fn restore(&mut self, number: u64, last_decision: Millis, outcomes: &[u8]) -> Option<()> {
        let outcomes = Rc::new(PageOutcomes::read_from_bytes(outcomes).ok()?);
        self.pages.insert(number, Page { outcomes, last_decision });
        Some(())
    }

    fn add_page(&mut self, number: u64, time: Millis) -> &mut Page {
        // Forgetting an eighth at a time spreads the cost of the search.
        if self.pages.len() >= PAGES {
            let mut times: Vec<_> = self.pages.iter().map(|(&number, page)| (page.last_decision, number)).collect();
            for (_, number) in times.select_nth_unstable(PAGES / 8).0 {
                self.pages.remove(number);
            }
        }
        while let Some(oldest) = self.pages.first_entry().filter(|page| page.get().last_decision + REMEMBER_FOR < time)
        {
            oldest.remove();
        }
        self.pages.entry(number).or_insert(Page { outcomes: Rc::new([U32::ZERO; _]), last_decision: time })
    }
}
