"""Turns measurements into medians, and medians into ratios that meet or miss their targets."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from comparison.cells import Cell
from comparison.measure import Figures
from comparison.security import CPU_LIMITS

FAULTS = ("undelivered", "duplicated", "errors")
FULL_CLIENT = 0.9
KEPT_RATE = 0.9


@dataclass(frozen=True)
class Verdict:
    cell: str
    figure: str
    against: str
    times_better: float
    target: float | None
    met: bool | None
    note: str = ""


def summary(runs: list[Figures]) -> Figures:
    """The median of each figure. Faults are added up instead, since a median would hide a rare one."""
    return {
        name: sum(run[name] for run in runs) if name in FAULTS else statistics.median(run[name] for run in runs)
        for name in runs[0]
    }


def times_better(figure: str, ours: Figures, theirs: Figures) -> float:
    more, less = (ours, theirs) if figure == "txn_per_s" else (theirs, ours)
    return more[figure] / less[figure] if less[figure] else 0.0


def keeps_rate(cell: Cell, figures: Figures) -> bool:
    return figures["txn_per_s"] >= KEPT_RATE * cell.rate


def flaw_of(cell: Cell, ours: Figures) -> str:
    """What misses every target of a cell, if anything."""
    if any(ours[fault] for fault in FAULTS):
        return "messages were undelivered, duplicated or failed"
    return "" if keeps_rate(cell, ours) else "Halfpipe did not keep the rate"


def judge_cost(name: str, cell: Cell, plain: Figures, against: str, secured: Figures) -> Verdict:
    """What TLS or a user costs. Its target is an upper limit."""
    ratio, limit = times_better("cpu_us", plain, secured), CPU_LIMITS.get((against, name))
    flaw = flaw_of(cell, plain) or flaw_of(cell, secured)
    met = False if flaw else None if limit is None else ratio <= limit
    return Verdict(name, "cpu_us", against, round(ratio, 2), limit, met, flaw or ("an upper limit" if limit else ""))


def judge(name: str, cell: Cell, ours: Figures, stock: dict[str, Figures]) -> Iterator[Verdict]:
    client_busy = ours["client_cpu_us"] * ours["txn_per_s"] / 1e6
    flaw = flaw_of(cell, ours)
    for target in cell.targets:
        if target.at_most is not None:
            ratio = times_better(target.figure, ours, {target.figure: target.at_most})
            yield Verdict(name, target.figure, str(target.at_most), round(ratio, 2), 1, ratio >= 1 and not flaw, flaw)
        for against, theirs in stock.items():
            ratio = times_better(target.figure, ours, theirs)
            wanted = target.times_better_than.get(against)
            met, note = None if wanted is None else ratio >= wanted, ""
            if flaw:
                met, note = False, flaw
            elif not keeps_rate(cell, theirs):
                met, note = None, f"not judged, since {against} did not keep the rate"
            elif target.figure == "txn_per_s" and client_busy > FULL_CLIENT and not met:
                # The rate is then the client's limit, and only the broker's CPU time says what the broker could do.
                cpu_ratio = times_better("cpu_us", ours, theirs)
                met = None if wanted is None else cpu_ratio >= wanted
                note = f"client {client_busy:.0%} busy, so by cpu_us: {cpu_ratio:.2f}x"
            yield Verdict(name, target.figure, against, round(ratio, 2), wanted, met, note)
