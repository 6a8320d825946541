"""The loads that are compared, and how much better than a stock broker Halfpipe must be in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from harness.brokers import Broker, Halfpipe, Kafka, ProxiedRocketMQ, RocketMQ
from harness.cluster import Cluster

BROKERS = ("halfpipe", "stock", "stock-flush")
SMALLEST_BODY = 12  # A body starts with its number and the time at which it was due.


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
    targets: tuple[Target, ...]
    bytes: int = 1024
    messages_per_transaction: int = 1
    rate: int = 0  # Transactions a second; 0 is as fast as the senders can.
    can_be_paced: bool = True


@dataclass(frozen=True)
class Suite:
    """Everything that is particular to one comparison. Its last fields are the defaults of options."""

    protocol: str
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
        values = {"senders": cell.senders, "bytes": cell.bytes, "rate": cell.rate}
        for change in changes:
            key, _, value = change.partition("=")
            if key not in values or not value.isdecimal():
                raise ValueError(f"{change!r} is not senders=N, bytes=N or rate=N")
            values[key] = int(value)
        if values["senders"] < 1 or values["bytes"] < SMALLEST_BODY:
            raise ValueError(f"{spec!r} needs at least 1 sender and {SMALLEST_BODY} bytes")
        if values["rate"] and not cell.can_be_paced:
            raise ValueError(f"{name!r} cannot run at a fixed rate")
        figures = tuple(Target(figure, {}) for figure in ("txn_per_s", "cpu_us", "p50_us", "p99_us"))
        return replace(cell, senders=values["senders"], bytes=values["bytes"], rate=values["rate"], targets=figures)


def target(figure: str, stock: float, flush: float | None = None) -> Target:
    return Target(figure, {"stock": stock} if flush is None else {"stock": stock, "stock-flush": flush})


ROCKETMQ = Suite(
    protocol="rocketmq",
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
    protocol="kafka",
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
    protocol="grpc",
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
    protocol="rocketmq",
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
