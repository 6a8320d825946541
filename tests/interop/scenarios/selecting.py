"""Which messages a consumer gets, and when: SQL92 filters, broadcast, a start in time, delays and look-ups."""

import itertools
import time

from support.cases import scenario
from support.driver import refused
from support.expect import expect_equal
from support.libraries import DISTINCT, EVERY, GO, JAVA_4, JAVA_5, SPRING
from support.messages import Message, numbered
from support.stage import QUEUES, Stage
from support.waiting import wait_until

JAVA = [library for library in EVERY if library != GO]
CONDITION = "TAGS IN ('red', 'blue') AND (n BETWEEN 3 AND 5 OR n > 197) AND note IS NULL"


def candidates(name: str) -> tuple[list[Message], list[Message]]:
    """All, and those that meet CONDITION. The run that fails it is longer than one pull of each queue."""
    every = [Message(f"{name}-{n}", tag="green" if n == 4 else "red", properties={"n": str(n)}) for n in range(200)]
    odd = [Message(f"{name}-none", tag="red"), Message(f"{name}-noted", tag="red", properties={"n": "3", "note": "x"})]
    return [*odd, *every], [every[n] for n in (3, 5, 198, 199)]


@scenario(quick=(*DISTINCT, SPRING))
def sql_filter(stage: Stage) -> None:
    client = stage.producer()
    (stored, stored_passing), (live, live_passing) = candidates("stored"), candidates("live")
    client.send_each(stored)
    client.start_consumer(sql=CONDITION)
    client.await_deliveries(stored_passing)
    client.send_each(live)
    client.expect_deliveries([*stored_passing, *live_passing])


@scenario(quick=())
def sql_filter_holds_across_a_broker_crash(stage: Stage) -> None:
    """The consumer pulls from the new broker before that has had its heartbeat."""
    (before, before_passing), (after, after_passing) = candidates("before"), candidates("after")
    client = stage.producer()
    client.send_each(before)
    client.start_consumer(sql=CONDITION)
    client.expect_deliveries(before_passing)
    stage.crash_broker()
    stage.producer().send_each(after)
    client.expect_deliveries(after_passing)


@scenario(quick=(JAVA_5, GO))
def bad_sql_filter_is_refused_with_its_position(stage: Stage) -> None:
    client = stage.producer()
    client.send(Message("unseen"))
    if stage.library == GO:
        client.start_consumer(sql="n > 1 AND AND")
        wait_until(lambda: "position 11" in stage.broker.log(), "the refusal of a pull")
    else:
        with refused("position 11"):
            client.start_consumer(sql="n > 1 AND AND")
    expect_equal(client.deliveries, [], "deliveries")


@scenario()
def broadcast_reaches_every_member(stage: Stage) -> None:
    first, second = stage.producer(), stage.client()
    first.send(Message("creates-the-topic"))
    first.start_consumer(mode="broadcast")
    second.start_consumer(mode="broadcast")
    rounds = itertools.count()

    def both_read_every_queue() -> bool:
        """A broadcast consumer starts at the end, at a moment that nothing tells."""
        first.send_each(numbered(f"probe{next(rounds)}", QUEUES))
        return all(len({d.queue for d in member.deliveries}) == QUEUES for member in (first, second))

    wait_until(both_read_every_queue, "both members to read")
    messages = numbered("news", 3 * QUEUES)
    first.send_each(messages)
    for member in (first, second):
        member.await_deliveries(messages)
        expect_equal(sum(d.key.startswith("news") for d in member.deliveries), len(messages), "deliveries")


@scenario()
def new_group_starts_from_a_time(stage: Stage) -> None:
    client = stage.producer()
    client.send_each(numbered("early", 2 * QUEUES))
    start = int(time.time()) + 1  # Clients name a whole second.
    wait_until(lambda: time.time() > start + 0.1, "the next second")
    late = numbered("late", 2 * QUEUES)
    client.send_each(late)
    client.start_consumer(from_time=start)
    client.expect_deliveries(late)


@scenario()
def delay_levels_and_timers(stage: Stage) -> None:
    client = stage.producer_and_consumer()
    start, in_two_seconds = time.monotonic(), int(time.time() * 1000) + 2000
    delays = {
        "DELAY": (1, 1.0),
        "TIMER_DELAY_SEC": (2, 2.0),
        "TIMER_DELAY_MS": (1500, 1.5),
        "TIMER_DELIVER_MS": (in_two_seconds, 2.0),
    }
    messages = [Message(name, properties={name: str(value)}) for name, (value, _) in delays.items()]
    client.send_each([*messages, Message("far", properties={"DELAY": "18"})])
    for name, delivery in client.expect_deliveries(messages).items():
        # The broker counts in whole milliseconds, on another clock.
        assert delivery.time - start > delays[name][1] - 0.05, f"{name} came after {delivery.time - start:.3f} s"


@scenario(JAVA, quick=(JAVA_5, JAVA_4))
def look_up_by_id_and_key(stage: Stage) -> None:
    """Go's client has no look-ups."""
    client = stage.producer()
    wanted = Message("wanted", body="long enough to be compressed " * 200, properties={"a": "b"})
    client.send(Message("other"))
    sent = client.send(wanted)
    client.call("look-up", topic=stage.topic, id=sent["offset_id"])
    client.call("look-up", topic=stage.topic, key=wanted.key)
    expect_equal([found.fields["id"] for found in client.deliveries], [sent["id"]] * 2, "what was found")
    for found in client.deliveries:
        found.expect_to_be(wanted, stage.topic)
    with refused("no message"):
        client.call("look-up", topic=stage.topic, key="missing")
