"""The parts of `measure-cluster`, with their targets."""

import json
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import median
from typing import Any

from comparison.measure import GRACE_SECONDS
from comparison.meter import memory_mib
from harness.brokers import Halfpipe
from harness.cluster import Cluster, Node

ONE_THREAD = ("--cores", "1")
ONE, PIPELINED = "--in-flight 1", "--in-flight 1024"
MOST_TIMES_LATENCY, LEAST_SHARE_OF_RATE = 2.5, 0.2
OUTAGES: tuple[tuple[str, Callable[[Node], None], int], ...] = (
    ("kill -9", Node.kill, 2000),
    ("SIGTERM", Node.stop, 200),
)
# For the client to learn the way to each leader.
LEAD_IN_SECONDS = 2
# Of a slow follower. A pause is too short for the others to take it for dead.
STOPPED_SECONDS, RUNNING_SECONDS = 0.18, 0.02


@dataclass(frozen=True)
class Finding:
    text: str
    met: bool | None = None


def halfpipe(broker: Halfpipe, arguments: str) -> list[Any]:
    command = [str(broker.binary), *arguments.split(), "--json"]
    return [json.loads(line) for line in subprocess.check_output(command, env=broker.admin_environment()).splitlines()]


def speed(binary: Path, seconds: int, runs: int) -> Iterator[Finding]:
    with Halfpipe(binary, *ONE_THREAD) as lone, Cluster(binary, *ONE_THREAD) as cluster:

        def medians(load: str, figure: str) -> list[float]:
            """The brokers take turns, so that a machine whose speed drifts affects both alike."""
            bench = f"bench {load} --warm-up {LEAD_IN_SECONDS}s --duration {seconds}s"
            turns = [[halfpipe(broker, bench)[-1][figure] for broker in (cluster.leader(0), lone)] for _ in range(runs)]
            return [median(figures) for figures in zip(*turns, strict=True)]

        three, one = medians(ONE, "p50_us")
        text = f"one in flight: p50 {three:.0f} us, alone {one:.0f}; {three / one:.2f} times"
        yield Finding(f"{text}, at most {MOST_TIMES_LATENCY}", three / one <= MOST_TIMES_LATENCY)
        three, one = medians(PIPELINED, "txn_per_s")
        text = f"pipelined: {three:.0f} a second, alone {one:.0f}; {three / one:.2f} times"
        yield Finding(f"{text}, at least {LEAST_SHARE_OF_RATE}", three / one >= LEAST_SHARE_OF_RATE)


def failover(binary: Path, seconds: int, runs: int) -> Iterator[Finding]:
    with Cluster(binary, *ONE_THREAD, "--shards", "3") as cluster:
        for name, end, most_ms in OUTAGES:
            gaps = [longest_gap_ms(cluster, node, end, seconds) for node in islice(cycle(cluster.nodes), runs)]
            shown = ", ".join(f"{gap:.0f}" for gap in gaps)
            yield Finding(f"{name} of a leader: {shown} ms, at most {most_ms}", max(gaps) <= most_ms)


def longest_gap_ms(cluster: Cluster, node: Node, end: Callable[[Node], None], seconds: int) -> float:
    topic = f"gap{time.time_ns()}"
    with endless_bench(cluster, f"{ONE} --size 16 --topic {topic}"):
        time.sleep(LEAD_IN_SECONDS)
        began = time.time()
        end(node)
        time.sleep(seconds)
        ended = time.time()
    cluster.start()
    messages = halfpipe(cluster, f"consume {topic} --from-beginning --until-end")
    times = sorted([ended, *(datetime.fromisoformat(message["time"]).timestamp() for message in messages)])
    if times[0] > began:
        raise RuntimeError("the load had not begun in time")
    return 1000 * max(later - earlier for earlier, later in pairwise(times) if later >= began)


@contextmanager
def endless_bench(broker: Halfpipe, load: str) -> Iterator[None]:
    """Fails if a message was lost or doubled."""
    command = [str(broker.binary), "bench", "--duration", "1h", *load.split()]
    with subprocess.Popen(command, env=broker.admin_environment(), stdout=subprocess.DEVNULL) as bench:
        try:
            yield
            bench.send_signal(signal.SIGINT)
            if bench.wait(GRACE_SECONDS):
                raise RuntimeError("the load failed")
        finally:
            bench.kill()


def follower(binary: Path, seconds: int, runs: int) -> Iterator[Finding]:
    return leader_beside(binary, seconds, runs, "one down", down)


def slow_follower(binary: Path, seconds: int, runs: int) -> Iterator[Finding]:
    return leader_beside(binary, seconds, runs, "one slow", slow)


def leader_beside(
    binary: Path, seconds: int, runs: int, state: str, trouble: Callable[[Node], AbstractContextManager[None]]
) -> Iterator[Finding]:
    with Cluster(binary, *ONE_THREAD) as cluster:
        leader = cluster.leader(0)
        load = f"{PIPELINED} --size 16KiB --rollbacks 100 --topic void"
        sent_mib = 0.0
        with ExitStack() as troubled:
            for step in range(3 * runs):
                if step == 1:
                    troubled.enter_context(trouble(cluster.others(leader)[0]))
                [run] = halfpipe(leader, f"bench {load} --warm-up 1ms --duration {seconds}s")
                sent_mib += run["transactions"] * run["size"] / 2**20
                held = f"{memory_mib(leader.pids()):.0f} MiB resident, {disk_mib(leader):.0f} MiB on disk"
                yield Finding(f"{state if step else 'all up'}: {sent_mib:.0f} MiB sent, {held}")
        began = time.monotonic()
        cluster.start()
        yield Finding(f"in sync {time.monotonic() - began:.1f} s after it was back")


@contextmanager
def down(node: Node) -> Iterator[None]:
    node.kill()
    yield


@contextmanager
def slow(node: Node) -> Iterator[None]:
    ended = threading.Event()

    def stutter() -> None:
        while not ended.wait(RUNNING_SECONDS):
            node.signal(signal.SIGSTOP)
            time.sleep(STOPPED_SECONDS)
            node.signal(signal.SIGCONT)

    thread = threading.Thread(target=stutter)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def disk_mib(node: Node) -> float:
    blocks = 0
    for path in (node.folder / "data").rglob("*"):
        with suppress(FileNotFoundError):
            blocks += path.stat().st_blocks
    return blocks * 512 / 2**20


PARTS = {"speed": speed, "failover": failover, "follower": follower, "slow": slow_follower}
