"""Prints measurements and verdicts, as tables or as one JSON object per line."""

import json
from collections.abc import Iterable
from dataclasses import asdict

from comparison.meter import Figures
from comparison.verdicts import FAULTS, Verdict

COLUMNS = ("txn_per_s", "p50_us", "p99_us", "cpu_us", "client_cpu_us", "memory_mib", *FAULTS)
SWEEP_COLUMNS = (
    *("txn_per_s", "p50_us", "p99_us", "cpu_us", "memory_mib", "client_mib"),
    *("broker_pct", "client_pct", "disk_pct", "disk_mib_s", *FAULTS),
)


def shown(column: str, value: float) -> str:
    decimals = 0 if "cpu" not in column else 1 if value >= 1 else 3
    return f"{value:.{decimals}f}"


class Tables:
    def __init__(self, cell_names: Iterable[str], columns: tuple[str, ...]) -> None:
        self._columns = columns
        self._cell_width = max(len(name) for name in ("cell", *cell_names)) + 2

    def section(self, title: str) -> None:
        print(f"\n{title}")
        self._row("broker", "cell", self._columns)

    def figures(self, broker: str, cell: str, figures: Figures) -> None:
        self._row(broker, cell, (shown(column, figures[column]) if figures else "-" for column in self._columns))

    def verdicts(self, verdicts: list[Verdict]) -> None:
        print("\nHow many times better Halfpipe is")
        width = max(12, *(len(verdict.against) for verdict in verdicts)) + 2
        print(f"{'cell':{self._cell_width}}{'figure':11}{'against':{width}}{'ratio':>9}{'target':>8}")
        for verdict in verdicts:
            target = f"{verdict.target:g}x" if verdict.target else "-"
            outcome = {True: "met", False: "missed", None: ""}[verdict.met]
            subject = f"{verdict.cell:{self._cell_width}}{verdict.figure:11}{verdict.against:{width}}"
            print(f"{subject}{verdict.times_better:8.2f}x{target:>8}  {outcome:8}{verdict.note}".rstrip())

    def _row(self, broker: str, cell: str, values: Iterable[str]) -> None:
        columns = "".join(f"{value:>{len(column) + 3}}" for column, value in zip(self._columns, values, strict=True))
        print(f"{broker:15}{cell:{self._cell_width}}{columns}", flush=True)


class JsonLines:
    def __init__(self) -> None:
        self._section = ""

    def section(self, title: str) -> None:
        self._section = title

    def figures(self, broker: str, cell: str, figures: Figures) -> None:
        row = {"section": self._section, "broker": broker, "cell": cell}
        print(json.dumps(row | (figures or {"unfinished": True})), flush=True)

    def verdicts(self, verdicts: list[Verdict]) -> None:
        for verdict in verdicts:
            print(json.dumps({"section": "Ratios", **asdict(verdict)}))
