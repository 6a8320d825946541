use std::time::Duration;

use super::*;
use crate::model::Outcome::{Committed, RolledBack};

const ALL: [ProducerState; 8] =
    [Uninitialized, Initializing, Ready, InTransaction, Committing, Aborting, AbortableError, FatalError];

fn epoch(epoch: i16) -> ProducerEpoch {
    ProducerEpoch { id: 7, epoch }
}

fn refused(code: ErrorCode) -> Error {
    Error::Refused { code, message: String::new() }
}

fn unknown() -> Error {
    Error::Unknown { address: String::new(), timeout: Duration::ZERO, cause: String::new() }
}

/// Brought there by its calls. Its transaction, if it has one, has had a write.
fn manager_in(state: ProducerState) -> Manager {
    let mut manager = Manager::new(Some("id".into()));
    if state != Uninitialized {
        manager.start_init().unwrap();
    }
    if !matches!(state, Uninitialized | Initializing) {
        manager.finish_init(Ok(epoch(0))).unwrap();
    }
    if !matches!(state, Uninitialized | Initializing | Ready) {
        manager.begin().unwrap();
        let (round, _) = manager.start_write().unwrap();
        let result = match state {
            AbortableError => Err(refused(ErrorCode::DiskFull)),
            FatalError => Err(refused(ErrorCode::UnknownProducer)),
            _ => Ok(()),
        };
        manager.finish_write(round, result).ok();
    }
    if matches!(state, Committing | Aborting) {
        manager.start_end(if state == Committing { Committed } else { RolledBack }).unwrap();
        manager.finish_end(Err(unknown())).unwrap_err();
    }
    assert_eq!(manager.state(), state);
    manager
}

fn letter<T>(result: &Result<T, Error>) -> char {
    match result {
        Ok(_) => '+',
        Err(Error::Abortable(_)) => 'A',
        Err(Error::Fatal(_)) => 'F',
        Err(Error::IllegalCall { .. }) => '-',
        Err(_) => '?',
    }
}

#[test]
fn the_transitions_are_those_of_kafkas_producer() {
    // A row for each target, and a column for each state before it.
    let table = ["..x...x.", "x...xx..", ".x..xx..", "..x.....", "...x....", "...x..x.", ".x.xx.x.", "xxxxxxxx"];
    for (target, row) in ALL.into_iter().zip(table) {
        assert_eq!(String::from_iter(ALL.map(|it| if target.may_follow(it) { 'x' } else { '.' })), row, "{target:?}");
    }
}

#[test]
fn each_state_allows_only_its_calls_and_a_refused_call_changes_nothing() {
    let calls: [fn(&mut Manager) -> char; 5] = [
        |manager| letter(&manager.start_init()),
        |manager| letter(&manager.begin()),
        |manager| letter(&manager.start_write()),
        |manager| letter(&manager.start_end(Committed)),
        |manager| letter(&manager.start_end(RolledBack)),
    ];
    let table = [
        (Uninitialized, "+----", None),
        (Initializing, "+----", None),
        (Ready, "-+---", None),
        (InTransaction, "--+++", Some(RolledBack)),
        (Committing, "---+-", Some(Committed)),
        (Aborting, "----+", Some(RolledBack)),
        (AbortableError, "AAAA+", Some(RolledBack)),
        (FatalError, "FFFFF", None),
    ];
    for (state, row, at_shutdown) in table {
        assert_eq!(manager_in(state).outcome_at_shutdown(), at_shutdown, "{state:?}");
        for (call, expected) in calls.into_iter().zip(row.chars()) {
            let mut manager = manager_in(state);
            assert_eq!(call(&mut manager), expected, "{state:?}");
            assert!(expected == '+' || manager.state() == state);
        }
    }
}

#[test]
fn each_failure_is_abortable_or_fatal_or_leaves_the_call_to_be_repeated() {
    let table = [
        (Initializing, unknown(), '?', Uninitialized),
        (Initializing, refused(ErrorCode::Full), '?', Uninitialized),
        (Initializing, refused(ErrorCode::IllegalTimeout), 'F', FatalError),
        (InTransaction, unknown(), 'A', AbortableError),
        (InTransaction, refused(ErrorCode::Fenced), 'A', AbortableError),
        (InTransaction, refused(ErrorCode::NotMember), 'A', AbortableError),
        (InTransaction, refused(ErrorCode::UnknownProducer), 'F', FatalError),
        (Committing, unknown(), '?', Committing),
        (Committing, refused(ErrorCode::TryAgain), '?', Committing),
        (Committing, refused(ErrorCode::Fenced), 'F', FatalError),
        (Aborting, unknown(), '?', Aborting),
        (Aborting, refused(ErrorCode::IllegalTxnState), 'F', FatalError),
    ];
    for (state, error, expected, after) in table {
        let (mut manager, code) = (manager_in(state), error.code());
        let result = match state {
            Initializing => manager.finish_init(Err(error)),
            InTransaction => manager.start_write().and_then(|(round, _)| manager.finish_write(round, Err(error))),
            _ => manager.finish_end(Err(error)),
        };
        assert_eq!((letter(&result), manager.state(), result.unwrap_err().code()), (expected, after, code));
    }
}

#[test]
fn without_an_id_it_admits_every_send_and_no_transaction() {
    let mut manager = Manager::new(None);
    assert!(manager.start_init().is_err() && manager.begin().is_err() && manager.start_write().is_err());
    assert!(manager.start_end(Committed).is_err() && manager.start_end(RolledBack).is_err());
    assert_eq!((manager.admit().unwrap(), manager.state()), (None, Ready));
}

/// What an onlooker knows of the open transaction.
#[derive(Default)]
struct Seen {
    writes: usize,
    succeeded: usize,
    is_spoiled: bool,
    /// The end that the broker may have heard.
    asked: Option<Outcome>,
}

#[test]
fn in_any_order_of_calls_and_replies_only_a_whole_transaction_is_committed() {
    let (mut commits, mut late_failures) = (0, 0);
    for seed in 0..2000 {
        let (mut random, mut manager) = (fastrand::Rng::with_seed(seed), manager_in(Ready));
        let (mut seen, mut under_way, mut current) = (Seen::default(), Vec::new(), epoch(0));
        for _ in 0..100 {
            let (before, fate) = (manager.state(), random.u8(..100));
            let reply = match fate {
                0 => Err(refused(ErrorCode::UnknownProducer)),
                1..25 => Err(unknown()),
                _ => Ok(current.fenced()),
            };
            match random.u8(..10) {
                0..2 => {
                    if manager.begin().is_ok() {
                        assert_eq!(seen.asked, None, "seed {seed}");
                        seen = Seen::default();
                    }
                }
                2..4 => {
                    if let Ok((round, by)) = manager.start_write() {
                        assert_eq!((by.producer, seen.asked, seen.is_spoiled), (current, None, false), "seed {seed}");
                        seen.writes += 1;
                        under_way.push((round, current));
                    }
                }
                4..7 if !under_way.is_empty() => {
                    let (round, sent_in) = under_way.swap_remove(random.usize(..under_way.len()));
                    let is_ok = manager.finish_write(round, reply).is_ok();
                    if sent_in == current {
                        seen.succeeded += usize::from(is_ok);
                        seen.is_spoiled |= !is_ok;
                    } else {
                        assert_eq!(manager.state(), before, "seed {seed}");
                        late_failures += usize::from(!is_ok);
                    }
                }
                _ => {
                    let outcome = if random.u8(..3) == 0 { RolledBack } else { Committed };
                    match manager.start_end(outcome) {
                        Ok(Ending::Ask(by)) => {
                            assert_eq!((by.producer, *seen.asked.get_or_insert(outcome)), (current, outcome));
                            let is_whole = seen.succeeded == seen.writes && !seen.is_spoiled;
                            assert!(is_whole || outcome == RolledBack, "seed {seed}");
                            // Otherwise the caller has dropped its future.
                            if random.u8(..8) > 0 && manager.finish_end(reply).is_ok() {
                                (current, seen.asked) = (current.fenced(), None);
                                commits += usize::from(outcome == Committed);
                            }
                        }
                        Ok(Ending::Wait) => {
                            assert!(outcome == Committed && seen.succeeded < seen.writes, "seed {seed}");
                            seen.is_spoiled |= fate < 10 && matches!(manager.give_up_writes(), Error::Abortable(_));
                        }
                        Ok(Ending::Done) => assert_eq!(seen.writes, 0, "seed {seed}"),
                        Err(_) => assert_eq!(manager.state(), before, "seed {seed}"),
                    }
                }
            }
            assert!(before != FatalError || manager.state() == FatalError, "seed {seed}");
        }
    }
    assert!(commits > 1000 && late_failures > 100, "{commits} commits, {late_failures} late failures");
}
