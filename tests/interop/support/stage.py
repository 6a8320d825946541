"""What one run of a scenario has to itself: a broker, a topic that does not exist yet, and its clients."""

import json
import re
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from harness.brokers import Broker, Halfpipe
from support.client import Client
from support.expect import expect_same_items
from support.libraries import Library
from support.messages import Fields, Message
from support.programs import finished
from support.waiting import settle, wait_until

QUEUES = 4
REFUSAL = "lacks the grant|needs a login|secret is wrong"


class BareStage:
    """The part that is the same for every protocol."""

    PROTOCOL: ClassVar[str]

    def __init__(self, broker: Broker, library: Library, topic: str, logs: Path, cleanup: ExitStack, seed: int) -> None:
        self.broker = broker
        self.address = broker.address[self.PROTOCOL]
        self.library = library
        self.topic = topic
        self.logs = logs
        self.cleanup = cleanup
        self.seed = seed
        self._clients = 0

    def new_home(self) -> Path:
        """A folder for the logs of one more client."""
        self._clients += 1
        home = self.logs / f"{self.PROTOCOL}-client-{self._clients}"
        home.mkdir()
        return home

    def beside[AnyStage: BareStage](self, kind: type[AnyStage], library: Library) -> AnyStage:
        """The same broker and topic, for the clients of another protocol."""
        return kind(self.broker, library, self.topic, self.logs, self.cleanup, self.seed)

    def crash_broker(self) -> None:
        """`kill -9`, and a new start on the same directory and port."""
        assert self.broker.is_running(), "the broker ended by itself"
        self.broker.kill()
        self.broker.start()

    def halfpipe(self, *arguments: str, text: str = "") -> list[Any]:
        """Runs Halfpipe's command line, which speaks the native protocol, and returns the objects that it prints."""
        assert isinstance(self.broker, Halfpipe)
        command = [str(self.broker.binary), *arguments, "--json"]
        printed = finished(command, text, self.broker.admin_environment()).stdout
        return [json.loads(line) for line in printed.splitlines()]

    @property
    def authority(self) -> Path | None:
        """What clients are to trust, if the broker has TLS."""
        certificate = self.broker.certificate if isinstance(self.broker, Halfpipe) else None
        return certificate.authority if certificate else None

    def add_user(self, name: str, *grants: str) -> Fields:
        """Returns the fields of its `log-in`. Halfpipe's command line goes on as an admin."""
        assert isinstance(self.broker, Halfpipe)
        login = {"user": name, "secret": self.broker.add_user(name, *grants)}
        return login | ({"authority": str(self.authority)} if self.authority else {})

    def refusals(self) -> list[str]:
        """The lines of the broker's log about a request that lacked a login or a grant."""
        return [line for line in self.broker.log().splitlines() if re.search(REFUSAL, line)]

    def await_refusal(self, cause: str) -> None:
        wait_until(lambda: any(cause in line for line in self.refusals()), lambda: f"{cause} in {self.refusals()}")


class Stage(BareStage):
    """For RocketMQ's clients."""

    PROTOCOL = "rocketmq"

    def client(self, *jvm_options: str) -> Client:
        home = self.new_home()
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

    def parked_ids(self) -> list[str]:
        lines = (line for line in self.broker.log().splitlines() if "parked a half message" in line)
        return [message_id for line in lines for message_id in re.findall(r'message_id="([^"]*)"', line)]

    def expect_parked(self, ids: Collection[str]) -> None:
        wait_until(lambda: set(ids) <= set(self.parked_ids()), lambda: f"{ids} to be parked, not {self.parked_ids()}")
        settle()
        expect_same_items(self.parked_ids(), ids, "parked messages")
