"""Remote control of a stock RocketMQ client. ../README.md describes the commands."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from support.driver import Driver
from support.inbox import Inbox
from support.messages import Arrival, Fields, Message

type Answer = Literal["commit", "rollback", "unknown"]


class Client(Driver, Inbox):
    def __init__(self, command: Sequence[str], topic: str, log: Path) -> None:
        self.checks: list[Arrival] = []
        Inbox.__init__(self, topic)
        Driver.__init__(self, command, log)

    def on_event(self, event: str, arrival: Arrival) -> None:
        (self.checks if event == "check" else self.deliveries).append(arrival)

    def log_in(self, login: Fields) -> None:
        """For the producers and consumers that start afterwards."""
        self.call("log-in", **login)

    def start_producer(self, limits: Literal["default", "raised"] = "default") -> None:
        self.call("start-producer", group=f"{self.topic}-senders", limits=limits)

    def send(self, message: Message, command: str = "send") -> Fields:
        return self.call(command, topic=self.topic, **message.fields())

    def send_each(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.send(message)

    def begin(self, message: Message) -> str:
        """Sends a half message and returns its id. Its local transaction runs until `end`; these may nest."""
        return self.send(message, "begin")["id"]

    def end(self, answer: Answer) -> None:
        self.call("end", answer=answer)

    def transact(self, message: Message, answer: Answer) -> str:
        message_id = self.begin(message)
        self.end(answer)
        return message_id

    def on_check(self, message: Message, answer: Answer) -> None:
        """Without this, the checker answers "unknown"."""
        self.call("on-check", key=message.key, answer=answer)

    def checks_of(self, message: Message) -> list[Arrival]:
        return [check for check in self.checks if check.key == message.key]

    def start_consumer(self, tags: str = "*", group: str = "readers", **settings: object) -> None:
        self.call("start-consumer", topic=self.topic, group=f"{self.topic}-{group}", tags=tags, **settings)

    def fail(self, message: Message, times: int) -> None:
        for _ in range(times):
            self.call("fail-once", key=message.key)

    def open_reader(self, **fields: object) -> None:
        self.call("open-reader", topic=self.topic, group=f"{self.topic}-readers", **fields)
