//! A whole shard on a fake disk, with the time in the test's hands.

mod check_back;
mod coordinator;
mod durability;
mod isolation;
mod lasting;
mod leases;
mod markers;
mod reading;

use std::sync::Arc;
use std::task::Waker;

use super::*;
use crate::model::{
    ClientId, Decider, Envelope, Message, Outcome, PartitionId, Refusal, Retention, ShardId, TxnId, Verdict,
};
use crate::runtime::fake_disk::{FakeDisk, finish};
use crate::state::record::Hold;
use crate::state::{Sent, Status};
use crate::storage::Folder;

pub(crate) const START: Millis = 1_800_000_000_000;
const PARTITION: PartitionId = PartitionId(0);
pub(crate) const SETTINGS: Settings = Settings {
    check_after: 6000,
    check_interval: 30_000,
    check_max: 3,
    late_commit_window: 3_600_000,
    retention: Retention::FOREVER,
    transactions: TxnSettings { longest_timeout: 3_600_000, id_expiry: 7 * 86_400_000, producer_expiry: 86_400_000 },
    sizes: Sizes { log_file: Sizes::LOG_FILE, segment: 16 << 20, block: Sizes::BLOCK, cache: 1 << 20 },
    shards: 1,
};
const TOPIC: &str = "orders";
const HOLD: Hold<'static> =
    Hold { group: "payments", nonce: 7, fingerprint: crate::state::Fingerprint::NONE, check_after: None };

const APPEND: Record<'static> = Record::Append { group: HOLD.group, envelopes: &[] };

fn with_cache(cache: usize, settings: Settings) -> Settings {
    Settings { sizes: Sizes { cache, ..settings.sizes }, ..settings }
}

fn client(number: u64) -> ClientId {
    ClientId::new(0, number)
}

struct Rig {
    shard: Shard,
    disk: FakeDisk,
    now: Millis,
    replies: VecDeque<Result<Reply, Refusal>>,
    /// When each was sent, to whom, and about what.
    checks: Vec<(Millis, ClientId, TxnId)>,
    rebalances: Vec<ClientId>,
    mail: Vec<(ShardId, PeerMessage)>,
}

impl Rig {
    fn new() -> Self {
        Self::with(SETTINGS)
    }

    fn with(settings: Settings) -> Self {
        Self::numbered(ShardId(0), settings)
    }

    fn numbered(id: ShardId, settings: Settings) -> Self {
        let disk = FakeDisk::default();
        let mut shard = finish(Shard::create(id, Folder::new(Rc::new(disk.clone()), 1), settings, START)).unwrap();
        shard.load_coordinator(START);
        let (replies, checks, rebalances, mail) = Default::default();
        Self { shard, disk, now: START, replies, checks, rebalances, mail }
    }

    /// Cuts the power, losing the writes in flight, and starts again.
    fn restart(&mut self, settings: Settings) {
        self.disk = self.disk.after_power_cut(|| false);
        let files = Folder::new(Rc::new(self.disk.clone()), 1);
        self.shard = finish(Shard::recover(self.shard.state.shard, files, settings)).unwrap();
        self.now = self.now.max(self.shard.time());
        self.shard.load_coordinator(self.now);
        self.mail.clear();
        self.poll();
    }

    /// Polls for as long as the shard asks to be, as its core would.
    fn poll(&mut self) {
        #[derive(Default)]
        struct Flag(std::sync::atomic::AtomicBool);
        impl std::task::Wake for Flag {
            fn wake(self: Arc<Self>) {
                self.0.store(true, std::sync::atomic::Ordering::Relaxed);
            }
        }
        let flag = Arc::new(Flag::default());
        loop {
            self.shard.poll(&mut Context::from_waker(&Waker::from(flag.clone())), self.now).unwrap();
            for output in self.shard.outputs() {
                match output {
                    Output::Reply(_, reply) => self.replies.push_back(reply),
                    Output::Check(client, check) => self.checks.push((self.now, client, check.txn)),
                    Output::Rebalance(client, _) => self.rebalances.push(client),
                    Output::Peer(to, message) => self.mail.push((to, message)),
                    Output::TopicChanged(_) | Output::Users(_) | Output::Moved(..) => {}
                }
            }
            let is_due = self.shard.deadline().is_some_and(|deadline| deadline <= self.now);
            if !flag.0.swap(false, std::sync::atomic::Ordering::Relaxed) && !is_due {
                return;
            }
        }
    }

    /// Lets time pass, polling at the shard's deadlines and at no other time.
    fn wait(&mut self, span: Millis) {
        let until = self.now + span;
        while let Some(deadline) = self.shard.deadline().filter(|&deadline| deadline <= until) {
            self.now = self.now.max(deadline);
            self.poll();
        }
        self.now = until;
    }

    fn submit(&mut self, from: ClientId, request: Request, bytes: &[u8]) {
        self.shard.request(Caller { client: from, token: 0, cost: 0 }, request, bytes, self.now);
    }

    /// The first reply that has not been taken, if there is one yet.
    fn ask(&mut self, from: ClientId, request: Request, bytes: &[u8]) -> Option<Result<Reply, Refusal>> {
        self.submit(from, request, bytes);
        self.poll();
        self.replies.pop_front()
    }

    fn write(&mut self, from: ClientId, record: &[u8]) -> Sent {
        match self.ask(from, Request::Write { urgent: true }, record) {
            Some(Ok(Reply::Sent(sent))) => sent,
            other => panic!("{other:?}"),
        }
    }

    fn hold_all(&mut self, from: ClientId, hold: Hold<'_>, envelopes: &[Envelope<'_>]) -> TxnId {
        let Sent::Held(txn) = self.write(from, &encode(Record::Hold { hold, envelopes: &[] }, envelopes)) else {
            panic!()
        };
        txn
    }

    fn hold(&mut self, from: ClientId, hold: Hold<'_>, message: Message<'_>) -> TxnId {
        self.hold_all(from, hold, &[Envelope { message, ..Envelope::plain(b"") }])
    }

    fn half(&mut self, from: ClientId) -> TxnId {
        self.hold(from, HOLD, Message::plain(b"half"))
    }

    fn append(&mut self, message: Message<'_>) {
        self.write(client(0), &encode(APPEND, &[Envelope { message, ..Envelope::plain(b"") }]));
    }

    fn decide(
        &mut self,
        from: ClientId,
        txn: TxnId,
        verdict: Verdict,
        by: Decider,
    ) -> Result<Option<Outcome>, Refusal> {
        match self.ask(from, Request::Decide { txn, verdict, by }, HOLD.group.as_bytes()).unwrap()? {
            Reply::Decided(outcome) => Ok(outcome),
            other => panic!("{other:?}"),
        }
    }

    fn answer(&mut self, from: ClientId, txn: TxnId, verdict: Verdict) {
        self.decide(from, txn, verdict, Decider::Checker).unwrap();
    }

    fn notice(&mut self, from: ClientId, notice: Notice) {
        self.shard.notice(from, notice, self.now);
        self.poll();
    }

    fn checker(&mut self, from: ClientId, topic: Option<&str>) -> Backlog {
        self.checker_of_kind(from, topic, CheckerKind::Answering)
    }

    fn checker_of_kind(&mut self, from: ClientId, topic: Option<&str>, kind: CheckerKind) -> Backlog {
        let backlog = Backlog::default();
        let notice = Notice::Checker {
            kind,
            group: HOLD.group.into(),
            topic: topic.map(Arc::from),
            backlog: backlog.clone(),
            pulse: Pulse::default(),
        };
        self.notice(from, notice);
        backlog
    }

    fn take_checks(&mut self) -> Vec<(Millis, ClientId, TxnId)> {
        std::mem::take(&mut self.checks)
    }

    fn status(&self, txn: TxnId) -> Result<Status, Outcome> {
        let transactions = &self.shard.state.transactions;
        transactions.find(txn.sequence, txn.nonce).unwrap().map(|key| transactions.held()[key].status)
    }

    fn fetch(&mut self, fetch: Fetch) -> Option<Fetched> {
        self.ask(client(0), Request::Fetch(fetch), &[]).map(fetched)
    }

    /// The bodies in the partition.
    fn delivered(&mut self) -> Vec<String> {
        bodies(&self.fetch(Fetch { max_messages: u32::MAX, ..fetch_from(0) }).unwrap())
    }
}

fn encode(record: Record<'_>, envelopes: &[Envelope<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    envelopes.iter().for_each(|envelope| envelope.encode(&mut bytes));
    bytes
}

fn fetch_from(offset: u64) -> Fetch {
    let backlog = Backlog::default();
    Fetch {
        partition: PARTITION,
        offset,
        max_messages: 32,
        max_bytes: u32::MAX,
        wait: 0,
        reader: Reader::Messages,
        filter: None,
        backlog,
    }
}

fn fetched(reply: Result<Reply, Refusal>) -> Fetched {
    match reply {
        Ok(Reply::Fetched(fetched)) => fetched,
        other => panic!("{other:?}"),
    }
}

fn bodies(fetched: &Fetched) -> Vec<String> {
    fetched
        .messages
        .iter()
        .map(|each| String::from_utf8_lossy(Envelope::stored(&each.bytes).message.body).into())
        .collect()
}
