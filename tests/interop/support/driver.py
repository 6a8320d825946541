"""A driver: a stock client in a process of its own, which takes commands and reports events."""

import queue
import re
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from support.messages import Arrival, Fields
from support.waiting import DEADLINE_SECONDS


class ClientError(Exception):
    """The client library reported a failure."""


@contextmanager
def refused(pattern: str) -> Iterator[None]:
    """What runs inside must fail, with an error that `pattern` is found in."""
    try:
        yield
    except ClientError as error:
        assert re.search(pattern, str(error), re.IGNORECASE), f"expected an error like {pattern!r}, saw {error}"
    else:
        raise AssertionError(f"expected an error like {pattern!r}, saw none")


class Driver(ABC):
    def __init__(self, command: Sequence[str], log: Path) -> None:
        self._replies: queue.Queue[tuple[str, Fields]] = queue.Queue()
        self._log = log.open("a", buffering=1)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, encoding="utf-8", errors="replace"
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @abstractmethod
    def on_event(self, event: str, arrival: Arrival) -> None:
        """Runs on another thread than the scenario."""

    def call(self, command: str, /, **fields: object) -> Fields:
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

    def _listen(self) -> None:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            self._log.write(line if len(line) <= 1000 else f"{line[:1000]}...\n")
            event, _, query = line.rstrip("\n").partition(" ")
            if event in ("@done", "@failed"):
                self._replies.put((event[1:], dict(parse_qsl(query))))
            elif event.startswith("@"):
                self.on_event(event[1:], Arrival(dict(parse_qsl(query)), time.monotonic()))
        self._replies.put(("failed", {"error": "the client's process ended"}))
