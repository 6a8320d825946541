//! Consumers that take messages on lease, and the operators of their groups.

use std::sync::Arc;

use halfpipe::model::{ClientId, Filter, FilterLanguage, GroupSettings, Millis, Placement, Receipt, ShardId, Verdict};
use halfpipe::shard::{Backlog, Baton, LeaseCall, Leased, Notice, Receive, Reply, Request, Term};
use halfpipe::state::Sent;

use crate::command::Command;
use crate::model::{Draft, GroupId, LEASE_GROUPS, LoanId, Model, Send};
use crate::plan::{HOUR, MINUTE, SECOND};
use crate::workload::PRODUCER_GROUPS;
use crate::world::{Broker, Flow, World};

const BORROWERS: usize = 3;
const TERMS: [Millis; 4] = [1, 50, 2 * SECOND, 20 * MINUTE];

/// What a group's consumers want. `Letter::passes` says what each means.
#[derive(Clone, Copy, Debug)]
pub enum Taste {
    All,
    Tagged,
    LowKeys,
}

#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub group: GroupId,
    pub client: ClientId,
    /// It is for the topic of this partition: on the partition's shard alone, or else on all.
    pub partition: Placement,
    pub is_everywhere: bool,
    pub messages: u32,
    pub term: Term,
    pub wait: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Acknowledge,
    Inspect,
    Extend(Millis),
    GiveBack,
}

/// How a receipt differs from one that was given out.
#[derive(Clone, Copy, Debug)]
pub enum Forgery {
    Nonce,
    Offset,
    Group,
}

impl Wish {
    /// One for each shard that is asked. They share a baton.
    pub fn requests(self, model: &Model, nonce: u64) -> Vec<(ShardId, Request, Vec<u8>)> {
        let (topic, plan, baton) = (model.topic_of(self.partition), model.plan.groups[self.group], Baton::default());
        let filter = match plan.taste {
            Taste::All => Ok(None),
            Taste::Tagged => Filter::parse(FilterLanguage::Tags, "marked"),
            Taste::LowKeys => Filter::parse(FilterLanguage::Sql, "KEYS IN ('key-0', 'key-1')"),
        };
        let receive = Receive {
            topic: topic.clone(),
            home: plan.home,
            is_fifo: plan.is_fifo,
            filter: filter.expect("it parses").map(Arc::new),
            max_messages: self.messages,
            term: self.term,
            wait: self.wait,
            baton,
            backlog: Backlog::default(),
            nonce,
        };
        let is_asked = |&shard: &ShardId| {
            shard == self.partition.shard || (self.is_everywhere && topic.partitions.iter().any(|it| it.shard == shard))
        };
        let shards = (0..model.plan.settings.shards).map(ShardId).filter(is_asked);
        shards.map(|shard| lease_request(shard, self.group, LeaseCall::Receive(receive.clone()))).collect()
    }
}

impl Verb {
    pub fn request(self, model: &Model, id: LoanId, forgery: Option<Forgery>) -> (ShardId, Request, Vec<u8>) {
        let (group, receipt) = (model.loans[id].group, model.loans[id].receipt);
        let (group, receipt) = match forgery {
            None => (group, receipt),
            Some(Forgery::Nonce) => (group, Receipt { nonce: !receipt.nonce, ..receipt }),
            Some(Forgery::Offset) => (group, Receipt { offset: receipt.offset ^ 1, ..receipt }),
            Some(Forgery::Group) => ((group + 1) % LEASE_GROUPS.len(), receipt),
        };
        let call = match self {
            Self::Acknowledge => LeaseCall::Acknowledge(receipt),
            Self::Inspect => LeaseCall::Inspect(receipt),
            Self::Extend(term) => LeaseCall::Extend(receipt, term),
            Self::GiveBack => LeaseCall::GiveBack(receipt),
        };
        lease_request(receipt.shard, group, call)
    }
}

fn lease_request(shard: ShardId, group: GroupId, call: LeaseCall) -> (ShardId, Request, Vec<u8>) {
    (shard, Request::Lease(Box::new(call)), LEASE_GROUPS[group].into())
}

impl<B: Broker> World<B> {
    pub fn borrow(&mut self, group: GroupId, partition: Placement) -> Command {
        let term = match self.random.one_in(3) {
            true => Term::WhilePresent(self.random.u32(..2)),
            false => Term::For(self.random.pick(&TERMS)),
        };
        Command::Receive(Wish {
            group,
            client: self.any_borrower(),
            partition,
            is_everywhere: !self.random.one_in(4),
            messages: self.random.pick(&[1, 2, 5]),
            term,
            wait: self.random.pick(&[0, 500, 5000]),
        })
    }

    fn any_borrower(&mut self) -> ClientId {
        let index = self.random.usize(..BORROWERS);
        self.clients.borrowers.get(index).copied().unwrap_or_else(|| {
            let client = self.connect();
            self.clients.borrowers.push(client);
            client
        })
    }

    /// Often that of a lease which has ended.
    pub fn use_receipt(&mut self) -> Option<Command> {
        let (loan, term) = (self.random.recent(self.model.loans.len())?, self.random.pick(&TERMS) - 1);
        let verb = self.random.pick(&[Verb::Acknowledge, Verb::Inspect, Verb::Extend(term), Verb::GiveBack]);
        let forgery = self.random.pick(&[Forgery::Nonce, Forgery::Offset, Forgery::Group]);
        Some(Command::UseReceipt(loan, verb, self.random.one_in(5).then_some(forgery)))
    }

    pub fn administer_group(&mut self, group: GroupId, partition: Placement) -> Command {
        let settings = GroupSettings { is_fifo: self.random.bool(), max_retries: self.random.u16(..) };
        let offsets = [0, self.random.u64(..self.model.read_up_to(partition) + 5), 1000];
        let reset = Command::ResetGroup(group, partition.id, self.random.pick(&offsets));
        let choices = [(6, reset), (3, Command::ConfigureGroup(group, settings)), (1, Command::DeleteGroup(group))];
        self.random.weighted(&choices).expect("they have weight")
    }

    /// A whole connection, or one of its consumers.
    pub fn lose_borrower(&mut self) {
        let (client, consumer) = (self.any_borrower(), self.random.u32(..2));
        self.record("faults: consumer vanished");
        if self.random.bool() {
            return self.disconnect_borrower(client);
        }
        self.model.borrower_left(client, Some(consumer));
        self.notify(client, &Notice::BorrowerLeft(consumer));
    }

    pub fn disconnect_borrower(&mut self, client: ClientId) {
        let is_its = |command: &Command| matches!(command, Command::Receive(wish) if wish.client == client);
        self.clients.borrowers.retain(|&other| other != client);
        self.network.retain(|command| !is_its(command));
        self.forsaken.extend(self.calls.extract_if(.., |_, (command, _)| is_its(command)).map(|(token, _)| token));
        self.model.borrower_left(client, None);
        self.notify(client, &Notice::Disconnected);
    }

    /// Most of what has just been lent is acknowledged.
    pub fn work_off(&mut self, leased: &Leased) {
        for loan in self.model.loans.len() - leased.messages.len()..self.model.loans.len() {
            if self.clients.are_reliable || !self.random.one_in(4) {
                self.network.push(Command::UseReceipt(loan, Verb::Acknowledge, None));
            }
        }
    }

    /// Once all leases have run out, each group must get all that it is owed, and its offsets must reach the ends.
    pub fn borrow_everything(&mut self) -> Flow {
        let accounts = self.model.accounts();
        if !accounts.is_empty() {
            self.clients.borrowers.clone().into_iter().for_each(|client| self.disconnect_borrower(client));
            self.rest(TERMS[TERMS.len() - 1] + MINUTE)?;
        }
        for (group, partition) in accounts {
            let process = self.model.process_began();
            while self.take_more(group, partition)? {}
            // A group that has caught up must notice the next one.
            let draft = Draft { delay: 0, ..self.draft(partition) };
            let send = self.model.compose(Send::new(PRODUCER_GROUPS[0], false, Verdict::Commit), Some(0), vec![draft]);
            let Ok(Reply::Sent(Sent::Appended { first_offset: last })) = self.call(Command::Send(send))? else {
                continue;
            };
            while self.take_more(group, partition)? {}
            if let Ok(Reply::GroupOffsets(told)) = self.call(Command::GroupProgress(group, partition.id))?
                && let Some(committed) = &told[0].committed
            {
                let has_arrived = committed.offset > last || self.model.process_began() != process;
                ensure!(
                    has_arrived,
                    AllIsLent,
                    "group {group} stops at {} of 0..={last} in {partition:?}",
                    committed.offset
                );
            }
        }
        Ok(())
    }

    fn take_more(&mut self, group: GroupId, partition: Placement) -> Flow<bool> {
        let (client, term) = (self.any_borrower(), Term::For(HOUR));
        // A cluster's time costs heartbeats.
        let wait = self.plan.cluster.map_or(SECOND, |cluster| 100 + 10 * (cluster.latency + cluster.disk_latency));
        let wish = Wish { group, client, partition, is_everywhere: false, messages: 64, term, wait };
        let answer = self.call(Command::Receive(wish))?;
        self.drain_network()?;
        Ok(matches!(answer, Ok(Reply::Leased(leased)) if leased.has_more || !leased.messages.is_empty()))
    }
}
