"""Half messages: decisions, checks, order and delay."""

import time

from support.cases import scenario
from support.expect import expect_equal
from support.messages import Arrival, Message
from support.stage import Stage
from support.waiting import CHECK_AFTER_MS, CHECK_INTERVAL_MS, CHECK_MAX, settle, wait_until

ALL_CHECKS_SECONDS = (CHECK_AFTER_MS + CHECK_MAX * CHECK_INTERVAL_MS) / 1000
CLOCK_GRAIN_SECONDS = 0.002  # The broker counts in whole milliseconds.


def expect_no_sooner(arrival: Arrival, start: float, seconds: float) -> None:
    elapsed = arrival.time - start
    assert elapsed >= seconds - CLOCK_GRAIN_SECONDS, f"{arrival.key} came after {elapsed:.3f} s, not {seconds} s"


@scenario()
def sender_commits_or_rolls_back(stage: Stage) -> None:
    undecided, committed, rolled_back = Message("undecided"), Message("committed"), Message("rolled-back")
    client = stage.producer()
    client.begin(undecided)
    client.transact(committed, "commit")
    client.transact(rolled_back, "rollback")
    client.start_consumer()
    client.expect_deliveries([committed])

    client.end("commit")
    client.expect_deliveries([undecided])
    client.checks.clear()
    settle()
    expect_equal(client.checks, [], "checks after the decisions")


@scenario()
def slow_commit_after_the_checkers_commit(stage: Stage) -> None:
    message = Message("slow")
    client = stage.producer_and_consumer()
    client.on_check(message, "commit")
    client.begin(message)
    client.expect_deliveries([message])
    client.checks.clear()

    client.end("commit")
    client.expect_deliveries([])
    expect_equal(client.checks, [], "checks after the decision")


@scenario()
def slow_commit_after_the_checkers_rollback(stage: Stage) -> None:
    """The checker looked before the row was there. The sender's commit is the better evidence."""
    message = Message("slow")
    client = stage.producer_and_consumer()
    client.on_check(message, "rollback")
    client.begin(message)
    wait_until(lambda: client.checks, "a check")
    client.expect_deliveries([])

    client.end("commit")
    client.expect_deliveries([message])


@scenario()
def producer_is_away_for_longer_than_all_checks(stage: Stage) -> None:
    committed, forgotten, hello = Message("committed"), Message("forgotten"), Message("hello")
    first, second = stage.producer(), stage.client()
    first.begin(committed)
    forgotten_id = first.begin(forgotten)
    first.kill()
    time.sleep(2 * ALL_CHECKS_SECONDS)
    expect_equal(stage.parked_ids(), [], "messages parked with nobody to ask")

    second.on_check(committed, "commit")
    second.start_producer()
    second.transact(hello, "commit")  # A client connects to a broker only to send.
    second.start_consumer()
    stage.expect_parked([forgotten_id])
    second.expect_deliveries([committed, hello])
    before, after = len(first.checks_of(forgotten)), len(second.checks_of(forgotten))
    assert CHECK_MAX - before <= after <= CHECK_MAX, f"{before} checks before the outage and {after} after it"


@scenario()
def immunity_delays_the_first_check(stage: Stage) -> None:
    seconds = int(ALL_CHECKS_SECONDS) + 2
    message = Message("immune", properties={"CHECK_IMMUNITY_TIME_IN_SECONDS": str(seconds)})
    client = stage.producer_and_consumer()
    client.on_check(message, "commit")
    start = time.monotonic()
    client.transact(message, "unknown")

    client.expect_deliveries([message])
    expect_no_sooner(client.checks[0], start, seconds)
    expect_equal(stage.parked_ids(), [], "parked messages")


@scenario()
def order_key_keeps_commit_order(stage: Stage) -> None:
    accounts = {
        account: [Message(f"{account}-{n}", properties={"HALFPIPE_ORDER_KEY": account}) for n in range(10)]
        for account in ("alice", "bob", "carol")
    }
    in_commit_order = [message for turn in zip(*accounts.values(), strict=True) for message in turn]
    client = stage.producer()
    # Local transactions nest, so the last one begun is the first to commit.
    for message in reversed(in_commit_order):
        client.begin(message)
    for _ in in_commit_order:
        client.end("commit")

    client.start_consumer()
    deliveries = client.expect_deliveries(in_commit_order)
    for account, messages in accounts.items():
        arrivals = [deliveries[message.key] for message in messages]
        expect_equal(len({arrival.queue for arrival in arrivals}), 1, f"number of queues for {account}")
        offsets = [arrival.offset for arrival in arrivals]
        expect_equal(offsets, sorted(offsets), f"offsets of {account}, in commit order")


@scenario()
def delay_runs_from_the_send_and_waits_for_the_commit(stage: Stage) -> None:
    seconds = 3
    delayed, rolled_back = (
        Message(key, properties={"HALFPIPE_DELAY_MS": f"{seconds}000"}) for key in ("delayed", "undone")
    )
    overdue = Message("overdue", properties={"HALFPIPE_DELAY_MS": "1"})
    client = stage.producer_and_consumer()
    client.begin(overdue)
    client.transact(rolled_back, "rollback")
    start = time.monotonic()
    client.transact(delayed, "commit")
    expect_no_sooner(client.expect_deliveries([delayed])[delayed.key], start, seconds)
    client.end("commit")
    client.expect_deliveries([overdue])
