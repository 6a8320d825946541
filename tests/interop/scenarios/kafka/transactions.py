"""Transactions: their endings, what each isolation level sees of them, fencing, and offsets inside them."""

from dataclasses import replace

from support.cases import kafka_scenario
from support.driver import refused
from support.expect import expect_equal
from support.kafka_client import KafkaClient, Place, ends, place
from support.kafka_stage import KafkaStage
from support.libraries import KAFKA_JAVA
from support.messages import Record, records

FENCED = "fence|epoch"
TARGET = "invoices"
DAY_MS = 86_400_000


def open_relay(client: KafkaClient, **settings: object) -> None:
    client.call("open-relay", topic=client.topic, target=TARGET, group="relays", id="relay", **settings)


def relayed(sent: list[Record]) -> list[Record]:
    return [replace(record, body=record.body.upper()) for record in sent]


@kafka_scenario()
def commit_and_abort(stage: KafkaStage) -> None:
    """Two producers whose transactions overlap, read while they run and again afterwards."""
    client = stage.client_with_topic()
    live = client.consumer()
    one, other = client.producer(id="one"), client.producer(id="other", codec="lz4")
    committed, aborted = [], []
    places: dict[str, Place] = {}
    for turn in range(4):
        kept, kept_later, dropped = (records(f"{name}-{turn}") for name in ("kept", "kept-later", "dropped"))
        places |= one.begin(kept)
        other.begin(dropped)
        places |= one.send(kept_later)
        other.end("abort")
        one.end("commit")
        committed += kept + kept_later
        aborted += dropped
        one, other = other, one

    late, unfiltered = client.consumer(), client.consumer(isolation="read_uncommitted")
    deliveries = live.expect_deliveries(committed)
    expect_equal({key: place(arrival) for key, arrival in deliveries.items()}, places, "places, as acknowledged")
    late.expect_deliveries(committed)
    unfiltered.expect_deliveries(committed + aborted)


@kafka_scenario()
def open_transaction_holds_back_committed_readers(stage: KafkaStage) -> None:
    before, undecided, behind = records("before"), records("undecided"), records("behind")
    client = stage.client()
    client.create_topic(partitions=1)
    plain, transactional = client.producer(), client.producer(id="slow")
    careful, eager = client.consumer(), client.consumer(isolation="read_uncommitted")
    plain.send(before)
    transactional.begin(undecided)
    plain.send(behind)
    eager.await_deliveries(before + undecided + behind)
    careful.expect_deliveries(before)

    transactional.end("commit")
    careful.expect_deliveries(undecided + behind)


@kafka_scenario()
def successor_fences_its_predecessor(stage: KafkaStage) -> None:
    before, interrupted, after = records("before"), records("interrupted"), records("after")
    client = stage.client_with_topic()
    for number, attempt in enumerate(("commit", "send")):
        old = client.producer(id=f"worker-{number}")
        old.transact(before[number::2], "commit")
        old.begin(interrupted)
        new = client.producer(id=f"worker-{number}")
        with refused(FENCED):
            if attempt == "send":
                old.send(records("too-late"))
            else:
                old.end("commit")
        new.transact(after[number::2], "commit")
    client.consumer().expect_deliveries(before + after)


@kafka_scenario()
def consume_transform_produce(stage: KafkaStage) -> None:
    """Each relay starts from the offsets that the one before committed, and not from those that it aborted."""
    first, second, third = records("first"), records("second"), records("third")
    client = stage.client_with_topic()
    client.create_topic(TARGET)
    source = client.producer()

    def relay(fresh: list[Record], ending: str) -> None:
        client.call("relay", count=len(fresh))
        client.call(f"{ending}-relay")

    source.send(first)
    open_relay(client)
    relay(first, "commit")
    source.send(second)
    relay(second, "abort")
    client.call("close-relay")

    open_relay(client)
    relay(second, "commit")
    client.call("close-relay")

    source.send(third)
    open_relay(client)
    relay(third, "commit")
    client.consumer(TARGET).expect_deliveries(relayed(first + second + third))


@kafka_scenario(KAFKA_JAVA)
def transaction_times_out(stage: KafkaStage) -> None:
    behind, after = records("behind"), records("after")
    client = stage.client_with_topic()
    with refused("timeout is larger than the maximum"):
        client.producer(id="patient", timeout_ms=DAY_MS)

    slow = client.producer(id="slow", timeout_ms=5000)
    slow.begin(records("overdue", 40))
    client.producer().send(behind)
    consumer = client.consumer()
    consumer.expect_deliveries(behind)
    with refused(f"{FENCED}|InvalidTxnState"):
        slow.end("commit")
    client.producer(id="slow").transact(after, "commit")
    consumer.expect_deliveries(after)


@kafka_scenario(KAFKA_JAVA, quick=())
def offsets_of_a_dead_relay_are_released(stage: KafkaStage) -> None:
    first, second = records("first"), records("second")
    client, doomed = stage.client_with_topic(), stage.client()
    client.create_topic(TARGET)
    source = client.producer()
    committed = ends(source.send(first).values())
    open_relay(doomed, timeout_ms=10_000)
    doomed.call("relay", count=len(first))
    doomed.call("commit-relay")
    source.send(second)
    doomed.call("relay", count=len(second))
    doomed.kill()

    expect_equal(client.by_partition("stable-offsets", group="relays"), committed, "the group's offsets")
    state = client.call("describe-transaction", id="relay")["state"]
    assert state.endswith("Abort"), f"the offsets were given out while their transaction was {state}"
    client.consumer(TARGET).expect_deliveries(relayed(first))
