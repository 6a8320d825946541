"""Runs the cells of sweeps: all on one warm stock broker, and then each on a new Halfpipe."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from comparison.cells import Cell, Suite
from comparison.commands import COMMANDS
from comparison.measure import JavaClient, UnfinishedError
from comparison.meter import BOTH_CORES, BROKER_CORE, Figures
from comparison.slow_disk import durable_write_us, slow_disk
from comparison.sweeps import SWEEPS
from harness.brokers import Broker, Halfpipe, folders_in

GRACE_SECONDS = 75  # For a cell to set up, drain and close. A stock consumer may wait 40 s for its queues.


def run_sweeps(options: Namespace, cells: dict[str, Cell]) -> Iterator[tuple[str, str, Figures]]:
    """A cell that did not finish has no figures."""
    for sweep_name, suite in SWEEPS.items():
        own = {name: cell for name, cell in cells.items() if name.startswith(f"{sweep_name}/")}
        with JavaClient(suite) as client:
            sweeper = Sweeper(options, suite, client)
            for broker in ("stock", "stock-flush", "halfpipe"):
                if own and broker in options.brokers and broker in suite.brokers:
                    yield from ((broker, name, figures) for name, figures in sweeper.run(broker, own))


@contextmanager
def on_disk(is_slow: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if is_slow:
            folder = stack.enter_context(slow_disk())
            print(f"a durable write to the slow disk takes {durable_write_us(folder):.0f} us", file=sys.stderr)
            stack.enter_context(folders_in(folder))
        yield


def cores_of(cell: Cell) -> str:
    return BOTH_CORES if cell.cores > 1 else BROKER_CORE


class Sweeper:
    def __init__(self, options: Namespace, suite: Suite, client: JavaClient) -> None:
        self._options = options
        self._suite = suite
        self._client = client

    def run(self, broker: str, cells: dict[str, Cell]) -> Iterator[tuple[str, Figures]]:
        if broker == "halfpipe":
            return self._on_halfpipe(cells)
        if broker == "stock":
            return self._on_stock(cells, flush=False)
        return self._on_stock({name: cell for name, cell in cells.items() if cell.slow_disk}, flush=True)

    def _on_halfpipe(self, cells: dict[str, Cell]) -> Iterator[tuple[str, Figures]]:
        for name, cell in cells.items():
            with (
                on_disk(bool(cell.slow_disk)),
                Halfpipe(self._options.binary, cores=cores_of(cell), tls=bool(cell.tls)) as broker,
            ):
                yield name, self._measure(broker, name, cell)

    def _on_stock(self, cells: dict[str, Cell], flush: bool) -> Iterator[tuple[str, Figures]]:
        """One that does not flush never waits for its disk, so it stays on the usual one and is warmed only once."""
        if not cells:
            return
        with on_disk(is_slow=flush), self._suite.stock_broker(flush, BROKER_CORE) as broker:
            warm = self._suite.warm_stock if self._options.warm_stock is None else self._options.warm_stock
            try:
                self._client.measure(broker, self._suite.cells[self._suite.warm_up_cell], warm, 1)
            except UnfinishedError as error:
                print(f"warming the stock broker: {error}", file=sys.stderr)
                broker.kill()
            for name, cell in cells.items():
                if not broker.is_running():
                    print(f"{name}: the stock broker has ended", file=sys.stderr)
                    yield name, {}
                    continue
                broker.pin(cores_of(cell))
                yield name, self._measure(broker, name, cell)

    def _measure(self, broker: Broker, name: str, cell: Cell) -> Figures:
        os.sync()  # Or this cell would pay for the writes of the one before.
        run_in, seconds = cell.run_in, self._options.seconds
        try:
            if cell.program in COMMANDS and isinstance(broker, Halfpipe):
                return COMMANDS[cell.program](broker, cell, run_in, seconds, GRACE_SECONDS)
            if self._client.is_cold:
                run_in = max(run_in, self._suite.warm if self._options.warm is None else self._options.warm)
            return self._client.measure(broker, cell, run_in, seconds, GRACE_SECONDS)
        except UnfinishedError as error:
            print(f"{name}: {error}", file=sys.stderr)
            return {}
