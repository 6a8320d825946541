//! What clients have sent and have been told, and whether each new answer can be true as well.
//!
//! The model shares no logic with the broker and never looks inside it. A request that has reached a shard and has no
//! answer may or may not have taken effect. An answer is held only against what was known when its request arrived.

mod accounts;
mod batches;
mod bounds;
mod group_offsets;
mod halves;
mod instances;
mod interruptions;
mod loans;
mod losses;
mod partitions;
mod reading;
mod removal;
mod rising;
mod rounds;
mod searches;
mod sends;
mod topics;

use std::collections::BTreeMap;

pub use accounts::{GroupId, LEASE_GROUPS};
pub use batches::{BATCHES_IN_FLIGHT, Batching};
use halfpipe::model::{GroupFault, GroupSettings, Millis, Outcome, PartitionId, Refusal, ShardId, TxnId, TxnVersion};
use halfpipe::shard::Reply;
pub use instances::{InstanceId, Profile, TRANSACTIONAL_IDS};
pub use loans::LoanId;
pub use rounds::{Part, RoundId};
pub use sends::{Draft, Send, SendId, key_name};

use crate::borrowers::Wish;
use crate::command::Command;
use crate::plan::Plan;
use crate::totals::Totals;
use crate::world::Answer;

/// Puts all that clients do and hear in one order.
pub type Tick = u64;

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    tick: Tick,
    time: Millis,
}

pub struct Model {
    pub plan: Plan,
    pub may_be_full: bool,
    pub sends: Vec<Send>,
    /// The ids of half messages, as they became known.
    pub transactions: Vec<TxnId>,
    pub group_offsets: BTreeMap<(ShardId, PartitionId), group_offsets::Commits>,
    pub instances: Vec<instances::Instance>,
    pub rounds: Vec<rounds::Round>,
    pub loans: Vec<loans::Loan>,
    /// By their arrival, with its time and whether their consumer has left since.
    receives: BTreeMap<Tick, (Millis, Wish, bool)>,
    accounts: BTreeMap<(GroupId, PartitionId), accounts::Account>,
    orders: Vec<accounts::Order>,
    inits: Vec<instances::Init>,
    /// To whom each producer id and epoch was given.
    owners: BTreeMap<(i64, i16), Option<InstanceId>>,
    letters: Vec<sends::Letter>,
    producers: BTreeMap<u64, sends::Producer>,
    /// The copies of repeatable sends that have reached a shard and have no answer.
    waiting_copies: Vec<SendId>,
    halves: BTreeMap<(ShardId, u64), halves::Half>,
    /// How many checks of each may have been spent.
    unknowns: BTreeMap<(ShardId, u64), u32>,
    topics: BTreeMap<PartitionId, topics::KnownTopic>,
    partitions: BTreeMap<PartitionId, partitions::Partition>,
    losses: losses::Losses,
    tick: Tick,
    process_began: Tick,
    now: Millis,
    /// The broker's clock can go back at a restart, and what it did before that was rightly done.
    latest_clock: Millis,
}

impl Model {
    pub fn new(plan: Plan, now: Millis) -> Self {
        let (sends, transactions, group_offsets, letters, producers, waiting_copies, halves, topics, partitions) =
            Default::default();
        let (instances, rounds, inits, owners, loans, receives, accounts, orders, unknowns) = Default::default();
        Self {
            plan,
            may_be_full: false,
            sends,
            transactions,
            group_offsets,
            instances,
            rounds,
            loans,
            receives,
            accounts,
            orders,
            inits,
            owners,
            letters,
            producers,
            waiting_copies,
            halves,
            unknowns,
            topics,
            partitions,
            losses: losses::Losses::default(),
            tick: 0,
            process_began: 0,
            now,
            latest_clock: now,
        }
    }

    pub fn set_clock(&mut self, now: Millis) {
        (self.now, self.latest_clock) = (now, self.latest_clock.max(now + self.plan.skew()));
    }

    pub fn latest_clock(&self) -> Millis {
        self.latest_clock
    }

    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// If so, a request reaches its shard some time after it has `arrived`, and a later one may overtake it.
    fn is_of_cluster(&self) -> bool {
        self.plan.cluster.is_some()
    }

    pub fn moment(&self) -> Moment {
        Moment { tick: self.tick, time: self.now }
    }

    pub fn process_began(&self) -> Tick {
        self.process_began
    }

    pub fn restarted(&mut self) {
        self.tick += 1;
        self.process_began = self.tick;
        self.receives.clear();
        self.waiting_copies.clear();
        self.end_inits();
    }

    /// False for a late request that the broker could not tell from a new one. In the first version of transactions, that
    /// is any of an earlier round which has no ticket yet, but for its end.
    pub fn may_arrive(&self, command: Command) -> bool {
        let is_in_time = |id| self.version_of(id) == TxnVersion::Two || !self.has_successor(id);
        match command {
            Command::Send(id) => self.may_be_sent(id),
            Command::Enlist(id) => self.rounds[id].end.is_none(),
            Command::AskTicket(id, _) => is_in_time(id),
            Command::Write(id, _, None) if !is_in_time(id) => false,
            Command::Write(_, Part::Batch(id), _) => self.may_be_sent(id),
            _ => true,
        }
    }

    /// For a request that has no answer, although the broker has nothing left to do.
    pub fn ensure_may_wait(&self, command: Command) {
        if let Command::Peek { from, reader, .. } = command {
            from.into_iter().for_each(|(partition, offset)| self.ensure_nothing_behind(partition, offset, reader));
        }
    }

    /// A request has reached its shard, and may take effect from now on.
    pub fn arrived(&mut self, command: Command) -> Tick {
        self.tick += 1;
        match command {
            Command::ConfigureTopic(id, retention) => self.retention_arrived(id, retention),
            Command::DeleteTopic(id) => self.deletion_arrived(id),
            Command::Send(id) => self.send_arrived(id),
            Command::Decide { txn, verdict, by, .. } => self.verdict_arrived(txn, verdict, by),
            Command::CommitOffset { shard, partition, offset, .. } => {
                self.offset_arrived(shard, partition, offset, None)
            }
            Command::AddPartitions(id, total) => self.growth_arrived(id, total),
            Command::Trim { partition, to } => self.trim_arrived(partition.id, to),
            Command::Init(id) => self.init_arrived(id),
            Command::Enlist(id) | Command::AskTicket(id, _) => self.round_named(id),
            Command::Write(id, part, _) => self.part_arrived(id, part),
            Command::End(id) => self.end_arrived(id),
            Command::Abort(id) => self.abort_arrived(id),
            Command::Receive(wish) => self.receive_arrived(wish),
            Command::UseReceipt(id, verb, None) => self.receipt_arrived(id, verb),
            Command::ResetGroup(group, at, offset) => self.order_arrived(group, Some(at), Some(offset), None),
            Command::ConfigureGroup(group, settings) => self.order_arrived(group, None, None, Some(settings)),
            Command::DeleteGroup(group) => self.order_arrived(group, None, Some(0), Some(GroupSettings::default())),
            _ => {}
        }
        self.tick
    }

    pub fn answered(&mut self, command: Command, arrived: Tick, answer: &Answer) {
        self.tick += 1;
        match (command, answer) {
            (Command::CreateTopic(name), Ok(Reply::Topic(topic))) => self.topic_created(name, topic, arrived),
            (Command::AddPartitions(_, total), Ok(Reply::Topic(topic))) => self.topic_grown(total, topic, arrived),
            (Command::ConfigureTopic(id, _), Ok(Reply::Topic(_))) => self.ensure_not_deleted(id, arrived),
            (
                Command::ConfigureTopic(id, _) | Command::AddPartitions(id, _) | Command::ResetGroup(_, id, _),
                Err(Refusal::TopicDeleted),
            ) => self.ensure_may_be_deleted([id]),
            (Command::DeleteTopic(id), Ok(Reply::Done)) => self.topic_deleted(id),
            (Command::DeleteTopic(_), Err(Refusal::TopicDeleted)) => {}
            (Command::ListTopics, Ok(Reply::Topics(topics))) => self.topics_listed(topics, arrived),
            (Command::Send(id), &Ok(Reply::Sent(sent))) => self.send_acknowledged(id, sent, arrived),
            (Command::Send(id), Err(refusal)) => self.send_refused(id, refusal, arrived),
            (Command::Decide { txn, verdict, by, .. }, &Ok(Reply::Decided(outcome))) => {
                self.verdict_accepted(txn, verdict, by, outcome, arrived);
            }
            (Command::Decide { txn, verdict, .. }, Err(refusal)) => self.verdict_refused(txn, verdict, refusal),
            (Command::Story(_) | Command::ListOpen { .. }, Ok(Reply::Stories { stories, .. })) => {
                stories.iter().for_each(|story| self.story_told(story, arrived));
            }
            (Command::Story(txn), Err(refusal)) => self.transaction_not_found(txn, refusal),
            (Command::Fetch { partition, offset, reader, .. }, Ok(Reply::Fetched(fetched))) => {
                self.fetched(partition.id, offset, reader, fetched, arrived);
            }
            (Command::Peek { from, .. }, Ok(Reply::Bounds(bounds))) if bounds.len() == from.len() => {
                from.iter().zip(bounds).for_each(|((partition, _), bounds)| self.peeked(partition.id, bounds, arrived));
            }
            (Command::Trim { partition, to }, Ok(Reply::Done)) => self.trimmed(partition.id, to, arrived),
            (Command::Trim { partition, to }, Err(Refusal::OffsetOutOfRange)) => {
                self.trim_refused(partition.id, to, arrived)
            }
            (Command::Seek { partition, seek }, &Ok(Reply::Offset(Some(offset)))) => {
                self.sought(partition.id, seek, offset, arrived);
            }
            (Command::Find { partition, key }, Ok(Reply::Found { messages, has_more })) => {
                self.found(partition, key, messages, *has_more, arrived);
            }
            (
                Command::Receive(Wish { partition, .. })
                | Command::Fetch { partition, .. }
                | Command::Seek { partition, .. }
                | Command::Trim { partition, .. },
                Err(Refusal::TopicDeleted),
            ) => {
                self.ensure_may_be_deleted([partition.id]);
            }
            (Command::CommitOffset { shard, partition, .. }, Ok(Reply::Done)) => {
                self.offset_acknowledged(shard, partition, arrived)
            }
            (Command::CommitOffset { shard, partition, .. }, Err(refusal)) => {
                self.offset_refused(shard, partition, refusal, arrived)
            }
            (Command::GroupOffset { shard, .. }, Ok(Reply::GroupOffsets(told))) => {
                self.group_offset_told(shard, &told[0], arrived)
            }
            (Command::NewProducer(_), &Ok(Reply::Producer(producer))) => self.producer_given(producer, None),
            (Command::Init(id), &Ok(Reply::Producer(producer))) => self.init_acknowledged(id, producer, arrived),
            (Command::Init(id), Err(refusal)) => self.init_refused(id, refusal, arrived),
            (Command::Enlist(id) | Command::AskTicket(id, _), &Ok(Reply::Ticket(ticket))) => {
                self.ticket_given(id, ticket, arrived)
            }
            (Command::Enlist(id) | Command::AskTicket(id, _), Err(refusal)) => self.ticket_refused(id, refusal),
            (Command::Write(id, part @ Part::Batch(send), _), &Ok(Reply::Sent(sent))) => {
                self.part_acknowledged(id, part, arrived);
                self.send_acknowledged(send, sent, arrived);
            }
            (Command::Write(id, part @ Part::Offset { shard, partition, .. }, _), Ok(Reply::Done)) => {
                self.part_acknowledged(id, part, arrived);
                self.offset_acknowledged(shard, partition, arrived);
            }
            (Command::Write(id, part, ticket), Err(refusal)) => self.part_refused(id, part, ticket, refusal, arrived),
            (Command::End(id), &Ok(Reply::Producer(producer))) => self.end_acknowledged(id, producer),
            (Command::End(id), Err(refusal)) => self.end_refused(id, refusal, arrived),
            (Command::Abort(id), &Ok(Reply::Decided(Some(outcome @ Outcome::RolledBack)))) => {
                self.learn_round(id, outcome)
            }
            (Command::Abort(id), Err(refusal)) => self.abort_refused(id, refusal),
            (Command::Receive(_), Ok(Reply::Leased(leased))) => self.lent(leased, arrived),
            (Command::UseReceipt(id, verb, None), Ok(_)) => self.receipt_accepted(id, verb, answer, arrived),
            (Command::UseReceipt(id, verb, None), Err(refusal)) => self.receipt_refused(id, verb, refusal, arrived),
            (Command::UseReceipt(.., Some(_)), Ok(_)) => broken!(StaleReceiptsChangeNothing, "{command:?} works"),
            (Command::UseReceipt(.., Some(_)), Err(Refusal::StaleReceipt)) => {}
            (Command::ResetGroup(..) | Command::ConfigureGroup(..) | Command::DeleteGroup(_), Ok(Reply::Done))
            | (Command::DeleteGroup(_), Err(Refusal::Group(GroupFault::NotFound))) => self.order_answered(arrived),
            (Command::GroupProgress(group, _), Ok(Reply::GroupOffsets(told))) => {
                self.progress_told(group, &told[0], arrived)
            }
            (Command::GroupSettings(group), &Ok(Reply::GroupSettings(told))) => {
                self.settings_told(group, told, arrived)
            }
            _ => broken!(RefusalsAreTrue, "{command:?} gets {answer:?}"),
        }
    }

    pub fn count_into(&self, totals: &mut Totals) {
        let seen = self.letters.iter().filter(|letter| letter.seen.is_some());
        totals.add("messages read", seen.count() as u64);
        totals.add("half messages", self.transactions.len() as u64);
        totals.add("leases", self.loans.len() as u64);
        totals
            .add("leases: of these, acknowledged", self.loans.iter().filter(|it| it.is_acknowledged()).count() as u64);
        for (what, outcome) in [("rounds committed", Outcome::Committed), ("rounds aborted", Outcome::RolledBack)] {
            totals.add(what, self.rounds.iter().filter(|round| round.outcome == Some(outcome)).count() as u64);
        }
        totals.add("producers fenced", self.instances.iter().filter(|it| it.fenced_since.is_some()).count() as u64);
    }
}
