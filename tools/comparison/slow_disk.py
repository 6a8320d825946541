"""A disk whose writes take 1 ms: ext4 on a loop device, whose file nbdkit keeps in memory and serves through FUSE.

The kernel's own ways, dm-delay and null_blk, are missing from the small kernels of many virtual machines.
"""

import mmap
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.brokers import START_DEADLINE_SECONDS

SIZE = "8G"
DELAY = "1ms"
BLOCK_BYTES = 4096


def what_is_missing() -> str:
    if os.geteuid() or not all(map(shutil.which, ("nbdkit", "nbdfuse"))):
        return "the slow disk needs root, nbdkit and nbdfuse (Debian's nbdkit and libnbd-bin)"
    return ""


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


@contextmanager
def slow_disk() -> Iterator[Path]:
    """Yields a folder on it."""
    with ExitStack() as undo:
        scratch = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="slow-disk-")))
        served, mounted = scratch / "served", scratch / "mounted"
        served.mkdir()
        mounted.mkdir()
        nbdkit = ["nbdkit", "--single", "--exit-with-parent", "--filter=delay", "memory", SIZE, f"delay-write={DELAY}"]
        # In a session of its own, so that Ctrl-C leaves it to serve the unmounting.
        server = subprocess.Popen(["nbdfuse", served / "disk", "--command", *nbdkit], start_new_session=True)
        undo.callback(server.wait)
        deadline = time.monotonic() + START_DEADLINE_SECONDS
        while not served.is_mount():
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                raise RuntimeError("nbdfuse did not start")
            time.sleep(0.02)
        undo.callback(run, "umount", "--lazy", served)
        device = run("losetup", "--find", "--show", "--direct-io=on", served / "disk")
        undo.callback(run, "losetup", "--detach", device)
        run("mkfs.ext4", "-q", "-E", "nodiscard,assume_storage_prezeroed=1", device)
        run("mount", device, mounted)
        undo.callback(run, "umount", mounted)
        yield mounted


def durable_write_us(folder: Path) -> float:
    """The median time to overwrite one block, directly and durably."""
    path = folder / "probe"
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_DIRECT | os.O_DSYNC)
    path.unlink()
    times = []
    with os.fdopen(descriptor, "wb", buffering=0), mmap.mmap(-1, BLOCK_BYTES) as aligned:
        for _ in range(50):
            began = time.perf_counter()
            os.pwrite(descriptor, aligned, 0)
            times.append(time.perf_counter() - began)
    return 1e6 * statistics.median(times)
