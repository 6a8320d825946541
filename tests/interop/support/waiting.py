"""Waits for conditions. No scenario asserts that something happens fast, only that it happens."""

import time
from collections.abc import Callable

DEADLINE_SECONDS = 90
CHECK_AFTER_MS = 500
CHECK_INTERVAL_MS = 1000
CHECK_MAX = 3


def wait_until(
    condition: Callable[[], object], what: Callable[[], str] | str, seconds: float = DEADLINE_SECONDS
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:g} s for {what if isinstance(what, str) else what()}")
        time.sleep(0.02)


def settle() -> None:
    """Leaves time for what must not happen: one more check, and the delivery that would follow it."""
    time.sleep(1.5 * CHECK_INTERVAL_MS / 1000)
