"""Push and pull consumers: filters, groups, offsets and failures."""

import itertools
from collections.abc import Sequence

from support.cases import scenario
from support.client import Client
from support.expect import expect_equal, expect_same_items
from support.libraries import DISTINCT, EVERY, GO, SPRING
from support.messages import Arrival, Message, numbered
from support.stage import QUEUES, Stage
from support.waiting import settle, wait_until

# With this, a Java consumer rebalances only when the broker tells it to. Go's 20 s timer cannot be turned off.
NO_REBALANCE_TIMER = "-Drocketmq.client.rebalance.waitInterval=3600000"


@scenario([library for library in EVERY if library != GO], quick=())
def consumer_starts_before_its_topic(stage: Stage) -> None:
    """Java 5 finds the topic only at its next route poll, 30 s on. Go refuses to start without a route."""
    client = stage.client()
    client.start_consumer()
    settle()
    client.start_producer()
    messages = numbered("first", 2 * QUEUES)
    client.send_each(messages)
    client.expect_deliveries(messages)


@scenario()
def tag_filter(stage: Stage) -> None:
    # "Aa" and "BB" have the same Java hash. The run of "blue" is longer than one pull of each queue.
    tags = ["red", "Aa", "BB", "reddish", *["blue"] * 40 * QUEUES, "red"]
    stored, live = ([Message(f"{name}-{n}", tag=tag) for n, tag in enumerate(tags)] for name in ("stored", "live"))
    client = stage.producer()
    client.send_each(stored)
    client.start_consumer(tags="red || Aa")
    client.expect_deliveries([message for message in stored if message.tag in ("red", "Aa")])
    client.send_each(live)
    client.expect_deliveries([message for message in live if message.tag in ("red", "Aa")])


@scenario()
def group_rebalances(stage: Stage) -> None:
    first, second = stage.client(NO_REBALANCE_TIMER), stage.client(NO_REBALANCE_TIMER)
    first.start_producer()
    first.send(Message("creates-the-topic"))
    rounds = itertools.count()

    def queues_read_by(*members: Client) -> list[list[int]]:
        """Sends one message to each queue, and sees who gets which."""
        probes = numbered(f"round{next(rounds)}", QUEUES)
        keys = {probe.key for probe in probes}
        first.send_each(probes)
        wait_until(
            lambda: keys <= {key for member in members for key in member.delivered_keys()}, f"delivery of {keys}"
        )
        settle()
        return sorted(sorted(d.queue for d in member.deliveries if d.key in keys) for member in members)

    def is_shared() -> bool:
        return queues_read_by(first, second) == [[0, 1], [2, 3]]

    first.start_consumer()
    expect_equal(queues_read_by(first), [[0, 1, 2, 3]], "queues of a lone member")
    second.start_consumer()
    wait_until(is_shared, "the members to share the queues")
    second.call("stop-consumer")
    expect_equal(queues_read_by(first), [[0, 1, 2, 3]], "queues after a member left")
    second.start_consumer()
    wait_until(is_shared, "the members to share the queues again")
    second.kill()
    expect_equal(queues_read_by(first), [[0, 1, 2, 3]], "queues after a member died")


@scenario()
def offsets_survive_a_broker_crash(stage: Stage) -> None:
    read, unread, new = (numbered(name, 3 * QUEUES) for name in ("read", "unread", "new"))
    before = stage.producer()
    before.send_each(read)
    before.start_consumer()
    before.expect_deliveries(read)
    before.call("stop-consumer")
    before.send_each(unread)
    settle()  # Clients commit offsets one-way, so nothing says when they are stored.
    before.kill()

    stage.crash_broker()
    after = stage.producer()
    after.start_consumer()
    after.send_each(new)
    after.expect_deliveries([*unread, *new])
    after.call("stop-consumer")
    after.start_consumer(group="another")
    after.expect_deliveries([*read, *unread, *new])


@scenario([library for library in EVERY if library != SPRING])
def pull_consumer_assigns_seeks_and_commits(stage: Stage) -> None:
    client = stage.producer()

    def read(messages: Sequence[Message]) -> dict[str, Arrival]:
        def polled_all() -> bool:
            client.call("poll")
            return len(client.deliveries) >= len(messages)

        wait_until(polled_all, lambda: f"{len(messages)} messages, not {client.delivered_keys()}")
        for _ in range(QUEUES):
            client.call("poll")
        return client.expect_deliveries(messages)

    early, late = numbered("early", 3 * QUEUES), numbered("late", QUEUES)
    client.send_each(early)
    client.open_reader()
    places = read(early)
    expect_same_items(
        ((d.queue, d.offset) for d in places.values()), itertools.product(range(QUEUES), range(3)), "places"
    )
    client.call("commit")
    client.call("close-reader")

    client.send_each(late)
    client.open_reader()
    read(late)
    client.call("close-reader")

    client.open_reader(seek=2)
    read([*(message for message in early if places[message.key].offset == 2), *late])


@scenario(quick=(*DISTINCT, SPRING))
def failed_message_comes_again(stage: Stage) -> None:
    fine, plain, half = Message("fine"), Message("plain", flag=5, properties={"a": "b"}), Message("half")
    client = stage.producer()
    client.send_each([fine, plain])
    client.transact(half, "commit")
    for message in (plain, half):
        client.call("fail-once", key=message.key)
    client.start_consumer()

    expected = [("fine", "0"), ("plain", "0"), ("plain", "1"), ("half", "0"), ("half", "1")]

    def attempts() -> list[tuple[str, str]]:
        return [(delivery.key, delivery.fields["retries"]) for delivery in client.deliveries]

    wait_until(lambda: len(attempts()) >= len(expected), lambda: f"second attempts after {attempts()}")
    settle()
    expect_same_items(attempts(), expected, "deliveries, with their counts of retries")
    for delivery in client.deliveries:
        delivery.expect_to_be({"fine": fine, "plain": plain, "half": half}[delivery.key], stage.topic)
