use std::collections::HashSet;

use super::*;
use crate::model::Decider::Sender;
use crate::model::Verdict::{Commit, Rollback, Unknown};
use crate::shard::window::{LONG_SILENCE, QUIET_AFTER_PROBE};

const DAY: Millis = 24 * 3_600_000;

fn offer_checks(rig: &mut Rig, from: ClientId, group: &str, pulse: Pulse) {
    let (group, backlog, kind) = (group.into(), Backlog::default(), crate::shard::CheckerKind::Answering);
    rig.notice(from, Notice::Checker { group, topic: None, backlog, pulse, kind });
}

/// A rig whose client 1 is a checker.
fn rig() -> (Rig, ClientId) {
    let mut rig = Rig::new();
    rig.checker(client(1), Some(TOPIC));
    (rig, client(1))
}

fn many_halves(rig: &mut Rig, from: ClientId, hold: Hold<'_>, count: usize) {
    for number in 0..count {
        let record = encode(Record::Hold { hold, envelopes: &[] }, &[Envelope::plain(number.to_string().as_bytes())]);
        rig.submit(from, Request::Write { urgent: true }, &record);
    }
    rig.poll();
    assert_eq!(rig.replies.drain(..).filter(Result::is_ok).count(), count);
}

#[test]
fn checks_come_on_time_until_the_message_is_parked_and_it_can_still_be_committed() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    for wait in [6001, 30_001, 30_001] {
        rig.wait(wait);
        assert_eq!(rig.take_checks(), [(rig.now, sender, txn)]);
        rig.answer(sender, txn, Unknown);
    }
    rig.wait(400 * DAY);
    rig.restart(Settings { check_max: 100, ..SETTINGS });
    rig.checker(sender, None);
    rig.wait(DAY);
    assert_eq!((rig.status(txn), rig.take_checks()), (Ok(Status::Parked), vec![]));
    rig.decide(sender, txn, Commit, Sender).unwrap();
    assert_eq!(rig.delivered(), ["half"]);
}

#[test]
fn the_senders_own_unknown_spends_no_check_and_moves_none() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    rig.wait(3000);
    (0..10).for_each(|_| assert_eq!(rig.decide(sender, txn, Unknown, Sender), Ok(None)));
    rig.wait(3001);
    assert_eq!((rig.status(txn), rig.take_checks()), (Ok(Status::Pending), vec![(rig.now, sender, txn)]));
}

#[test]
fn a_slow_commit_after_the_checkers_delivers_once_and_no_check_follows_even_after_a_restart() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    rig.wait(6001);
    assert_eq!(rig.take_checks().len(), 1);
    rig.answer(sender, txn, Commit);
    for _ in 0..2 {
        assert_eq!(rig.decide(sender, txn, Commit, Sender), Ok(Some(Outcome::Committed)));
        rig.wait(DAY / 4);
        rig.restart(SETTINGS);
        rig.checker(sender, None);
    }
    assert_eq!((rig.delivered(), rig.take_checks()), (vec!["half".to_owned()], vec![]));
}

#[test]
fn no_check_is_sent_while_a_decision_is_on_its_way_to_the_disk() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    rig.wait(5000);
    rig.disk.hold_writes(true);
    rig.ask(sender, Request::Decide { txn, verdict: Commit, by: Sender }, HOLD.group.as_bytes());
    rig.wait(60_000);
    assert_eq!(rig.take_checks(), []);
}

#[test]
fn a_slow_commit_overrules_a_checkers_rollback_within_the_window_only() {
    let (mut rig, sender) = rig();
    let (in_time, too_late) = (rig.half(sender), rig.half(sender));
    rig.wait(6001);
    rig.take_checks().into_iter().for_each(|(_, _, txn)| rig.answer(sender, txn, Rollback));
    rig.wait(SETTINGS.late_commit_window / 2);
    rig.restart(SETTINGS);
    rig.checker(sender, None);
    rig.wait(SETTINGS.late_commit_window / 2);
    assert_eq!((rig.delivered(), rig.take_checks()), (vec![], vec![]));
    assert_eq!(rig.decide(sender, in_time, Commit, Sender), Ok(Some(Outcome::Committed)));
    rig.wait(1);
    assert_eq!(rig.decide(sender, too_late, Commit, Sender), Err(Refusal::Conflict(Outcome::RolledBack)));
    assert_eq!(rig.delivered(), ["half"]);
}

#[test]
fn producers_that_are_away_for_long_spend_nothing_and_are_asked_when_they_return() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    rig.notice(sender, Notice::Disconnected);
    rig.wait(30 * DAY);
    assert_eq!(rig.shard.deadline(), None, "an overdue message costs no timer");
    rig.checker(client(2), None);
    for _ in 0..SETTINGS.check_max {
        assert_eq!((rig.status(txn), rig.take_checks()), (Ok(Status::Pending), vec![(rig.now, client(2), txn)]));
        rig.answer(client(2), txn, Unknown);
        rig.wait(30_001);
    }
}

#[test]
fn silence_spends_nothing_and_a_checker_that_leaves_hands_its_checks_on_at_once() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    rig.wait(6001 + 20 * 30_000);
    assert_eq!((rig.status(txn), rig.take_checks().len()), (Ok(Status::Pending), 21));
    rig.checker(client(2), None);
    assert_eq!(rig.take_checks(), []);
    rig.notice(sender, Notice::CheckerLeft { group: HOLD.group.into() });
    assert_eq!(rig.take_checks(), [(rig.now, client(2), txn)]);
}

#[test]
fn a_long_first_check_delay_or_a_producers_wrong_clock_changes_nothing_but_that_delay() {
    for (check_after, born_at) in
        [(Some(10 * DAY), 0), (Some(0), i64::MAX), (None, -1), (None, (START + 5 * DAY) as i64)]
    {
        let (mut rig, sender) = rig();
        let txn = rig.hold(sender, Hold { check_after, ..HOLD }, Message { born_at, ..Message::plain(b"") });
        rig.wait(check_after.unwrap_or(6000) + 1);
        for _ in 0..SETTINGS.check_max {
            assert_eq!(rig.take_checks(), [(rig.now, sender, txn)]);
            rig.answer(sender, txn, Unknown);
            rig.wait(30_001);
        }
        assert_eq!(rig.status(txn), Ok(Status::Parked));
    }
}

#[test]
fn a_broker_whose_clock_was_set_back_still_checks_on_time() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    rig.now -= 3 * DAY;
    rig.restart(SETTINGS);
    rig.checker(sender, None);
    rig.wait(6001);
    assert_eq!(rig.take_checks(), [(rig.now, sender, txn)]);
}

#[test]
fn the_sender_is_asked_first_then_those_that_used_the_topic_then_the_rest() {
    for answers in [true, false] {
        let mut rig = Rig::with(Settings { check_max: 10, ..SETTINGS });
        let (stranger, colleague, sender) = (client(1), client(2), client(3));
        rig.checker(stranger, Some("another"));
        rig.checker(colleague, Some(TOPIC));
        rig.checker(sender, Some(TOPIC));
        let txn = rig.half(sender);
        rig.wait(6001);
        for expected in [sender, colleague, stranger, sender] {
            assert_eq!(rig.take_checks().iter().map(|check| check.1).collect::<Vec<_>>(), [expected]);
            if answers {
                rig.answer(expected, txn, Unknown);
            }
            rig.wait(30_001);
        }
    }
}

#[test]
fn a_stranger_is_not_asked_just_because_the_sender_is_busy_or_gone() {
    let (mut rig, sender) = rig();
    rig.checker(client(2), None);
    rig.checker(client(3), Some(TOPIC));
    many_halves(&mut rig, sender, HOLD, 3000);
    rig.wait(20_000);
    assert!(rig.take_checks().iter().all(|check| check.1 == sender));
    rig.notice(sender, Notice::Disconnected);
    assert!(rig.checks.len() == 1000 && rig.checks.iter().all(|check| check.1 == client(3)));
}

#[test]
fn a_slow_checker_gets_each_of_many_messages_once_and_never_more_than_its_window() {
    let (mut rig, sender) = rig();
    many_halves(&mut rig, sender, HOLD, 30_000);
    rig.wait(6001);
    let (mut queue, mut asked) = (VecDeque::new(), HashSet::new());
    loop {
        for (_, _, txn) in rig.take_checks() {
            assert!(asked.insert(txn), "asked twice");
            queue.push_back(txn);
        }
        assert!(queue.len() <= 1000);
        if queue.is_empty() {
            break;
        }
        // At 50 ms each, the last in its queue waits for longer than the check interval.
        rig.wait(5000);
        for txn in queue.drain(..queue.len().min(100)) {
            rig.submit(sender, Request::Decide { txn, verdict: Commit, by: Decider::Checker }, HOLD.group.as_bytes());
        }
        rig.poll();
    }
    assert_eq!((asked.len(), rig.shard.state.partitions.get(PARTITION).unwrap().end.offset), (30_000, 30_000));
}

#[test]
fn a_checker_that_hangs_is_only_probed_and_one_that_lost_its_queue_gets_a_new_window() {
    let (mut rig, sender) = rig();
    many_halves(&mut rig, sender, HOLD, 3000);
    rig.wait(6001);
    assert_eq!(rig.take_checks().len(), 1000);
    rig.wait(10 * LONG_SILENCE);
    let probes = rig.take_checks();
    assert_eq!(probes.len(), 10);
    rig.answer(sender, probes[9].2, Commit);
    rig.wait(QUIET_AFTER_PROBE);
    assert_eq!(rig.take_checks().len(), 1000);
}

#[test]
fn messages_that_wait_for_a_hung_sender_move_on_to_another_member() {
    let (mut rig, sender) = rig();
    rig.checker(client(2), None);
    many_halves(&mut rig, sender, HOLD, 1500);
    rig.wait(6001 + 30_000);
    while let Some((_, asked, txn)) = rig.checks.pop() {
        if asked != sender {
            rig.answer(asked, txn, Commit);
        }
    }
    assert_eq!(rig.delivered().len(), 1500);
}

#[test]
fn shards_and_groups_share_a_connections_window() {
    let mut rig = Rig::with(Settings { shards: 4, ..SETTINGS });
    let sender = client(1);
    rig.checker(sender, None);
    offer_checks(&mut rig, sender, "other", Pulse::default());
    many_halves(&mut rig, sender, HOLD, 1000);
    rig.wait(10_000);
    assert_eq!(rig.take_checks().len(), 125);
    many_halves(&mut rig, sender, Hold { group: "other", ..HOLD }, 1000);
    rig.wait(10_000);
    assert_eq!(rig.take_checks().len(), 125, "the first group's silence leaves this one its room");
}

#[test]
fn an_answer_on_another_connection_frees_the_slot_too() {
    let (mut rig, sender) = rig();
    many_halves(&mut rig, sender, HOLD, 1001);
    rig.wait(6001);
    let first = rig.take_checks()[0].2;
    rig.answer(client(9), first, Commit);
    assert_eq!(rig.take_checks().len(), 1);
}

#[test]
fn a_checker_that_does_not_read_is_sent_nothing_until_it_does() {
    let mut rig = Rig::new();
    let backlog = rig.checker(client(1), None);
    backlog.set_unsent(usize::MAX / 2);
    rig.half(client(1));
    rig.wait(10_000);
    assert_eq!(rig.take_checks(), []);
    backlog.set_unsent(0);
    rig.wait(100);
    assert_eq!(rig.take_checks().len(), 1);
}

#[test]
fn another_group_cannot_decide() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    let reply = rig.ask(sender, Request::Decide { txn, verdict: Commit, by: Sender }, b"other");
    assert_eq!((reply.unwrap().unwrap_err(), rig.status(txn)), (Refusal::UnknownTransaction, Ok(Status::Pending)));
}

#[test]
fn a_delay_runs_from_the_send_keeps_the_order_and_never_ends_before_the_commit() {
    let (mut rig, sender) = rig();
    let delayed = |body: &'static str| [Envelope { delay: 5000, ..Envelope::plain(body.as_bytes()) }];
    let early = rig.hold_all(sender, HOLD, &delayed("early"));
    for body in ["plain 1", "plain 2"] {
        rig.write(sender, &encode(APPEND, &delayed(body)));
    }
    let late = rig.hold_all(sender, HOLD, &delayed("late"));
    rig.decide(sender, early, Commit, Sender).unwrap();
    rig.restart(SETTINGS);
    rig.wait(5000);
    assert_eq!(rig.delivered(), [""; 0]);
    rig.wait(1);
    assert_eq!(rig.delivered(), ["early", "plain 1", "plain 2"]);
    rig.wait(DAY);
    rig.decide(sender, late, Commit, Sender).unwrap();
    rig.restart(SETTINGS);
    rig.wait(DAY);
    assert_eq!(rig.delivered(), ["early", "plain 1", "plain 2", "late"]);
}

#[test]
fn a_checker_that_wakes_up_with_its_queue_whole_gets_no_second_window() {
    let (mut rig, sender) = rig();
    many_halves(&mut rig, sender, HOLD, 1000);
    rig.wait(6001 + LONG_SILENCE);
    let mut queue = VecDeque::from(rig.take_checks());
    assert_eq!((queue.len(), queue[0].2), (1001, queue[1000].2), "the probe repeats the first check");
    for _ in 0..200 {
        rig.answer(sender, queue.pop_front().unwrap().2, Commit);
        rig.wait(100);
        queue.extend(rig.take_checks());
        assert!(queue.len() <= 1001);
    }
}

#[test]
fn the_repeats_of_one_check_spend_one_check() {
    let (mut rig, sender) = rig();
    let txn = rig.half(sender);
    rig.wait(6001 + 10 * 30_000);
    rig.take_checks().into_iter().for_each(|_| rig.answer(sender, txn, Unknown));
    let held = rig.shard.state.transactions.held();
    assert_eq!(held[held.find(txn.sequence).unwrap()].checks, 1);
}

#[test]
fn a_checker_that_is_busy_with_another_shards_checks_is_not_asked_twice() {
    let (mut rigs, pulse, sender) =
        ([0, 1].map(|id| Rig::numbered(ShardId(id), SETTINGS)), Pulse::default(), client(1));
    for rig in &mut rigs {
        offer_checks(rig, sender, HOLD.group, pulse.clone());
        many_halves(rig, sender, HOLD, 10);
        rig.wait(6001);
    }
    for (_, _, txn) in rigs[0].take_checks() {
        rigs[0].answer(sender, txn, Commit);
        rigs.iter_mut().for_each(|rig| rig.wait(20_000));
    }
    assert_eq!(rigs.map(|rig| rig.checks.len()), [0, 10]);
}

#[test]
fn a_silent_group_that_filled_the_window_leaves_a_later_group_some_room() {
    let (mut rig, sender) = rig();
    many_halves(&mut rig, sender, HOLD, 1000);
    rig.wait(6001);
    offer_checks(&mut rig, sender, "other", Pulse::default());
    many_halves(&mut rig, sender, Hold { group: "other", ..HOLD }, 100);
    rig.wait(6001);
    assert_eq!(rig.take_checks().len(), 1000 + 32);
}

#[test]
fn an_answer_on_another_connection_frees_its_slot_even_if_the_sender_was_quicker() {
    let (mut rig, sender) = rig();
    many_halves(&mut rig, sender, HOLD, 1001);
    rig.wait(6001);
    let first = rig.take_checks()[0].2;
    rig.decide(sender, first, Commit, Sender).unwrap();
    rig.answer(client(9), first, Commit);
    assert_eq!(rig.take_checks().len(), 1);
}

#[test]
fn a_commit_just_as_its_delay_ends_does_not_overtake_an_earlier_one() {
    let (mut rig, sender) = rig();
    let [first, second] = ["first", "second"]
        .map(|body| rig.hold_all(sender, HOLD, &[Envelope { delay: 1000, ..Envelope::plain(body.as_bytes()) }]));
    rig.decide(sender, first, Commit, Sender).unwrap();
    rig.now += 1001;
    rig.decide(sender, second, Commit, Sender).unwrap();
    assert_eq!(rig.delivered(), ["first", "second"]);
}

#[test]
fn silence_that_means_unknown_spends_one_check_an_interval() {
    let mut rig = Rig::new();
    rig.checker_of_kind(client(1), None, CheckerKind::SilentWhenUnknown);
    let txn = rig.half(client(1));
    rig.wait(6000 + 3 * 30_000);
    assert_eq!((rig.status(txn), rig.take_checks().len()), (Ok(Status::Pending), 3));
    rig.wait(1);
    assert_eq!(rig.status(txn), Ok(Status::Parked));
}

#[test]
fn silence_counts_only_from_when_the_check_has_been_sent() {
    let mut rig = Rig::with(with_cache(0, Settings { check_max: 1, ..SETTINGS }));
    rig.checker_of_kind(client(1), None, CheckerKind::SilentWhenUnknown);
    let txn = rig.half(client(1));
    rig.half(client(2));
    rig.wait(6000);
    rig.disk.hold_all(true);
    rig.wait(50_000);
    assert!(rig.checks.is_empty());
    rig.disk.hold_all(false);
    rig.poll();
    rig.wait(29_000);
    assert_eq!(rig.status(txn), Ok(Status::Pending));
    rig.wait(2000);
    assert_eq!(rig.status(txn), Ok(Status::Parked));
}

#[test]
fn a_stand_in_is_asked_only_while_there_is_no_other_checker() {
    let (mut rig, sender) = rig();
    rig.checker_of_kind(client(2), Some(TOPIC), CheckerKind::StandIn);
    rig.half(sender);
    rig.wait(100_000);
    assert_eq!(HashSet::<_>::from_iter(rig.take_checks().iter().map(|check| check.1)), [sender].into());
    rig.notice(sender, Notice::Disconnected);
    assert_eq!(Vec::from_iter(rig.take_checks().iter().map(|check| check.1)), [client(2)]);
}
