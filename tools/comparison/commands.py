"""The loads that are commands: `halfpipe bench`, and a file sent or read by `halfpipe` or `kcat`."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from comparison.cells import Cell
from comparison.measure import ON_CLIENT_CORE, UnfinishedError, killed_after
from comparison.meter import Figures, Meter
from harness.brokers import Halfpipe

TOPIC = "load"
LINES_AT_A_TIME = 10_000


def start(broker: Halfpipe, command: str, stdin: int | None = None, stdout: int | None = None) -> subprocess.Popen[str]:
    program, *arguments = command.format(topic=TOPIC, **broker.address).split()
    words = [*ON_CLIENT_CORE, str(broker.binary) if program == "halfpipe" else program, *arguments]
    return subprocess.Popen(words, env=broker.admin_environment(), stdin=stdin, stdout=stdout, text=True)


def create_topic(broker: Halfpipe, cell: Cell) -> None:
    command = [str(broker.binary), "topic", "create", TOPIC, "--partitions", str(cell.partitions)]
    subprocess.run(command, env=broker.admin_environment(), stdout=subprocess.DEVNULL, check=True)


def bench(broker: Halfpipe, cell: Cell, warm: int, seconds: int, grace: int) -> Figures:
    create_topic(broker, cell)
    command = (
        f"halfpipe bench --json --topic {TOPIC} --warm-up {1000 * warm or 1}ms --duration {seconds}s"
        f" --size {cell.bytes} --messages {cell.messages_per_transaction} --connections {cell.connections}"
        f" --in-flight {max(cell.senders // cell.connections, 1)} --rollbacks {cell.rollbacks}"
        f" --check-backs {cell.checks} {f'--rate {cell.rate}' if cell.rate else ''}"
    )
    with (
        start(broker, command, stdout=subprocess.PIPE) as load,
        killed_after(load, warm + seconds + grace),
        Meter(broker, load.pid) as meter,
    ):
        # It does not say when its window opens, but its load is steady.
        time.sleep(warm)
        meter.open()
        time.sleep(seconds)
        meter.close()
        printed, _ = load.communicate()
    if not printed:
        raise UnfinishedError(f"{command} ended with status {load.returncode}")
    run = json.loads(printed.splitlines()[-1])
    rate = run["txn_per_s"] * 100 / max(100 - cell.rollbacks, 1)  # It counts only what is delivered.
    faults = {"undelivered": run["lost"], "duplicated": run["duplicated"], "errors": run["unexpected"]}
    return {"txn_per_s": rate, "p50_us": run["p50_us"], "p99_us": run["p99_us"]} | faults | meter.figures(rate)


def through_file(
    produce: str, consume: str, timed: str, broker: Halfpipe, cell: Cell, warm: int, seconds: int, grace: int
) -> Figures:
    """Sends a file and reads it back. The command that is `timed` counts from its start to its end."""
    create_topic(broker, cell)
    sent, read = broker.folder / "sent.txt", broker.folder / "read.txt"
    with sent.open("w") as file:
        for first in range(0, cell.messages, LINES_AT_A_TIME):
            numbers = range(first, min(first + LINES_AT_A_TIME, cell.messages))
            file.write("".join(f"{number:0{cell.bytes}}\n" for number in numbers))
    os.sync()
    meters = {
        "produce": run_to_end(broker, produce, sent, Path(os.devnull), warm + seconds + grace),
        "consume": run_to_end(broker, consume, Path(os.devnull), read, warm + seconds + grace),
    }
    differs = subprocess.run(["cmp", "--silent", sent, read], check=False).returncode
    rate = round(cell.messages / meters[timed].seconds)
    figures: Figures = {"txn_per_s": rate, "p50_us": 0, "p99_us": 0, "undelivered": 0, "duplicated": 0}
    return figures | {"errors": differs} | meters[timed].figures(rate)


def run_to_end(broker: Halfpipe, command: str, source: Path, sink: Path, most_seconds: int) -> Meter:
    with (
        source.open() as stdin,
        sink.open("w") as stdout,
        start(broker, command, stdin.fileno(), stdout.fileno()) as process,
        killed_after(process, most_seconds),
        Meter(broker, process.pid) as meter,
    ):
        meter.open()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # Leaves its clocks to be read.
        meter.close()
    if process.returncode:
        raise UnfinishedError(f"{command} ended with status {process.returncode}")
    return meter


OWN = ("halfpipe produce {topic}", "halfpipe consume {topic} --from-beginning --until-end")
KCAT = (
    "kcat -P -b {kafka} -t {topic} -p 0 -X enable.idempotence=true",
    "kcat -C -b {kafka} -t {topic} -o beginning -e -q -X fetch.wait.max.ms=10",
)
COMMANDS: dict[str, Callable[[Halfpipe, Cell, int, int, int], Figures]] = {
    "bench": bench,
    "produce": partial(through_file, *OWN, "produce"),
    "consume": partial(through_file, *OWN, "consume"),
    "kcat-produce": partial(through_file, *KCAT, "produce"),
    "kcat-consume": partial(through_file, *KCAT, "consume"),
}
