"""What the broker's process holds, and whether that has stopped growing."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
USUAL_MINUTES = 30


@dataclass(frozen=True)
class Resource:
    name: str
    # Its mean may rise by this much. That covers what comes and goes: buffers, visitors and segments.
    allowance: float


RESOURCES = (Resource("MiB resident", 2), Resource("descriptors", 3), Resource("MiB on disk", 16))

type Sample = tuple[float, ...]  # In the order of RESOURCES.


def sample(pid: int, data: Path) -> Sample:
    process = Path("/proc", str(pid))
    resident_kib = int((process / "status").read_text().partition("VmRSS:")[2].split()[0])
    disk = 0
    for path in data.rglob("*"):
        with suppress(FileNotFoundError):
            disk += 512 * path.stat().st_blocks
    return resident_kib * 1024 / MIB, len(list((process / "fd").iterdir())), disk / MIB


def means(samples: Sequence[Sample]) -> Sample:
    return tuple(statistics.fmean(values) for values in zip(*samples, strict=True))


def describe(values: Sample) -> str:
    return ", ".join(f"{value:.1f} {resource.name}" for resource, value in zip(RESOURCES, values, strict=True))


def thirds(samples: Sequence[Sample]) -> tuple[Sample, Sample]:
    """The means of the second and of the last. The first is the run-in, in which caches and the disk fill."""
    third = len(samples) // 3
    return means(samples[third:-third]), means(samples[-third:])


def growth(before: Sample, after: Sample, minutes: int) -> list[str]:
    """A longer run gets more, as the table of outcomes takes hours to fill, and the log is kept in proportion to it."""
    scale = max(1, minutes / USUAL_MINUTES)
    return [
        f"{resource.name} grew by {later - earlier:.1f}, and may by {scale * resource.allowance:.1f}"
        for resource, earlier, later in zip(RESOURCES, before, after, strict=True)
        if later - earlier > scale * resource.allowance
    ]
