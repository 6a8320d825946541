//! What transactional producers do. Each has one round at a time, repeats what has no answer, and may die at any time.

use std::collections::BTreeMap;

use halfpipe::model::{Outcome, PartitionId, ProducerEpoch, ProducerFault, Refusal, ShardId, TxnVersion};
use halfpipe::shard::Reply;

use crate::command::Command;
use crate::model::{Batching, InstanceId, Part, Profile, RoundId, TRANSACTIONAL_IDS};
use crate::plan::{MINUTE, SECOND};
use crate::world::{Answer, Broker, World};

/// A request may come again until so many later ones have been sent.
const LONGEST_DETOUR: usize = 40;

pub struct Transactor {
    instance: InstanceId,
    producer: Option<ProducerEpoch>,
    /// With how it is to end.
    round: Option<(RoundId, Outcome)>,
    sequences: BTreeMap<PartitionId, u32>,
}

impl Transactor {
    fn new(instance: InstanceId) -> Self {
        Self { instance, producer: None, round: None, sequences: BTreeMap::new() }
    }
}

impl<B: Broker> World<B> {
    pub fn transact(&mut self) {
        let count = self.clients.transactors.len();
        if count == 0 || self.random.one_in(if count < TRANSACTIONAL_IDS.len() { 4 } else { 30 }) {
            return self.start_transactor();
        }
        let index = self.random.usize(..count);
        match self.random.one_in(25) {
            true => drop(self.clients.transactors.remove(index)),
            false => self.go_on(index),
        }
    }

    /// One of the last requests, which may be of a round that has ended or a producer that is fenced.
    pub fn old_request(&mut self) -> Option<Command> {
        let posted = &self.clients.posted;
        self.random.choice(&posted[posted.len().saturating_sub(LONGEST_DETOUR)..]).copied()
    }

    /// If all ids are taken, it fences another that still runs.
    fn start_transactor(&mut self) {
        let taken = Vec::from_iter(self.clients.transactors.iter().map(|it| self.model.instances[it.instance].profile));
        let free = (0..TRANSACTIONAL_IDS.len()).find(|&name| taken.iter().all(|other| other.name != name));
        let version = self.random.pick(&[TxnVersion::One, TxnVersion::Two]);
        let profile = Profile {
            name: free.unwrap_or(self.random.usize(..TRANSACTIONAL_IDS.len())),
            version,
            is_native: version == TxnVersion::Two && self.random.one_in(3),
            timeout: self.random.pick(&[SECOND / 2, MINUTE, self.plan.settings.transactions.longest_timeout]),
        };
        self.clients.transactors.push(Transactor::new(self.model.new_instance(profile, None)));
        self.go_on(self.clients.transactors.len() - 1);
    }

    /// Sends what comes next, even if that is under way.
    fn go_on(&mut self, index: usize) {
        let Transactor { instance, producer, round, .. } = self.clients.transactors[index];
        let Some(producer) = producer else { return self.post(Command::Init(instance)) };
        let (id, outcome) = round.unwrap_or_else(|| self.begin_round(index, producer));
        if self.model.version_of(id) == TxnVersion::One && self.model.rounds[id].txn.is_none() {
            return self.post(Command::Enlist(id));
        }
        if self.model.rounds[id].end.is_none() {
            let parts = self.model.rounds[id].unacknowledged.clone();
            parts.iter().for_each(|&part| self.write(id, part));
            let waits = !parts.is_empty() && (outcome == Outcome::Committed || !self.random.one_in(3));
            // In the first version, an add that came behind the end would open another transaction.
            if waits || self.calls.values().any(|(call, _)| matches!(call, Command::Enlist(other) if *other == id)) {
                return;
            }
            self.model.rounds[id].end = Some(outcome);
        }
        self.post(Command::End(id));
    }

    fn begin_round(&mut self, index: usize, producer: ProducerEpoch) -> (RoundId, Outcome) {
        let instance = self.clients.transactors[index].instance;
        let (id, is_native) =
            (self.model.begin_round(instance, producer), self.model.instances[instance].profile.is_native);
        let (mut latest, mut partition) = (BTreeMap::new(), self.any_partition());
        for _ in 0..self.random.pick(&[0, 1, 2, 2, 3, 5]) {
            partition = if self.random.one_in(3) { partition } else { self.any_partition() };
            let sequence = self.clients.transactors[index].sequences.get(&partition.id).copied().unwrap_or(0);
            let (sequence, previous) = ((!is_native).then_some(sequence), latest.get(&partition.id).copied());
            let batching = Batching { codec: self.any_codec(), producer, sequence, previous, round: Some(id) };
            let send = self.compose_batch(partition, batching, is_native);
            latest.extend(sequence.map(|_| (partition.id, send)));
            let count = self.model.letters_of(send).len() as u32;
            *self.clients.transactors[index].sequences.entry(partition.id).or_default() += count;
            self.model.add_part(id, Part::Batch(send));
        }
        let shard = ShardId(self.random.u16(..self.plan.settings.shards));
        for _ in 0..self.random.pick(&[0, 1, 1, 2]) {
            let (partition, offset) = (self.any_partition().id, self.random.u64(..1 << 32));
            self.model.add_part(id, Part::Offset { shard, partition, offset });
        }
        let outcome = if self.random.one_in(3) { Outcome::RolledBack } else { Outcome::Committed };
        *self.clients.transactors[index].round.insert((id, outcome))
    }

    /// A request for several shards uses its ticket on the coordinator's too.
    fn write(&mut self, id: RoundId, part: Part) {
        let is_local = self.model.shard_of(part) == self.model.coordinator_of(self.model.rounds[id].instance);
        match is_local && !self.random.one_in(4) {
            true => self.post(Command::Write(id, part, None)),
            false => self.post(Command::AskTicket(id, part)),
        }
    }

    fn post(&mut self, command: Command) {
        self.network.push(command);
        self.clients.posted.push(command);
    }

    pub fn react_as_transactor(&mut self, command: Command, answer: &Answer) {
        if let (Command::AskTicket(id, part), &Ok(Reply::Ticket(ticket))) = (command, answer) {
            return self.post(Command::Write(id, part, Some(ticket)));
        }
        let awaits_it = |it: &Transactor| match command {
            Command::Init(instance) => it.instance == instance && it.producer.is_none(),
            Command::Enlist(id) | Command::AskTicket(id, _) | Command::Write(id, ..) | Command::End(id) => {
                it.round.is_some_and(|(own, _)| own == id)
            }
            _ => false,
        };
        let Some(index) = self.clients.transactors.iter().position(awaits_it) else { return };
        let transactor = &mut self.clients.transactors[index];
        match (command, answer) {
            (Command::Init(_), &Ok(Reply::Producer(producer))) => {
                transactor.producer = Some(producer);
                self.go_on(index);
            }
            (Command::Init(_), _) => drop(self.clients.transactors.remove(index)),
            (Command::End(id), &Ok(Reply::Producer(producer))) => self.finish_round(index, id, producer),
            (Command::End(_) | Command::Enlist(_), Err(_)) => self.raise_epoch(index),
            (Command::Write(id, part, _), Ok(_)) => match part {
                _ if self.model.rounds[id].unacknowledged.is_empty() => self.go_on(index),
                Part::Batch(send) => {
                    self.model.sends[send].next.into_iter().for_each(|it| self.write(id, Part::Batch(it)))
                }
                Part::Offset { .. } => {}
            },
            (_, Ok(_)) => self.go_on(index),
            (_, Err(Refusal::Producer(ProducerFault::OutOfOrder | ProducerFault::Concurrent))) => {}
            (_, Err(_)) => transactor.round.iter_mut().for_each(|(_, outcome)| *outcome = Outcome::RolledBack),
        }
    }

    fn finish_round(&mut self, index: usize, id: RoundId, producer: ProducerEpoch) {
        let transactor = &mut self.clients.transactors[index];
        (transactor.producer, transactor.round) = (Some(producer), None);
        if self.model.version_of(id) == TxnVersion::Two {
            transactor.sequences.clear();
        } else if !self.model.rounds[id].unacknowledged.is_empty() {
            // It does not know which sequences are taken.
            return self.raise_epoch(index);
        }
        if self.random.bool() {
            self.go_on(index);
        }
    }

    fn raise_epoch(&mut self, index: usize) {
        let Transactor { instance, producer, .. } = self.clients.transactors[index];
        let next = self.model.new_instance(self.model.instances[instance].profile, producer.map(|it| (instance, it)));
        self.clients.transactors[index] = Transactor::new(next);
        self.go_on(index);
    }
}
