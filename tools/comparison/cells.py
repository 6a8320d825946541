"""The loads that are compared, and how much better than a stock broker Halfpipe must be in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from harness.brokers import Broker, Halfpipe, Kafka, ProxiedRocketMQ, RocketMQ
from harness.cluster import Cluster

BROKERS = ("halfpipe", "stock", "stock-flush")
SMALLEST_BODY = 12  # A body starts with its number and the time at which it was due.
# The fields of a cell that Load.java reads, and those that a variation may change.
LOAD_SETTINGS = (
    *("senders", "bytes", "messages_per_transaction", "rate", "partitions", "connections", "groups"),
    *("plain", "rollbacks", "checks", "messages"),
)
VARIABLE = (*LOAD_SETTINGS, "tls", "cores", "slow_disk", "run_in")
AT_LEAST_ONE = ("senders", "messages_per_transaction", "partitions", "connections", "groups", "cores")


@dataclass(frozen=True)
class Target:
    """Halfpipe's `figure` must be this many times better than that of each stock configuration, and `at_most`."""

    figure: str
    times_better_than: dict[str, float]
    at_most: int | None = None


@dataclass(frozen=True)
class Cell:
    program: str
    senders: int
    targets: tuple[Target, ...] = ()
    bytes: int = 1024
    messages_per_transaction: int = 1
    rate: int = 0  # Transactions a second; 0 is as fast as the senders can.
    can_be_paced: bool = True
    partitions: int = 4
    connections: int = 1  # Of the programs that make their own.
    groups: int = 1
    plain: int = 0  # 1 sends without transactions.
    rollbacks: int = 0  # Percent.
    checks: int = 0  # The percentage that is left to a check.
    messages: int = 0  # All are sent before any is read, and the rate is in messages.
    tls: int = 0
    # The rest is for sweeps only.
    cores: int = 1
    slow_disk: int = 0
    run_in: int = 2  # Unmeasured seconds.
    beside: str = ""  # Where there is no stock rival: the cell to compare with.
    times_the_work: float = 1  # Of a transaction here, to one there.


@dataclass(frozen=True)
class Suite:
    """Everything that is particular to one comparison. Its last fields are the defaults of options."""

    load_folders: tuple[str, ...]
    jar_set: str
    stock_broker: Callable[[bool, str], Broker]  # Takes whether it flushes each write, and its cores.
    cells: dict[str, Cell]
    warm_up_cell: str
    halfpipe: type[Halfpipe] = Halfpipe
    brokers: tuple[str, ...] = BROKERS
    warm: int = 25
    warm_stock: int = 90

    def cell(self, spec: str) -> Cell:
        """A named cell, or a variation such as `many:bytes=256:senders=8`, which has no targets."""
        name, *changes = spec.split(":")
        if name not in self.cells:
            raise ValueError(f"no cell {name!r}; there are {', '.join(self.cells)}")
        cell = self.cells[name]
        if not changes:
            return cell
        values: dict[str, Any] = {}
        for change in changes:
            key, _, value = change.partition("=")
            if key not in VARIABLE or not value.isdecimal():
                raise ValueError(f"{change!r} is not NAME=NUMBER, with a name of {', '.join(VARIABLE)}")
            if key in AT_LEAST_ONE and int(value) < 1:
                raise ValueError(f"{key} must be at least 1")
            values[key] = int(value)
        figures = tuple(Target(figure, {}) for figure in ("txn_per_s", "cpu_us", "p50_us", "p99_us"))
        cell = replace(cell, targets=figures, **values)
        if cell.bytes < SMALLEST_BODY:
            raise ValueError(f"{spec!r} needs at least {SMALLEST_BODY} bytes")
        if cell.rate and not cell.can_be_paced:
            raise ValueError(f"{name!r} cannot run at a fixed rate")
        return cell


def target(figure: str, stock: float, flush: float | None = None) -> Target:
    return Target(figure, {"stock": stock} if flush is None else {"stock": stock, "stock-flush": flush})


ROCKETMQ = Suite(
    load_folders=("rocketmq",),
    jar_set="rocketmq-load",
    stock_broker=RocketMQ,
    cells={
        "flood": Cell("RocketFlood", 512, (target("txn_per_s", 6, 10),), can_be_paced=False),
        "many": Cell("RocketLoad", 64, (target("cpu_us", 3, 5), target("txn_per_s", 1.2, 2))),
        "one": Cell("RocketLoad", 1, (target("p50_us", 1.5, 2),)),
        "paced": Cell("RocketLoad", 8, (target("p99_us", 2, 2),), rate=2000),
        "large": Cell("RocketLoad", 16, (target("txn_per_s", 3, 4),), bytes=32768),
    },
    warm_up_cell="many",
)
KAFKA = Suite(
    load_folders=("kafka",),
    jar_set="kafka-load",
    stock_broker=Kafka,
    cells={
        "many": Cell("KafkaLoad", 32, (target("txn_per_s", 2, 8), target("cpu_us", 3))),
        "one": Cell("KafkaLoad", 1, (target("txn_per_s", 1, 30), target("p99_us", 10))),
        "paced": Cell("KafkaLoad", 16, (target("p99_us", 2, 3),), rate=200),
        "bulk": Cell("KafkaLoad", 4, (target("cpu_us", 2), target("txn_per_s", 1, 4)), messages_per_transaction=500),
    },
    warm_up_cell="many",
)
GRPC = Suite(
    load_folders=("grpc",),
    jar_set="grpc-load",
    stock_broker=ProxiedRocketMQ,
    cells={
        "many": Cell("GrpcLoad", 32, (Target("txn_per_s", {}), Target("cpu_us", {}))),
        "paced": Cell("GrpcLoad", 8, (target("cpu_us", 3), target("p99_us", 2)), rate=300),
    },
    warm_up_cell="many",
    brokers=("halfpipe", "stock"),
)
ON_TIME = (Target("p99_us", {}, at_most=10_000),)
CONSUMERS = Suite(
    load_folders=("rocketmq",),
    jar_set="rocketmq-load",
    stock_broker=lambda flush, cores: RocketMQ(flush, cores, enablePropertyFilter="true"),
    cells={
        "filter-tag": Cell("FilterLoad$ByTag", 4, (target("txn_per_s", 2),), can_be_paced=False),
        "filter-sql": Cell("FilterLoad$BySql", 4, (target("txn_per_s", 2),), can_be_paced=False),
        "timers": Cell("DelayLoad$Timers", 8, ON_TIME, rate=500),
        "retries": Cell("DelayLoad$Retries", 8, ON_TIME, rate=500),
    },
    warm_up_cell="filter-sql",
    brokers=("halfpipe", "stock"),
    warm=6,
    warm_stock=15,
)
REPLICATED = (target("cpu_us", 3, 3), Target("txn_per_s", {}))
ROCKETMQ_CLUSTER = replace(
    ROCKETMQ,
    stock_broker=lambda flush, cores: RocketMQ(flush, cores, slaves=2),
    halfpipe=Cluster,
    cells={"many": replace(ROCKETMQ.cells["many"], targets=REPLICATED)},
    brokers=("halfpipe", "stock-flush"),
)
KAFKA_CLUSTER = replace(
    KAFKA,
    stock_broker=lambda flush, cores: Kafka(flush, cores, nodes=3),
    halfpipe=Cluster,
    cells={"many": replace(KAFKA.cells["many"], targets=REPLICATED)},
    brokers=("halfpipe", "stock"),
)
SUITES = {
    "rocketmq": ROCKETMQ,
    "kafka": KAFKA,
    "grpc": GRPC,
    "consumers": CONSUMERS,
    "rocketmq-cluster": ROCKETMQ_CLUSTER,
    "kafka-cluster": KAFKA_CLUSTER,
}
