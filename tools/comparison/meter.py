"""What only the operating system knows of a load: CPU time, memory, and how busy the client's core and the disk are."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from harness.brokers import Broker

BROKER_CORE = "0"
CLIENT_CORE = "1"
BOTH_CORES = f"{BROKER_CORE},{CLIENT_CORE}"
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
SECTORS_PER_MIB = 2048
SAMPLE_SECONDS = 0.05

type Figures = dict[str, float]


class Meter:
    """Memory is the most that was seen since it was entered. All else is from `open` to `close`."""

    def __init__(self, broker: Broker, client_pid: int) -> None:
        self._pids = {"broker": broker.pids(), "client": [client_pid]}
        self._device = broker.folder.stat().st_dev
        self._peak_mib = dict.fromkeys(self._pids, 0.0)
        self._ended = threading.Event()
        self._opened: Figures = {}
        self._spent: Figures = {}

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch_memory, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def open(self) -> None:
        self._opened = self._clocks()

    def close(self) -> None:
        self._spent = {name: clock - self._opened[name] for name, clock in self._clocks().items()}

    @property
    def seconds(self) -> float:
        return self._spent["wall"]

    def figures(self, txn_per_s: float) -> Figures:
        transactions = max(txn_per_s * self.seconds, 1)
        return {
            "cpu_us": round(self._spent["broker"] * 1e6 / transactions, 3),
            "client_cpu_us": round(self._spent["client"] * 1e6 / transactions, 3),
            "memory_mib": round(self._peak_mib["broker"]),
            "client_mib": round(self._peak_mib["client"]),
            "broker_pct": round(100 * self._spent["broker"] / self.seconds),
            "client_pct": max(round(100 - 100 * self._spent["client_core_idle"] / self.seconds), 0),
            "disk_pct": min(round(100 * self._spent["disk_busy"] / self.seconds), 100),
            "disk_mib_s": round(self._spent["disk_mib"] / self.seconds, 1),
        }

    def _clocks(self) -> Figures:
        clocks = {name: cpu_seconds(pids) for name, pids in self._pids.items()}
        return clocks | {"wall": time.monotonic(), "client_core_idle": idle_seconds(CLIENT_CORE)} | disk(self._device)

    def _watch_memory(self) -> None:
        while not self._ended.is_set():
            for name, pids in self._pids.items():
                with suppress(FileNotFoundError, ProcessLookupError):
                    self._peak_mib[name] = max(self._peak_mib[name], memory_mib(pids))
            self._ended.wait(SAMPLE_SECONDS)


def cpu_seconds(pids: Iterable[int]) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split() for pid in pids)
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / TICKS_PER_SECOND


def memory_mib(pids: Iterable[int]) -> float:
    """Resident memory that is not a mapped file, so that the page cache counts against nobody."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem"))) / 1024


def idle_seconds(core: str) -> float:
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    idle, waiting_for_disk = next(row for row in rows if row[0] == f"cpu{core}")[4:6]
    return (int(idle) + int(waiting_for_disk)) / TICKS_PER_SECOND


def disk(device: int) -> Figures:
    """Its reads and writes, and its seconds with any under way. Both stay 0 where a file system hides its device."""
    stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    fields = list(map(int, stat.read_text().split())) if stat.exists() else [0] * 10
    return {"disk_mib": (fields[2] + fields[6]) / SECTORS_PER_MIB, "disk_busy": fields[9] / 1000}
