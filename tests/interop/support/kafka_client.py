"""Remote control of a stock Kafka client. ../README.md describes the commands."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from support.driver import Driver
from support.inbox import Inbox
from support.messages import Arrival, Fields, Record
from support.stage import QUEUES
from support.waiting import wait_until

type Ending = Literal["commit", "abort"]
type Isolation = Literal["read_committed", "read_uncommitted"]
type Place = tuple[int, int]  # Partition and offset.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",") if number]


def place(arrival: Arrival) -> Place:
    return int(arrival.fields["partition"]), arrival.offset


@dataclass(frozen=True)
class Producer:
    client: Driver
    name: str
    topic: str

    def send(self, records: Sequence[Record]) -> dict[str, Place]:
        """Hands them to the library all at once, and returns where each key was acknowledged to be."""
        for record in records:
            self.client.call("add", topic=self.topic, **record.fields())
        reply = self.client.call("send", name=self.name)
        places = zip(numbers(reply["partitions"]), numbers(reply["offsets"]), strict=True)
        return dict(zip((record.key for record in records), places, strict=True))

    def begin(self, records: Sequence[Record]) -> dict[str, Place]:
        self.client.call("begin", name=self.name)
        return self.send(records)

    def end(self, ending: Ending) -> None:
        self.client.call(ending, name=self.name)

    def transact(self, records: Sequence[Record], ending: Ending) -> dict[str, Place]:
        places = self.begin(records)
        self.end(ending)
        return places


class Consumer(Inbox):
    def __init__(self, client: Driver, name: str, topic: str) -> None:
        super().__init__(topic)
        self.client = client
        self.name = name
        self.partitions: set[int] = set()
        self.revoked: list[int] = []
        self.errors: list[str] = []

    def on_event(self, event: str, arrival: Arrival) -> None:
        partitions = numbers(arrival.fields.get("partitions", ""))
        if event == "assigned":
            self.partitions = self.partitions | set(partitions)
        elif event == "revoked":
            self.partitions = self.partitions - set(partitions)
            self.revoked += partitions
        elif event == "error":
            self.errors.append(arrival.fields["error"])
        else:
            self.deliveries.append(arrival)

    def close(self) -> None:
        self.client.call("close-consumer", name=self.name)


def await_shares(*members: Consumer) -> None:
    """Until every partition has one owner, and all own equally many."""

    def shared() -> bool:
        shares = [member.partitions for member in members]
        return set().union(*shares) == set(range(QUEUES)) and all(len(s) * len(shares) == QUEUES for s in shares)

    wait_until(shared, lambda: f"equal shares, not {[(member.partitions, member.errors) for member in members]}")


class KafkaClient(Driver):
    """One process with any number of producers and consumers, since a JVM takes long to start."""

    def __init__(self, command: Sequence[str], topic: str, log: Path) -> None:
        self.topic = topic
        self._consumers: dict[str, Consumer] = {}
        self._names = map(str, itertools.count(1))
        super().__init__(command, log)

    def on_event(self, event: str, arrival: Arrival) -> None:
        self._consumers[arrival.fields["name"]].on_event(event, arrival)

    def log_in(self, login: Fields, mechanism: str = "SCRAM-SHA-256") -> None:
        """For the producers, consumers and admin calls that start afterwards."""
        self.call("log-in", **login, mechanism=mechanism)

    def create_topic(self, topic: str | None = None, partitions: int = QUEUES, **fields: str) -> None:
        self.call("create-topic", topic=topic or self.topic, partitions=partitions, **fields)

    def producer(self, topic: str | None = None, **settings: object) -> Producer:
        """Idempotent, and with an `id` transactional."""
        name = next(self._names)
        self.call("open-producer", name=name, **settings)
        return Producer(self, name, topic or self.topic)

    def consumer(
        self, topic: str | None = None, isolation: Isolation = "read_committed", **settings: object
    ) -> Consumer:
        """Without a `group`, it reads every partition from its start."""
        consumer = Consumer(self, next(self._names), topic or self.topic)
        self._consumers[consumer.name] = consumer
        self.call("open-consumer", name=consumer.name, topic=consumer.topic, isolation=isolation, **settings)
        return consumer

    def by_partition(self, command: str, **fields: object) -> dict[int, int]:
        """For the commands that answer with a number for each partition."""
        reply: Fields = self.call(command, topic=self.topic, **fields)
        return {int(partition): int(number) for partition, number in reply.items()}


def ends(places: Iterable[Place]) -> dict[int, int]:
    """For each partition, the offset after the last of `places`."""
    return {partition: offset + 1 for partition, offset in sorted(places)}
