"""Remote control of a stock client in a process of its own. ../README.md describes the commands."""

import queue
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from support.expect import brief, expect_same_items
from support.messages import Arrival, Fields, Message
from support.waiting import DEADLINE_SECONDS, settle, wait_until

Answer = Literal["commit", "rollback", "unknown"]


class ClientError(Exception):
    """The client library reported a failure."""


class Client:
    def __init__(self, command: Sequence[str], topic: str, log: Path) -> None:
        self.topic = topic
        self.deliveries: list[Arrival] = []
        self.checks: list[Arrival] = []
        self._replies: queue.Queue[tuple[str, Fields]] = queue.Queue()
        self._log = log.open("a", buffering=1)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, encoding="utf-8", errors="replace"
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def call(self, command: str, **fields: object) -> Fields:
        assert self._process.stdin is not None
        print(command, urlencode(fields), file=self._process.stdin, flush=True)
        try:
            outcome, reply = self._replies.get(timeout=DEADLINE_SECONDS)
        except queue.Empty:
            raise AssertionError(f"the client hangs in {command}") from None
        if outcome == "failed":
            raise ClientError(f"{command}: {reply['error']}")
        return reply

    def kill(self) -> None:
        """As `kill -9`: the client says no goodbye to the broker."""
        self._process.kill()
        self._listener.join()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)
        self._log.close()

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

    def start_consumer(self, tags: str = "*", group: str = "readers") -> None:
        self.call("start-consumer", topic=self.topic, group=f"{self.topic}-{group}", tags=tags)

    def open_reader(self, **fields: object) -> None:
        self.call("open-reader", topic=self.topic, group=f"{self.topic}-readers", **fields)

    def delivered_keys(self) -> set[str]:
        return {delivery.key for delivery in self.deliveries}

    def await_deliveries(self, messages: Iterable[Message]) -> None:
        keys = {message.key for message in messages}
        wait_until(lambda: keys <= self.delivered_keys(), lambda: f"delivery of {brief(keys - self.delivered_keys())}")

    def expect_deliveries(self, messages: Sequence[Message]) -> dict[str, Arrival]:
        """Exactly these arrive, once each and unchanged. Returns them by key, and starts a new list."""
        self.await_deliveries(messages)
        settle()
        deliveries, self.deliveries = self.deliveries, []
        expect_same_items((d.key for d in deliveries), (m.key for m in messages), "deliveries")
        by_key = {delivery.key: delivery for delivery in deliveries}
        for message in messages:
            by_key[message.key].expect_to_be(message, self.topic)
        return by_key

    def _listen(self) -> None:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            self._log.write(line if len(line) <= 1000 else f"{line[:1000]}...\n")
            event, _, query = line.rstrip("\n").partition(" ")
            if event in ("@done", "@failed"):
                self._replies.put((event[1:], dict(parse_qsl(query))))
            elif event in ("@delivery", "@check"):
                arrival = Arrival(dict(parse_qsl(query)), time.monotonic())
                (self.checks if event == "@check" else self.deliveries).append(arrival)
        self._replies.put(("failed", {"error": "the client's process ended"}))
