//! What producers, checkers, consumers and operators do, and what the network does to their requests.

use std::collections::BTreeSet;

use halfpipe::model::{ClientId, Decider, Millis, Placement, Retention, ShardId, TxnId, Verdict};
use halfpipe::shard::{Backlog, Check, CheckerKind, Notice, Pulse, Reader, Reply, Seek};
use halfpipe::state::Sent;

use crate::command::Command;
use crate::model::{Draft, LEASE_GROUPS, Send, SendId, Tick};
use crate::plan::{TOPIC_NAMES, any_retention};
use crate::producers::Idempotent;
use crate::transactors::Transactor;
use crate::world::{Answer, Broker, World};

pub const PRODUCER_GROUPS: [&str; 2] = ["payments", "shipping"];
const SENDER: ClientId = ClientId::NOBODY;
const READERS: [Reader; 3] = [Reader::Messages, Reader::Committed, Reader::Uncommitted];
const MOST_PARTITIONS: u32 = 5;
const KEYS: u8 = 6;
pub const PRODUCERS: u64 = 3;
/// Clients wait while this many requests are on their way.
const NETWORK_ROOM: usize = 12;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    CreateTopic,
    ConfigureTopic,
    AddPartitions,
    DeleteTopic,
    Append,
    Hold,
    Resend,
    Race,
    Produce,
    ProduceIdempotently,
    Transact,
    RepeatOldRequest,
    Abort,
    Trim,
    Inspect,
    Follow,
    Browse,
    Peek,
    Seek,
    Find,
    CommitOffset,
    GroupOffset,
    Borrow,
    UseReceipt,
    LoseBorrower,
    AdministerGroup,
    InspectGroup,
    ConnectChecker,
    DisconnectChecker,
    StepClock,
}

impl Action {
    pub const WEIGHTS: [(u32, Self); 30] = [
        (6, Self::CreateTopic),
        (1, Self::ConfigureTopic),
        (1, Self::AddPartitions),
        (1, Self::DeleteTopic),
        (60, Self::Append),
        (60, Self::Hold),
        (15, Self::Resend),
        (10, Self::Race),
        (10, Self::Produce),
        (15, Self::ProduceIdempotently),
        (60, Self::Transact),
        (20, Self::RepeatOldRequest),
        (3, Self::Abort),
        (2, Self::Trim),
        (10, Self::Inspect),
        (30, Self::Follow),
        (15, Self::Browse),
        (10, Self::Peek),
        (8, Self::Seek),
        (4, Self::Find),
        (8, Self::CommitOffset),
        (8, Self::GroupOffset),
        (50, Self::Borrow),
        (20, Self::UseReceipt),
        (2, Self::LoseBorrower),
        (4, Self::AdministerGroup),
        (10, Self::InspectGroup),
        (8, Self::ConnectChecker),
        (2, Self::DisconnectChecker),
        (8, Self::StepClock),
    ];
}

#[derive(Default)]
pub struct Clients {
    pub checkers: Vec<ClientId>,
    /// Those, connected or not, whose silence means "unknown".
    silent_checkers: BTreeSet<ClientId>,
    pub borrowers: Vec<ClientId>,
    connections: u64,
    /// From now on, checkers answer each check with what their local transaction did, and consumers acknowledge all.
    pub are_reliable: bool,
    pub idempotent: Option<Idempotent>,
    pub transactors: Vec<Transactor>,
    /// All that those have sent.
    pub posted: Vec<Command>,
}

impl<B: Broker> World<B> {
    /// A ticket never leaves the broker's process.
    pub fn drop_tickets(&mut self) {
        for commands in [&mut self.network, &mut self.clients.posted] {
            commands.retain(|command| !matches!(command, Command::Write(.., Some(_))));
        }
    }

    /// Lets a request arrive, or has a client do something new.
    pub fn act(&mut self) {
        if self.network.len() >= NETWORK_ROOM || (!self.network.is_empty() && !self.random.one_in(4)) {
            return self.deliver_one();
        }
        for _ in 0..self.random.u8(1..4) {
            let action = self.random.weighted(&self.plan.actions).unwrap_or(Action::Hold);
            let command = self.perform(action);
            self.network.extend(command);
        }
    }

    pub fn deliver_one(&mut self) {
        // The oldest request is mostly passed over, and so comes late.
        let spared = usize::from(self.network.len() > 1 && !self.random.one_in(20));
        let command = self.network.remove(self.random.usize(spared..self.network.len()));
        if self.random.one_in(self.plan.network_fault) {
            if self.random.bool() {
                return self.record("faults: request lost");
            }
            self.record("faults: request doubled");
            self.network.push(command);
        }
        if self.model.may_arrive(command) && self.broker.is_open_for(command) {
            self.arrive(command);
        }
    }

    fn perform(&mut self, action: Action) -> Option<Command> {
        let (partition, reader) = (self.any_partition(), self.random.pick(&READERS));
        // A group's offsets are on the shard of its name, which is any.
        let shard = ShardId(self.random.u16(..self.plan.settings.shards));
        let group = self.random.usize(..LEASE_GROUPS.len());
        Some(match action {
            Action::CreateTopic => Command::CreateTopic(self.random.usize(..TOPIC_NAMES.len())),
            Action::ConfigureTopic => {
                let (topic, retention) = (self.model.topic_of(partition), any_retention(&mut self.random));
                Command::ConfigureTopic(topic.id(), Retention { compact: topic.retention.compact, ..retention })
            }
            Action::AddPartitions => {
                Command::AddPartitions(self.model.topic_of(partition).id(), self.random.u32(2..=MOST_PARTITIONS))
            }
            Action::DeleteTopic => {
                Command::DeleteTopic(Some(self.model.topic_of(partition).id()).filter(|id| id.0 > 0)?)
            }
            Action::Append => Command::Send(self.compose(partition, false)),
            Action::Hold => Command::Send(self.compose(partition, true)),
            Action::Resend => Command::Send(
                self.random.recent(self.model.sends.len()).filter(|&id| self.model.round_of(id).is_none())?,
            ),
            Action::Race => {
                let txn = self.any_transaction()?;
                for _ in 0..self.random.u8(1..4) {
                    let verdict = self.random.pick(&[Verdict::Commit, Verdict::Rollback, Verdict::Unknown]);
                    let by = self.random.pick(&[Decider::Sender, Decider::Checker, Decider::Operator]);
                    self.network.push(Command::Decide { txn, verdict, by, client: SENDER });
                }
                return None;
            }
            Action::Produce => self.produce_plainly(partition),
            Action::ProduceIdempotently => {
                self.produce_idempotently(partition);
                return None;
            }
            Action::Transact => {
                self.transact();
                return None;
            }
            Action::RepeatOldRequest => self.old_request()?,
            Action::Abort => Command::Abort(
                self.random.recent(self.model.rounds.len()).filter(|&id| self.model.rounds[id].txn.is_some())?,
            ),
            Action::Trim => {
                let to = self.random.u64(..self.model.read_up_to(partition) + 5);
                Command::Trim { partition, to: (self.plan.cluster.is_some() || !self.random.one_in(5)).then_some(to) }
            }
            Action::Inspect if self.random.one_in(4) => Command::ListOpen { shard, from: 0 },
            Action::Inspect => Command::Story(self.any_transaction()?),
            Action::Follow => {
                let (offset, wait) = (self.model.read_up_to(partition), self.random.pick(&[0, 500]));
                Command::Fetch { partition, offset, max_messages: 64, wait, reader }
            }
            Action::Browse => {
                let offset = self.random.u64(..self.model.read_up_to(partition) + 3);
                Command::Fetch { partition, offset, max_messages: self.random.u32(1..20), wait: 0, reader }
            }
            Action::Peek => {
                let other = Some(self.any_partition()).filter(|it| it.shard == partition.shard).unwrap_or(partition);
                let from = [partition, other].map(|it| (it, self.model.read_up_to(it)));
                Command::Peek { from, wait: self.random.pick(&[0, 5000]), reader }
            }
            Action::Seek => {
                let time = self.now - self.clock_step();
                Command::Seek { partition, seek: self.random.pick(&[Seek::Start, Seek::End, Seek::Time(time)]) }
            }
            Action::Find => Command::Find { partition, key: self.random.u8(..KEYS) },
            Action::CommitOffset => {
                let (offset, urgent) = (self.random.u64(..1000), self.random.bool());
                Command::CommitOffset { shard, partition: partition.id, offset, urgent }
            }
            Action::GroupOffset => Command::GroupOffset { shard, partition: partition.id },
            Action::Borrow => self.borrow(group, partition),
            Action::UseReceipt => self.use_receipt()?,
            Action::LoseBorrower => {
                self.lose_borrower();
                return None;
            }
            Action::AdministerGroup => self.administer_group(group, partition),
            Action::InspectGroup if self.random.one_in(5) => Command::GroupSettings(group),
            Action::InspectGroup => Command::GroupProgress(group, partition.id),
            Action::ConnectChecker => {
                let group = self.random.pick(&PRODUCER_GROUPS);
                self.connect_checker(group);
                return None;
            }
            Action::DisconnectChecker => {
                self.disconnect_checker();
                return None;
            }
            Action::StepClock => {
                self.record("faults: clock stepped forward");
                let step = self.clock_step();
                self.pass_time(step);
                return None;
            }
        })
    }

    /// Now and then one of a deleted topic, as a core's copy of the catalog can be behind.
    pub fn any_partition(&mut self) -> Placement {
        let is_stale = self.random.one_in(20);
        let topics: Vec<_> = self.model.topics(is_stale).collect();
        let topic = self.random.pick(&topics);
        self.random.pick(&topic.partitions)
    }

    fn any_transaction(&mut self) -> Option<TxnId> {
        Some(self.model.transactions[self.random.recent(self.model.transactions.len())?])
    }

    pub fn compose(&mut self, first: Placement, is_half: bool) -> SendId {
        let producer = self.random.bool().then(|| self.random.u64(..PRODUCERS));
        // Only the native protocol, whose sends can be repeated, has transactions of many messages.
        let count = if is_half && producer.is_none() { 1 } else { self.random.pick(&[1, 1, 2, 5]) };
        let mut drafts = vec![self.draft(first)];
        for _ in 1..count {
            let partition = if is_half { self.any_partition() } else { first };
            let draft = self.draft(partition);
            drafts.push(if is_half { draft } else { Draft { delay: drafts[0].delay, ..draft } });
        }
        let intent = if self.random.one_in(4) { Verdict::Rollback } else { Verdict::Commit };
        self.model.compose(Send::new(self.random.pick(&PRODUCER_GROUPS), is_half, intent), producer, drafts)
    }

    pub fn draft(&mut self, partition: Placement) -> Draft {
        let longest: Millis = self.plan.longest_delay >> self.random.u32(..8);
        let delay = if self.random.one_in(6) { self.random.u64(1..=longest) } else { 0 };
        let mut body = vec![0; if self.random.one_in(10) { 0 } else { self.random.usize(..self.plan.body_bytes) }];
        self.random.fill(&mut body);
        Draft { partition, key: (!self.random.one_in(8)).then(|| self.random.u8(..KEYS)), body, delay }
    }

    /// Most senders say how their local transaction ended. The others have died.
    pub fn react(&mut self, command: Command, answer: &Answer) {
        self.react_as_transactor(command, answer);
        if let Ok(Reply::Leased(leased)) = answer {
            self.work_off(leased);
        }
        if let (Command::NewProducer(_), &Ok(Reply::Producer(producer))) = (command, answer) {
            self.clients.idempotent.get_or_insert(Idempotent::new(producer));
        }
        if let (Command::Send(id), &Ok(Reply::Sent(Sent::Held(txn)))) = (command, answer)
            && self.model.sends[id].is_half
            && !self.random.one_in(4)
        {
            let verdict = self.model.sends[id].intent;
            self.network.push(Command::Decide { txn, verdict, by: Decider::Sender, client: SENDER });
        }
    }

    /// It was sent behind that tick.
    pub fn take_check(&mut self, client: ClientId, check: &Check, since: Tick) {
        let (txn, is_silent) = (check.txn, self.clients.silent_checkers.contains(&client));
        self.note(format_args!("check of {txn:?}"));
        if is_silent {
            self.model.may_spend_check(txn);
        }
        if !self.broker.is_heard() {
            return;
        }
        self.model.checked(check, since);
        self.totals.count("checks");
        self.totals.add("checks: of these, to a checker whose silence counts", is_silent.into());
        let intent = Some(self.model.send_of(txn).intent);
        let answers = [intent, intent, Some(Verdict::Unknown), Some(Verdict::Unknown), Some(Verdict::Rollback), None];
        let verdict = if self.clients.are_reliable { intent } else { self.random.pick(&answers) };
        let verdict = verdict.filter(|&verdict| !is_silent || verdict != Verdict::Unknown);
        if self.clients.are_reliable || self.network.len() < 2 * NETWORK_ROOM {
            self.network.extend(verdict.map(|verdict| Command::Decide { txn, verdict, by: Decider::Checker, client }));
        }
    }

    pub fn connect(&mut self) -> ClientId {
        self.clients.connections += 1;
        ClientId::new(0, self.clients.connections)
    }

    pub fn connect_checker(&mut self, group: &str) {
        let client = self.connect();
        let kinds = [CheckerKind::Answering, CheckerKind::StandIn, CheckerKind::SilentWhenUnknown];
        let kind = self.random.pick(&kinds[..if self.plan.may_count_silence() { 3 } else { 2 }]);
        self.clients.checkers.push(client);
        self.clients.silent_checkers.extend((kind == CheckerKind::SilentWhenUnknown).then_some(client));
        let (backlog, pulse) = (Backlog::default(), Pulse::default());
        self.notify(client, &Notice::Checker { group: group.into(), topic: None, backlog, pulse, kind });
    }

    /// False if there is none.
    pub fn disconnect_checker(&mut self) -> bool {
        self.clients.checkers.pop().map(|client| self.notify(client, &Notice::Disconnected)).is_some()
    }

    pub fn notify(&mut self, client: ClientId, notice: &Notice) {
        B::notify(self, client, notice);
    }
}
