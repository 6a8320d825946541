"""Prints measurements and verdicts, as tables or as one JSON object per line."""

import json
from collections.abc import Iterable
from dataclasses import asdict

from comparison.measure import Figures
from comparison.verdicts import FAULTS, Verdict

COLUMNS = ("txn_per_s", "p50_us", "p99_us", "cpu_us", "client_cpu_us", "memory_mib", *FAULTS)


def shown(column: str, value: float) -> str:
    decimals = 0 if "cpu" not in column else 1 if value >= 1 else 3
    return f"{value:.{decimals}f}"


class Tables:
    def __init__(self, cell_names: Iterable[str]) -> None:
        self._cell_width = max(len(name) for name in ("cell", *cell_names)) + 2

    def section(self, title: str) -> None:
        print(f"\n{title}")
        self._row("broker", "cell", COLUMNS)

    def figures(self, broker: str, cell: str, figures: Figures) -> None:
        self._row(broker, cell, (shown(column, figures[column]) for column in COLUMNS))

    def verdicts(self, verdicts: list[Verdict]) -> None:
        print("\nHow many times better Halfpipe is")
        print(f"{'cell':{self._cell_width}}{'figure':11}{'against':14}{'ratio':>9}{'target':>8}")
        for verdict in verdicts:
            target = f"{verdict.target:g}x" if verdict.target else "-"
            outcome = {True: "met", False: "missed", None: ""}[verdict.met]
            subject = f"{verdict.cell:{self._cell_width}}{verdict.figure:11}{verdict.against:14}"
            print(f"{subject}{verdict.times_better:8.2f}x{target:>8}  {outcome:8}{verdict.note}".rstrip())

    def _row(self, broker: str, cell: str, values: Iterable[str]) -> None:
        columns = "".join(f"{value:>{len(column) + 3}}" for column, value in zip(COLUMNS, values, strict=True))
        print(f"{broker:15}{cell:{self._cell_width}}{columns}", flush=True)


class JsonLines:
    def __init__(self) -> None:
        self._section = ""

    def section(self, title: str) -> None:
        self._section = title

    def figures(self, broker: str, cell: str, figures: Figures) -> None:
        print(json.dumps({"section": self._section, "broker": broker, "cell": cell, **figures}), flush=True)

    def verdicts(self, verdicts: list[Verdict]) -> None:
        for verdict in verdicts:
            print(json.dumps({"section": "Ratios", **asdict(verdict)}))
