"""Applications that send and read without end, each on a stock client, with a ledger that their topic must equal."""

import itertools
import random
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from scenarios import endurance
from scenarios.kafka import streams
from support.client import Answer, Client
from support.driver import ClientError
from support.expect import brief, expect_equal, expect_same_items
from support.inbox import Inbox
from support.kafka_client import Ending
from support.kafka_stage import KafkaStage
from support.libraries import GRPC_PYTHON, KAFKA_JAVA_4
from support.messages import Message, Record
from support.stage import QUEUES, BareStage, Stage
from support.waiting import settle, wait_until

ROLLBACK_SHARE, UNKNOWN_SHARE = 0.25, 0.2
# A RocketMQ client may need several route polls of 30 s, and a Kafka group may wait out a session of 45 s.
RECOVERY_SECONDS = 180


class Application(ABC):
    PAUSE_SECONDS = 0.4

    def __init__(self, stage: BareStage) -> None:
        self.stage = stage
        self.name = stage.library.name
        self.errors: list[str] = []  # Those that its client did not deal with by itself.
        self._chance = random.Random(stage.seed)
        self._stop = threading.Event()
        self._sending: Future[None] = Future()

    def start(self) -> None:
        pool = self.stage.cleanup.enter_context(ThreadPoolExecutor(1))
        self.stage.cleanup.callback(self._stop.set)
        self._sending = pool.submit(self._send)

    def progress(self) -> Sequence[int]:
        """Counts that all grow while it works."""
        if self._sending.done():
            self._sending.result()
        return self._counts()

    def finish(self) -> None:
        self._stop.set()
        self._sending.result()
        self._audit()

    @abstractmethod
    def _send(self) -> None:
        """Until `_stop` is set."""

    @abstractmethod
    def _counts(self) -> Sequence[int]: ...

    @abstractmethod
    def _audit(self) -> None: ...

    def _await_decisions(self) -> None:
        def undecided() -> list[object]:
            listed = self.stage.halfpipe("txn", "list", "--topic", self.stage.topic)
            return [txn for txn in listed if txn["state"] != "withdrawn"]

        wait_until(lambda: not undecided(), lambda: f"{self.name} to decide {brief(undecided())}", RECOVERY_SECONDS)

    def _stored(self) -> list[tuple[str, int, int]]:
        """The topic's keys, each with its partition and offset."""
        read = self.stage.halfpipe("consume", self.stage.topic, "--from-beginning", "--until-end")
        for message in read:
            expect_equal(message["body"], body_of(message["key"]), "a body")
        return [(message["key"], message["partition"], message["offset"]) for message in read]

    def _expect_topic(self, committed: Collection[str], witness: Inbox) -> None:
        """The witness may get a message again after a fault, but an offset never changes its meaning."""
        stored = self._stored()
        keys = Counter(key for key, *_ in stored)
        expect_same_items(keys.keys(), committed, "the topic against the ledger")
        wait_until(
            lambda: witness.delivered_keys() >= set(committed),
            lambda: f"{self.name} to read {brief(set(committed) - witness.delivered_keys())}",
            RECOVERY_SECONDS,
        )
        settle()
        expect_same_items(witness.delivered_keys(), committed, f"what {self.name} read")
        # The gRPC SDKs tell no offset.
        placed = [delivery for delivery in witness.deliveries if "offset" in delivery.fields]
        seen = {(it.key, int(it.fields.get("partition") or it.queue), it.offset) for it in placed}
        expect_equal(seen - set(stored), set(), f"what {self.name} read in another place")
        expect_equal([place for place in stored if keys[place[0]] > 1], [], "doubled messages")


def body_of(key: str) -> str:
    return f"body of {key}"


class HalfMessages(Application):
    """One transaction at a time, through any of RocketMQ's clients."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        stage.halfpipe("topic", "create", stage.topic)
        self._committed: list[str] = []
        self._client = stage.producer()
        self._client.start_consumer()

    def _send(self) -> None:
        for key in map(str, itertools.count()):
            if self._stop.wait(self.PAUSE_SECONDS):
                return
            self._transact(self._client, Message(key, body_of(key)))

    def _transact(self, client: Client, message: Message) -> None:
        try:
            client.begin(message)
        except ClientError as error:
            # The half message may be stored, but its local transaction will never run.
            client.on_check(message, "rollback")
            self.errors.append(str(error))
            return
        outcome: Answer = "rollback" if self._chance.random() < ROLLBACK_SHARE else "commit"
        client.on_check(message, outcome)
        if outcome == "commit":
            self._committed.append(message.key)
        try:
            client.end("unknown" if self._chance.random() < UNKNOWN_SHARE else outcome)
        except ClientError as error:
            self.errors.append(str(error))

    def _counts(self) -> Sequence[int]:
        return len(self._committed), len(self._client.delivered_keys())

    def _audit(self) -> None:
        if self.stage.library is GRPC_PYTHON:  # It would take up to 10 minutes to open its stream for checks anew.
            self._client.start_producer()
        self._await_decisions()
        self._expect_topic(self._committed, self._client)


class ManyHalfMessages(Application):
    """LedgerLoad.java, whose threads keep several transactions under way."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        stage.halfpipe("topic", "create", stage.topic)
        unknown_percent = round(100 * UNKNOWN_SHARE)
        self._load = endurance.start_load(
            stage, limit=10**9, unknown_percent=unknown_percent, pause_ms=2000, check_ms=0
        )
        self._load.start_consumer()
        self._sent = 0

    def _send(self) -> None:
        while not self._stop.wait(self.PAUSE_SECONDS):
            self._sent = endurance.count(self._load, "sent")

    def _counts(self) -> Sequence[int]:
        return self._sent, len(self._load.delivered_keys())

    def _audit(self) -> None:
        committed = self._load.call("stop-load")["committed"].split(",")
        self._await_decisions()
        self._expect_topic(committed, self._load)


class KafkaTransactions(Application):
    """Each has several records, which go to several shards. A member of a group reads them."""

    def __init__(self, stage: KafkaStage) -> None:
        super().__init__(stage)
        self._committed: list[list[str]] = []
        self._in_doubt: list[list[str]] = []
        self._client = stage.client_with_topic()
        self._producer = self._client.producer(id=stage.topic)
        self._witness = self._client.consumer(group=stage.topic)

    def _send(self) -> None:
        for number in itertools.count():
            if self._stop.wait(self.PAUSE_SECONDS):
                return
            keys = [f"{number}-{part}" for part in range(QUEUES)]
            try:
                self._transact(keys, "abort" if self._chance.random() < ROLLBACK_SHARE else "commit")
            except ClientError as error:
                self.errors.append(str(error))
                wait_until(self._replace_producer, f"a new producer of {self.name}", RECOVERY_SECONDS)

    def _transact(self, keys: list[str], ending: Ending) -> None:
        self._producer.begin([Record(key, body_of(key)) for key in keys])
        if ending == "commit":
            self._in_doubt.append(keys)
        self._producer.end(ending)
        if ending == "commit":
            self._committed.append(self._in_doubt.pop())

    def _replace_producer(self) -> bool:
        """That ends whatever its predecessor left open."""
        with suppress(ClientError):
            self._producer = self._client.producer(id=self.stage.topic)
            return True
        return False

    def _counts(self) -> Sequence[int]:
        return len(self._committed), len(self._witness.delivered_keys())

    def _audit(self) -> None:
        """A commit that failed may have gone through, but only as a whole."""
        self._await_decisions()
        stored = {key for key, *_ in self._stored()}
        whole = [*self._committed, *(keys for keys in self._in_doubt if stored.intersection(keys))]
        self._expect_topic([key for keys in whole for key in keys], self._witness)


class WordCount(Application):
    """Kafka Streams, and a producer that feeds it."""

    def __init__(self, stage: KafkaStage) -> None:
        super().__init__(stage)
        client = stage.client_with_topic(KAFKA_JAVA_4)
        client.create_topic(streams.COUNTS)
        self._producer, self._reader = client.producer(), client.consumer(streams.COUNTS)
        self._start_application = partial(streams.start_application, stage, {})
        self._application = self._start_application()

    def _send(self) -> None:
        self._sent = streams.feed(self._producer, self.stage.seed, self._stop, 5 * self.PAUSE_SECONDS)

    def _counts(self) -> Sequence[int]:
        # That fails the audit, and a successor lets the other checks go on until then.
        if "ERROR" in self._application.call("state")["state"]:
            self.errors.append("Kafka Streams gave up")
            self._application.kill()
            self._application = self._start_application()
        return [len(self._reader.deliveries)]

    def _audit(self) -> None:
        def counted() -> int:
            return streams.latest_counts(self._reader).total()

        total = self._sent.total()
        wait_until(
            lambda: counted() >= total, lambda: f"{total} words to be counted, not {counted()}", RECOVERY_SECONDS
        )
        settle()
        expect_equal(streams.latest_counts(self._reader), self._sent, "the counts")
        expect_equal(self.errors, [], "errors")
