"""Consumers that fail: retries, dead letters, and orderly consumers with their locks."""

import itertools

from support.cases import scenario
from support.expect import expect_equal
from support.libraries import GO, JAVA_5
from support.messages import Message, numbered
from support.stage import QUEUES, Stage
from support.waiting import settle, wait_until


def dead_letters(stage: Stage) -> list[tuple[str, str]]:
    letters = stage.halfpipe("dead-letter", "list", f"{stage.topic}-readers")
    return [(letter["original_topic"], letter["key"]) for letter in letters]


def expect_dead_letter(stage: Stage, message: Message) -> None:
    wait_until(lambda: dead_letters(stage), "a dead letter")
    expect_equal(dead_letters(stage), [(stage.topic, message.key)], "dead letters")


def in_order(name: str, count: int) -> list[Message]:
    """Their order key puts them in one queue."""
    return [Message(f"{name}-{n}", properties={"HALFPIPE_ORDER_KEY": name}) for n in range(count)]


@scenario(quick=())
def retries_back_off_and_end_as_a_dead_letter(stage: Stage) -> None:
    client, poison = stage.producer(), Message("poison")
    client.send(poison)
    client.fail(poison, 3)
    client.start_consumer(max_retries=2)
    expect_dead_letter(stage, poison)
    expect_equal([attempt.fields["retries"] for attempt in client.deliveries], ["0", "1", "2"], "counts of retries")
    pauses = [later.time - earlier.time for earlier, later in itertools.pairwise(client.deliveries)]
    assert pauses[0] > 9 and pauses[1] > 29, f"the pauses were {pauses}"


@scenario()
def dead_letter_is_sent_again_to_its_group_alone(stage: Stage) -> None:
    client, poison = stage.producer(), Message("poison", flag=5, properties={"a": "b"})
    client.send(poison)
    client.fail(poison, 1)
    client.start_consumer(max_retries=0)
    expect_dead_letter(stage, poison)
    client.deliveries.clear()
    stage.halfpipe("dead-letter", "resend", f"{stage.topic}-readers", "--all")
    expect_equal(client.expect_deliveries([poison])[poison.key].fields["retries"], "0", "the count of retries")
    expect_equal(dead_letters(stage), [], "dead letters")
    expect_equal(len(stage.halfpipe("consume", stage.topic, "--from-beginning", "--until-end")), 1, "the topic's count")


@scenario()
def orderly_consumer_waits_for_a_failure_and_gives_up_at_its_limit(stage: Stage) -> None:
    client, messages = stage.producer(), in_order("step", 4)
    client.send_each(messages)
    client.fail(messages[1], 1)
    client.fail(messages[2], 9)
    client.start_consumer(mode="orderly", max_retries=1)
    client.await_deliveries(messages)
    expect_dead_letter(stage, messages[2])
    # Go's client tries once more than it is told to.
    times = [1, 2, 3 if stage.library == GO else 2, 1]
    expected = [message.key for message, count in zip(messages, times, strict=True) for _ in range(count)]
    expect_equal([delivery.key for delivery in client.deliveries], expected, "deliveries")


@scenario(quick=(JAVA_5,))
def orderly_members_hand_over_their_queues(stage: Stage) -> None:
    first, second = stage.producer(), stage.client()
    first.send(Message("creates-the-topic"))
    first.start_consumer(mode="orderly")
    second.start_consumer(mode="orderly")
    rounds = itertools.count()

    def is_shared() -> bool:
        probes = numbered(f"round{next(rounds)}", QUEUES)
        keys = {probe.key for probe in probes}
        first.send_each(probes)
        wait_until(lambda: keys <= first.delivered_keys() | second.delivered_keys(), f"delivery of {keys}")
        return [len(keys & member.delivered_keys()) for member in (first, second)] == [2, 2]

    wait_until(is_shared, "the members to share the queues")
    settle()
    second.call("stop-consumer")
    last = numbered("last", 3 * QUEUES)
    first.send_each(last)
    first.await_deliveries(last)
    for queue in range(QUEUES):
        offsets = [d.offset for d in first.deliveries if d.queue == queue and d.key.startswith("last")]
        expect_equal(offsets, list(range(offsets[0], offsets[0] + 3)), f"the order in queue {queue}")
