use super::*;

#[test]
fn no_reply_leaves_before_its_write_has_completed() {
    let mut rig = Rig::new();
    let txn = rig.half(client(1));
    let write = |record, envelopes| (Request::Write { urgent: true }, encode(record, envelopes));
    let envelopes = [Envelope::plain(b"body")];
    let requests = [
        write(Record::Hold { hold: HOLD, envelopes: &[] }, &envelopes),
        write(APPEND, &envelopes),
        write(
            Record::CreateTopic { name: "t", partitions: 1, shards: 1, retention: Retention::default(), settings: "" },
            &[],
        ),
        write(Record::CommitOffset { group: "g", partition: PARTITION, offset: 1 }, &[]),
        (Request::Decide { txn, verdict: Verdict::Commit, by: Decider::Sender }, HOLD.group.into()),
    ];
    rig.disk.hold_writes(true);
    for (request, bytes) in requests {
        assert!(rig.ask(client(1), request, &bytes).is_none());
        rig.wait(60_000);
        assert_eq!((rig.replies.len(), rig.disk.in_flight()), (0, 1));
        rig.disk.complete(0);
        rig.poll();
        assert!(rig.replies.pop_front().unwrap().is_ok());
        // The witness.
        rig.disk.hold_writes(false);
        rig.wait(1000);
        rig.poll();
        rig.disk.hold_writes(true);
    }
}

#[test]
fn no_delivery_and_no_offset_is_seen_before_the_commit_is_durable() {
    let mut rig = Rig::new();
    let txn = rig.half(client(1));
    assert!(rig.fetch(Fetch { wait: 10_000, ..fetch_from(0) }).is_none());
    rig.disk.hold_writes(true);
    rig.ask(client(1), Request::Decide { txn, verdict: Verdict::Commit, by: Decider::Sender }, HOLD.group.as_bytes());
    let fetched_meanwhile = rig.fetch(fetch_from(0)).unwrap();
    assert_eq!((fetched_meanwhile.messages.len(), fetched_meanwhile.end_offset, rig.replies.len()), (0, 0, 0));
    rig.disk.complete(0);
    rig.poll();
    assert_eq!(bodies(&fetched(rig.replies.pop_back().unwrap())), ["half"]);
}

#[test]
fn an_offset_that_rides_along_is_seen_by_the_next_query_and_a_repeated_one_writes_nothing() {
    let mut rig = Rig::new();
    let record = encode(Record::CommitOffset { group: "g", partition: PARTITION, offset: 5 }, &[]);
    assert!(rig.ask(client(1), Request::Write { urgent: false }, &record).is_none());
    rig.ask(client(2), Request::Query(Query::GroupOffset { group: "g".into(), partition: PARTITION }), &[]);
    assert!(matches!(rig.replies.pop_front(), Some(Ok(Reply::Offset(Some(5))))));
    rig.wait(1000);
    let writes = rig.disk.counts().0;
    assert!(matches!(rig.ask(client(1), Request::Write { urgent: true }, &record), Some(Ok(Reply::Done))));
    rig.wait(1000);
    assert_eq!(rig.disk.counts().0, writes);
}

/// The application's ledger says what became of each local transaction, and its checker answers from that.
#[test]
fn through_power_cuts_and_lost_answers_the_partition_equals_the_ledger() {
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = with_cache(random.usize(..4096), Settings { check_max: u16::MAX, ..SETTINGS });
        let (mut rig, sender) = (Rig::with(settings), client(1));
        let (mut ledger, mut committed, mut seen) = (std::collections::HashMap::new(), Vec::new(), Vec::new());
        for number in 0..120 {
            let body = number.to_string();
            let txn = rig.hold(sender, HOLD, Message::plain(body.as_bytes()));
            let verdict = if random.bool() { Verdict::Commit } else { Verdict::Rollback };
            ledger.insert(txn, verdict);
            committed.extend((verdict == Verdict::Commit).then_some(body));
            rig.disk.hold_writes(true);
            let answers = rig.take_checks().into_iter().map(|check| (check.2, Decider::Checker));
            for (txn, by) in answers.chain([(txn, Decider::Sender); 2]).filter(|_| random.bool()) {
                rig.ask(sender, Request::Decide { txn, verdict: ledger[&txn], by }, HOLD.group.as_bytes());
            }
            if random.u8(..12) == 0 {
                rig.disk = rig.disk.after_power_cut(|| random.bool());
                rig.restart(settings);
                rig.checker(sender, None);
            }
            rig.disk.hold_writes(false);
            rig.poll();
            rig.wait(random.u64(..5000));
            rig.replies.clear();
            let delivered = rig.delivered();
            assert!(delivered.starts_with(&seen), "seed {seed}: an offset changed its meaning");
            seen = delivered;
        }
        rig.checker(sender, None);
        rig.wait(100_000);
        rig.take_checks().into_iter().for_each(|(_, _, txn)| rig.answer(sender, txn, ledger[&txn]));
        let mut delivered = rig.delivered();
        delivered.sort_by_key(|body| body.parse::<u32>().unwrap());
        assert_eq!(delivered, committed, "seed {seed}");
    }
}
