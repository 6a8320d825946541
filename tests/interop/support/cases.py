"""Pairs scenarios with client libraries, and runs one such case."""

import shutil
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.brokers import Halfpipe
from support.libraries import DISTINCT, EVERY, Library
from support.stage import Stage
from support.waiting import CHECK_AFTER_MS, CHECK_INTERVAL_MS, CHECK_MAX

Scenario = Callable[[Stage], None]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    failure: str | None


@dataclass(frozen=True)
class Case:
    scenario: Scenario
    library: Library
    quick: bool
    check_max: int

    @property
    def name(self) -> str:
        return f"{self.library.name}/{self.scenario.__name__}"

    def build(self) -> None:
        self.library.build()

    def run(self, binary: Path, logs: Path, seed: int) -> Outcome:
        """Leaves `logs` behind only if it fails."""
        began = time.monotonic()
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        # Two shards even on one core, so that requests cross shards on any machine.
        flags = ["--shards", "2", "--check-after", f"{CHECK_AFTER_MS}ms", "--check-interval", f"{CHECK_INTERVAL_MS}ms"]
        try:
            with ExitStack() as cleanup:
                broker = cleanup.enter_context(Halfpipe(binary, *flags, "--check-max", str(self.check_max)))
                cleanup.callback(lambda: (logs / "broker.log").write_text(broker.log()))
                self.scenario(Stage(broker, self.library, "orders", logs, cleanup, seed))
                assert broker.is_running(), "the broker ended by itself"
        except Exception as error:
            return Outcome(time.monotonic() - began, self._explain(error))
        shutil.rmtree(logs)
        return Outcome(time.monotonic() - began, None)

    def _explain(self, error: Exception) -> str:
        source = self.scenario.__code__.co_filename
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        places = (f"{Path(source).name}:{frame.lineno}: {frame.line}" for frame in frames)
        return "\n".join([*places, f"{type(error).__name__}: {error}"])


CASES: list[Case] = []


def scenario(
    libraries: Sequence[Library] = EVERY, *, quick: Sequence[Library] = DISTINCT, check_max: int = CHECK_MAX
) -> Callable[[Scenario], Scenario]:
    """Registers a scenario for each of `libraries`. Those also in `quick` are part of a quick run."""

    def register(function: Scenario) -> Scenario:
        CASES.extend(Case(function, library, library in quick, check_max) for library in libraries)
        return function

    return register
