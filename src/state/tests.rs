use super::record::{Decide, Hold, Once};
use super::*;
use crate::model::Decider::{Checker, Operator, Sender};
use crate::model::Outcome::{Committed, RolledBack};
use crate::model::Verdict::{Commit, Rollback, Unknown};
use crate::model::{Decider, Retention, Verdict, limits};
use crate::storage::Mark;

const PARTITION: PartitionId = PartitionId(0);
const HOLD: Hold<'static> = Hold { group: "g", nonce: 99, fingerprint: Fingerprint::new(1, 0), check_after: None };

fn envelope(delay: Millis) -> Vec<u8> {
    let mut bytes = Vec::new();
    Envelope { delay, ..Envelope::plain(b"body") }.encode(&mut bytes);
    bytes
}

struct Machine {
    state: State,
    time: Millis,
}

impl Machine {
    fn new() -> Self {
        Self { state: State::new(ShardId(0)), time: 1000 }
    }

    fn apply(&mut self, record: Record<'_>) -> Result<Applied, Refusal> {
        self.state.apply(&encode(record), Position::default(), self.time, &mut Vec::new()).unwrap()
    }

    fn hold(&mut self, hold: Hold<'_>) -> TxnId {
        self.hold_with_delay(hold, 0)
    }

    fn hold_with_delay(&mut self, hold: Hold<'_>, delay: Millis) -> TxnId {
        let Ok(Applied::Sent(Sent::Held(txn))) = self.apply(Record::Hold { hold, envelopes: &envelope(delay) }) else {
            panic!()
        };
        txn
    }

    fn decide(&mut self, txn: TxnId, verdict: Verdict, by: Decider) -> Result<Option<Outcome>, Refusal> {
        let decide = Decide { sequence: txn.sequence, nonce: txn.nonce, verdict, by, check_max: 2 };
        let Applied::Decided(outcome) = self.apply(Record::Decide(decide))? else { panic!() };
        Ok(outcome)
    }

    fn status(&self, txn: TxnId) -> Result<Status, Outcome> {
        let transactions = &self.state.transactions;
        transactions.find(txn.sequence, txn.nonce).unwrap().map(|key| transactions.held()[key].status)
    }

    fn delivered(&self) -> usize {
        self.state.partitions.get(PARTITION).unwrap().end.offset as usize
    }
}

fn encode(record: Record<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    bytes
}

#[test]
fn the_table_of_outcomes() {
    let answers = [(Commit, Sender), (Commit, Checker), (Rollback, Sender), (Rollback, Checker), (Unknown, Checker)];
    let (committed, rolled_back) = (Err(Committed), Err(RolledBack));
    let (pending, parked, withdrawn) = (Ok(Status::Pending), Ok(Status::Parked), Ok(Status::Withdrawn));
    // How it got there; then, for each answer, where it ends up and whether a conflict is listed.
    let table: [(&[_], _, _); 5] = [
        (&[], [committed, committed, rolled_back, withdrawn, pending], [0, 0, 0, 0, 0]),
        (&[(Unknown, Checker); 2], [committed, committed, rolled_back, withdrawn, parked], [0, 0, 0, 0, 0]),
        (&[(Rollback, Checker)], [committed, committed, rolled_back, withdrawn, withdrawn], [1, 1, 0, 0, 0]),
        (&[(Commit, Sender)], [committed; 5], [0, 0, 1, 1, 0]),
        (&[(Rollback, Sender)], [rolled_back; 5], [1, 1, 0, 0, 0]),
    ];
    for (history, statuses, conflicts) in table {
        for (((verdict, by), status), conflicts) in answers.into_iter().zip(statuses).zip(conflicts) {
            let mut machine = Machine::new();
            let txn = machine.hold(HOLD);
            history.iter().for_each(|&(verdict, by)| drop(machine.decide(txn, verdict, by)));
            let before = machine.status(txn);
            let reply = machine.decide(txn, verdict, by);
            let case = format!("{history:?} then {verdict:?} by {by:?}");
            assert_eq!(machine.status(txn), status, "{case}");
            assert_eq!(machine.delivered(), usize::from(status == committed), "{case}");
            assert_eq!(machine.state.transactions.history().conflicts().0, conflicts, "{case}");
            match before {
                Err(outcome) if conflicts > 0 => assert_eq!(reply, Err(Refusal::Conflict(outcome)), "{case}"),
                _ => assert_eq!(reply, Ok(status.err()), "{case}"),
            }
        }
    }
}

#[test]
fn a_withdrawn_message_lapses_unless_a_commit_came_first() {
    let mut machine = Machine::new();
    let (lapses, commits) =
        (machine.hold(HOLD), machine.hold_with_delay(Hold { fingerprint: Fingerprint::new(2, 0), ..HOLD }, 50));
    for txn in [lapses, commits] {
        machine.decide(txn, Rollback, Checker).unwrap();
    }
    machine.decide(commits, Commit, Sender).unwrap();
    for txn in [lapses, commits] {
        machine.apply(Record::Lapse { sequence: txn.sequence }).unwrap();
    }
    assert_eq!((machine.status(lapses), machine.status(commits)), (Err(RolledBack), Err(Committed)));
    assert_eq!(machine.delivered(), 0, "its delay still holds");
}

#[test]
fn a_wrong_nonce_or_sequence_decides_nothing() {
    let mut machine = Machine::new();
    let txn = machine.hold(HOLD);
    for _ in 0..2 {
        for wrong in [TxnId { nonce: 98, ..txn }, TxnId { sequence: 1, ..txn }] {
            assert_eq!(machine.decide(wrong, Rollback, Sender), Err(Refusal::UnknownTransaction));
        }
        assert_eq!(machine.decide(txn, Commit, Sender), Ok(Some(Committed)));
    }
    assert_eq!(machine.delivered(), 1);
}

#[test]
fn outcomes_are_bounded_by_count_and_by_time_and_a_forgotten_one_is_too_old_to_know() {
    let mut outcomes = outcomes::Outcomes::default();
    let pages = outcomes::PAGES as u64;
    (0..=pages).for_each(|page| outcomes.remember(page * 1024, 5, Committed, page));
    assert_eq!(outcomes.recall(0, 5), Err(Refusal::TooOldToKnow));
    assert_eq!(outcomes.recall(pages * 1024, 5), Ok(Committed));
    // A message that was parked for long is remembered from its decision.
    outcomes.remember(1, 6, RolledBack, pages + outcomes::REMEMBER_FOR + 1);
    assert_eq!(outcomes.recall(1, 6), Ok(RolledBack));
    assert_eq!(outcomes.recall(pages * 1024, 5), Err(Refusal::TooOldToKnow));
}

#[test]
fn twins_are_delivered_once_whatever_happens_to_them() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut machine = Machine::new();
        let mut model: Vec<(TxnId, u128, Option<Outcome>)> = Vec::new();
        let mut deliveries = 0;
        for _ in 0..60 {
            if model.is_empty() || random.u8(..5) < 2 {
                let fingerprint = u128::from(random.u8(1..4)) << (random.u8(..2) * 64);
                model.push((
                    machine.hold(Hold { fingerprint: Fingerprint::new(fingerprint, random.i64(..)), ..HOLD }),
                    fingerprint,
                    None,
                ));
                continue;
            }
            let index = random.usize(..model.len());
            let (txn, fingerprint, outcome) = model[index];
            let answer =
                (random.choice([Commit, Rollback, Unknown]).unwrap(), random.choice([Sender, Checker]).unwrap());
            machine.decide(txn, answer.0, answer.1).ok();
            match (outcome, answer) {
                (None, (Commit, _)) => {
                    let twins = model.iter_mut().filter(|other| other.1 == fingerprint && other.2.is_none());
                    twins.for_each(|twin| twin.2 = Some(Committed));
                    deliveries += 1;
                }
                (None, (Rollback, Sender)) => model[index].2 = Some(RolledBack),
                _ => {}
            }
            assert_eq!(machine.delivered(), deliveries, "seed {seed}");
            assert!(model.iter().all(|&(txn, _, outcome)| machine.status(txn).err() == outcome), "seed {seed}");
        }
    }
}

#[test]
fn a_committed_twin_that_waits_for_its_delay_is_no_twin_of_a_later_message() {
    let mut machine = Machine::new();
    for _ in 0..2 {
        let txn = machine.hold_with_delay(HOLD, 50);
        machine.decide(txn, Commit, Sender).unwrap();
    }
    (0..2).for_each(|sequence| drop(machine.apply(Record::Release { sequence })));
    assert_eq!(machine.delivered(), 2);
}

#[test]
fn partitions_go_round_the_shards_and_a_topic_is_created_once() {
    let mut machine = Machine::new();
    let mut create = |name| match machine.apply(Record::CreateTopic {
        name,
        partitions: 2,
        shards: 3,
        retention: Retention::default(),
        settings: "",
    }) {
        Ok(Applied::Topic(topic)) => {
            topic.partitions.iter().map(|place| (place.id.0, place.shard.0)).collect::<Vec<_>>()
        }
        other => panic!("{other:?}"),
    };
    assert_eq!([create("a"), create("b"), create("a")], [[(0, 0), (1, 1)], [(2, 2), (3, 0)], [(0, 0), (1, 1)]]);
}

#[test]
fn an_operators_rollback_is_final_and_a_resume_gives_all_checks_anew_and_both_are_recorded() {
    let mut machine = Machine::new();
    let txn = machine.hold(HOLD);
    let said = [(Unknown, Checker), (Unknown, Checker), (Unknown, Operator), (Unknown, Checker), (Rollback, Operator)];
    let statuses = said.map(|(verdict, by)| machine.decide(txn, verdict, by).map(|_| machine.status(txn)).unwrap());
    assert_eq!(
        statuses,
        [Ok(Status::Pending), Ok(Status::Parked), Ok(Status::Pending), Ok(Status::Pending), Err(RolledBack)]
    );
    assert!(
        machine.state.transactions.history().answers(txn.sequence).map(|answer| (answer.verdict, answer.by)).eq(said)
    );
}

#[test]
fn a_repeated_send_gets_its_first_result_and_one_that_never_arrived_is_new() {
    let mut machine = Machine::new();
    let inner = &encode(Record::Append { group: "g", envelopes: &envelope(0) });
    let send = |machine: &mut Machine, producer, sequence, floor| match machine
        .apply(Record::Once { once: Once { producer, sequence, floor }, inner })
    {
        Ok(Applied::Sent(Sent::Appended { first_offset })) => Some(first_offset),
        _ => None,
    };
    let sends = [(7, 1, 1), (7, 3, 1), (8, 1, 1), (7, 1, 1), (7, 2, 1), (7, 3, 2), (7, 2, 2), (7, 1, 1)];
    let offsets = sends.map(|(producer, sequence, floor)| send(&mut machine, producer, sequence, floor));
    assert_eq!(offsets, [Some(0), Some(1), Some(2), Some(0), Some(3), Some(1), Some(3), None]);
    machine.time += limits::RESEND_WITHIN;
    assert_eq!(send(&mut machine, 7, 3, 2), Some(1));
    machine.time += 60_000;
    assert_eq!((send(&mut machine, 7, 4, 4), machine.state.producers.size_at(machine.time)), (Some(4), Some(2)));
}

#[test]
fn deleting_a_topic_parks_its_pending_messages_and_takes_the_rest() {
    let mut machine = Machine::new();
    machine
        .apply(Record::CreateTopic {
            name: "orders",
            partitions: 1,
            shards: 1,
            retention: Retention::default(),
            settings: "",
        })
        .unwrap();
    let pending = machine.hold(HOLD);
    let (delayed, offset) = (&envelope(50), Record::CommitOffset { group: "g", partition: PARTITION, offset: 1 });
    machine.apply(Record::Append { group: "g", envelopes: delayed }).and(machine.apply(offset)).unwrap();
    machine.apply(Record::DeleteTopic { id: PARTITION, shards: 1 }).unwrap();
    assert_eq!((machine.status(pending), machine.state.transactions.held().count()), (Ok(Status::Parked), 1));
    for record in
        [offset, Record::Append { group: "g", envelopes: delayed }, Record::Hold { hold: HOLD, envelopes: delayed }]
    {
        assert_eq!(machine.apply(record), Err(Refusal::TopicDeleted));
    }
    assert_eq!(machine.decide(pending, Commit, Sender), Err(Refusal::TopicDeleted));
    assert_eq!(
        (machine.decide(pending, Rollback, Operator), machine.state.offsets.usage().count),
        (Ok(Some(RolledBack)), 0)
    );
}

#[test]
fn records_keep_their_bytes() {
    let hold = Hold { fingerprint: Fingerprint::new(5, 7), check_after: Some(6), ..HOLD };
    let decide = Decide { sequence: 1, nonce: 2, verdict: Rollback, by: Checker, check_max: 15 };
    let (partition, shard, once) = (PartitionId(3), ShardId(2), Once { producer: 1, sequence: 2, floor: 3 });
    let retention = Retention { time: Some(7), bytes: None, compact: true };
    let (kept, ids) = ("01 0700000000000000 00 0000000000000000 01", [3.into(), 5.into()]);
    let cases = [
        (Record::ConfigureTopic { id: partition, retention, settings: None }, &*format!("0e 03000000 {kept} 00")),
        (Record::SetRetention { retention, partitions: &ids }, &*format!("0f {kept} 03000000 05000000")),
        (
            Record::Trim { partition, to: Mark { offset: 1, time: 2, bytes: 3 } },
            "10 03000000 0100000000000000 0200000000000000 0300000000000000",
        ),
        (Record::Wake { shelf: 9 }, "11 0900000000000000"),
        (Record::Membership { node: 1 }, "01 0100000000000000"),
        (Record::Raft { term: 2, replicas: &[7] }, "13 0200000000000000 07"),
        (
            Record::CreateTopic { name: "t", partitions: 4, shards: 2, retention, settings: "" },
            &*format!("02 04000000 0200 {kept} 0174"),
        ),
        (Record::Append { group: "g", envelopes: b"m" }, "03 0167 6d"),
        (
            Record::Hold { hold, envelopes: b"m" },
            "04 6300000000000000 050000000000000000000000 07000000 0600000000000000 0167 6d",
        ),
        (Record::Decide(decide), "05 0100000000000000 0200000000000000 02 02 0f00"),
        (Record::Dismiss(decide), "14 0100000000000000 0200000000000000 02 02 0f00"),
        (Record::Release { sequence: 8 }, "06 0800000000000000"),
        (Record::Lapse { sequence: 9 }, "07 0900000000000000"),
        (Record::CommitOffset { group: "g", partition, offset: 1 }, "08 03000000 0100000000000000 0167"),
        (Record::Once { once, inner: b"m" }, "09 0100000000000000 0200000000000000 0300000000000000 6d"),
        (
            Record::Marker { from: shard, epoch: 5, number: 1, sent_at: 4, inner: b"m" },
            "0a 0200 05000000 0100000000000000 0400000000000000 6d",
        ),
        (Record::Confirmed { by: shard, number: 1 }, "0b 0200 0100000000000000"),
        (Record::DeleteTopic { id: partition, shards: 2 }, "0c 0200 03000000"),
        (Record::DropPartitions { first: partition, count: 4 }, "0d 03000000 04000000"),
    ];
    for (record, hex) in cases {
        assert_eq!(const_hex::encode(encode(record)), hex.replace(' ', ""));
        assert_eq!(Record::decode(&encode(record)), Some(record));
    }
    assert_eq!(Record::decode(&[200, 0]), None);
    let hex = "00000000 00000000 0000 0500000000000000 06 6f7264657273 01 00 00 0000 0000 04000000 00000000 00000000 \
               0000000000000000 00000000000000000000ffff7f000001 0100 626f6479";
    assert_eq!(const_hex::encode(envelope(5)), hex.replace(' ', ""));
}

#[test]
fn every_message_of_a_transaction_counts_towards_the_limits() {
    let mut machine = Machine::new();
    let held = machine.apply(Record::Hold { hold: HOLD, envelopes: &envelope(0).repeat(5) });
    let counts = |machine: &Machine| {
        [None, Some("g"), Some("other")].map(|group| machine.state.transactions.message_count(group))
    };
    let Ok(Applied::Sent(Sent::Held(txn))) = held else { panic!() };
    assert_eq!(counts(&machine), [5, 5, 0]);
    machine.decide(txn, Commit, Sender).unwrap();
    assert_eq!((counts(&machine), machine.delivered()), ([0, 0, 0], 5));
}
