//! Transactions of Kafka's kind, here called rounds: each outcome needs a cause, holds for all parts, and never changes.

use halfpipe::model::{
    Millis, Outcome, PartitionId, Placement, ProducerEpoch, ProducerFault, Refusal, ShardId, Ticket, TxnId, TxnVersion,
};
use halfpipe::shard::Story;

use super::halves::OUTCOMES_ARE_KEPT_FOR;
use super::{InstanceId, Model, SendId, TRANSACTIONAL_IDS, Tick};

pub type RoundId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Batch(SendId),
    Offset { shard: ShardId, partition: PartitionId, offset: u64 },
}

pub struct Round {
    pub instance: InstanceId,
    pub producer: ProducerEpoch,
    pub parts: Vec<Part>,
    pub unacknowledged: Vec<Part>,
    /// Known from its first ticket.
    pub txn: Option<TxnId>,
    /// What its producer asks for, once it does. It commits only when all parts are acknowledged.
    pub end: Option<Outcome>,
    /// The ends that arrived in time and were not refused.
    ends: u32,
    /// The earliest time at which a request of it arrived.
    began_at: Option<Millis>,
    has_operator: bool,
    pub(super) outcome: Option<Outcome>,
    /// Since when it must have ended on every shard.
    closed_since: Option<Tick>,
}

impl Round {
    pub(super) fn was_closed(&self, tick: Tick) -> bool {
        self.closed_since.is_some_and(|since| since < tick)
    }
}

impl Model {
    pub fn begin_round(&mut self, instance: InstanceId, producer: ProducerEpoch) -> RoundId {
        let (parts, unacknowledged, txn, end, ends, began_at, has_operator, outcome) = Default::default();
        self.rounds.push(Round {
            instance,
            producer,
            parts,
            unacknowledged,
            txn,
            end,
            ends,
            began_at,
            has_operator,
            outcome,
            closed_since: self.instances[instance].fenced_since,
        });
        self.rounds.len() - 1
    }

    pub fn add_part(&mut self, id: RoundId, part: Part) {
        self.rounds[id].parts.push(part);
        self.rounds[id].unacknowledged.push(part);
        if let Some(partition) = self.partition_of(part) {
            let rounds = &mut self.partition_mut(partition.id).rounds;
            rounds.extend((rounds.last() != Some(&id)).then_some(id));
        }
    }

    pub fn partition_of(&self, part: Part) -> Option<Placement> {
        let Part::Batch(send) = part else { return None };
        Some(self.letters_of(send)[0].partition)
    }

    pub fn shard_of(&self, part: Part) -> ShardId {
        match part {
            Part::Batch(send) => self.letters_of(send)[0].partition.shard,
            Part::Offset { shard, .. } => shard,
        }
    }

    pub fn version_of(&self, id: RoundId) -> TxnVersion {
        self.instances[self.rounds[id].instance].profile.version
    }

    pub fn has_successor(&self, id: RoundId) -> bool {
        self.rounds[id + 1..].iter().any(|later| later.instance == self.rounds[id].instance)
    }

    pub fn close_rounds(&mut self, is_closed: impl Fn(&Round) -> bool) {
        for round in self.rounds.iter_mut().filter(|round| is_closed(round)) {
            round.closed_since.get_or_insert(self.tick);
        }
    }

    pub(super) fn round_named(&mut self, id: RoundId) {
        let began_at = &mut self.rounds[id].began_at;
        *began_at = Some(began_at.map_or(self.now, |time| time.min(self.now)));
    }

    pub(super) fn ticket_given(&mut self, id: RoundId, ticket: Ticket, arrived: Tick) {
        let (round, txn) = (&self.rounds[id], TxnId::of_producer(ticket.producer, ticket.number));
        ensure!(!round.was_closed(arrived), FencedChangesNothing, "round {id} has ended, and gets {ticket:?}");
        let is_new = || self.rounds.iter().all(|other| other.txn != Some(txn));
        let is_its_own = ticket.producer == round.producer && round.txn.map_or_else(is_new, |known| known == txn);
        ensure!(is_its_own, AllOrNothing, "round {id} is {:?}, and gets {ticket:?}", round.txn);
        self.rounds[id].txn = Some(txn);
    }

    pub(super) fn part_arrived(&mut self, id: RoundId, part: Part) {
        self.round_named(id);
        match part {
            _ if self.rounds[id].was_closed(self.tick) => {}
            Part::Batch(send) => self.send_arrived(send),
            Part::Offset { shard, partition, offset } => self.offset_arrived(shard, partition, offset, Some(id)),
        }
    }

    pub(super) fn part_acknowledged(&mut self, id: RoundId, part: Part, arrived: Tick) {
        // The repeat of a batch may still be told its offset.
        let is_repeat = matches!(part, Part::Batch(send) if self.sends[send].copies > 0);
        let is_in_time = is_repeat || !self.rounds[id].was_closed(arrived);
        ensure!(is_in_time, FencedChangesNothing, "round {id} has ended, and {part:?} joins it");
        self.rounds[id].unacknowledged.retain(|&other| other != part);
    }

    pub(super) fn part_refused(
        &mut self,
        id: RoundId,
        part: Part,
        ticket: Option<Ticket>,
        refusal: &Refusal,
        at: Tick,
    ) {
        let expiry = self.plan.settings.transactions.producer_expiry;
        let is_old = ticket.is_some_and(|ticket| ticket.issued_at + expiry <= self.latest_clock);
        let is_explained = match refusal {
            Refusal::Producer(ProducerFault::Concurrent) if is_old => true,
            _ => self.is_for_its_end(id, refusal),
        };
        match part {
            _ if self.rounds[id].was_closed(at) => {}
            Part::Batch(send) if is_explained => self.copy_refused(send),
            Part::Batch(send) => self.send_refused(send, refusal, at),
            Part::Offset { shard, partition, .. } if is_explained => self.forget_offset(shard, partition, at),
            Part::Offset { shard, partition, .. } => self.offset_refused(shard, partition, refusal, at),
        }
    }

    pub(super) fn ticket_refused(&self, id: RoundId, refusal: &Refusal) {
        ensure!(self.is_for_its_end(id, refusal), RefusalsAreTrue, "round {id} is open, and gets {refusal:?}");
    }

    fn is_for_its_end(&self, id: RoundId, refusal: &Refusal) -> bool {
        matches!(refusal, Refusal::Producer(_)) && self.may_have_ended(id)
    }

    pub(super) fn end_arrived(&mut self, id: RoundId) {
        self.round_named(id);
        self.rounds[id].ends += u32::from(!self.rounds[id].was_closed(self.tick));
    }

    pub(super) fn end_acknowledged(&mut self, id: RoundId, next: ProducerEpoch) {
        let Round { instance, producer, end, ends, began_at, closed_since, .. } = self.rounds[id];
        ensure!(ends > 0, FencedChangesNothing, "round {id} is ended by a producer that is fenced");
        let epoch = producer.epoch + i16::from(self.version_of(id) == TxnVersion::Two);
        ensure!(next == ProducerEpoch { epoch, ..producer }, FencedChangesNothing, "{producer:?} goes on as {next:?}");
        self.producer_given(next, Some(instance));
        self.learn_round(id, end.expect("it was asked for"));
        if closed_since.is_none() {
            self.rounds[id].closed_since = Some(self.tick);
            self.instances[instance].used_at = began_at.expect("its end has arrived");
        }
    }

    /// A repeat must succeed too, until the producer has gone on.
    pub(super) fn end_refused(&mut self, id: RoundId, refusal: &Refusal, arrived: Tick) {
        let has_cause = self.has_successor(id) || self.may_be_interrupted(id);
        let is_true = matches!(refusal, Refusal::Producer(fault) if *fault != ProducerFault::Concurrent) && has_cause;
        ensure!(is_true, RefusalsAreTrue, "the end of round {id} gets {refusal:?}");
        self.forget_end(id, arrived);
    }

    pub(super) fn forget_end(&mut self, id: RoundId, arrived: Tick) {
        self.rounds[id].ends -= u32::from(!self.rounds[id].was_closed(arrived));
    }

    pub(super) fn abort_arrived(&mut self, id: RoundId) {
        self.rounds[id].has_operator = true;
    }

    pub(super) fn abort_refused(&mut self, id: RoundId, refusal: &Refusal) {
        let Round { instance, began_at, .. } = self.rounds[id];
        let is_old = began_at.is_some_and(|time| time + OUTCOMES_ARE_KEPT_FOR <= self.latest_clock);
        match refusal {
            Refusal::Conflict(Outcome::Committed) => self.learn_round(id, Outcome::Committed),
            Refusal::TooOldToKnow if is_old || self.losses.outcomes.contains(&self.coordinator_of(instance)) => {}
            _ => broken!(RefusalsAreTrue, "the abort of round {id} gets {refusal:?}"),
        }
    }

    pub(super) fn listed_as_open(&self, story: &Story, arrived: Tick) {
        let is_it = |round: &Round| {
            story.group.as_deref() == Some(TRANSACTIONAL_IDS[self.instances[round.instance].profile.name])
                && round.txn.is_none_or(|txn| txn == story.txn)
                && !round.was_closed(arrived)
        };
        ensure!(self.rounds.iter().any(is_it), NoTransactionHangs, "{:?} is still open", story.txn);
    }

    pub(super) fn learn_round(&mut self, id: RoundId, outcome: Outcome) {
        let (is_possible, known) = (self.may_end_as(id, outcome), self.rounds[id].outcome);
        ensure!(known.is_none_or(|it| it == outcome), AllOrNothing, "round {id} was {known:?}, and is now {outcome}");
        match outcome {
            Outcome::Committed => ensure!(is_possible, OnlyCommittedIsDelivered, "nobody has committed round {id}"),
            Outcome::RolledBack => ensure!(is_possible, AllOrNothing, "round {id} is aborted without cause"),
        }
        self.rounds[id].outcome = Some(outcome);
    }

    pub(super) fn may_end_as(&self, id: RoundId, outcome: Outcome) -> bool {
        let round = &self.rounds[id];
        let is_asked_for = round.end == Some(outcome) && round.ends > 0;
        let has_cause = || is_asked_for || (outcome == Outcome::RolledBack && self.may_be_interrupted(id));
        round.outcome.map_or_else(has_cause, |known| known == outcome)
    }

    pub(super) fn may_have_ended(&self, id: RoundId) -> bool {
        self.rounds[id].ends > 0 || self.may_be_interrupted(id)
    }

    fn may_be_interrupted(&self, id: RoundId) -> bool {
        let Round { instance, began_at, has_operator, .. } = self.rounds[id];
        let timeout = self.instances[instance].profile.timeout;
        has_operator
            || began_at.is_some_and(|time| time + timeout <= self.latest_clock)
            || self.may_be_replaced(instance)
    }
}
