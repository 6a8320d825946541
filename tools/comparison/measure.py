"""Runs one load against one broker, and adds what only the operating system knows: CPU time and memory."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from comparison.cells import Cell, Suite
from comparison.security import load_environment
from harness import java
from harness.brokers import Broker, ProxiedRocketMQ

BROKER_CORE = "0"
CLIENT_CORE = "1"
GRACE_SECONDS = 180  # For a load to start and drain, before it counts as hung.
LOADS = Path(__file__).resolve().parent / "loads"

type Figures = dict[str, float]


def measure(broker: Broker, suite: Suite, cell: Cell, warm: int, seconds: int) -> Figures:
    class_path = java.compiled(suite.jar_set, LOADS / "Load.java", LOADS / suite.protocol)
    topic = f"load{time.time_ns() // 1_000_000}"
    if isinstance(broker, ProxiedRocketMQ):
        broker.create_topic(topic, "TRANSACTION")
    jvm = [*java.JAVA, "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-cp", class_path]
    quiet = [f"-Duser.home={broker.folder}", "-Drocketmq.log.level=ERROR", "-Drocketmq.client.logLevel=ERROR"]
    shape = (cell.senders, cell.bytes, cell.messages_per_transaction, cell.rate, warm, seconds)
    command = ["taskset", "-c", CLIENT_CORE, *jvm, *quiet, cell.program, broker.address[suite.protocol], topic]
    environment = {**os.environ, **load_environment(broker)}
    with subprocess.Popen([*command, *map(str, shape)], env=environment, stdout=subprocess.PIPE, text=True) as load:
        watchdog = threading.Timer(warm + seconds + GRACE_SECONDS, load.kill)
        watchdog.start()
        try:
            return follow(load, broker, seconds)
        finally:
            watchdog.cancel()
            load.kill()


def follow(load: subprocess.Popen[str], broker: Broker, seconds: int) -> Figures:
    """Reads the CPU clocks when the load opens and closes its window, and returns its result."""
    assert load.stdout is not None
    broker_pids = broker.pids()
    clocks: dict[str, tuple[float, float]] = {}
    for line in load.stdout:
        if line in ("measuring\n", "measured\n"):
            clocks[line.strip()] = (cpu_seconds(broker_pids), cpu_seconds([load.pid]))
        elif line.startswith("{"):
            figures: Figures = json.loads(line)
            transactions = max(figures["txn_per_s"] * seconds, 1)
            for index, name in enumerate(("cpu_us", "client_cpu_us")):
                spent = clocks["measured"][index] - clocks["measuring"][index]
                figures[name] = round(spent * 1e6 / transactions, 3)
            figures["memory_mib"] = round(memory_mib(broker_pids))
            return figures
        else:
            sys.stderr.write(line)
    raise RuntimeError(f"the load ended without a result; the broker's log ends:\n{broker.log()[-1500:]}")


def cpu_seconds(pids: Iterable[int]) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split() for pid in pids)
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def memory_mib(pids: Iterable[int]) -> float:
    """Resident memory that is not a mapped file, so that the page cache counts against nobody."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem"))) / 1024
