"""Turns measurements into medians, and medians into ratios that meet or miss their targets."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from comparison.cells import Cell
from comparison.meter import Figures
from comparison.security import CPU_LIMITS

FAULTS = ("undelivered", "duplicated", "errors")
FULL_CLIENT = 0.9
KEPT_RATE = 0.9
FULL_PERCENT = 100 * FULL_CLIENT
SWEEP_TARGET = 2
# Of the rate that the cell beside it leads one to expect. Short runs differ by nearly as much.
BESIDE_TARGET = 0.7
MOST_MEMORY_GROWTH = 10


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
    if not all(runs):
        return {}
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


def limit_of(figures: Figures) -> str:
    """What held the rate down, if that was not the broker."""
    if figures["client_pct"] > FULL_PERCENT:
        return "client"
    return "disk" if figures["disk_pct"] > FULL_PERCENT >= figures["broker_pct"] else ""


def judge_beside_stock(name: str, ours: Figures, against: str, theirs: Figures) -> Verdict:
    if not theirs or not theirs["txn_per_s"]:
        return Verdict(name, "txn_per_s", against, 0, None, None, f"{against} did not finish, or delivered nothing")
    ratios = {figure: round(times_better(figure, ours, theirs), 2) for figure in ("txn_per_s", "cpu_us")}
    limit = limit_of(ours)
    figure = "cpu_us" if limit and ratios["txn_per_s"] < SWEEP_TARGET else "txn_per_s"
    notes = [f"rate {ratios['txn_per_s']}x, CPU {ratios['cpu_us']}x"]
    notes += [f"the {limit} is the limit"] if limit else []
    notes += [f"{against} had faults"] if any(theirs[fault] for fault in FAULTS) else []
    met = ratios[figure] >= SWEEP_TARGET
    return Verdict(name, figure, against, ratios[figure], SWEEP_TARGET, met, "; ".join(notes))


def judge_beside_itself(name: str, cell: Cell, ours: Figures, other: Figures) -> Verdict:
    """Whether time and memory grow faster than the job."""
    rate, cpu = (cell.times_the_work * times_better(figure, ours, other) for figure in ("txn_per_s", "cpu_us"))
    growth = [ours[figure] / max(other[figure], 1) for figure in ("memory_mib", "client_mib")]
    notes = [f"CPU {cpu:.2f}x; memory grew {growth[0]:.1f}x, and the client's {growth[1]:.1f}x"]
    notes += [f"the {limit} is the limit"] if (limit := limit_of(ours)) else []
    met = rate >= BESIDE_TARGET and max(growth) <= MOST_MEMORY_GROWTH
    return Verdict(name, "txn_per_s", cell.beside, round(rate, 2), BESIDE_TARGET, met, "; ".join(notes))


def ranking(cells: dict[str, Cell], medians: dict[tuple[str, str], Figures]) -> list[Verdict]:
    """The verdicts of sweeps, with the furthest from its target first."""
    verdicts = []
    for name, cell in cells.items():
        ours = medians["halfpipe", name]
        if flaw := flaw_of(cell, ours) if ours else "Halfpipe did not finish":
            verdicts.append(Verdict(name, "txn_per_s", "", 0, SWEEP_TARGET, False, flaw))
            continue
        if other := medians.get(("halfpipe", cell.beside)):
            verdicts.append(judge_beside_itself(name, cell, ours, other))
        rivals = (rival for rival in ("stock", "stock-flush") if (rival, name) in medians)
        verdicts += [judge_beside_stock(name, ours, rival, medians[rival, name]) for rival in rivals]
    return sorted(verdicts, key=lambda it: (it.met is not False, it.times_better / it.target if it.target else inf))
