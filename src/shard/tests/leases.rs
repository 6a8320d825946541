//! Corners of leases that the simulator reaches seldom or never.

use std::ops::Range;

use super::coordinator::encoded;
use super::*;
use crate::model::{Filter, FilterLanguage, GroupSettings, Receipt};
use crate::state::change::Change;

const GROUP: &str = "workers";
const CONSUMER: u64 = 1;

impl Rig {
    fn with_messages(count: usize) -> Self {
        let mut rig = Self::new();
        rig.create_topic(Retention::default());
        rig.write(client(0), &encode(APPEND, &vec![Envelope::plain(b"work"); count]));
        rig
    }

    /// The shard is the group's too, and writes to itself.
    fn take_own_mail(&mut self) {
        while !self.mail.is_empty() {
            self.mail.drain(..).for_each(|(_, message)| self.shard.receive(message));
            self.poll();
        }
    }

    fn call(&mut self, request: Request, bytes: &[u8]) -> Option<Result<Reply, Refusal>> {
        self.submit(client(CONSUMER), request, bytes);
        self.poll();
        self.take_own_mail();
        self.replies.pop_front()
    }

    fn wish(&self, term: Term) -> Receive {
        Receive {
            topic: self.shard.state.catalog.topic(TOPIC).unwrap().clone(),
            home: ShardId(0),
            is_fifo: false,
            filter: None,
            max_messages: 32,
            term,
            wait: 1,
            baton: Baton::default(),
            backlog: Backlog::default(),
            nonce: self.now,
        }
    }

    fn receive(&mut self, term: Term) -> Vec<Receipt> {
        let reply = self.call(lease(LeaseCall::Receive(self.wish(term))), GROUP.as_bytes());
        self.wait(1);
        let Some(Ok(Reply::Leased(leased))) = reply.or(self.replies.pop_front()) else { panic!() };
        leased.messages.iter().map(|loan| loan.receipt).collect()
    }

    fn received_offsets(&mut self) -> Vec<u64> {
        self.receive(Term::For(60_000)).iter().map(|receipt| receipt.offset).collect()
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        self.call(lease(LeaseCall::Acknowledge(receipt)), GROUP.as_bytes()).unwrap().unwrap();
    }

    fn store(&mut self, record: &[u8]) {
        self.call(Request::Write { urgent: true }, record).unwrap().unwrap();
    }

    fn reset(&mut self, offset: u64) {
        self.store(&encode(Record::CommitOffset { group: GROUP, partition: PARTITION, offset }, &[]));
    }
}

fn lease(call: LeaseCall) -> Request {
    Request::Lease(Box::new(call))
}

fn acknowledgement(offsets: Range<u64>) -> Vec<u8> {
    encoded(&[Change::Acknowledge { group: "g", partition: PARTITION, offsets }])
}

#[test]
fn a_reset_to_the_stored_offset_brings_back_what_was_acknowledged_beyond_it() {
    for restarts in [false, true] {
        let mut rig = Rig::with_messages(3);
        let receipts = rig.receive(Term::For(60_000));
        rig.acknowledge(receipts[1]);
        if restarts {
            rig.restart(SETTINGS);
        }
        rig.reset(0);
        assert_eq!(rig.received_offsets(), [0, 1, 2]);
    }
}

#[test]
fn what_is_lent_below_an_offset_that_was_set_beyond_the_end_comes_again_after_a_restart() {
    let mut rig = Rig::with_messages(2);
    rig.reset(1000);
    assert!(rig.received_offsets().is_empty());
    rig.append(Message::plain(b"later"));
    assert_eq!(rig.received_offsets(), [2]);
    rig.restart(SETTINGS);
    assert_eq!(rig.received_offsets(), [2]);
}

#[test]
fn a_consumer_that_leaves_a_quiet_shard_has_its_whole_grace() {
    let mut rig = Rig::with_messages(1);
    assert_eq!(rig.receive(Term::WhilePresent(1)).len(), 1);
    rig.wait(60_000);
    rig.notice(client(CONSUMER), Notice::Disconnected);
    rig.wait(9990);
    assert!(rig.received_offsets().is_empty());
    rig.wait(10);
    assert_eq!(rig.received_offsets(), [0]);
}

#[test]
fn a_receive_whose_topic_is_deleted_while_its_scan_waits_leaves_nothing_behind() {
    let mut rig = Rig::with_messages(10_000);
    let filter = Filter::parse(FilterLanguage::Sql, "colour = 'red'").unwrap().map(Arc::new);
    rig.receive(Term::For(60_000));
    let scan = Fetch { filter: filter.clone(), ..fetch_from(0) };
    (0..5).for_each(|_| rig.submit(client(2), Request::Fetch(scan.clone()), &[]));
    rig.submit(
        client(CONSUMER),
        lease(LeaseCall::Receive(Receive { filter, ..rig.wish(Term::For(1)) })),
        GROUP.as_bytes(),
    );
    let deletion = encode(Record::DeleteTopic { id: PARTITION, shards: 1 }, &[]);
    rig.submit(client(2), Request::Write { urgent: true }, &deletion);
    rig.poll();
    assert!(rig.replies.drain(..).any(|reply| matches!(reply, Err(Refusal::TopicDeleted))));
    let other = Fetch { partition: PartitionId(7), ..fetch_from(0) };
    assert!(matches!(rig.call(Request::Fetch(other), &[]), Some(Ok(Reply::Fetched(_)))));
}

#[test]
fn runs_of_acknowledged_offsets_are_counted_through_a_checkpoint_and_all_that_ends_them() {
    let endings = [
        acknowledgement(0..9),
        encode(Record::CommitOffset { group: "g", partition: PARTITION, offset: 1 }, &[]),
        encoded(&[Change::DeleteGroup("g")]),
        encode(Record::DeleteTopic { id: PARTITION, shards: 1 }, &[]),
    ];
    for ending in endings {
        let mut rig = Rig::with_messages(9);
        [1..2, 3..4, 5..6, 4..5].into_iter().for_each(|offsets| rig.store(&acknowledgement(offsets)));
        rig.wait(3_600_000);
        rig.restart(SETTINGS);
        assert_eq!(rig.shard.state.offsets.usage().runs, 2);
        rig.store(&ending);
        assert_eq!(rig.shard.state.offsets.usage().runs, 0);
    }
}

#[test]
fn acknowledgements_settings_and_their_piece_of_a_checkpoint_keep_their_bytes() {
    let settings = GroupSettings { is_fifo: true, max_retries: 300 };
    let records = [encoded(&[Change::ConfigureGroup { group: "g", settings }]), acknowledgement(3..5)];
    assert_eq!(records.each_ref().map(const_hex::encode), ["120e016701ac02", "120f0167000305"]);
    let mut rig = Rig::new();
    records.iter().chain([&acknowledgement(7..8)]).for_each(|record| rig.store(record));
    let piece = rig.shard.state.snapshot().vital.nth(2).unwrap();
    assert_eq!(const_hex::encode(piece), "05 01 0167 0101ac02 01 00 02 0305 0708".replace(' ', ""));
}
