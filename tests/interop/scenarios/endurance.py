"""A loaded application that keeps a ledger. Whatever happens, the topic must end up equal to it."""

import random
import time

from support.cases import scenario
from support.client import Client
from support.expect import expect_equal, expect_same_items
from support.libraries import JAVA_4, JAVA_5
from support.messages import Arrival
from support.stage import Stage
from support.waiting import settle, wait_until

BACKLOG = 30_000
CRASHES = 36
LONG_DEADLINE_SECONDS = 400


def start_load(stage: Stage, *, limit: int, unknown_percent: int, pause_ms: int, check_ms: int) -> Client:
    load = stage.client()
    settings = {"limit": limit, "unknown_percent": unknown_percent, "pause_ms": pause_ms, "check_ms": check_ms}
    load.call("start-load", topic=stage.topic, group=f"{stage.topic}-senders", seed=stage.seed, **settings)
    return load


def count(load: Client, name: str) -> int:
    return int(load.call("load-counts")[name])


def expect_topic_to_equal_ledger(stage: Stage, load: Client) -> list[Arrival]:
    """Stops the load, lets its checks finish, and returns the whole topic."""
    committed = set(load.call("stop-load")["committed"].split(","))
    wait_until(
        lambda: count(load, "awaiting_check") == 0,
        lambda: f"the last checks: {load.call('load-counts')}",
        LONG_DEADLINE_SECONDS,
    )
    auditor = stage.client()
    auditor.start_consumer(group="auditors")
    wait_until(
        lambda: len(auditor.deliveries) >= len(committed) and committed <= auditor.delivered_keys(),
        lambda: f"committed messages such as {sorted(committed - auditor.delivered_keys())[:20]}",
    )
    seen = None
    while seen != (seen := (len(auditor.deliveries), count(load, "checks"))):
        settle()

    expect_same_items((delivery.key for delivery in auditor.deliveries), committed, "the topic against the ledger")
    for delivery in auditor.deliveries:
        expect_equal(delivery.fields["body"], f"body of {delivery.key}", "a body")
    expect_equal(count(load, "rejected_checks"), 0, "checks that overflowed the client's queue")
    expect_equal(stage.parked_ids(), [], "parked messages")
    return auditor.deliveries


@scenario((JAVA_5, JAVA_4), quick=())
def backlog_of_unknowns_with_a_slow_checker(stage: Stage) -> None:
    """The client's default is one checking thread behind a queue of 2,000, which drops what does not fit."""
    load = start_load(stage, limit=BACKLOG, unknown_percent=100, pause_ms=0, check_ms=1)
    wait_until(lambda: count(load, "sent") + count(load, "failed") == BACKLOG, "the sends", LONG_DEADLINE_SECONDS)
    expect_equal(count(load, "failed"), 0, "failed sends")
    expect_topic_to_equal_ledger(stage, load)


# A send that spans a crash is "unknown" to the checker for as long as it takes, and must not be parked for that.
@scenario((JAVA_5, JAVA_4), quick=(), check_max=1000)
def broker_crashes_under_load(stage: Stage) -> None:
    chance = random.Random(stage.seed)
    load = start_load(stage, limit=1_000_000, unknown_percent=20, pause_ms=5, check_ms=0)

    def await_progress() -> None:
        sent = count(load, "sent")
        wait_until(lambda: count(load, "sent") > sent + 50, "sends to succeed")

    await_progress()
    witness = stage.client()
    witness.start_consumer()
    for _ in range(CRASHES):
        await_progress()
        time.sleep(chance.uniform(0, 1.5))
        stage.crash_broker()
    await_progress()

    final = {(d.queue, d.offset): d.key for d in expect_topic_to_equal_ledger(stage, load)}
    # The witness may get a message again after a crash, but an offset never changes its meaning.
    wait_until(lambda: len(witness.delivered_keys()) >= len(final), "the consumer that lived through it to catch up")
    expect_same_items({((d.queue, d.offset), d.key) for d in witness.deliveries}, final.items(), "what it read")
