"""Runs Java loads against a broker."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from comparison.cells import LOAD_SETTINGS, Cell, Suite
from comparison.meter import CLIENT_CORE, Figures, Meter
from comparison.security import load_environment
from harness import java
from harness.brokers import Broker, ProxiedRocketMQ

GRACE_SECONDS = 180  # For a load to start and drain, before it counts as hung.
LOADS = Path(__file__).resolve().parent / "loads"
ON_CLIENT_CORE = ("taskset", "-c", CLIENT_CORE)


class UnfinishedError(RuntimeError):
    """A load failed, or ran out of time, before it had a result."""


@contextmanager
def killed_after(process: subprocess.Popen[str], seconds: float) -> Iterator[None]:
    watchdog = threading.Timer(seconds, process.kill)
    watchdog.start()
    try:
        yield
    finally:
        watchdog.cancel()


class JavaClient:
    """One JVM for load after load, so that it stays warm. A load that does not finish takes the JVM with it."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._home = tempfile.TemporaryDirectory(prefix="load-")
        self._jvm: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._home.cleanup()

    @property
    def is_cold(self) -> bool:
        return self._jvm is None

    def measure(self, broker: Broker, cell: Cell, warm: int, seconds: int, grace: int = GRACE_SECONDS) -> Figures:
        topic = f"load{time.time_ns() // 1_000_000}"
        if isinstance(broker, ProxiedRocketMQ):
            broker.create_topic(topic, "NORMAL" if cell.plain else "TRANSACTION", cell.partitions)
        settings: dict[str, object] = {name: getattr(cell, name) for name in LOAD_SETTINGS}
        settings |= broker.address | {"topic": topic, "warm": warm, "seconds": seconds}
        if cell.tls and broker.certificate:
            settings |= broker.tls_address | {"authority": broker.certificate.authority}
        jvm = self._jvm = self._jvm or self._start(broker)
        print(cell.program, *(f"{name}={value}" for name, value in settings.items()), sep="\t", file=jvm.stdin)
        stage = "setting up or running in"
        with killed_after(jvm, warm + seconds + grace), Meter(broker, jvm.pid) as meter:
            for line in jvm.stdout or ():
                if line == "measuring\n":
                    meter.open()
                    stage = "measuring"
                elif line == "measured\n":
                    meter.close()
                    stage = "draining"
                elif line.startswith("{"):
                    figures: Figures = json.loads(line)
                    return figures | meter.figures(figures["txn_per_s"])
                else:
                    sys.stderr.write(line)
        self._stop()
        log = broker.log()[-1500:]
        raise UnfinishedError(f"the load failed or ran out of time in {stage}; the broker's log ends:\n{log}")

    def _start(self, broker: Broker) -> subprocess.Popen[str]:
        sources = (LOADS / name for name in ("Load.java", "Loads.java", *self._suite.load_folders))
        class_path = java.compiled(self._suite.jar_set, *sources)
        jvm = [*java.JAVA, "-Xms1g", "-Xmx3g", "-XX:+UseParallelGC", "-cp", class_path]
        quiet = [f"-Duser.home={self._home.name}", "-Drocketmq.log.level=ERROR", "-Drocketmq.client.logLevel=ERROR"]
        command, environment = [*ON_CLIENT_CORE, *jvm, *quiet, "Loads"], os.environ | load_environment(broker)
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def _stop(self) -> None:
        if self._jvm:
            self._jvm.kill()
            self._jvm.communicate()
            self._jvm = None


def measure(broker: Broker, suite: Suite, cell: Cell, warm: int, seconds: int) -> Figures:
    with JavaClient(suite) as client:
        return client.measure(broker, cell, warm, seconds)
