//! Leases: when a message may be lent, and which receipts must work or must not.

use halfpipe::model::{ClientId, Millis, Receipt, Refusal, limits};
use halfpipe::shard::{Leased, Reader, Reply, Term};

use super::{GroupId, Model, Tick};
use crate::borrowers::{Verb, Wish};
use crate::plan::{MINUTE, SECOND};
use crate::world::Answer;

const GRACE: Millis = 10 * SECOND;
const ATTEMPTS_ARE_KEPT_FOR: Millis = 10 * MINUTE;

pub type LoanId = usize;

pub struct Loan {
    pub group: GroupId,
    pub receipt: Receipt,
    /// When its consumer got it, and when the process that lent it began.
    pub(super) heard: Tick,
    pub(super) process: Tick,
    asked_at: Millis,
    attempts: u32,
    /// It runs until then at least.
    until: Millis,
    holder: Option<(ClientId, u32)>,
    /// When the latest call or departure that may shorten it arrived, and the end that this asks for.
    change: (Tick, Millis),
    may_be_given_back: bool,
    /// When each arrived, and when it was answered. Those that were refused are dropped.
    pub(super) acknowledgements: Vec<(Tick, Option<Tick>)>,
    /// With the refused ones.
    pub(super) tries: u32,
    /// Since when it is known to have ended.
    ended: Option<Tick>,
}

impl Loan {
    fn change(&mut self, tick: Tick, end: Millis) {
        (self.change, self.until) = ((tick, end), self.until.min(end));
    }

    pub(super) fn is_acknowledged(&self) -> bool {
        self.acknowledgements.iter().any(|(_, answered)| answered.is_some())
    }
}

impl Model {
    pub(super) fn receive_arrived(&mut self, wish: Wish) {
        self.receives.insert(self.tick, (self.now, wish, false));
        for partition in self.topic_of(wish.partition).partitions.clone().iter() {
            self.accounts.entry((wish.group, partition.id)).or_default();
        }
    }

    /// The connection has closed, or else only that `consumer` on it has.
    pub fn borrower_left(&mut self, client: ClientId, consumer: Option<u32>) {
        self.tick += 1;
        let is_it = |holder: (ClientId, u32)| holder.0 == client && consumer.is_none_or(|it| it == holder.1);
        for loan in self.loans.iter_mut().filter(|loan| loan.holder.is_some_and(is_it)) {
            loan.until = loan.until.min(self.now + GRACE - 1);
        }
        self.receives.values_mut().for_each(|(_, wish, has_left)| *has_left |= holder(wish).is_some_and(is_it));
    }

    pub(super) fn lent(&mut self, leased: &Leased, arrived: Tick) {
        let (asked_at, wish, has_left) = self.receives.remove(&arrived).expect("it has arrived");
        let (group, first) = (wish.group, self.loans.len());
        ensure!(leased.messages.len() <= wish.messages as usize, LentOnceAtATime, "{wish:?} gets too many");
        let term = match wish.term {
            Term::For(term) => term,
            Term::WhilePresent(_) if has_left => GRACE - 1,
            Term::WhilePresent(_) => limits::RENEWED_LEASE,
        };
        for halfpipe::shard::Loan { delivery, receipt, attempts } in &leased.messages {
            let (at, offset) = (receipt.partition, receipt.offset);
            self.ensure_not_deleted(at, arrived);
            self.read(at, delivery, Reader::Messages);
            let letter = self.partitions[&at].by_offset.get(&offset).filter(|_| offset == delivery.offset);
            let is_wanted = letter.is_some_and(|&it| self.letters[it].passes(self.plan.groups[group].taste));
            ensure!(is_wanted, OffsetsKeepTheirMeaning, "{wish:?} gets {receipt:?}");
            let id = self.loans.len();
            if let Some(earlier) = self.accounts.entry((group, at)).or_default().loans.get(&offset) {
                let earlier = *earlier.last().expect("it was lent");
                self.ensure_may_be_lent_again(earlier, *attempts);
                self.loans[earlier].ended.get_or_insert(self.tick);
            }
            self.accounts.entry((group, at)).or_default().loans.entry(offset).or_default().push(id);
            self.loans.push(Loan {
                group,
                receipt: *receipt,
                heard: self.tick,
                process: self.process_began,
                asked_at,
                attempts: *attempts,
                until: asked_at + term,
                holder: holder(&wish),
                change: (0, 0),
                may_be_given_back: false,
                acknowledgements: Vec::new(),
                tries: 0,
                ended: None,
            });
        }
        if self.plan.groups[group].is_fifo && !leased.messages.is_empty() {
            self.ensure_fifo(first);
        }
    }

    fn ensure_may_be_lent_again(&self, id: LoanId, attempts: u32) {
        let loan @ Loan { receipt, .. } = &self.loans[id];
        let may_be_rewound = self.resets_after(loan).any(|reset| reset.offset <= receipt.offset);
        ensure!(!loan.is_acknowledged() || may_be_rewound, AcknowledgedIsNotLentAgain, "loan {id} has {receipt:?}");
        ensure!(!self.must_be_running(loan, 0), LentOnceAtATime, "loan {id} is running, with {receipt:?}");
        let may_be_forgotten = self.may_be_called_in(loan) || loan.asked_at + ATTEMPTS_ARE_KEPT_FOR <= self.now;
        let counts = may_be_forgotten || attempts >= loan.attempts + u32::from(!loan.may_be_given_back);
        ensure!(counts && attempts > 0, AttemptsAreCounted, "attempt {attempts} follows loan {id}");
    }

    /// For the loans from `first` on, which were made together.
    fn ensure_fifo(&self, first: LoanId) {
        let (Loan { group, receipt, .. }, batch) = (&self.loans[first], &self.loans[first..]);
        let (account, at) = (&self.accounts[&(*group, receipt.partition)], receipt.partition);
        ensure!(batch.is_sorted_by_key(|it| it.receipt.offset), FifoKeepsOrder, "a batch of {at:?} is out of order");
        let mut latest = account.loans.values().flat_map(|loans| loans.last());
        let running = latest.find(|&&id| id < first && self.must_be_running(&self.loans[id], 0));
        ensure!(running.is_none(), FifoKeepsOrder, "loan {first} is made beside loan {running:?}");
        let may_be_done = |offset| {
            let mut loans = account.loans.get(&offset).into_iter().flatten();
            loans.any(|&id| id >= first || self.loans[id].tries > 0) || self.may_be_skipped(*group, at, offset, 0)
        };
        let overtaken = self.first_owed(*group, at, batch[batch.len() - 1].receipt.offset, may_be_done);
        ensure!(overtaken.is_none(), FifoKeepsOrder, "loan {first} overtakes offset {overtaken:?} of {at:?}");
    }

    /// A cluster's leases end with each lost connection between its nodes.
    fn may_be_called_in(&self, loan: &Loan) -> bool {
        self.is_of_cluster() || loan.process != self.process_began || self.resets_after(loan).next().is_some()
    }

    /// But for that many tries to acknowledge it.
    fn must_be_running(&self, loan: &Loan, tries: u32) -> bool {
        let may_be_ended = loan.ended.is_some() || loan.tries > tries || loan.may_be_given_back;
        self.now <= loan.until && !may_be_ended && !self.may_be_called_in(loan)
    }

    pub(super) fn receipt_arrived(&mut self, id: LoanId, verb: Verb) {
        let loan = &mut self.loans[id];
        if loan.ended.is_some() || loan.process != self.process_began {
            return;
        }
        match verb {
            Verb::Acknowledge => {
                loan.tries += 1;
                loan.acknowledgements.push((self.tick, None));
            }
            Verb::Inspect => {}
            Verb::Extend(term) => loan.change(self.tick, self.now + term),
            Verb::GiveBack => loan.may_be_given_back = true,
        }
    }

    pub(super) fn receipt_accepted(&mut self, id: LoanId, verb: Verb, answer: &Answer, arrived: Tick) {
        let (tick, loan) = (self.tick, &mut self.loans[id]);
        let was_stale = loan.ended.is_some_and(|ended| ended < arrived) || loan.process != self.process_began;
        ensure!(!was_stale, StaleReceiptsChangeNothing, "{verb:?} works for loan {id}, which has ended");
        match (verb, answer) {
            (Verb::Acknowledge, Ok(Reply::Done)) => {
                ensure!(!loan.is_acknowledged(), StaleReceiptsChangeNothing, "loan {id} is acknowledged twice");
                loan.acknowledgements = vec![(arrived, Some(tick))];
                let has_successor = loan.ended.is_some();
                loan.ended.get_or_insert(tick);
                let loan = &self.loans[id];
                let is_last = !has_successor || self.resets_after(loan).any(|reset| reset.arrived > arrived);
                ensure!(is_last, AcknowledgedIsNotLentAgain, "loan {id} is acknowledged, and was lent again");
                if !self.is_of_cluster() {
                    self.learn_of_call_ins(id, arrived);
                }
            }
            (Verb::Inspect, &Ok(Reply::Lease { attempts, .. })) => {
                ensure!(attempts == loan.attempts, AttemptsAreCounted, "loan {id} becomes attempt {attempts}");
            }
            (Verb::Extend(_), Ok(Reply::Done)) if loan.change.0 == arrived => {
                (loan.until, loan.holder) = (loan.change.1, None);
            }
            (Verb::Extend(_), Ok(Reply::Done)) => {}
            (Verb::GiveBack, Ok(Reply::Done)) => _ = loan.ended.get_or_insert(tick),
            _ => broken!(RefusalsAreTrue, "{verb:?} of loan {id} gets {answer:?}"),
        }
    }

    pub(super) fn receipt_refused(&mut self, id: LoanId, verb: Verb, refusal: &Refusal, arrived: Tick) {
        self.loans[id].acknowledgements.retain(|&(tick, _)| tick != arrived);
        let loan = &self.loans[id];
        match refusal {
            Refusal::TopicDeleted => self.ensure_may_be_deleted([loan.receipt.partition]),
            Refusal::StaleReceipt if !self.must_be_running(loan, (verb == Verb::Acknowledge).into()) => {}
            _ => broken!(RefusalsAreTrue, "{verb:?} of loan {id} gets {refusal:?}"),
        }
    }
}

fn holder(wish: &Wish) -> Option<(ClientId, u32)> {
    let Term::WhilePresent(consumer) = wish.term else { return None };
    Some((wish.client, consumer))
}
