//! The coordinator of Kafka's transactions: for each transactional id its producer, and where its transaction stands.
//!
//! It numbers each transaction. Writes carry that number in their tickets, and a marker closes only its own number, so no
//! transaction can hang. A request that finds the last one's markers under way is refused as concurrent, and the shard
//! logs it again when they are confirmed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::change::{Closing, End, Enlist, Named};
use crate::model::{
    Millis, Outcome, PartitionId, Phase, ProducerEpoch, ProducerFault, ShardId, Ticket, TxnId, TxnVersion,
};

/// A producer id is a time in these parts of a millisecond, above its shard. So none is given out again after a backup
/// has been restored.
const ID_BITS_BELOW_TIME: u32 = 12;

/// Why an id has left an epoch. The producer of that epoch may not have heard of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Bump {
    ItsOwnEnd,
    ItsOwnInit,
    /// By the timeout or an operator, or on the way to its own init.
    Abort,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub producer: ProducerEpoch,
    previous: Option<(ProducerEpoch, Bump)>,
    pub timeout: Millis,
    phase: Phase,
    pub last_used: Millis,
    /// While the phase is `Ongoing`.
    pub open: Option<Box<Open>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Open {
    pub number: u64,
    pub started_at: Millis,
    /// The connection that began it.
    connection: u64,
    pub partitions: BTreeMap<PartitionId, Named<Box<str>>>,
    /// The shards of its consumer groups.
    groups: BTreeSet<ShardId>,
}

/// What has to be carried out on each shard that takes part.
pub(super) struct Decision {
    pub txn: TxnId,
    pub outcome: Outcome,
    pub closings: BTreeMap<ShardId, Closing>,
}

impl Session {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn deadline(&self) -> Option<Millis> {
        Some(self.open.as_ref()?.started_at.saturating_add(self.timeout))
    }

    pub fn txn(&self) -> Option<TxnId> {
        Some(TxnId::of_producer(self.producer, self.open.as_ref()?.number))
    }

    fn enter(&mut self, phase: Phase) {
        assert!(phase.may_follow(self.phase), "{phase} cannot follow {}", self.phase);
        self.phase = phase;
    }

    fn check(&self, producer: ProducerEpoch) -> Result<(), ProducerFault> {
        let was_its_id = self.producer.id == producer.id || self.previous.is_some_and(|(it, _)| it.id == producer.id);
        match self.producer == producer {
            true => Ok(()),
            false if was_its_id => Err(ProducerFault::Fenced),
            false => Err(ProducerFault::UnknownId),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct ProducerIds {
    last: u64,
}

impl ProducerIds {
    fn take(&mut self, shard: ShardId, time: Millis) -> ProducerEpoch {
        self.last = (self.last + 1).max(time << ID_BITS_BELOW_TIME);
        ProducerEpoch { id: (self.last << u8::BITS | u64::from(shard.0)).cast_signed() & i64::MAX, epoch: 0 }
    }

    fn after(&mut self, producer: ProducerEpoch, time: Millis) -> ProducerEpoch {
        match producer.epoch < ProducerEpoch::LAST_EPOCH {
            true => producer.fenced(),
            false => self.take(producer.coordinator(), time),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Coordinator {
    /// Rises each time that the coordinator is loaded. Markers carry it.
    pub(super) epoch: u32,
    sessions: BTreeMap<Arc<str>, Session>,
    /// The ids that have a transaction open, by its number.
    open: BTreeMap<u64, Arc<str>>,
    /// Those that are decided, each with the number of its last marker.
    preparing: VecDeque<(u64, Arc<str>)>,
    /// The partitions of all open transactions.
    enlisted: usize,
    producer_ids: ProducerIds,
}

impl Coordinator {
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn enlisted(&self) -> usize {
        self.enlisted
    }

    pub fn sessions(&self) -> &BTreeMap<Arc<str>, Session> {
        &self.sessions
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn open(&self, number: u64) -> Option<(&Arc<str>, &Session)> {
        self.sessions.get_key_value(self.open.get(&number)?)
    }

    /// In the order of their numbers, from that one on.
    pub fn open_from(&self, number: u64) -> impl Iterator<Item = (&Arc<str>, &Session)> {
        self.open.range(number..).map(|(_, id)| (id, &self.sessions[id]))
    }

    /// If the open transaction has all that it names.
    pub fn ticket(&self, enlist: &Enlist<'_>, time: Millis) -> Result<Ticket, ProducerFault> {
        let session = self.sessions.get(enlist.by.id).ok_or(ProducerFault::UnknownId)?;
        session.check(enlist.by.producer)?;
        let has_all = |open: &&Open| {
            enlist.partitions.iter().all(|it| open.partitions.contains_key(&it.placement.id))
                && enlist.group.is_none_or(|shard| open.groups.contains(&shard))
        };
        let open = session.open.as_deref().filter(has_all).ok_or(ProducerFault::NotEnlisted)?;
        Ok(Ticket { producer: session.producer, number: open.number, issued_at: time, version: enlist.by.version })
    }

    pub(super) fn new_producer(&mut self, shard: ShardId, time: Millis) -> ProducerEpoch {
        self.producer_ids.take(shard, time)
    }

    /// What an init has to do first: the number of the transaction to abort, if there is one.
    pub(super) fn before_init(&self, id: &str, current: Option<ProducerEpoch>) -> Result<Option<u64>, ProducerFault> {
        let Some(session) = self.sessions.get(id) else { return Ok(None) };
        match current {
            Some(current) if current != session.producer && session.previous.is_none_or(|(it, _)| it != current) => {
                Err(ProducerFault::Fenced)
            }
            _ => Ok(session.open.as_ref().map(|open| open.number)),
        }
    }

    /// For one that has passed [`Self::before_init`].
    pub(super) fn init(
        &mut self,
        (id, timeout, current): (&str, Millis, Option<ProducerEpoch>),
        shard: ShardId,
        time: Millis,
    ) -> Result<ProducerEpoch, ProducerFault> {
        let previous = current.map(|current| (current, Bump::ItsOwnInit));
        let Some(session) = self.sessions.get_mut(id) else {
            let producer = self.producer_ids.take(shard, time);
            let session = Session { producer, previous, timeout, phase: Phase::Empty, last_used: time, open: None };
            self.sessions.insert(id.into(), session);
            return Ok(producer);
        };
        if !session.phase.is_idle() {
            // The producer that is being replaced must not come back meanwhile.
            session.previous.take_if(|_| current.is_none());
            return Err(ProducerFault::Concurrent);
        }
        let is_repeat = previous.is_some() && session.previous == previous;
        if !is_repeat {
            session.enter(Phase::Empty);
            session.producer = self.producer_ids.after(session.producer, time);
        }
        (session.previous, session.timeout, session.last_used) = (previous, timeout, time);
        Ok(session.producer)
    }

    /// Adds all that it names. True if that opens a transaction, which then has the `next_number`.
    pub(super) fn enlist(
        &mut self,
        enlist: &Enlist<'_>,
        next_number: u64,
        time: Millis,
    ) -> Result<bool, ProducerFault> {
        let session = self.sessions.get_mut(enlist.by.id).ok_or(ProducerFault::UnknownId)?;
        session.check(enlist.by.producer)?;
        if !Phase::Ongoing.may_follow(session.phase) {
            return Err(ProducerFault::Concurrent);
        }
        session.enter(Phase::Ongoing);
        (session.previous, session.last_used) = (None, time);
        let (opens, connection, (partitions, groups)) =
            (session.open.is_none(), enlist.by.connection, Default::default());
        let open = session.open.get_or_insert_with(|| {
            Box::new(Open { number: next_number, started_at: time, connection, partitions, groups })
        });
        self.enlisted -= open.partitions.len();
        for &Named { topic, number, placement } in &enlist.partitions {
            open.partitions.entry(placement.id).or_insert_with(|| Named { topic: topic.into(), number, placement });
        }
        self.enlisted += open.partitions.len();
        open.groups.extend(enlist.group);
        if opens {
            let (id, _) = self.sessions.get_key_value(enlist.by.id).expect("it was found above");
            self.open.insert(next_number, id.clone());
        }
        Ok(opens)
    }

    /// Whether this is a commit, in the second version, of a transaction that was never opened. A race in Java's producer can
    /// put one ahead of its records, which are then never sent.
    pub fn is_premature(&self, &End { by, outcome }: &End<'_>) -> bool {
        let session = || self.sessions.get(by.id).filter(|it| it.producer == by.producer && it.open.is_none());
        // One that was made in the first version has kept its epoch.
        let is_repeat = |session: &Session| session.phase.outcome() == Some(outcome) && session.previous.is_none();
        (by.version, outcome) == (TxnVersion::Two, Outcome::Committed) && session().is_some_and(|it| !is_repeat(it))
    }

    /// Returns the producer as it goes on. There is no decision for a repeat, or if nothing was open.
    pub(super) fn end(
        &mut self,
        End { by, outcome }: End<'_>,
        time: Millis,
    ) -> Result<(ProducerEpoch, Option<Decision>), ProducerFault> {
        let session = self.sessions.get_mut(by.id).ok_or(ProducerFault::UnknownId)?;
        let (bumps, is_as_decided) = (by.version == TxnVersion::Two, session.phase.outcome() == Some(outcome));
        let as_decided = is_as_decided.then_some((session.producer, None));
        match session.previous.filter(|(previous, _)| *previous == by.producer) {
            // Of either version: Flink repeats a commit without knowing which one it was made with.
            Some((_, Bump::ItsOwnEnd)) => return as_decided.ok_or(ProducerFault::IllegalState),
            Some((_, Bump::Abort)) if bumps => return as_decided.ok_or(ProducerFault::Fenced),
            _ => session.check(by.producer)?,
        }
        match &session.open {
            Some(open) if !bumps && by.connection < open.connection => return Err(ProducerFault::OldConnection),
            None if !bumps => return as_decided.ok_or(ProducerFault::IllegalState),
            None if !session.phase.is_idle() => return Err(ProducerFault::Concurrent),
            _ => {}
        }
        let decision = self.decide(by.id, outcome, bumps.then_some(Bump::ItsOwnEnd), time);
        Ok((self.sessions[by.id].producer, decision))
    }

    /// None if that transaction is not open.
    pub(super) fn abort(&mut self, number: u64, time: Millis) -> Option<Decision> {
        let id = self.open.get(&number)?.clone();
        self.sessions.get_mut(&id)?.enter(Phase::PrepareEpochFence);
        self.decide(&id, Outcome::RolledBack, Some(Bump::Abort), time)
    }

    fn decide(&mut self, id: &str, outcome: Outcome, bump: Option<Bump>, time: Millis) -> Option<Decision> {
        let session = self.sessions.get_mut(id)?;
        session.enter(if outcome == Outcome::Committed { Phase::PrepareCommit } else { Phase::PrepareAbort });
        let (txn, mut producer) = (session.txn(), session.producer);
        (session.previous, session.last_used) = (bump.map(|bump| (producer, bump)), time);
        if bump.is_some() {
            (session.producer, producer) = (self.producer_ids.after(producer, time), producer.fenced());
        }
        let Some(open) = session.open.take() else {
            complete(session);
            return None;
        };
        let Open { number, partitions, groups, .. } = *open;
        self.enlisted -= partitions.len();
        self.preparing.extend(self.open.remove(&number).map(|id| (0, id)));
        let empty = || Closing { producer, number, outcome, partitions: Default::default() };
        let mut closings: BTreeMap<_, _> = groups.into_iter().map(|shard| (shard, empty())).collect();
        for Named { placement, .. } in partitions.into_values() {
            closings.entry(placement.shard).or_insert_with(empty).partitions.push(placement.id);
        }
        Some(Decision { txn: txn?, outcome, closings })
    }

    /// For the latest decision: the number of its last marker, if it needed any.
    pub(super) fn await_markers(&mut self, last: Option<u64>) {
        let (_, id) = self.preparing.pop_back().expect("there has been a decision");
        match last {
            Some(number) => self.preparing.push_back((number, id)),
            None => self.sessions.get_mut(&id).into_iter().for_each(complete),
        }
    }

    /// All markers below that number are confirmed.
    pub(super) fn complete_below(&mut self, marker: u64) {
        while let Some((_, id)) = self.preparing.pop_front_if(|(last, _)| *last < marker) {
            self.sessions.get_mut(&id).into_iter().for_each(complete);
        }
    }

    pub(super) fn expire(&mut self, before: Millis) {
        let idle = self.sessions.extract_if(.., |_, it| it.last_used < before && Phase::Dead.may_follow(it.phase));
        idle.for_each(|(_, mut session)| session.enter(Phase::Dead));
    }

    /// For salvage, after which no producer may go on as if nothing had been lost.
    pub(super) fn forget_all(&mut self) {
        (self.sessions, self.open, self.preparing, self.enlisted) = Default::default();
    }
}

fn complete(session: &mut Session) {
    session.enter(if session.phase == Phase::PrepareCommit { Phase::CompleteCommit } else { Phase::CompleteAbort });
}
