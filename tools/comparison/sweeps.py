"""The cells of `compare sweep`. Each changes one thing in its sweep's base.

A stock broker runs them in this order, so those that leave it with work or with thousands of partitions come last.
"""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from comparison.cells import GRPC, KAFKA, ROCKETMQ, Cell, Suite
from harness.brokers import Kafka, RocketMQ

KIB, MIB = 2**10, 2**20
WARM, WARM_STOCK = 20, 45
CHECK_AFTER_SECONDS = 6  # The default of both brokers.
# Three times Halfpipe's cache. A stock broker still has it all in the page cache.
FAR_BEHIND = {"messages": 768 * KIB, "messages_per_transaction": 256, "senders": 4, "plain": 1}


def varied(base: Cell, changes: dict[str, dict[str, Any]]) -> dict[str, Cell]:
    return {"base": replace(base, run_in=5)} | {name: replace(base, **change) for name, change in changes.items()}


def stock_client_changes(own: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {
        "bytes-16": {"bytes": 16},
        "partitions-1": {"partitions": 1},
        "one-sender": {"senders": 1},
        "rollbacks-90": {"rollbacks": 90},
        "plain": {"plain": 1, "run_in": 4},
        "tls": {"tls": 1, "run_in": 6},
        "two-cores": {"cores": 2},
        "slow-disk": {"slow_disk": 1},
        "groups-10": {"groups": 10},
        "bytes-100k": {"bytes": 100 * KIB},
        "bytes-4m": {"bytes": 4 * MIB, "senders": 4},
        "far-behind": FAR_BEHIND,
        "groups-100": {"groups": 100},
        **own,
        "partitions-100": {"partitions": 100},
        "partitions-10000": {"partitions": 10_000},
    }


def grown(name: str, cell: Cell, field: str, sizes: Iterable[int], more_work: bool = False) -> dict[str, Cell]:
    """Each size beside the one before. With `more_work`, a transaction is that much more of a job."""
    cells: dict[str, Cell] = {}
    before = None
    for size in sizes:
        change: dict[str, Any] = {field: size}
        if before:
            change |= {"beside": f"{name}-{before}", "times_the_work": size / before if more_work else 1}
        cells[f"{name}-{size}"], before = replace(cell, **change), size
    return cells


def sweep(suite: Suite, cells: dict[str, Cell], **changes: Any) -> Suite:
    defaults: dict[str, Any] = {"warm_up_cell": "base", "warm": WARM, "warm_stock": WARM_STOCK}
    return replace(suite, cells=cells, **defaults | changes)


def without_rival(cells: dict[str, Cell], **changes: Any) -> Suite:
    return sweep(ROCKETMQ, cells, brokers=("halfpipe",), **changes)


REMOTING, TRANSACTIONAL = Cell("RocketLoad", 64), Cell("KafkaLoad", 32)
FLOOD = {"program": "RocketFlood", "senders": 512, "can_be_paced": False}
CROWD = {"program": "KafkaCrowd", "senders": 50, "plain": 1}
REMOTING_CHANGES = stock_client_changes(
    {
        "connections-1": FLOOD | {"run_in": 4},
        "connections-100": FLOOD | {"connections": 100},
        "connections-5000": FLOOD | {"connections": 5000},
        "flood-two-cores": FLOOD | {"cores": 2},
        "flood-slow-disk": FLOOD | {"slow_disk": 1},
        "checks-50": {"checks": 50, "run_in": CHECK_AFTER_SECONDS + 2},
    }
)
KAFKA_CHANGES = stock_client_changes(
    {
        "producers-320": {"senders": 320},
        "connections-50": CROWD | {"connections": 50, "run_in": 4},
        "connections-5000": CROWD | {"connections": 5000},
    }
)
GRPC_CHANGES: dict[str, dict[str, Any]] = {
    "plain": {"plain": 1},
    "rollbacks-90": {"rollbacks": 90},
    "bytes-1m": {"bytes": MIB, "senders": 4},
    "groups-10": {"groups": 10},
    "partitions-100": {"partitions": 100},
}
CROSS = {
    "rocketmq-to-rocketmq": REMOTING,
    "kafka-to-kafka": replace(TRANSACTIONAL, run_in=WARM),
    "rocketmq-to-kafka": replace(REMOTING, program="CrossLoad$RocketToKafka", beside="rocketmq-to-rocketmq"),
    "kafka-to-rocketmq": replace(TRANSACTIONAL, program="CrossLoad$KafkaToRocket", beside="kafka-to-kafka"),
}
BODIES = (KIB, 10 * KIB, 100 * KIB)
BENCH = Cell("bench", 1000, run_in=1)
NATIVE = {
    **grown("bytes", BENCH, "bytes", BODIES, more_work=True),
    **grown("messages", replace(BENCH, bytes=100, senders=100), "messages_per_transaction", (10, 100), more_work=True),
    **grown("partitions", BENCH, "partitions", (100, 1000, 10_000)),
    **grown("connections", replace(BENCH, senders=5000), "connections", (50, 500, 5000)),
    "rollbacks-90": replace(BENCH, rollbacks=90, beside=f"bytes-{KIB}"),
    "checks-50": replace(BENCH, checks=50, senders=20_000, beside=f"bytes-{KIB}"),
}
POST = Cell("HttpLoad$Send", 32, run_in=1)
BACKLOG = Cell("HttpLoad$Read", 4, messages_per_transaction=500)
HTTP = {
    **grown("send", replace(POST, plain=1), "bytes", BODIES, more_work=True),
    **grown("commit", POST, "bytes", BODIES, more_work=True),
    **grown("read", BACKLOG, "messages", (50_000, 500_000)),
}
COMMAND_LINE = {
    name: cell
    for program in ("produce", "consume")
    for name, cell in (
        *grown(program, Cell(program, 1, bytes=100), "messages", (30_000, 300_000, 3_000_000)).items(),
        (f"kcat-{program}-3000000", Cell(f"kcat-{program}", 1, bytes=100, messages=3_000_000)),
    )
}
SWEEPS = {
    "rocketmq": sweep(
        ROCKETMQ,
        varied(REMOTING, REMOTING_CHANGES),
        # By default it looks for due checks every 30 s, so a short cell would have all of that work or none.
        stock_broker=lambda flush, cores: RocketMQ(flush, cores, tls=True, transactionCheckInterval=1000),
    ),
    "kafka": sweep(
        KAFKA, varied(TRANSACTIONAL, KAFKA_CHANGES), stock_broker=lambda flush, cores: Kafka(flush, cores, tls=True)
    ),
    "grpc": sweep(GRPC, varied(Cell("GrpcLoad", 32), GRPC_CHANGES)),
    "cross": without_rival(CROSS, jar_set="cross-load", load_folders=("rocketmq", "kafka", "cross")),
    "native": without_rival(NATIVE),
    "http": without_rival(HTTP, load_folders=("http",), warm=8),
    "cli": without_rival(COMMAND_LINE),
}


def chosen(specs: Iterable[str]) -> dict[str, Cell]:
    """By their full names. A spec is a sweep, or a pattern such as `*/tls`, and may end in a variation."""
    every = [(sweep_name, name) for sweep_name, suite in SWEEPS.items() for name in suite.cells]
    cells = {}
    for spec in specs:
        pattern, colon, variation = spec.partition(":")
        found = [names for names in every if names[0] == pattern or fnmatchcase("/".join(names), pattern)]
        if not found:
            raise ValueError(f"no cell matches {pattern!r}; there are {', '.join(map('/'.join, every))}")
        for sweep_name, name in found:
            cell = SWEEPS[sweep_name].cell(name + colon + variation)
            beside = cell.beside and f"{sweep_name}/{cell.beside}"
            cells[f"{sweep_name}/{name}{colon}{variation}"] = replace(cell, beside=beside)
    return cells
