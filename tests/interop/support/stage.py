"""What one run of a scenario has to itself: a broker, a topic that does not exist yet, and its clients."""

import re
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from harness.brokers import Halfpipe
from support.client import Client
from support.expect import expect_same_items
from support.libraries import Library
from support.messages import Message
from support.waiting import settle, wait_until

QUEUES = 4


class Stage:
    def __init__(
        self, broker: Halfpipe, library: Library, topic: str, logs: Path, cleanup: ExitStack, seed: int
    ) -> None:
        self.broker = broker
        self.address = broker.address["rocketmq"]
        self.library = library
        self.topic = topic
        self.logs = logs
        self.cleanup = cleanup
        self.seed = seed
        self._clients = 0

    def client(self, *jvm_options: str) -> Client:
        self._clients += 1
        home = self.logs / f"client-{self._clients}"
        home.mkdir()
        client = Client([*self.library.command(home, *jvm_options), self.address], self.topic, home / "output.log")
        self.cleanup.callback(client.kill)
        return client

    def producer(self) -> Client:
        client = self.client()
        client.start_producer()
        return client

    def producer_and_consumer(self) -> Client:
        """The topic exists and the consumer is reading when this returns."""
        client = self.producer()
        opening = Message("opening")
        client.send(opening)
        client.start_consumer()
        client.await_deliveries([opening])
        client.deliveries.clear()
        return client

    def crash_broker(self) -> None:
        """`kill -9`, and a new start on the same directory and port."""
        assert self.broker.is_running(), "the broker ended by itself"
        self.broker.kill()
        self.broker.start()

    def parked_ids(self) -> list[str]:
        lines = (line for line in self.broker.log().splitlines() if "parked a half message" in line)
        return [message_id for line in lines for message_id in re.findall(r'message_id="([^"]*)"', line)]

    def expect_parked(self, ids: Collection[str]) -> None:
        wait_until(lambda: set(ids) <= set(self.parked_ids()), lambda: f"{ids} to be parked, not {self.parked_ids()}")
        settle()
        expect_same_items(self.parked_ids(), ids, "parked messages")
